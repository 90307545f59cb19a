//! The bytes of one event, which are what is stored and hashed.
//!
//! Every field has a fixed place or a length before it, so no two events share an encoding.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use crate::chain::RunId;
use crate::event::{Event, Kind, MAX_DETAILS, MAX_NAME, MAX_TEXT, Value, Verdict};

const VERSION: u8 = 1;
const TIME: Range<usize> = 1..9;
const COUNT: Range<usize> = 9..13;
const CUT_MARK: &str = "…";

const TEXT: u8 = 1;
const NUMBER: u8 = 2;
const FLAG: u8 = 3;
const ADDRESS_V4: u8 = 4;
const ADDRESS_V6: u8 = 5;

/// Appends `event`, which happened `time` microseconds after the Unix epoch.
pub(crate) fn encode(event: &Event<'_>, time: i64, out: &mut Vec<u8>) {
    out.push(VERSION);
    out.extend_from_slice(&time.to_be_bytes());
    out.extend_from_slice(&event.count.to_be_bytes());
    out.extend_from_slice(&[event.kind as u8, event.verdict as u8]);
    put_text(event.client, MAX_NAME, out);
    put_text(event.host, MAX_NAME, out);
    put_number(event.port.into(), out);
    put_text(event.target, MAX_TEXT, out);
    put_text(event.rule, MAX_NAME, out);
    put_text(event.reason, MAX_TEXT, out);
    put_number(event.bytes_up, out);
    put_number(event.bytes_down, out);
    let present = event
        .details
        .iter()
        .filter(|(_, value)| !matches!(value, Value::Absent));
    for (name, value) in present.take(MAX_DETAILS) {
        put_text(name, MAX_NAME, out);
        put_value(value, out);
    }
}

fn put_value(value: &Value<'_>, out: &mut Vec<u8>) {
    match *value {
        Value::Absent => {}
        Value::Text(text) => {
            out.push(TEXT);
            put_text(text, MAX_TEXT, out);
        }
        Value::Number(number) => {
            out.push(NUMBER);
            put_number(number, out);
        }
        Value::Flag(flag) => out.extend_from_slice(&[FLAG, flag.into()]),
        Value::Address(address) => {
            match address.ip() {
                IpAddr::V4(ip) => {
                    out.push(ADDRESS_V4);
                    out.extend_from_slice(&ip.octets());
                }
                IpAddr::V6(ip) => {
                    out.push(ADDRESS_V6);
                    out.extend_from_slice(&ip.octets());
                }
            }
            put_number(address.port().into(), out);
        }
    }
}

/// Unsigned LEB128.
fn put_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn put_text(text: &str, limit: usize, out: &mut Vec<u8>) {
    if text.len() <= limit {
        put_number(text.len() as u64, out);
        out.extend_from_slice(text.as_bytes());
    } else {
        let kept = &text[..text.floor_char_boundary(limit - CUT_MARK.len())];
        put_number((kept.len() + CUT_MARK.len()) as u64, out);
        out.extend_from_slice(kept.as_bytes());
        out.extend_from_slice(CUT_MARK.as_bytes());
    }
}

pub(crate) fn time_of(body: &[u8]) -> Option<i64> {
    Some(i64::from_be_bytes(body.get(TIME)?.try_into().ok()?))
}

pub(crate) fn count_of(body: &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(body.get(COUNT)?.try_into().ok()?))
}

/// How many lost decisions the event reports.
pub(crate) fn losses_in(body: &[u8]) -> u64 {
    let is_note = substance(body).first() == Some(&(Kind::Lost as u8));
    count_of(body).filter(|_| is_note).map_or(0, u64::from)
}

/// The run that the event reports as killed.
pub(crate) fn killed_run(body: &[u8]) -> Option<RunId> {
    substance(body)
        .first()
        .filter(|kind| **kind == Kind::Lost as u8)?;
    let (_, event, _) = Decoder::event(body)?;
    hex::FromHex::from_hex(event.target).ok().map(RunId)
}

/// Adds to the count of an event that [`encode`] wrote. `None` if the sum does not fit.
pub(crate) fn add_count(body: &mut [u8], more: u32) -> Option<()> {
    let sum = count_of(body)?.checked_add(more)?;
    body[COUNT].copy_from_slice(&sum.to_be_bytes());
    Some(())
}

/// The body without its time and count. It is equal for events that can be merged.
pub(crate) fn substance(body: &[u8]) -> &[u8] {
    body.get(COUNT.end..).unwrap_or_default()
}

/// The fields that queries filter on. They come first in a body, and are read without checking the rest.
pub(crate) struct Outline<'a> {
    pub(crate) time: i64,
    pub(crate) kind: Kind,
    pub(crate) verdict: Verdict,
    pub(crate) client: &'a [u8],
    pub(crate) host: &'a [u8],
}

impl<'a> Outline<'a> {
    pub(crate) fn of(body: &'a [u8]) -> Option<Self> {
        let mut rest = Decoder(substance(body));
        let [kind, verdict] = rest.array()?;
        Some(Self {
            time: time_of(body)?,
            kind: Kind::from_code(kind)?,
            verdict: Verdict::from_code(verdict)?,
            client: rest.bytes()?,
            host: rest.bytes()?,
        })
    }
}

/// What is left of a body to be read.
pub(crate) struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    /// The time and the event, whose details are left in the decoder. `None` if it is malformed.
    pub(crate) fn event(body: &'a [u8]) -> Option<(i64, Event<'a>, Self)> {
        let mut rest = Self(body);
        if rest.array()? != [VERSION] {
            return None;
        }
        let time = i64::from_be_bytes(rest.array()?);
        let count = u32::from_be_bytes(rest.array()?);
        let [kind, verdict] = rest.array()?;
        let event = Event::new(Kind::from_code(kind)?, Verdict::from_code(verdict)?)
            .count(count)
            .client(rest.text()?)
            .host(rest.text()?, rest.port()?)
            .target(rest.text()?)
            .rule(rest.text()?)
            .reason(rest.text()?)
            .bytes(rest.number()?, rest.number()?);
        Some((time, event, rest))
    }

    pub(crate) fn details(mut self) -> Option<Vec<(&'a str, Value<'a>)>> {
        let mut details = Vec::new();
        while !self.0.is_empty() && details.len() < MAX_DETAILS {
            details.push((self.text()?, self.value()?));
        }
        self.0.is_empty().then_some(details)
    }

    fn value(&mut self) -> Option<Value<'a>> {
        Some(match self.array()? {
            [TEXT] => Value::Text(self.text()?),
            [NUMBER] => Value::Number(self.number()?),
            [FLAG] => Value::Flag(self.array()? != [0]),
            [ADDRESS_V4] => SocketAddr::new(self.array::<4>()?.into(), self.port()?).into(),
            [ADDRESS_V6] => SocketAddr::new(self.array::<16>()?.into(), self.port()?).into(),
            _ => return None,
        })
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*array)
    }

    fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let [byte] = self.array()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn port(&mut self) -> Option<u16> {
        self.number()?.try_into().ok()
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?.try_into().ok()?;
        self.0.split_off(..length)
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}
