//! Age, size, and a trash that cannot take a file.

use std::time::Duration;

use super::{listed, mount_tmpfs, trash, under};
use crate::kit::{self, World};

const ONE_MEBIBYTE: &str = "{trash: {max_size: 1MiB}}";

fn write_large(world: &World, names: &[&str]) {
    for name in names {
        world.write(name, vec![1; 600 << 10]);
    }
}

#[test]
fn a_delete_that_does_not_fit_fails_or_is_reported() {
    kit::sealed_as_both(|world| {
        write_large(world, &["a", "b"]);
        let run = under(world, ONE_MEBIBYTE, "rm a b").run();
        run.fails_with("No space left on device");
        run.says("the trash is full").says("Ask the user to run");
        assert_eq!((&*world.sh("ls").ok(), &*listed(world)), ("b", "a"));
        world.audit_event(|event| event["rule"] == "trash" && event["verdict"] == "deny");

        let policy = "{trash: {max_size: 100KiB, on_full: delete}}";
        let run = under(world, policy, "rm b").run();
        run.says("WARNING: 1 change cannot be undone").ok();
        // What cannot fit anyway pushes nothing out.
        assert_eq!((&*world.sh("ls").ok(), &*listed(world)), ("", "a"));
        world.audit_event(|event| event["rule"] == "trash" && event["verdict"] == "report");
    });
}

#[test]
fn earlier_runs_of_the_same_workspace_make_room() {
    kit::sealed(|world| {
        write_large(world, &["a", "b", "~/other/c"]);
        let other = under(world, ONE_MEBIBYTE, "rm c");
        other.cwd(world.path("~/other")).ok();
        under(world, ONE_MEBIBYTE, "rm a").ok();
        let run = under(world, ONE_MEBIBYTE, "rm b").run();
        run.says("purged the trash of 1 earlier run").ok();
        assert_eq!(listed(world), "b c");
    });
}

#[test]
fn a_purge_makes_room_for_a_run_that_is_going_on() {
    kit::sealed(|world| {
        write_large(world, &["a", "b", "c"]);
        let script = "rm a b; echo tried; read line; rm b";
        let run = under(world, ONE_MEBIBYTE, script).spawn();
        run.wait_for_stdout("tried");
        // A live run is never pushed out.
        let second = under(world, ONE_MEBIBYTE, "rm c").run();
        second.fails_with("the trash is full");
        trash(world, "purge").ok();
        run.send("\n");
        run.wait().ok();
        assert_eq!(listed(world), "b");
    });
}

#[test]
fn a_run_expires_by_its_own_policy() {
    kit::sealed(|world| {
        world.sh("touch a b").ok();
        world.sandboxed([], "rm a").ok();
        under(world, "{trash: {max_age: 2s}}", "rm b").ok();
        std::thread::sleep(Duration::from_millis(2100));
        world.sandboxed([], "true").ok();
        assert_eq!(listed(world), "a");
    });
}

#[test]
fn a_full_disk_loses_no_file_and_leaves_no_part_of_one() {
    kit::sealed(|world| {
        mount_tmpfs(world, &world.state.join("trash"), c"size=1M,mode=700");
        write_large(world, &["a", "b"]);
        world.write("c", "small");
        let run = world.sandboxed([], "rm a b c").run();
        run.fails_with("could not be put in the trash: No space left");
        assert_eq!((&*world.sh("ls").ok(), &*listed(world)), ("b", "a c"));
    });
}

#[test]
fn a_mistake_in_the_settings_stops_the_run() {
    kit::sealed(|world| {
        let run = under(world, "{trash: {exclude: [/build]}}", "true").run();
        run.exits(125).says("covers only the workspace");
    });
}

#[test]
fn git_works_in_silence_when_the_trash_is_full() {
    kit::sealed(|world| {
        let remote = world.git_remote();
        world.sh(&format!("git clone -q {remote} .")).ok();
        let script = "touch new && git add new && git commit -qm new && git gc -q";
        let run = under(world, "{trash: {max_size: 1KiB}}", script).run();
        assert_eq!(run.exits(0).complaints(), "");
        world.audit_event(|event| event["rule"] == "trash" && event["verdict"] == "report");
    });
}
