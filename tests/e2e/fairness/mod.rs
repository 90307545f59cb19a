//! One client's abuse costs another nothing. Each test asserts order, success or what is held, and
//! the `fairness` suite of bench/ measures the times.

mod descriptors;
mod http2;
mod memory;
mod unpacking;

use std::io::{Read, Write};
use std::net::TcpStream;

use sha2::{Digest, Sha256};

use crate::kit::{Gateway, World};
use crate::proxy::read_head;

const MIB: usize = 1 << 20;
const HOST: &str = "files.example.com";
/// Their tokens follow from their names.
const CLIENTS: [&str; 5] = ["quiet", "greedy", "second", "third", "fourth"];

fn token(client: &str) -> String {
    format!("the-token-of-the-client-{client}")
}

/// Allows all of example.com to [`CLIENTS`]. `more` adds top-level sections.
fn policy(world: &World, more: &str) -> String {
    let clients = CLIENTS.map(|name| {
        let hash = hex::encode(Sha256::digest(token(name)));
        format!("{name}: {{token_sha256: '{hash}'}}")
    });
    let clients = clients.join(", ");
    world.policy(&format!(
        "network: {{allow: ['*.example.com:*']}}\nclients: {{{clients}}}\n{more}"
    ))
}

fn serve<'w>(world: &'w World, memory_budget: &str, more: &str) -> Gateway<'w> {
    let policy = policy(world, more);
    world.serve(["--policy", &policy, "--memory-budget", memory_budget])
}

/// A request's head. `headers` are whole lines.
fn head(client: &str, start: &str, headers: &str) -> String {
    let login = format!("Proxy-Authorization: Bearer {}", token(client));
    format!("{start} HTTP/1.1\r\n{login}\r\n{headers}\r\n")
}

/// Sends a POST's head and `body`, which may be only its start.
fn begin_post(gateway: &Gateway, client: &str, headers: &str, body: &[u8]) -> TcpStream {
    let head = head(client, &format!("POST http://{HOST}/{client}"), headers);
    let mut stream = gateway.connect();
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    stream
}

fn post(gateway: &Gateway, client: &str, headers: &str, body: &[u8]) -> TcpStream {
    let headers = format!("{headers}Content-Length: {}\r\n", body.len());
    begin_post(gateway, client, &headers, body)
}

/// The status and body of the next response, which must state its length.
fn response(stream: &mut TcpStream) -> (u16, String) {
    let head = read_head(stream).to_lowercase();
    let length = (head.lines()).find_map(|line| line.strip_prefix("content-length: "));
    let length = length.unwrap_or_else(|| panic!("no whole response: {head:?}"));
    let mut body = vec![0; length.parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    let body = String::from_utf8_lossy(&body).into_owned();
    (head[9..12].parse().unwrap(), body)
}

#[track_caller]
fn assert_served(mut stream: TcpStream) {
    let (status, body) = response(&mut stream);
    assert_eq!(status, 200, "{body}");
}

fn output_of(world: &World, script: &str) -> Vec<u8> {
    world.sh(&format!("({script}) > output")).ok();
    std::fs::read(world.path("output")).unwrap()
}

fn metric(gateway: &Gateway, name: &str) -> usize {
    gateway.metric(&format!("egressd_{name}")).unwrap() as usize
}

/// The bytes of a process that are not its program's own.
fn resident(pid: u32) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = (status.lines()).find_map(|line| line.strip_prefix("RssAnon:"));
    let kib = line.unwrap().trim_end_matches("kB").trim();
    kib.parse::<usize>().unwrap() << 10
}
