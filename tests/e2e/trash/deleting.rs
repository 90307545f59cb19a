//! What goes to the trash, and that the program cannot tell.

use serde_json::{Value, json};

use super::{entries, listed, mount_workspace_apart, python, trash, under};
use crate::kit::{self, World};

#[test]
fn a_deleted_file_is_kept_reported_audited_and_restored() {
    kit::sealed_as_both(|world| {
        world.write("notes.txt", "dear");
        let summary = world.path("~/summary.json");
        let flags = ["--summary", summary.to_str().unwrap()];
        let run = world.sandboxed(flags, "rm notes.txt && ls -A").run();
        assert_eq!(run.says("0 changed, 1 deleted; see egressd diff").ok(), "");
        let summary: Value = serde_json::from_str(&world.read(summary)).unwrap();
        let counts = json!({"files": 1, "folders": 0, "bytes": 4, "not_kept": 0, "changed": 0, "deleted": 1});
        assert_eq!(summary["trash"], counts);

        let event = world.audit_event(|event| event["rule"] == "trash");
        assert_eq!(event["kind"], "file");
        assert_eq!(event["target"], "/srv/home/project/notes.txt");
        assert_eq!(entries(world, "")[0]["run"], summary["run"]);
        assert_eq!(event["run"], summary["run"]);

        trash(world, "restore --run last")
            .says("restored 1 file")
            .ok();
        assert_eq!(world.read("notes.txt"), "dear");
        trash(world, "list").says("the trash is empty").ok();
    });
}

#[test]
fn it_is_off_in_ci_and_on_request_and_makes_nothing_until_it_is_needed() {
    kit::sealed(|world| {
        world.sh("touch a b c d").ok();
        let own_files = "touch new && mv new newer && rm newer && mkdir x && rmdir x";
        assert_eq!(world.sandboxed([], own_files).run().exits(0).stderr, "");
        world.sandboxed([], "rm a").env("CI", "true").ok();
        under(world, "{trash: false}", "rm b").ok();
        assert_eq!(world.sh("ls ~/.local/state/egressd/trash").ok(), "");
        under(world, "{trash: true}", "rm c").env("CI", "1").ok();
        world.sandboxed([], "rm d").env("CI", "false").ok();
        assert_eq!(listed(world), "c d");
    });
}

#[test]
fn every_call_and_every_way_to_name_a_file_is_seen() {
    kit::sealed_as_both(|world| {
        let names = "absolute by_fd by_link by_proc dots exchanged plain replaced replaced_at \
                     replaced_at2 sealed threaded";
        let setup = format!("mkdir -p d/sub d/empty d/empty_at; cd d; touch {names} stays");
        world.sh(&setup).ok();
        let program = python(
            r#"c = ctypes.CDLL(None, use_errno=True)
def new():
    open("new", "w").close()
    return "new"
d = os.open("d", os.O_RDONLY)
os.unlink("d/plain")
os.unlink(os.getcwd() + "/d/absolute")
os.unlink("by_fd", dir_fd=d)
os.symlink(os.getcwd() + "/d", "/tmp/way")
os.unlink("/tmp/way/by_link")
os.unlink(f"/proc/self/fd/{d}/by_proc")
os.unlink("d/sub/..//./dots")
os.rmdir("d/empty/")
os.rmdir("empty_at", dir_fd=d)
os.rename(new(), "d/replaced")
os.rename(new(), "replaced_at", dst_dir_fd=d)
assert c.renameat2(-100, new().encode(), d, b"replaced_at2", 0) == 0
assert c.renameat2(-100, new().encode(), d, b"stays", 1) < 0 and ctypes.get_errno() == errno.EEXIST
assert c.renameat2(-100, b"new", d, b"exchanged", 2) == 0
os.unlink("new")
t = threading.Thread(target=os.unlink, args=["d/threaded"]); t.start(); t.join()
assert c.prctl(4, 0) == 0 # not dumpable
os.unlink("sealed", dir_fd=d)"#,
        );
        world.sandboxed([], &program).ok();
        let mut expected: Vec<_> = (names.split_whitespace().chain(["empty", "empty_at"]))
            .map(|name| format!("d/{name}"))
            .collect();
        expected.sort();
        assert_eq!(listed(world), expected.join(" "));
        assert_eq!(entries(world, "d/replaced")[0]["cause"], "replaced");
    });
}

/// Prints the outcome of calls that all fail.
const FAILING_CALLS: &str = r#"def attempt(call, *names):
    try: call(*names); print("done", names)
    except OSError as error: print(errno.errorcode[error.errno], names)
for name in ["full", "empty", "file/", "file/x", "missing", "", ".", "shut/file", "x" * 300, "loop/x"]:
    attempt(os.unlink, name)
for name in ["full", "file", "link", "link/", "empty/.", "..", "shut/empty"]:
    attempt(os.rmdir, name)
for names in [("file", "empty"), ("empty", "file"), ("empty", "full"), ("missing", "file"),
              ("file", "shut/file"), ("full", "full/empty"), ("file", "full/file/")]:
    attempt(os.rename, *names)
attempt(os.rename, "file", "twin")"#;

#[test]
fn a_failing_call_gets_its_ordinary_error_and_keeps_nothing() {
    kit::sealed(|world| {
        let setup = "mkdir -p empty full/empty shut/empty && touch file full/file shut/file \
                     && ln file twin && ln -s empty link && ln -s loop loop && chmod 555 shut";
        world.sh(setup).ok();
        let program = python(FAILING_CALLS);
        let run = world.sandboxed([], &program).run();
        assert_eq!(run.ok(), world.sh(&program).ok());
        run.says("EISDIR").says("ENOTEMPTY").says("EACCES");
        assert_eq!((&*run.stderr, &*listed(world)), ("", ""));
        assert!((world.audit_log().iter()).all(|event| event["rule"] != "trash"));
        assert_eq!(world.sh("stat -c %h shut/file").ok(), "1");
    });
}

#[test]
fn other_users_files_are_kept_or_refused_but_never_lost() {
    kit::sealed_as_both(|world| {
        // An ordinary user who runs the tests has no second user to own anything.
        if !world.has_real_root() {
            return;
        }
        let setup = "mkdir -m 1777 sticky && echo x | tee sticky/theirs readable private \
                     && chmod 600 private && chown -R 77:77 sticky readable private";
        let root = world.cmd_as(kit::User::Root, "sh");
        root.args(["-c", setup]).ok();
        let sticky = world.sandboxed([], "rm -f sticky/theirs").run();
        sticky.fails_with("Operation not permitted");
        assert!(!sticky.stderr.contains("trash"), "{sticky:?}");
        world.sandboxed([], "rm -f readable").ok();
        let private = world.sandboxed([], "rm -f private").run();
        assert!(listed(world).contains("readable"));
        if private.code != 0 {
            private.says("could not be put in the trash");
        } else {
            trash(world, "restore private").ok();
        }
        assert_eq!(world.read("private"), "x\n");
    });
}

#[test]
fn a_file_that_was_written_or_moved_first_goes_back_to_where_it_began() {
    kit::sealed(|world| {
        world
            .sh("mkdir -p src/deep; echo 1 | tee a b c src/deep/d e")
            .ok();
        let script = "echo 2 >> a && rm a && mv b b2 && mv b2 b3 && rm b3 \
                      && mkdir node_modules && mv c node_modules && rm -r node_modules \
                      && mv src old && rm -r old && mv e later && rm later";
        world.sandboxed([], script).ok();
        assert_eq!(listed(world), "a b c e src src/deep src/deep/d");
        assert_eq!(entries(world, "b")[0]["moved_to"], "b3");
        trash(world, "restore later").ok();
        trash(world, "restore --run last").ok();
        assert_eq!(world.sh("ls").ok(), "a\nb\nc\nlater\nsrc");
        assert_eq!(world.sh("cat a src/deep/d").ok(), "1\n1");
    });
}

fn write_through_other_names(world: &World) -> Vec<Value> {
    world.sh("echo old | tee open linked; ln linked twin").ok();
    let script = "exec 3<open 4>>open; rm open linked; echo more >&4; : > twin; cat <&3";
    assert_eq!(world.sandboxed([], script).ok(), "old\nmore");
    entries(world, "")
}

#[test]
fn open_descriptors_keep_working_and_no_later_write_reaches_what_is_kept() {
    let check = |world: &World| {
        let entries = write_through_other_names(world);
        assert!(entries.len() == 3 && entries.iter().all(|entry| entry["changed"] == false));
        trash(world, "restore open linked").ok();
        assert_eq!(world.sh("cat open linked").ok(), "old\nold");
    };
    kit::sealed(check);
    kit::sealed(|world| {
        mount_workspace_apart(world);
        check(world);
    });
}

#[test]
fn build_output_is_not_kept_unless_the_policy_says_so() {
    let tree = "mkdir -p node_modules/x target app/target src/target dist lib/dist \
                && touch node_modules/x/i.js target/a app/target/CACHEDIR.TAG app/target/b \
                src/target/mod.rs dist/a lib/dist/a main.o main.c";
    let delete = "rm app/target/CACHEDIR.TAG; find . -type f -delete";
    kit::sealed(|world| {
        world.sh(tree).ok();
        world.sandboxed([], delete).ok();
        assert_eq!(listed(world), "dist/a lib/dist/a main.c src/target/mod.rs");
        trash(world, "purge").ok();

        world.sh(tree).ok();
        let policy = "{trash: {exclude: [./dist/, '**/*.rs'], keep: [node_modules]}}";
        under(world, policy, delete).ok();
        assert_eq!(listed(world), "lib/dist/a main.c node_modules/x/i.js");
    });
}

#[test]
fn many_processes_can_delete_at_once() {
    kit::sealed(|world| {
        world
            .sh("mkdir d; cd d; for n in $(seq 400); do echo $n > $n; done")
            .ok();
        let before = super::snapshot(world, "d");
        // Each of the four goes for every file.
        let script = "for n in 1 2 3 4; do rm -f d/* & done; wait; rmdir d";
        world.sandboxed([], script).ok();
        assert_eq!(entries(world, "").len(), 401);
        trash(world, "restore d").ok();
        assert_eq!(super::snapshot(world, "d"), before);
    });
}
