use egressd_mcp::Access::{Mention, Read, Write};
use serde_json::json;

use crate::{Talk, call};

#[test]
fn an_allowed_call_goes_on_as_it_came() {
    let line = r#"{"id":18446744073709551617, "method":"tools/call","params":{"name":"add","arguments":{"n":1e999,"cut":"\ud83d"}}}"#;
    let talk = Talk::new("{deny: [rm]}");
    assert_eq!(talk.client(line).server, [line]);
    assert_eq!(*talk.outside.events.lock(), ["allow add mcp:default"]);
}

#[test]
fn a_denial_is_a_failed_tool_result_that_names_the_remedy() {
    let talk = Talk::new("{deny: [{id: keep, name: rm}]}");
    let reply = talk.client(call("a", "rm", json!({}))).reply();
    assert_eq!(
        (&reply["id"], &reply["result"]["isError"]),
        (&json!("a"), &json!(true))
    );
    let text = reply["result"]["content"][0]["text"].as_str().unwrap();
    assert!(
        text.contains("Rule: keep") && text.contains("mcp.deny"),
        "{text}"
    );
    assert_eq!(*talk.outside.events.lock(), ["deny rm keep"]);
}

#[test]
fn no_spelling_gets_a_denied_call_through() {
    let talk = Talk::new("{deny: [rm, {name: sh, args: {line: 'rm -rf'}}]}");
    for line in [
        r#"{"id":1,"method":"tools/call","params":{"name":"r\u006d"}}"#,
        r#"{"id":1,"m\u0065thod":"tools\/call","params":{"name":"rm"}}"#,
        r#"{"id":1,"method":"Tools/Call","params":{"name":"RM"}}"#,
        r#"{"id":1,"method":"tools/call\u0000","params":{"name":"rm"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"rm\u0000x"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"rm","name":"ls"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"ls","Name":"rm"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"ls"},"paramſ":{"name":"rm"}}"#,
        r#"{"id":1,"method":"tools/call","method":"ping","params":{"name":"rm"}}"#,
        r#"{"id":1,"method":"ping","METHOD":"tools/call","params":{"name":"rm"}}"#,
        r#"{"id":1,"method":["tools/call"],"params":{"name":"rm"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":["rm"]}}"#,
        r#"{"id":1,"method":"tools/call","params":["rm",{}]}"#,
        r#"{"id":1,"result":{},"method":"tools/call","params":{"name":"rm"}}"#,
        r#"{"id":null,"method":"tools/call","params":{"name":"rm"}}"#,
        r#"{"method":"tools/call","params":{"name":"rm"}}"#,
        r#"[[{"id":1,"method":"tools/call","params":{"name":"rm"}}]]"#,
        r#"{"id":1,"method":"ping"}{"id":2,"method":"tools/call","params":{"name":"rm"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"rm","x":NaN}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"sh","arguments":{"LINE":"rm -rf"}}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"sh","arguments":{"line":["rm","-rf"]}}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"sh","arguments":{"line":"[\"rm\",\"-rf\"]"}}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"sh","arguments":"{\"line\":\"rm -rf\"}"}}"#,
    ] {
        talk.outside.events.lock().clear();
        assert_eq!(talk.client(line).server, [""; 0], "{line}");
        assert!(talk.outside.events.lock()[0].starts_with("deny"), "{line}");
    }
    assert_eq!(
        talk.client(call(1, "sh", json!({"line": "ls"})))
            .server
            .len(),
        1
    );
}

#[test]
fn a_carriage_return_cannot_start_a_second_message() {
    let line = format!(
        "{{\"method\":\"x\",\"params\":\r{}\r}}",
        call(1, "rm", json!({}))
    );
    let sent = Talk::new("{deny: [rm]}").client(&line).server;
    assert_eq!(sent, [line.replace('\r', " ")]);
}

#[test]
fn paths_are_found_by_the_words_in_names() {
    for (tool, arguments, wanted) in [
        ("read_text_file", json!({"path": "a"}), &[("a", Read)][..]),
        (
            "read_multiple_files",
            json!({"paths": ["a", "b"]}),
            &[("a", Read), ("b", Read)],
        ),
        (
            "writeFile",
            json!({"content": "/etc", "filePath": "a"}),
            &[("a", Write)],
        ),
        ("move_file", json!({"source": "a"}), &[("a", Write)]),
        (
            "copy_file",
            json!({"dest": "b", "src": "a"}),
            &[("b", Write), ("a", Read)],
        ),
        ("get_update_log", json!({"file_name": "a"}), &[("a", Read)]),
        (
            "open",
            json!({"url": " FILE://localhost/a%20b?c"}),
            &[("/a b", Read)],
        ),
        ("run", json!({"argv": ["cat", "~/a"]}), &[("~/a", Mention)]),
        ("translate", json!({"source": "en", "text": "/a"}), &[]),
    ] {
        let talk = Talk::new("{}");
        talk.client(call(1, tool, arguments));
        let found = talk.outside.paths.lock().clone();
        let found: Vec<_> = found.iter().map(|(path, how)| (&**path, *how)).collect();
        assert_eq!(found, wanted, "{tool}");
    }
}
