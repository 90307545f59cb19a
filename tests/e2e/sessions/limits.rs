//! The policy's `limits` hold for a session as a whole, on either backend.

use super::{Api, has, sh};
use crate::kit::{self, World};

const HOG: &str = "python3 -IS -c 'print(len(b\"x\" * 100_000_000))'";
const CROWD: &str = "for i in 1 2 3 4 5 6 7 8 9 10; do sleep 30 & echo $! >> crowd; done";

fn hold_on(world: &World, start: impl Fn(Vec<&str>) -> kit::Cmd) {
    let policy = world.policy("limits: {memory: 48MiB, pids: 8}");
    let trial = world.sandboxed(["--policy", &policy], "true").run();
    if trial.code != 0 {
        return kit::skip(&trial.exits(125).says("cannot hold").stderr);
    }
    let free = Api::start_with(world, start(vec!["serve"]));
    free.open("a");
    assert_eq!(free.ok("a", sh(HOG)), "100000000");
    free.ok("a", sh(CROWD));
    free.expect(204, "DELETE /sessions/a", serde_json::Value::Null);
    world.write("~/work/a/crowd", "");
    drop(free);

    let api = Api::start_with(world, start(vec!["serve", "--policy", &policy]));
    api.open("a");
    for (script, limit) in [(HOG, "limits.memory"), (CROWD, "limits.pids")] {
        let error = &api.exec("a", sh(script))["result"]["error"];
        assert_eq!(error["code"], "E_RESOURCE_LIMIT", "{script}");
        has(&error["message"], limit);
    }
    // The crowd is still there.
    assert_eq!(
        api.exec("a", sh(CROWD))["result"]["error"]["code"],
        "E_RESOURCE_LIMIT"
    );
    api.ok("a", sh("while read pid; do kill $pid; done < crowd; true"));
    kit::wait_until("there is room", || {
        api.exec("a", sh("sleep 0 & sleep 0 & wait"))["result"]["exit_code"] == 0
    });
    // What an earlier command ran into is not held against the next.
    let next = &api.exec("a", sh("sleep 0 & sleep 0 & wait; exit 3"))["result"];
    assert!(next["exit_code"] == 3 && next["error"].is_null(), "{next}");
}

#[test]
fn memory_and_processes_are_limited_for_the_session() {
    kit::sealed_as_root(|world| hold_on(world, |arguments| world.egressd(arguments)));
}

#[test]
fn they_are_on_a_host_without_namespaces_too() {
    kit::sealed_as_root(|world| hold_on(world, |arguments| world.on(kit::Host::Docker, arguments)));
}

#[test]
fn a_limit_that_cannot_hold_stops_the_gateway_unless_it_is_best_effort() {
    kit::sealed(|world| {
        // The root is in memory, where there is no disk to throttle.
        let strict = world.policy("limits: {io: 1MiB/s}");
        let serve = world.egressd(["serve", "--policy", &strict, "--sessions", "."]);
        serve.run().fails_with("io limit cannot hold");

        let lenient = world.policy("limits: {io: 1MiB/s, best_effort: true}");
        let api = Api::start(world, ["--policy", &lenient]);
        api.gateway.process.wait_for_stderr("io limit cannot hold");
        api.open("a");
        assert_eq!(api.ok("a", sh("echo ran")), "ran");
    });
}

#[test]
fn each_session_has_the_limit_on_tokens_to_itself() {
    kit::sealed(|world| {
        let model = crate::payloads::tokens::model;
        let _origin = world.origin("api.openai.com").tls().answer(model);
        let policy = world.policy("network: {allow: [api.openai.com]}\nlimits: {tokens: 1000}");
        let api = Api::start(world, ["--policy", &*policy]);
        let ask =
            "curl -so /dev/null -w '%{http_code}' --json {} https://api.openai.com/v1/responses";
        for session in ["a", "b"] {
            api.open(session);
            assert_eq!([(); 2].map(|()| api.ok(session, sh(ask))), ["200", "402"]);
        }
    });
}
