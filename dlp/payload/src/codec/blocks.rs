//! The framing of lz4 and snappy streams, whose crates decode from a reader or a whole block only.

use super::Outcome;

/// What a linked lz4 block may refer back to.
const LZ4_HISTORY: usize = 64 * 1024;
const SNAPPY_BLOCK: usize = 64 * 1024;
/// A block that did not compress grows a little.
const SNAPPY_CHUNK: usize = 2 * SNAPPY_BLOCK;
const CHECKSUM: usize = 4;

/// What the next `wanted` bytes are.
#[derive(Clone, Copy)]
enum Next {
    Lz4Header,
    /// Bytes to pass over, then a block's size.
    Lz4Size,
    Lz4Block {
        is_stored: bool,
        length: usize,
    },
    SnappyHeader,
    SnappyChunk {
        kind: u8,
    },
    /// Bytes to pass over, which end the stream.
    Trailer,
    Nothing,
}

pub(super) struct Blocks {
    next: Next,
    wanted: usize,
    input: Vec<u8>,
    /// Decoded data: history up to `served`, and then what has not been given out.
    output: Vec<u8>,
    served: usize,
    lz4_flags: u8,
    lz4_block: usize,
}

impl Blocks {
    pub(super) fn lz4() -> Self {
        Self::new(Next::Lz4Header, 6)
    }

    /// Reads one chunk, since a snappy stream may end after any.
    pub(super) fn snappy() -> Self {
        Self::new(Next::SnappyHeader, 4)
    }

    fn new(next: Next, wanted: usize) -> Self {
        Self {
            next,
            wanted,
            input: Vec::new(),
            output: Vec::new(),
            served: 0,
            lz4_flags: 0,
            lz4_block: 0,
        }
    }

    pub(super) fn memory(&self) -> usize {
        (self.input.capacity() + self.output.capacity()).max(2 * self.lz4_block)
    }

    pub(super) fn run(&mut self, input: &[u8], out: &mut [u8]) -> (usize, usize, Outcome) {
        let mut read = 0;
        while self.served == self.output.len() && !matches!(self.next, Next::Nothing) {
            let length = (self.wanted - self.input.len()).min(input.len() - read);
            self.input.extend_from_slice(&input[read..][..length]);
            read += length;
            if self.input.len() < self.wanted {
                break;
            }
            let Some(next) = self.step() else {
                return (read, 0, Outcome::Malformed);
            };
            (self.next, self.wanted) = next;
            self.input.clear();
        }
        let wrote = out.len().min(self.output.len() - self.served);
        out[..wrote].copy_from_slice(&self.output[self.served..][..wrote]);
        self.served += wrote;
        match self.next {
            Next::Nothing if self.served == self.output.len() => (read, wrote, Outcome::Ended),
            _ => (read, wrote, Outcome::GoesOn),
        }
    }

    fn step(&mut self) -> Option<(Next, usize)> {
        let flags = self.lz4_flags;
        let if_flag = |flags: u8, flag: u8, length| if flags & flag == 0 { 0 } else { length };
        Some(match (self.next, &self.input[..]) {
            (Next::Lz4Header, &[4, 0x22, 0x4d, 0x18, flags @ 0x40..0x80, size @ 0x40..0x80]) => {
                (self.lz4_flags, self.lz4_block) = (flags, 1 << (8 + 2 * (size >> 4)));
                // The content's size, a dictionary's id, and the header's checksum.
                let rest = if_flag(flags, 0x08, 8) + if_flag(flags, 0x01, 4) + 1;
                (Next::Lz4Size, rest + 4)
            }
            (Next::Lz4Size, input) => match u32::from_le_bytes(*input.last_chunk()?) {
                0 => (Next::Trailer, if_flag(flags, 0x04, CHECKSUM)),
                size => {
                    let (is_stored, length) = (size >> 31 == 1, size as usize & 0x7fff_ffff);
                    let block = Next::Lz4Block { is_stored, length };
                    (length <= self.lz4_block).then_some((block, length))?
                }
            },
            (Next::Lz4Block { is_stored, length }, input) => {
                (self.output).drain(..self.served.saturating_sub(LZ4_HISTORY));
                self.served = self.output.len();
                if is_stored {
                    self.output.extend_from_slice(input);
                } else {
                    // A byte of lz4 stands for 255 at most.
                    let most = self.lz4_block.min(length * 256);
                    let block = lz4_flex::block::decompress_with_dict(input, most, &self.output);
                    self.output.append(&mut block.ok()?);
                }
                (Next::Lz4Size, if_flag(flags, 0x10, CHECKSUM) + 4)
            }
            (Next::SnappyHeader, &[kind, low, middle, high]) => {
                let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
                (length <= SNAPPY_CHUNK).then_some((Next::SnappyChunk { kind }, length))?
            }
            (Next::SnappyChunk { kind: 0 }, input) => {
                let block = input.get(CHECKSUM..)?;
                (snap::raw::decompress_len(block).ok()).filter(|&size| size <= SNAPPY_BLOCK)?;
                self.output = snap::raw::Decoder::new().decompress_vec(block).ok()?;
                (Next::Nothing, 0)
            }
            (Next::SnappyChunk { kind: 1 }, input) => {
                self.output = input.get(CHECKSUM..)?.to_vec();
                (Next::Nothing, 0)
            }
            (Next::SnappyChunk { kind: 0x80.. } | Next::Trailer, _) => (Next::Nothing, 0),
            _ => return None,
        })
    }
}
