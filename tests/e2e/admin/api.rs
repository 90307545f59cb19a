//! The routes: approvals, the page's data, errors and the description.

use serde_json::{Value, json};

use super::{Admin, github_token};
use crate::kit;

#[test]
fn a_held_request_is_listed_and_answered_with_agentshs_fields() {
    kit::sealed(|world| {
        world.http("a.example.com");
        let policy = world.policy("network: {default: ask}\n");
        let gateway = world.serve(["--policy", &policy]);
        let admin = Admin::of_gateway(world, &gateway);
        let answered = |answer: Value| {
            let fetch = gateway.curl(["http://a.example.com/"]).spawn();
            let waiting = admin.when("/api/v1/approvals", |list| list[0].is_object());
            assert_eq!(waiting[0]["kind"], "network");
            assert!(waiting[0]["expires_at"].as_str() > waiting[0]["created_at"].as_str());
            let path = format!("/api/v1/approvals/{}", waiting[0]["id"].as_str().unwrap());
            let send = || admin.call(&path, &["-d", &answer.to_string()]);
            assert_eq!(send(), (200, json!({"ok": true})));
            assert_eq!(send().0, 404);
            fetch.wait()
        };
        let note = format!("it sent {}", github_token());
        answered(json!({"decision": "maybe", "reason": note})).says("a person refused");
        let event = world.audit_event(|event| event["details"]["note"].is_string());
        assert!(
            event["details"]["note"]
                .as_str()
                .unwrap()
                .starts_with("it sent [REDACTED")
        );
        assert_eq!(event["details"]["by"], "the admin token, from 127.0.0.1");

        answered(json!({"decision": "approve"})).says("hello from");
        answered(json!({"decision": "allow", "scope": "always"})).says("hello from");
        assert!(world.read(&policy).contains("a.example.com"));
    });
}

#[test]
fn every_failure_is_json() {
    kit::sealed(|world| {
        let gateway = world.serve([]);
        let admin = Admin::of_gateway(world, &gateway);
        world.write(
            "large",
            format!("{{\"reason\": \"{}\"}}", "x".repeat(1 << 20)),
        );
        let (answer, ever) = (
            "/api/v1/approvals/x",
            r#"{"decision": "", "scope": "ever"}"#,
        );
        for (path, flags, status, words) in [
            ("/nothing", &[][..], 404, "no such route"),
            ("/healthz", &["-X", "PUT"], 405, "not allowed"),
            (answer, &[], 405, "not allowed"),
            (answer, &["-d", "{"], 400, "EOF"),
            (answer, &["-d", "[\"approve\"]"], 400, "JSON object"),
            (answer, &["-d", ever], 400, "`once`, `run`, `always`"),
            (answer, &["-d", "@large"], 413, "over 1048576 bytes"),
            ("/api/v1/approvals/%ff", &["-d", "{}"], 400, "UTF-8"),
            ("/api/v1/live?kind=other", &[], 400, "`network`"),
            ("/api/v1/live?since=soon", &[], 400, "`since`"),
            ("/api/v1/live?before=1", &[], 400, "`before`"),
            ("/api/v1/live/export/xml", &[], 400, "`csv`"),
        ] {
            let (got, body) = admin.call(path, flags);
            assert_eq!(got, status, "{path} {body}");
            assert!(body["error"].as_str().unwrap().contains(words), "{body}");
        }
    });
}

#[test]
fn the_description_is_whole_and_says_which_routes_are_open() {
    kit::sealed(|world| {
        let gateway = world.serve([]);
        let admin = Admin::of_gateway(world, &gateway);
        let (_, api) = admin.call("/api/v1/openapi.json", &[]);
        for reference in api.to_string().split("\"$ref\":\"#").skip(1) {
            let pointer = reference.split('"').next().unwrap();
            assert!(api.pointer(pointer).is_some(), "{pointer}");
        }
        let paths = api["paths"].as_object().unwrap();
        assert!(paths["/api/v1/approvals/{id}"]["post"]["responses"]["413"].is_object());
        for (path, item) in paths {
            let is_open = item["get"]["security"] == json!([]);
            let expected = if is_open { 200 } else { 401 };
            assert_eq!(admin.ask(path, &["--globoff"]).0, expected, "{path}");
        }
    });
}

#[test]
fn the_line_that_a_denial_offers_allows_it() {
    kit::sealed(|world| {
        for host in [
            "open.example.com",
            "unlisted.example.com",
            "api.example.com",
        ] {
            world.http(host);
        }
        world.host_at("inner.example.com", "10.1.2.3");
        world.http("inner.example.com");
        let policy = |allow: &str, exempt: &str| {
            world.policy(&format!(
                "network:\n  allow:\n  - open.example.com\n  - inner.example.com\n  \
                 - {{host: api.example.com, methods: [GET]}}\n{allow}{exempt}"
            ))
        };
        let secret = github_token();
        let requests = [
            vec!["http://unlisted.example.com/"],
            vec!["http://inner.example.com/"],
            vec!["http://api.example.com/v1/jobs", "-d", "x"],
            vec!["http://open.example.com/", "-d", &secret],
        ];
        let gateway = world.serve(["--policy", &policy("", "")]);
        for request in requests.clone() {
            assert!(!gateway.curl(request).ok().contains("hello from"));
        }
        // As a glob, this path would allow every other.
        gateway.curl(["http://api.example.com/**", "-d", "x"]).ok();
        let admin = Admin::of_gateway(world, &gateway);
        let live = admin.when("/api/v1/live?verdict=deny", |live| {
            live["events"]["count"] == 5
        });
        assert!(!live.to_string().contains(&secret));
        let denials = live["events"]["items"].as_array().unwrap();
        let line = |denial: &Value| denial["explanation"]["remedies"][0].clone();
        let glob = denials.iter().find(|denial| denial["target"] == "POST /**");
        assert!(line(glob.unwrap()).is_null());

        let items = |key: &str| -> String {
            let lines = denials.iter().map(line).filter(|line| line["key"] == key);
            lines
                .map(|line| format!("  {}\n", line["text"].as_str().unwrap()))
                .collect()
        };
        drop(gateway);
        let exempt = format!("dlp:\n  exempt:\n{}", items("dlp.exempt"));
        let gateway = world.serve(["--policy", &policy(&items("network.allow"), &exempt)]);
        for request in requests {
            gateway.curl(request).run().says("hello from");
        }
        let other = gateway.curl(["http://api.example.com/v1/other", "-d", "x"]);
        other.run().says("this method and path");
    });
}
