//! Reads the body of `git push`, a bundle or a bare pack, one object at a time as it arrives.

mod delta;
mod store;

use gix_pack::data::Entry;

use self::delta::Insertions;
use self::store::{Object, Store, kind_of};
use super::compressed::Unpack;
use super::container::{Container, Framed, Member, Window, number};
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
        entry: Entry,
        stream: Box<Unpack<Contents>>,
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
}

/// An object is read whole if it may serve as a base, and otherwise streams.
enum Contents {
    Whole(Vec<u8>),
    Streamed(Box<dyn Reader>),
}

impl Reader for Contents {
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        match self {
            Self::Whole(data) if data.len() + bytes.len() > limits::GIT_OBJECT => {
                return Err(MALFORMED.into());
            }
            Self::Whole(data) => data.extend_from_slice(bytes),
            Self::Streamed(reader) => reader.feed(bytes, cx)?,
        }
        Ok(())
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        if let Self::Streamed(reader) = self {
            reader.end(cx)
        } else {
            Ok(())
        }
    }

    fn cleared(&self) -> u64 {
        if let Self::Streamed(reader) = self {
            reader.cleared()
        } else {
            0
        }
    }
}

impl Pack {
    pub(super) fn new(place: Place, disk: &DiskBudget) -> Self {
        Self {
            place,
            state: State::Commands,
            store: Store::new(disk),
            entries_left: 0,
            tail: Member::default(),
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
            self.state = State::Entry;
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
        let contents = match entry.decompressed_size <= limits::GIT_OBJECT as u64 {
            true => Contents::Whole(Vec::new()),
            false => Contents::Streamed(self.unnamed_reader(&entry, cx)),
        };
        let stream = Box::new(Unpack::new(
            Decoder::single(Coding::Zlib),
            Box::new(contents),
        ));
        self.state = State::Data {
            start: window.at + header.len() as u64,
            entry,
            stream,
        };
        Ok(Some(header.len()))
    }

    fn unnamed_reader(&self, entry: &Entry, cx: &Context<'_>) -> Box<dyn Reader> {
        match entry.header.is_delta() {
            true => Framed::boxed(Insertions::new(
                self.place.named(b"a changed git object"),
                cx,
            )),
            false => Box::new(Sniff::new(self.place.named(b"a large git object"))),
        }
    }

    /// Reads the current entry, whose data has ended or was cut short.
    fn close_entry(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        let State::Data {
            entry, mut stream, ..
        } = std::mem::replace(&mut self.state, State::Entry)
        else {
            return Ok(());
        };
        let is_complete = stream.has_ended();
        let Contents::Whole(data) = &mut *stream.inner else {
            return stream.inner.end(cx);
        };
        let object = match kind_of(entry.header) {
            Some(kind) => Some(Object {
                kind,
                data: std::mem::take(data).into(),
            }),
            None if is_complete => self.store.rebuild(&entry, data, cx.tally)?,
            None => None,
        };
        let Some(object) = object else {
            return self.unnamed_reader(&entry, cx).read_all(data, cx);
        };
        let name = self.store.add(entry.pack_offset(), &object);
        Sniff::new(self.place.named(&name)).check(&object.data, cx)
    }
}

impl Container for Pack {
    fn step(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        match &mut self.state {
            State::Commands | State::BundleHeader => self.preamble(window, cx),
            State::Entry => self.entry(window, cx),
            State::Tail => self.tail.feed(window.bytes, cx).map(Some),
            State::Data { stream, .. } => {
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
        self.tail.close(cx)?;
        scan(rest, &self.place, cx)
    }

    fn cleared(&self) -> Option<u64> {
        match &self.state {
            State::Data { start, stream, .. } => Some(start + stream.cleared()),
            _ => self.tail.cleared(),
        }
    }
}
