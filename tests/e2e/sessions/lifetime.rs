//! Every way in which a command or a session ends, and that nothing of it is left.

use serde_json::{Value, json};

use super::{Api, answer, has, processes, sh};
use crate::kit::{self, Signal, World};

/// Leaves a process in a session of its own, which ignores SIGTERM.
const LINGERS: &str = "(trap '' TERM; setsid sleep 7001 &); until pgrep -fx 'sleep 7001'; do sleep 0.01; done >/dev/null; touch started; sleep 7002";

fn lingering(world: &World) -> usize {
    processes(world, "sleep 7001")
}

#[test]
fn a_command_can_be_killed_politely_or_not() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        api.open("a");
        for (prelude, exit) in [("", 143), ("trap '' TERM; ", 137)] {
            let (client, id) = api.begin("a", "exec", &format!("{prelude}sleep 7002 & until pgrep -fx 'sleep 7002'; do :; done; touch started; wait"));
            assert_eq!(processes(world, "sleep 7002"), 1);
            api.expect(404, "POST /sessions/a/kill/cmd-other", Value::Null);
            let kill = format!("POST /sessions/a/kill/{id}");
            assert_eq!(api.expect(200, &kill, Value::Null), json!({"ok": true}));
            let result = &answer(client)["result"];
            assert_eq!(
                (&result["exit_code"], &result["error"]["code"]),
                (&json!(exit), &json!("E_COMMAND_KILLED"))
            );
            kit::wait_until("its group has gone", || processes(world, "sleep 7002") == 0);
            api.expect(404, &kill, Value::Null);
        }
    });
}

#[test]
fn a_timeout_ends_a_command_and_the_policys_caps_the_requests() {
    kit::sealed(|world| {
        let policy = world.policy("version: 1\nlimits: {timeout: 700ms}");
        let api = Api::start(world, ["--policy", &policy]);
        api.open("a");
        for (timeout, whose) in [("100ms", "its timeout"), ("1h", "limits.timeout")] {
            let request = json!({"command": "sleep", "args": ["7001"], "timeout": timeout});
            let result = &api.exec("a", request)["result"];
            assert_eq!(
                (&result["exit_code"], &result["error"]["code"]),
                (&json!(124), &json!("E_COMMAND_TIMEOUT"))
            );
            has(&result["error"]["message"], whose);
        }
    });
}

#[test]
fn a_session_that_is_deleted_leaves_no_process() {
    kit::sealed_as_both(|world| {
        let api = Api::start(world, []);
        api.open("a");
        let (client, _) = api.begin("a", "exec", LINGERS);
        assert_eq!(lingering(world), 1);
        api.expect(204, "DELETE /sessions/a", Value::Null);
        assert_eq!(lingering(world), 0);
        has(&answer(client)["result"]["error"]["message"], "deleted");
        kit::wait_until("no launcher is left", || {
            processes(world, "egressd-launcher") == 0
        });
    });
}

#[test]
fn a_gateway_that_stops_or_dies_leaves_no_process() {
    kit::sealed(|world| {
        let api = Api::start(world, ["--drain", "1000"]);
        api.open("a");
        api.open("b");
        let (endless, _) = api.begin("a", "exec", LINGERS);
        let (short, _) = api.begin(
            "b",
            "exec",
            "touch started; until [ -e go ]; do sleep 0.02; done; echo finished",
        );
        api.gateway.process.signal(Signal::TERM);
        api.gateway.process.wait_for_stderr("draining");
        kit::wait_until("sessions are refused", || {
            api.call("POST /sessions", json!({"workspace": "a"})).0 == 503
        });
        world.write("~/work/b/go", "");
        assert_eq!(answer(short)["result"]["stdout"], "finished\n");
        assert_eq!(lingering(world), 1);
        api.gateway.stop().exits(0);
        assert_eq!(lingering(world) + processes(world, "egressd-launcher"), 0);
        has(&answer(endless)["result"]["error"]["message"], "stopping");
        world.egressd(["audit", "verify"]).ok();

        let api = Api::start(world, []);
        let _client = api.begin("a", "exec", LINGERS);
        api.gateway.process.signal(Signal::KILL);
        kit::wait_until("nothing is left", || {
            lingering(world) + processes(world, "egressd-launcher") == 0
        });
    });
}

#[test]
fn sessions_are_limited_in_number_and_in_time() {
    kit::sealed(|world| {
        let api = Api::start(
            world,
            [
                "--max-sessions",
                "2",
                "--session-idle",
                "2s",
                "--session-timeout",
                "4s",
            ],
        );
        api.open("a");
        let (busy, _) = api.begin("a", "exec", LINGERS);
        api.open("b");
        api.expect(429, "POST /sessions", json!({"workspace": "b"}));
        has(
            &answer(busy)["result"]["error"]["message"],
            "--session-timeout",
        );
        kit::wait_until("both have ended", || api.get("/sessions") == json!([]));
        for (id, flag) in [("a", "--session-timeout"), ("b", "--session-idle")] {
            let ended = api.get(&format!(
                "/events/search?type=session_expired&session_id={id}"
            ));
            has(&ended[0]["fields"]["reason"], flag);
        }
        assert_eq!(
            api.gateway
                .metric("egressd_sessions_ended_total{how=\"expired\"}"),
            Some(2.0)
        );
        api.open("b");
    });
}

#[test]
fn many_commands_leave_no_descriptor_or_thread() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        let count = |what: &str| {
            std::fs::read_dir(format!("/proc/{}/{what}", api.gateway.process.pid()))
                .unwrap()
                .count()
        };
        let round = |commands| {
            api.open("a");
            (0..commands).for_each(|_| drop(api.ok("a", json!({"command": "true"}))));
            api.expect(204, "DELETE /sessions/a", Value::Null);
        };
        round(1);
        let before = [count("fd"), count("task")];
        round(20);
        kit::wait_until("they are given back", || {
            count("fd") <= before[0] + 4 && count("task") <= before[1] + 4
        });
    });
}

#[test]
fn a_sessions_trash_lasts_until_it_is_deleted() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        for name in ["a", "ab"] {
            for file in ["one", "two"] {
                world.write(format!("~/work/{name}/{file}"), name);
            }
            api.open(name);
            api.ok(name, sh("rm one"));
            let removed = &api.exec(name, sh("rm two"))["events"]["file_operations"][0];
            assert_eq!(removed["type"], "file_soft_deleted");
            assert_eq!(
                removed["path"],
                json!(world.path(format!("~/work/{name}/two")))
            );
        }
        let kept = |name: &str| {
            let list = world
                .egressd(["trash", "list", "--json"])
                .cwd(world.path(format!("~/work/{name}")));
            list.run()
                .json_lines()
                .iter()
                .filter(|item| item["run"] == name)
                .count()
        };
        assert_eq!([kept("a"), kept("ab")], [2, 2]);
        api.expect(204, "DELETE /sessions/a", Value::Null);
        assert_eq!([kept("a"), kept("ab")], [0, 2]);
    });
}
