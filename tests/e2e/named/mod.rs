//! Runs with a name: `ps`, `exec`, `attach`, `port` and `stop`.

mod terminal;

use crate::kit::{self, Cmd, World};

/// A detached run named `n`, which is stopped with this value.
struct Detached<'w>(&'w World);

impl<'w> Detached<'w> {
    fn start<'a>(world: &'w World, flags: impl IntoIterator<Item = &'a str>, script: &str) -> Self {
        let flags = ["--name", "n", "--detach"].into_iter().chain(flags);
        world
            .sandboxed(flags, script)
            .run()
            .says("egressd attach n")
            .ok();
        Self(world)
    }

    fn exec(&self, script: &str) -> Cmd {
        self.0.egressd(["exec", "n", "--", "sh", "-c", script])
    }
}

impl Drop for Detached<'_> {
    fn drop(&mut self) {
        self.0.egressd(["stop", "n", "--grace", "0s"]).run();
    }
}

#[test]
fn exec_shares_the_runs_sandbox_and_its_policy() {
    for flag in [
        "--backend=namespaces",
        "--backend=landlock",
        "--landlock-abi=2",
    ] {
        kit::sealed(move |world| {
            let _origins = ["example.com", "example.org"].map(|name| world.https(name));
            world.write("sub/leak", format!("ghp_{}\n", kit::random_text(36)));
            let script = "echo note > ${TMPDIR:-/tmp}/note; touch ready; exec sleep 600";
            let run = Detached::start(world, [flag, "--allow", "example.com"], script);
            kit::wait_until("it is ready", || world.path("ready").exists());
            let listed = world.egressd(["ps", "--json"]).run().json_lines();
            assert_eq!(
                (&listed[0]["name"], &listed[0]["detached"]),
                (&"n".into(), &true.into())
            );
            world.egressd(["ps"]).run().says("sleep 600").ok();
            world
                .sandboxed(["--name", "n"], "true")
                .run()
                .exits(125)
                .says("running already");

            let script = "cat ${TMPDIR:-/tmp}/note; curl -s https://example.com; echo; curl -s https://example.org || echo refused";
            assert_eq!(
                run.exec(script).ok(),
                "note\nhello from example.com\nrefused"
            );
            assert!(
                run.exec("cat leak")
                    .cwd(world.path("sub"))
                    .ok()
                    .starts_with("[REDACTED:")
            );
            let streams = run
                .exec("cat; echo error >&2; sleep 600 & exit 7")
                .stdin("typed")
                .run();
            assert_eq!(
                (streams.code, &*streams.stdout, &*streams.stderr),
                (7, "typed", "error\n")
            );
            let ordered = "egressd exec n -- sh -c 'for i in 1 2 3; do echo $i; echo $i >&2; done' 2>&1 | tr -d '\\n'";
            assert_eq!(world.sh(ordered).ok(), "112233");
            assert_eq!(world.sh("egressd exec n -- yes | head -1").ok(), "y");
            world
                .egressd(["exec", "n", "no-such-program"])
                .run()
                .exits(127);
            let waiting = run
                .exec("trap 'exit 9' TERM; echo waiting; sleep 600 & wait")
                .spawn();
            waiting.wait_for_stdout("waiting");
            waiting.signal(kit::Signal::TERM);
            waiting.wait().exits(9);

            world
                .egressd(["stop", "n"])
                .run()
                .says("example.org")
                .says("1 changed")
                .ok();
            assert_eq!(world.egressd(["ps", "--json"]).ok(), "");
            run.exec("true").run().exits(125).says("no run named n");
            world
                .egressd(["attach", "n"])
                .run()
                .exits(143)
                .says("example.org");
            world.egressd(["audit", "verify"]).ok();
        });
    }
}

#[test]
fn a_run_that_cannot_start_says_why_and_one_that_ignores_stop_is_killed() {
    kit::sealed(|world| {
        let detached = |rest: &[&str]| {
            world
                .egressd(["run", "--name", "n", "--detach"])
                .args(rest)
                .run()
        };
        detached(&["no-such-program"])
            .exits(127)
            .says("no-such-program");
        detached(&["--use", "no-such-preset", "true"])
            .exits(125)
            .says("no-such-preset");
        world
            .egressd(["run", "--name", "../n", "true"])
            .run()
            .exits(125);
        let _run = Detached::start(world, [], "trap '' TERM; touch ready; sleep 600");
        kit::wait_until("it is ready", || world.path("ready").exists());
        world.egressd(["stop", "n", "--grace", "100ms"]).ok();
        world.egressd(["attach", "n"]).run().exits(137);
    });
}

#[test]
fn a_run_in_the_foreground_takes_commands_too_and_ends_them_with_its_own() {
    kit::sealed(|world| {
        let run = world
            .sandboxed(["--name", "n"], "echo started; read line; echo $line")
            .spawn();
        run.wait_for_stdout("started");
        let guest = world
            .egressd(["exec", "n", "--", "sh", "-c", "echo beside; sleep 600"])
            .spawn();
        guest.wait_for_stdout("beside");
        world
            .egressd(["attach", "n"])
            .run()
            .fails_with("terminal of its own");
        run.send("typed\n");
        assert_eq!(run.wait().ok(), "started\ntyped");
        guest.wait().exits(137);
    });
}

#[test]
fn ports_open_both_ways_while_it_runs() {
    for flag in ["--backend=namespaces", "--backend=landlock"] {
        kit::sealed(move |world| {
            let _origin = world.origin("127.0.0.1").port(5000).start();
            world.write("index.html", "inside");
            let run = Detached::start(world, [flag], "exec python3 -m http.server 8000");
            let (inward, outward) = (
                "curl -sf 127.0.0.1:9000",
                "curl -sf localhost:5000 && curl -sf 127.0.0.1:5000",
            );
            kit::wait_until("it serves", || {
                run.exec("curl -s localhost:8000").run().code == 0
            });
            assert!(world.sh(inward).run().code != 0 && run.exec(outward).run().code != 0);
            world
                .egressd(["port", "n", "--publish", "9000:8000", "--host-port", "5000"])
                .ok();
            assert_eq!(world.sh(inward).ok(), "inside");
            run.exec(outward).ok();
            world
                .egressd(["port", "n", "--publish", "9000:8000"])
                .run()
                .fails_with("port 9000");
        });
    }
}

#[test]
fn no_sandbox_reaches_a_named_run() {
    for flag in ["--backend=namespaces", "--backend=landlock"] {
        kit::sealed(move |world| {
            let run = Detached::start(world, [flag], "exec sleep 600");
            let state = world.state.display();
            let script = format!(
                "egressd --state {state} exec n touch reached; egressd --state {state} ps 2>&-; for s in sock tty; do \
                 socat -u /dev/null UNIX:{state}/named/n.$s 2>&- && echo connected; done; true"
            );
            assert_eq!(run.exec(&script).ok(), "");
            // This one has no rule that hides the other's state folder.
            let stranger = [flag, "--state", "/srv/home/other"];
            assert_eq!(world.sandboxed(stranger, &script).ok(), "");
            assert!(!world.path("reached").exists());
            assert_eq!(world.sh(&script).ok().matches("connected").count(), 2);
            assert!(world.path("reached").exists());
        });
    }
}

#[test]
fn as_a_shell_it_can_keep_one_sandbox() {
    kit::sealed(|world| {
        let _run = Detached(world);
        let shell = |script: &str| world.egressd(["-c", script]).env("EGRESSD_NAME", "n");
        let first: Vec<_> = (0..3)
            .map(|n| shell(&format!("echo {n} >> /tmp/note")).spawn())
            .collect();
        first.into_iter().for_each(|it| _ = it.wait().ok());
        shell("sleep 7005 &").ok();
        let later = shell(
            "sort /tmp/note; pgrep -cx sleep; echo $STAGE $API_TOKEN; test $HTTPS_PROXY != x",
        );
        let later = later
            .env("STAGE", "later")
            .env("API_TOKEN", kit::random_text(30))
            .env("HTTPS_PROXY", "x")
            .run();
        assert_eq!((&*later.ok(), &*later.stderr), ("0\n1\n2\n1\nlater", ""));
        shell("true")
            .cwd(world.mkdir("~/another"))
            .run()
            .exits(125)
            .says("workspace");
    });
}

#[test]
fn a_kept_sandbox_behaves_as_each_commands_own_would() {
    kit::sealed(|world| {
        let _run = Detached(world);
        let host = |script: &str| world.sh(script).env("EGRESSD_NAME", "n").run();
        // The run keeps neither its first caller's lock, nor its variables.
        host("FIRST=1 flock ~/lock egressd -c true && flock -n ~/lock true").ok();
        assert_eq!(
            host("umask 077; egressd -c 'echo $FIRST; umask'")
                .ok()
                .trim(),
            "0077"
        );
        assert_eq!(
            host("seq 3 | while read n; do egressd -c \"echo $n\"; done").ok(),
            "1\n2\n3"
        );
        host("egressd -c 'touch ~/outside'").fails_with("--write");
        host("egressd -c 'curl -s https://example.com'").fails_with("--allow example.com");
        assert_eq!(host("egressd -c false").stderr, "");
        host("mkdir ~/b; EGRESSD_WORKSPACE=~/b egressd -c true")
            .exits(125)
            .says("another workspace");
        host("touch ~/p; EGRESSD_POLICY=~/p egressd -c true")
            .exits(125)
            .says("another policy");

        host(r#"egressd -c '(trap "sleep 0.2; touch saved; exit" TERM; touch ready; sleep 600 & wait) &'"#).ok();
        kit::wait_until("it is ready", || world.path("ready").exists());
        world.egressd(["stop", "n", "--grace", "10m"]).ok();
        assert!(world.path("saved").exists());
    });
}
