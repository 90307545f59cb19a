//! Real programs work in a watched workspace, beside a host that changes it too.

use std::fs;

use super::{DENIED, under, watched, with_fuse};
use crate::kit;

#[test]
fn git_works_and_finds_its_index_up_to_date() {
    kit::sealed_as_both(with_fuse(|world| {
        let remote = world.git_remote();
        let script = format!(
            "stat -f -c %T . && git init -q && git pull -q {} main 2>&1",
            world.share(&remote, "home/remote.git").display()
        );
        let first = watched(world, &script).run();
        assert_eq!(
            (first.ok().starts_with("fuse"), &*first.complaints()),
            (true, "")
        );
        let script = "git checkout -qb topic && mkdir -p a/b && echo 1 > a/b/c && git add . && git commit -qm one \
            && git mv a z && git commit -qm two && git checkout -q main && git merge -q topic && git gc -q \
            && git config user.name Inside && git fsck && git status --short";
        let second = under(world, "watch: true, trash: false", script).run();
        assert_eq!((&*second.ok(), &*second.stderr), ("", ""));
        assert_eq!(
            world.sh("git config user.name && cat z/b/c").ok(),
            "Inside\n1"
        );
        // It compares inode numbers, owners and times, and reads no content.
        world.sh("git update-index --refresh").ok();
        watched(world, "git diff-files --quiet").ok();
    }));
}

#[test]
fn a_program_is_built_and_run() {
    kit::sealed(with_fuse(|world| {
        world.write(
            "main.c",
            "#include <stdio.h>\nint main(void) { puts(\"built\"); }\n",
        );
        let script =
            "make -s main && ./main && sed -i s/built/again/ main.c && make -sB main && ./main";
        assert_eq!(watched(world, script).ok(), "built\nagain");
        assert_eq!(world.sh("./main").ok(), "again");
    }));
}

#[test]
fn mappings_locks_sqlite_and_attributes_work() {
    kit::sealed_as_both(with_fuse(|world| {
        world.write("calls.py", include_str!("clients/file_calls.py"));
        watched(world, "python3 calls.py").ok();
        let mapped = fs::read(world.path("mapped")).unwrap();
        assert_eq!(
            (&mapped[..6], &mapped[500_000..500_005]),
            (&b"parent"[..], &b"child"[..])
        );
    }));
}

#[test]
fn a_tree_is_copied_with_its_modes_links_and_times() {
    kit::sealed_as_both(with_fuse(|world| {
        let script = "umask 0 && mkdir -p a/sub && head -c 3000000 /dev/urandom > a/big && ln a/big a/twin \
            && ln -s ../big a/sub/link && mkfifo a/pipe && touch 'a/line\nbreak' \"a/$(printf '\\377')\" \
            && chmod 400 a/big && cp -a a b && mv b c && cmp c/sub/link a/twin && (echo through > c/pipe & cat c/pipe)";
        assert_eq!(watched(world, script).ok(), "through");
        let list = |folder| {
            world
                .sh(&format!(
                    "cd {folder} && find . ! -type p -printf '%p %m %n %l %T@\\n' | sort | od -c"
                ))
                .ok()
        };
        assert_eq!(list("a"), list("c"));
        assert_eq!(world.sh("stat -c %a c/sub c/twin").ok(), "777\n400");
    }));
}

#[test]
fn a_large_folder_needs_few_descriptors() {
    kit::sealed(with_fuse(|world| {
        world
            .sh("mkdir many && cd many && seq 20000 | xargs touch")
            .ok();
        let policy = world.policy("filesystem: {watch: true}");
        let script = "ls -l many | wc -l; python3 -c \"[open(f\\\"many/{n}\\\") for n in range(1, 200)]\" 2>&1 | tail -1; rm -r many";
        let run =
            world
                .cmd("prlimit")
                .args(["--nofile=400", "egressd", "run", "--policy", &policy]);
        let output = run.args(["--", "sh", "-c", script]).ok();
        assert!(output.starts_with("20001\nOSError: [Errno 23]"), "{output}");
        assert!(!world.path("many").exists());
    }));
}

#[test]
fn what_the_host_changes_is_seen() {
    kit::sealed(with_fuse(|world| {
        for name in ["grown", "replaced", "deleted", "folder/file"] {
            world.write(name, "old\n");
        }
        let script = "cat grown replaced deleted folder/file; test -e new; echo ready; read _; \
            cat grown replaced; cat deleted folder/file 2>&1 | grep -c 'No such'; echo mine >> new; cat new; \
            until test -e moved/file; do sleep 0.1; done";
        let run = watched(world, script).spawn();
        run.wait_for_stdout("ready");
        let changes = "echo longer > grown && echo other > x && mv x replaced && rm deleted && mv folder moved && echo theirs > new";
        world.sh(changes).ok();
        run.send("\n");
        assert!(
            run.wait()
                .ok()
                .ends_with("ready\nlonger\nother\n2\ntheirs\nmine")
        );
    }));
}

#[test]
fn root_gets_no_rights_through_the_server() {
    kit::sealed_as_root(with_fuse(|world| {
        if !world.has_real_root() {
            return kit::skip("only root can make another user's file");
        }
        world
            .sh("echo private > theirs && chmod 600 theirs && chown 4242 theirs && cat theirs")
            .ok();
        watched(world, "cat theirs").run().fails_with(DENIED);
        watched(world, "chmod 644 theirs")
            .run()
            .fails_with("not permitted");
    }));
}

#[test]
fn a_workspace_in_a_private_or_a_writable_folder_is_watched_too() {
    kit::sealed(with_fuse(|world| {
        let inner = world.mkdir("/tmp/outer/inner");
        let rules = "watch: {deny: kept}";
        under(world, rules, "touch made && touch kept")
            .cwd(&inner)
            .run()
            .fails_with(DENIED);
        assert!(inner.join("made").exists());
        let inner = world.mkdir("~/top/outer/inner");
        let rules = "write: ~/top, watch: {deny: kept}";
        under(world, rules, "mv ~/top/outer ~/top/moved")
            .cwd(&inner)
            .run()
            .fails_with("busy");
        under(world, rules, "touch ~/top/outer/inner/kept")
            .cwd(&inner)
            .run()
            .fails_with(DENIED);
    }));
}

#[test]
fn deletes_reach_the_trash() {
    kit::sealed_as_both(with_fuse(|world| {
        world.sh("mkdir -p a/b && echo 1 > a/b/c && ln -s c a/b/link && echo 2 > replaced && sleep 0.05").ok();
        let run = watched(world, "rm -r a && echo 3 > new && mv new replaced").run();
        run.exits(0).says("1 changed, 2 deleted");
        world
            .sh("rm replaced && egressd trash restore a && egressd trash restore replaced")
            .ok();
        assert_eq!(world.sh("cat a/b/link replaced").ok(), "1\n2");
    }));
}

#[test]
fn a_change_of_owner_content_or_length_clears_the_setuid_bit() {
    kit::sealed(with_fuse(|world| {
        let script =
            "touch a b c && chmod 6755 a b c && chown $(id -u) a && echo x >> b && truncate -s 1 c";
        let modes = || world.sh("stat -c %a a b c | xargs").ok();
        world.sh(script).ok();
        assert_eq!(modes(), "755 755 755");
        watched(world, script).ok();
        assert_eq!(modes(), "755 755 755");
    }));
}
