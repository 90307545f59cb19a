//! The webhook and the notify command.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use super::ASK_ABOUT_ALL;
use crate::kit::{self, Reply};

#[test]
fn the_webhook_is_retried_and_its_signature_passes_the_reference_library() {
    kit::sealed(|world| {
        let is_up = AtomicBool::new(false);
        let hook = world.origin("hooks.example").tls().answer(move |_| {
            Reply::ok("").status(if is_up.swap(true, Relaxed) { 204 } else { 503 })
        });
        let policy = world.policy(&format!(
            "{ASK_ABOUT_ALL}approvals: {{webhook: 'https://hooks.example/private-path?a=1'}}"
        ));
        let start = || world.sandboxed(["--policy", &policy], "env; curl -sS http://example.com");
        start().run().exits(125).says("EGRESSD_WEBHOOK_SECRET");

        let secret = format!(
            "whsec_{}",
            std::iter::repeat_with(fastrand::alphanumeric)
                .take(32)
                .collect::<String>()
        );
        let run = start().env("EGRESSD_WEBHOOK_SECRET", &secret).spawn();
        kit::wait_until("the second attempt", || hook.requests().len() == 2);
        let posted = &hook.requests()[1];
        assert_eq!(
            (&*posted.host, &*posted.target),
            ("hooks.example", "/private-path?a=1")
        );
        let headers = ["webhook-id", "webhook-timestamp", "webhook-signature"]
            .map(|name| (name.to_owned(), json!(posted.header(name))));
        let headers = Value::Object(headers.into_iter().collect()).to_string();
        let verify = "import json, sys, standardwebhooks as s; print(s.Webhook(sys.argv[1]).verify(sys.stdin.read(), json.loads(sys.argv[2]))['data']['id'])";
        let verify = |body: String| {
            world
                .cmd(world.python())
                .args(["-c", verify, &secret, &headers])
                .stdin(body)
                .run()
        };
        verify(posted.text().replace("example.com", "example.org"))
            .fails_with("No matching signature");
        world
            .egressd(["approve", "deny", &verify(posted.text()).ok()])
            .ok();
        let ended = run.wait();
        assert!(
            !ended
                .says("refused approval")
                .stdout
                .contains("WEBHOOK_SECRET")
        );
        let shown = world
            .egressd(["run", "--policy", &policy, "--dry-run"])
            .ok();
        assert!(
            shown.contains("hooks.example") && !shown.contains("private-path"),
            "{shown}"
        );
    });
}

#[test]
fn the_notify_command_gets_the_question_as_text_and_can_answer_it() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        let policy = world.policy(
            "network: {ask: [{host: example.com, paths: ['/**']}]}\napprovals:\n  notify: \
             printf '%s\\n' \"$1\" > ~/told; cat >> ~/told; egressd approve allow $EGRESSD_QUESTION\n",
        );
        let fetch = world.sandboxed(
            ["--policy", &policy],
            "curl -sS 'http://example.com/$(touch$IFS/tmp/x)&amp;'",
        );
        fetch.run().says("hello from example.com");
        let told = world.read("~/told");
        let (text, question) = told.split_once('\n').unwrap();
        assert!(
            text.contains("wants to reach GET example.com:80/$(touch$IFS/tmp/x)＆amp;"),
            "{text}"
        );
        assert_eq!(
            serde_json::from_str::<Value>(question).unwrap()["topic"],
            "network"
        );
        assert!(!std::path::Path::new("/tmp/x").exists());
    });
}
