//! Bodies that are held whole.

use std::io::Write;

use super::*;
use crate::inspection::secret;
use crate::kit::{self, Reply};

const TOKENIZE_AND_MCP: &str = "dlp: {requests: tokenize}\nmcp: {}";

/// Both need the whole body in memory: the call to be judged, and the chat to be rewritten.
fn assert_call_and_chat_pass(world: &World, gateway: &Gateway, origin: &kit::Origin) {
    let text = output_of(world, "seq 30000 | shuf | tr -d '\\n' | sed 's/.../& /g'");
    let text = String::from_utf8(text).unwrap();
    let call = serde_json::json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call",
        "params": {"name": "note", "arguments": {"text": text}}});
    let headers = "Content-Type: application/json\r\nMcp-Session-Id: 1\r\n";
    let mut answer = post(gateway, "quiet", headers, call.to_string().as_bytes());
    assert!(read_head(&mut answer).starts_with("HTTP/1.1 200"));
    assert!(origin.requests().iter().any(|it| it.contains("tools/call")));

    let key = secret("github-pat-classic");
    world.write("chat", format!(r#"{{"text": "{text}", "key": "{key}"}}"#));
    let headers = "Content-Type: application/json\r\nContent-Encoding: gzip\r\n";
    let mut answer = post(gateway, "quiet", headers, &output_of(world, "gzip < chat"));
    assert!(read_head(&mut answer).starts_with("HTTP/1.1 200"));
    let sent = origin
        .requests()
        .into_iter()
        .rfind(|it| it.target == "/quiet");
    let sent = world.sh("gzip -d").stdin(sent.unwrap().body).ok();
    assert!(sent.contains("[REDACTED:github-pat-classic:") && !sent.contains(&key));
}

fn mcp_origin(world: &World) -> kit::Origin {
    world.origin(HOST).answer(|_| {
        Reply::ok(r#"{"jsonrpc":"2.0","id":1,"result":{}}"#)
            .header("content-type", "application/json")
    })
}

#[test]
fn bodies_that_are_only_declared_hold_no_memory() {
    kit::sealed(|world| {
        let origin = mcp_origin(world);
        let gateway = serve(world, "256MiB", TOKENIZE_AND_MCP);
        let length = format!("Content-Length: {}\r\n", 4 * MIB);
        let declare = |_| begin_post(&gateway, "greedy", &length, b"{");
        let _bodies: Vec<_> = (0..64).map(declare).collect();
        kit::wait_until("each has sent its byte", || {
            metric(&gateway, "bytes_total{direction=\"up\"}") == 64
        });
        assert_call_and_chat_pass(world, &gateway, &origin);
        assert!(metric(&gateway, "memory_held_bytes") < 8 * MIB);
    });
}

#[test]
fn bodies_that_stop_short_leave_room_for_another_clients() {
    kit::sealed(|world| {
        let origin = mcp_origin(world);
        let gateway = serve(world, "32MiB", TOKENIZE_AND_MCP);
        let headers = format!("Content-Length: {}\r\nMcp-Session-Id: 1\r\n", 4 * MIB);
        let nearly_all = vec![b' '; 4 * MIB - 1];
        let begin = |_| {
            let mut stream = begin_post(&gateway, "greedy", &headers, b"");
            let _ = stream.write_all(&nearly_all);
            stream
        };
        let _bodies: Vec<_> = (0..24).map(begin).collect();
        kit::wait_until("it has had its share", || {
            metric(&gateway, "budget_refusals_total{resource=\"memory\"}") > 0
        });
        assert_call_and_chat_pass(world, &gateway, &origin);
        assert!((8 * MIB..32 * MIB).contains(&metric(&gateway, "memory_held_bytes")));
    });
}
