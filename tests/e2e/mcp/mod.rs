//! The MCP guard: on stdio, and in the proxy.

mod http;
mod inner;
mod sdk;
mod stdio;

pub(crate) use sdk::filesystem_server;
use serde_json::{Value, json};

fn call(id: u8, tool: &str, arguments: Value) -> Value {
    let params = json!({"name": tool, "arguments": arguments});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
}

fn list_tools() -> Value {
    json!({"jsonrpc": "2.0", "id": 0, "method": "tools/list"})
}

/// Requires a tool's result to be egressd's denial, with `words` in it.
#[track_caller]
fn assert_denied(result: &Value, words: &str) {
    let text = result["content"][0]["text"].as_str().unwrap_or_default();
    let is_ours = result["isError"] == true && text.starts_with("egressd ");
    assert!(is_ours && text.contains(words), "{result}");
}
