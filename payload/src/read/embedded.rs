//! Files in base64 that fill a JSON string or a whole input, as the tarball of `npm publish` does.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::lag::Lag;
use super::{Context, Place, Reader, Sniff};
use crate::{Setting, Stop, json};

/// How gzip, zip and zstd files begin in base64.
const ARCHIVES: [&[u8]; 3] = [b"H4sI", b"UEsDB", b"KLUv"];
/// The most of one of those that can be left at the end of a piece.
const CUT_MARK: usize = 4;
/// The longest opening that is looked at: a data URL's type, and a few symbols.
const MAX_OPENING: usize = 128;
/// Enough symbols for every mark of an archive or of media.
const MARK: usize = 10;

/// Whether `bytes` may hold the start of an archive.
pub(super) fn may_hold_archive(bytes: &[u8]) -> bool {
    static FINDERS: LazyLock<[Finder<'_>; 3]> = LazyLock::new(|| ARCHIVES.map(Finder::new));
    FINDERS.iter().any(|finder| finder.find(bytes).is_some())
}

pub(super) fn opens_with_archive(bytes: &[u8]) -> bool {
    ARCHIVES.iter().any(|mark| bytes.starts_with(mark))
}

/// Foresees an archive whose start is cut in two, or is still held back by the scanner.
#[derive(Default)]
pub(super) struct Lookout {
    tail: Vec<u8>,
    fed: u64,
    /// An archive may start in what was fed up to here.
    marked_to: u64,
}

impl Lookout {
    /// Notes the next `bytes`, after which the input has been `passed` on up to some offset.
    pub(super) fn note(&mut self, bytes: &[u8], passed: u64) {
        self.fed += bytes.len() as u64;
        let last = |count: usize| &bytes[bytes.len().saturating_sub(count)..];
        let held = last(self.fed.saturating_sub(passed) as usize + CUT_MARK);
        if self.completes_mark(bytes) || may_hold_archive(held) {
            self.marked_to = self.fed;
        }
        self.tail.extend_from_slice(last(CUT_MARK));
        self.tail.drain(..self.tail.len().saturating_sub(CUT_MARK));
    }

    pub(super) fn expects_archive(&self, next: &[u8], passed: u64) -> bool {
        passed < self.marked_to || self.completes_mark(next) || may_hold_archive(next)
    }

    fn completes_mark(&self, next: &[u8]) -> bool {
        may_hold_archive(&[&self.tail, &next[..next.len().min(CUT_MARK)]].concat())
    }
}

/// What the current string has turned out to be.
#[derive(Default)]
pub(super) struct Embedded {
    kind: Kind,
    opening: Vec<u8>,
}

#[derive(Default)]
enum Kind {
    #[default]
    Unknown,
    Text,
    Media,
    Archive(Box<Base64>),
}

impl Embedded {
    /// Reads more of the string. `at` is the offset of `bytes` in the input.
    pub(super) fn feed(
        &mut self,
        mut bytes: &[u8],
        at: u64,
        place: &Place,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let end = at + bytes.len() as u64;
        if let Kind::Unknown = self.kind {
            let wanted = if self.opening.is_empty() && !bytes.starts_with(b"d") {
                MARK
            } else {
                MAX_OPENING
            };
            let opening;
            (opening, bytes) = bytes.split_at(bytes.len().min(wanted - self.opening.len()));
            self.opening.extend_from_slice(opening);
            self.choose(end - bytes.len() as u64, place, cx)?;
        }
        match &mut self.kind {
            Kind::Archive(archive) => match archive.feed(bytes, end, cx)? {
                true => Ok(()),
                false => self.close(cx),
            },
            Kind::Media if bytes.contains(&b' ') => self.close(cx),
            _ => Ok(()),
        }
    }

    fn choose(&mut self, end: u64, place: &Place, cx: &mut Context<'_>) -> Result<(), Stop> {
        let symbols = match memchr::memchr(b',', &self.opening) {
            _ if !self.opening.starts_with(b"data:") => &self.opening[..],
            Some(comma) => &self.opening[comma + 1..],
            None => &[],
        };
        if opens_with_archive(symbols) && !place.is_shallow {
            let mut archive = Base64::new(
                Sniff::guess(place.packed().deeper()?),
                end - symbols.len() as u64,
            );
            let goes_on = archive.feed(symbols, end, cx)?;
            self.kind = Kind::Archive(Box::new(archive));
            return if goes_on { Ok(()) } else { self.close(cx) };
        }
        if json::is_media(symbols) {
            self.kind = Kind::Media;
        } else if symbols.len() >= MARK || self.opening.len() == MAX_OPENING {
            self.kind = Kind::Text;
        }
        Ok(())
    }

    /// Ends the file. The rest of the string is text.
    pub(super) fn close(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        match std::mem::replace(&mut self.kind, Kind::Text) {
            Kind::Archive(mut archive) => archive.inner.end(cx),
            _ => Ok(()),
        }
    }

    /// Starts on the next string.
    pub(super) fn open(&mut self) {
        self.opening.clear();
        self.kind = Kind::Unknown;
    }

    pub(super) fn is_undecided(&self) -> bool {
        matches!(self.kind, Kind::Unknown)
    }

    pub(super) fn setting(&self) -> Option<Setting> {
        match self.kind {
            Kind::Unknown | Kind::Text => None,
            Kind::Media => Some(Setting::Media),
            Kind::Archive(_) => Some(Setting::Packed),
        }
    }

    /// How much of the input is cleared, while an archive is open.
    pub(super) fn cleared(&self) -> Option<u64> {
        match &self.kind {
            Kind::Archive(archive) => Some(archive.lag.cleared()),
            _ => None,
        }
    }
}

/// Decodes base64 in either alphabet, through line breaks and JSON escapes.
struct Base64 {
    inner: Sniff,
    lag: Lag,
    escape: Vec<u8>,
    bits: u32,
    bit_count: u8,
    decoded: u64,
}

impl Base64 {
    fn new(inner: Sniff, start: u64) -> Self {
        let mut lag = Lag::default();
        lag.mark(start, 0, 0);
        Self {
            inner,
            lag,
            escape: Vec::new(),
            bits: 0,
            bit_count: 0,
            decoded: 0,
        }
    }

    /// Reads `bytes`, which end at `end`, and says whether the base64 goes on after them.
    fn feed(&mut self, bytes: &[u8], end: u64, cx: &mut Context<'_>) -> Result<bool, Stop> {
        let mut out = Vec::with_capacity(bytes.len());
        let goes_on = bytes.iter().all(|&byte| self.take(byte, &mut out));
        self.inner.feed(&out, cx)?;
        self.decoded += out.len() as u64;
        self.lag.mark(
            end,
            self.decoded + u64::from(self.bit_count > 0),
            self.inner.cleared(),
        );
        Ok(goes_on)
    }

    fn take(&mut self, mut byte: u8, out: &mut Vec<u8>) -> bool {
        if byte == b'\\' || !self.escape.is_empty() {
            self.escape.push(byte);
            if matches!(self.escape[..], [_] | [_, b'u', ..]) && self.escape.len() < 6 {
                return true;
            }
            byte = json::unescape(&self.escape)[0];
            self.escape.clear();
        }
        let value = match byte {
            b'A'..=b'Z' => byte - b'A',
            b'a'..=b'z' => byte - b'a' + 26,
            b'0'..=b'9' => byte - b'0' + 52,
            b'+' | b'-' => 62,
            b'/' | b'_' => 63,
            _ => return matches!(byte, b'\r' | b'\n'),
        };
        (self.bits, self.bit_count) = (self.bits << 6 | u32::from(value), self.bit_count + 6);
        if self.bit_count >= 8 {
            self.bit_count -= 8;
            out.push((self.bits >> self.bit_count) as u8);
        }
        true
    }
}
