//! AWS's binary event streams, in which Bedrock replies.
//!
//! A message is its length, its headers' length, a checksum of those two, the headers, a payload
//! and a checksum of all that. A `chunk` holds the model's own event, as base64 in JSON.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;

use super::{Envelope, Form, Frame, Framing};
use crate::filter::Inbox;
use crate::json::{self, Cursor, Span};
use crate::{Cause, Stop, limits};

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
/// The length of a header's name, the name, and the type of a string. Its length follows.
const EVENT_TYPE: &[u8] = b"\x0b:event-type\x07";
const MALFORMED: Cause = Cause::Malformed("AWS event stream");

#[derive(Default)]
pub(in crate::reply) struct AwsEvents {
    unfinished: Vec<u8>,
}

pub(in crate::reply) struct Message {
    pub(super) bytes: Bytes,
    content: Range<usize>,
    is_base64: bool,
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_be_bytes()
}

fn ends_with_checksum(bytes: &[u8]) -> bool {
    (bytes.split_last_chunk()).is_some_and(|(checked, sum)| checksum(checked) == *sum)
}

/// The lengths of the message that `bytes` open with, and of its headers, once they are there.
fn lengths(bytes: &[u8]) -> Result<Option<(usize, usize)>, Cause> {
    let Some(prelude) = bytes.first_chunk::<PRELUDE>() else {
        return Ok(None);
    };
    let [whole, headers] = [0, 1].map(|at| u32::from_be_bytes(prelude.as_chunks().0[at]) as usize);
    if !ends_with_checksum(prelude) || whole < headers.saturating_add(PRELUDE + CHECKSUM) {
        Err(MALFORMED)
    } else if whole > limits::EVENT {
        Err(Cause::Limit("the size of an event"))
    } else {
        Ok(Some((whole, headers)))
    }
}

fn event_type(headers: &[u8]) -> Option<&[u8]> {
    let start = memchr::memmem::find(headers, EVENT_TYPE)? + EVENT_TYPE.len();
    let (length, rest) = headers[start..].split_first_chunk()?;
    rest.get(..u16::from_be_bytes(*length).into())
}

/// Where the base64 stands in a chunk's payload, and what it decodes to.
fn inner_event(bytes: &[u8], mut rest: Range<usize>) -> Option<(Range<usize>, Vec<u8>)> {
    let mut cursor = Cursor::default();
    while !rest.is_empty() {
        let (span, length) = cursor.step(&bytes[rest.clone()]);
        let range = rest.start..rest.start + length;
        rest.start = range.end;
        if span == Span::Content && cursor.path() == b".bytes" {
            let decoded = BASE64_STANDARD.decode(json::unescape(&bytes[range.clone()]));
            return Some((range, decoded.ok()?));
        }
    }
    None
}

fn open(bytes: Bytes, headers: usize) -> Result<Frame, Cause> {
    // Or a rewrite would give a damaged message a good checksum.
    if !ends_with_checksum(&bytes) {
        return Err(MALFORMED);
    }
    let payload = PRELUDE + headers..bytes.len() - CHECKSUM;
    let name = bytes.slice_ref(event_type(&bytes[PRELUDE..payload.start]).unwrap_or_default());
    let inner = (name == "chunk")
        .then(|| inner_event(&bytes, payload.clone()))
        .flatten();
    let is_base64 = inner.is_some();
    let (range, content) = match inner {
        Some((range, decoded)) => (range, decoded.into()),
        None => (payload.clone(), bytes.slice(payload)),
    };
    Ok(Frame {
        content,
        form: Form::Json(name),
        envelope: Envelope::Aws(Box::new(Message {
            bytes,
            content: range,
            is_base64,
        })),
    })
}

impl Message {
    pub(super) fn with_content(&self, content: &[u8]) -> Bytes {
        let mut out = self.bytes[..self.content.start].to_vec();
        match self.is_base64 {
            true => out.extend(BASE64_STANDARD.encode(content).bytes()),
            false => out.extend_from_slice(content),
        }
        out.extend_from_slice(&self.bytes[self.content.end..self.bytes.len() - CHECKSUM]);
        let length = (out.len() + CHECKSUM) as u32;
        out[..4].copy_from_slice(&length.to_be_bytes());
        let of_lengths = checksum(&out[..PRELUDE - CHECKSUM]);
        out[PRELUDE - CHECKSUM..PRELUDE].copy_from_slice(&of_lengths);
        out.extend(checksum(&out));
        out.into()
    }
}

impl Framing for AwsEvents {
    fn next(&mut self, inbox: &mut Inbox) -> Result<Option<Frame>, Stop> {
        loop {
            let wanted = match lengths(&self.unfinished)? {
                Some((whole, headers)) if whole == self.unfinished.len() => {
                    return Ok(Some(open(
                        std::mem::take(&mut self.unfinished).into(),
                        headers,
                    )?));
                }
                Some((whole, _)) => whole,
                None => PRELUDE,
            };
            match inbox.take(wanted - self.unfinished.len()) {
                Some(piece) => self.unfinished.extend_from_slice(&piece),
                None if inbox.finished && !self.unfinished.is_empty() => {
                    return Err(MALFORMED.into());
                }
                None => return Ok(None),
            }
        }
    }
}
