//! `audit verify`. The audit crate's own tests try every kind of tampering.

use egressd_audit::{Event, Kind, Log, Options, Verdict};
use serde_json::json;

use super::{STATE, edit, egressd, in_state, install_sample};
use crate::kit::{self, World};

fn start_run(world: &World) -> Log {
    let log = Log::open(&world.path(STATE), Options::default()).unwrap();
    (0..3).for_each(|_| {
        log.recorder()
            .record(&Event::new(Kind::Network, Verdict::Allow))
    });
    kit::wait_until("the events are written", || {
        log.recorder().stats().written == 3
    });
    log
}

#[test]
fn the_first_releases_log_verifies_and_an_edit_of_it_does_not() {
    kit::sealed(|world| {
        install_sample(world);
        let verify = || {
            let verify = egressd(world, "audit verify --key").arg(in_state(world, "key"));
            verify.arg("--head").arg(in_state(world, "head")).run()
        };
        verify()
            .exits(0)
            .says("intact: 17 events in 2 runs")
            .says("removed events 1 to 2");
        egressd(world, "audit verify")
            .run()
            .exits(2)
            .says("pass its public key with --key");
        edit(
            world,
            "UPDATE events SET body = CAST(replace(body, 'other', 'outer') AS BLOB) WHERE id = 6",
        );
        verify().exits(1).says("tampered: event 6 of run");
    });
}

#[test]
fn a_run_that_is_going_leaves_the_log_intact() {
    kit::sealed_as_root(|world| {
        let log = start_run(world);
        egressd(world, "audit verify")
            .run()
            .exits(0)
            .says(&format!("{} is still going", log.run()));
        log.close().unwrap();
        egressd(world, "audit verify")
            .run()
            .exits(0)
            .says("intact: 3 events in 1 run");
    });
}

#[test]
fn a_head_kept_elsewhere_shows_a_removed_run_when_the_local_one_is_gone() {
    kit::sealed_as_root(|world| {
        start_run(world).close().unwrap();
        start_run(world).close().unwrap();
        world.write("kept.json", egressd(world, "audit verify --json").ok());
        let against_kept = || {
            egressd(
                world,
                "audit verify --json --key kept.json --head kept.json",
            )
            .run()
        };
        assert_eq!(against_kept().json_lines()[0]["status"], "intact");

        edit(
            world,
            "DELETE FROM events WHERE id > 3; DELETE FROM spans WHERE first_id > 3",
        );
        egressd(world, "audit verify")
            .run()
            .exits(1)
            .says("events 4 to 6: removed");
        std::fs::remove_file(in_state(world, "audit-keys/head")).unwrap();
        egressd(world, "audit verify")
            .run()
            .exits(0)
            .says("with no head to check against");
        let found: serde_json::Value =
            serde_json::from_str(&against_kept().exits(1).stdout).unwrap();
        assert_eq!(
            found["damage"],
            json!({"fault": "missing", "first": 4, "last": 6, "run": null})
        );
    });
}

#[test]
fn a_wrong_key_fails_and_an_unreadable_one_is_bad_usage() {
    kit::sealed_as_root(|world| {
        start_run(world).close().unwrap();
        let other = format!("audit verify --key {}", "ab".repeat(32));
        egressd(world, &other)
            .run()
            .exits(1)
            .says("did not certify");
        egressd(world, "audit verify --key abab")
            .run()
            .exits(2)
            .says("64 hex digits");
        world.write("empty", "");
        egressd(world, "audit verify --head empty")
            .run()
            .exits(2)
            .says("holds no head");
    });
}
