//! Everyday tools work, and leave a trash that can still be restored as a whole.

use std::process::Command;

use super::{entries, listed, trash, under};
use crate::kit::{self, World};
use crate::watch::with_fuse;

const HISTORY: &str = "git checkout -qb topic && echo 1 > one && git add one && git commit -qm one \
                       && git checkout -q main && echo 2 > two && git add two && git commit -qm two";
const HOUSEKEEPING: &str = "git checkout -q topic && git rebase -q main && git checkout -q main \
                            && git merge -q topic && git branch -qd topic && git gc -q --prune=now";

fn clone_with_history(world: &World, folder: &str) {
    let remote = world.git_remote();
    let script = format!("git clone -q {remote} {folder} && cd {folder} && {HISTORY}");
    world.sh(&script).ok();
}

fn tidy_up_and_restore(world: &World, filesystem: &str) {
    clone_with_history(world, ".");
    world.write("draft", "untracked");
    let script = format!("{HOUSEKEEPING} && git clean -qf");
    under(world, filesystem, &script)
        .run()
        .says("1 deleted")
        .ok();
    assert_eq!(listed(world), "draft two");
    assert!(entries(world, "--all").len() > 10);

    let state = "git fsck --strict; git for-each-ref; git status -suno";
    let before = world.sh(state).ok();
    let restore = trash(world, "restore --run last");
    restore.exits(1).says("two: not restored");
    assert_eq!(world.read("draft"), "untracked");
    assert_eq!(world.sh(state).ok(), before);
}

#[test]
fn what_git_tidies_away_stays_out_of_a_restore() {
    kit::sealed_as_both(|world| tidy_up_and_restore(world, "{}"));
}

#[test]
fn so_it_does_in_a_watched_workspace() {
    kit::sealed_as_both(with_fuse(|world| {
        tidy_up_and_restore(world, "{watch: true}")
    }));
}

#[test]
fn it_comes_back_with_a_repository_that_was_then_deleted() {
    kit::sealed(|world| {
        clone_with_history(world, "checkout");
        let state = "cd checkout; git for-each-ref; git log --all -p; git status -s";
        let before = world.sh(state).ok();
        let script = format!("(cd checkout && {HOUSEKEEPING}) && rm -rf checkout");
        world.sandboxed([], &script).ok();
        trash(world, "restore checkout").ok();
        assert_eq!(world.sh(state).ok(), before);
    });
}

#[test]
fn an_editors_saves_leave_one_entry_with_the_first_version() {
    kit::sealed(|world| {
        world.sh("echo old | tee by-sed by-vi").ok();
        let script = "sed -i s/old/new/ by-sed && sed -i s/new/newer/ by-sed && vi -es -u NONE \
                      -c 'set nocp writebackup backupcopy=no' -c s/old/new/ -c w -c wq by-vi";
        world.sandboxed([], script).ok();
        assert_eq!(world.sh("cat by-sed by-vi").ok(), "newer\nnew");
        assert_eq!(listed(world), "by-sed by-vi");
        trash(world, "restore . --overwrite").ok();
        assert_eq!(world.sh("cat *").ok(), "old\nold");
    });
}

#[test]
fn npm_reinstalls_without_a_trace() {
    kit::sealed(|world| {
        world.write("lib/package.json", r#"{"name": "lib", "version": "1.0.0"}"#);
        let manifest = r#"{"dependencies": {"lib": "file:lib-1.0.0.tgz"}}"#;
        world.write("package.json", manifest);
        let install = "npm --offline --no-audit --no-fund";
        let first = format!("tar -czf lib-1.0.0.tgz lib && {install} install");
        world.sh(&first).ok();
        world.sandboxed([], &format!("{install} ci")).ok();
        assert!(world.path("node_modules/lib/package.json").exists());
        assert!(!world.state.join("trash").exists());
    });
}

#[test]
fn cargo_rebuilds_and_cleans_without_a_trace() {
    kit::sealed(|world| {
        let manifest = "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'\n";
        world.write("app/Cargo.toml", manifest);
        world.write("app/src/lib.rs", "");
        let sysroot = Command::new("rustc").arg("--print=sysroot").output();
        let sysroot = String::from_utf8(sysroot.unwrap().stdout).unwrap();
        let toolchain = world.share(sysroot.trim(), "rust");
        let build = format!(
            "cd app; PATH={}/bin:$PATH; cargo build",
            toolchain.display()
        );
        world.sh(&build).ok();
        let script = format!("touch app/src/lib.rs; {build} && cargo clean");
        world.sandboxed([], &script).ok();
        assert!(!world.path("app/target").exists());
        assert_eq!(listed(world), "");
    });
}

#[test]
fn runs_that_only_used_git_do_not_hide_the_last_delete() {
    kit::sealed(|world| {
        clone_with_history(world, ".");
        world.sandboxed([], "rm README").ok();
        world.sandboxed([], "git commit -qam third").ok();
        assert_eq!(entries(world, "--runs --all").len(), 1);
        world.sandboxed([], "git gc -q").ok();
        assert_eq!(entries(world, "--runs --all").len(), 2);
        trash(world, "restore --run last").ok();
        assert_eq!(world.read("README"), "welcome\n");
    });
}

#[test]
fn without_namespaces_git_works_and_what_is_moved_out_is_kept() {
    kit::sealed(|world| {
        clone_with_history(world, ".");
        world.sh("touch draft").ok();
        let script = format!(
            "git config user.name Other && {HOUSEKEEPING} \
             && mv draft $TMPDIR/moved && rm $TMPDIR/moved"
        );
        let run = world.on(kit::Host::Docker, ["run", "--", "sh", "-c", &script]);
        run.ok();
        assert_eq!(listed(world), "draft two");
    });
}

#[test]
fn a_repository_that_git_clean_removes_comes_back_with_its_history() {
    kit::sealed(|world| {
        world
            .sh(
                "git init -q; git init -q sub; cd sub; head -c 600000 /dev/urandom >a; git add a; \
                  git -c user.name=t -c user.email=t commit -qm a; rm a",
            )
            .ok();
        let policy = world.policy("filesystem: {trash: {max_size: 1100KiB}}");
        world
            .sandboxed(["--policy", &policy], "git -C . clean -ffdq; test ! -e sub")
            .ok();
        world.egressd(["trash", "restore", "sub"]).ok();
        assert_eq!(world.sh("git -C sub show HEAD:a | wc -c").ok(), "600000");
    });
}
