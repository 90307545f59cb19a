//! A model API is no way round the network policy. The official SDKs ask mocks of their APIs to
//! reach other hosts.

use crate::approvals::answer;
use crate::kit::{self, Cmd, Origin, Reply, World};

const APIS: [&str; 3] = [
    "api.anthropic.com",
    "api.openai.com",
    "generativelanguage.googleapis.com",
];
const ADDRESSES: &[&str] = &[
    "anthropic-image",
    "anthropic-large",
    "anthropic-document",
    "anthropic-mcp",
    "anthropic-fetch-domain",
    "openai-image",
    "openai-file",
    "openai-chat-image",
    "openai-mcp",
    "openai-shell",
    "openai-batch",
    "gemini-file",
    "gemini-mcp",
    "gemini-interaction",
];
const FETCHES: &[&str] = &["anthropic-fetch", "gemini-fetch"];
const SEARCHES: &[&str] = &["anthropic-search", "openai-search", "gemini-search"];

struct Providers<'w> {
    world: &'w World,
    python: String,
    origins: Vec<Origin>,
}

impl<'w> Providers<'w> {
    fn new(world: &'w World, hosts: &[&str]) -> Self {
        world.write("reach.py", include_str!("clients/provider_reach.py"));
        let reply = || {
            Reply::ok(r#"{"id": "r", "status": "completed"}"#)
                .header("content-type", "application/json")
        };
        let start = |host: &&str| world.origin(host).tls().answer(move |_| reply());
        Self {
            world,
            python: world.python(),
            origins: hosts.iter().map(start).collect(),
        }
    }

    /// `network` adds keys to a policy that allows the APIs and listed.example.
    fn ask(&self, network: &str, host: &str, cases: &[&str]) -> Cmd {
        let allow = APIS.join(", ");
        let policy = self.world.policy(&format!(
            "network: {{allow: [{allow}, listed.example], {network}}}"
        ));
        let script = format!("{} reach.py {host} {}", self.python, cases.join(" "));
        self.world.sandboxed(["--policy", &policy], &script)
    }

    #[track_caller]
    fn all_say(&self, network: &str, host: &str, cases: &[&str], expected: &str) {
        for cases in cases.chunk_by(|one, other| one[..6] == other[..6]) {
            let output = self.ask(network, host, cases).run();
            assert_eq!(output.stdout.lines().count(), cases.len(), "{output:?}");
            for line in output.stdout.lines() {
                assert!(line.contains(expected), "{line}");
            }
        }
    }

    fn whole_requests(&self) -> usize {
        let requests = self.origins.iter().flat_map(Origin::requests);
        requests.filter(|request| request.complete).count()
    }
}

#[test]
fn an_address_for_the_provider_is_decided_as_the_agents_own() {
    kit::sealed(|world| {
        let providers = Providers::new(world, &APIS);
        providers.all_say(
            "",
            "unlisted.example",
            ADDRESSES,
            "--allow unlisted.example",
        );
        assert_eq!(providers.whole_requests(), 0);
        let denial = world.audit_event(|event| event["host"] == "unlisted.example");
        assert_eq!(
            [&denial["verdict"], &denial["details"]["door"]],
            ["deny", "provider"]
        );

        providers.all_say("", "listed.example", ADDRESSES, " sent");
        assert_eq!(providers.whole_requests(), ADDRESSES.len());
        assert_eq!(world.dns.queries_for("listed.example"), 0);
    });
}

#[test]
fn a_fetch_tool_must_be_held_to_allowed_hosts_unless_the_policy_says_otherwise() {
    kit::sealed(|world| {
        let providers = Providers::new(world, &APIS);
        providers.all_say("", "-", FETCHES, "set network.web_fetch to allow");
        let listed = &["anthropic-fetch-domain"];
        providers.all_say(
            "deny: secret.listed.example",
            "listed.example",
            listed,
            "covers a name below it",
        );
        providers.all_say(
            "web_fetch: deny",
            "listed.example",
            listed,
            "provider:fetch",
        );
        assert_eq!(providers.whole_requests(), 0);
        providers.all_say("web_fetch: allow", "-", FETCHES, " sent");
        world.audit_event(|event| event["rule"] == "provider:fetch" && event["verdict"] == "allow");
    });
}

#[test]
fn web_search_passes_and_is_recorded_unless_the_policy_denies_it() {
    kit::sealed(|world| {
        let providers = Providers::new(world, &APIS);
        providers.all_say("web_search: deny", "-", SEARCHES, "provider:search");
        assert_eq!(providers.whole_requests(), 0);
        providers.all_say("", "-", SEARCHES, " sent");
        let mut searches = world.audit_log();
        searches.retain(|event| event["rule"] == "provider:search" && event["verdict"] == "allow");
        assert_eq!(
            searches
                .iter()
                .map(|event| &event["host"])
                .collect::<Vec<_>>(),
            APIS
        );
    });
}

#[test]
fn an_address_for_the_provider_can_be_asked_about() {
    kit::sealed(|world| {
        let providers = Providers::new(world, &APIS);
        let run = providers
            .ask("default: ask", "asked.example", &["anthropic-large"])
            .spawn();
        answer(world, "asked.example:443", "allow").ok();
        run.wait().says("anthropic-large sent");
    });
}

#[test]
fn an_address_in_a_websocket_message_is_decided_too() {
    kit::sealed(|world| {
        let providers = Providers::new(world, &[]);
        let (certificate, key) = world.ca.issue_pem("api.openai.com");
        world.write("api.pem", certificate + &key);
        let address = world.host("api.openai.com");
        let server = format!(
            "import ssl
from websockets.sync.server import serve
def answer(socket):
    for message in socket:
        print(message, flush=True)
        socket.send('{{\"type\": \"response.completed\"}}')
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain('api.pem')
serve(answer, '{address}', 443, ssl=tls).serve_forever()"
        );
        let server = world
            .cmd_as(kit::User::Root, &providers.python)
            .args(["-c", &server])
            .spawn();
        world.wait_for_port(address, 443);
        providers.all_say(
            "",
            "unlisted.example",
            &["openai-socket"],
            "provider:address",
        );
        providers.all_say("", "listed.example", &["openai-socket"], " sent");
        assert!(
            server.stdout().contains("//listed.example") && !server.stdout().contains("unlisted")
        );
    });
}

#[test]
fn compression_and_settings_for_secrets_hide_no_address() {
    kit::sealed(|world| {
        let providers = Providers::new(world, &APIS);
        let request =
            |host| format!(r#"{{"tools": [{{"type": "mcp", "server_url": "https://{host}/"}}]}}"#);
        let script = "zstd | curl -sS --data-binary @- -H 'Content-Encoding: zstd' https://api.openai.com/v1/responses";
        for dlp in ["auto", "off"] {
            let policy = world.policy(&format!("use: openai\ndlp: {{requests: {dlp}}}"));
            let send = |host| {
                world
                    .sandboxed(["--policy", &policy], script)
                    .stdin(request(host))
                    .run()
            };
            send("unlisted.example").says("provider:address");
            send("api.openai.com").says("completed");
        }
        assert_eq!(providers.whole_requests(), 2);
    });
}

#[test]
fn a_model_api_that_no_preset_names_is_known_by_its_paths() {
    kit::sealed(|world| {
        let origin = world.https("llm.example");
        let request = r#"{"model": "m", "tools": [{"type": "mcp", "server_url": "https://unlisted.example/"}]}"#;
        world.write("plain", request);
        world.write("marked", format!("\u{feff}{request}"));
        let send = |file: &str, path: &str| {
            let script = format!("curl -sS --json @{file} https://llm.example{path}");
            world.sandboxed(["--allow", "llm.example"], &script).run()
        };
        for path in [
            "/responses",
            "/openai/responses",
            "/v1/%72esponses/",
            "/v1/messages/batches",
        ] {
            send("plain", path).says("provider:address");
            send("marked", path).says("provider:");
        }
        assert!(origin.requests().is_empty());
        send("plain", "/notes").says("hello from llm.example");
    });
}
