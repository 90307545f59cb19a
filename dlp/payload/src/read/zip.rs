//! Reads zip files from the front, by their local headers, so that nothing has to be stored.
//!
//! Whatever lies between and after the entries is searched for further headers, so an entry is
//! read whether or not the directory at the end lists it.

use super::compressed::Unpack;
use super::container::{Container, Member, Window, find_or_hold};
use super::{Context, Place, Reader, Sniff, Text, scan};
use crate::codec::{Coding, Decoder};
use crate::{Cause, Stop};

const LOCAL_HEADER: &[u8] = b"PK\x03\x04";
const DESCRIPTOR: &[u8] = b"PK\x07\x08";
pub(super) const FIXED_PART: usize = 30;
const ENCRYPTED: u64 = 1 | 1 << 6;
const SIZE_FOLLOWS: u64 = 1 << 3;

enum State {
    Between,
    Stored {
        left: u64,
    },
    /// Stored by a writer that could not seek: a descriptor with the right size marks the end.
    StoredUntilDescriptor {
        start: u64,
    },
    Compressed {
        start: u64,
        stream: Box<Unpack<Sniff>>,
    },
}

pub(super) struct Zip {
    place: Place,
    state: State,
    member: Member,
}

impl Zip {
    pub(super) fn new(place: Place) -> Self {
        Self {
            place,
            state: State::Between,
            member: Member::default(),
        }
    }

    fn between(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        match find_or_hold(window, LOCAL_HEADER) {
            Ok(0) => self.header(window, cx),
            Err(0) => Ok(None),
            Ok(length) | Err(length) => {
                if !self.member.is_open() {
                    self.member.open(
                        window.at,
                        Box::new(Text::new(cx.engine(), self.place.clone())),
                    );
                }
                self.member.feed(&window.bytes[..length], cx).map(Some)
            }
        }
    }

    fn header(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        let Some(fixed) = window.bytes.get(..FIXED_PART) else {
            return Ok(None);
        };
        let name_end = FIXED_PART + little_endian(&fixed[26..28]) as usize;
        let Some(header) = window
            .bytes
            .get(..name_end + little_endian(&fixed[28..]) as usize)
        else {
            return Ok(None);
        };
        let Some(next) = window.bytes.get(header.len()..header.len() + 2) else {
            return Ok(None);
        };
        self.member.close(cx)?;
        let (name, extra) = (&header[FIXED_PART..name_end], &header[name_end..]);
        // The name is scanned by itself, because an adjacent length byte or tag would hide where a token
        // begins or ends.
        scan(name, &self.place, cx)?;
        scan(header, &self.place, cx)?;

        let (flags, start, place) = (
            little_endian(&fixed[6..8]),
            window.at + header.len() as u64,
            self.place.named(name),
        );
        let size = match little_endian(&fixed[18..22]) {
            0xffff_ffff => zip64_size(extra).ok_or(Cause::Malformed("zip header"))?,
            size => size,
        };
        let size_follows = flags & SIZE_FOLLOWS != 0;
        let compressed = |coding| State::Compressed {
            start,
            stream: Box::new(Unpack::new(
                Decoder::single(coding),
                Box::new(Sniff::new(place.clone())),
            )),
        };
        self.state = match little_endian(&fixed[8..10]) {
            _ if flags & ENCRYPTED != 0 => {
                return unreadable("an encrypted zip entry", header, &place, cx);
            }
            // Some writers call an empty entry deflated, and write no data for it.
            8 if size == 0 && !size_follows && next == b"PK" => State::Between,
            0 if size > 0 => State::Stored { left: size },
            0 if size_follows => State::StoredUntilDescriptor { start },
            0 => State::Between,
            method => match coding(method) {
                Some(coding) => compressed(coding),
                None => {
                    let what = "a zip entry in another compression than deflate, bzip2, zstd or xz";
                    return unreadable(what, header, &place, cx);
                }
            },
        };
        if matches!(
            self.state,
            State::Stored { .. } | State::StoredUntilDescriptor { .. }
        ) {
            self.member.open(start, Box::new(Sniff::new(place)));
        }
        Ok(Some(header.len()))
    }

    fn until_descriptor(
        &mut self,
        start: u64,
        window: Window<'_>,
        cx: &mut Context<'_>,
    ) -> Result<Option<usize>, Stop> {
        let length = match (find_or_hold(window, DESCRIPTOR), window.bytes.get(8..12)) {
            (Ok(0), Some(size)) if little_endian(size) == (window.at - start) & 0xffff_ffff => {
                self.state = State::Between;
                return self.member.close(cx).map(|()| Some(0));
            }
            (Ok(0), Some(_)) => DESCRIPTOR.len(),
            (Ok(0) | Err(0), _) => return Ok(None),
            (Ok(length) | Err(length), _) => length,
        };
        self.member.feed(&window.bytes[..length], cx).map(Some)
    }
}

/// What a header's compression method stands for.
pub(super) fn coding(method: u64) -> Option<Coding> {
    match method {
        8 => Some(Coding::RawDeflate),
        12 => Some(Coding::Bzip2),
        93 => Some(Coding::Zstd),
        95 => Some(Coding::Xz),
        _ => None,
    }
}

/// If the judge tolerates the entry, its data is scanned raw, and the next entries are still read.
fn unreadable(
    what: &'static str,
    header: &[u8],
    place: &Place,
    cx: &mut Context<'_>,
) -> Result<Option<usize>, Stop> {
    cx.tolerate(Cause::Unsupported(what).into(), place)
        .map(|()| Some(header.len()))
}

impl Container for Zip {
    fn step(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        let (length, is_done) = match &mut self.state {
            State::Between => return self.between(window, cx),
            &mut State::StoredUntilDescriptor { start } => {
                return self.until_descriptor(start, window, cx);
            }
            State::Stored { left } => (
                self.member.feed_counted(window.bytes, left, cx)?,
                *left == 0,
            ),
            State::Compressed { stream, .. } if stream.has_ended() => {
                if window.bytes.len() < LOCAL_HEADER.len() && !window.is_last {
                    return Ok(None);
                }
                let is_done = !stream.resumes_at(window.bytes);
                if is_done {
                    stream.inner.end(cx)?;
                }
                (0, is_done)
            }
            State::Compressed { stream, .. } => match stream.take(window.bytes, cx)? {
                0 if !stream.has_ended() => return Err(Cause::Malformed("zip entry").into()),
                length => (length, false),
            },
        };
        if is_done {
            self.state = State::Between;
        }
        Ok(Some(length))
    }

    fn end(&mut self, rest: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        self.member.close(cx)?;
        scan(rest, &self.place, cx)?;
        match &mut self.state {
            State::Compressed { stream, .. } => stream.inner.end(cx),
            // Other entries may have been taken for its contents.
            State::StoredUntilDescriptor { .. } => Err(Cause::Malformed("zip entry").into()),
            State::Between | State::Stored { .. } => Ok(()),
        }
    }

    fn cleared(&self) -> Option<u64> {
        match &self.state {
            State::Compressed { start, stream } => Some(start + stream.cleared()),
            _ => self.member.cleared(),
        }
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// The stored size from the extra field with the id 1, where it follows the original size.
fn zip64_size(mut extra: &[u8]) -> Option<u64> {
    loop {
        let (header, rest) = extra.split_at_checked(4)?;
        let (field, rest) = rest.split_at_checked(little_endian(&header[2..]) as usize)?;
        if little_endian(&header[..2]) == 1 {
            return field.get(8..16).or(field.get(..8)).map(little_endian);
        }
        extra = rest;
    }
}
