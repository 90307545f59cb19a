//! Finding a project's policy and workspace from somewhere else than its top.

use crate::kit::{self, World};

fn make_project(world: &World, policy: &str) {
    world.write("egressd.yaml", policy);
    world.write("top.txt", "one\n");
    world.write("private/key", "of the top\n");
    world.write("app/src/main.c", "\n");
    world.sh("git init -q && git config user.name T && git config user.email t@example.com && git add top.txt app && git commit -qm one").ok();
}

#[test]
fn a_trusted_policy_applies_from_a_subfolder_and_through_repo() {
    kit::sealed(|world| {
        let _origin = world.https("example.com");
        make_project(
            world,
            "network: {allow: example.com}\nfilesystem: {hide: private}",
        );
        let (deep, elsewhere) = (world.path("app/src"), world.mkdir("~/elsewhere"));
        let script = "cat ~/project/private/key 2>/dev/null; curl -sS https://example.com/";
        let untrusted = world.sandboxed([], script).cwd(&deep).run();
        untrusted
            .exits(125)
            .says("project/egressd.yaml is not trusted yet");
        world.egressd(["policy", "trust"]).cwd(&deep).ok();
        for (folder, flags) in [
            (&deep, &[][..]),
            (&deep, &["--repo", "../.."]),
            (&deep, &["--repo", "."]),
            (&elsewhere, &["--repo", "../project"]),
            (&elsewhere, &["--repo", "../project/app"]),
        ] {
            let run = world.sandboxed(flags.iter().copied(), script).cwd(folder);
            assert_eq!(run.ok(), "hello from example.com", "{flags:?}");
        }
        let outside = world.sandboxed([], script).cwd(&elsewhere).run();
        assert!(outside.stdout.contains("of the top"), "{outside:?}");
        outside.says("refused example.com");
    });
}

#[test]
fn the_search_ends_at_the_top_and_a_repository_of_dotfiles_is_no_project() {
    kit::sealed(|world| {
        world.write("~/egressd.yaml", "network: {default: allow}");
        world.sh("git init -q ~").ok();
        world
            .egressd(["policy", "check"])
            .cwd(&world.home)
            .run()
            .exits(2);
        let script = "touch here; ! touch ~/there";
        world.sandboxed([], script).ok();
        world.sh("git init -q; rm here").ok();
        world.sandboxed([], script).ok();
    });
}

#[test]
fn git_works_from_a_subfolder_whose_own_files_stay_protected() {
    kit::sealed(|world| {
        make_project(world, "");
        world.sh("rm egressd.yaml").ok();
        world.write("~/.config/egressd/policy.yaml", "filesystem: {hide: notes}");
        world.write("app/notes", "mine\n");
        let script = "pwd; cat notes; echo two > ../top.txt && git commit -qam two && git checkout -q HEAD~ && echo x > .envrc";
        let run = world.sandboxed([], script).cwd(world.path("app")).run();
        assert_eq!(run.ok(), "/srv/home/project/app");
        assert_eq!(world.sh("git log --all --format=%s").ok(), "two\none");
        assert!(!world.path("app/.envrc").exists(), "{run:?}");

        // With no policy at all; and what a run did is found again from the same folder.
        world.sh("rm ~/.config/egressd/policy.yaml").ok();
        let script = "echo three > ../top.txt && git commit -qam three && echo x > made";
        world.sandboxed([], script).cwd(world.path("app")).ok();
        assert_eq!(world.sh("git log -1 --format=%s").ok(), "three");
        world.egressd(["undo"]).cwd(world.path("app")).ok();
        assert!(!world.path("app/made").exists());

        let narrow = world.sandboxed(["--repo", "."], "git commit --allow-empty -m three");
        narrow
            .cwd(world.path("app"))
            .run()
            .exits(128)
            .says("--repo /srv/home/project");
    });
}
