//! Reads the body of `git push`, a bundle or a bare pack, one object at a time as it arrives.

mod content;
mod delta;
mod object;
mod store;

use gix_pack::data::Entry;

use self::object::ObjectReader;
use self::store::{Source, Store};
use super::compressed::Unpack;
use super::container::{Container, Member, Window, number};
use super::{Context, Place, Reader, Sniff, scan};
use crate::codec::{Coding, Decoder};
use crate::{Cause, DiskBudget, Stop, limits};

const MALFORMED: Cause = Cause::Malformed("git pack");
const PACK_HEADER: usize = 12;
/// A size of ten bytes, and a SHA-256 id.
const LONGEST_ENTRY_HEADER: usize = 42;

enum State {
    /// The packets before the pack: which refs to change, a certificate, options.
    Commands,
    /// The lines before the pack in a bundle.
    BundleHeader,
    /// Before an entry, or before the checksum if none is left.
    Entry,
    Data {
        start: u64,
        offset: u64,
        stream: Box<Unpack<ObjectReader>>,
    },
    /// The checksum, and anything after it.
    Tail,
}

pub(super) struct Pack {
    place: Place,
    state: State,
    store: Store,
    entries_left: u32,
    tail: Member,
    is_push: bool,
    /// Where the pack begins in the input.
    origin: u64,
    /// The offsets of deltas whose base has not come. git completes a pack that it fetched by adding
    /// the bases at the end.
    waiting: Vec<u64>,
}

impl Pack {
    pub(super) fn new(place: Place, disk: &DiskBudget) -> Self {
        Self {
            place,
            state: State::Commands,
            store: Store::new(disk),
            entries_left: 0,
            tail: Member::default(),
            is_push: false,
            origin: 0,
            waiting: Vec::new(),
        }
    }

    fn preamble(
        &mut self,
        window: Window<'_>,
        cx: &mut Context<'_>,
    ) -> Result<Option<usize>, Stop> {
        let bytes = window.bytes;
        let Some(opening) = bytes.first_chunk::<4>() else {
            return Ok(None);
        };
        if opening == b"PACK" {
            let Some(header) = bytes.first_chunk::<PACK_HEADER>() else {
                return Ok(None);
            };
            (_, self.entries_left) =
                gix_pack::data::header::decode(header).map_err(|_| MALFORMED)?;
            self.store.spool.append(header)?;
            self.is_push = window.at > 0 && matches!(self.state, State::Commands);
            (self.origin, self.state) = (window.at, State::Entry);
            return Ok(Some(PACK_HEADER));
        }
        if window.at == 0 && opening[0] == b'#' {
            self.state = State::BundleHeader;
        }
        let line = match self.state {
            State::BundleHeader => memchr::memchr(b'\n', bytes).map(|end| 0..end + 1),
            _ => Some(4..(number(opening, 16).ok_or(MALFORMED)? as usize).max(4)),
        };
        let Some(line) = line.filter(|line| line.end <= bytes.len()) else {
            return Ok(None);
        };
        if memchr::memmem::find(&bytes[line.clone()], b"object-format=sha256").is_some() {
            self.store.hash = gix_hash::Kind::Sha256;
        }
        scan(&bytes[line.clone()], &self.place, cx)?;
        Ok(Some(line.end))
    }

    fn entry(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        if self.entries_left == 0 {
            self.read_waiting(cx)?;
            self.tail
                .open(window.at, Box::new(Sniff::new(self.place.deeper()?)));
            self.state = State::Tail;
            return Ok(Some(0));
        }
        let offset = self.store.spool.len();
        let entry = match Entry::from_bytes(window.bytes, offset, self.store.hash) {
            Ok(entry) => entry,
            Err(_) if window.bytes.len() < LONGEST_ENTRY_HEADER => return Ok(None),
            Err(_) => return Err(MALFORMED.into()),
        };
        let header = &window.bytes[..(entry.data_offset - offset) as usize];
        self.store.spool.append(header)?;
        self.entries_left -= 1;
        let source = self.store.source(&entry, cx)?;
        match source {
            Source::Missing if self.is_push || self.waiting.len() == limits::GIT_OBJECTS => {
                cx.tolerate(Cause::ThinPack.into(), &self.place)?;
            }
            Source::Missing => self.waiting.push(offset),
            _ => {}
        }
        let reader = Box::new(self.reader(source, &entry));
        self.state = State::Data {
            start: window.at + header.len() as u64,
            offset,
            stream: Box::new(Unpack::new(Decoder::single(Coding::Zlib), reader)),
        };
        Ok(Some(header.len()))
    }

    fn reader(&self, source: Source, entry: &Entry) -> ObjectReader {
        let (size, place) = (entry.decompressed_size, self.place.clone());
        ObjectReader::new(source, size, self.store.hash, place)
    }

    /// Ends the current entry, whose data has ended or was cut short.
    fn close_entry(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        match std::mem::replace(&mut self.state, State::Entry) {
            State::Data { offset, stream, .. } => stream.inner.close(offset, &mut self.store, cx),
            _ => Ok(()),
        }
    }

    /// Rebuilds the deltas that came before their bases.
    fn read_waiting(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        while !self.waiting.is_empty() {
            let waiting = std::mem::take(&mut self.waiting);
            for &offset in &waiting {
                let entry = self.store.entry_at(offset, cx)?;
                let mut reader = match self.store.source(&entry, cx)? {
                    Source::Missing => {
                        self.waiting.push(offset);
                        continue;
                    }
                    source => self.reader(source, &entry),
                };
                (self.store).inflate(&entry, cx, |bytes, cx| reader.feed(bytes, cx))?;
                reader.close(offset, &mut self.store, cx)?;
            }
            if self.waiting.len() == waiting.len() {
                self.waiting.clear();
                cx.tolerate(Cause::ThinPack.into(), &self.place)?;
            }
        }
        Ok(())
    }
}

impl Container for Pack {
    fn step(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        match &mut self.state {
            State::Commands | State::BundleHeader => self.preamble(window, cx),
            State::Entry => self.entry(window, cx),
            State::Tail => self.tail.feed(window.bytes, cx).map(Some),
            State::Data { start, stream, .. } => {
                if window.at - *start > limits::GIT_HELD {
                    stream.inner.stop_waiting(cx)?;
                }
                let length = stream.take(window.bytes, cx)?;
                self.store.spool.append(&window.bytes[..length])?;
                match stream.has_ended() {
                    true => self.close_entry(cx)?,
                    false if length == 0 => return Err(MALFORMED.into()),
                    false => {}
                }
                Ok(Some(length))
            }
        }
    }

    fn end(&mut self, rest: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        self.close_entry(cx)?;
        if self.entries_left == 0 {
            self.read_waiting(cx)?;
        }
        self.tail.close(cx)?;
        scan(rest, &self.place, cx)
    }

    fn cleared(&self) -> Option<u64> {
        let read = match &self.state {
            State::Data { start, stream, .. } => Some(start + stream.cleared()),
            _ => self.tail.cleared(),
        };
        let Some(&first) = self.waiting.first() else {
            return read;
        };
        let held_from = first.max(self.store.spool.len().saturating_sub(limits::GIT_HELD));
        Some((self.origin + held_from).min(read.unwrap_or(u64::MAX)))
    }
}
