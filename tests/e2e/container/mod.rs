//! `run --container`, with Podman and runc, and with Docker's client on Podman's service. The image
//! is a static BusyBox: it has no C library and no loader.

mod process;
mod walls;

use std::fs;

use crate::kit::{self, Cmd, Process, User, World};

const IMAGE: &str = "localhost/planted";
const SERVICE: &str = "/run/engine.sock";

/// An engine with a store of its own, which ends with the test.
struct Engine<'w> {
    world: &'w World,
    /// For an ordinary user: a service of root's, as Docker's daemon is.
    service: Option<Process>,
}

/// Root gets Podman, and the ordinary user gets Docker.
fn with_engine(world: &World, body: impl FnOnce(&Engine)) {
    if !world.has_real_root() {
        return kit::skip("a container engine needs real root here");
    }
    for folder in ["/var/lib/containers", "/etc/containers", "/etc/cni"] {
        let flags = rustix::mount::MountFlags::empty();
        let _ = rustix::mount::mount("tmpfs", folder, "tmpfs", flags, None);
    }
    let settings = [
        (
            "containers.conf",
            "[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=1024:1024']\n\
             [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'file'\n",
        ),
        (
            "storage.conf",
            "[storage]\ndriver = 'vfs'\ngraphroot = '/srv/engine'\nrunroot = '/run/engine'\n",
        ),
        (
            "policy.json",
            r#"{"default": [{"type": "insecureAcceptAnything"}]}"#,
        ),
    ];
    for (name, content) in settings {
        fs::write(format!("/etc/containers/{name}"), content).unwrap();
    }
    let import = format!(
        "mkdir -p /srv/image/bin /srv/image/opt && cd /srv/image && chmod 777 opt \
         && cp /bin/busybox bin && bin/busybox --install bin \
         && tar -c . | podman import -q -c ENV=FROM_IMAGE=yes -c ENV=PATH=/bin - {IMAGE}"
    );
    world.cmd_as(User::Root, "sh").args(["-c", &import]).ok();
    let service = (world.user == User::Ordinary).then(|| {
        let serve = [
            "system",
            "service",
            "--time=0",
            &format!("unix://{SERVICE}"),
        ];
        let service = world.cmd_as(User::Root, "podman").args(serve).spawn();
        kit::wait_until("the engine listens", || fs::exists(SERVICE).unwrap());
        world.give_to_user(SERVICE);
        service
    });
    body(&Engine { world, service });
}

impl Engine<'_> {
    fn egressd<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Cmd {
        let command = self.world.egressd(arguments).args(["--container", IMAGE]);
        match self.service {
            None => command,
            Some(_) => command
                .env("EGRESSD_CONTAINER_ENGINE", "docker")
                .env("DOCKER_HOST", format!("unix://{SERVICE}")),
        }
    }

    fn run<'a>(&self, flags: impl IntoIterator<Item = &'a str>, script: &str) -> Cmd {
        (self.egressd(["run"]).args(flags)).args(["--", "sh", "-c", script])
    }

    fn under(&self, policy: &str, script: &str) -> Cmd {
        self.run(["--policy", &self.world.policy(policy)], script)
    }

    fn podman(&self, script: &str) -> String {
        let script = format!("podman {script}");
        self.world
            .cmd_as(User::Root, "sh")
            .args(["-c", &script])
            .ok()
    }

    fn is_idle(&self) -> bool {
        self.podman("ps --all --quiet").is_empty()
    }
}

#[test]
fn the_self_test_passes_in_a_container() {
    kit::sealed_as_both(|world| {
        with_engine(world, |engine| {
            let run = engine.egressd(["doctor", "--verify", "--json"]).run();
            crate::doctor::Report::of(&run).matches_the_manual("container");
            assert!(engine.is_idle());
        });
    });
}

#[test]
fn an_older_kernel_has_the_socket_guard_and_the_same_network() {
    kit::sealed_as_both(|world| {
        with_engine(world, |engine| {
            world.http("example.com");
            let policy = world.policy("sandbox: {require: [socket-guard]}");
            let flags = [
                "--landlock-abi=2",
                "--allow=example.com",
                "--policy",
                &policy,
            ];
            let script = "wget -qO- http://example.com/ && wget -Y off -qO- http://example.com/";
            let pages = engine.run(flags, script).ok();
            assert_eq!(pages, "hello from example.com".repeat(2));
        });
    });
}
