//! A session is one sandbox, and outlasts its clients and its gateway.

use serde_json::{Value, json};

use super::{Api, has, processes, sh, text};
use crate::kit::{self, Signal};

#[test]
fn processes_scratch_files_and_git_settings_last_on_both_backends() {
    for host in [None, Some(kit::Host::Docker)] {
        kit::sealed(move |world| {
            let serve = host.map_or_else(|| world.egressd(["serve"]), |it| world.on(it, ["serve"]));
            let api = Api::start_with(world, serve);
            api.open("a");
            api.ok("a", sh("git init -q && git remote add fork https://git.example/x && echo kept > ${TMPDIR:-/tmp}/note"));
            // It logs each request, long after its command has ended.
            api.ok(
                "a",
                sh("echo page > index.html; python3 -m http.server 8123 &"),
            );
            let call = sh(
                "curl -s --retry 20 --retry-all-errors --retry-delay 1 localhost:8123; git remote; cat ${TMPDIR:-/tmp}/note",
            );
            for _ in 0..2 {
                assert_eq!(api.ok("a", call.clone()), "page\nfork\nkept");
            }
            let published = api.expect(200, "POST /sessions/a/ports", json!({"port": 8123}));
            let fetch = format!("curl -s 127.0.0.1:{}", published["host_port"]);
            assert_eq!(world.sh(&fetch).ok(), "page");
            api.expect(204, "DELETE /sessions/a", Value::Null);
            assert_eq!(world.sh(&fetch).run().code, 7);
        });
    }
}

#[test]
fn a_command_outlives_its_client() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        api.open("a");
        for route in ["exec", "exec/stream"] {
            let script = "touch started; until rm go; do sleep 0.02; done 2>&-; echo late; exit 4";
            let (client, id) = api.begin("a", route, script);
            drop(client);
            assert_eq!(api.get("/sessions/a")["commands"], json!([id]));
            api.ok("a", sh("touch go"));
            let page = || api.get(&format!("/sessions/a/output/{id}"));
            kit::wait_until("it ends", || page()["exit_code"] == 4);
            assert_eq!(page()["data"], "late\n");
        }
    });
}

#[test]
fn the_workspace_has_one_name_for_commands_and_the_api() {
    kit::sealed_as_both(|world| {
        let api = Api::start(world, []);
        api.expect(
            201,
            "POST /sessions",
            json!({"id": "a", "workspace": "new/deep", "create": true}),
        );
        api.expect(
            403,
            "POST /sessions",
            json!({"workspace": "../outside", "create": true}),
        );
        assert!(!world.path("~/outside").exists());
        let script = "pwd; mkdir /workspace/d && echo x > /workspace/d/f; ls /workspace; touch /other || echo closed";
        assert_eq!(api.ok("a", sh(script)), "/workspace\nd\nclosed");
        assert_eq!(world.read("~/work/new/deep/d/f"), "x\n");
        api.ok("a", sh("echo x > /workspace/.envrc"));
        assert_eq!(world.read("~/work/new/deep/.envrc"), "");
    });
}

#[test]
fn new_network_rules_apply_at_once_and_other_changes_bring_a_new_sandbox() {
    kit::sealed(|world| {
        let _origin = world.https("example.com");
        let api = Api::start(world, ["--policy", &world.policy("version: 1")]);
        api.open("a");
        let fetch = sh("curl -so /dev/null https://example.com; echo $?");
        assert_ne!(api.ok("a", fetch.clone()), "0");
        api.ok("a", sh("sleep 7003 &"));
        world.policy("network: {allow: [example.com]}");
        kit::wait_until("it is allowed", || api.ok("a", fetch.clone()) == "0");
        assert_eq!(processes(world, "sleep 7003"), 1);
        assert_eq!(api.get("/sessions/a")["processes_ended"], Value::Null);

        world.policy("commands: {deny: [sleep]}");
        kit::wait_until("it has gone", || processes(world, "sleep 7003") == 0);
        api.expect(403, "POST /sessions/a/exec", sh("sleep 0"));
        has(
            &api.get("/sessions/a")["processes_ended"]["reason"],
            "policy",
        );
    });
}

#[test]
fn a_sandbox_that_kills_itself_is_replaced() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        api.open("a");
        api.exec("a", sh("kill -9 -1; sleep 5"));
        kit::wait_until("it works again", || {
            api.exec("a", sh("true"))["result"]["exit_code"] == 0
        });
        has(
            &api.get("/sessions/a")["processes_ended"]["reason"],
            "killed",
        );
    });
}

#[test]
fn sessions_are_there_again_after_a_stop_or_a_kill() {
    kit::sealed(|world| {
        let mut api = Api::start(world, []);
        api.open("a");
        api.open("b");
        api.expect(204, "DELETE /sessions/b", Value::Null);
        api.ok("a", sh("mkdir sub; echo x > sub/f"));
        api.expect(
            200,
            "PATCH /sessions/a",
            json!({"cwd": "sub", "env": {"KEPT": "yes"}}),
        );
        let created = api.get("/sessions/a")["created_at"].clone();
        for signal in [Signal::TERM, Signal::KILL] {
            api.ok("a", sh("sleep 7004 &"));
            api.gateway.process.signal(signal);
            kit::wait_until("nothing is left", || processes(world, "sleep 7004") == 0);
            api.gateway.process.wait();
            api = Api::start(world, []);
            let sessions = api.get("/sessions");
            assert_eq!(
                (&sessions[0]["created_at"], &sessions[1]),
                (&created, &Value::Null)
            );
            has(&sessions[0]["processes_ended"]["reason"], "restarted");
            assert_eq!(api.ok("a", sh("echo $KEPT; pwd")), "yes\n/workspace/sub");
            assert_eq!(text(&api.get("/sessions/a/diff")[0]["path"]), "sub/f");
        }
    });
}

#[test]
fn what_agentshs_client_sends_is_taken_and_another_home_is_hidden() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        let (other, own) = (
            world.share(env!("CARGO_MANIFEST_DIR").to_owned() + "/docs", "other"),
            &world.home,
        );
        let look = sh(&format!("ls {} | wc -l", other.display()));
        for (id, home) in [("own", own), ("other", &other)] {
            let new = json!({"id": id, "workspace": "a", "policy": "", "home": home, "detect_project_root": true, "project_root": world.path("~/work")});
            api.expect(201, "POST /sessions", new);
            assert_eq!(api.ok(id, look.clone()) == "0", id == "other");
        }
        api.expect(
            403,
            "POST /sessions",
            json!({"workspace": "a", "project_root": "/etc"}),
        );
    });
}

#[test]
fn a_key_that_appears_while_a_session_is_idle_is_hidden_from_its_next_command() {
    kit::sealed(|world| {
        let policy = world.policy("filesystem: {hide: [key]}");
        let api = Api::start(world, ["--policy", &policy]);
        api.open("a");
        api.ok("a", sh("true"));
        world
            .sh("cd ~/work/a; echo secret > key; echo open > other; sleep 0.5")
            .ok();
        assert_eq!(api.ok("a", sh("cat key other")), "open");
    });
}
