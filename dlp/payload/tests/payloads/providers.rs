//! What a request asks its model provider to reach.

use egressd_payload::{Reach, RequestReader, UploadReader};

/// Reads `json` whole and a byte at a time, which must come to the same.
fn read(json: &str) -> Option<Vec<Reach>> {
    let [whole, bytewise] = [json.len(), 1].map(|size| {
        let (mut reader, mut found) = (RequestReader::default(), Vec::new());
        let mut pieces = json.as_bytes().chunks(size);
        pieces
            .try_for_each(|piece| reader.push(piece, &mut found))
            .ok()?;
        Some(found)
    });
    assert_eq!(whole, bytewise, "{json}");
    whole
}

const URL: &str = "https://a.example/x";

#[test]
fn an_address_is_found_however_it_is_spelled() {
    for json in [
        r#"{"contents": [{"parts": [{"fileData": {"fileUri": "https://a.example/x"}}]}]}"#,
        r#"{"contents": {"parts": {"file_data": {"file_uri": "https:\/\/a.example\/x"}}}}"#,
        r#"{"input": [{"im\u0061ge_url": " \u0068ttps://a.example/x", "type": "input_image"}]}"#,
        r#"{"requests": [{"params": {"messages": [{"content": [{"type": "tool_result", "content": [{"source": {"url": "https://a.example/x"}}]}]}]}}]}"#,
        r#"{"messages": [{"content": [{"type": "document_url", "document_url": "https://a.example/x"}]}]}"#,
        r#"{"input": [{"type": "function_result", "result": [{"type": "image", "uri": "https://a.example/x"}]}]}"#,
        r#"{"a\"": "}", "": [[]]} {"response": {"input": [{"file_url": "https://a.example/x"}]}}"#,
    ] {
        assert_eq!(
            read(json),
            Some(vec![Reach::Download(URL.into())]),
            "{json}"
        );
    }
}

#[test]
fn urls_that_nobody_fetches_are_not_addresses() {
    let picture = format!(
        r#"{{"image_url": "data:image/png;base64,{}"}}"#,
        "QUJD".repeat(9000)
    );
    for json in [
        &picture,
        r#"{"generationConfig": {"responseJsonSchema": {"$defs": {"Network": {"type": "object"}}}}, "labels": {"environment": "remote"}}"#,
        r#"{"response_format": {"type": "object", "$defs": {"Network": {"title": "Network"}}}, "x": {"network": {}}}"#,
        r#"{"file_id": "f", "attributes": {"document_url": "https://a.example"}, "n": NaN}"#,
        r#"{"messages": [{"content": [{"type": "text", "text": "{\"image_url\": \"https://a.example\"}"}]}]}"#,
        r#"{"messages": [{"content": [{"type": "tool_use", "input": {"image_url": "https://a.example", "type": 1, "type": 2}}]}]}"#,
        r#"{"messages": [{"content": [{"type": "web_search_tool_result", "content": [{"type": "web_search_result", "url": "https://a.example"}]}]}]}"#,
        r#"{"messages": [{"content": [{"type": "web_fetch_tool_result", "content": {"type": "web_fetch_result", "url": "https://a.example"}}]}]}"#,
        r#"{"input": [{"type": "web_search_call", "action": {"sources": [{"type": "url", "url": "https://a.example"}]}}]}"#,
        r#"{"tools": [{"name": "web_fetch", "input_schema": {"properties": {"server_url": {"default": "https://a.example"}}}}]}"#,
        r#"{"tools": [{"functionDeclarations": [{"name": "google_web_search"}]}], "contents": [{"parts": [{"functionResponse": {"response": {"fileUri": "a.example"}}}]}]}"#,
        r#"{"input": [{"type": "function_result", "result": {"image_url": "https://a.example"}}]}"#,
        r#"{"tools": [{"type": "shell", "environment": {"type": "container_auto", "network_policy": {"type": "disabled"}}}]}"#,
        r#"{"environment": {"type": "remote", "network": "disabled"}, "url": "https://a.example"}"#,
    ] {
        assert_eq!(read(json), Some(vec![]), "{json:.200}");
    }
}

#[test]
fn a_tool_or_environment_with_no_list_of_domains_can_reach_any_host() {
    for json in [
        r#"{"tools": [{"type": "web_fetch_20260318", "allowed_domains": []}]}"#,
        r#"{"tools": [{"type": "web_fetch_20260318", "allowed_domains": null, "blocked_domains": ["a.example"]}]}"#,
        r#"{"setup": {"tools": [{"urlContext": {}}]}}"#,
        r#"{"tools": [{"type": "url_context"}]}"#,
        r#"{"tools": [{"type": "mcp", "connector_id": "connector_gmail"}]}"#,
        r#"{"tools": [{"type": "agent_toolset_20260401"}]}"#,
        r#"{"config": {"type": "cloud"}}"#,
        r#"{"config": {"type": "cloud", "networking": {"type": "limited", "allow_package_managers": true}}}"#,
        r#"{"environment": {"type": "openai_hosted", "network": {"access": "restricted"}}}"#,
        r#"{"environment": {"type": "remote", "network": {}}}"#,
        r#"{"environment": "remote"}"#,
    ] {
        let found = read(json).unwrap();
        assert!(
            found.iter().any(|reach| matches!(reach, Reach::AnyHost(_))),
            "{json}"
        );
    }
}

#[test]
fn what_a_lenient_server_might_read_otherwise_is_an_error() {
    let padded = format!(r#"{{"image_url": "{}{URL}"}}"#, " ".repeat(20_000));
    for json in [
        &padded,
        r#"{tools: [{urlContext: {}}]}"#,
        r#"{'tools': []}"#,
        r#"{"a": 1, "b": 2 test: {}}"#,
        r#"{/* */ "tools": []}"#,
        "\u{feff}{}",
        r#"{"tools": [{"allowed_domains": ["a.example"], "allowedDomains": null}]}"#,
    ] {
        assert_eq!(read(json), None, "{json:.80}");
    }
}

fn read_upload(new: fn() -> UploadReader, upload: &str) -> Vec<Reach> {
    let [whole, bytewise] = [upload.len(), 1].map(|size| {
        let (mut reader, mut found) = (new(), Vec::new());
        for piece in upload.as_bytes().chunks(size) {
            reader.push(piece, &mut found).unwrap();
        }
        found
    });
    assert_eq!(whole, bytewise, "{upload}");
    whole
}

fn form(parameters: &str, value: &str) -> String {
    format!("--b\r\nContent-Disposition: form-data; {parameters}\r\n\r\n{value}\r\n--b--")
}

#[test]
fn an_upload_is_read_for_batch_requests_and_a_forms_own_fields() {
    let file = r#"name="file"; filename="a""#;
    let body = r#""body": {"input": [{"file_url": "https://a.example/x"}]}"#;
    for upload in [
        form(
            file,
            &format!("\u{feff}{{{body}, \"n\": NaN, \"custom_id\": \"1\"}}"),
        ),
        form(r#"name="input_reference[image_url]""#, URL),
        form(
            r#"name="session""#,
            r#"{"tools": [{"image_url": "https://a.example/x"}]}"#,
        ),
        r#"{"request": {"contents": [{"file_uri": "https://a.example/x"}]}}"#.into(),
    ] {
        assert_eq!(
            read_upload(UploadReader::for_file, &upload),
            [Reach::Download(URL.into())]
        );
    }
    for content in [
        "Example:\n{\n  \"body\": {\n    \"id\": 1 // the id\n  }\n}\n",
        r#"{"level": "info", "request": {"path": "/u", "image_url": "https://a.example/x"}}"#,
        r#"{"model": "m", "image_url": "https://a.example/x"}"#,
    ] {
        assert_eq!(
            read_upload(UploadReader::for_file, &form(file, content)),
            []
        );
    }
}

#[test]
fn json_for_another_kind_of_api_counts_only_if_it_names_a_model() {
    let read = |json| read_upload(UploadReader::for_possible_request, json).len();
    assert_eq!(
        read(r#"{"blocks": [{"image_url": "https://a.example/x"}]}"#),
        0
    );
    assert_eq!(
        read(r#"{"input": [{"image_url": "https://a.example/x"}], "model": "m"}"#),
        1
    );
}

#[test]
fn damaged_requests_are_read_alike_however_they_are_cut() {
    let request = br#"{"model":"m","tools":[{"type":"mcp","server_url":"https://a.example"}],"input":[[{"im\u0061ge_url":"b.example","args":{"a":[{}]}}]]}"#;
    let mut random = fastrand::Rng::with_seed(15);
    for _ in 0..5000 {
        let mut damaged = request.to_vec();
        for _ in 0..random.usize(1..4) {
            let (at, byte) = (
                random.usize(..damaged.len()),
                *random.choice(br#"{}[]":,\ "#).unwrap(),
            );
            match random.bool() {
                true => damaged.insert(at, byte),
                false => damaged[at] = byte,
            }
        }
        let damaged = str::from_utf8(&damaged).unwrap();
        let is_json = serde_json::from_str::<serde_json::Value>(damaged).is_ok();
        assert!(read(damaged).is_some() || !is_json, "{damaged}");
    }
}
