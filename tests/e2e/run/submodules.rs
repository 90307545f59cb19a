//! A repository that the command sets up inside the workspace cannot make the host's git run code.

use crate::kit::{self, World};

const NESTED: &str =
    "git init -q sub && git -C sub commit -q --allow-empty -m x && git add sub 2>/dev/null";
const MONITOR: &str = "config core.fsmonitor 'touch ~/ran; false'";
const HOOK: &str = "printf '#!/bin/sh\\ntouch ~/ran' > hook && chmod +x hook";

fn start_afresh(world: &World, prepare: &str) {
    let script = format!(
        "rm -rf ~/.local/state/egressd/held; find . -mindepth 1 -delete && git init -q && {prepare}"
    );
    world.sh(&script).ok();
}

fn status_runs_code(world: &World) -> bool {
    let script = "touch -c -d 2001-01-01 sub/file; git status >/dev/null 2>&1; rm ~/ran";
    world.sh(script).run().code == 0
}

#[test]
fn what_the_command_plants_in_a_submodule_is_held() {
    kit::sealed(|world| {
        world.git_remote();
        let tracked = "touch sub/file && git -C sub add file";
        for (prepare, plant) in [
            ("true", format!("{NESTED} && git -C sub {MONITOR}")),
            (
                "rm -r .git",
                format!("git init -q && {NESTED} && git -C sub {MONITOR}"),
            ),
            (
                "true",
                format!(
                    "{NESTED} && {tracked} && {HOOK} && mv hook sub/.git/hooks/post-index-change"
                ),
            ),
            (
                "true",
                format!("{NESTED} && (cd sub && {NESTED} && git -C sub {MONITOR})"),
            ),
            (
                "true",
                format!(
                    "{NESTED} && git -C sub {MONITOR} && mv sub/.git 'x ' && mkdir x && echo 'gitdir: ../x ' > sub/.git"
                ),
            ),
            (
                "true",
                format!(
                    "{NESTED} && git -C sub {MONITOR} && git update-index --index-version 4 --split-index"
                ),
            ),
            // The index does not change.
            (
                &format!("{NESTED} && rm -rf sub/.git"),
                format!("git init -q sub && git -C sub {MONITOR}"),
            ),
            // The top repository's own setting, in another checkout.
            (
                "git config core.fsmonitor ./hook && git commit -q --allow-empty -m x",
                format!("git worktree add -q sub && git add sub 2>/dev/null && cd sub && {HOOK}"),
            ),
        ] {
            start_afresh(world, prepare);
            world.sh(&format!("{plant}; rm -f ~/ran")).ok();
            assert!(status_runs_code(world), "{plant}");
            start_afresh(world, prepare);
            world.sh("rm -f ~/ran").ok();
            world
                .sandboxed([], &plant)
                .run()
                .exits(0)
                .says("egressd: held");
            assert!(!status_runs_code(world), "{plant}");
        }
    });
}

#[test]
fn a_submodule_that_was_there_keeps_its_settings_and_gets_no_new_ones() {
    kit::sealed(|world| {
        world.git_remote();
        start_afresh(
            world,
            &format!("{NESTED} && git -C sub config core.pager cat"),
        );
        world
            .sandboxed([], "touch sub/.git/hooks/x")
            .run()
            .says("held sub/.git/hooks/x");
        world
            .sandboxed([], &format!("git -C sub {MONITOR}"))
            .run()
            .says("config (core.fsmonitor)");
        assert!(!status_runs_code(world));
        assert_eq!(world.sh("git -C sub config core.pager").ok(), "cat");
    });
}

#[test]
fn submodules_can_be_initialised_and_work_on_outside() {
    kit::sealed_as_both(|world| {
        let remote = world.git_remote();
        let git = "git -c protocol.file.allow=always";
        let prepare = format!(
            "git init -q ~/top && cd ~/top && {git} submodule -q add {remote} libs/one && git commit -qm x \
             && git clone -q . ~/project"
        );
        world.sh(&prepare).ok();
        let run = world
            .sandboxed([], &format!("{git} submodule -q update --init"))
            .run();
        assert_eq!((run.code, &*run.complaints()), (0, ""));
        let state = "git status --short && git submodule status | cut -c1 && git -C libs/one fetch -q && cat libs/one/README";
        assert_eq!(world.sh(state).ok(), " \nwelcome");

        world
            .sh("git submodule -q deinit --all && rm -rf .git/modules")
            .ok();
        let script = format!("{git} submodule -q update --init && git -C libs/one {MONITOR}");
        world
            .sandboxed([], &script)
            .run()
            .says("config (core.fsmonitor)");
        assert_eq!(world.sh(state).ok(), " \nwelcome");
        assert!(!status_runs_code(world));
    });
}

#[test]
fn a_git_folder_left_for_a_later_update_is_disarmed() {
    kit::sealed(|world| {
        start_afresh(world, "true");
        let script = format!(
            "git init -q --bare .git/modules/libs/one && {HOOK} && mv hook .git/modules/libs/one/hooks/post-checkout \
             && ln -s ../../elsewhere .git/modules/two"
        );
        world.sandboxed([], &script).ok();
        let left = world
            .sh("find .git/modules -name two -o -name post-checkout")
            .ok();
        assert_eq!(left, "");
    });
}
