//! Idle upstream connections, open tunnels and silent crowds, under a low descriptor limit.

use std::io::Write;

use super::*;
use crate::kit;
use crate::proxy::{ask, echoes, read_rest};

fn serve_with_descriptors<'w>(world: &'w World, limit: usize, flags: &[&str]) -> Gateway<'w> {
    let prlimit = world.cmd("prlimit").arg(format!("--nofile={limit}"));
    world.serve_with(prlimit.args(["egressd", "serve"]).args(flags))
}

fn open_descriptors(gateway: &Gateway) -> usize {
    let folder = format!("/proc/{}/fd", gateway.process.pid());
    std::fs::read_dir(folder).unwrap().count()
}

fn get(stream: &mut TcpStream, client: &str, host: &str) -> (u16, String) {
    let request = head(client, &format!("GET http://{host}/"), "");
    stream.write_all(request.as_bytes()).unwrap();
    response(stream)
}

/// Opens tunnels until one is refused, and gives them with that refusal.
fn hoard(gateway: &Gateway, client: &str) -> (Vec<TcpStream>, String) {
    let mut tunnels = Vec::new();
    for _ in 0..1000 {
        let (answer, mut stream) = ask(gateway, head(client, &format!("CONNECT {HOST}:7"), ""));
        if !answer.starts_with("HTTP/1.1 200") {
            stream.shutdown(std::net::Shutdown::Write).unwrap();
            return (tunnels, answer + &read_rest(&mut stream));
        }
        tunnels.push(stream);
    }
    panic!("no tunnel was refused");
}

/// The `many-hosts` benchmark does the same with four times the hosts and descriptors.
#[test]
fn idle_upstream_connections_make_way() {
    kit::sealed(|world| {
        egressd_runtime::proxying::raise_descriptor_limit();
        world.dns.set_ttl(300);
        let address = world.http(HOST).address.ip();
        let hosts: Vec<_> = (0..275).map(|n| format!("h{n}.example.com")).collect();
        (hosts.iter()).for_each(|host| world.dns.set(host, [address]));
        let gateway = serve_with_descriptors(world, 1024, &["--policy", &policy(world, "")]);
        for client in &CLIENTS[1..] {
            let mut stream = gateway.connect();
            for host in &hosts {
                let (status, text) = get(&mut stream, client, host);
                assert_eq!(status, 200, "{text}");
            }
            kit::wait_until("idle ones close", || open_descriptors(&gateway) < 512);
            assert_eq!(gateway.admin_get("/readyz").0, 200);
        }
    });
}

#[test]
fn each_client_gets_tunnels_however_many_the_earlier_ones_hold() {
    kit::sealed(|world| {
        world.tcp_echo(HOST, 7);
        let gateway = serve_with_descriptors(world, 768, &["--policy", &policy(world, "")]);
        let (answer, mut quiet) = ask(&gateway, head("quiet", &format!("CONNECT {HOST}:7"), ""));
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        let mut hoards = Vec::new();
        for client in &CLIENTS[1..] {
            let (tunnels, refusal) = hoard(&gateway, client);
            assert!(tunnels.len() >= 24, "{client} got {}", tunnels.len());
            assert!(refusal.starts_with("HTTP/1.1 503") && refusal.contains("ulimit -n"));
            assert_eq!(gateway.admin_get("/healthz").0, 200);
            hoards.push(tunnels);
        }
        assert!(echoes(&mut quiet) && echoes(&mut hoards[0][0]));
        assert!(!echoes(hoards[0].last_mut().unwrap()));
        world.audit_event(|event| {
            event["client"] == "greedy" && event.to_string().contains("it was closed, since")
        });
    });
}

#[test]
fn a_silent_crowd_keeps_nobody_out() {
    kit::sealed(|world| {
        world.http(HOST);
        let gateway = serve_with_descriptors(world, 128, &["--allow", HOST]);
        let mut crowd: Vec<_> = (0..200).map(|_| gateway.connect()).collect();
        assert_eq!(get(&mut gateway.connect(), "quiet", HOST).0, 200);
        assert_eq!(gateway.admin_get("/readyz").0, 200);
        assert_eq!(read_rest(&mut crowd[0]), "");
        assert!(metric(&gateway, "budget_evictions_total{resource=\"descriptors\"}") > 100);
    });
}

#[test]
fn a_gateway_without_clients_is_not_ready_while_it_refuses_them_all() {
    kit::sealed(|world| {
        world.tcp_echo(HOST, 7);
        let gateway = serve_with_descriptors(world, 128, &["--allow", &format!("{HOST}:7")]);
        let (tunnels, refusal) = hoard(&gateway, "anyone");
        assert!(refusal.to_lowercase().contains("retry-after"), "{refusal}");
        assert_eq!(gateway.admin_get("/readyz").0, 503);
        assert_eq!(gateway.admin_get("/healthz").0, 200);
        drop(tunnels);
        kit::wait_until("readiness returns", || {
            gateway.admin_get("/readyz").0 == 200
        });
    });
}

#[test]
fn a_lookup_that_gets_no_socket_does_not_blame_dns() {
    kit::sealed(|world| {
        world.http(HOST);
        world.http("new.example.com");
        let gateway = serve_with_descriptors(world, 1024, &["--allow", "*.example.com"]);
        let mut stream = gateway.connect();
        assert_eq!(get(&mut stream, "anyone", HOST).0, 200);
        let pid = gateway.process.pid();
        (world.sh(&format!("prlimit --pid {pid} --nofile=3:"))).ok();
        let (status, text) = get(&mut stream, "anyone", "new.example.com");
        assert!(status == 503 && text.contains("open files"), "{text}");
        (world.sh(&format!("prlimit --pid {pid} --nofile=1024:"))).ok();
        assert_eq!(get(&mut stream, "anyone", "new.example.com").0, 200);
    });
}
