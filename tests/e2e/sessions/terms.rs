//! A session's own role, hosts, credentials and token.

use serde_json::{Value, json};

use super::{Api, github_token, has, sh};
use crate::kit;

const ROLES: &str = "network: {allow: [common.example], deny: [bad.corp.example]}
roles:
  builder:
    network: {allow: [api.example]}
    credentials: [{env: BUILD, hosts: [api.example]}, {env: DEPLOY, file: deploy.key, hosts: [api.example]}]
    may_allow: ['*.corp.example']
  reader: {}";

#[test]
fn a_session_gets_what_its_role_grants_and_no_more() {
    kit::sealed(|world| {
        let hosts = [
            "common.example",
            "api.example",
            "one.corp.example",
            "bad.corp.example",
        ];
        let origins = hosts.map(|name| world.https(name));
        let (policy, real) = (world.policy(ROLES), kit::random_text(24).to_lowercase());
        let key = world.write("~/deploy.key", github_token());
        let serve = world.egressd(["serve", "--policy", &policy]);
        let api = Api::start_with(world, serve.env("BUILD", &real));
        let reach = format!(
            "for h in {}; do key=; [ $h = api.example ] && key=$BUILD; curl -sfo /dev/null -H \"X-Api-Key: $key\" https://$h && echo $h; done; echo ${{BUILD:+build}} ${{DEPLOY:+deploy}}; cat {}",
            hosts.join(" "),
            key.display()
        );
        for (id, terms, expected) in [
            ("none", json!({}), "common.example"),
            ("reader", json!({"role": "reader"}), "common.example"),
            (
                "builder",
                json!({"role": "builder"}),
                "common.example\napi.example\nbuild deploy",
            ),
            (
                "own",
                json!({"role": "builder", "allow": ["one.corp.example", "bad.corp.example"], "credentials": ["DEPLOY"]}),
                "common.example\napi.example\none.corp.example\ndeploy",
            ),
        ] {
            let mut new = terms;
            (new["id"], new["workspace"]) = (json!(id), json!("a"));
            api.expect(201, "POST /sessions", new);
            assert_eq!(api.ok(id, sh(&reach)), expected, "{id}");
        }
        let sent = origins[1].requests();
        assert_eq!(
            Vec::from_iter(sent.iter().filter_map(|it| it.header("x-api-key"))),
            [&real],
            "{sent:?}"
        );
        let question =
            json!({"session_id": "own", "operation": "connect", "path": "one.corp.example"});
        assert_eq!(
            api.expect(200, "POST /policy/test", question)["decision"],
            "allow"
        );

        for (key, value, role) in [
            ("role", json!("admin"), "admin"),
            ("allow", json!(["other.example"]), "builder"),
            ("allow", json!(["*.corp.example"]), "builder"),
            (
                "allow",
                json!(["one.corp.example,other.example"]),
                "builder",
            ),
            ("allow", json!(["one.corp.example"]), ""),
            ("credentials", json!(["BUILD"]), "reader"),
        ] {
            api.expect(
                403,
                "POST /sessions",
                json!({"workspace": "a", "role": role, key: value}),
            );
        }
        world.policy(&ROLES.replace("*.corp", "*.else"));
        kit::wait_until("the grant has gone", || {
            api.exec("own", sh("true"))["result"]["exit_code"] == 125
        });
        has(
            &api.exec("own", sh("true"))["result"]["error"]["message"],
            "may_allow",
        );
        world
            .sandboxed(["--policy", &policy], "true")
            .run()
            .fails_with("`roles`");
    });
}

#[test]
fn a_sessions_token_opens_that_session_alone() {
    kit::sealed(|world| {
        let mut api = Api::start(world, []);
        api.expect(201, "POST /sessions", json!({"id": "ab", "workspace": "b"}));
        let new = api.expect(
            201,
            "POST /sessions",
            json!({"id": "a", "workspace": "a", "token": true}),
        );
        api.token = super::text(&new["token"]).into();
        assert_eq!(api.ok("a", sh("echo mine")), "mine");
        assert_eq!(api.get("/sessions/a")["token"], Value::Null);
        for request in [
            "GET /sessions",
            "GET /sessions/ab",
            "GET /approvals",
            "GET /events/search",
            "POST /sessions",
        ] {
            api.expect(401, request, Value::Null);
        }
        api.expect(404, "GET /sessions/a/../ab", Value::Null);
        world
            .sh(&format!("! grep -rq {} ~/.local/state", api.token))
            .ok();
    });
}
