//! Before Landlock ABI 9, the supervisor keeps the command from the host's Unix sockets.

use std::fs;
use std::os::unix::net::{UnixDatagram, UnixListener};

use crate::kit::{self, Cmd, Host, World};

const OLDER: [&str; 2] = ["--landlock-abi", "2"];

/// Waits for a line, and then tries each way to the sockets in a folder.
const CLIENT: &str = r#"
import socket, sys
print("started", flush=True)
sys.stdin.readline()
stream, log = sys.argv[1] + "/stream", sys.argv[1] + "/log"
new = lambda kind=socket.SOCK_DGRAM: socket.socket(socket.AF_UNIX, kind)
for attempt in (
    lambda: new(socket.SOCK_STREAM).connect(stream),
    lambda: new().connect(log),
    lambda: new().sendto(b"x", log),
    lambda: new(socket.SOCK_RAW).sendmsg([b"x"], [], 0, log),
    lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendmsg([b"x"], [], 0, log),
):
    try:
        attempt()
        print("reached", end=" ")
    except (PermissionError, ConnectionRefusedError):
        print("closed", end=" ")
"#;

/// The host's servers: one is renamed into place, as ssh's are.
fn plant(world: &World, folder: &str) -> (UnixListener, UnixDatagram) {
    let at = |name| world.path(folder).join(name);
    let _ = fs::remove_file(at("log"));
    let stream = UnixListener::bind(at("new")).unwrap();
    fs::rename(at("new"), at("stream")).unwrap();
    let log = UnixDatagram::bind(at("log")).unwrap();
    world.give_to_user(at("stream"));
    world.give_to_user(at("log"));
    stream.set_nonblocking(true).unwrap();
    log.set_nonblocking(true).unwrap();
    (stream, log)
}

/// Whether the client reaches sockets that appear in `folder` once it runs.
#[track_caller]
fn reaches(world: &World, folder: &str, runner: Cmd) -> bool {
    let client = runner.args(["python3", "-c", CLIENT]);
    let client = client.arg(world.mkdir(folder)).spawn();
    client.wait_for_stdout("started");
    let (stream, log) = plant(world, folder);
    client.send("\n");
    let said = client.wait().ok();
    let is_reached = stream.accept().is_ok();
    assert_eq!(log.recv(&mut [0]).is_ok(), is_reached, "{said}");
    let word = if is_reached { "reached" } else { "closed" };
    assert_eq!(said.trim(), format!("started\n{}", [word; 5].join(" ")));
    is_reached
}

#[test]
fn host_sockets_that_appear_after_launch_are_closed_unless_listed() {
    kit::sealed_as_both(|world| {
        for folder in ["~/.editor", "run"] {
            assert!(reaches(world, folder, world.cmd("env")));
            let listing = format!("filesystem: {{sockets: [{folder}]}}");
            let listed = ["--policy", &world.policy(&listing), "--"];
            for abi in ["2", "9"] {
                let run = || world.egressd(["run", "--landlock-abi", abi]);
                assert!(!reaches(world, folder, run().arg("--")));
                assert!(reaches(world, folder, run().args(listed)));
            }
            for host in [Host::NoNftables, Host::NoLandlock] {
                let run = world.on(host, ["run"]).args(OLDER).arg("--");
                assert!(!reaches(world, folder, run));
            }
            let standalone = world.cmd("sandbox-launch").args(OLDER).arg("--");
            assert!(!reaches(world, folder, standalone));
        }
    });
}

/// One thread puts a harmless socket and address in place, and then the real ones, over and over.
const RACE: &str = r#"
import ctypes, os, socket, struct, threading
libc, swaps = ctypes.CDLL(None), []
name = lambda path: struct.pack("H108s", socket.AF_UNIX, path)
address, data = ctypes.create_string_buffer(110), ctypes.create_string_buffer(1)
harmless = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
fd = os.dup(harmless.fileno())
turns = 0
def swap():
    global turns
    while True:
        for held, path in swaps[:]:
            turns += 1
            os.dup2(held.fileno(), fd)
            ctypes.memmove(address, name(path), 110)
            os.sched_yield()
threading.Thread(target=swap, daemon=True).start()
input()
for kind, path in (socket.SOCK_STREAM, b"run/stream"), (socket.SOCK_DGRAM, b"run/log"):
    real = socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK)
    swaps[:] = (harmless, b"/tmp/none"), (real, b"/tmp/none"), (real, path), (harmless, path)
    seen = set()
    while len(seen) < 200:
        seen.add(turns)
        libc.sendto(fd, data, 1, 0, address, 110)
        libc.connect(fd, address, 110)
        os.sched_yield()
"#;

#[test]
fn a_thread_that_swaps_the_socket_or_the_address_gains_nothing() {
    kit::sealed(|world| {
        world.mkdir("run");
        let race = |runner: Cmd| {
            let script = format!("print('started', flush=True){RACE}");
            let racer = runner.args(["python3", "-c", &script]).spawn();
            racer.wait_for_stdout("started");
            let (stream, log) = plant(world, "run");
            racer.send("\n");
            racer.wait().ok();
            stream.accept().is_ok() || log.recv(&mut [0]).is_ok()
        };
        assert!(race(world.cmd("env")));
        assert!(!race(world.egressd(["run"]).args(OLDER).arg("--")));
    });
}

#[test]
fn the_commands_own_sockets_behave_as_they_do_outside() {
    kit::sealed_as_both(|world| {
        world.write("own.py", include_str!("own_sockets.py"));
        let watched = world.policy("filesystem: {watch: true}");
        for mode in ["alone", "threads"] {
            let script = format!("rm -f own own-* /tmp/own*; python3 own.py {mode}");
            let powerless = ["--bounding-set=-all", "--inh-caps=-all"];
            let outside = match world.user {
                kit::User::Root => world.cmd("setpriv").args(powerless),
                kit::User::Ordinary => world.cmd("env"),
            };
            let outside = outside.args(["sh", "-c", &script]).ok();
            assert!(outside.contains("(3145728, True)"), "{outside}");
            assert_eq!(world.sandboxed(OLDER, &script).ok(), outside);
            if world.user == kit::User::Root {
                let flags = OLDER.into_iter().chain(["--policy", &watched]);
                assert_eq!(world.sandboxed(flags, &script).ok(), outside);
            }
        }
    });
}

#[test]
fn the_layer_is_in_force_unless_the_supervisor_cannot_make_the_calls() {
    kit::sealed(|world| {
        let policy = world.policy("sandbox: {require: [socket-guard]}");
        let flags = || OLDER.into_iter().chain(["--policy", &policy]);
        // ssh-agent closes its memory to other processes.
        let agent = world.sandboxed(flags(), "ssh-agent ssh-add -l; true");
        assert_eq!(agent.ok(), "The agent has no identities.");
        let _servers = plant(world, ".");
        let script =
            "python3 -c 'import socket as s; s.socket(s.AF_UNIX, s.SOCK_DGRAM).connect(\"log\")'";
        world.sh(script).ok();
        for host in [Host::Supervised, Host::NoNftablesInContainer] {
            let refused = world.sandboxed_on(host, flags(), "true").run();
            refused.exits(125).says("socket-guard").says("pidfd_getfd");
            let masked = world.sandboxed_on(host, OLDER, script);
            masked.run().fails_with("Error: [Errno");
        }
    });
}

#[test]
fn modes_and_times_can_be_set_in_the_sandboxs_own_folders() {
    kit::sealed(|world| {
        let script = "cd /tmp && touch -d @5 f && chmod 640 f && stat -c '%a %Y' f";
        assert_eq!(world.sandboxed(OLDER, script).ok(), "640 5");
    });
}
