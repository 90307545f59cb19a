//! `policy suggest` and `policy replay`, on a log that the test writes.

use std::net::SocketAddr;

use egressd_audit::{Event, Kind, Log, Options, Verdict};
use serde_json::{Value, json};

use super::{STATE, egressd};
use crate::kit::{self, World};

fn record_traffic(world: &World) {
    let log = Log::open(&world.path(STATE), Options::default()).unwrap();
    let private: SocketAddr = "10.1.2.3:5432".parse().unwrap();
    let to = |host, port, verdict, rule| {
        Event::new(Kind::Network, verdict)
            .host(host, port)
            .rule(rule)
    };
    let passed = |host, port| to(host, port, Verdict::Report, "report");
    for event in [
        passed("api.example.com", 443).target("GET /a"),
        passed("api.example.com", 80).target("DELETE /a"),
        passed("git.example.com", 22).details(&[("phase", "open".into())]),
        passed("git.example.com", 22).details(&[("phase", "close".into())]),
        passed("db.example.com", 5432)
            .client("db")
            .details(&[("address", private.into())]),
        to("new.example.com", 443, Verdict::Deny, "default").count(5),
        to(
            "bad.example.com",
            443,
            Verdict::Deny,
            "deny:bad.example.com",
        ),
        to("lan.example.com", 443, Verdict::Deny, "guard:private"),
    ] {
        log.recorder().record(&event);
    }
    log.close().unwrap();
}

/// Each change as "was now host:port count".
fn replay(world: &World, flags: &str) -> Vec<String> {
    let line = |change: &Value| {
        let [was, now, host] = ["was", "now", "host"].map(|key| change[key].as_str().unwrap());
        format!("{was} {now} {host}:{} {}", change["port"], change["count"])
    };
    egressd(world, &format!("policy replay --json {flags}"))
        .run()
        .json_lines()
        .iter()
        .map(line)
        .collect()
}

#[test]
fn a_suggested_policy_allows_what_passed_and_changes_no_decision() {
    kit::sealed_as_root(|world| {
        record_traffic(world);
        let policy = egressd(world, "policy suggest").ok();
        let entries: Vec<_> = policy
            .lines()
            .filter_map(|line| line.strip_prefix("    - ")?.split(' ').next())
            .collect();
        assert_eq!(
            entries,
            [
                "\"10.1.2.3:5432\"",
                "api.example.com",
                "db.example.com:5432",
                "git.example.com:22"
            ]
        );
        assert!(policy.contains("# - new.example.com"), "{policy}");
        world.write("suggested.yaml", policy);
        assert_eq!(replay(world, "suggested.yaml"), [""; 0]);

        let more = egressd(
            world,
            "policy suggest --json --refused --policy suggested.yaml",
        )
        .run();
        assert_eq!(
            more.json_lines(),
            [json!({"entry": "new.example.com", "allow": true, "count": 5, "caution": null})]
        );
        let one_client = egressd(world, "policy suggest --json --client db").run();
        assert_eq!(one_client.json_lines().len(), 2);
    });
}

#[test]
fn replay_shows_what_would_change_and_what_cannot_be_known() {
    kit::sealed_as_root(|world| {
        record_traffic(world);
        let policy = "version: 1\nnetwork:\n  allow:\n\
            \x20   - {host: api.example.com, methods: [GET]}\n\
            \x20   - {host: 'git.example.com:22', methods: [GET]}\n\
            \x20   - db.example.com:5432\n\
            \x20   - lan.example.com\n";
        world.write("new.yaml", policy);
        assert_eq!(
            replay(world, "new.yaml --allow new.example.com"),
            [
                "allow deny api.example.com:80 1",
                "allow deny db.example.com:5432 1",
                "deny unknown lan.example.com:443 1",
                "allow unknown git.example.com:22 1",
                "deny allow new.example.com:443 5",
            ]
        );
        egressd(world, "policy replay --policy new.yaml")
            .run()
            .exits(0)
            .says("DELETE /a")
            .says("4 of 11 network decisions");
    });
}

#[test]
fn replay_leaves_out_what_a_person_was_asked_about_then_too() {
    kit::sealed(|world| {
        world.http("example.com");
        let asking = "approvals: {via: []}\nnetwork: {default: ask}";
        world.write("ask.yaml", asking);
        world.write("deny.yaml", "network: {default: deny}");
        let fetch = "curl -so /dev/null http://example.com/";
        let refuse_under = |policy| {
            let flags = ["--policy", policy, "--state", "../replayed"];
            world.sandboxed(flags, fetch).ok();
            let replay = [
                "policy",
                "replay",
                "ask.yaml",
                "--json",
                "--state",
                "../replayed",
            ];
            world.egressd(replay).run().json_lines()
        };
        assert!(refuse_under("ask.yaml").is_empty());
        let changes = refuse_under("deny.yaml");
        assert_eq!(
            (&changes[0]["now"], &changes[0]["count"]),
            (&json!("ask"), &json!(1))
        );
    });
}
