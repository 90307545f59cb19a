//! A container's command behaves as that of a plain `run` does, and leaves nothing behind.

use super::{IMAGE, with_engine};
use crate::kit::{self, Signal, Window, random_text};

#[test]
fn statuses_and_limits_are_those_of_run() {
    kit::sealed_as_root(|world| {
        with_engine(world, |engine| {
            let piped = engine.run([], "cat; exit 7").stdin("typed").run();
            assert_eq!(piped.exits(7).stdout, "typed");
            world.write("notes", "kept");
            let judged = engine
                .under("commands: {deny: wget}", "/bin/rm notes; /bin/wget")
                .run();
            judged.says("is denied by rule").says("1 deleted");
            engine.egressd(["run"]).arg("missing").run().exits(127);
            (engine
                .under("limits: {timeout: 200ms, cpu: 50%}", "sleep 50")
                .run())
            .exits(124);
            let many = "for i in $(seq 40); do sleep 30 & done";
            engine.run([], many).ok();
            let limited = engine.under("limits: {pids: 16}", many).run();
            limited.fails_with("fork").says("limits.pids");
            (engine
                .under("limits: {io: 1MiB/s}", "true")
                .run()
                .exits(125))
            .says("io limit");
            (engine
                .under("filesystem: {watch: true}", "true")
                .run()
                .exits(125))
            .says("watch off");
            let absent = world.egressd(["run", "--container", "localhost/absent", "true"]);
            // Stands in for a registry, so that the engine does not try again and again.
            let _registry = world
                .origin("127.0.0.1")
                .answer(|_| kit::Reply::ok("").status(404));
            absent.run().exits(125).says("localhost/absent");
            assert!(engine.is_idle());
            let left = std::fs::read_dir(world.state.join("containers")).unwrap();
            assert_eq!(left.count(), 0);
        });
    });
}

#[test]
fn signals_arrive_and_the_engine_sees_no_secret() {
    kit::sealed_as_both(|world| {
        with_engine(world, |engine| {
            let secret = random_text(30);
            let script = format!(
                "trap 'exit 9' TERM; : {secret}; echo started ${{#API_KEY}}; sleep 50 & wait"
            );
            let start = || {
                let run = engine.under("env: {allow: API_KEY}", &script);
                let run = run.env("API_KEY", &secret).spawn();
                run.wait_for_stdout("started 30");
                run
            };
            let run = start();
            let known = engine.podman("inspect $(podman ps -q)");
            assert!(known.contains("container-launcher") && !known.contains(&secret));
            run.signal(Signal::TERM);
            run.wait().exits(9);
            assert!(engine.is_idle());

            let run = start();
            run.signal(Signal::KILL);
            kit::wait_until("the container is gone", || engine.is_idle());
        });
    });
}

#[test]
fn a_container_gets_a_terminal() {
    kit::sealed_as_root(|world| {
        with_engine(world, |_| {
            let window = Window::open(world);
            world.write(
                "script",
                "echo $(tty) $(stty size); read a; echo got $a; sleep 50",
            );
            window.enter(&format!(
                "egressd run --container {IMAGE} sh script; echo status $?"
            ));
            window.shows("/dev/pts/0 50 200");
            window.enter("keys");
            window.shows("got keys");
            window.press("C-c");
            window.shows("status 130");
        });
    });
}
