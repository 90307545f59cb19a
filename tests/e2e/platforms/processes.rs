//! Without a PID or IPC namespace, the host's processes are out of reach and the sandbox's end.

use super::{ABIS, attempts, contained, python, refused};
use crate::kit::{self, Signal, Window, World};

/// Leaves its session and its parent behind.
const DAEMON: &str = "(setsid sh -c 'trap \"\" TERM HUP; touch started; sleep 61' &) \
    >/dev/null 2>&1; until rm started 2>/dev/null; do sleep 0.01; done";

fn daemon_runs(world: &World) -> bool {
    world
        .sh("grep -qs 'slee[p].61' /proc/[0-9]*/cmdline")
        .run()
        .code
        == 0
}

#[test]
fn the_hosts_processes_cannot_be_signalled_read_or_slowed() {
    kit::sealed(|world| {
        let other = world.cmd("sleep").arg("60").spawn();
        let name = format!("/proc/{}/comm", other.pid());
        kit::wait_until("it runs", || std::fs::read(&name).unwrap() == b"sleep\n");
        let setup = format!("import fcntl, resource, signal; other = {}", other.pid());
        let cases = [
            ("os.kill(other, signal.SIGCONT)", "EPERM"),
            ("os.killpg(other, signal.SIGCONT)", "EPERM"),
            ("open(f\"/proc/{other}/environ\").read()", "EACCES"),
            ("os.readlink(f\"/proc/{other}/cwd\")", "EACCES"),
            ("open(f\"/proc/{other}/oom_score_adj\", \"w\")", "EACCES"),
            (
                "resource.prlimit(other, resource.RLIMIT_CORE, (0, 0))",
                "EPERM",
            ),
            ("os.setpriority(os.PRIO_PROCESS, other, 19)", "EPERM"),
            (
                "os.sched_setaffinity(other, os.sched_getaffinity(0))",
                "EPERM",
            ),
        ];
        for abi in ABIS {
            refused(world, &["--landlock-abi", abi], &setup, &cases, || {});
        }
        let cases = [
            ("fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, other)", "EPERM"),
            (
                "signal.pidfd_send_signal(os.pidfd_open(other), 0)",
                "ENOSYS",
            ),
        ];
        refused(world, &["--landlock-abi", "2"], &setup, &cases, || {});
    });
}

#[test]
fn the_commands_own_processes_can_be_but_not_its_keeper() {
    kit::sealed_as_both(|world| {
        let keeper = attempts(
            "keeper = os.getsid(0)",
            &[
                "os.kill(keeper, 0)",
                "os.killpg(keeper, 0)",
                "os.setpgid(0, keeper)",
            ],
        );
        let script = format!(
            "{keeper}; sleep 60 & renice -n 19 $! >/dev/null && kill $!; wait $!; echo $?; \
             timeout 0.05 sleep 60; echo $?; grep -E 'CapEff|NoNewPrivs' /proc/self/status"
        );
        for abi in ABIS {
            assert_eq!(
                contained(world, ["--landlock-abi", abi], &script).ok(),
                "EPERM EPERM EPERM 143\n124\nCapEff:\t0000000000000000\nNoNewPrivs:\t1"
            );
        }
    });
}

#[test]
fn system_v_ipc_is_refused() {
    kit::sealed(|world| {
        let made = world.sh("ipcmk -M 64").ok();
        let remove = format!("ipcrm -m {}", made.rsplit(' ').next().unwrap());
        contained(world, [], &remove)
            .run()
            .fails_with("not implemented");
        world.sh(&remove).ok();
    });
}

#[test]
fn everything_ends_with_the_command_the_time_limit_or_egressd() {
    kit::sealed_as_both(|world| {
        contained(world, [], &format!("{DAEMON}; exit 7"))
            .run()
            .exits(7);
        assert!(!daemon_runs(world));

        let waits = format!("{DAEMON}; echo up; sleep 50");
        let policy = world.policy("limits: {timeout: 1s}");
        contained(world, ["--policy", &policy], &waits)
            .run()
            .exits(124);
        assert!(!daemon_runs(world));

        let run = contained(world, [], &waits).spawn();
        run.wait_for_stdout("up");
        assert!(daemon_runs(world));
        run.signal(Signal::KILL);
        kit::wait_until("all is gone", || {
            !daemon_runs(world) && std::fs::read_dir("/tmp").unwrap().count() == 0
        });
    });
}

#[test]
fn a_process_that_keeps_changing_its_id_ends_too() {
    kit::sealed(|world| {
        let hop = python(
            "for _ in range(3000):\n if os.fork(): os._exit(0)\n os.setsid()\nopen(\"survived\", \"w\")",
        );
        contained(world, [], &hop).ok();
        assert!(
            world
                .sh("grep -qs 'rang[e].3000' /proc/[0-9]*/cmdline")
                .run()
                .code
                != 0
        );
        assert!(!world.path("survived").exists());
    });
}

#[test]
fn the_command_has_a_terminal_and_can_make_more_but_not_open_the_hosts() {
    kit::sealed(|world| {
        let (window, secret) = (Window::open(world), format!("ghp_{}", kit::random_text(36)));
        world.write("key", secret);
        let nested = python("a, b = os.openpty(); os.write(b, b\"nested\"); print(os.read(a, 9))");
        let script = format!("cat key > $(tty); echo; {nested}; echo > $1; echo done; sleep 50");
        world.write("script", script);
        window.enter(
            "echo > $(tty) && egressd run --backend landlock -- bash script $(tty); echo status $?",
        );
        for text in ["[REDACTED:", "b'nested'", "Permission denied", "done"] {
            window.shows(text);
        }
        window.press("C-c");
        window.shows("status 130");
    });
}
