//! The files API, and a session's diff and undo.

use serde_json::{Value, json};

use super::{Api, github_token, has, sh, text};
use crate::kit;

impl Api<'_> {
    /// curl on a file of the session `a`. Gives the status, and leaves the body in `~/got`.
    pub(super) fn file(&self, flags: &str, path: &str) -> String {
        let (token, admin) = (&self.token, self.gateway.admin);
        let url = format!("http://{admin}/api/v1/sessions/a/files/{path}");
        let curl = format!(
            "curl -s --path-as-is -o ~/got -w '%{{http_code}}' --oauth2-bearer {token} {flags} '{url}'"
        );
        self.world.sh(&curl).ok()
    }
}

#[test]
fn bytes_go_up_and_down_exactly_and_are_audited() {
    kit::sealed(|world| {
        let api = Api::start(world, []);
        api.open("a");
        world
            .sh(&format!(
                "{{ head -c 3000000 /dev/urandom; echo ' {}'; }} > ~/sent",
                github_token()
            ))
            .ok();
        assert_eq!(api.file("-T ~/sent", "d/e/f%20g?mode=755"), "204");
        assert_eq!(api.file("-T ~/sent", "d/e/f%20g"), "204");
        assert_eq!(api.file("", "d/e/f%20g"), "200");
        world
            .sh("cmp ~/sent ~/got && cmp ~/sent ~/work/a/d/e/f*")
            .ok();
        let listed = api.get("/sessions/a/files?folder=d/e")["entries"].clone();
        assert_eq!(
            (&listed[0]["name"], &listed[0]["mode"], &listed[1]),
            (&json!("f g"), &json!(0o755), &Value::Null)
        );
        assert_eq!(api.get("/sessions/a/files")["entries"][0]["kind"], "folder");

        assert_eq!(api.file("-X DELETE", "d"), "409");
        assert_eq!(api.file("-X DELETE", "d?recursive=true"), "204");
        assert_eq!(api.file("", "d"), "404");
        for kind in ["file_write", "file_read", "file_list", "file_delete"] {
            has(
                &api.get(&format!("/sessions/a/history?type={kind}"))[0]["fields"]["by"],
                "admin token",
            );
        }
    });
}

#[test]
fn an_upload_that_breaks_off_changes_nothing() {
    kit::sealed(|world| {
        use std::io::Write;
        let api = Api::start(world, []);
        world.write("~/work/a/f", "old");
        api.open("a");
        let (mut stream, token) = (world.connect(api.gateway.admin).unwrap(), &api.token);
        write!(stream, "PUT /api/v1/sessions/a/files/f HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {token}\r\nContent-Length: 99\r\n\r\nshort").unwrap();
        let is_open = || {
            let files =
                std::fs::read_dir(format!("/proc/{}/fd", api.gateway.process.pid())).unwrap();
            let mut targets = files.filter_map(|it| it.ok()?.path().read_link().ok());
            targets.any(|it| it.to_string_lossy().contains("/work/a/#"))
        };
        kit::wait_until("it has begun", is_open);
        // So a kill would leave nothing either.
        assert_eq!(world.sh("ls -A ~/work/a").ok(), "f");
        drop(stream);
        kit::wait_until("it has ended", || !is_open());
        assert_eq!(world.sh("ls -A ~/work/a").ok(), "f");
        assert_eq!(world.read("~/work/a/f"), "old");
    });
}

#[test]
fn the_file_rules_hold_and_no_link_leads_out() {
    kit::sealed(|world| {
        let policy = world.policy("filesystem: {hide: [private], read_only: [docs]}");
        let api = Api::start(world, ["--policy", &policy]);
        for path in ["a/private/key", "a/docs/page", "a/open", "b/file"] {
            world.write(format!("~/work/{path}"), "before");
        }
        world.sh("cd ~/work/a; ln -s ../b out; ln -s ~/work/b/file far; ln -s private/key peek; ln -s open near; mkfifo pipe").ok();
        api.open("a");
        for (flags, path, status) in [
            ("", "near", "200"),
            ("", "/workspace/docs/page", "200"),
            ("-X PUT -d after", "near", "204"),
            ("", "pipe", "409"),
            ("", "private/key", "403"),
            ("", "peek", "403"),
            ("", "out/file", "403"),
            ("", "far", "403"),
            ("", "../b/file", "403"),
            ("-X PUT -d after", "far", "403"),
            ("-X PUT -d after", "out/new/file", "403"),
            ("-X PUT -d after", "docs/page", "403"),
            ("-X DELETE", "out/file", "403"),
            ("-X DELETE", "docs?recursive=true", "403"),
            ("-X DELETE", "out?recursive=true", "204"),
            ("-X PUT -d after", ".vscode/tasks.json", "204"),
        ] {
            assert_eq!(api.file(flags, path), status, "{flags} {path}");
        }
        assert_eq!(
            world.sh("cd ~/work; grep -rl after .; ls b").ok(),
            "./a/open\nfile"
        );
        assert_eq!(api.ok("a", sh("cat .vscode/tasks.json")), "after");
        api.file("", ".vscode/tasks.json");
        assert_eq!(world.read("~/got"), "after");
        assert!(!api.get("/sessions/a/files").to_string().contains("private"));
    });
}

#[test]
fn a_sessions_changes_can_be_seen_and_taken_back() {
    kit::sealed(|world| {
        let (api, token) = (Api::start(world, []), github_token());
        world.write("~/work/a/notes", format!("{token}\n"));
        api.expect(201, "POST /sessions", json!({"id": "ab", "workspace": "a"}));
        api.ok("ab", sh("touch others"));
        api.open("a");
        assert_eq!(api.get("/sessions/a/diff"), json!([]));
        api.file("-X PUT -d uploaded", "new");
        let second = api.exec("a", sh("echo more >> notes; echo x >> new"))["command_id"].clone();
        let diff = api.get("/sessions/a/diff");
        assert_eq!(
            [&diff[0]["change"], &diff[1]["change"], &diff[2]],
            [&json!("created"), &json!("changed"), &Value::Null]
        );
        assert!(text(&diff[1]["patch"]).contains("+more") && !diff.to_string().contains(&token));

        let state = || world.sh("cd ~/work/a; ls; cat *").ok();
        api.expect(
            200,
            "POST /sessions/a/undo",
            json!({"from_command": second}),
        );
        assert_eq!(state(), format!("new\nnotes\nothers\nuploaded{token}"));
        let undone = api.expect(200, "POST /sessions/a/undo", json!({}));
        assert_eq!(undone["files"][0]["outcome"], "removed");
        assert_eq!(state(), format!("notes\nothers\n{token}"));
    });
}
