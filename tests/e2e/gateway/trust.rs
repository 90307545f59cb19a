//! How clients come to trust a gateway: `egressd env`, `egressd ca`, and fetching the certificate.

use std::fs;

use super::token;
use crate::kit::{self, Ca, Cmd, SYSTEM_BUNDLE, World};

const POLICY: &str = "network:
  inspect: all
  allow: [example.com, direct.example.com, git.example.com]
  passthrough: direct.example.com
";
const NODE: &str = "fetch(process.argv[2]).then((reply) => reply.text()).then(console.log)";
const JAVA: &str = r#"
    import java.net.http.*;
    class Fetch {
        public static void main(String[] urls) throws Exception {
            for (var url : urls) {
                var request = HttpRequest.newBuilder(java.net.URI.create(url)).build();
                var text = HttpResponse.BodyHandlers.ofString();
                System.out.println(HttpClient.newHttpClient().send(request, text).body());
            }
        }
    }"#;

fn with_env(world: &World, flags: &str, script: &str) -> Cmd {
    world.sh(&format!(
        "set -e; lines=$(egressd env {flags}); eval \"$lines\"; {script}"
    ))
}

#[test]
fn after_eval_each_runtime_goes_through_the_gateway_and_trusts_both_kinds_of_host() {
    kit::sealed(|world| {
        let origins = ["example.com", "direct.example.com"].map(|host| world.https(host));
        let _git = world.git_origin("git.example.com");
        let gateway = world.serve(["--policy", &world.policy(POLICY)]);
        world.write("fetch.js", NODE);
        world.write("Fetch.java", JAVA);
        let python = world.python();
        let urls = "https://example.com/ https://direct.example.com/";
        let each = |command: &str| format!("for url in {urls}; do {command} $url; done");
        let in_python = |code: &str| {
            each(&format!(
                "{python} -c 'import sys; url = sys.argv[1]; {code}'"
            ))
        };
        let scripts = [
            each("curl -fsS"),
            each("node fetch.js"),
            in_python("import requests; print(requests.get(url).text)"),
            in_python("import httpx2; print(httpx2.get(url).text)"),
            in_python("import urllib.request as u; print(u.urlopen(url).read())"),
            format!("java Fetch.java {urls}"),
        ];
        // A folder whose name needs quoting, in the shell and for Java and Node.
        let flags = r#"--dir "$HOME/it's \$(here)""#;
        for script in &scripts {
            // Node has its own list of roots.
            let ran = with_env(world, flags, script).env("NODE_EXTRA_CA_CERTS", SYSTEM_BUNDLE);
            let ran = ran.run();
            ran.exits(0)
                .says("hello from example.com")
                .says("hello from direct.example.com");
        }
        with_env(
            world,
            "",
            "git clone -q https://git.example.com/project.git",
        )
        .ok();
        assert_eq!(world.read("project/README"), "welcome\n");
        gateway.stop().ok();

        assert_eq!(
            origins.map(|origin| origin.requests().len()),
            [scripts.len(); 2]
        );
        let log = world.audit_log();
        let read = log
            .iter()
            .filter(|event| event["host"] == "example.com" && event["details"]["status"] == 200);
        assert_eq!(read.count(), scripts.len(), "{log:#?}");
    });
}

#[test]
fn a_remote_gateway_is_named_with_its_token_and_a_second_eval_changes_nothing() {
    kit::sealed(|world| {
        let _origins = (world.https("example.com"), world.http("example.com"));
        let _local = world.origin("127.0.0.1").port(8080).start();
        let (token, hash) = token();
        let policy = world.policy(&format!("{POLICY}clients: {{a: {{token_sha256: {hash}}}}}"));
        let gateway = world.serve(["--policy", &policy, "--state", "../elsewhere"]);
        let flags = format!("--proxy http://a:{token}@{}", gateway.address);
        world.write("fetch.js", NODE);
        for client in ["curl -fsS", "node fetch.js"] {
            for url in [
                "https://example.com/",
                "http://example.com/",
                "http://127.0.0.1:8080/",
            ] {
                with_env(world, &flags, &format!("{client} {url}"))
                    .run()
                    .says("hello from");
            }
        }
        assert!(!world.state.exists());

        let own = Ca::new("The user's own").pem();
        let json = format!("egressd env --json {flags}");
        let printed = |command: Cmd| {
            let command = command.env("SSL_CERT_FILE", world.write("own.pem", &own));
            command
                .env("JAVA_TOOL_OPTIONS", "-Xmx1g")
                .run()
                .json_lines()
                .remove(0)
        };
        let first = printed(world.sh(&json));
        assert_eq!(first, printed(with_env(world, &flags, &json)));
        let java = first["JAVA_TOOL_OPTIONS"].as_str().unwrap();
        assert!(java.starts_with("-Xmx1g ") && !java.contains(&token));
        assert!(
            world
                .read(first["SSL_CERT_FILE"].as_str().unwrap())
                .contains(own.replace('\r', "").lines().nth(2).unwrap())
        );

        let unreachable = world
            .egressd(["env", "--proxy", &format!("a:{token}@127.0.0.1:9")])
            .run();
        unreachable.exits(2).says("cannot reach a gateway");
        assert!(unreachable.stdout.is_empty() && !unreachable.stderr.contains(&token));
    });
}

#[test]
fn a_sandbox_that_is_started_after_eval_uses_its_own_proxy_and_ca() {
    kit::sealed(|world| {
        let _origin = world.https("example.com");
        let _gateway = world.serve([]);
        world.write("fetch.js", NODE);
        let inside =
            "node fetch.js https://example.com/; echo \"$JAVA_TOOL_OPTIONS $npm_config_cafile\"";
        let run = with_env(
            world,
            "",
            &format!("egressd run --allow example.com -- sh -c '{inside}'"),
        );
        assert_eq!(run.ok().trim(), "hello from example.com");
    });
}

#[test]
fn the_certificate_is_fetched_without_a_token_through_every_listener() {
    kit::sealed(|world| {
        let policy = world.policy(&format!("clients: {{a: {{token_sha256: {}}}}}", token().1));
        let gateway = world.serve(["--policy", &policy, "--listen-transparent", "3200"]);
        let pem = world.egressd(["ca"]).ok();
        assert!(pem.starts_with("-----BEGIN CERTIFICATE") && !pem.contains("KEY"));
        let (address, url) = (gateway.address, "http://egressd.invalid/ca.pem");
        for arguments in [
            format!("-x {address} {url}"),
            format!("-p -x {address} {url}"),
            format!("-x socks5h://{address} {url}"),
            format!("--connect-to ::127.0.0.1:3200 {url}"),
            format!("http://{address}/ca.pem"),
        ] {
            assert_eq!(
                world.sh(&format!("curl -fsS {arguments}")).ok(),
                pem,
                "{arguments}"
            );
        }
        gateway
            .curl(["-f", "http://egressd.invalid/ca.key"])
            .run()
            .fails_with("400");
        gateway
            .curl(["-f", "http://example.com/ca.pem"])
            .run()
            .fails_with("407");
        assert_eq!(world.dns.queries_for("egressd.invalid"), 0);
    });
}

#[test]
fn ca_and_admin_token_give_the_running_gateways_or_say_what_they_made() {
    kit::sealed(|world| {
        let gateway = world.serve(["--state", "../service"]);
        for (verb, file) in [("ca", "ca.key"), ("admin token", "admin.token")] {
            let real = world
                .sh(&format!("egressd {verb} --state ../service"))
                .run();
            assert_eq!(real.exits(0).stderr, "");
            let path = world.state.join(file).display().to_string();
            let other = || world.sh(&format!("egressd {verb}")).run();
            assert_ne!(other().says("made a new").says(&path).stdout, real.stdout);
            other().says("no gateway is running").says(&path);
        }
        let pem = world.egressd(["ca", "--state", "../service"]).ok();
        assert_eq!(world.egressd(["ca", "--proxy", &gateway.url]).ok(), pem);
        assert!(
            with_env(world, "", "cat $SSL_CERT_FILE")
                .ok()
                .contains(&pem)
        );
    });
}

#[test]
fn a_ca_that_was_created_for_replicas_is_the_one_that_ca_prints() {
    kit::sealed(|world| {
        let pem = world.egressd(["ca", "--create", "shared"]).ok();
        let key = fs::metadata(world.path("shared/ca.key")).unwrap();
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&key) & 0o777, 0o600);
        world
            .egressd(["ca", "--create", "shared"])
            .run()
            .exits(2)
            .says("exists already");
        let _gateway = world.serve(["--ca-cert", "shared/ca.pem", "--ca-key", "shared/ca.key"]);
        assert_eq!(world.egressd(["ca"]).ok(), pem);
        assert_eq!(world.read("shared/ca.pem").trim(), pem);
    });
}

#[test]
fn env_keeps_the_users_own_exceptions_to_the_proxy() {
    kit::sealed(|world| {
        let script = r#"for _ in 1 2; do eval "$(egressd env)"; done; echo $no_proxy"#;
        let printed = world
            .sh(script)
            .env("NO_PROXY", "wiki.example, localhost")
            .ok();
        assert_eq!(printed, "localhost,127.0.0.1,::1,0.0.0.0,wiki.example");
    });
}
