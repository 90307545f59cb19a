//! Reads the pages of a Parquet file as they pass.
//!
//! The compression is named only in the file's footer. But a page's header gives its compressed and decoded
//! sizes, so the right decoder is the one that yields exactly that many bytes.

use super::Packed;
use super::opening::Opening;
use crate::codec::{Coding, Decoder};
use crate::read::protobuf::varint;
use crate::read::{Context, Place, Sniff};
use crate::{Cause, Reservation, Stop, limits};

/// A header has a struct for its kind of page, and that one a struct of statistics.
const MAX_NESTING: u8 = 3;

/// What is needed of a page's header.
#[derive(Default)]
struct Header {
    unpacked: usize,
    packed: usize,
    /// In the second kind of data page, the levels come first and are not compressed.
    levels: usize,
    has_kind: bool,
}

pub(super) fn page(bytes: &[u8], place: &Place) -> Opening {
    let (mut header, mut at) = (Header::default(), 0);
    let bytes = &bytes[..bytes.len().min(limits::HEADER)];
    if fields(bytes, &mut at, (0, 0), &mut header).is_none() {
        let may_go_on = (bytes.len()..limits::HEADER).contains(&at);
        return if may_go_on {
            Opening::Incomplete
        } else {
            Opening::Nothing
        };
    }
    let fits = |size: usize, most| (header.levels + 1..=most).contains(&size);
    if !header.has_kind
        || !fits(header.packed, limits::PARQUET_PAGE)
        || !fits(header.unpacked, limits::PARQUET_PAGE_DECODED)
    {
        return Opening::Nothing;
    }
    let place = place.named(b"a Parquet page");
    let page = Page {
        header,
        data: Vec::new(),
        memory: Reservation::default(),
        place: place.clone(),
    };
    Opening::Data(at, Box::new(page), place)
}

/// Reads a struct in Thrift's compact protocol, which is field `parent` at `depth`.
fn fields(
    bytes: &[u8],
    at: &mut usize,
    (parent, depth): (u8, u8),
    header: &mut Header,
) -> Option<()> {
    let mut id = 0u8;
    loop {
        let tag = *bytes.get(*at)?;
        *at += 1;
        id = id.checked_add(tag >> 4)?;
        match tag & 15 {
            _ if tag == 0 => return Some(()),
            _ if tag >> 4 == 0 => return None,
            1 | 2 => {}
            4..=6 => {
                let value = (varint(bytes, at)? >> 1) as u32 as usize;
                match (depth, parent, id) {
                    (0, _, 2) => header.unpacked = value,
                    (0, _, 3) => header.packed = value,
                    (1, 8, 5 | 6) => header.levels += value,
                    _ => {}
                }
            }
            8 => *at = usize::try_from(varint(bytes, at)?).ok()?.checked_add(*at)?,
            12 if depth < MAX_NESTING => {
                header.has_kind = true;
                fields(bytes, at, (id, depth + 1), header)?;
            }
            _ => return None,
        }
    }
}

struct Page {
    header: Header,
    data: Vec<u8>,
    memory: Reservation,
    place: Place,
}

impl Packed for Page {
    fn take(&mut self, bytes: &[u8], _: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        let length = bytes.len().min(self.header.packed - self.data.len());
        self.data.extend_from_slice(&bytes[..length]);
        self.memory.resize(self.data.len())?;
        Ok((self.data.len() == self.header.packed).then_some(length))
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        let data = self.data.get(self.header.levels..).unwrap_or_default();
        let size = self.header.unpacked - self.header.levels;
        cx.tally.spend(size)?;
        self.memory.resize(self.data.len() + size)?;
        let mut values = decode(data, size)?.unwrap_or_else(|| data.to_vec());
        blank_lengths(&mut values);
        Sniff::new(self.place.clone()).check_in_slices(&values, cx)
    }

    fn cleared(&self) -> u64 {
        0
    }
}

/// None if it is in no known compression.
fn decode(data: &[u8], size: usize) -> Result<Option<Vec<u8>>, Cause> {
    let mut out = vec![0; size];
    let stream = |coding, out: &mut [u8]| {
        let (mut decoder, mut read, mut wrote) = (Decoder::new(coding), 0, 0);
        loop {
            match decoder.run(&data[read..], &mut out[wrote..]) {
                Err(cause) if cause.is_exhaustion() => return Err(cause),
                Ok((0, 0)) | Err(_) => return Ok(wrote == size),
                Ok(step) => (read, wrote) = (read + step.0, wrote + step.1),
            }
        }
    };
    let is_decoded = snap::raw::Decoder::new().decompress(data, &mut out) == Ok(size)
        || stream(Coding::Zstd, &mut out)?
        || stream(Coding::Gzip, &mut out)?
        || lz4_flex::block::decompress_into(data, &mut out).is_ok_and(|wrote| wrote == size)
        || stream(Coding::Brotli, &mut out)?;
    Ok(is_decoded.then_some(out))
}

/// Strings follow each other, each after four bytes of length whose first may read as a letter.
/// The levels of a page are framed in the same way.
fn blank_lengths(values: &mut [u8]) {
    let next = |values: &[u8], at: usize| {
        Some(at + 4 + u32::from_le_bytes(*values.get(at..)?.first_chunk()?) as usize)
    };
    if std::iter::successors(Some(0), |&at| next(values, at)).last() != Some(values.len()) {
        return;
    }
    let mut at = 0;
    while let Some(end) = next(values, at) {
        values[at..at + 4].fill(0);
        at = end;
    }
}
