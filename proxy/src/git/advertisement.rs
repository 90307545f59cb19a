//! Adds `no-thin` to what a server says it can receive.
//!
//! A thin pack has deltas against objects that only the two ends have, so nobody between them can
//! tell what a file holds. git sends none to a server with this capability.

use bytes::Bytes;
use egressd_payload::{Filter, Step, Stop};
use http::{StatusCode, response};
use hyper::body::Body;

use super::packet::{self, Packet};
use crate::body::ProxyBody;
use crate::fields;
use crate::flow::Flow;

const NO_THIN: &[u8] = b" no-thin";
/// The service's name, a flush and a version come before the first ref, which has the capabilities.
const LEADING_PACKETS: usize = 4;

pub(crate) fn ask_for_full_packs(
    flow: &Flow,
    head: &mut response::Parts,
    body: ProxyBody,
) -> ProxyBody {
    let applies = super::has_type(
        &head.headers,
        "application/x-git-receive-pack-advertisement",
    ) && head.status == StatusCode::OK
        && flow.context.scans_requests()
        && !body.is_end_stream();
    if !applies {
        return body;
    }
    // In an unknown coding it stays as it is, and a thin pack is then refused with its remedy.
    let Ok(decoder) = fields::decoder(&head.headers) else {
        return body;
    };
    body.rewritten(&mut head.headers, decoder, NoThin::default())
}

#[derive(Default)]
struct NoThin {
    pending: Vec<u8>,
    is_past_capabilities: bool,
    is_finished: bool,
}

impl Filter for NoThin {
    fn push(&mut self, input: Bytes) {
        self.pending.extend_from_slice(&input);
        if !self.is_past_capabilities {
            self.is_past_capabilities = amend(&mut self.pending);
        }
    }

    fn finish(&mut self) {
        self.is_finished = true;
    }

    fn pull(&mut self) -> Result<Step, Stop> {
        let may_leave = self.is_past_capabilities || self.is_finished;
        Ok(if may_leave && !self.pending.is_empty() {
            Step::Data(std::mem::take(&mut self.pending).into())
        } else if self.is_finished {
            Step::Done
        } else {
            Step::NeedInput
        })
    }
}

/// Adds the capability to the opening of an advertisement. False if more of it is needed.
fn amend(opening: &mut Vec<u8>) -> bool {
    let mut rest = &opening[..];
    for _ in 0..LEADING_PACKETS {
        let start = opening.len() - rest.len();
        match packet::split(rest) {
            (Packet::Incomplete, _) => return false,
            (Packet::Invalid, _) => break,
            (Packet::Data(line), after) if line.contains(&0) => {
                let text = line.strip_suffix(b"\n").unwrap_or(line);
                let mut words = text.split(|byte| matches!(byte, b' ' | 0));
                if !words.any(|word| word == &NO_THIN[1..])
                    && line.len() + NO_THIN.len() <= packet::MAX_DATA
                {
                    let mut amended = opening[..start].to_vec();
                    packet::write(&[text, NO_THIN, &line[text.len()..]], &mut amended);
                    amended.extend_from_slice(after);
                    *opening = amended;
                }
                break;
            }
            (_, after) => rest = after,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filtered(input: &str, piece: usize) -> String {
        let (mut filter, mut out) = (NoThin::default(), Vec::new());
        let mut pieces = input.as_bytes().chunks(piece);
        loop {
            match filter.pull().unwrap() {
                Step::Data(bytes) => out.extend(bytes),
                Step::Done => return String::from_utf8(out).unwrap(),
                _ => match pieces.next() {
                    Some(piece) => filter.push(piece.to_vec().into()),
                    None => filter.finish(),
                },
            }
        }
    }

    #[test]
    fn only_the_capabilities_change_however_the_advertisement_is_cut() {
        let service = "001f# service=git-receive-pack\n0000000eversion 1\n";
        let plain = format!("{service}000fid a\0caps \n0009id b\n0000");
        let amended = format!("{service}0017id a\0caps  no-thin\n0009id b\n0000");
        for piece in [1, 5, 1000] {
            assert_eq!(filtered(&plain, piece), amended);
            for unchanged in [&amended[..], "<html>", "00", "00ffcut short"] {
                assert_eq!(filtered(unchanged, piece), unchanged);
            }
        }
    }
}
