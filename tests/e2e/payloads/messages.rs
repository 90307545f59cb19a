//! gRPC and WebSocket, with Python's libraries at both ends.

use crate::inspection::secret;
use crate::kit::{self, Output, Process, World};

const HOST: &str = "echo.example.com";
const TARGET: &str = "echo.example.com:8443";

/// Starts a server that prints each message, and sends it back.
fn start_echo(world: &World, program: &str) -> Process {
    let (certificate, key) = world.ca.issue_pem(HOST);
    world.write("echo.py", program);
    let (certificate, key) = (
        world.write("~/echo.crt", certificate),
        world.write("~/echo.key", key),
    );
    let address = world.host(HOST).to_string();
    let server = world
        .cmd(world.python())
        .args(["-u", "echo.py", "serve", &address])
        .args([certificate, key])
        .spawn();
    server.wait_for_stdout("ready");
    server
}

/// Sends each of `words`, waiting for its echo before the next.
fn talk(world: &World, action: &str, mode: &str, words: &[&str]) -> Output {
    let policy = world.policy(&format!("dlp: {{requests: {action}}}"));
    world.write("words", words.join("\n"));
    let script = format!("{} -u echo.py {mode} {TARGET} < words", world.python());
    world
        .sandboxed(["--allow", TARGET, "--policy", &policy], &script)
        .run()
}

#[test]
fn a_grpc_stream_never_stalls_and_carries_no_secret() {
    kit::sealed(|world| {
        let server = start_echo(world, include_str!("clients/grpc_echo.py"));
        let token = secret("github-pat-classic");
        let masked = "*".repeat(token.len());
        assert_eq!(
            talk(world, "redact", "plain", &["ghp_", &token, "last"]).ok(),
            format!("ghp_\n{masked}\nlast")
        );
        server.wait_for_stdout(&masked);

        // Long and repetitive, or gRPC would not bother to compress it.
        let padded = format!("{token}{}", " and".repeat(20));
        talk(world, "redact", "gzip", &["first", &padded])
            .says("first")
            .fails_with("github-pat-classic");
        assert!(!server.stdout().contains(&token[4..]));
        talk(world, "report", "gzip", &[&padded]).ok();
        server.wait_for_stdout(&token);
    });
}

#[test]
fn a_websocket_carries_no_secret_even_in_fragments() {
    kit::sealed(|world| {
        let server = start_echo(world, include_str!("clients/websocket_echo.py"));
        let token = secret("github-pat-classic");
        for mode in ["whole", "fragments"] {
            let echoes = talk(world, "redact", mode, &["ghp_", &token, "last"]).ok();
            assert_eq!(echoes, "ghp_\n[REDACTED:github-pat-classic]\nlast");
        }
        talk(world, "block", "fragments", &["first", &token])
            .says("first")
            .fails_with("received 1008");
        assert!(!server.stdout().contains(&token[4..]));
        talk(world, "report", "fragments", &[&token]).ok();
        server.wait_for_stdout(&token);
    });
}
