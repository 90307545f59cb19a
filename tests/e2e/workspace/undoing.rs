//! `diff` and `undo`.

use super::{BRANCHES, Place, on_both_backends};
use crate::kit::{self, Signal};
use crate::watch::with_fuse;

const TREE: &str = "find . -path ./.git -prune -o -printf '%p %y %m %l\\n' | sort; \
    find . -path ./.git -prune -o -type f -exec cksum {} + | sort";

fn every_kind_of_change_is_undone_and_redone(place: Place, run: impl Fn(&str) -> kit::Output) {
    place.host(
        "mkdir -p d/e gone && for n in a b c d/e/f gone/g mode linked; do echo $n > $n; done \
        && ln linked twin && ln -s a link && head -c 3000000 /dev/urandom | tee big > moved-big",
    );
    let before = place.host(TREE);
    let script = ": > a && echo more >> b && sed -i s/c/x/ c && mv d renamed && echo new > renamed/e/f \
        && rm -r gone && chmod 700 mode && echo x > twin && ln -sf b link && truncate -s 5 big \
        && mv moved-big elsewhere && mkdir -p new/deep && echo new > new/deep/file && mkfifo pipe";
    run(script)
        .says("11 changed, 3 deleted; see egressd diff")
        .ok();
    let after = place.host(TREE);

    place
        .egressd("undo --dry-run")
        .says("removed    new/deep/file")
        .ok();
    assert_eq!(place.host(TREE), after);
    let undo = place.egressd("undo");
    assert_eq!((undo.exits(0).code, place.host(TREE)), (0, before));
    place
        .egressd("undo")
        .says("nothing is left to take back")
        .ok();
    place.host(undo.stderr.split_once("to bring them back: ").unwrap().1);
    assert_eq!(place.host(TREE), after);
}

#[test]
fn every_kind_of_change_can_be_undone_and_the_undo_too() {
    on_both_backends(|place| {
        every_kind_of_change_is_undone_and_redone(place, |script| place.inside(script).run())
    });
}

#[test]
fn so_it_can_in_a_watched_workspace() {
    kit::sealed(with_fuse(|world| {
        let (place, policy) = (
            Place::new(world, "--backend=auto"),
            world.policy("filesystem: {watch: true}"),
        );
        every_kind_of_change_is_undone_and_redone(place, |script| {
            world.sandboxed(["--policy", &policy], script).run()
        });
    }));
}

#[test]
fn what_the_user_made_and_saved_during_the_run_comes_back() {
    on_both_backends(|place| {
        place.host(BRANCHES);
        let agent = place.agent();
        place.host("echo mine > mine.py && echo saved > README.md");
        agent.does("echo agent > README.md; git reset -q --hard; git clean -qfd");
        agent.ends().says("1 changed, 1 deleted").ok();
        assert_eq!(place.host("cat README.md; git status -s"), "welcome");
        place.egressd("undo").ok();
        assert_eq!(place.host("cat mine.py README.md"), "mine\nsaved");
    });
}

#[test]
fn the_trash_has_the_users_text_of_an_overwritten_file() {
    on_both_backends(|place| {
        place.host(&format!("{BRANCHES} && echo unsaved > README.md"));
        place
            .inside("echo agent > README.md; git reset -q --hard")
            .ok();
        place.egressd("trash list").says("overwritten").ok();
        place.egressd("trash restore README.md --overwrite").ok();
        assert_eq!(place.world.read("README.md"), "unsaved\n");
    });
}

#[test]
fn the_patch_has_the_agents_changes_alone_and_git_can_apply_it() {
    on_both_backends(|place| {
        place.host("seq 30 | tee shared users 'odd name' > gone; cp -a . ~/copy");
        let agent = place.agent();
        agent.does("sed -i s/^2$/agent/ shared; rm gone; printf x >> 'odd name'; echo é > é; chmod +x users; ln -s a b; sleep 0.2");
        place.host("cp -a . ~/agents; echo user | tee -a shared users own");
        agent.ends().ok();
        let patch = place.egressd("diff").ok();
        assert!(
            patch.contains("+agent") && !patch.contains("+user"),
            "{patch}"
        );
        place.host("egressd diff > ~/patch && cd ~/copy && git apply ~/patch && diff -r --no-dereference . ~/agents && test -x users");
        place
            .egressd("diff --stat shared")
            .says("+1 -1  shared")
            .ok();
        assert_eq!(
            place.egressd("diff --json gone").json_lines()[0]["change"],
            "deleted"
        );

        let undo = place.egressd("undo");
        undo.exits(1).says("shared: conflict");
        assert_eq!(
            place.host("grep -c -e agent -e user shared; cat own; wc -l < gone"),
            "2\nuser\n30"
        );
    });
}

#[test]
fn a_patch_cannot_send_commands_to_the_terminal() {
    kit::sealed(|world| {
        world.sandboxed([], r"printf 'a\033[2Jb\tc\n' > file").ok();
        assert!(world.egressd(["diff"]).ok().contains("+a\x1b[2Jb\tc"));
        let shown = world.sh("script -qc 'egressd diff' /dev/null").ok();
        assert!(
            shown.contains("[2Jb\tc") && !shown.contains('\x1b'),
            "{shown:?}"
        );
    });
}

#[test]
fn paths_and_times_choose_what_is_taken_back_while_the_run_goes_on() {
    on_both_backends(|place| {
        place.host("echo 0 | tee a b");
        let agent = place.agent();
        agent.does("echo 1 | tee a b notes");
        let between = place.host("sleep 0.01; date -u +%FT%T.%6NZ");
        agent.does("echo 2 | tee a b; rm notes");
        place
            .egressd(&format!("undo --since {between} a notes"))
            .ok();
        assert_eq!(agent.does("cat a b notes"), "1\n2\n1");
        place.egressd("undo b").ok();
        agent.does("echo 3 > b");
        agent.ends().ok();
        place.inside("echo 4 > a").ok();
        place.egressd("undo --since 1h").ok();
        assert_eq!(place.host("ls; cat a b"), "a\nb\n0\n0");
    });
}

#[test]
fn an_agents_settings_come_back_and_its_records_are_left_alone() {
    on_both_backends(|place| {
        let world = place.world;
        world.write("~/.claude/CLAUDE.md", "dear");
        world.write("~/.claude/.credentials.json", "expired");
        let script = "cd ~/.claude; rm CLAUDE.md; mkdir projects; echo 1 > projects/a.jsonl; echo fresh > .credentials.json";
        let run = world
            .sandboxed([place.flag, "--use", "claude-code"], script)
            .run();
        run.says("0 changed, 1 deleted").ok();
        place.egressd("undo").ok();
        assert_eq!(
            place.host("cd ~/.claude; cat CLAUDE.md .credentials.json projects/*"),
            "dearfresh\n1"
        );
        place
            .egressd("trash restore --overwrite ../.claude/.credentials.json")
            .ok();
        assert_eq!(world.read("~/.claude/.credentials.json"), "expired");
    });
}

#[test]
fn commits_stay_and_the_way_back_is_named() {
    on_both_backends(|place| {
        place.host(BRANCHES);
        let state = "git rev-parse HEAD f; git branch --show-current; git status -s";
        let before = place.host(state);
        place
            .inside("git checkout -q f && echo x >> README.md && git commit -qam work")
            .ok();
        let undo = place.egressd("undo");
        assert_eq!(place.host("git log -1 --format=%s"), "work");
        place.host(
            undo.exits(0)
                .stderr
                .split_once("to move those back too: ")
                .unwrap()
                .1,
        );
        assert_eq!(place.host(state), before);
    });
}

#[test]
fn a_repository_that_was_made_or_deleted_goes_or_comes_whole() {
    on_both_backends(|place| {
        place.host(BRANCHES);
        let history = place.host("git log --all -p");
        place
            .inside("git clone -q . copy && git gc -q --prune=now && rm -rf .git")
            .ok();
        place.egressd("undo").ok();
        assert_eq!(
            place.host("git fsck --strict && git log --all -p && git status -s"),
            history
        );
    });
}

#[test]
fn a_file_that_was_open_when_egressd_was_killed_is_still_the_runs() {
    on_both_backends(|place| {
        place.host("echo mine | tee open later");
        let agent = place.agent();
        agent.does("exec 3> open 4> later 5> new; echo agent >&3; echo agent >&4");
        agent.0.signal(Signal::KILL);
        agent.0.wait();
        // Longer than a run can have written after its last sign of life.
        place.host("sleep 0.6; echo user > later");
        place.egressd("undo").exits(1).says("later: conflict");
        assert_eq!(place.host("ls; cat open later"), "later\nopen\nmine\nuser");
    });
}

#[test]
fn an_overwrite_that_does_not_fit_in_the_trash_is_refused() {
    kit::sealed(|world| {
        world.write("large", vec![1; 2 << 20]);
        let policy = world.policy("filesystem: {trash: {max_size: 1MiB}}");
        let run = world.sandboxed(["--policy", &policy], ": > large").run();
        run.fails_with("No space left").says("the trash is full");
        assert_eq!(world.sh("wc -c < large").ok(), "2097152");
    });
}

#[test]
fn dropped_branches_tags_and_stashes_are_named_with_their_way_back() {
    on_both_backends(|place| {
        place.host(&format!(
            "{BRANCHES} && git tag v1 && git gc -q && for n in 1 2; do echo $n > other; git stash -q; done"
        ));
        let refs = "git show-ref; git stash list --format=%H";
        let before = place.host(refs);
        place.inside("echo kept > earlier").ok();
        assert_eq!(place.inside("git gc -q").run().exits(0).stderr, "");
        let script = "git branch -qD f && git tag -d v1 && git stash clear";
        place.inside(script).run().says("dropped 4 refs").ok();
        let undo = place.egressd("undo");
        place.host(undo.stderr.split_once("back too: ").unwrap().1);
        assert_eq!(place.host(refs), before);
        assert_eq!(place.host("cat earlier"), "kept");
    });
}

#[test]
fn no_command_is_named_that_would_drop_a_later_commit() {
    on_both_backends(|place| {
        place.host(BRANCHES);
        place.inside("echo x > other && git commit -qam run").ok();
        place.host("git commit -q --allow-empty -m mine");
        let undo = place.egressd("undo");
        undo.says("git reflog refs/heads/main").ok();
        assert!(!undo.stderr.contains("update-ref"), "{}", undo.stderr);
    });
}

#[test]
fn a_worktree_or_submodule_goes_or_comes_whole() {
    on_both_backends(|place| {
        place.host(&format!(
            "git init -q ~/lib && git -C ~/lib commit -q --allow-empty -m one && {BRANCHES} \
             && git -c protocol.file.allow=always submodule -q add ~/lib lib && git commit -qm lib \
             && git worktree add -q --detach old"
        ));
        let state = "git worktree list; git submodule status; git -C old status -sb; ls -A . lib";
        let before = place.host(state);
        for script in [
            "git worktree add -q --detach new",
            "git worktree remove old",
            "git submodule -q deinit lib",
        ] {
            place.inside(script).ok();
            assert_ne!(place.host(&format!("{state}; true")), before);
            place.egressd("undo").ok();
            assert_eq!(place.host(state), before, "{script}");
        }
    });
}

#[test]
fn a_look_at_a_new_repository_does_not_keep_it() {
    on_both_backends(|place| {
        place
            .inside("git init -q && echo a > a && git add a && git commit -qm a")
            .ok();
        place.host("touch -d 2020-01-01 a && git status");
        place.egressd("undo").ok();
        assert_eq!(place.host("ls -A"), "");
    });
}

#[test]
fn a_moved_file_comes_back_though_a_later_run_has_deleted_it() {
    on_both_backends(|place| {
        place.host("head -c 3000000 /dev/urandom > big");
        let before = place.host(TREE);
        place.inside("mv big moved").ok();
        let mover = place.egressd("diff --json").json_lines()[0]["run"].clone();
        place.inside("rm moved").ok();
        place.egressd("undo").ok();
        let undo = format!("undo --run {}", mover.as_str().unwrap());
        place.egressd(&undo).ok();
        assert_eq!(place.host(TREE), before);
    });
}

#[test]
fn build_output_modes_and_nameless_files_are_no_obstacle() {
    on_both_backends(|place| {
        place.host(&format!(
            "{BRANCHES} && mkdir -p app/a/node_modules/x && echo 1 | tee app/a/f app/a/node_modules/x/f"
        ));
        let state = format!("{TREE}; stat -c %a .git .git/HEAD");
        let before = place.host(&state);
        let nameless = super::python(
            "f = os.open(\".\", os.O_TMPFILE | os.O_WRONLY)\n\
             assert c.linkat(-100, b\"/proc/self/fd/%d\" % f, -100, b\"new\", 0x400) == 0\nos.write(f, b\"x\")",
        );
        for script in [
            "mv app other-app",
            "echo 2 > app/a/f && chmod 0 app/a app",
            "chmod 700 .git .git/HEAD",
            &nameless,
        ] {
            place.inside(script).ok();
            place.egressd("undo").ok();
            assert_eq!(place.host(&state), before, "{script}");
        }
        place
            .egressd("undo nosuch")
            .fails_with("no run has changed");
    });
}
