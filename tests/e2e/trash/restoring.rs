//! `egressd trash list`, `restore` and `purge`.

use super::{entries, listed, mode, mount_workspace_apart, snapshot, trash};
use crate::kit::{self, World};

fn delete_and_restore_a_checkout(world: &World) {
    let remote = world.git_remote();
    let setup = format!(
        "git clone -q --no-hardlinks {remote} checkout && cd checkout \
         && mkdir -p src/deep empty/inner private build && echo a > src/deep/a && echo b > build/b \
         && ln src/deep/a hard && ln -s src/deep/a soft && ln -s nowhere dangling && mkfifo pipe \
         && truncate -s 64M sparse && echo end >> sparse && head -c 3M /dev/urandom > large \
         && printf '#!/bin/sh' > tool && chmod 751 tool && chmod 700 private && chmod 2775 src \
         && git add src build tool soft && git commit -qm second \
         && touch -h -d 2001-02-03 src/deep/a soft empty src"
    );
    world.sh(&setup).ok();
    let before = snapshot(world, "checkout");
    world.sandboxed([], "rm -rf checkout").ok();
    assert!(!world.path("checkout").exists());
    trash(world, "restore checkout").ok();
    assert_eq!(snapshot(world, "checkout"), before);
    world.sh("git -C checkout fsck --strict").ok();
    assert_eq!(world.sh("du -m checkout/sparse | cut -f1").ok(), "1");
    assert_eq!(world.sh("ls -A ~/.local/state/egressd/trash").ok(), "");
}

#[test]
fn rm_rf_of_a_git_checkout_is_restored_to_an_identical_tree() {
    kit::sealed_as_both(delete_and_restore_a_checkout);
}

#[test]
fn so_it_is_when_the_workspace_is_on_another_file_system() {
    kit::sealed_as_both(|world| {
        mount_workspace_apart(world);
        delete_and_restore_a_checkout(world);
    });
}

#[test]
fn a_workspace_that_is_itself_the_checkout_is_restored_too() {
    kit::sealed(|world| {
        let remote = world.git_remote();
        world.sh(&format!("git clone -q {remote} .")).ok();
        let content = "find . -type f -exec sha256sum {} + | sort; find . -printf '%p %m\n' | sort";
        let before = world.sh(content).ok();
        world.sandboxed([], "rm -rf .git README").ok();
        world.sh("git status").run().fails_with("not a git repo");
        trash(world, "restore .").ok();
        assert_eq!(world.sh(content).ok(), before);
    });
}

#[test]
fn nothing_is_overwritten_unasked_and_an_overwrite_can_be_undone() {
    kit::sealed_as_both(|world| {
        world.sh("echo old | tee edited gone").ok();
        world
            .sandboxed([], "sed -i s/old/new/ edited; rm gone")
            .ok();
        let restore = trash(world, "restore --run last");
        restore
            .exits(1)
            .says("edited: not restored")
            .says("--overwrite");
        assert_eq!(world.sh("cat edited gone").ok(), "new\nold");

        trash(world, "restore edited --overwrite").ok();
        assert_eq!(world.read("edited"), "old\n");
        assert_eq!(entries(world, "")[0]["cause"], "displaced");
        trash(world, "restore edited --force").ok();
        assert_eq!(world.read("edited"), "new\n");
        trash(world, "restore edited --to ~").exits(2);
    });
}

#[test]
fn a_path_comes_from_the_latest_run_and_any_part_can_be_chosen() {
    kit::sealed(|world| {
        world
            .sh("mkdir -m 750 d; touch d/stale d/a d/b d/c dd")
            .ok();
        world.sandboxed([], "rm d/stale").ok();
        world.sandboxed([], "rm -r d dd").ok();
        let runs = entries(world, "--runs");
        assert_eq!([&runs[0]["files"], &runs[1]["files"]], [1, 4]);

        let from_elsewhere = world.egressd(["trash", "restore", "project/x/../d/a"]);
        from_elsewhere.cwd(&world.home).ok();
        assert_eq!(mode(world, "d"), 0o750);
        trash(world, "restore d/b --to ../copy").ok();
        assert!(world.path("~/copy/d/b").exists());
        trash(world, "restore d")
            .says("earlier runs hold more")
            .ok();
        assert_eq!(world.sh("ls d").ok(), "a\nc");
        assert_eq!(listed(world), "d/stale dd");

        let first = &runs[0]["run"].as_str().unwrap()[..10];
        let restored = trash(world, &format!("restore --json --run {first}")).json_lines();
        assert_eq!(restored[0]["outcome"], "restored");
        assert_eq!(listed(world), "dd");
    });
}

#[test]
fn a_purge_takes_only_what_its_filters_choose() {
    kit::sealed(|world| {
        world.sh("mkdir d; touch a b d/c e").ok();
        world.sandboxed([], "rm -r a b d").ok();
        world.sandboxed([], "rm e").ok();
        assert_eq!(trash(world, "purge --dry-run d").ok(), "d\nd/c");
        trash(world, "purge --older-than 1h").says("purged 0 files");
        assert_eq!(entries(world, "--since 1h").len(), 5);
        assert_eq!(trash(world, "purge --json d").json_lines().len(), 2);
        trash(world, "purge --run last").ok();
        assert_eq!(listed(world), "a b");
        trash(world, "purge").says("purged 2 files").ok();
        assert_eq!(world.sh("ls -A ~/.local/state/egressd/trash").ok(), "");
    });
}

#[test]
fn bad_arguments_are_explained_and_change_nothing() {
    kit::sealed(|world| {
        trash(world, "list").says("the trash is empty").ok();
        assert!(!world.state.exists());
        world.write("a", "");
        world.sandboxed([], "rm a").ok();
        for (arguments, reason) in [
            ("restore", "say what to restore"),
            ("restore a missing", "nothing of \"missing\""),
            ("restore --run nope", "no run \"nope\""),
            ("purge --run nope", "no run \"nope\""),
            ("purge --run=", "a value is required"),
            ("purge ", "a value is required"),
            ("purge --until soon", "give an age"),
            ("restore a --to /proc/none", "cannot restore to"),
        ] {
            trash(world, arguments).exits(2).says(reason);
        }
        assert_eq!(listed(world), "a");
    });
}

#[test]
fn odd_names_stay_text_and_come_back_as_they_were() {
    kit::sealed(|world| {
        let setup = r#"touch -- $'two\nlines' $'\e[2Jwiped' $'bad\xff%41' "it's" -rf '$(x) y'"#;
        world.cmd("bash").args(["-c", setup]).ok();
        let names = "ls -Ab";
        let before = world.sh(names).ok();
        world.sandboxed([], "rm ./*").ok();

        let list = trash(world, "list").ok();
        assert_eq!(list.lines().count(), 6);
        assert!(!list.contains('\u{1b}'));
        let raw = (entries(world, "").into_iter()).find_map(|entry| entry.get("path_hex").cloned());
        assert_eq!(raw.unwrap(), "626164ff253431");
        // Each name is printed as a word for the shell.
        for line in list.lines() {
            let restore = format!(
                "egressd trash restore {}",
                line.split_once(" B  ").unwrap().1
            );
            world.cmd("bash").args(["-c", &restore]).ok();
        }
        assert_eq!(world.sh(names).ok(), before);
    });
}
