//! Connections and requests that wait for `egressd approve`.

use super::{ASK_ABOUT_ALL, answer, question_where};
use crate::kit;

#[test]
fn a_held_connection_waits_while_others_go_on_and_its_answer_is_in_the_chain() {
    kit::sealed_as_both(|world| {
        let (held, _free) = (world.https("held.example"), world.https("free.example"));
        let policy = world.policy("network: {allow: ['*.example'], ask: [held.example]}");
        let script = "curl -sS https://held.example/1 https://held.example/2 & curl -sS https://free.example; wait; \
                      curl -sS http://held.example";
        let run = world.sandboxed(["--policy", &policy], script).spawn();
        run.wait_for_stdout("hello from free.example");
        run.wait_for_stderr("waiting for approval to reach held.example:443");
        assert_eq!(
            (held.connections(), world.dns.queries_for("held.example")),
            (0, 0)
        );

        answer(world, "held.example:443", "allow --note fine").says("allowed once");
        answer(world, "held.example:80", "deny").says("denied once");
        run.wait()
            .says("a person refused approval")
            .says("Rule: ask:held.example");
        assert_eq!(held.requests().len(), 2);

        let approval =
            world.audit_event(|event| event["kind"] == "approval" && event["verdict"] == "allow");
        let approval = approval.to_string();
        assert!(
            approval.contains(&format!("(uid {}), with egressd approve", world.user.id())),
            "{approval}"
        );
        assert!(approval.contains("fine"), "{approval}");
        world.egressd(["audit", "verify"]).ok();
        assert_eq!(
            std::fs::read_dir(world.state.join("running"))
                .unwrap()
                .count(),
            0
        );
    });
}

#[test]
fn identical_questions_merge_and_an_answer_for_the_run_lasts() {
    kit::sealed(|world| {
        let origin = world.https("example.com");
        let script = "curl -sS https://example.com & curl -sS --noproxy '*' https://example.com & \
                      curl -sS -x socks5h://127.0.0.1:61080 https://example.com; wait; curl -sS https://example.com";
        let run = world
            .sandboxed(["--policy", &world.policy(ASK_ABOUT_ALL)], script)
            .spawn();
        question_where(world, |question| question["count"] == 3);
        world
            .egressd(["approve", "list"])
            .run()
            .says("the agent wants to reach example.com:443")
            .says("asked 3 times");
        answer(world, "example.com:443", "allow --for run").ok();
        run.wait().ok();
        assert_eq!(origin.requests().len(), 4);
    });
}

#[test]
fn a_rule_with_methods_asks_about_each_such_request() {
    kit::sealed(|world| {
        let origin = world.https("api.example");
        let policy = world.policy(
            "network: {allow: [api.example], ask: [{host: api.example, methods: [DELETE]}]}",
        );
        let script = "curl -sS https://api.example/a; curl -sS -X DELETE https://api.example/a https://api.example/b";
        let run = world.sandboxed(["--policy", &policy], script).spawn();
        answer(world, "DELETE api.example:443/a", "allow --for run").ok();
        answer(world, "DELETE api.example:443/b", "deny").ok();
        run.wait().says("refused approval");
        let seen: Vec<_> = origin
            .requests()
            .iter()
            .map(|request| format!("{} {}", request.method, request.target))
            .collect();
        assert_eq!(seen, ["GET /a", "DELETE /a"]);
        let explain = |method| {
            world
                .egressd([
                    "policy",
                    "explain",
                    "--policy",
                    &policy,
                    "--method",
                    method,
                    "https://api.example/a",
                ])
                .run()
        };
        explain("GET").exits(0);
        explain("DELETE").exits(1).says("ask api.example:443");
    });
}

#[test]
fn silence_and_having_no_channel_deny() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        for (settings, reason) in [
            (
                "timeout: 0.2s",
                "nobody answered in time; the user can answer the next try with `egressd approve`",
            ),
            ("via: []", "no channel"),
            ("via: [terminal, admin]", "no channel"),
        ] {
            let policy = world.policy(&format!("{ASK_ABOUT_ALL}approvals: {{{settings}}}"));
            let run = world.sandboxed(
                ["--policy", &policy, "--fail-on", "denied"],
                "curl -sS http://example.com",
            );
            run.run()
                .exits(123)
                .says(reason)
                .says("--allow example.com");
        }
        assert_eq!(origin.connections(), 0);
    });
}

#[test]
fn an_unlisted_host_is_opened_to_a_run_in_progress_but_a_denied_or_private_one_is_not() {
    kit::sealed(|world| {
        let _origins = [world.http("example.com"), world.http("bad.example.com")];
        world.host_at("inner.example.com", "10.1.2.3");
        let inner = world.http("inner.example.com");
        let script = "echo up; while read host; do curl -sS -o /dev/null -w \"$host %{http_code}\\n\" http://$host; done";
        let run = world
            .sandboxed(["--deny", "bad.example.com"], script)
            .spawn();
        let fetch = |host: &str, status: u16| {
            run.send(format!("{host}\n"));
            run.wait_for_stdout(&format!("{host} {status}\n"));
        };
        let approve = |verb, host| world.egressd(["approve", verb, host]).run();
        fetch("example.com/1", 403);
        approve("allow", "example.com").exits(0);
        fetch("example.com/2", 200);
        approve("allow", "bad.example.com").fails_with("a deny rule covers it");
        approve("allow", "10.1.2.3:80").fails_with("guard:private");
        approve("allow", "*.example.com").exits(0);
        fetch("bad.example.com", 403);
        fetch("inner.example.com", 403);
        approve("deny", "example.com").exits(0);
        fetch("example.com/3", 403);
        assert_eq!(inner.connections(), 0);

        let other = world.sandboxed([], "echo up; cat").spawn();
        other.wait_for_stdout("up");
        approve("allow", "example.com")
            .exits(2)
            .says("choose one with --run");
    });
}

#[test]
fn the_sandbox_cannot_answer_for_itself() {
    kit::sealed_as_both(|world| {
        let origin = world.http("example.com");
        let policy = world.policy(ASK_ABOUT_ALL);
        let run = world
            .sandboxed(["--policy", &policy], "curl -sS http://example.com")
            .spawn();
        let question = question_where(world, |_| true);
        let id = question["id"].as_str().unwrap();
        let attempt = format!(
            "env -u EGRESSD_SANDBOX egressd approve allow {id} --state {}",
            world.state.display()
        );
        world
            .sandboxed([], &attempt)
            .run()
            .fails_with("no such question");

        // As if the socket were in plain sight.
        let nested = format!("unshare --user --map-current-user --pid --fork {attempt}");
        world
            .sh(&nested)
            .run()
            .fails_with("a process in a sandbox cannot answer");
        assert_eq!(origin.connections(), 0);
        world.sh(&attempt).ok();
        run.wait().says("hello from example.com");
    });
}

#[test]
fn a_gateway_denies_what_a_reload_forbade_while_the_question_waited() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let gateway = world.serve(["--policy", &world.policy(ASK_ABOUT_ALL)]);
        let fetch = gateway.curl(["http://example.com"]).spawn();
        question_where(world, |_| true);
        world.policy("network: {default: ask, deny: [example.com]}");
        gateway.process.wait_for_stderr("reloaded");
        answer(world, "example.com:80", "allow").ok();
        fetch.wait().says("deny:example.com");
        assert_eq!(origin.connections(), 0);
    });
}

#[test]
fn an_answer_for_the_run_can_be_taken_back() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let gateway = world.serve(["--policy", &world.policy(ASK_ABOUT_ALL)]);
        let fetch = || gateway.curl(["http://example.com"]).spawn();
        let first = fetch();
        answer(world, "example.com:80", "allow --for run").ok();
        first.wait().says("hello");
        world.egressd(["approve", "deny", "example.com"]).ok();
        let second = fetch();
        question_where(world, |_| true);
        world.egressd(["approve", "deny", "example.com"]).ok();
        second.wait().says("refused approval");
        fetch().wait().says("refused approval for this run");
        assert_eq!(origin.requests().len(), 1);
    });
}
