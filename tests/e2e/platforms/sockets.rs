//! Without namespaces, the host's Unix sockets are still out of reach, on any Landlock.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use super::{ABIS, attempts, contained, python, refused};
use crate::kit;

const SETUP: &str = "to = lambda path: socket.socket(socket.AF_UNIX).connect(path)";

#[test]
fn the_hosts_sockets_are_closed_unless_listed() {
    kit::sealed_as_both(|world| {
        let paths = ["/run/engine.sock", "~/daemon.sock", "db.sock"].map(|path| world.path(path));
        let _streams = paths
            .each_ref()
            .map(|path| UnixListener::bind(path).unwrap());
        let _bus =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name("bus").unwrap()).unwrap();
        let log = UnixDatagram::bind("/run/log").unwrap();
        log.set_nonblocking(true).unwrap();
        paths.iter().for_each(|path| world.give_to_user(path));
        world.give_to_user("/run/log");
        world.sh("ln -s /run/engine.sock link").ok();
        let cases = [
            ("to(\"/run/engine.sock\")", "EACCES"),
            ("to(\"../daemon.sock\")", "EACCES"),
            ("to(\"link\")", "EACCES"),
            ("to(\"db.sock\")", "ECONNREFUSED"),
            ("to(\"\\0bus\")", "ECONNREFUSED"),
            (
                "socket.socket(socket.AF_UNIX, 2).sendmsg([b\"x\"], [], 0, \"/run/log\")",
                "ENOTCONN",
            ),
        ];
        let by_pair = python(
            "a, b = socket.socketpair(type=socket.SOCK_DGRAM); a.sendmsg([b\"x\"], [], 0, \"/run/log\")",
        );
        let flags = ["--landlock-abi", "2"];
        refused(world, &flags, SETUP, &cases, || {
            contained(world, flags, &by_pair).ok();
            assert!(log.recv(&mut [0]).is_err());
        });
        world.sh(&by_pair).ok();
        assert!(log.recv(&mut [0]).is_ok() && log.recv(&mut [0]).is_ok());

        let policy = world.policy("filesystem: {sockets: [/run/engine.sock]}");
        let listed = attempts(SETUP, &[cases[0].0, cases[1].0]);
        assert_eq!(
            contained(world, ["--policy", &policy], &listed).ok(),
            "ok EACCES "
        );
    });
}

#[test]
fn the_commands_own_sockets_work_and_carry_descriptors() {
    kit::sealed_as_both(|world| {
        let script = python(
            "for path in os.environ[\"TMPDIR\"] + \"/a\", \"b\", \"\\0c\", os.environ[\"XDG_RUNTIME_DIR\"] + \"/d\":\n \
               server = socket.create_server(path, family=socket.AF_UNIX)\n \
               client = socket.socket(socket.AF_UNIX); client.connect(path); socket.send_fds(client, [b\"x\"], [1])\n \
               os.write(socket.recv_fds(server.accept()[0], 1, 1)[1][0], b\".\")\n\
             os.remove(\"b\"); a, b = socket.socketpair(type=socket.SOCK_DGRAM); a.send(b\"1\"); a.send(b\"2\"); print(b.recv(9))",
        );
        // ssh-agent closes its memory to other processes.
        let script = format!("{script}; ssh-agent ssh-add -l; true");
        for abi in ABIS {
            let run = contained(world, ["--landlock-abi", abi], &script);
            let said = run.env("XDG_RUNTIME_DIR", "/run/user/4242").ok();
            assert_eq!(said, "....b'1'\nThe agent has no identities.");
        }
    });
}
