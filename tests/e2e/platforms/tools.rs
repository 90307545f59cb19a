//! Everyday tools on the Landlock backend.

use super::contained;
use crate::kit;

#[test]
fn git_clones_commits_and_pushes() {
    kit::sealed_as_both(|world| {
        world.git_origin("git.example");
        world
            .sh("git clone -q https://git.example/project.git .")
            .ok();
        let script = "git switch -qc topic && echo more >> README && git commit -qam second \
            && git push -qu origin topic";
        contained(world, ["--allow", "git.example"], script).ok();
        assert_eq!(world.in_git_remote("show topic:README"), "welcome\nmore");
        assert_eq!(world.sh("git config branch.topic.remote").ok(), "origin");
    });
}

#[test]
fn python_and_node_fetch_over_inspected_https() {
    kit::sealed(|world| {
        world.https("example.com");
        let script = "python3 -c 'from urllib.request import urlopen; \
                print(urlopen(\"https://example.com/\").read().decode().strip())' \
            && node -e 'fetch(\"https://example.com/\").then(r => r.text()).then(console.log)'";
        let fetched = contained(world, ["--allow", "example.com"], script).ok();
        assert_eq!(fetched, "hello from example.com\nhello from example.com");
    });
}

#[test]
fn command_rules_hold() {
    kit::sealed_as_both(|world| {
        let policy = world.policy("commands: {deny: [touch]}");
        let script = "env touch ran";
        let run = contained(world, ["--policy", &policy], script).run();
        run.exits(126).says("refused `touch ran`");
        assert!(!world.path("ran").exists());
        contained(world, [], script).ok();
    });
}

#[test]
fn the_trash_keeps_what_is_deleted_and_takes_nothing_from_outside() {
    kit::sealed_as_both(|world| {
        world.write("draft", "kept");
        world.write("~/notes", "outside");
        let run = contained(world, [], "rm draft && ! rm -f ~/notes").run();
        run.exits(0).says("1 deleted");
        world.egressd(["trash", "restore", "draft"]).ok();
        assert_eq!(world.read("draft") + &world.read("~/notes"), "keptoutside");
    });
}

#[test]
fn multiprocessing_works_once_the_policy_shares_its_folder() {
    kit::sealed(|world| {
        let script = "python3 -c 'import multiprocessing as m; print(m.Pool(2).map(abs, [-1]))'";
        contained(world, [], script)
            .run()
            .fails_with("PermissionError");
        let policy = world.policy("filesystem: {write: [/tmp, /dev/shm]}");
        let script = format!("touch /tmp/a && {script}");
        assert_eq!(contained(world, ["--policy", &policy], &script).ok(), "[1]");
    });
}
