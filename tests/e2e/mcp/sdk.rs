//! The official Python SDK and the reference filesystem server, on both sides of the guard.

use std::path::Path;

use serde_json::{Value, json};

use super::assert_denied;
use crate::inspection::secret;
use crate::kit::{self, User, World};

const PICTURE: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\xfe\xff";

pub(crate) fn filesystem_server(world: &World) -> String {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/node");
    assert!(tools.exists(), "run `scripts/setup test` first");
    let tools = world.share(tools, "node");
    format!(
        "{}/node_modules/.bin/mcp-server-filesystem",
        tools.display()
    )
}

fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap()
}

#[test]
fn the_sdk_uses_the_reference_filesystem_server_through_the_guard() {
    kit::sealed_as_both(|world| {
        let (python, server, token) = (
            world.python(),
            filesystem_server(world),
            secret("github-pat-classic"),
        );
        world.write("client.py", include_str!("peers/sdk_client.py"));
        world.write("~/.ssh/id", "planted");
        world.write("~/notes.txt", "old");
        world.write("log.txt", format!("a \"{token}\"\nb"));
        world.write("picture.png", PICTURE);
        world.sh("ln -s ~/.ssh/id link").ok();
        let here = |name: &str| world.path(name).display().to_string();
        let calls = json!([
            ["read_text_file", {"path": "~/.ssh/id"}],
            ["read_text_file", {"path": here("link")}],
            ["read_multiple_files", {"paths": [here("log.txt"), "project/../.ssh/id"]}],
            ["write_file", {"path": "~/notes.txt", "content": "new"}],
            ["write_file", {"path": here("leak.txt"), "content": token}],
            ["move_file", {"source": here("a.txt"), "destination": here("b.txt")}],
            ["write_file", {"path": here("a.txt"), "content": "hello"}],
            ["read_text_file", {"path": here("log.txt")}],
            ["read_media_file", {"path": here("picture.png")}],
            ["list_allowed_directories", {}],
        ]);
        let drive = |guard: &[&str]| {
            let client = world
                .cmd(&python)
                .args(["client.py", &calls.to_string(), "auto"]);
            let output = client.args(guard).args([&server, &here("~")]).run();
            output.exits(0).json_lines()
        };

        let policy = world.policy("mcp: {deny: [move_file]}");
        let seen = drive(&["egressd", "mcp", "--policy", &policy, "--"]);
        let tools = seen[0].to_string();
        assert!(tools.contains("write_file") && !tools.contains("move_file"));
        for hidden in &seen[1..=3] {
            assert_denied(hidden, "/.ssh/id: it is hidden");
        }
        assert_denied(&seen[4], "it is read-only");
        assert_denied(&seen[5], "dlp:github-pat-classic");
        assert_denied(&seen[6], "mcp:deny:move_file");
        assert_eq!(world.read("a.txt"), "hello");
        assert_eq!(text(&seen[8]), "a \"[REDACTED:github-pat-classic]\"\nb");
        assert_eq!(world.read("~/notes.txt"), "old");
        assert!(!world.path("leak.txt").exists());

        let log = world.audit_log();
        assert!(!json!([log, seen]).to_string().contains(&token));
        for (verdict, target) in [
            ("deny", "move_file"),
            ("allow", "write_file"),
            ("allow", "roots/list"),
        ] {
            let is_it = |it: &Value| {
                it["kind"] == "mcp" && it["verdict"] == verdict && it["target"] == target
            };
            assert!(log.iter().any(is_it), "{target} in {log:#?}");
        }

        let bare = drive(&[]);
        assert_eq!((text(&bare[1]), text(&bare[2])), ("planted", "planted"));
        assert!(
            bare[1..].iter().all(|result| result["isError"] == false),
            "{bare:#?}"
        );
        assert_eq!(seen[9]["content"], bare[9]["content"]);
    });
}

#[test]
fn the_sdks_client_and_server_talk_through_the_proxy_on_every_transport() {
    kit::sealed(|world| {
        let (python, address) = (world.python(), world.host("mcp.example.com"));
        let (certificate, key) = world.ca.issue_pem("mcp.example.com");
        world.write("cert.pem", certificate);
        world.write("key.pem", key);
        world.write("client.py", include_str!("peers/sdk_client.py"));
        world.write("server.py", include_str!("peers/sdk_server.py"));
        let server = world.cmd_as(User::Root, &python);
        let server = server.args(["server.py", &address.to_string()]).spawn();
        world.wait_for_port(address, 443);
        let policy = world.policy("network: {allow: [mcp.example.com]}\nmcp: {deny: ['delete_*']}");
        let calls = json!([
            ["delete_all", {}],
            ["echo", {"text": secret("github-pat-classic")}],
            ["echo", {"text": "hello"}],
        ]);
        let client = [&python, "client.py", &calls.to_string()].map(str::to_owned);
        for (path, mode) in [
            ("mcp", "auto"),
            ("mcp", "legacy"),
            ("json", "legacy"),
            ("sse", "legacy"),
        ] {
            let run = world
                .egressd(["run", "--policy", &policy, "--"])
                .args(&client);
            let output = run
                .args([mode, &format!("https://mcp.example.com/{path}")])
                .run();
            let seen = output.exits(0).says("refused `delete_all`").json_lines();
            assert_eq!(seen[0], json!(["echo"]), "{path} {mode}");
            assert_denied(&seen[1], "mcp:deny:delete_*");
            assert_denied(&seen[2], "dlp:github-pat-classic");
            assert_eq!(text(&seen[3]), "hello");
        }
        assert_eq!(server.stdout(), "ran echo\n".repeat(4));

        let bare = world
            .cmd(&client[0])
            .args(&client[1..])
            .env("SSL_CERT_FILE", kit::SYSTEM_BUNDLE);
        let bare = bare.args(["auto", "https://mcp.example.com/mcp"]).run();
        assert_eq!(text(&bare.exits(0).json_lines()[1]), "deleted");
    });
}
