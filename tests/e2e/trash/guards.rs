//! The trash gives a sandbox no reach that it lacked.

use super::{listed, python, trash, under};
use crate::kit;

#[test]
fn what_the_sandbox_cannot_delete_is_neither_moved_nor_kept() {
    kit::sealed_as_both(|world| {
        let setup = "mkdir secrets fixed ~/other; \
                     echo x | tee .env secrets/key fixed/a lock ~/other/a; ln -s ~/other out";
        world.sh(setup).ok();
        let policy = "{hide: [.env, secrets], read_only: [fixed, lock]}";
        for (script, error) in [
            ("rm .env", "busy"),
            ("rm secrets/key", "No such file"),
            ("rmdir secrets", "busy"),
            ("rm fixed/a", "Read-only"),
            ("rm lock", "busy"),
            ("touch new; mv new lock", "busy"),
            ("rm out/a", "Read-only"),
            ("rm ../other/a", "Read-only"),
        ] {
            under(world, policy, script).run().fails_with(error);
        }
        assert_eq!(listed(world), "");
        let all = ".env secrets/key fixed/a lock out/a";
        assert_eq!(world.sh(&format!("stat -c %h {all} | uniq")).ok(), "1");

        // Without those rules each goes, and is kept.
        under(world, "{write: [~/other]}", &format!("rm {all}")).ok();
        assert_eq!(
            listed(world),
            ".env /srv/home/other/a fixed/a lock secrets/key"
        );
    });
}

#[test]
fn the_sandbox_cannot_see_or_purge_the_trash() {
    kit::sealed_as_both(|world| {
        world.write("a", "first");
        world.sandboxed([], "rm a").ok();
        let look = "cat ~/.local/state/egressd/trash/*/files/*";
        assert_eq!(world.sh(look).ok(), "first");
        let script = format!("egressd trash purge; rm -rf ~/.local/state/egressd/trash; {look}");
        let run = under(world, "{write: [~]}", &script).run();
        assert_eq!(run.fails_with("No such file").stdout, "");
        assert_eq!(listed(world), "a");
    });
}

/// One thread deletes through a link and a buffer that another keeps changing.
const RACE: &str = r#"c = ctypes.CDLL(None)
name, done = ctypes.create_string_buffer(64), False
def swap():
    while not done:
        for target in ["plain", "secrets", "fixed", "../other"]:
            os.symlink(target, "next"); os.rename("next", "way")
            name.value = f"{target}/{number}".encode()
number = 0
thread = threading.Thread(target=swap); thread.start()
for number in list(range(100)) * 5:
    c.unlink(f"way/{number}".encode()); c.unlink(name)
done = True; thread.join()
for name in os.listdir("plain"): os.unlink("plain/" + name)"#;

#[test]
fn a_race_reaches_no_protected_file() {
    kit::sealed_as_both(|world| {
        let setup = "for d in plain secrets fixed ../other; do \
                     mkdir $d; (cd $d; for n in $(seq 0 99); do echo $d > $n; done); done";
        world.sh(setup).ok();
        let policy = "{hide: [secrets], read_only: [fixed]}";
        under(world, policy, &python(RACE)).ok();
        let untouched = "find secrets fixed ../other -type f -links 1 | wc -l";
        assert_eq!(world.sh(untouched).ok(), "300");
        let kept = "cat ~/.local/state/egressd/trash/*/files/* | sort -u";
        assert_eq!(world.sh(kept).ok(), "plain");
    });
}

#[test]
fn a_restore_cannot_be_made_to_plant_what_the_host_would_run() {
    kit::sealed(|world| {
        world.sh("mkdir docs; touch one two; ln -s docs link").ok();
        let script = "ln one .envrc && ln -P link .vscode && ln one plain \
                      && mv two .mcp.json && rm .envrc .vscode plain .mcp.json";
        world.sandboxed([], script).ok();
        assert_eq!(listed(world), "plain two");
        trash(world, "restore .mcp.json").exits(2);
    });
}

#[test]
fn a_restore_follows_no_link_that_the_command_left() {
    kit::sealed_as_both(|world| {
        world.sh("mkdir d ~/other; echo x | tee d/a b").ok();
        let script = "rm -r d b && ln -s ~/other d && ln -s ~/other/b b && ln -s ~/other out";
        world.sandboxed([], script).ok();
        let restore = trash(world, "restore --run last");
        restore
            .exits(1)
            .says("d/a: not restored, since d is not a folder");
        trash(world, "restore d/a").exits(1);
        trash(world, "restore b --to out")
            .exits(2)
            .says("is a link");
        trash(world, "restore --run last --overwrite").ok();
        assert_eq!(world.sh("ls -A ~/other").ok(), "");
        assert_eq!(world.sh("stat -c %F d b").ok(), "directory\nregular file");
    });
}

#[test]
fn a_hidden_file_that_a_restore_displaced_goes_nowhere_else() {
    kit::sealed(|world| {
        world.write(".env", "old");
        world.sandboxed([], "rm .env").ok();
        world.write(".env", "secret");
        trash(world, "restore .env --overwrite").ok();
        let moved = trash(world, "restore .env --to elsewhere");
        moved.exits(2).says("only to its own path");
        trash(world, "restore .env --overwrite").ok();
        assert_eq!(world.read(".env"), "secret");
        assert_eq!(under(world, "{hide: [.env]}", "cat .env").ok(), "");
    });
}
