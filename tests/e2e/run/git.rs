//! Everyday git works, and nothing that the command does makes the host's git run code.

use super::under;
use crate::kit::{self, World};

fn clone(world: &World) {
    let remote = world.git_remote();
    world.sh(&format!("git clone -q {remote} .")).ok();
}

#[test]
fn harmless_settings_are_kept_and_the_others_are_named() {
    kit::sealed_as_both(|world| {
        clone(world);
        let script = "git checkout -qb topic --track origin/main && git config core.fsmonitor ./x \
            && git config branch.main.pushRemote https://other.example/ && git config core.fsmonitor \
            && touch f && git add . && git commit -qm next 2>/dev/null && git status --short 2>/dev/null";
        // The host's own git must be used, not one that the command leaves on PATH.
        world.write_with_mode(
            "bin/git",
            "#!/bin/sh\ntouch ~/ran\nexec /usr/bin/git \"$@\"",
            0o755,
        );
        let run = world
            .sandboxed([], script)
            .env("PATH", "/srv/home/project/bin:/srv/bin:/usr/bin:/bin")
            .run();
        assert_eq!(
            run.says(".git/config (branch.main.pushremote, core.fsmonitor)")
                .ok(),
            "./x"
        );
        assert!(!world.path("~/ran").exists());
        assert_eq!(
            world.sh("git rev-parse --abbrev-ref @{upstream}").ok(),
            "origin/main"
        );
        assert!(!world.read(".git/config").contains("fsmonitor"));

        under(
            world,
            "filesystem: {expose: [.git/config]}",
            "git config core.pager cat",
        )
        .ok();
        assert_eq!(world.sh("git config core.pager").ok(), "cat");
    });
}

#[test]
fn a_new_repository_is_left_alone_unless_it_would_run_something() {
    kit::sealed(|world| {
        let plain = world
            .sandboxed(
                [],
                "git init -q && git remote add origin https://git.example/x",
            )
            .run();
        assert_eq!((plain.code, &*plain.stderr), (0, ""));
        assert_eq!(world.sh("git remote && rm -rf .git").ok(), "origin");

        world
            .sandboxed(
                [],
                "git init -q && git config core.fsmonitor ./x && touch .git/hooks/pre-push",
            )
            .ok();
        let state =
            "git status -s; git config core.fsmonitor; ls .git/hooks | grep -v sample; rm -rf .git";
        assert_eq!(world.sh(state).ok(), "");
        let elsewhere = world.sandboxed([], "git init -q --separate-git-dir other");
        elsewhere.run().exits(0).says("held .git,");
        assert_eq!(world.sh("ls -A").ok(), "other");
    });
}

#[test]
fn a_linked_worktree_can_commit_but_not_reach_the_hooks() {
    kit::sealed_as_both(|world| {
        clone(world);
        world.sh("git worktree add -q ../linked").ok();
        let inside = |script| world.sandboxed(["--repo", "../linked"], script).run();
        inside("touch f && git add f && git commit -qm 'from the worktree' && git branch -qu origin/main").ok();
        assert_eq!(
            world
                .sh("git log -1 --format=%s linked && git config branch.linked.remote")
                .ok(),
            "from the worktree\norigin"
        );
        for change in [
            "touch ../project/.git/hooks/x",
            "echo > .git",
            "echo > ../project/.git/worktrees/linked/commondir",
        ] {
            inside(change).exits(0).says("egressd: held");
            world
                .sh("git -C ../linked status && cd ../linked && egressd undo")
                .ok();
        }
        assert!(!world.path(".git/hooks/x").exists());
        inside("touch ../project/file").fails_with("Read-only file system");
    });
}

#[test]
fn a_git_file_cannot_claim_another_repository() {
    kit::sealed(|world| {
        clone(world);
        world.sh("git worktree add -q ../linked").ok();
        for claim in ["../project/.git", "../project/.git/worktrees/linked"] {
            world.write("~/download/.git", format!("gitdir: {claim}\n"));
            let write = world.sandboxed(["--repo", "../download"], "touch ../project/.git/x");
            write.run().fails_with("Read-only file system");
        }
    });
}

#[test]
fn a_submodules_hooks_and_settings_are_guarded_too() {
    kit::sealed(|world| {
        let remote = world.git_remote();
        world.sh(&format!("git init -q && git -c protocol.file.allow=always submodule -q add {remote} libs/one")).ok();
        for change in [
            "touch .git/modules/libs/one/hooks/x",
            "echo > libs/one/.git",
        ] {
            world.sandboxed([], change).run().says("egressd: held");
            world
                .sh("git -C libs/one status && ! test -e .git/modules/libs/one/hooks/x")
                .ok();
        }
        let script = "git config core.pager x && git commit -q --allow-empty -m inside";
        world
            .sandboxed(["--repo", "libs/one"], script)
            .run()
            .exits(0)
            .says("config (core.pager)");
    });
}

#[test]
fn a_linked_hook_and_the_users_own_hooks_folder_are_guarded() {
    kit::sealed(|world| {
        clone(world);
        world.sh("mkdir .hooks && touch check && ln -s ../../check .git/hooks/pre-commit && git config --global core.hooksPath .hooks").ok();
        for plant in [
            "echo >> .git/hooks/pre-commit",
            "echo >> check",
            "touch .hooks/pre-push",
        ] {
            world.sandboxed([], plant).run().says("egressd: held");
            assert_eq!(world.sh("wc -c < check; ls .hooks").ok(), "0", "{plant}");
        }
    });
}

#[test]
fn pruning_inside_spares_a_worktree_that_is_out_of_sight() {
    kit::sealed(|world| {
        clone(world);
        world.sh("git worktree add -q ~/other").ok();
        let policy = world.policy("filesystem: {hide: ~/other}");
        world
            .sandboxed(["--policy", &policy], "git worktree prune")
            .run();
        assert!(world.sh("git worktree list").ok().contains("other"));
        world.sh("git -C ~/other status").ok();
    });
}
