//! Exit statuses, signals, privileges, and the end of everything with the supervisor.

use std::fs::File;

use super::python;
use crate::kit::{self, Signal, World};

#[test]
fn exit_statuses_pass_through() {
    kit::sealed_as_both(|world| {
        for (script, code) in [
            ("true", 0),
            ("exit 42", 42),
            ("kill -TERM $$", 143),
            ("kill -KILL $$", 137),
        ] {
            assert_eq!(world.sandboxed([], script).run().exits(code).stderr, "");
        }
        world
            .egressd(["run", "--", "no-such-program"])
            .run()
            .exits(127)
            .says("not found");
        world.write("data", "");
        world
            .egressd(["run", "./data"])
            .run()
            .exits(126)
            .says("Permission denied");
        world.egressd(["run"]).run().exits(125);
        world
            .egressd(["run", "--alow", "x", "--", "true"])
            .run()
            .exits(125);
        world
            .egressd(["run", "--policy", "missing.yaml", "--", "touch", "ran"])
            .run()
            .exits(125);
        assert!(!world.path("ran").exists());
    });
}

#[test]
fn signals_reach_the_command() {
    kit::sealed_as_both(|world| {
        for (signal, name) in [
            (Signal::TERM, "TERM"),
            (Signal::INT, "INT"),
            (Signal::HUP, "HUP"),
            (Signal::USR1, "USR1"),
        ] {
            let script = format!(
                "exec {}",
                python(&format!(
                    "import signal, sys, time; signal.signal(signal.SIG{name}, lambda *_: sys.exit(7)); print(\"up\", flush=True); time.sleep(60)"
                ))
            );
            let command = world.sandboxed([], &script).spawn();
            command.wait_for_stdout("up");
            command.signal(signal);
            command.wait().exits(7);
        }
    });
}

/// Whether some process still holds the lock that `HOLD` takes.
fn is_held(world: &World) -> bool {
    File::open(world.path("lock")).unwrap().try_lock().is_err()
}

const HOLD: &str = "exec 9>lock; flock 9; setsid sh -c 'trap \"\" TERM HUP; sleep 100' >/dev/null 2>&1 & exec 9>&-; echo up; read line";

#[test]
fn nothing_outlives_the_command_or_a_killed_supervisor() {
    kit::sealed_as_both(|world| {
        let command = world.sandboxed([], HOLD).spawn();
        command.wait_for_stdout("up");
        assert!(is_held(world));
        command.send("\n");
        command.wait().ok();
        assert!(!is_held(world));

        let command = world.sandboxed([], HOLD).spawn();
        command.wait_for_stdout("up");
        assert!(is_held(world));
        command.signal(Signal::KILL);
        kit::wait_until("the daemon has died", || !is_held(world));
        world.sandboxed([], "true").ok();
    });
}

#[test]
fn the_command_has_no_privilege_and_sees_only_its_own() {
    kit::sealed_as_both(|world| {
        let status = world
            .sandboxed(
                [],
                "grep -E '^(Cap|NoNewPrivs|Seccomp:|SigBlk)' /proc/self/status | cut -f2 | xargs",
            )
            .ok();
        assert_eq!(status, format!("{}1 2", "0000000000000000 ".repeat(6)));
        assert_eq!(
            world.sandboxed([], "id -un; echo /proc/[0-9]*").ok(),
            format!("{}\n/proc/1 /proc/2", world.user.name())
        );
        let namespaces = "readlink /proc/self/ns/user /proc/self/ns/mnt /proc/self/ns/pid /proc/self/ns/ipc /proc/self/ns/net";
        // In one shell, since the kernel gives an ended namespace's number to the next.
        let both = format!("{namespaces}; echo; egressd run -- {namespaces}");
        let both = world.sh(&both).ok();
        let (outside, inside) = both.split_once("\n\n").unwrap();
        assert_eq!(
            inside
                .lines()
                .filter(|line| !outside.contains(line))
                .count(),
            5
        );
    });
}

#[test]
fn root_cannot_change_the_kernels_settings() {
    kit::sealed_as_root(|world| {
        // This one belongs to the network namespace, so trying it is harmless.
        let change = "echo 64 > /proc/sys/net/ipv4/ip_default_ttl";
        world.sh(change).ok();
        world
            .sandboxed([], change)
            .run()
            .fails_with("Read-only file system");
        assert_eq!(
            world
                .sandboxed(
                    [],
                    "find /proc/sys /sys/kernel -type f -writable 2>/dev/null | wc -l"
                )
                .ok(),
            "0"
        );
    });
}

#[test]
fn no_descriptor_is_inherited_by_accident() {
    kit::sealed_as_both(|world| {
        let list = |wrapper| {
            world
                .sh(&format!("{wrapper} ls /proc/self/fd 7</etc/passwd | xargs"))
                .ok()
        };
        assert!(list("").split(' ').any(|number| number == "7"));
        assert_eq!(list("egressd run --"), "0 1 2 3");
        world
            .sh("egressd run -- true < ~")
            .run()
            .exits(125)
            .says("standard input is a folder");
    });
}

#[test]
fn refused_system_calls_fail_without_killing() {
    kit::sealed(|world| {
        // With no arguments io_uring_setup does nothing, and says that they are wrong.
        let ring = python(
            "import ctypes; c = ctypes.CDLL(None, use_errno=True); c.syscall(425, 0, 0); print(ctypes.get_errno())",
        );
        assert_ne!(world.sh(&ring).ok(), "38");
        assert_eq!(world.sandboxed([], &ring).ok(), "38");

        world.write("~/.ssh/id", "planted");
        let mount = "unshare -Urm --propagation unchanged mount -t tmpfs none ~/.ssh";
        world.sh(mount).ok();
        world
            .sandboxed([], mount)
            .run()
            .fails_with("permission denied");
        world.sandboxed([], "unshare -Un true").ok();
    });
}

#[test]
fn threads_and_children_start_without_the_call_that_could_leave_a_cgroup() {
    kit::sealed(|world| {
        // With no arguments clone3 does nothing, and says that they are wrong.
        let script = python(
            "import ctypes, os, threading; c = ctypes.CDLL(None, use_errno=True); c.syscall(435, 0, 0); \
             print(ctypes.get_errno(), flush=True); \
             spawn = lambda: os.waitpid(os.posix_spawnp(\"echo\", [\"echo\", \"ran\"], os.environ), 0); \
             threading.Thread(target=spawn).start()",
        );
        assert_eq!(world.sh(&script).ok(), "22\nran");
        for backend in ["namespaces", "landlock"] {
            let run = world.sandboxed(["--backend", backend], &script);
            assert_eq!(run.ok(), "38\nran");
        }
    });
}
