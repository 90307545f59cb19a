//! Models' tokens are counted and limited, for the real SDKs and agents against mocks.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::model_sockets::start_model;
use super::model_streams::{aws_events, server_sent};
use crate::kit::{self, Origin, Received, Reply, World};

const HOSTS: [&str; 4] = [
    "api.anthropic.com",
    "api.openai.com",
    "generativelanguage.googleapis.com",
    "bedrock-runtime.us-east-1.amazonaws.com",
];
const APIS: [&str; 6] = [
    "messages",
    "chat",
    "responses",
    "gemini",
    "converse",
    "invoke",
];

fn whole(reply: &Value) -> Reply {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(reply.to_string().as_bytes()).unwrap();
    let reply = Reply::ok(gzip.finish().unwrap()).header("content-encoding", "gzip");
    reply.header("content-type", "application/json")
}

/// Every reply that states its usage has 900 tokens in, 600 of them cached, and 100 out.
pub(crate) fn model(request: &Received) -> Reply {
    let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let (path, is_stream) = (&request.target, body["stream"] == true);
    let either = |reply: Value, is_stream| match is_stream {
        true => server_sent(vec![reply]),
        false => whole(&reply),
    };
    if path.starts_with("/v1/messages") {
        let usage = |output| json!({"input_tokens": 300, "cache_read_input_tokens": 600, "output_tokens": output});
        let message = |output| json!({"type": "message", "role": "assistant", "model": "claude-mock", "content": [], "usage": usage(output)});
        if !is_stream {
            return whole(&message(100));
        }
        let events = [
            json!({"type": "message_start", "message": message(1)}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 100}}),
        ];
        let lines =
            events.map(|it| format!("event: {}\ndata: {it}\n\n", it["type"].as_str().unwrap()));
        Reply::ok(lines.concat()).header("content-type", "text/event-stream")
    } else if path.ends_with("/chat/completions") {
        let usage = json!({"prompt_tokens": 900, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 600}});
        if is_stream && body["stream_options"]["include_usage"] != true {
            let chunk = json!({"model": "silent-mock", "choices": [{"index": 0, "delta": {"content": "word"}}]});
            return server_sent(vec![chunk; 1000]);
        }
        either(
            json!({"model": "chat-mock", "choices": [], "usage": usage}),
            is_stream,
        )
    } else if path.ends_with("/responses") {
        let usage = json!({"input_tokens": 900, "output_tokens": 100, "input_tokens_details": {"cached_tokens": 600}});
        let response = json!({"model": "responses-mock", "output": [], "usage": usage});
        match is_stream {
            true => server_sent(vec![
                json!({"type": "response.completed", "response": response}),
            ]),
            false => whole(&response),
        }
    } else if path.contains("/models/") {
        let usage = json!({"promptTokenCount": 900, "cachedContentTokenCount": 600, "candidatesTokenCount": 30, "thoughtsTokenCount": 70});
        either(
            json!({"modelVersion": "gemini-mock", "usageMetadata": usage}),
            path.contains("alt=sse"),
        )
    } else {
        bedrock(path)
    }
}

fn bedrock(path: &str) -> Reply {
    let usage = json!({"usage": {"inputTokens": 300, "cacheReadInputTokens": 600, "outputTokens": 100, "totalTokens": 1000}});
    let metrics = json!({"generation": "hello", "amazon-bedrock-invocationMetrics": {"inputTokenCount": 900, "outputTokenCount": 100}});
    match path.rsplit('/').next().unwrap() {
        "converse" => Reply::ok(usage.to_string()).header("content-type", "application/json"),
        "converse-stream" => aws_events([("metadata", usage)]),
        "invoke" => Reply::ok(r#"{"generation":"hello"}"#)
            .header("x-amzn-bedrock-input-token-count", "900")
            .header("x-amzn-bedrock-output-token-count", "100"),
        _ => aws_events([(
            "chunk",
            json!({"bytes": BASE64_STANDARD.encode(metrics.to_string())}),
        )]),
    }
}

fn start_models(world: &World) -> [Origin; 4] {
    HOSTS.map(|host| world.origin(host).tls().answer(model))
}

fn use_tokens(world: &World, more_policy: &str, arguments: &str) -> kit::Output {
    let client = world.write("use_tokens.py", include_str!("clients/use_tokens.py"));
    let policy = format!("use: [anthropic, openai, gemini, bedrock]\n{more_policy}");
    let script = format!("{} {} {arguments}", world.python(), client.display());
    (world.sandboxed(["--policy", &world.policy(&policy)], &script)).run()
}

/// Each model's name, requests, input, cached and output tokens, and estimated requests.
fn reported(world: &World) -> Vec<String> {
    let report = &world
        .egressd(["audit", "report", "--json"])
        .run()
        .json_lines()[0];
    let keys = [
        "model",
        "requests",
        "input_tokens",
        "cached_tokens",
        "output_tokens",
        "estimated",
    ];
    let line = |sum: &Value| {
        keys.map(|key| sum[key].to_string())
            .join(" ")
            .replace('"', "")
    };
    let mut lines: Vec<_> = report["models"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect();
    lines.sort();
    lines
}

#[test]
fn each_sdks_tokens_reach_the_report_streamed_or_not() {
    kit::sealed(|world| {
        let _origins = start_models(world);
        let apis = APIS.map(|api| format!("{api} {api}-stream")).join(" ");
        use_tokens(world, "", &format!("--once {apis}")).ok();
        let expected = [
            "chat-mock 2 1800 1200 200 0",
            "claude-mock 2 1800 1200 200 0",
            "converse.mock-v1:0 2 1800 1200 200 0",
            "gemini-mock 2 1800 1200 200 0",
            "invoke.mock 2 1800 0 200 0",
            "responses-mock 2 1800 1200 200 0",
        ];
        assert_eq!(reported(world), expected);
        let report = world.egressd(["audit", "report"]).run();
        report.says("1800 in (1200 cached), 200 out");
    });
}

#[test]
fn each_sdk_shows_the_limit_and_does_not_retry() {
    kit::sealed(|world| {
        let origins = start_models(world);
        let policy = "limits: {tokens: 2500}\nnetwork: {inspect: needed}";
        let ran = use_tokens(
            world,
            policy,
            &format!("messages-stream {}", APIS.join(" ")),
        );
        let lines: Vec<_> = ran.stdout.lines().collect();
        assert!(lines.len() == 7 && lines[0].contains("after 3:"), "{ran:?}");
        for line in lines {
            assert!(
                line.contains("has used 3000 of its 2500 model tokens"),
                "{line}"
            );
        }
        assert_eq!(origins.map(|origin| origin.requests().len()), [3, 0, 0, 0]);
        let log = world.audit_log();
        let refusals = log.iter().filter(|event| event["rule"] == "quota:tokens");
        assert_eq!(
            refusals
                .map(|it| it["count"].as_u64().unwrap_or(1))
                .sum::<u64>(),
            7
        );
    });
}

#[test]
fn a_stream_that_states_no_usage_is_no_way_round_the_limit() {
    kit::sealed(|world| {
        let _origins = start_models(world);
        let ran = use_tokens(world, "limits: {tokens: 2500}", "silent-stream");
        ran.says("silent-stream after 3:")
            .says("raise limits.tokens");
        let report = reported(world).concat();
        assert!(
            report.starts_with("silent-mock 3 ") && report.ends_with(" 3000 3"),
            "{report}"
        );
    });
}

#[test]
fn a_request_that_is_cut_short_counts_and_one_that_fails_does_not() {
    kit::sealed(|world| {
        let _origin = world.origin(HOSTS[1]).tls().answer(|request| {
            if request.header("x-fail").is_some() {
                return Reply::ok("{}").status(500);
            }
            Reply::stream(|sink| {
                let chunk = "data: {\"choices\":[{\"delta\":{\"content\":\"word\"}}]}\n\n";
                kit::holds_within(kit::PATIENCE, || !sink.send(chunk));
            })
        });
        world.write(
            "body",
            json!({"messages": "word ".repeat(1000)}).to_string(),
        );
        let script = "for header in x-fail:1 x-fail:1 x-fail:1 a:1 a:1 a:1; do
                        curl -sN -H $header --json @body https://api.openai.com/v1/chat/completions | head -c 4
                      done";
        let policy = world.policy("use: [openai]\nlimits: {tokens: 2000}");
        let printed = world.sandboxed(["--policy", &policy], script).ok();
        assert_eq!(printed, "{}{}{}datadata{\"er");
    });
}

#[test]
fn requests_that_run_side_by_side_do_not_all_pass() {
    kit::sealed(|world| {
        let origin = world.origin(HOSTS[1]).tls().answer(|_| {
            Reply::stream(|sink| _ = kit::holds_within(kit::PATIENCE, || !sink.send(":\n")))
        });
        world.write("body", json!({"input": "word ".repeat(1000)}).to_string());
        let script = "for _ in 1 2 3 4 5 6; do
                        curl -sN --json @body https://api.openai.com/v1/responses | grep -m1 'model tokens' >> refused &
                      done
                      until test $(wc -l < refused) = 4; do sleep 0.05; done; echo enough; read _";
        world.write("refused", "");
        let policy = world.policy("use: [openai]\nlimits: {tokens: 2000}");
        let run = world.sandboxed(["--policy", &policy], script).spawn();
        run.wait_for_stdout("enough");
        kit::wait_until("the others arrive", || origin.requests().len() == 2);
    });
}

#[test]
fn a_model_api_that_is_not_inspected_is_no_way_round_the_limit() {
    kit::sealed(|world| {
        let _origin = world.https(HOSTS[1]);
        let fetch = |limits: &str| {
            let network = "network: {allow: [api.openai.com], passthrough: [api.openai.com]}";
            let policy = world.policy(&format!("{network}\n{limits}"));
            (world.sandboxed(["--policy", &policy], "curl -sS https://api.openai.com")).run()
        };
        fetch("").ok();
        fetch("limits: {tokens: 2M}").fails_with("network.passthrough");
    });
}

#[test]
fn codex_is_counted_and_stopped_on_its_websocket() {
    kit::sealed_as_root(|world| {
        let _model = start_model(world, &world.python(), HOSTS[1]);
        let codex = format!(
            "CODEX_API_KEY=$OPENAI_API_KEY {}/node_modules/.bin/codex exec --skip-git-repo-check \
             --sandbox danger-full-access -c model_provider=openai 'turn debugging on' < /dev/null",
            world
                .share(crate::agents::installed("agents"), "node")
                .display()
        );
        world.mkdir("~/.codex");
        let run = |limits: &str| {
            world.write("config.txt", "a = 1\n");
            let policy = world.policy(&format!("use: [codex]\n{limits}"));
            let codex = world.sandboxed(["--policy", &policy], &codex);
            codex.env("OPENAI_API_KEY", kit::random_text(40)).run()
        };
        run("").ok();
        assert_eq!(reported(world), ["gpt-mock 1 2700 0 300 0"]);
        run("limits: {tokens: 1000}").fails_with("has used 1000 of its 1000 model tokens");
        assert_eq!(world.read("config.txt"), "a = 1\n");
    });
}
