//! The host's Unix sockets are out of reach, and the command's own are not.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::{python, under};
use crate::kit::{self, World};

fn connect(path: &str) -> String {
    python(&format!(
        "import socket; socket.socket(socket.AF_UNIX).connect(\"{path}\")"
    ))
}

fn plant(world: &World, path: &str) -> UnixListener {
    world.mkdir(world.path(path).parent().unwrap());
    let listener = UnixListener::bind(path).unwrap();
    world.give_to_user(path);
    listener
}

#[test]
fn host_sockets_are_closed_unless_listed() {
    kit::sealed_as_both(|world| {
        for path in [
            "/run/engine.sock",
            "/tmp/agent/s",
            "/srv/home/daemon.sock",
            "/srv/home/project/db.sock",
        ] {
            let _listener = plant(world, path);
            world.sh(&connect(path)).ok();
            world
                .sandboxed([], &connect(path))
                .run()
                .fails_with("Error: [Errno");
            // As on a kernel whose Landlock does not govern sockets.
            let older = world.cmd("sandbox-launch").args([
                "--landlock-abi",
                "2",
                "sh",
                "-c",
                &connect(path),
            ]);
            older.run().fails_with("Error: [Errno");
            under(
                world,
                &format!("filesystem: {{sockets: [{path}]}}"),
                &connect(path),
            )
            .ok();
        }
    });
}

#[test]
fn abstract_sockets_of_the_host_are_closed() {
    kit::sealed_as_both(|world| {
        let _listener =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name("bus").unwrap()).unwrap();
        world.sh(&connect("\\0bus")).ok();
        world
            .sandboxed([], &connect("\\0bus"))
            .run()
            .fails_with("ConnectionRefusedError");
    });
}

#[test]
fn the_commands_own_sockets_work() {
    kit::sealed_as_both(|world| {
        let script = python(
            "import os, socket\n\
             for path in (\"/tmp/a\", \"b\", \"\\0c\", os.environ[\"XDG_RUNTIME_DIR\"] + \"/d\"):\n \
             server = socket.create_server(path, family=socket.AF_UNIX); socket.socket(socket.AF_UNIX).connect(path)",
        );
        world
            .sandboxed([], &script)
            .env("XDG_RUNTIME_DIR", "/run/user/4242")
            .ok();
    });
}

#[test]
fn the_ssh_agent_is_there_only_when_asked_for_and_its_keys_never() {
    kit::sealed_as_both(|world| {
        let socket = world.mkdir("/tmp/ssh-test").join("agent");
        let _agent = world
            .cmd("ssh-agent")
            .args(["-D", "-a"])
            .arg(&socket)
            .spawn();
        kit::wait_until("the agent listens", || socket.exists());
        world.mkdir("~/.ssh");
        // As under tmux, the variable names a link.
        let link = world.path("~/.ssh/agent");
        let setup = "ln -s /tmp/ssh-test/agent ~/.ssh/agent && ssh-keygen -q -t ed25519 -N '' -C mine -f ~/.ssh/id && ssh-add ~/.ssh/id";
        world.sh(setup).env("SSH_AUTH_SOCK", &link).ok();

        let without = world.sandboxed([], "SSH_AUTH_SOCK=/tmp/ssh-test/agent ssh-add -l");
        without
            .env("SSH_AUTH_SOCK", &link)
            .run()
            .fails_with("Error connecting to agent");
        let with = world
            .sandboxed(["--ssh-agent"], "ssh-add -l && ls ~/.ssh")
            .env("SSH_AUTH_SOCK", &link)
            .ok();
        assert!(with.ends_with("mine (ED25519)\nagent\nid.pub"), "{with}");
        world
            .sandboxed(["--ssh-agent"], "true")
            .run()
            .exits(125)
            .says("needs a running agent");
    });
}
