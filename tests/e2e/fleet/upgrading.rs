//! A new binary takes over from a gateway that is under load.

use std::io::{Read, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::process::{Pid, kill_process, test_kill_process};

use super::servers::Postgres;
use super::{ALLOWED, deployed, local_log, sorted};
use crate::kit::{self, Signal, World};
use crate::proxy::{echoes, tunnel};
use crate::run::systemd::with_systemd;

const QUERY: &[u8] = b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x01a\x07example\0\0\x01\0\x01";

fn is_served(world: &World, address: &str, url: &str) -> bool {
    let request = format!("GET {url} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    let mut response = String::new();
    let exchange = world
        .connect(address.parse().unwrap())
        .and_then(|mut stream| {
            stream.write_all(request.as_bytes())?;
            stream.read_to_string(&mut response)
        });
    exchange.is_ok() && response.starts_with("HTTP/1.1 200")
}

fn is_answered() -> bool {
    let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(10)))
        .unwrap();
    socket.send_to(QUERY, "127.0.0.1:3153").unwrap();
    socket.recv(&mut [0; 512]).is_ok()
}

/// Uses the proxy, the probe and the name server throughout `action`. Says how many rounds failed.
fn failures_during(world: &World, action: impl FnOnce()) -> usize {
    let (is_over, start) = (AtomicBool::new(false), Instant::now());
    let load = || {
        let url = format!("http://{ALLOWED}/");
        let rounds = std::iter::repeat_with(|| {
            std::thread::sleep(Duration::from_millis(1));
            is_served(world, "127.0.0.1:3128", &url)
                && is_served(world, "127.0.0.1:9128", "/readyz")
                && is_answered()
        });
        let rounds =
            rounds.take_while(|_| !is_over.load(Relaxed) && start.elapsed() < kit::PATIENCE);
        let rounds: Vec<_> = rounds.collect();
        assert!(!rounds.is_empty());
        rounds.iter().filter(|has_worked| !**has_worked).count()
    };
    std::thread::scope(|threads| {
        let loads = [(); 2].map(|()| threads.spawn(load));
        action();
        is_over.store(true, Relaxed);
        loads.map(|load| load.join().unwrap()).iter().sum()
    })
}

#[test]
fn an_upgrade_refuses_no_connection_and_loses_no_event() {
    kit::sealed(|world| {
        let (_origin, postgres) = (world.http(ALLOWED), Postgres::new(world));
        let _echo = world.tcp_echo(ALLOWED, 7);
        let install = |program: &str| world.sh(&format!("ln -sfn {program} gateway")).ok();
        install("/srv/bin/egressd");
        let serve = (world.cmd("./gateway").args(["serve", "--state", "a"])).args([
            "--allow",
            "allowed.example:*",
            "--listen-dns",
            "3153",
        ]);
        let mut old = world.serve_with(postgres.given_to(serve));
        let mut held = tunnel(&old, "allowed.example:7");

        let failures = failures_during(world, || {
            install("/bin/false");
            old.process.signal(Signal::USR2);
            old.process.wait_for_stderr("the upgrade has failed");
            let wrapper = "#!/bin/sh\necho $$ >new.pid\nexec egressd \"$@\"";
            install(
                world
                    .write_with_mode("new", wrapper, 0o755)
                    .to_str()
                    .unwrap(),
            );
            old.process.signal(Signal::USR2);
            old.process.wait_for_stderr("has taken over");
            assert!(echoes(&mut held));
            world.egressd(["env", "--state", "a"]).ok();
            drop(held);
            kit::wait_until("the old process ends", || !old.process.is_running());
        });
        assert_eq!(failures, 0);
        postgres.audit(["verify"]).ok();

        let new = Pid::from_raw(world.read("new.pid").trim().parse().unwrap()).unwrap();
        let failures = failures_during(world, || {
            kill_process(new, Signal::TERM).unwrap();
            kit::wait_until("the new process ends", || test_kill_process(new).is_err());
        });
        assert_ne!(failures, 0, "the load does not notice a gateway that stops");
        old.process.wait().exits(0);
        let events = local_log(world, "a");
        assert_eq!(events.iter().filter(|it| it["kind"] == "end").count(), 2);
        assert_eq!(sorted(postgres.events()), sorted(events));
    });
}

#[test]
fn systemd_follows_an_upgrade_of_the_shipped_service() {
    with_systemd(|systemd| {
        let world = systemd.world;
        let _origin = world.http(ALLOWED);
        world.write("/srv/policy.yaml", format!("network: {{allow: {ALLOWED}}}"));
        for name in ["egressd.service", "egressd.socket"] {
            let unit = deployed(&format!("systemd/{name}"))
                .replace("[Unit]", "[Unit]\nDefaultDependencies=no")
                .replace("/usr/local/bin/", "/srv/bin/")
                .replace("$EGRESSD_FLAGS", "--listen-dns 3153")
                .replace("/etc/egressd/policy", "/srv/policy")
                // The machine is read-only, and has no such user and few devices.
                .replace("User=egressd", "User=tester\nStandardOutput=null")
                .replace("StateDirectory", "RuntimeDirectory")
                .replace("%S", "%t")
                .replace("PrivateTmp=yes", "")
                .replace("PrivateDevices=yes", "")
                .replace("LimitNOFILE=1048576", "");
            world.write(format!("/run/units/{name}"), unit);
        }
        let show = |property: &str| {
            let show = format!("systemctl show --value -p {property} egressd.service");
            systemd.sh(&show).ok()
        };
        let start = "systemctl daemon-reload && systemctl start egressd.socket egressd.service";
        systemd.sh(start).ok();
        let failures = failures_during(world, || {
            for _ in 0..2 {
                let old = show("MainPID");
                let upgrade = "systemctl kill --kill-whom=main --signal=USR2 egressd.service";
                systemd.sh(upgrade).ok();
                let has_ended = || systemd.sh(&format!("kill -0 {old}")).run().code != 0;
                kit::wait_until("the old process ends", has_ended);
                assert_ne!(show("MainPID"), old);
            }
        });
        assert_eq!(failures, 0);
        assert_eq!([show("ActiveState"), show("NRestarts")], ["active", "0"]);
        systemd
            .sh("systemctl stop egressd.socket egressd.service")
            .ok();
        assert_eq!(show("Result"), "success");
    });
}
