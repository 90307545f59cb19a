//! Reads tar files: ustar, pax and GNU.

use super::container::{Container, Member, Window, number};
use super::{Context, Place, Sniff, scan};
use crate::{Cause, Stop, limits};

const BLOCK: usize = 512;
const MALFORMED: Cause = Cause::Malformed("tar header");

pub(super) struct Tar {
    place: Place,
    member: Member,
    /// What is left of the open member.
    left: u64,
    /// The last block was one of the empty ones that end an archive.
    after_end: bool,
    /// The next block continues the map of a sparse file of this size.
    sparse: Option<u64>,
    /// What an extended header said about the next member.
    next_name: Option<Vec<u8>>,
    next_size: Option<u64>,
}

impl Tar {
    pub(super) fn new(place: Place) -> Self {
        Self {
            place,
            member: Member::default(),
            left: 0,
            after_end: false,
            sparse: None,
            next_name: None,
            next_size: None,
        }
    }

    fn open(&mut self, at: u64, size: u64, place: Place) {
        if size > 0 {
            self.left = size;
            self.member.open(at, Box::new(Sniff::new(place)));
        }
    }

    /// Takes in the header at `start`, and returns where it ends.
    fn header(&mut self, window: Window<'_>, start: usize) -> Result<Option<usize>, Stop> {
        let (end, header) = (start + BLOCK, &window.bytes[start..start + BLOCK]);
        let data_at = window.at + end as u64;
        if let Some(size) = self.sparse.take() {
            match header[504] {
                0 => self.open(data_at, size, self.place.clone()),
                _ => self.sparse = Some(size),
            }
            return Ok(Some(end));
        }
        let is_empty = header.iter().all(|&byte| byte == 0);
        let after_end = std::mem::replace(&mut self.after_end, is_empty);
        let size = match size_field(&header[124..136]).filter(|_| has_checksum(header)) {
            _ if is_empty => return Ok(Some(end)),
            Some(size) => size,
            None if after_end => {
                self.open(window.at, u64::MAX, self.place.deeper()?);
                return Ok(Some(0));
            }
            None => return Err(MALFORMED.into()),
        };
        match header[156] {
            kind @ (b'L' | b'x') if size <= limits::HEADER as u64 => {
                let Some(data) = window.bytes.get(end..end + size as usize) else {
                    return Ok(None);
                };
                if kind == b'L' {
                    self.next_name = Some(until_nul(data).to_vec());
                } else {
                    self.next_name = record(data, b" path=").map(<[u8]>::to_vec);
                    self.next_size = record(data, b" size=").and_then(|digits| number(digits, 10));
                }
                return Ok(Some(end + data.len()));
            }
            b'S' if header[482] != 0 => self.sparse = Some(size),
            _ => {
                let name = self.next_name.take().unwrap_or_else(|| name(header));
                let size = self.next_size.take().unwrap_or(size);
                self.open(data_at, size, self.place.named(&name));
            }
        }
        Ok(Some(end))
    }
}

impl Container for Tar {
    fn step(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        if self.member.is_open() {
            return self
                .member
                .feed_counted(window.bytes, &mut self.left, cx)
                .map(Some);
        }
        let padding = (window.at.next_multiple_of(BLOCK as u64) - window.at) as usize;
        if window.bytes.len() < padding + BLOCK {
            return Ok(None);
        }
        let Some(end) = self.header(window, padding)? else {
            return Ok(None);
        };
        scan(&window.bytes[..end], &self.place, cx)?;
        Ok(Some(end))
    }

    fn end(&mut self, rest: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        self.member.close(cx)?;
        super::Reader::read_all(&mut Sniff::new(self.place.deeper()?), rest, cx)
    }

    fn cleared(&self) -> Option<u64> {
        self.member.cleared()
    }
}

fn until_nul(field: &[u8]) -> &[u8] {
    &field[..memchr::memchr(0, field).unwrap_or(field.len())]
}

fn name(header: &[u8]) -> Vec<u8> {
    match (until_nul(&header[345..500]), until_nul(&header[..100])) {
        (folder @ [_, ..], name) if header[262] == 0 => [folder, b"/", name].concat(),
        (_, name) => name.to_vec(),
    }
}

fn record<'a>(records: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    records
        .split(|&byte| byte == b'\n')
        .find_map(|line| line[memchr::memchr(b' ', line)?..].strip_prefix(key))
}

/// Octal, or binary for a size that octal cannot hold.
fn size_field(field: &[u8]) -> Option<u64> {
    match field.strip_prefix(&[0x80, 0, 0, 0]) {
        Some(binary) => Some(u64::from_be_bytes(binary.try_into().ok()?)),
        None if until_nul(field).trim_ascii().is_empty() => Some(0),
        None => number(until_nul(field).trim_ascii(), 8),
    }
}

fn has_checksum(header: &[u8]) -> bool {
    let sum = |bytes: &[u8]| bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>();
    size_field(&header[148..156]) == Some(sum(header) - sum(&header[148..156]) + sum(b"        "))
}
