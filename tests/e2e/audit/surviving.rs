//! A gateway's log through kill -9, a stalled or full disk, retention and other writers.

use std::fs;
use std::io::Write;
use std::time::{Duration, Instant};

use rustix::mount::{MountFlags, mount};
use serde_json::Value;

use super::{STATE, column, egressd, in_state};
use crate::kit::{self, Gateway, Signal, World};

const ALLOW: [&str; 2] = ["--allow", "example.com"];

fn status(gateway: &Gateway) -> String {
    gateway
        .curl([
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            "http://example.com/",
        ])
        .ok()
}

fn requests(world: &World) -> Vec<Value> {
    let mut events = egressd(world, "audit log --json --kind network")
        .run()
        .json_lines();
    events.retain(|event| event["details"]["phase"] != "close");
    events
}

/// Puts the state folder on a file system of 2 MiB.
fn small_disk(world: &World) {
    let folder = world.mkdir(STATE);
    mount("tmpfs", &folder, "tmpfs", MountFlags::empty(), c"size=2m").unwrap();
    world.give_to_user(folder);
}

fn fill_disk(world: &World) {
    let mut filler = fs::File::create(in_state(world, "filler")).unwrap();
    assert_eq!(
        filler.write_all(&vec![0; 3 << 20]).unwrap_err().kind(),
        std::io::ErrorKind::StorageFull
    );
}

fn free_disk(world: &World) {
    fs::remove_file(in_state(world, "filler")).unwrap();
}

#[test]
fn after_kill_9_under_load_the_log_verifies_and_lacks_only_the_last_moments() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        for round in 0..3 {
            let (gateway, before) = (world.serve(ALLOW), origin.requests().len());
            let load = gateway
                .curl([
                    "--fail-early",
                    &format!("http://example.com/{round}/[1-1000000]"),
                ])
                .spawn();
            kit::wait_until("traffic flows", || origin.requests().len() > before + 50);
            // Admission pauses 100 ms behind, so once two later requests were let in, these are stored.
            let settled = origin.requests().len() - before - 1;
            std::thread::sleep(Duration::from_millis(110 + 7 * round));
            let later = origin.requests().len() + 2;
            kit::wait_until("traffic goes on", || origin.requests().len() > later);
            gateway.process.signal(Signal::KILL);
            load.wait();

            egressd(world, "audit verify")
                .run()
                .exits(3)
                .says("unsigned tail");
            let stored = column(&requests(world), "target");
            for number in 1..settled {
                assert!(
                    stored
                        .as_array()
                        .unwrap()
                        .contains(&format!("GET /{round}/{number}").into()),
                    "{number}"
                );
            }
        }
        let restarted = world.serve(ALLOW);
        let count = |folder| world.state.join(folder).read_dir().unwrap().count();
        kit::wait_until("what the killed have left is gone", || {
            [count("running"), count("audit-keys/open")] == [1, 1]
        });
        let verified = egressd(world, "audit verify --json").run().json_lines();
        let runs = |key: &str| verified[0][key].as_array().unwrap().len();
        assert_eq!([runs("killed_runs"), runs("running_runs")], [3, 1]);
        restarted.stop().exits(0);
        egressd(world, "audit verify")
            .run()
            .exits(0)
            .says("was killed, and may lack");
    });
}

#[test]
fn a_stalled_log_answers_503_after_two_seconds_and_drops_nothing() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        let gateway = world.serve(ALLOW);
        world.audit_event(|event| event["kind"] == "start");
        // As a writer that was stopped in its turn would.
        let turn = fs::File::open(in_state(world, "audit-keys/head")).unwrap();
        turn.lock().unwrap();
        let mut waited = Duration::ZERO;
        kit::wait_until("a request is refused", || {
            let start = Instant::now();
            let refused = status(&gateway) == "503";
            waited = start.elapsed();
            refused
        });
        assert!(waited >= Duration::from_secs(2));
        assert_eq!(gateway.admin_get("/readyz").0, 503);
        drop(turn);
        kit::wait_until("it is ready again", || {
            gateway.admin_get("/readyz").0 == 200
        });
        assert_eq!(status(&gateway), "200");
        gateway.stop().exits(0);
        assert_eq!(requests(world).len(), origin.requests().len());
    });
}

#[test]
fn a_full_disk_refuses_traffic_and_readiness_until_there_is_room() {
    kit::sealed(|world| {
        let origin = world.http("example.com");
        small_disk(world);
        let gateway = world.serve(ALLOW);
        assert_eq!(status(&gateway), "200");
        fill_disk(world);
        kit::wait_until("readiness fails", || {
            status(&gateway) == "503" && gateway.admin_get("/readyz").0 == 503
        });
        gateway.process.wait_for_stderr("disk is full");

        free_disk(world);
        kit::wait_until("it recovers", || {
            gateway.admin_get("/readyz").0 == 200 && status(&gateway) == "200"
        });
        gateway.stop().exits(0);
        assert_eq!(requests(world).len(), origin.requests().len());
        egressd(world, "audit verify").ok();
    });
}

#[test]
fn with_drop_a_full_disk_lets_traffic_pass_and_the_chain_counts_the_loss() {
    kit::sealed(|world| {
        world.http("example.com");
        small_disk(world);
        fill_disk(world);
        egressd(world, "serve").run().exits(2).says("No space left");
        let policy =
            world.policy("version: 1\naudit: {on_full: drop}\nnetwork: {allow: [example.com]}");
        let gateway = world.serve(["--policy", &policy]);
        (0..5).for_each(|_| assert_eq!(status(&gateway), "200"));
        assert_eq!(gateway.admin_get("/readyz").0, 200);
        kit::wait_until("events are dropped", || {
            gateway.metric(r#"egressd_audit_events_total{result="lost"}"#) > Some(0.0)
        });

        free_disk(world);
        gateway.process.wait_for_stderr("can be written again");
        gateway.stop().exits(0);
        let verified = &egressd(world, "audit verify --json").run().json_lines()[0];
        let [lost, stored] = ["lost", "events"].map(|key| verified[key].as_u64().unwrap());
        // The start, five requests and the end, and the note of the loss.
        assert!(lost > 0 && lost + stored >= 8, "{verified}");
    });
}

#[test]
fn gateways_that_share_a_small_log_leave_it_small_and_intact() {
    kit::sealed(|world| {
        world.http("example.com");
        let policy =
            world.policy("version: 1\naudit: {max_size: 256KiB}\nnetwork: {allow: [example.com]}");
        let gateways = [(); 2].map(|()| world.serve(["--policy", &policy]));
        let url = format!("http://example.com/{}/[1-200]", "a/".repeat(800));
        for load in gateways
            .each_ref()
            .map(|gateway| gateway.curl([&*url]).spawn())
        {
            load.wait().exits(0);
        }
        gateways
            .into_iter()
            .for_each(|gateway| _ = gateway.stop().exits(0));
        let verified = &egressd(world, "audit verify --json").run().json_lines()[0];
        let [removed, stored] = ["removed", "events"].map(|key| verified[key].as_u64().unwrap());
        assert!(removed + stored >= 404 && stored < 300, "{verified}");
    });
}

#[test]
fn a_gateway_prints_its_own_events_for_a_log_shipper() {
    kit::sealed(|world| {
        world.http("example.com");
        assert_eq!(world.serve(ALLOW).stop().ok(), "");
        let gateway = world.serve(ALLOW.into_iter().chain(["--audit-stdout"]));
        gateway.curl(["http://example.com/shipped"]).ok();
        gateway.process.wait_for_stdout("GET /shipped");
        let printed = gateway.stop().json_lines();
        assert_eq!(
            printed,
            egressd(world, "audit log --json --run last")
                .run()
                .json_lines()
        );
        assert_eq!(printed.last().unwrap()["kind"], "end");
    });
}

#[test]
fn on_a_full_disk_a_run_does_not_start_unless_it_may_drop_events_and_then_says_so() {
    kit::sealed(|world| {
        small_disk(world);
        assert_eq!(world.sandboxed([], "echo ran").ok(), "ran");
        fill_disk(world);
        assert_eq!(
            world
                .sandboxed([], "echo ran")
                .run()
                .exits(125)
                .says("audit.db")
                .stdout,
            ""
        );
        let policy = world.policy("version: 1\naudit: {on_full: drop}");
        world
            .sandboxed(["--policy", &policy], "echo ran")
            .run()
            .exits(0)
            .says("ran")
            .says("events lost: 3");
        free_disk(world);
        egressd(world, "audit verify")
            .run()
            .exits(0)
            .says("3 events in 1 run");
    });
}

#[test]
fn when_the_disk_fills_during_a_run_its_commands_are_refused() {
    kit::sealed(|world| {
        small_disk(world);
        let script = "env echo began; read go; for i in $(seq 600); do sleep 0.05 || exit; done";
        let run = world.sandboxed([], script).spawn();
        run.wait_for_stdout("began");
        fill_disk(world);
        run.send("go\n");
        run.wait_for_stderr("by rule audit: the audit log cannot be written");
    });
}
