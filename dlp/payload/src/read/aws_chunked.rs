//! Reads `aws-chunked`, the coding in which AWS's clients upload to S3.

use super::container::{Container, Window, number};
use super::lag::Lag;
use super::{Context, Place, Reader, scan};
use crate::{Cause, Stop};

pub(super) struct AwsChunked {
    place: Place,
    inner: Box<dyn Reader>,
    lag: Lag,
    decoded: u64,
    /// What is left of the current chunk.
    left: u64,
    in_trailers: bool,
}

impl AwsChunked {
    pub(super) fn new(inner: Box<dyn Reader>, place: Place) -> Self {
        Self {
            place,
            inner,
            lag: Lag::default(),
            decoded: 0,
            left: 0,
            in_trailers: false,
        }
    }
}

impl Container for AwsChunked {
    fn step(&mut self, window: Window<'_>, cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        let mut length = self.left.min(window.bytes.len() as u64) as usize;
        if length > 0 {
            self.inner.feed(&window.bytes[..length], cx)?;
            self.left -= length as u64;
            self.decoded += length as u64;
        } else {
            let Some(end) = memchr::memchr(b'\n', window.bytes) else {
                return Ok(None);
            };
            length = end + 1;
            let line = window.bytes[..end].trim_ascii();
            scan(line, &self.place, cx)?;
            if !line.is_empty() && !self.in_trailers {
                let digits = &line[..memchr::memchr(b';', line).unwrap_or(line.len())];
                self.left = number(digits, 16).ok_or(Cause::Malformed("aws-chunked data"))?;
                self.in_trailers = self.left == 0;
            }
        }
        self.lag.mark(
            window.at + length as u64,
            self.decoded,
            self.inner.cleared(),
        );
        Ok(Some(length))
    }

    fn end(&mut self, rest: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        self.inner.end(cx)?;
        scan(rest, &self.place, cx)
    }

    fn cleared(&self) -> Option<u64> {
        Some(self.lag.cleared())
    }
}
