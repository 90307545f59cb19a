//! Reads multipart bodies. Each part is sniffed by itself, and a text part can be rewritten.

use memchr::memmem;

use super::carve::Armored;
use super::container::{Container, Member, Window, find_or_hold};
use super::format::parameter;
use super::{Context, Place, Sniff, scan};
use crate::{Cause, Length, Stop, limits};

pub(super) struct Multipart {
    place: Place,
    /// A line feed, two dashes and the boundary.
    delimiter: Vec<u8>,
    /// The open part, or the text before the first or after the last.
    member: Member,
}

impl Multipart {
    pub(super) fn new(place: Place, boundary: &[u8]) -> Self {
        Self {
            place,
            delimiter: [b"\n--", boundary].concat(),
            member: Member::default(),
        }
    }

    fn content(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        let found = find_or_hold(window, &self.delimiter);
        let content = &window.bytes[..found.unwrap_or_else(|held| held)];
        let content = content
            .strip_suffix(b"\r")
            .filter(|_| found.is_ok() || !window.is_last)
            .unwrap_or(content);
        self.member.feed(content, cx)?;
        if found.is_ok() {
            self.member.close(cx)?;
        }
        Ok((found.is_ok() || !content.is_empty()).then_some(content.len()))
    }

    /// Reads from a delimiter to the start of the content after it.
    fn headers(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        let (bytes, dashes) = (window.bytes, &self.delimiter[1..]);
        let length = match memmem::find(bytes, dashes) {
            Some(0..=2) | None if bytes.len() < dashes.len() + 4 && !window.is_last => {
                return Ok(None);
            }
            Some(start @ 0..=2) if bytes[start + dashes.len()..].starts_with(b"--") => {
                start + dashes.len() + 2
            }
            Some(start @ 0..=2) => {
                let blank_line = memchr::memchr_iter(b'\n', bytes)
                    .filter(|&at| at >= start)
                    .find_map(|at| match bytes[at..] {
                        [_, b'\n', ..] => Some(at + 2),
                        [_, b'\r', b'\n', ..] => Some(at + 3),
                        _ => None,
                    });
                match blank_line {
                    Some(end) if end <= limits::HEADER => end,
                    None if bytes.len() <= limits::HEADER => return Ok(None),
                    _ => return Err(Cause::Limit("headers").into()),
                }
            }
            _ => 0,
        };
        let headers = &bytes[..length];
        scan(headers, &self.place.binary(), cx)?;
        let name = parameter(headers, b"filename=")
            .or(parameter(headers, b"name="))
            .unwrap_or_default();
        let mut place = self.place.at(window.at + length as u64).named(name);
        let lower_case = headers.to_ascii_lowercase();
        let has = |text: &[u8]| memmem::find(&lower_case, text).is_some();
        if has(b"\ncontent-length:") {
            place.length = Length::Fixed;
        }
        if has(b"encoding: base64") || has(b"\ncontent-md5:") {
            place = place.binary();
        }
        let reader = match has(b"encoding: quoted-printable") && !place.is_shallow {
            true => Armored::quoted_printable(Box::new(Sniff::new(place.packed().lenient()))),
            false => Box::new(Sniff::new(place)),
        };
        self.member.open(window.at + length as u64, reader);
        Ok(Some(length))
    }
}

impl Container for Multipart {
    fn step(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        if self.member.is_open() {
            self.content(window, cx)
        } else {
            self.headers(window, cx)
        }
    }

    fn end(&mut self, rest: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        self.member.close(cx)?;
        scan(rest, &self.place.binary(), cx)
    }

    fn cleared(&self) -> Option<u64> {
        self.member.cleared()
    }
}
