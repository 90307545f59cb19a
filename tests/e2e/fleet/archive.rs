//! Shipping to PostgreSQL, and reading from it.

use super::servers::{POSTGRES_HOST, Postgres};
use super::{ALLOWED, fetch, local_log, replica, sorted, wait_for_metric};
use crate::kit::{self, Ca, Signal};

#[test]
fn replicas_are_read_as_one_log_in_order_of_time() {
    kit::sealed(|world| {
        let (_origin, postgres) = (world.http(ALLOWED), Postgres::new(world));
        postgres
            .audit(["log"])
            .run()
            .exits(2)
            .says("no replica has shipped");
        let [a, b] = ["a", "b"].map(|name| {
            world.serve_with(postgres.given_to(replica(world, name).args(["--allow", ALLOWED])))
        });
        wait_for_metric(&a, "egressd_archive_up", |up| up == 1.0);
        let follower = postgres
            .audit(["log", "--follow", "--verdict", "deny"])
            .spawn();
        for (gateway, prefix) in [(&a, "a"), (&b, "b"), (&a, "c")] {
            fetch(gateway, prefix, 3);
        }
        b.curl(["http://other.example/late"]).ok();
        follower.wait_for_stdout("other.example:80 GET /late");
        postgres
            .audit(["verify"])
            .run()
            .exits(0)
            .says("is still going");
        // Only a replica's own signature says that it is alive. Stopped, they sign nothing new.
        for gateway in [&a, &b] {
            gateway.process.signal(Signal::STOP);
        }
        postgres.sql("UPDATE egressd_pulses SET pulse = pulse || '12345678'::bytea");
        postgres.audit(["verify"]).run().exits(3);
        for gateway in [&a, &b] {
            gateway.process.signal(Signal::CONT);
        }
        for gateway in [a, b] {
            gateway.stop().exits(0);
        }

        let events = postgres.events();
        let locals = [local_log(world, "a"), local_log(world, "b")];
        assert_eq!(sorted(events.clone()), sorted(locals.concat()));
        assert!(events.is_sorted_by_key(|event| event["time"].as_str()));
        assert_eq!(follower.stdout().matches("/late").count(), 1);
        let chosen = |flags: &[&str]| {
            postgres
                .audit(["log", "--json"])
                .args(flags)
                .run()
                .json_lines()
        };
        assert_eq!(chosen(&["--tail", "5"]), events[events.len() - 5..]);
        assert_eq!(chosen(&["--host", "*.example"]).len(), 10);
        assert_eq!(chosen(&["--host", "other.example"]).len(), 1);
        assert_eq!(
            chosen(&["--since", events[4]["time"].as_str().unwrap()]),
            events[4..]
        );
        let run = &locals[0][0]["run"].as_str().unwrap()[..10];
        assert_eq!(sorted(chosen(&["--run", run])), sorted(locals[0].clone()));
        assert_eq!(
            sorted(chosen(&["--run", "last"])),
            sorted(locals[1].clone())
        );
        let verified = postgres.audit(["verify", "--json"]).run().json_lines();
        assert_eq!(
            verified
                .iter()
                .map(|log| &log["status"])
                .collect::<Vec<_>>(),
            ["intact"; 2]
        );
    });
}

#[test]
fn what_an_outage_strands_is_shipped_later_and_only_once() {
    kit::sealed(|world| {
        let (_origin, mut postgres) = (world.http(ALLOWED), Postgres::new(world));
        let file = world.write("url", format!("{}\r\n", postgres.url));
        let start = || {
            world.serve_with(
                replica(world, "a")
                    .args(["--allow", ALLOWED, "--postgres-file"])
                    .arg(&file),
            )
        };
        postgres.stop();
        let killed = start();
        assert_eq!(fetch(&killed, "killed", 3), ["200"; 3]);
        wait_for_metric(&killed, "egressd_archive_backlog_events", |events| {
            events == 4.0
        });
        assert_eq!(killed.metric("egressd_archive_up"), Some(0.0));
        killed.process.signal(Signal::KILL);
        killed.process.wait();
        start()
            .stop()
            .exits(0)
            .says("7 audit events stay in the state folder");

        postgres.start();
        let ship = || postgres.audit(["ship", "--state", "a"]).run();
        ship().exits(0).says("shipped 7 events");
        ship().exits(0).says("shipped 0 events");

        // Two processes on one state folder both ship it.
        let pair = [start(), start()];
        for gateway in pair.iter().cycle().take(10) {
            fetch(gateway, "shared", 20);
        }
        for gateway in pair {
            gateway.stop().exits(0);
        }
        assert_eq!(sorted(postgres.events()), sorted(local_log(world, "a")));

        // An archive that was restored from an older backup gets the rest again.
        postgres.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
        ship().exits(0).says("shipped 211 events");
        let verified = postgres.audit(["verify"]).run();
        verified
            .exits(0)
            .says("intact: 211 events in 4 runs")
            .says("was killed");

        // A replica that will not return has its end recorded by whoever ships the rest.
        let killed = start();
        wait_for_metric(&killed, "egressd_archive_events_total", |count| count > 0.0);
        killed.process.signal(Signal::KILL);
        killed.process.wait();
        ship().exits(0);
        let verified = postgres.audit(["verify", "--json"]).run().json_lines();
        assert_eq!(verified[0]["open_runs"], serde_json::json!([]));

        world.sh("cp -a a copy").ok();
        start().stop().exits(0);
        world
            .serve_with(replica(world, "copy"))
            .stop()
            .says("no archive is named");
        postgres
            .audit(["ship", "--state", "copy"])
            .run()
            .exits(2)
            .says("the state folder was copied");
    });
}

#[test]
fn a_full_spool_refuses_traffic_rather_than_lose_events() {
    kit::sealed(|world| {
        let (_origin, mut postgres) = (world.http(ALLOWED), Postgres::new(world));
        let policy =
            format!("version: 1\nnetwork: {{allow: [{ALLOWED}]}}\naudit: {{max_size: 256KiB}}\n");
        let policy = world.policy(&policy);
        let long = "x".repeat(1000);
        let plain = world.serve_with(replica(world, "plain").args(["--policy", &policy]));
        assert_eq!(fetch(&plain, &long, 300), ["200"; 300]);
        plain.stop();
        assert_ne!(local_log(world, "plain")[0]["id"], 1, "retention made room");

        let gateway =
            world.serve_with(postgres.given_to(replica(world, "a").args(["--policy", &policy])));
        postgres.stop();
        let mut served = 0;
        kit::wait_until("the spool is full", || {
            let statuses = fetch(&gateway, &long, 50);
            served += statuses.iter().filter(|status| *status == "200").count();
            statuses[49] == "503"
        });
        gateway
            .process
            .wait_for_stderr("events that are not shipped yet");
        postgres.start();
        kit::wait_until("it is ready", || gateway.admin_get("/readyz").0 == 200);
        assert_eq!(fetch(&gateway, "after", 1), ["200"]);
        gateway.stop().exits(0);
        assert_eq!(
            postgres
                .events()
                .iter()
                .filter(|event| event["verdict"] == "allow" && event["host"] == ALLOWED)
                .count(),
            served + 1
        );

        // What retention took before there was an archive is told apart from tampering.
        postgres.audit(["ship", "--state", "plain"]).ok();
        postgres
            .audit(["verify"])
            .run()
            .exits(0)
            .says("before they were shipped");
    });
}

#[test]
fn the_server_is_verified_and_the_password_is_never_shown() {
    kit::sealed(|world| {
        let postgres = Postgres::new(world);
        world
            .serve_with(postgres.given_to(replica(world, "a")))
            .stop();
        world.write("ca.pem", world.ca.pem());
        world.write("other.pem", Ca::new("Another root").pem());
        let read = |url: &str, flags: &[&str]| {
            let output = world
                .egressd(["audit", "log"])
                .args(flags)
                .env("EGRESSD_POSTGRES", url)
                .run();
            assert!(!output.stderr.contains(&postgres.password), "{output:?}");
            output
        };
        let url = &postgres.url;
        read(url, &["--postgres-ca", "ca.pem"]).exits(0);
        read(
            &format!("{url}?sslmode=verify-full&sslrootcert=ca.pem"),
            &[],
        )
        .exits(0);
        read(url, &["--postgres-ca", "other.pem"]).fails_with("UnknownIssuer");
        let by_address = url.replace(POSTGRES_HOST, &world.host(POSTGRES_HOST).to_string());
        read(&by_address, &[]).fails_with("not valid for name");
        read(&url.replace('@', "x@"), &[]).fails_with("password authentication failed");
        read(&url.replace("postgres://", "http://"), &[]).fails_with("must look like");
        read(url, &["--postgres", url]).fails_with("the process list would show");
        read(url, &["--postgres-file", url]).fails_with("the name of a file");
        read(url, &["--help"]).exits(0);
        replica(world, "b")
            .env("EGRESSD_POSTGRES", "")
            .run()
            .exits(2)
            .says("must look like");
    });
}

#[test]
fn a_replica_needs_no_right_to_change_or_remove_an_event() {
    kit::sealed(|world| {
        let postgres = Postgres::new(world);
        world
            .serve_with(postgres.given_to(replica(world, "a")))
            .stop();
        postgres.sql(&format!(
            "CREATE ROLE replica LOGIN PASSWORD '{}';
             GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA public TO replica;
             GRANT UPDATE ON egressd_logs, egressd_spans TO replica",
            postgres.password
        ));
        let url = postgres.url.replace("tester", "replica");
        let gateway = world.serve_with(replica(world, "b").env("EGRESSD_POSTGRES", url));
        wait_for_metric(&gateway, "egressd_archive_events_total", |events| {
            events == 1.0
        });
        gateway.stop().exits(0);
        assert_eq!(postgres.events().len(), 4);
    });
}
