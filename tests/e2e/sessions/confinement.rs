//! What a session cannot choose, change or reach.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::{Api, answer, github_token, has, sh, text};
use crate::kit;

#[test]
fn a_workspace_must_really_be_under_a_root() {
    kit::sealed(|world| {
        let state = world.path("~/work/state");
        let api = Api::start(world, ["--state", state.to_str().unwrap()]);
        let sibling = world.mkdir("~/work-other");
        symlink(&world.workspace, world.path("~/work/out")).unwrap();
        symlink("a", world.path("~/work/in")).unwrap();
        world.write("~/work/file", "");
        for (status, workspace) in [
            (403, "/etc"),
            (403, "/missing"),
            (403, sibling.to_str().unwrap()),
            (403, "a/../../project"),
            (403, "out"),
            (403, "out/missing"),
            (403, "state"),
            (404, "missing"),
            (404, "file"),
        ] {
            api.expect(status, "POST /sessions", json!({"workspace": workspace}));
        }
        assert_eq!(api.get("/sessions"), json!([]));
        let linked = api.expect(201, "POST /sessions", json!({"workspace": "in"}));
        assert_eq!(linked["workspace"], json!(world.path("~/work/a")));

        api.expect(
            201,
            "POST /sessions",
            json!({"id": "top", "workspace": "."}),
        );
        assert!(state.join("audit.db").exists());
        assert_eq!(
            api.ok(
                "top",
                sh("ls -A state; mv state moved 2>/dev/null; ls -d a state")
            ),
            "a\nstate"
        );
    });
}

#[test]
fn a_workspace_that_is_swapped_for_a_link_is_not_followed() {
    kit::sealed_as_both(|world| {
        let api = Api::start(world, []);
        api.open("a");
        api.expect(
            201,
            "POST /sessions",
            json!({"id": "top", "workspace": "."}),
        );
        api.ok("a", sh("touch before"));
        api.ok("top", sh("mv a moved; ln -s ../project a"));
        let result = &api.exec("a", sh("touch after"))["result"];
        assert_eq!(result["exit_code"], 125);
        has(&result["error"]["message"], "replaced with a link");
        assert!(!world.path("after").exists());
        api.ok("top", sh("rm a; mv moved a"));
        assert_eq!(api.ok("a", sh("ls")), "before");
    });
}

#[test]
fn sessions_see_neither_the_files_processes_nor_servers_of_another() {
    kit::sealed_as_both(|world| {
        let api = Api::start(world, []);
        api.open("a");
        api.open("b");
        let look = format!(
            "cat {}; cat /tmp/note; curl -s 127.0.0.1:8000/note; pgrep -c python",
            world.write("~/work/a/note", "of a,").display()
        );
        let (server, _) = api.begin("a", "exec", &format!(
            "cp note /tmp; python3 -m http.server 8000 & until curl -so /dev/null 127.0.0.1:8000; do sleep 0.05; done; \
             {look}; touch started; until [ -e go ]; do sleep 0.02; done"
        ));
        assert_eq!(api.exec("b", sh(&look))["result"]["stdout"], "0\n");
        assert_eq!(api.ok("b", sh("ls ..")), "b");
        world.write("~/work/a/go", "");
        assert_eq!(answer(server)["result"]["stdout"], "of a,of a,of a,1\n");
    });
}

#[test]
fn a_session_reaches_neither_port_of_its_gateway() {
    kit::sealed(|world| {
        let origin = world.origin("127.0.0.1").port(8000).start();
        let policy = world
            .policy("version: 1\nnetwork: {allow: ['127.0.0.1:*'], allow_private: [127.0.0.0/8]}");
        let api = Api::start(world, ["--policy", &policy]);
        api.open("a");
        let status = |way: &str, port: u16| {
            api.ok(
                "a",
                sh(&format!(
                    "curl -s {way} -o /dev/null -w '%{{http_code}}' 127.0.0.1:{port}/health; true"
                )),
            )
        };
        assert_eq!(status("--noproxy ''", 8000), "200");
        assert_eq!(origin.only_request().target, "/health");
        for port in [api.gateway.admin.port(), api.gateway.address.port()] {
            assert_eq!(
                [status("--noproxy ''", port), status("", port)],
                ["403", "000"],
                "{port}"
            );
        }
        assert_eq!(api.ok("a", sh("echo ${EGRESSD_ADMIN_TOKEN-none}")), "none");
    });
}

#[test]
fn a_request_cannot_change_the_sandboxs_variables() {
    kit::sealed(|world| {
        let origin = world.https("api.example.com");
        let policy = world.policy(
            "version: 1\nnetwork: {allow: [api.example.com]}\nenv: {deny: ['AWS_*'], set: {CI: '1'}}\n\
             credentials: [{env: API_TOKEN, hosts: [api.example.com]}]",
        );
        let real = github_token();
        let api = Api::start_with(
            world,
            world
                .egressd(["serve", "--policy", &policy])
                .env("API_TOKEN", &real),
        );
        api.open("a");
        for name in [
            "HTTPS_PROXY",
            "no_proxy",
            "SSL_CERT_FILE",
            "LD_PRELOAD",
            "EGRESSD_SANDBOX",
            "CI",
            "AWS_REGION",
            "API_TOKEN",
        ] {
            let denied = api.expect(
                403,
                "POST /sessions/a/exec",
                json!({"command": "touch", "args": ["ran"], "env": {name: "x"}}),
            );
            assert_eq!(denied["guidance"]["policy_rule"], "env:reserved");
            has(&denied["result"]["error"]["message"], name);
            api.expect(
                403,
                "POST /sessions/a/exec",
                json!({"command": "export", "args": [format!("{name}=x")]}),
            );
            api.expect(403, "PATCH /sessions/a", json!({"unset": [name]}));
        }
        assert!(!world.path("~/work/a/ran").exists());

        let script = "echo $API_TOKEN > kept; curl -sS -H \"Authorization: Bearer $API_TOKEN\" https://api.example.com";
        assert_eq!(api.ok("a", sh(script)), "hello from api.example.com");
        assert_eq!(
            origin.only_request().header("authorization"),
            Some(&*format!("Bearer {real}"))
        );
        assert!(!world.read("~/work/a/kept").contains(&real));
        api.ok("a", sh("[ $(cat kept) = $API_TOKEN ]"));
    });
}

#[test]
fn sessions_have_the_global_rules_of_a_policy_with_clients() {
    kit::sealed(|world| {
        let _origins = ["example.com", "example.org"].map(|name| world.https(name));
        let hash = "0".repeat(63) + "1";
        let policy = world.policy(&format!(
            "version: 1\nnetwork: {{allow: [example.com]}}\nclients: {{builder: {{token_sha256: '{hash}', network: {{allow: [example.org]}}}}}}"
        ));
        let api = Api::start(world, ["--policy", &policy]);
        api.expect(
            409,
            "POST /sessions",
            json!({"id": "builder", "workspace": "a"}),
        );
        api.open("a");
        assert_eq!(
            api.ok("a", sh("curl -sS https://example.com")),
            "hello from example.com"
        );
        let refused = api.exec("a", sh("curl -sS https://example.org"));
        assert_eq!(
            text(&refused["guidance"]["blocked_target"]),
            "example.org:443"
        );
    });
}

#[test]
fn a_volume_that_is_mounted_between_commands_is_the_one_that_is_used() {
    kit::sealed_as_root(|world| {
        let api = Api::start(world, []);
        api.open("a");
        api.ok("a", sh("touch beneath"));
        world
            .sh("mount -t tmpfs volume ~/work/a && touch ~/work/a/on-top")
            .ok();
        assert_eq!(api.ok("a", sh("ls")), "on-top");
    });
}

#[test]
fn a_host_without_namespaces_keeps_sessions_apart_too() {
    kit::sealed(|world| {
        let api = Api::start_with(world, world.on(kit::Host::Docker, ["serve"]));
        api.open("a");
        api.open("b");
        let look = format!("cat {}", world.write("~/work/a/note", "of a").display());
        assert_eq!(api.ok("a", sh(&look)), "of a");
        has(
            &api.exec("b", sh(&look))["result"]["stderr"],
            "Permission denied",
        );
        assert_eq!(api.ok("b", sh("egressd -c 'echo nested'")), "nested");
        for way in ["", "--noproxy ''"] {
            let script = format!("curl -s {way} {}/health", api.gateway.admin);
            assert_ne!(
                api.exec("b", sh(&script))["result"]["stdout"],
                "ok\n",
                "{way}"
            );
        }
        assert_eq!(
            world
                .sh(&format!("curl -s {}/health", api.gateway.admin))
                .ok(),
            "ok"
        );
    });
}

#[test]
fn a_session_cannot_write_the_home_folder_as_its_workspace() {
    kit::sealed(|world| {
        let planted = world.mkdir("~/.local/bin").join("git");
        let api = Api::start(world, ["--sessions", "/srv/home"]);
        let session = json!({"id": "home", "workspace": "/srv/home"});
        api.expect(201, "POST /sessions", session);
        assert_eq!(api.ok("home", sh("ls .local")), "bin\nstate");
        let result = &api.exec("home", sh("touch .local/bin/git"))["result"];
        has(&result["stderr"], "Read-only");
        assert!(!planted.exists());
    });
}
