//! MCP in the proxy, with curl as a client that keeps to no convention.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{assert_denied, call, list_tools};
use crate::approvals::answer;
use crate::inspection::{inspecting, serve_policy};
use crate::kit::{self, Cmd, Gateway, Reply};

const URL: &str = "https://mcp.example.com/mcp";
const SESSION: &str = "Mcp-Session-Id: 1";

fn post(gateway: &Gateway, headers: &[&str], body: &str) -> Cmd {
    let headers = ["Content-Type: application/json"].iter().chain(headers);
    let curl = gateway.curl(["--cacert", "ca.pem", "--data-binary", body, URL]);
    curl.args(headers.flat_map(|header| ["-H", header]))
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| panic!("not JSON: {text}"))
}

#[test]
fn no_way_of_sending_gets_a_denied_call_to_the_server() {
    kit::sealed(|world| {
        let origin = world.https("mcp.example.com");
        let denied = call(1, "rm", json!({})).to_string();
        world.write("call", &denied);
        world.write("long", format!("{}{denied}", " ".repeat(5 << 20)));
        world.write(
            "wide",
            denied
                .bytes()
                .flat_map(|byte| [byte, 0])
                .collect::<Vec<_>>(),
        );
        world.write(
            "batch",
            json!([call(2, "ls", json!({})), parsed(&denied)]).to_string(),
        );
        world.write(
            "twice",
            denied.replace("\"name\"", "\"name\":\"ls\",\"name\""),
        );
        world.write("ls", call(1, "ls", json!({})).to_string());
        world.write("padded", format!("{}{denied}", "\0".repeat(100)));
        world.sh("gzip -k call long padded").ok();
        let ways: [(&[&str], &str); 12] = [
            (&["Content-Encoding: gzip"], "@padded.gz"),
            (&[SESSION], "@call"),
            (&[], "@call"),
            (&["Transfer-Encoding: chunked"], "@call"),
            (&[SESSION, "Content-Encoding: gzip"], "@call.gz"),
            (&["Content-Encoding: gzip"], "@long.gz"),
            (&[SESSION], "@long"),
            (&[], "@long"),
            (&[], "@wide"),
            (&[], "@batch"),
            (&[SESSION], "@twice"),
            (&["Mcp-Method: tools/call", "Mcp-Name: rm"], "@ls"),
        ];
        let arrived = || origin.requests().iter().filter(|it| it.complete).count();
        for dlp in ["auto", "off"] {
            let gateway = inspecting(
                world,
                &format!("mcp: {{deny: [rm]}}\ndlp: {{requests: {dlp}}}"),
            );
            for (headers, body) in ways {
                post(&gateway, headers, body).run();
                assert_eq!(arrived(), 0, "{dlp} {headers:?} {body}");
            }
            let reply = parsed(&post(&gateway, &[], "@call").ok());
            assert_denied(&reply["result"], "mcp:deny:rm");
            let replies = parsed(&post(&gateway, &[], "@batch").ok());
            assert_denied(&replies[0]["result"], "mcp:batch");
        }
        let unguarded = inspecting(world, "");
        for (headers, body) in ways {
            assert_eq!(
                post(&unguarded, headers, body).ok(),
                "hello from mcp.example.com"
            );
        }
    });
}

#[test]
fn a_gzipped_disk_image_that_opens_with_zeros_is_no_mcp() {
    kit::sealed(|world| {
        let origin = world.https("mcp.example.com");
        (world.sh("(head -c 60M /dev/zero; echo boot) | gzip > image")).ok();
        let gateway = inspecting(world, "mcp: {deny: [rm]}");
        let curl = gateway.curl(["--cacert", "ca.pem", "--data-binary", "@image", URL]);
        curl.args(["-fH", "Content-Encoding: gzip"]).ok();
        assert!(origin.only_request().body == std::fs::read(world.path("image")).unwrap());
    });
}

#[test]
fn lists_are_filtered_in_json_and_events_compressed_or_not() {
    kit::sealed(|world| {
        let tools = json!([{"name": "rm"}, {"name": "ls", "description": "old"}]);
        let list = json!({"jsonrpc": "2.0", "id": 0, "result": {"tools": tools}});
        let changed = format!("{list:#}").replace("old", "new");
        world.write("json", list.to_string());
        world.write(
            "events",
            format!(
                "id: 7\r\ndata: {}\r\n\r\n",
                changed.replace('\n', "\r\ndata: ")
            ),
        );
        world.sh("gzip -k json events").ok();
        let (folder, next) = (world.workspace.clone(), Arc::new(Mutex::new("")));
        let file = next.clone();
        let _origin = world.origin("mcp.example.com").tls().answer(move |_| {
            let file = *file.lock().unwrap();
            let kind = if file.starts_with("json") {
                "application/json"
            } else {
                "text/event-stream"
            };
            let coding = if file.ends_with("gz") {
                "gzip"
            } else {
                "identity"
            };
            let reply = Reply::ok(std::fs::read(folder.join(file)).unwrap());
            reply
                .header("content-type", kind)
                .header("content-encoding", coding)
        });
        let gateway = inspecting(world, "mcp: {deny: [rm]}\ndlp: {responses: redact}");
        for file in ["json", "json.gz", "events", "events.gz"] {
            *next.lock().unwrap() = file;
            let mut replies = vec![post(&gateway, &[], &list_tools().to_string()).ok()];
            if file.starts_with("events") {
                let listen = ["--cacert", "ca.pem", "-H", "Accept: text/event-stream", URL];
                replies.push(gateway.curl(listen).ok());
            }
            for reply in replies {
                let shown = parsed(reply.trim_start_matches("id: 7\ndata: "));
                assert_eq!(shown["result"]["tools"], json!([tools[1]]), "{file}");
            }
        }
        let event = world.audit_event(|it| it["rule"] == "mcp:changed");
        assert_eq!(
            (&event["host"], &event["target"]),
            (&json!("mcp.example.com"), &json!("ls"))
        );
    });
}

#[test]
fn other_requests_still_stream() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let gateway = inspecting(world, "mcp: {default: deny}\ndlp: {requests: off}");
        let mut client = gateway.connect();
        let head = "POST http://example.com/ HTTP/1.1\r\nHost: example.com\r\nConnection: close\r\n\
                    Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n";
        let chunk = |text: &str| format!("{:x}\r\n{text}\r\n", text.len());
        let start = r#"{"jsonrpc":"2.0","method":"eth_call","params":[{"method":"tools/call"}"#;
        write!(client, "{head}{}", chunk(start)).unwrap();
        kit::wait_until("the start arrives", || {
            origin.requests().iter().any(|it| it.text() == start)
        });
        write!(client, "{}{}", chunk("]}"), chunk("")).unwrap();
        let mut reply = String::new();
        client.read_to_string(&mut reply).unwrap();
        assert!(reply.ends_with("hello from example.com"), "{reply}");
    });
}

#[test]
fn a_gateway_inspects_the_servers_that_rules_name_and_asks_for_its_client() {
    kit::sealed(|world| {
        let answered = |_: &_| Reply::ok(r#"{"jsonrpc":"2.0","id":1,"result":{}}"#);
        let origin = world.origin("mcp.example.com").tls().answer(answered);
        let gateway = serve_policy(
            world,
            "network: {allow: [mcp.example.com], inspect: needed}
clients: {default: {mcp: {ask: [{name: push, server: mcp.example.com}]}}}",
        );
        gateway
            .process
            .wait_for_stderr("the `mcp` rules hold only at hosts");
        let push = post(
            &gateway,
            &[SESSION],
            &call(1, "push", json!({})).to_string(),
        )
        .spawn();
        post(&gateway, &[SESSION], &call(1, "log", json!({})).to_string()).ok();
        assert!(origin.only_request().contains("log"));
        answer(world, "mcp.example.com/push {}", "allow").ok();
        assert_eq!(parsed(&push.wait().ok())["result"], json!({}));
        assert_eq!(origin.requests().len(), 2);
    });
}

#[test]
fn a_server_on_a_host_port_obeys_the_file_rules() {
    kit::sealed(|world| {
        let answered = |_: &_| Reply::ok(r#"{"jsonrpc":"2.0","id":1,"result":{}}"#);
        let origin = world.origin("127.0.0.1").port(8000).answer(answered);
        world.write(
            "call",
            call(1, "write_file", json!({"path": "~/.bashrc"})).to_string(),
        );
        let send = |policy| {
            let flags = ["--host-port", "8000", "--policy", &world.policy(policy)];
            parsed(
                &world
                    .sandboxed(flags, "curl -sS -d @call http://127.0.0.1:8000/")
                    .ok(),
            )
        };
        assert_denied(&send("mcp:")["result"], "read-only");
        assert!(origin.requests().is_empty());
        assert_eq!(send("")["result"], json!({}));
    });
}
