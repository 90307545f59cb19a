//! The stored form: old releases' files, a killed run, damage, and overlayfs.

use std::io::Write;

use rustix::mount::{MountFlags, mount};

use super::{entries, listed, mode, trash};
use crate::kit::{self, Signal};

#[test]
fn the_first_format_can_still_be_restored() {
    kit::sealed(|world| {
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/trash/v1");
        world.share(fixture, "fixture");
        world.mkdir(&world.state);
        world
            .sh("cp -r /srv/fixture ~/.local/state/egressd/trash")
            .ok();
        let expected = ".git/index d d/50%\u{fffd} d/empty d/link d/notes.txt";
        let all = entries(world, "--all");
        let paths = all.iter().map(|entry| entry["path"].as_str().unwrap());
        assert_eq!(paths.collect::<Vec<_>>().join(" "), expected);
        assert_eq!(all[0]["noise"], "git");
        assert_eq!(all[5]["moved_to"], "renamed");

        trash(world, "restore --run 5ee0").ok();
        assert_eq!(world.sh("cat d/link d/50*").ok(), "dear\nodd");
        assert_eq!(mode(world, "d/empty"), 0o750);
        assert_eq!(world.sh("stat -c %Y d; ls -A").ok(), "981158400\nd");
    });
}

#[test]
fn the_second_format_can_still_be_undone_and_accepted() {
    kit::sealed(|world| {
        world.share(
            concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/trash/v2"),
            "fixture",
        );
        world.mkdir(&world.state);
        let left = "cp -r /srv/fixture/* ~/.local/state/egressd && echo agent > edited && echo new > created";
        world.sh(left).ok();
        world.egressd(["accept"]).ok();
        world.egressd(["undo", "--run", "5ee1"]).ok();
        assert_eq!(
            world.sh("ls; cat edited d/deleted .envrc").ok(),
            "d\nedited\nmine\ndear\nheld"
        );
    });
}

#[test]
fn a_killed_run_loses_nothing() {
    kit::sealed(|world| {
        world
            .sh("mkdir d; cd d; for n in $(seq 2000); do echo $n > $n; done")
            .ok();
        let content = "cat d/* | sha256sum; find d -type f -links 1 | wc -l";
        let before = world.sh(content).ok();
        let script = "rm d/1; echo begun; rm d/*; read line";
        let run = world.sandboxed([], script).spawn();
        run.wait_for_stdout("begun");
        kit::wait_until("it is under way", || !world.path("d/1100").exists());
        run.signal(Signal::KILL);
        run.wait();
        assert_eq!(entries(world, "--runs")[0]["live"], false);
        trash(world, "restore --run last").ok();
        assert_eq!(world.sh(content).ok(), before);
    });
}

#[test]
fn runs_share_the_store_and_can_be_restored_from_while_they_last() {
    kit::sealed(|world| {
        world.sh("echo x | tee a b").ok();
        let script = "rm a; echo deleted; read line; rm a";
        let first = world.sandboxed([], script).spawn();
        first.wait_for_stdout("deleted");
        world.audit_event(|event| event["rule"] == "trash");
        world.sandboxed([], "rm b").ok();
        assert_eq!(entries(world, "--runs")[0]["live"], true);
        trash(world, "restore a").ok();
        first.send("\n");
        first.wait().ok();
        trash(world, "restore a b").ok();
        assert_eq!(world.sh("cat a b").ok(), "x\nx");
    });
}

#[test]
fn a_damaged_or_later_journal_costs_only_itself() {
    kit::sealed(|world| {
        world.sh("touch a b").ok();
        world.sandboxed([], "rm a b").ok();
        let store = world.state.join("trash");
        let journal = store.read_dir().unwrap().next().unwrap().unwrap().path();
        let journal = journal.join("journal");
        let text = world.read(&journal);
        let escaping = text.lines().last().unwrap().replace("\"b\"", "\"../b\"");
        let mut file = std::fs::File::options().append(true).open(journal).unwrap();
        write!(file, "\n{escaping}\n{{\"number\":3,\"pa").unwrap();
        world.write(store.join("later.0.0/journal"), r#"{"version":3}"#);
        world.write(store.join("broken.0.0/journal"), "\0\0\0");

        let list = trash(world, "list");
        list.says("1 damaged record").says("a later release").ok();
        trash(world, "restore a").ok();
        assert_eq!(listed(world), "b");
        trash(world, "purge").ok();
        assert_eq!(
            world.sh("ls ~/.local/state/egressd/trash").ok(),
            "later.0.0"
        );
    });
}

#[test]
fn on_overlayfs_the_runs_own_files_are_told_from_the_users() {
    kit::sealed(|world| {
        for name in ["plain", "edited", "d/inner"] {
            world.write(format!("~/lower/{name}"), "old\n");
        }
        for folder in ["~/upper", "~/work"] {
            world.mkdir(folder);
        }
        let layers =
            c"lowerdir=/srv/home/lower,upperdir=/srv/home/upper,workdir=/srv/home/work,userxattr";
        let flags = MountFlags::empty();
        if let Err(error) = mount("overlay", &world.workspace, "overlay", flags, layers) {
            return kit::skip(&format!("overlayfs cannot be mounted: {error}"));
        }
        let script = "echo new >> edited; touch own; rm -r plain edited own d";
        let run = world.sandboxed([], script).run();
        run.says("0 changed, 3 deleted").ok();
        assert_eq!(listed(world), "d d/inner edited plain");
        world.egressd(["undo"]).ok();
        assert_eq!(
            world.sh("cat edited d/inner; ls").ok(),
            "old\nold\nd\nedited\nplain"
        );
    });
}
