//! Sessions, and what a command gets and gives.

use serde_json::{Value, json};

use super::{Api, answer, has, sh, text};
use crate::kit;

#[test]
fn a_session_runs_commands_in_its_workspace() {
    kit::sealed_as_both(|world| {
        let api = Api::start(world, ["--threads", "1"]);
        assert_eq!(api.gateway.admin_get("/health"), (200, "ok\n".into()));
        assert_eq!(api.gateway.admin_get("/api/v1/sessions").0, 401);
        let workspace = world.path("~/work/a");
        let session = api.expect(201, "POST /sessions", json!({"workspace": workspace}));
        let id = text(&session["id"]);
        assert!(id.starts_with("session-"), "{id}");
        assert_eq!(
            [&session["state"], &session["cwd"], &session["policy"]],
            ["ready", "/workspace", "default"]
        );
        assert_eq!(session["workspace"], json!(workspace));
        assert_eq!(api.get("/sessions"), json!([session]));

        let mut request = sh("cat > made; echo out; echo err >&2; exit 3");
        request["stdin"] = "é".repeat(200_000).into();
        let done = api.exec(id, request.clone());
        let result = &done["result"];
        assert_eq!([&result["stdout"], &result["stderr"]], ["out\n", "err\n"]);
        assert_eq!(
            (&result["exit_code"], &result["error"]),
            (&json!(3), &Value::Null)
        );
        assert_eq!(
            (&done["request"], &done["session_id"]),
            (&request, &json!(id))
        );
        assert_eq!(done["guidance"]["status"], "failed");
        assert!(done["resources"]["memory_peak_kb"].as_u64() > Some(0));
        assert_eq!(world.read("~/work/a/made"), request["stdin"]);

        assert_eq!(
            api.ok(id, json!({"command": "true", "stdin": request["stdin"]})),
            ""
        );
        assert_eq!(api.ok(id, json!({"command": "cat"})), "");
        assert_eq!(
            api.ok(
                id,
                json!({"command": "sh", "argv0": "other", "args": ["-c", "echo $0"]})
            ),
            "other"
        );
        let missing = &api.exec(id, json!({"command": "echo hello"}))["result"];
        assert_eq!(
            (&missing["exit_code"], &missing["error"]["code"]),
            (&json!(127), &json!("E_COMMAND_NOT_FOUND"))
        );

        assert_eq!(api.gateway.metric("egressd_sessions"), Some(1.0));
        for (result, count) in [("ok", 3.0), ("failed", 1.0), ("not_run", 1.0)] {
            let series = format!("egressd_session_commands_total{{result=\"{result}\"}}");
            assert_eq!(api.gateway.metric(&series), Some(count), "{result}");
        }
        api.expect(204, &format!("DELETE /sessions/{id}"), Value::Null);
        api.expect(404, &format!("DELETE /sessions/{id}"), Value::Null);
        api.expect(404, &format!("POST /sessions/{id}/exec"), sh("true"));
        assert_eq!(api.gateway.metric("egressd_sessions"), Some(0.0));
        api.gateway.stop().exits(0);
        world.egressd(["audit", "verify"]).ok();
        let report = world
            .egressd(["audit", "report", "--json"])
            .run()
            .json_lines();
        assert_eq!(report[0]["command"], "serve");
    });
}

#[test]
fn the_folder_and_variables_last_from_command_to_command() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        let inner = world.mkdir("~/work/a/src/inner");
        api.open("a");
        api.open("b");
        let run =
            |command: &str, args: &[&str]| api.ok("a", json!({"command": command, "args": args}));
        run("cd", &["/workspace/src"]);
        run("export", &["ONE=1", "TWO=a=b"]);
        assert_eq!(run("pwd", &[]), "/workspace/src");
        let change = json!({"cwd": "inner", "env": {"THREE": "3"}, "unset": ["ONE", "LANG"]});
        assert_eq!(
            api.expect(200, "PATCH /sessions/a", change)["cwd"],
            "/workspace/src/inner"
        );
        let show = sh("echo $(pwd -P) $ONE,$TWO,$THREE,$LANG");
        let lasting = format!("{} ,a=b,3,", inner.display());
        assert_eq!(api.ok("a", show.clone()), lasting);
        assert_eq!(
            api.ok("b", show.clone()),
            format!("{} ,,,C.UTF-8", world.path("~/work/b").display())
        );

        let mut once = show.clone();
        (once["working_dir"], once["env"]) = (json!("../.."), json!({"TWO": "2"}));
        assert_eq!(
            api.ok("a", once),
            format!("{} ,2,3,", world.path("~/work/a").display())
        );
        std::os::unix::fs::symlink("/etc", world.path("~/work/a/out")).unwrap();
        for folder in [
            "/workspace/../b",
            "/workspaces",
            "/etc",
            "/workspace/out",
            "missing",
            "../../../b",
        ] {
            let result =
                &api.exec("a", json!({"command": "true", "working_dir": folder}))["result"];
            assert_eq!(result["error"]["code"], "E_INVALID_WORKING_DIR", "{folder}");
            assert_eq!(
                api.exec("a", json!({"command": "cd", "args": [folder]}))["result"]["exit_code"],
                2
            );
            api.expect(
                409,
                "PATCH /sessions/a",
                json!({"cwd": folder, "env": {"ONE": "changed"}}),
            );
        }
        api.expect(
            409,
            "PATCH /sessions/a",
            json!({"env": {"ONE": "x".repeat(300_000)}}),
        );
        assert_eq!(api.ok("a", show), lasting);

        let real = api.expect(
            201,
            "POST /sessions",
            json!({"workspace": "a", "real_paths": true}),
        );
        assert_eq!(real["cwd"], real["workspace"]);
    });
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        for (key, value) in [
            ("policy", json!("strict")),
            ("profile", json!("wide")),
            ("id", json!("../a")),
            ("mounts", json!([])),
        ] {
            has(
                &api.expect(400, "POST /sessions", json!({"workspace": "a", key: value}))["error"],
                key,
            );
        }
        let empty = json!({"id": "a", "workspace": "a", "policy": "default", "profile": "", "home": null, "detect_project_root": false});
        api.expect(201, "POST /sessions", empty.clone());
        api.expect(409, "POST /sessions", empty);
        for (status, key, value) in [
            (400, "timeout", json!("30")),
            (400, "args", json!(["a\0b"])),
            (400, "env", json!({"A=B": "c"})),
            (400, "include_events", json!("most")),
            (400, "tty", json!(true)),
            (409, "stream_output", json!(true)),
        ] {
            api.expect(
                status,
                "POST /sessions/a/exec",
                json!({"command": "touch", "args": ["ran"], key: value}),
            );
        }
        assert!(!world.path("~/work/a/ran").exists());
    });
}

#[test]
fn a_denied_command_is_403_with_a_whole_answer() {
    kit::sealed_as_both(|world| {
        let policy = world.policy("version: 1\ncommands: {deny: [{id: no-touch, name: touch}]}");
        let api = Api::start(world, ["--policy", &policy]);
        api.open("a");
        api.ok("a", sh("mkdir allowed"));
        let direct = json!({"command": "touch", "args": ["made"]});
        for (route, request) in [
            ("exec", direct.clone()),
            ("exec/stream", direct),
            ("exec", sh("touch made")),
        ] {
            let denied = api.expect(403, &format!("POST /sessions/a/{route}"), request);
            assert_eq!(denied["result"]["exit_code"], 126);
            assert_eq!(denied["result"]["error"]["code"], "E_POLICY_DENIED");
            assert_eq!(denied["result"]["error"]["policy_rule"], "no-touch");
            assert_eq!(denied["guidance"]["policy_rule"], "no-touch");
            assert_eq!(
                denied["events"]["blocked_operations"][0]["policy"]["rule"],
                "no-touch"
            );
        }
        assert_eq!(
            api.exec("a", sh("touch made; true"))["guidance"]["status"],
            "blocked"
        );
        assert_eq!(
            api.exec("a", sh("exit 126"))["guidance"]["status"],
            "failed"
        );
        assert!(!world.path("~/work/a/made").exists());
    });
}

#[test]
fn commands_and_sessions_run_side_by_side() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        api.open("a");
        api.open("b");
        let (first, _) = api.begin(
            "a",
            "exec",
            "touch started; until [ -e go ]; do sleep 0.02; done",
        );
        assert_eq!(api.ok("a", sh("ls")), "started");
        assert_eq!(api.ok("b", sh("echo meanwhile")), "meanwhile");
        assert_eq!(api.get("/sessions/a")["state"], "busy");
        world.write("~/work/a/go", "");
        assert_eq!(answer(first)["result"]["exit_code"], 0);

        let start = |number: usize| {
            api.expect(
                201,
                "POST /sessions",
                json!({"id": format!("s{number}"), "workspace": "b"}),
            );
            api.curl(
                &format!("/sessions/s{number}/exec"),
                sh(&format!("sleep 0.2; echo {number}")),
            )
        };
        let clients: Vec<_> = (0..12).map(start).collect();
        for (number, client) in clients.into_iter().enumerate() {
            assert_eq!(answer(client)["result"]["stdout"], format!("{number}\n"));
        }
    });
}

#[test]
fn a_reload_applies_to_later_commands() {
    kit::sealed(|world| {
        let policy = world.policy("version: 1\nenv: {set: {STAGE: old}}");
        let api = Api::start(world, ["--policy", &policy]);
        api.open("a");
        let (running, _) = api.begin(
            "a",
            "exec",
            "touch started; until [ -e go ]; do sleep 0.02; done; echo $STAGE",
        );
        world.policy("version: 1\nenv: {set: {STAGE: new}}");
        api.gateway.process.wait_for_stderr("reloaded the policy");
        world.write("~/work/a/go", "");
        assert_eq!(answer(running)["result"]["stdout"], "old\n");
        assert_eq!(api.ok("a", sh("echo $STAGE")), "new");
        world.policy("version: 1\nenv: {sett: {}}");
        api.gateway.process.wait_for_stderr("the old one stays");
        assert_eq!(api.ok("a", sh("echo $STAGE")), "new");
        assert!(!api.gateway.process.stderr().contains("cannot enforce"));
    });
}

#[test]
fn the_policy_can_be_asked_without_running_anything() {
    kit::sealed(|world| {
        let policy = world.policy(
            "version: 1\nnetwork: {allow: [example.com], ask: [example.net]}\nfilesystem: {read_only: [docs]}\n\
             commands: {deny: [{name: rm, args: '-r'}]}",
        );
        let api = Api::start(world, ["--policy", &policy]);
        world.mkdir("~/work/a/docs");
        api.open("a");
        for (operation, path, decision) in [
            ("net_connect", "example.com", "allow"),
            ("connect", "example.com:22", "deny"),
            ("connect", "example.net:443", "approve"),
            ("connect", "no host", "deny"),
            ("file_write", "/workspace/new", "allow"),
            ("delete", "docs/a.md", "deny"),
            ("read", "/workspace/docs/a.md", "allow"),
            ("read", "../b/file", "deny"),
            ("read", "~/.ssh/id_ed25519", "deny"),
            ("exec", "rm file", "allow"),
            ("command", "rm -r folder", "deny"),
        ] {
            let question = json!({"session_id": "a", "operation": operation, "path": path});
            let answer = api.expect(200, "POST /policy/test", question);
            assert_eq!(answer["decision"], decision, "{operation} {path}: {answer}");
        }
        api.expect(
            400,
            "POST /policy/test",
            json!({"operation": "fly", "path": "x"}),
        );
        api.expect(
            404,
            "POST /policy/test",
            json!({"session_id": "z", "operation": "read", "path": "x"}),
        );
    });
}
