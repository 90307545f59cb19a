//! Readers: one for each format, nested as the formats are.
//!
//! A reader outputs nothing. It says how much of its input is *cleared*, which means safe to send on. If
//! that input is the body's own bytes, it may also ask for edits. The [gate](crate::gate) holds and edits
//! the bytes.

mod aws_chunked;
mod body;
mod carve;
mod compressed;
mod container;
mod context;
mod format;
mod framing;
mod git;
mod grpc;
mod guarded;
mod lag;
mod media;
mod multipart;
mod place;
mod protobuf;
mod sniff;
mod tar;
mod text;
mod zip;

pub(crate) use body::body_reader;
pub(crate) use carve::{LONGEST_MARK, may_hold_packed};
use compressed::Compressed;
pub(crate) use context::{Context, Tally};
pub(crate) use place::Place;
pub(crate) use protobuf::varint;
pub(crate) use sniff::Sniff;
use text::Text;
pub(crate) use text::{judge, scan};

use crate::Stop;

pub(crate) trait Reader: Send {
    /// Reads the next bytes.
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop>;

    /// Ends the input. If this succeeds, all of it is cleared.
    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop>;

    /// How many bytes from the start of the input are fully scanned, and so safe to send on.
    fn cleared(&self) -> u64;

    /// Whether feeding `next`, or ending, takes no longer than a scan.
    fn is_light(&self, _next: &[u8]) -> bool {
        false
    }

    /// Reads a whole input.
    fn read_all(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        self.feed(bytes, cx)?;
        self.end(cx)
    }
}
