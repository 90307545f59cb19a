//! A corrupt log, and what else could cost the log its events.

use rustix::mount::{MountFlags, mount};

use super::{STATE, egressd, in_state};
use crate::kit::{self, World};

/// Runs the command that a message ends in.
fn follow_advice(world: &World, message: &str) -> String {
    let advice = &message[message.rfind("egressd audit").expect(message)..];
    world.sh(advice).ok()
}

fn small_state_disk(world: &World) {
    let folder = world.mkdir(STATE);
    mount("tmpfs", &folder, "tmpfs", MountFlags::empty(), c"size=8m").unwrap();
    world.give_to_user(folder);
}

#[test]
fn a_corrupt_log_names_a_remedy_that_works_and_keeps_the_file() {
    kit::sealed(|world| {
        for (round, start) in [(1, 0), (2, 100)] {
            world.sandboxed([], "true").ok();
            super::edit(world, "PRAGMA wal_checkpoint(TRUNCATE)");
            let mut bytes = std::fs::read(in_state(world, "audit.db")).unwrap();
            bytes[start..].fill(0x5a);
            std::fs::write(in_state(world, "audit.db"), &bytes).unwrap();

            let refused = world.sandboxed([], "echo ran").run();
            refused.exits(125).says("egressd audit rotate");
            follow_advice(world, &refused.stderr);
            assert_eq!(world.sandboxed([], "echo ran").ok(), "ran");
            egressd(world, "audit verify").ok();
            let kept = in_state(world, &format!("audit-old/{round}/audit.db"));
            assert!(std::fs::read(kept).unwrap() == bytes);
        }
    });
}

#[test]
fn a_gateway_goes_on_through_a_rotation_and_both_logs_verify() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        let gateway = world.serve(["--allow", "example.com"]);
        gateway.curl(["http://example.com/before"]).ok();
        world.audit_event(|event| event["target"] == "GET /before");
        let said = egressd(world, "audit rotate").ok();
        gateway.curl(["http://example.com/after"]).ok();
        gateway.stop().exits(0);

        let (old, new) = (
            follow_advice(world, &said),
            egressd(world, "audit log").ok(),
        );
        assert!(old.contains("/before") && !old.contains("/after"), "{old}");
        assert!(new.contains("/after") && !new.contains("/before"), "{new}");
        egressd(world, "audit verify").ok();
        let verify_old = egressd(world, "audit verify --state").arg(in_state(world, "audit-old/1"));
        verify_old.run().exits(3);
    });
}

#[test]
fn the_trash_leaves_room_for_the_log() {
    kit::sealed(|world| {
        small_state_disk(world);
        for number in 0..200 {
            world.write(format!("data/{number}"), vec![1; 48 << 10]);
        }
        let script = "rm data/*; for i in $(seq 100); do env true $i || exit; done";
        let run = world.sandboxed([], script).run();
        run.exits(0).says("No space left");
        let events = world.audit_log();
        let of_trash = events.iter().filter(|event| event["rule"] == "trash");
        assert_eq!(of_trash.count(), 200);
        assert!(events.iter().any(|event| event["target"] == "true 100"));
        egressd(world, "audit verify").ok();
    });
}

#[test]
fn a_spooled_body_leaves_room_for_the_log() {
    kit::sealed(|world| {
        small_state_disk(world);
        let host = "git.example.com";
        let _origin = world.git_origin(host);
        world
            .sh(&format!("git clone -q https://{host}/project.git ."))
            .ok();
        let push = |kib: u32| {
            let script = format!(
                "head -c {kib}K /dev/urandom > big && git add big && git commit -qm big && git push -q"
            );
            world.sandboxed(["--allow", host], &script).run()
        };
        push(3000).exits(0);
        // It would fit, but only in the log's quarter of the disk.
        assert_ne!(push(7400).code, 0);
        world.audit_event(|event| event["verdict"] == "deny");
    });
}

#[test]
fn a_run_cannot_push_its_own_events_out_of_the_log() {
    kit::sealed(|world| {
        let policy = world.policy("audit: {max_size: 512KiB}");
        let script =
            "env true first-deed; for i in $(seq 200); do env true $(seq 500) || exit; done";
        let flood = world.sandboxed(["--policy", &policy], script).run();
        world.sandboxed(["--policy", &policy], "true").ok();
        let events = world.audit_log();
        assert!(
            events
                .iter()
                .any(|event| event["target"] == "true first-deed")
        );
        flood.says("raise audit.max_size");
    });
}
