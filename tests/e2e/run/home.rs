//! Starting in the home folder, or above it.

use crate::kit::{self, Host};

const PLANT: &str = "touch ~/.local/bin/git";

#[test]
fn the_home_folder_is_writable_only_when_asked_for() {
    kit::sealed(|world| {
        let planted = world.mkdir("~/.local/bin").join("git");
        for folder in ["/srv/home", "/srv"] {
            let standalone = || world.cmd("sandbox-launch");
            for unasked in [
                world.sandboxed([], PLANT),
                world.sandboxed_on(Host::Docker, [], PLANT),
                world.egressd(["-c", PLANT]),
                standalone().args(["sh", "-c", PLANT]),
            ] {
                unasked.cwd(folder).run().exits(1).says("with --repo");
                assert!(!planted.exists());
            }
            for asked in [
                world.sandboxed(["--repo", folder], PLANT),
                super::under(world, "filesystem: {write: [~/.local/bin]}", PLANT),
                world
                    .egressd(["-c", PLANT])
                    .env("EGRESSD_WORKSPACE", folder),
                standalone().args(["--repo", ".", "sh", "-c", PLANT]),
            ] {
                asked.cwd(folder).ok();
                std::fs::remove_file(&planted).unwrap();
            }
        }
    });
}

#[test]
fn what_writes_nothing_there_still_runs_in_the_home_folder() {
    kit::sealed(|world| {
        let _origin = world.https("example.com");
        world.write("~/notes", "mine\n");
        world.mkdir("~/dotfiles/codex");
        world
            .sh("ln -s dotfiles/codex ~/.codex; git init -q ~")
            .ok();
        let script = "pwd; cat notes; touch /tmp/a .codex/a; curl -sS https://example.com/";
        let flags = ["--allow", "example.com", "--use", "codex"];
        let run = world.sandboxed(flags, script).cwd(&world.home).run();
        assert_eq!(run.ok(), "/srv/home\nmine\nhello from example.com");
        assert_eq!(run.complaints(), "");
    });
}
