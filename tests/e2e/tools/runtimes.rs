//! Node, Python and Java, whose own clients mostly ignore the proxy variables.

use std::fs;

use crate::kit::{self, SYSTEM_BUNDLE, User};

const HOST: &str = "api.example.com";
const GREETING: &str = "hello from api.example.com";

#[test]
fn nodes_fetch_reaches_an_allowed_host_and_no_other() {
    kit::sealed_as_both(|world| {
        if world.sh("node -p 'typeof fetch'").ok() != "function" {
            return kit::skip("this Node is older than 18, and has no fetch");
        }
        world.https(HOST);
        let other = world.https("other.example.com");
        let script = "const response = await fetch(process.argv[2]);
                      if (!response.ok) throw Error('fetch failed');
                      console.log(await response.text());";
        world.write("fetch.mjs", script);
        let fetch = |host| format!("node fetch.mjs https://{host}");
        // Node has its own list of roots.
        let run = |command: kit::Cmd| command.env("NODE_EXTRA_CA_CERTS", SYSTEM_BUNDLE).run();
        let inside = |host| run(world.sandboxed(["--allow", HOST], &fetch(host)));
        assert_eq!(inside(HOST).ok(), GREETING);

        run(world.sh(&fetch("other.example.com"))).ok();
        inside("other.example.com").fails_with("Error: fetch failed");
        assert_eq!(other.connections(), 1);
        world.audit_event(|event| {
            event["host"] == "other.example.com" && event["verdict"] == "deny"
        });
    });
}

#[test]
fn python_runs_asyncio_and_multiprocessing() {
    kit::sealed_as_both(|world| {
        let origin = world.https(HOST);
        world.write("client.py", include_str!("clients/concurrent_fetch.py"));
        let printed = world
            .sandboxed(["--allow", HOST], &format!("python3 client.py {HOST}"))
            .ok();
        let expected = [
            GREETING,
            "own socket",
            GREETING,
            GREETING,
            GREETING,
            "own manager",
            "4096",
        ];
        assert_eq!(printed.lines().collect::<Vec<_>>(), expected);
        assert_eq!(origin.requests().len(), 4);
    });
}

#[test]
fn javas_http_client_reaches_an_allowed_host() {
    kit::sealed(|world| {
        let origin = world.https(HOST);
        // Where Debian keeps the system's roots for Java.
        fs::create_dir("/etc/ssl/certs/java").unwrap();
        let import = format!(
            "-importcert -noprompt -file {SYSTEM_BUNDLE} -storetype JKS -storepass changeit \
             -keystore /etc/ssl/certs/java/cacerts"
        );
        world
            .cmd_as(User::Root, "keytool")
            .args(import.split(' '))
            .ok();
        let source = r#"
            import java.net.http.*;
            class Fetch {
                public static void main(String[] arguments) throws Exception {
                    var request = HttpRequest.newBuilder(java.net.URI.create(arguments[0])).build();
                    var text = HttpResponse.BodyHandlers.ofString();
                    System.out.println(HttpClient.newHttpClient().send(request, text).body());
                }
            }"#;
        world.write("Fetch.java", source);
        let fetch = world.sandboxed(
            ["--allow", HOST],
            &format!("java Fetch.java https://{HOST}/java"),
        );
        assert_eq!(fetch.ok(), GREETING);
        assert_eq!(origin.only_request().target, "/java");
    });
}
