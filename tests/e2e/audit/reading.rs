//! `audit log` and `audit report`.

use egressd_audit::{Event, Kind, Log, Options, Verdict};
use serde_json::{Value, json};

use super::{SAMPLE, STATE, column, egressd, in_state, install_sample};
use crate::kit;

#[test]
fn the_first_releases_log_reads_as_it_did_then() {
    kit::sealed(|world| {
        install_sample(world);
        let then = std::fs::read_to_string(format!("{SAMPLE}/events.jsonl")).unwrap();
        let now = world.audit_log();
        assert_eq!(now.len(), 17);
        for (now, then) in now.iter().zip(then.lines()) {
            let then: Value = serde_json::from_str(then).unwrap();
            for (key, value) in then.as_object().unwrap() {
                assert_eq!(now.get(key), Some(value), "{key} of {now}");
            }
        }
    });
}

#[test]
fn each_flag_narrows_the_log() {
    kit::sealed(|world| {
        install_sample(world);
        let gateway = world.audit_log()[0]["run"].as_str().unwrap()[..6].to_owned();
        for (flags, ids) in [
            ("--kind start,end", json!([3, 4, 15, 19])),
            ("--verdict deny --kind network --kind mcp", json!([6, 13])),
            ("--client builder", json!([14, 16])),
            ("--host EXAMPLE.com.", json!([5, 8, 9])),
            ("--host *.example,[2001:DB8:0::1]", json!([6, 14, 16])),
            (
                "--since 2026-12-11T15:40:04+01:00 --until 2026-12-11T14:50",
                json!([14, 15]),
            ),
            (&format!("--run {gateway} --tail 2"), json!([18, 19])),
            ("--run last -n 1", json!([15])),
        ] {
            let rows = egressd(world, &format!("audit log --json {flags}"))
                .run()
                .json_lines();
            assert_eq!(column(&rows, "id"), ids, "{flags}");
        }
    });
}

#[test]
fn a_mistaken_query_is_refused_and_does_not_look_like_an_empty_log() {
    kit::sealed(|world| {
        egressd(world, "audit log")
            .run()
            .exits(2)
            .says("there is no audit log at");
        install_sample(world);
        for (flags, why) in [
            ("--verdict denied", "'deny'"),
            ("--since lunch", "such as 15m"),
            ("--since 1h --until 2h", "later than"),
            ("--run ffff", "no run"),
            ("--host a/b", "--host"),
            ("--json --csv", "another format"),
        ] {
            egressd(world, &format!("audit log {flags}"))
                .run()
                .exits(2)
                .says(why);
        }
    });
}

#[test]
fn an_agents_text_stays_text_in_every_format() {
    kit::sealed_as_root(|world| {
        let hostile = "=cmd|' /C calc'!A0,\"x\"\r\nforged\u{1b}[2J\u{9b}1A\u{202e}";
        let log = Log::open(&world.path(STATE), Options::default()).unwrap();
        for kind in [Kind::Start, Kind::Command] {
            let event = Event::new(kind, Verdict::Deny)
                .target(hostile)
                .client(hostile)
                .rule(hostile);
            log.recorder()
                .record(&event.details(&[("error", hostile.into())]));
        }
        log.close().unwrap();

        assert_eq!(world.audit_log()[0]["target"], hostile);
        for command in ["log", "log --csv", "log --json", "report", "report --json"] {
            let text = egressd(world, &format!("audit {command}")).ok();
            assert!(text.contains("calc"), "{text}");
            assert!(
                !text.contains(['\r', '\u{1b}', '\u{9b}', '\u{202e}']),
                "{text:?}"
            );
            assert!(!text.contains("\nforged"), "{text}");
        }
        let script = "import csv, json, sys; print(json.dumps(list(csv.DictReader(sys.stdin))))";
        let csv = egressd(world, "audit log --format csv").ok();
        let rows = &world
            .cmd("python3")
            .args(["-c", script])
            .stdin(csv)
            .run()
            .json_lines()[0];
        assert!(
            rows[1]["target"]
                .as_str()
                .unwrap()
                .starts_with("'=cmd|' /C calc'!A0,\"x\"")
        );
        let details: Value = serde_json::from_str(rows[1]["details"].as_str().unwrap()).unwrap();
        assert_eq!(details["error"], hostile);
    });
}

#[test]
fn follow_waits_for_a_log_and_prints_each_new_event_once() {
    kit::sealed_as_root(|world| {
        let follower = egressd(world, "audit log --follow --verdict deny").spawn();
        follower.wait_for_stderr("waiting for one");
        let log = Log::open(&world.path(STATE), Options::default()).unwrap();
        for target in ["first", "second", "third"] {
            log.recorder()
                .record(&Event::new(Kind::File, Verdict::Allow).target(target));
            log.recorder()
                .record(&Event::new(Kind::File, Verdict::Deny).target(target));
            follower.wait_for_stdout(&format!("{target}\n"));
        }
        assert_eq!(
            follower.stdout().lines().count(),
            4,
            "{}",
            follower.stdout()
        );
    });
}

#[test]
fn a_report_sums_up_one_run() {
    kit::sealed(|world| {
        install_sample(world);
        let job = &egressd(world, "audit report --json").run().json_lines()[0];
        assert_eq!(
            (&job["command"], &job["exit"]),
            (&json!("make test"), &json!(0))
        );
        assert_eq!(
            job["verdicts"],
            json!({"allow": 3, "ask": 1, "deny": 42, "redact": 1, "tokenize": 1})
        );
        assert_eq!(job["decisions"][0]["target"], "other.example:443");
        egressd(world, "audit report")
            .run()
            .says("deny: 42")
            .says("310 B up, 50.8 KiB down");

        let id = world.audit_log()[0]["run"].as_str().unwrap().to_owned();
        let gateway = &egressd(world, &format!("audit report --json {id}"))
            .run()
            .json_lines()[0];
        assert_eq!(
            gateway["verdicts"]["report"], 1,
            "a tunnel's opening and close are one decision"
        );
        assert_eq!(
            (&gateway["bytes_down"], &gateway["lost"]),
            (&json!(6_000_000_000u64), &json!(3))
        );
    });
}

#[test]
fn no_secret_in_a_command_host_path_or_query_is_stored() {
    kit::sealed(|world| {
        world.http("example.com");
        let secret = kit::random_text(36);
        let token = format!("ghp_{secret}");
        let job = format!(
            "curl -s http://example.com/plain http://example.com/{token} http://example.com/?t={token} http://{token}.example.com/"
        );
        world.sandboxed(["--learn", "learned.yaml"], &job).run();
        let files =
            ["audit.db", "audit.db-wal"].map(|name| std::fs::read(in_state(world, name)).unwrap());
        let stored =
            String::from_utf8_lossy(&files.concat()).to_lowercase() + &world.read("learned.yaml");
        assert!(stored.contains("get /plain") && stored.contains("[redacted:"));
        assert!(!stored.contains(&secret.to_lowercase()));
    });
}
