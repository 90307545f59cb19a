//! What all formats that hold members have in common: headers read whole, contents streamed.

use super::{Context, Reader};
use crate::{Cause, Stop, limits};

/// What a [`Container`] is shown.
#[derive(Clone, Copy)]
pub(super) struct Window<'a> {
    /// All input that has not been consumed. Never empty.
    pub(super) bytes: &'a [u8],
    /// Its offset in the container.
    pub(super) at: u64,
    /// No more will come.
    pub(super) is_last: bool,
}

pub(super) trait Container: Send {
    /// Consumes some bytes, or none while changing state. `None` asks for more input.
    fn step(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop>;

    /// Ends the input. `rest` was never consumed, and must still be scanned.
    fn end(&mut self, rest: &[u8], cx: &mut Context<'_>) -> Result<(), Stop>;

    /// How much is cleared, if that is less than all that was consumed.
    fn cleared(&self) -> Option<u64>;

    /// As [`Reader::is_light`].
    fn is_light(&self, _next: &[u8]) -> bool {
        false
    }
}

/// Makes a reader of a container, by keeping what it has not consumed.
pub(super) struct Framed<C> {
    container: C,
    pending: Vec<u8>,
    consumed: u64,
}

impl<C: Container + 'static> Framed<C> {
    pub(super) fn boxed(container: C) -> Box<dyn Reader> {
        Box::new(Self {
            container,
            pending: Vec::new(),
            consumed: 0,
        })
    }

    fn run<'a>(
        &mut self,
        mut bytes: &'a [u8],
        is_last: bool,
        cx: &mut Context<'_>,
    ) -> Result<&'a [u8], Stop> {
        while !bytes.is_empty()
            && let Some(length) = self.container.step(
                Window {
                    bytes,
                    at: self.consumed,
                    is_last,
                },
                cx,
            )?
        {
            bytes = &bytes[length..];
            self.consumed += length as u64;
        }
        Ok(bytes)
    }
}

impl<C: Container + 'static> Reader for Framed<C> {
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        let mut pending = std::mem::take(&mut self.pending);
        if pending.is_empty() {
            pending.extend_from_slice(self.run(bytes, false, cx)?);
        } else {
            pending.extend_from_slice(bytes);
            let left = self.run(&pending, false, cx)?.len();
            pending.drain(..pending.len() - left);
        }
        self.pending = pending;
        // A zip header can hold a name and an extra field of the full length each.
        if self.pending.len() > 3 * limits::HEADER {
            Err(Cause::Limit("headers").into())
        } else {
            Ok(())
        }
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        let pending = std::mem::take(&mut self.pending);
        let rest = self.run(&pending, true, cx)?;
        self.container.end(rest, cx)
    }

    fn cleared(&self) -> u64 {
        self.container.cleared().unwrap_or(self.consumed)
    }

    fn is_light(&self, next: &[u8]) -> bool {
        self.pending.is_empty() && self.container.is_light(next)
    }
}

/// The member of a container that is being read, if any.
#[derive(Default)]
pub(super) struct Member(Option<(u64, Box<dyn Reader>)>);

impl Member {
    pub(super) fn open(&mut self, at: u64, reader: Box<dyn Reader>) {
        self.0 = Some((at, reader));
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<usize, Stop> {
        if let Some((_, reader)) = &mut self.0 {
            reader.feed(bytes, cx)?;
        }
        Ok(bytes.len())
    }

    /// Feeds up to `left` bytes, and closes the member after the last.
    pub(super) fn feed_counted(
        &mut self,
        bytes: &[u8],
        left: &mut u64,
        cx: &mut Context<'_>,
    ) -> Result<usize, Stop> {
        let length = self.feed(&bytes[..(*left).min(bytes.len() as u64) as usize], cx)?;
        *left -= length as u64;
        if *left == 0 {
            self.close(cx)?;
        }
        Ok(length)
    }

    pub(super) fn close(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        self.0
            .take()
            .map_or(Ok(()), |(_, mut reader)| reader.end(cx))
    }

    pub(super) fn cleared(&self) -> Option<u64> {
        self.0.as_ref().map(|(at, reader)| at + reader.cleared())
    }
}

/// Where `needle` starts in `window`, or else where a partial match starts at the very end.
pub(super) fn find_or_hold(window: Window<'_>, needle: &[u8]) -> Result<usize, usize> {
    let bytes = window.bytes;
    memchr::memmem::find(bytes, needle).ok_or_else(|| {
        let mut starts = bytes.len().saturating_sub(needle.len())..bytes.len();
        starts
            .find(|&start| !window.is_last && needle.starts_with(&bytes[start..]))
            .unwrap_or(bytes.len())
    })
}

/// A number written in ASCII digits and nothing else.
pub(super) fn number(digits: &[u8], radix: u32) -> Option<u64> {
    digits
        .first()
        .filter(|first| first.is_ascii_alphanumeric())?;
    u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}
