//! Reads compressed data, which is cleared only once everything that it decodes to is cleared.

use super::lag::Lag;
use super::{Context, Place, Reader, Sniff, Text};
use crate::codec::{Coding, Decoder};
use crate::{Stop, limits};

const BUFFER: usize = 32 * 1024;
static ZEROS: [u8; BUFFER] = [0; BUFFER];
/// The cost of each decoder call beside its output, in bytes charged against the expansion limit.
const CALL_COST: usize = 256;

/// A decoder, and the reader of its output.
pub(super) struct Unpack<R: ?Sized> {
    decoder: Decoder,
    buffer: Vec<u8>,
    lag: Lag,
    read: u64,
    wrote: u64,
    pub(super) inner: Box<R>,
}

impl<R: Reader + ?Sized> Unpack<R> {
    pub(super) fn new(decoder: Decoder, inner: Box<R>) -> Self {
        Self {
            decoder,
            buffer: vec![0; BUFFER],
            lag: Lag::default(),
            read: 0,
            wrote: 0,
            inner,
        }
    }

    /// Reads as much of `bytes` as belongs to the stream, and says how much that was.
    pub(super) fn take(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<usize, Stop> {
        let (mut taken, wrote_before) = (0, self.wrote);
        loop {
            let (read, wrote) = match self.decoder.run(&bytes[taken..], &mut self.buffer) {
                Ok(progress) => progress,
                // The caller may go on past damage, so what came before it must be decided.
                Err(cause) => {
                    self.read += self.decoder.last_read() as u64 + taken as u64;
                    return self.inner.end(cx).and(Err(cause.into()));
                }
            };
            if read == 0 && wrote == 0 {
                break;
            }
            taken += read;
            self.wrote += wrote as u64;
            let cost = match self.buffer[..wrote] == ZEROS[..wrote] {
                true => wrote / limits::ZEROS_A_BYTE,
                false => wrote,
            };
            cx.tally.spend(cost + CALL_COST)?;
            if wrote > 0 {
                self.inner.feed(&self.buffer[..wrote], cx)?;
            }
        }
        if !self.decoder.coding().works_in_blocks() || self.decoder.has_ended() {
            self.lag
                .mark(self.read + taken as u64, self.wrote, self.inner.cleared());
        } else if self.wrote > wrote_before {
            // The decoder may have consumed part of the next block, so only earlier input is accounted for.
            self.lag.mark(self.read, self.wrote, self.inner.cleared());
        }
        self.read += taken as u64;
        Ok(taken)
    }

    pub(super) fn resumes_at(&mut self, next: &[u8]) -> bool {
        self.decoder.resumes_at(next)
    }

    pub(super) fn read(&self) -> u64 {
        self.read
    }

    pub(super) fn has_ended(&self) -> bool {
        self.decoder.has_ended()
    }

    pub(super) fn cleared(&self) -> u64 {
        self.lag.cleared()
    }
}

/// An input that opens with a compressed stream.
pub(crate) struct Compressed {
    stream: Unpack<dyn Reader>,
    /// File names, comments and skippable frames are in the clear, and the decoder drops them.
    raw: Text,
    /// What follows the stream, which may be another archive.
    tail: Option<Box<Sniff>>,
    /// The zeros before the tail. Tools pad to a block with them, and decoders skip them.
    padding: u64,
    in_padding: bool,
    place: Place,
    may_be_cut: bool,
}

impl Compressed {
    /// `place` must be packed.
    pub(crate) fn new(
        coding: Coding,
        inner: Box<dyn Reader>,
        place: Place,
        cx: &Context<'_>,
    ) -> Self {
        let (stream, raw) = (
            Unpack::new(Decoder::new(coding), inner),
            Text::new(cx.engine(), place.shallow()),
        );
        Self {
            stream,
            raw,
            tail: None,
            padding: 0,
            in_padding: true,
            place,
            may_be_cut: false,
        }
    }

    /// Accepts a stream that stops short, as the first part of an upload in parts does.
    pub(super) fn may_be_cut(self) -> Self {
        Self {
            may_be_cut: true,
            ..self
        }
    }
}

impl Reader for Compressed {
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        let taken = if self.tail.is_some() {
            0
        } else {
            self.stream.take(bytes, cx)?
        };
        if taken < bytes.len() && self.tail.is_none() {
            self.stream.inner.end(cx)?;
            self.tail = Some(Box::new(Sniff::new(self.place.deeper()?)));
        }
        if let Some(tail) = &mut self.tail {
            let rest = &bytes[taken..];
            let zeros = (rest.iter())
                .take_while(|&&byte| self.in_padding && byte == 0)
                .count();
            self.padding += zeros as u64;
            self.in_padding &= zeros == rest.len();
            tail.feed(&rest[zeros..], cx)?;
        }
        self.raw.feed(bytes, cx)
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        match &mut self.tail {
            Some(tail) => tail.end(cx)?,
            None => self.stream.inner.end(cx)?,
        }
        self.raw.end(cx)?;
        if self.stream.has_ended() || self.may_be_cut || self.stream.read == 0 {
            return Ok(());
        }
        Err(self.stream.decoder.coding().malformed().into())
    }

    fn cleared(&self) -> u64 {
        let decoded = self.tail.as_ref().map_or(self.stream.cleared(), |tail| {
            self.stream.read + self.padding + tail.cleared()
        });
        decoded.min(self.raw.cleared())
    }
}
