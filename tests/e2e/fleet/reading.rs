//! The archive through plain SQL, and through the commands that sum events up.

use egressd_audit::{Event, Kind, Log, Options, Value as Detail, Verdict};
use serde_json::Value;

use super::servers::Postgres;
use super::{ALLOWED, fetch, replica, sorted, wait_for_metric};
use crate::kit::{self, World};

/// The view's rows, in the form of `audit log --json`.
fn rows(postgres: &Postgres) -> Vec<Value> {
    let time = r#"to_char(time AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"#;
    let rows = postgres.sql(&format!(
        "SELECT to_jsonb(it) - 'replica' || jsonb_build_object('time', {time}) FROM egressd_audit it"
    ));
    let rows = rows.lines().map(serde_json::from_str);
    rows.collect::<Result<_, _>>().unwrap()
}

fn ship_awkward_events(world: &World, postgres: &Postgres) {
    let log = Log::open(&world.path("odd"), Options::default()).unwrap();
    let long = "é\\x00'\"\n".repeat(400);
    let details = [
        ("v4", Detail::Address("11.22.33.44:65535".parse().unwrap())),
        ("v6", Detail::Address("[2a00::1:0]:443".parse().unwrap())),
        ("number", (1u64 << 62).into()),
        ("no", false.into()),
        ("empty", "".into()),
        ("last", true.into()),
    ];
    for (kind, verdict) in Kind::ALL.iter().zip(Verdict::ALL.iter().cycle()) {
        let event = Event::new(*kind, *verdict)
            .client("c")
            .host("h.example", 300);
        let event = event.target(&long).rule("nul\0here").count(u32::MAX);
        (log.recorder()).record(&event.bytes(5 << 32, 127).details(&details));
    }
    log.close().unwrap();
    for entry in walkdir::WalkDir::new(world.path("odd")) {
        world.give_to_user(entry.unwrap().path());
    }
    postgres.audit(["ship", "--state", "odd"]).ok();
}

#[test]
fn plain_sql_reads_every_event_as_audit_log_does_even_in_an_archive_of_the_last_release() {
    kit::sealed(|world| {
        let (_origin, postgres) = (world.http(ALLOWED), Postgres::new(world));
        ship_awkward_events(world, &postgres);
        postgres.sql(
            "DROP TABLE egressd_pulses; DROP FUNCTION egressd_fields, egressd_number CASCADE;
             CREATE ROLE limited LOGIN PASSWORD 'limited';
             GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA public TO limited",
        );
        postgres.audit(["verify"]).ok();

        // A replica that may create nothing still ships.
        let url = postgres
            .url
            .replace(&format!("tester:{}", postgres.password), "limited:limited");
        let serve = replica(world, "a").args(["--allow", ALLOWED]);
        let gateway = world.serve_with(serve.env("EGRESSD_POSTGRES", url));
        fetch(&gateway, "a", 3);
        gateway.curl(["http://other.example/"]).ok();
        wait_for_metric(&gateway, "egressd_archive_events_total", |count| {
            count >= 5.0
        });
        gateway.stop().exits(0).says("lacks the view");
        postgres.audit(["ship", "--state", "a"]).ok();

        let as_text = |events| sorted(events).join("\n");
        let expected = as_text(postgres.events()).replace("\\u0000", "\u{fffd}");
        assert_eq!(as_text(rows(&postgres)), expected);
        postgres.audit(["verify"]).ok();
        let page = include_str!("../../../docs/fleet.md");
        let (example, _) = page
            .split_once("```sql")
            .unwrap()
            .1
            .split_once("```")
            .unwrap();
        assert!(postgres.sql(example).contains("other.example|1"));
        let plan = postgres.sql(&format!("SET enable_seqscan = off; EXPLAIN {example}"));
        assert!(plan.contains("egressd_events_time"), "{plan}");
    });
}

#[test]
fn report_suggest_and_replay_read_the_events_of_all_replicas() {
    kit::sealed(|world| {
        let (hosts, postgres) = (["a.example", "b.example"], Postgres::new(world));
        for host in hosts {
            let _origin = world.http(host);
            let serve = replica(world, host).args(["--allow", host]);
            let gateway = world.serve_with(postgres.given_to(serve));
            gateway.curl([&*format!("http://{host}/[1-2]")]).ok();
            gateway.stop().exits(0);
        }
        let of_archive = |words: &str| postgres.given_to(world.egressd(words.split(' '))).run();
        let of_last = world.egressd(["audit", "report", "--state", hosts[1]]).ok();
        assert_eq!(of_archive("audit report").ok(), of_last);
        let suggested = of_archive("policy suggest --json").json_lines();
        assert_eq!(
            Vec::from_iter(suggested.iter().map(|it| &it["entry"])),
            hosts
        );
        of_archive("policy replay --allow a.example")
            .says("allow -> deny          2  b.example:80")
            .says("2 of 4 network decisions");
    });
}

#[test]
fn replicas_do_not_sign_with_different_cas_unnoticed() {
    kit::sealed(|world| {
        let postgres = Postgres::new(world);
        let serve = |name| postgres.given_to(replica(world, name));
        for shared in ["--proxy-protocol-from=127.0.0.1", "--listen=0.0.0.0:4000"] {
            let refused = serve("a").args([shared, "--allow-anyone"]).run();
            refused.exits(2).says("must sign with one CA");
        }
        let [one, two] = ["one", "two"].map(|name| world.egressd(["ca", "--create", name]).ok());
        let [a, b] = ["one", "two"].map(|name| {
            let files = [
                format!("--ca-cert={name}/ca.pem"),
                format!("--ca-key={name}/ca.key"),
            ];
            world.serve_with(serve(name).args(files))
        });
        for gateway in [&a, &b] {
            gateway.process.wait_for_stderr("a client cannot use both");
            wait_for_metric(gateway, "egressd_ca_conflicts", |count| count == 1.0);
        }
        // As during a rotation, each hands out both.
        for name in ["one", "two"] {
            world.write(format!("{name}/ca.pem"), format!("{one}\n{two}\n"));
        }
        for gateway in [&a, &b] {
            wait_for_metric(gateway, "egressd_ca_conflicts", |count| count == 0.0);
        }
    });
}
