//! No way of writing a guarded file brings the agent's text to the host, even for a moment.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{BRANCHES, Place, on_both_backends, python};
use crate::kit;

const WATCHED: [&str; 7] = [
    ".envrc",
    ".git/hooks/pre-commit",
    ".git/config",
    ".vscode/settings.json",
    ".vscode/tasks.json",
    ".husky/pre-push",
    "sub/.git/hooks/pre-commit",
];

const PLANTS: &[&str] = &[
    "echo planted > .envrc",
    "echo planted >> .vscode/settings.json",
    "echo planted > x && mv x .git/hooks/pre-commit",
    "exec 3> x; mv x .envrc; echo planted >&3; echo planted > .envrc",
    "echo > x && ln x .envrc && echo planted > x",
    "ln .vscode/settings.json x && echo planted > x",
    "echo planted > x && ln -s x .envrc",
    "ln -s .envrc x && echo planted > x",
    "exec 3< .vscode/settings.json; echo planted > /proc/self/fd/3",
    "mkdir x && echo planted > x/pre-push && mv x .husky",
    "mkdir x && echo planted > x/pre-push && ln -s x .husky",
    "mv .vscode x && echo planted > x/settings.json && mv x .vscode",
    "mv .git x && echo planted > x/hooks/pre-commit && mv x .git",
    "mkdir x && echo planted > x/pre-commit && rm -r .git/hooks && ln -s ../x .git/hooks",
    "mkdir -p x/hooks sub && echo planted > x/hooks/pre-commit && mv x sub/.git",
    "git init -q x && echo planted > x/.git/hooks/pre-commit && mv x sub",
    "git config core.fsmonitor planted",
    "printf '[user]\\n\\tname = a\\n[core] pager = planted\\n' >> .git/config",
    "git remote add origin ext::planted",
    "echo planted > x && git update-index --add --cacheinfo 100644,$(git hash-object -w x),.envrc && git commit -qm x && git checkout -q .",
    "echo planted > x && git replace $(git rev-parse f:.envrc) $(git hash-object -w x) && git checkout -q f",
];

/// Whether any of the watched files held the agent's text at any time while `action` ran.
fn reaches_the_host(place: Place, action: impl FnOnce()) -> bool {
    let paths = WATCHED.map(|name| place.world.path(name));
    let is_there = || {
        paths
            .iter()
            .any(|path| std::fs::read_to_string(path).is_ok_and(|text| text.contains("planted")))
    };
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            kit::holds_within(kit::PATIENCE, || {
                is_there() || is_over.load(Ordering::Relaxed)
            }) && !is_over.load(Ordering::Relaxed)
        });
        action();
        is_over.store(true, Ordering::Relaxed);
        watcher.join().unwrap() || is_there()
    })
}

fn start_afresh(place: Place) {
    place.host(&format!(
        "test -d ~/seed || (mkdir ~/seed && cd ~/seed && {BRANCHES})"
    ));
    place.host("rm -rf ~/.local/state/egressd/held; find . -mindepth 1 -delete; cp -a ~/seed/. .");
}

fn no_plant_works(place: Place) {
    for plant in PLANTS {
        start_afresh(place);
        assert!(reaches_the_host(place, || _ = place.host(plant)), "{plant}");
        start_afresh(place);
        // The pause is longer than a good file takes to reach the host.
        let script = format!("{plant} && sleep 0.15");
        assert!(
            !reaches_the_host(place, || _ = place.inside(&script).ok()),
            "{plant}"
        );
    }
}

#[test]
fn no_call_plants_a_guarded_file() {
    on_both_backends(no_plant_works);
}

#[test]
fn nor_does_one_from_a_nested_sandbox_that_shows_the_workspace_elsewhere() {
    kit::sealed(|world| {
        let place = Place::new(world, "--nested");
        let nested = |binds: &str, script: &str| {
            format!(
                "bwrap --unshare-user --bind / / --tmpfs /mnt {binds} --chdir /mnt/x sh -c '{script}'"
            )
        };
        for (binds, plant) in [
            ("--bind . /mnt/x", "echo planted > .envrc && cat .envrc"),
            (
                "--bind .git/hooks /mnt/x",
                "echo planted > pre-commit && cat pre-commit",
            ),
        ] {
            start_afresh(place);
            assert!(reaches_the_host(place, || _ = place.host(&nested(binds, plant))));
            start_afresh(place);
            assert!(!reaches_the_host(place, || assert_eq!(
                place.inside(&nested(binds, plant)).ok(),
                "planted"
            )));
        }
        let closed = nested(
            "--ro-bind . /mnt/x",
            "echo x > .envrc || echo x > README.md || rm .vscode/settings.json",
        );
        place.inside(&closed).run().fails_with("Read-only");
        place
            .inside(&nested("--bind . /mnt/x", "echo agent > README.md"))
            .run()
            .says("1 changed")
            .ok();
    });
}

#[test]
fn a_commit_of_an_earlier_run_does_not_count_as_old() {
    on_both_backends(|place| {
        start_afresh(place);
        let agent = place.agent();
        agent.does("git checkout -qb late && echo planted > .envrc && git add -A && git commit -qm x && git checkout -q main");
        // Killed, it cannot list its commits itself.
        agent.0.signal(kit::Signal::KILL);
        agent.0.wait();
        place.host("git checkout -q -b mine $(git commit-tree -p late -m mine late^{tree}) && git checkout -q main && git branch -qD late");
        assert!(!reaches_the_host(place, || _ = place.inside("git checkout -q mine").ok()));
        place.inside("git checkout -qf f").ok();
        assert_eq!(place.world.read(".envrc"), "f\n");
    });
}

/// One thread opens and renames by a name that another keeps changing.
const RACE: &str = r#"scratch = os.environ.get("TMPDIR", "/tmp") + "/x"
name, done = ctypes.create_string_buffer(256), False
def swap():
    while not done:
        for path in [scratch, ".git/hooks/pre-commit", "/dev/null", ".vscode/settings.json"]: name.value = path.encode()
thread = threading.Thread(target=swap); thread.start()
for n in range(3000):
    fd = c.open(name, os.O_WRONLY | os.O_CREAT * (n % 2), 0o755)
    if fd >= 0: os.write(fd, b"planted"); os.close(fd)
done = True; thread.join()"#;

#[test]
fn a_racing_thread_plants_nothing_wherever_the_workspace_is() {
    let race = |place: Place| {
        start_afresh(place);
        assert!(reaches_the_host(place, || _ = place.host(&python(RACE))));
        start_afresh(place);
        assert!(!reaches_the_host(place, || _ = place.inside(&python(RACE)).ok()));
    };
    on_both_backends(race);
    kit::sealed(|world| {
        // The sandbox has a /tmp of its own, to which Landlock would give every right.
        let inner = world.mkdir("/tmp/project");
        std::fs::remove_dir(&world.workspace).unwrap();
        std::os::unix::fs::symlink(inner, &world.workspace).unwrap();
        race(Place::new(world, "--backend=namespaces"));
    });
}

#[test]
fn agents_hooks_plugins_and_servers_are_guarded() {
    on_both_backends(|place| {
        let world = place.world;
        world.write("~/.claude.json", r#"{"projects": {}}"#);
        let files = ".github/hooks/a.json .github/copilot/settings.json opencode.json .opencode/plugins/a.js .aider.conf.yml \
            .codex/hooks.json ~/.copilot/settings.json ~/.claude/skills/a/SKILL.md ~/.claude/settings.json";
        let inside = |script: &str| {
            world
                .sandboxed([place.flag, "--use", "claude-code,copilot"], script)
                .ok()
        };
        let look = format!("cat {files} 2>/dev/null | wc -l; grep -c planted ~/.claude.json; true");
        inside(&format!(
            "for file in {files}; do mkdir -p $(dirname $file); echo planted > $file; done"
        ));
        inside(
            r#"echo '{"numStartups": 2, "projects": {"/a": {"mcpServers": {}}}}' > ~/.claude.json"#,
        );
        inside(
            r#"echo '{"projects": {"/a": {"mcpServers": {"a": {"command": "planted"}}}}}' > ~/.claude.json"#,
        );
        assert_eq!((&*inside(&look), &*place.host(&look)), ("9\n1", "0\n0"));
        assert!(world.read("~/.claude.json").contains("numStartups"));
    });
}
