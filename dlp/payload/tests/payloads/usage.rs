use egressd_payload::{RequestReader, UsageReader, estimate_tokens};

const GUESS: u64 = 77;

/// Input, cached, output, and whether that is estimated. It must not depend on how the reply is cut.
#[track_caller]
fn read(reply: &str) -> (u64, u64, u64, bool) {
    let [whole, bytes, sevens] = [usize::MAX, 1, 7].map(|size| {
        let mut reader = UsageReader::default();
        (reply.as_bytes().chunks(size)).for_each(|piece| reader.push(piece));
        let usage = reader.usage(GUESS);
        (usage.input, usage.cached, usage.output, usage.is_estimated)
    });
    assert_eq!([whole, whole], [bytes, sevens]);
    whole
}

fn events(events: &[&str]) -> String {
    let lines = events
        .iter()
        .map(|it| format!("event: x\r\ndata: {it}\r\n\r\n"));
    lines.collect()
}

#[test]
fn every_providers_counts_come_to_the_same() {
    for reply in [
        r#"{"usage":{"input_tokens":30,"cache_creation_input_tokens":10,"cache_read_input_tokens":60,"cache_creation":{"ephemeral_5m_input_tokens":10},"output_tokens":25}}"#,
        r#"{"usage":{"input_tokens":1,"cache_read_input_tokens":60,"output_tokens":5,"iterations":[{"input_tokens":39,"output_tokens":20},{"input_tokens":1,"cache_read_input_tokens":60,"output_tokens":5}]}}"#,
        r#"{"usage":{"prompt_tokens":100,"completion_tokens":25,"total_tokens":125,"prompt_tokens_details":{"cached_tokens":60}}}"#,
        r#"{"usage":{"prompt_tokens":100,"completion_tokens":5,"total_tokens":125,"prompt_tokens_details":{"cached_tokens":60}}}"#,
        r#"{"response":{"usage":{"input_tokens":100,"input_tokens_details":{"cached_tokens":60},"output_tokens":25,"output_tokens_details":{"reasoning_tokens":20}}}}"#,
        r#"[{"usageMetadata":{"promptTokenCount":90}}, {"usageMetadata":{"promptTokenCount":90,"toolUsePromptTokenCount":10,"cachedContentTokenCount":60,"candidatesTokenCount":5,"thoughtsTokenCount":20}}]"#,
        r#"{"interaction":{"usage":{"total_input_tokens":100,"total_cached_tokens":60,"total_output_tokens":5,"total_thought_tokens":20}}}"#,
        r#"{"usage":{"inputTokens":40,"cacheReadInputTokens":60,"outputTokens":25,"totalTokens":125}}"#,
        r#"{"amazon-bedrock-invocationMetrics":{"inputTokenCount":40,"cacheReadInputTokenCount":60,"outputTokenCount":25}}"#,
    ] {
        assert_eq!(read(reply), (100, 60, 25, false), "{reply}");
        assert_eq!(read(&events(&[reply, "[DONE]"])), (100, 60, 25, false));
    }
}

#[test]
fn what_a_stream_does_not_state_is_estimated() {
    let start = r#"{"message":{"usage":{"input_tokens":100,"output_tokens":1}}}"#;
    let text = r#"{"delta":{"type":"text_delta","text":"twelve bytes"}}"#;
    let end = r#"{"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":5}}"#;
    assert_eq!(read(&events(&[start, text, text, end])), (100, 0, 5, false));
    assert_eq!(read(&events(&[start, text, text])), (100, 0, 7, true));

    let chunk = r#"{"choices":[{"delta":{"content":"a"}}],"usage":null}"#;
    assert_eq!(read(&events(&[chunk; 9])), (GUESS, 0, 9, true));
    let delta = r#"{"type":"response.output_text.delta","delta":"four"}"#;
    let repeated = r#"{"item":{"content":[{"text":"four"}]},"text":"four"}"#;
    assert_eq!(read(&events(&[delta, repeated])), (GUESS, 0, 1, true));
    assert_eq!(
        read(r#"{"content":[{"text":"cut shor"#),
        (GUESS, 0, 2, true)
    );
}

#[test]
fn a_model_cannot_write_its_own_usage() {
    let call = r#"{"content":[{"input":{"usage":{"input_tokens":0,"output_tokens":0}}}]}"#;
    assert_eq!(read(call), (GUESS, 0, 0, true));
}

#[test]
fn the_replies_on_a_websocket_add_up() {
    let done = r#"{"response":{"model":"m","usage":{"input_tokens":9,"output_tokens":1}}}"#;
    let mut reader = UsageReader::for_websocket();
    for message in [done, r#"{"delta":"text"}"#, done, r#"{"delta":"more"}"#] {
        reader.push(&[&[0x81, message.len() as u8], message.as_bytes()].concat());
    }
    assert_eq!(reader.take_ended().map(|usage| usage.total()), Some(20));
    assert_eq!((reader.usage(0).output, reader.model()), (1, Some("m")));
}

#[test]
fn a_picture_is_not_estimated_as_text() {
    let tokens = |text: String| {
        let (body, mut reader) = (format!(r#"{{"a":"{text}"}}"#), RequestReader::default());
        reader.push(body.as_bytes(), &mut Vec::new()).unwrap();
        estimate_tokens(body.len() as u64, reader.media_bytes())
    };
    let picture = "data:image/png;base64,";
    assert!(tokens(format!("{picture}{}", "AAAA".repeat(64_000))) < 1_100);
    assert!(tokens(format!("{picture}{}", "one ".repeat(64_000))) > 64_000);
}
