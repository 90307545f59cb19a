//! The namespace's name server: answers over UDP, and records every question.

use std::collections::HashMap;
use std::net::{IpAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;

use super::DNS_ADDRESS;

const HEADER: usize = 12;
const TYPE_A: u16 = 1;
const TYPE_TXT: u16 = 16;
const TYPE_AAAA: u16 = 28;
const TYPE_SRV: u16 = 33;
const NO_SUCH_NAME: u8 = 3;

#[derive(Default)]
struct Zone {
    records: HashMap<String, Vec<IpAddr>>,
    /// By name and type.
    others: HashMap<(String, u16), Vec<u8>>,
    ttl_seconds: u32,
    asked: Vec<String>,
    silent: Option<String>,
}

pub(crate) struct Dns(Arc<Mutex<Zone>>);

impl Dns {
    pub(super) fn start() -> Self {
        let socket = UdpSocket::bind((DNS_ADDRESS, 53)).unwrap();
        let dns = Self(Arc::default());
        dns.set_ttl(60);
        let zone = Arc::clone(&dns.0);
        thread::spawn(move || {
            let mut packet = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut packet) {
                if let Some(answer) = zone.lock().unwrap().answer(&packet[..length]) {
                    let _ = socket.send_to(&answer, client);
                }
            }
        });
        dns
    }

    /// Replaces a name's records. It adds no route; `World::host_at` does both.
    pub(crate) fn set(&self, name: &str, addresses: impl IntoIterator<Item = IpAddr>) {
        let records = &mut self.0.lock().unwrap().records;
        records.insert(name.to_lowercase(), addresses.into_iter().collect());
    }

    pub(crate) fn set_txt(&self, name: &str, text: &str) {
        let others = &mut self.0.lock().unwrap().others;
        others.insert((name.into(), TYPE_TXT), counted(text));
    }

    pub(crate) fn set_srv(&self, name: &str, host: &str, port: u16) {
        let mut data = [0, 0, port].map(u16::to_be_bytes).concat();
        data.extend(host.split('.').chain([""]).flat_map(counted));
        let others = &mut self.0.lock().unwrap().others;
        others.insert((name.into(), TYPE_SRV), data);
    }

    /// Queries for the names below `parent` get no answer at all.
    pub(crate) fn stay_silent_below(&self, parent: &str) {
        self.0.lock().unwrap().silent = Some(format!(".{parent}"));
    }

    pub(crate) fn set_ttl(&self, seconds: u32) {
        self.0.lock().unwrap().ttl_seconds = seconds;
    }

    /// The name in each query so far, in lower case, with no final dot.
    pub(crate) fn queries(&self) -> Vec<String> {
        self.0.lock().unwrap().asked.clone()
    }

    /// How many queries, of any type, asked for `name`.
    pub(crate) fn queries_for(&self, name: &str) -> usize {
        self.queries().iter().filter(|asked| *asked == name).count()
    }

    pub(super) fn address_of(&self, name: &str) -> Option<IpAddr> {
        let zone = self.0.lock().unwrap();
        zone.records.get(&name.to_lowercase())?.first().copied()
    }
}

impl Zone {
    fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let (name, kind, end) = question(query)?;
        if self.silent.as_ref().is_some_and(|end| name.ends_with(end)) {
            return None;
        }
        let known = self.records.get(&name);
        let other = self.others.get(&(name.clone(), kind));
        self.asked.push(name);
        let found: Vec<Vec<u8>> = (known.into_iter().flatten())
            .filter_map(|address| match (address, kind) {
                (IpAddr::V4(v4), TYPE_A) => Some(v4.octets().to_vec()),
                (IpAddr::V6(v6), TYPE_AAAA) => Some(v6.octets().to_vec()),
                _ => None,
            })
            .chain(other.cloned())
            .collect();
        let code = if known.is_some() || other.is_some() {
            0
        } else {
            NO_SUCH_NAME
        };
        let mut answer = query.get(..end)?.to_vec();
        // A recursive answer with one question, the records found, and no other section.
        let count = found.len() as u8;
        answer[2..HEADER].copy_from_slice(&[0x81, 0x80 | code, 0, 1, 0, count, 0, 0, 0, 0]);
        for data in found {
            answer.extend([0xc0, HEADER as u8]); // points at the question's name
            answer.extend(&query[end - 4..end]); // its type and class
            answer.extend(self.ttl_seconds.to_be_bytes());
            answer.extend((data.len() as u16).to_be_bytes());
            answer.extend(data);
        }
        Some(answer)
    }
}

fn counted(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

/// The name and type asked for, and where the question ends.
fn question(query: &[u8]) -> Option<(String, u16, usize)> {
    let mut labels = Vec::new();
    let mut at = HEADER;
    while let length @ 1.. = usize::from(*query.get(at)?) {
        labels.push(String::from_utf8_lossy(query.get(at + 1..=at + length)?));
        at += 1 + length;
    }
    let kind = u16::from_be_bytes([*query.get(at + 1)?, *query.get(at + 2)?]);
    Some((labels.join(".").to_lowercase(), kind, at + 5))
}
