//! Limits hold for the whole tree, or the run does not start.

use std::time::Instant;

use super::{python, under};
use crate::kit::{self, World};

/// Whether cgroups can be made here. Skips the test if not.
fn can_limit(world: &World, policy: &str) -> bool {
    let trial = under(world, policy, "true").run();
    if trial.code != 0 {
        trial.exits(125).says("cannot hold");
        kit::skip(&trial.stderr);
    }
    trial.code == 0
}

#[test]
fn time_runs_out_even_for_a_command_that_ignores_signals() {
    kit::sealed_as_both(|world| {
        let stubborn = "trap '' TERM; sleep 50 & sleep 50";
        under(world, "limits: {timeout: 200ms}", stubborn)
            .run()
            .exits(124)
            .says("limits.timeout");
        under(world, "limits: {timeout: 1m}", "sleep 0.3").ok();
    });
}

#[test]
fn memory_is_limited_and_the_cgroup_is_removed() {
    kit::sealed_as_root(|world| {
        let (policy, hog) = (
            "limits: {memory: 48MiB}",
            python("print(len(b\"x\" * 100_000_000))"),
        );
        if can_limit(world, policy) {
            assert_eq!(world.sandboxed([], &hog).ok(), "100000000");
            under(world, policy, &hog)
                .run()
                .exits(137)
                .says("limits.memory");
            let name = under(
                world,
                policy,
                "grep -om1 'egressd-[0-9-]*' /proc/self/cgroup",
            )
            .ok();
            assert_eq!(
                world
                    .sh(&format!(
                        "find /sys/fs/cgroup -name {name} 2>/dev/null; true"
                    ))
                    .ok(),
                ""
            );
        }
    });
}

#[test]
fn processes_are_limited() {
    kit::sealed_as_root(|world| {
        let (policy, many) = (
            "limits: {pids: 8}",
            "for i in $(seq 20); do sleep 30 & done",
        );
        if can_limit(world, policy) {
            world.sandboxed([], many).ok();
            under(world, policy, many)
                .run()
                .fails_with("fork")
                .says("limits.pids");
        }
    });
}

#[test]
fn processor_time_is_limited() {
    kit::sealed_as_root(|world| {
        let policy = "limits: {cpu: 10%}";
        if can_limit(world, policy) {
            // Load can only make this slower, so the bound cannot fail by chance.
            let start = Instant::now();
            under(
                world,
                policy,
                &python("import time\nwhile time.process_time() < 0.15: pass"),
            )
            .ok();
            assert!(start.elapsed().as_millis() > 900, "{:?}", start.elapsed());
        }
    });
}

#[test]
fn disk_traffic_is_limited() {
    kit::sealed_as_root(|world| {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let policy = world.policy("limits: {io: 1MiB/s}");
        let write = "dd if=/dev/zero of=file bs=256k count=6 oflag=direct";
        let start = Instant::now();
        let run = world
            .sandboxed(["--policy", &policy], write)
            .cwd(folder.path())
            .run();
        if run.code == 125 {
            return kit::skip(&run.says("cannot hold").stderr);
        }
        run.ok();
        assert!(start.elapsed().as_millis() > 1000, "{:?}", start.elapsed());
    });
}

#[test]
fn a_limit_that_cannot_hold_stops_the_run_unless_it_is_best_effort() {
    kit::sealed(|world| {
        // The workspace is in memory, where there is no disk to throttle.
        under(world, "limits: {io: 1MiB/s}", "touch ran")
            .run()
            .exits(125)
            .says("io limit cannot hold")
            .says("Delegate=cpu io memory pids");
        assert!(!world.path("ran").exists());
        under(
            world,
            "limits: {io: 1MiB/s, best_effort: true}",
            "touch ran",
        )
        .run()
        .exits(0)
        .says("cannot hold");
        assert!(world.path("ran").exists());
    });
}
