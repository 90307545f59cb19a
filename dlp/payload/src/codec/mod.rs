//! Kinds of compression: decoding them a piece at a time, and encoding a rewritten body again.

mod blocks;
mod snappy;

use std::io::{ErrorKind, Write};

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use flate2::{Compression, Decompress, FlushDecompress, Status};
use lzma_rust2::XzStream;
use zstd_safe::{DCtx, DParameter, InBuffer, OutBuffer};

use self::blocks::Blocks;
use self::snappy::SnappyBlock;
use crate::{Cause, Reservation, limits, meter};

const DEFLATE_WINDOW_BITS: u8 = 15;
/// A deflate window, or another decoder's tables, with the buffer and the scanner of its output.
const BASE_MEMORY: usize = 96 * 1024;
/// What libbzip2's manual gives for its largest blocks.
const BZIP2_MEMORY: usize = 3700 * 1024;
/// A window up to this size is charged whole from the start, so that it is known how many bodies can be
/// read to their ends. A larger one is charged as it fills: tools declare it for the smallest input.
const CHARGED_AHEAD: usize = 32 * 1024 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coding {
    Gzip,
    Zlib,
    RawDeflate,
    /// HTTP's `deflate`, which is sent both with and without zlib's header.
    Deflate,
    Brotli,
    Zstd,
    /// One block with no framing. If framing follows after all, it turns into [`Self::Snappy`].
    SnappyBlock,
    Xz,
    Bzip2,
    Lz4,
    Snappy,
}

impl Coding {
    pub(crate) fn named(name: &[u8]) -> Result<Self, Cause> {
        Ok(match &name.to_ascii_lowercase()[..] {
            b"gzip" | b"x-gzip" => Self::Gzip,
            b"deflate" => Self::Deflate,
            b"br" => Self::Brotli,
            b"zstd" => Self::Zstd,
            b"snappy" => Self::SnappyBlock,
            b"x-snappy-framed" => Self::Snappy,
            b"lz4" => Self::Lz4,
            b"xz" => Self::Xz,
            b"bzip2" | b"bz2" => Self::Bzip2,
            _ => return Err(Cause::UnknownEncoding),
        })
    }

    /// Settles [`Coding::Deflate`] from a stream's first byte.
    pub(crate) fn given(self, first: u8) -> Self {
        match self {
            Self::Deflate if first & 0x8f == 0x08 => Self::Zlib,
            Self::Deflate => Self::RawDeflate,
            other => other,
        }
    }

    pub(crate) fn malformed(self) -> Cause {
        Cause::Malformed(match self {
            Self::Gzip => "gzip data",
            Self::Zlib | Self::RawDeflate | Self::Deflate => "deflate data",
            Self::Brotli => "brotli data",
            Self::Zstd => "zstd data",
            Self::Xz => "xz data",
            Self::Bzip2 => "bzip2 data",
            Self::Lz4 => "lz4 data",
            Self::Snappy | Self::SnappyBlock => "snappy data",
        })
    }

    /// Whether `byte`, after the end of a stream, opens another member or frame of it.
    fn continues_with(self, byte: u8) -> bool {
        matches!(
            (self, byte),
            (Self::Gzip, 0x1f)
                | (Self::Zstd, 0x28 | 0x50..=0x5f)
                | (Self::Xz, 0xfd)
                | (Self::Bzip2, b'B')
                | (Self::Lz4, 0x04)
                | (Self::Snappy, 0 | 1 | 0x80..)
        )
    }

    /// Whether its decoder swallows a block before it decodes any of it.
    pub(crate) fn works_in_blocks(self) -> bool {
        matches!(
            self,
            Self::Zstd | Self::Xz | Self::Bzip2 | Self::Lz4 | Self::Snappy | Self::SnappyBlock
        )
    }

    pub(crate) fn can_encode(self) -> bool {
        !matches!(
            self,
            Self::Xz | Self::Bzip2 | Self::Lz4 | Self::Snappy | Self::SnappyBlock
        )
    }

    pub(crate) fn encode(self, data: &[u8]) -> Result<Vec<u8>, Cause> {
        let level = Compression::fast();
        let written = |mut encoder: Box<dyn Write + '_>| encoder.write_all(data).is_ok();
        let mut out = Vec::new();
        // Each encoder ends its stream when it is dropped.
        let done = match self {
            Self::Gzip => written(Box::new(GzEncoder::new(&mut out, level))),
            Self::Zlib | Self::Deflate => written(Box::new(ZlibEncoder::new(&mut out, level))),
            Self::RawDeflate => written(Box::new(DeflateEncoder::new(&mut out, level))),
            Self::Xz | Self::Bzip2 | Self::Lz4 | Self::Snappy | Self::SnappyBlock => {
                return Err(Cause::UnknownEncoding);
            }
            Self::Brotli => return Ok(stored_brotli(data)),
            Self::Zstd => {
                out.reserve(zstd_safe::compress_bound(data.len()));
                zstd_safe::compress(&mut out, data, 1).is_ok()
            }
        };
        done.then_some(out).ok_or(Cause::Limit("memory"))
    }
}

/// Valid brotli that compresses nothing (RFC 7932, section 11.1). Rewrites are too rare to earn an encoder.
fn stored_brotli(data: &[u8]) -> Vec<u8> {
    // A 64 KiB window, then an empty metadata block to reach a byte boundary.
    let mut out = vec![0x0c];
    for block in data.chunks(1 << 16) {
        let header = (block.len() as u32 - 1) << 3 | 1 << 19;
        out.extend(&header.to_le_bytes()[..3]);
        out.extend(block);
    }
    out.push(0x03);
    out
}

#[derive(PartialEq, Eq)]
enum Outcome {
    GoesOn,
    Ended,
    Malformed,
    WindowTooLarge,
    /// What was taken for a snappy block is the first chunk of a framed stream.
    Framed,
}

enum Machine {
    Flate(Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd(DCtx<'static>),
    Xz(Box<XzStream>),
    Bzip2(bzip2::Decompress),
    Blocks(Blocks),
    SnappyBlock(SnappyBlock),
}

pub(crate) struct Decoder {
    coding: Coding,
    machine: Option<Machine>,
    /// Whether further gzip members or zstd frames belong to the stream.
    joins_members: bool,
    ended: bool,
    /// Kept for the next call, so that what was decoded before the damage is still read.
    failure: Option<Cause>,
    last_read: usize,
    written: usize,
    memory: Reservation,
}

impl Decoder {
    pub(crate) fn new(coding: Coding) -> Self {
        Self {
            coding,
            machine: None,
            joins_members: true,
            ended: false,
            failure: None,
            last_read: 0,
            written: 0,
            memory: Reservation::default(),
        }
    }

    /// A decoder that stops after one member or frame.
    pub(crate) fn single(coding: Coding) -> Self {
        Self {
            // The chunks of snappy make one stream.
            joins_members: coding == Coding::Snappy,
            ..Self::new(coding)
        }
    }

    pub(crate) fn coding(&self) -> Coding {
        self.coding
    }

    /// Goes on after the end of a zstd frame, if `next` opens another. One byte would not tell: a
    /// skippable frame may begin with the `P` of a zip header.
    pub(crate) fn resumes_at(&mut self, next: &[u8]) -> bool {
        let is_frame = self.coding == Coding::Zstd
            && matches!(
                next,
                [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..]
            );
        // libzstd starts on the next frame by itself.
        self.ended &= !is_frame;
        is_frame
    }

    /// How much the last run read, even if it failed.
    pub(crate) fn last_read(&self) -> usize {
        self.last_read
    }

    /// Whether the input so far ends where a stream may end.
    pub(crate) fn has_ended(&self) -> bool {
        self.ended
    }

    /// Returns how much was read and written. Nothing of either means that more input is needed,
    /// or, if there was some, that it is no part of the stream.
    pub(crate) fn run(&mut self, input: &[u8], out: &mut [u8]) -> Result<(usize, usize), Cause> {
        if let Some(cause) = self.failure {
            return Err(cause);
        }
        let machine = match (&mut self.machine, input.first()) {
            (Some(machine), _) if !self.ended => machine,
            (slot, Some(&first))
                if !self.ended || self.joins_members && self.coding.continues_with(first) =>
            {
                self.coding = self.coding.given(first);
                slot.insert(Machine::new(self.coding)?)
            }
            _ => return Ok((0, 0)),
        };
        let room = out.len().min(meter::SLICE);
        let (read, wrote, outcome) = machine.run(input, &mut out[..room]);
        self.written = self.written.saturating_add(wrote);
        let filled = self.written.saturating_mul(2).max(CHARGED_AHEAD);
        (self
            .memory
            .resize(BASE_MEMORY + machine.memory().min(filled)))
        .and_then(|()| meter::worked(read + wrote))
        .inspect_err(|&cause| self.failure = Some(cause))?;
        if outcome == Outcome::Framed {
            self.coding = Coding::Snappy;
        }
        (self.ended, self.last_read) = (matches!(outcome, Outcome::Ended | Outcome::Framed), read);
        self.failure = match outcome {
            Outcome::GoesOn | Outcome::Ended | Outcome::Framed => None,
            Outcome::Malformed => Some(self.coding.malformed()),
            Outcome::WindowTooLarge => Some(Cause::Limit(match self.coding {
                Coding::Xz => "the xz dictionary",
                Coding::SnappyBlock => "a snappy block",
                _ => "the zstd window",
            })),
        };
        self.failure
            .filter(|_| wrote == 0)
            .map_or(Ok((read, wrote)), Err)
    }
}

impl Machine {
    fn new(coding: Coding) -> Result<Self, Cause> {
        Ok(match coding {
            Coding::Gzip => Self::Flate(Decompress::new_gzip(DEFLATE_WINDOW_BITS)),
            Coding::Zlib | Coding::Deflate => Self::Flate(Decompress::new(true)),
            Coding::RawDeflate => Self::Flate(Decompress::new(false)),
            Coding::Brotli => {
                let (bytes, words, codes) = Default::default();
                Self::Brotli(Box::new(BrotliState::new_strict(bytes, words, codes)))
            }
            Coding::Zstd => {
                let mut context = DCtx::try_create().ok_or(Cause::Limit("memory"))?;
                let window = DParameter::WindowLogMax(limits::ZSTD_WINDOW_LOG);
                context
                    .set_parameter(window)
                    .map_err(|_| Cause::Limit("the zstd window"))?;
                Self::Zstd(context)
            }
            Coding::Xz => Self::Xz(Box::new(XzStream::new_mem_limit(
                false,
                limits::XZ_MEMORY_KIB,
            ))),
            Coding::Bzip2 => Self::Bzip2(bzip2::Decompress::new(false)),
            Coding::Lz4 => Self::Blocks(Blocks::lz4()),
            Coding::Snappy => Self::Blocks(Blocks::snappy()),
            Coding::SnappyBlock => Self::SnappyBlock(SnappyBlock::default()),
        })
    }

    /// The bytes of its window and buffers, once they are full.
    fn memory(&self) -> usize {
        match self {
            Self::Flate(_) => 0,
            Self::Brotli(state) => usize::try_from(state.ringbuffer_size).unwrap_or_default(),
            Self::Zstd(context) => context.sizeof(),
            Self::Xz(xz) => xz.memory_usage().unwrap_or_default() as usize * 1024,
            Self::Bzip2(_) => BZIP2_MEMORY,
            Self::Blocks(blocks) => blocks.memory(),
            Self::SnappyBlock(block) => block.memory(),
        }
    }

    fn run(&mut self, input: &[u8], out: &mut [u8]) -> (usize, usize, Outcome) {
        match self {
            Self::Flate(flate) => {
                let before = (flate.total_in(), flate.total_out());
                let outcome = match flate.decompress(input, out, FlushDecompress::None) {
                    Ok(Status::StreamEnd) => Outcome::Ended,
                    Ok(_) => Outcome::GoesOn,
                    Err(_) => Outcome::Malformed,
                };
                let (read, wrote) = (flate.total_in() - before.0, flate.total_out() - before.1);
                (read as usize, wrote as usize, outcome)
            }
            Self::Brotli(state) => {
                let (mut left, mut room, mut read, mut wrote) = (input.len(), out.len(), 0, 0);
                let outcome = match BrotliDecompressStream(
                    &mut left, &mut read, input, &mut room, &mut wrote, out, &mut 0, state,
                ) {
                    BrotliResult::ResultSuccess => Outcome::Ended,
                    BrotliResult::ResultFailure => Outcome::Malformed,
                    _ => Outcome::GoesOn,
                };
                (read, wrote, outcome)
            }
            Self::Zstd(context) => {
                let (mut input, mut out) = (InBuffer::around(input), OutBuffer::around(out));
                let outcome = match context.decompress_stream(&mut out, &mut input) {
                    Ok(0) => Outcome::Ended,
                    Ok(_) => Outcome::GoesOn,
                    Err(code) if zstd_safe::get_error_name(code).contains("too much memory") => {
                        Outcome::WindowTooLarge
                    }
                    Err(_) => Outcome::Malformed,
                };
                (input.pos(), out.pos(), outcome)
            }
            Self::Xz(xz) => {
                let before = (xz.total_in(), xz.total_out());
                let outcome = match xz.process(input, out, lzma_rust2::Action::Run) {
                    Ok(step) if step.status == lzma_rust2::Status::StreamEnd => Outcome::Ended,
                    Ok(_) => Outcome::GoesOn,
                    Err(error) if error.kind() == ErrorKind::OutOfMemory => Outcome::WindowTooLarge,
                    Err(_) => Outcome::Malformed,
                };
                let (read, wrote) = (xz.total_in() - before.0, xz.total_out() - before.1);
                (
                    input.len().min(read as usize),
                    out.len().min(wrote as usize),
                    outcome,
                )
            }
            Self::Bzip2(bzip2) => {
                let before = (bzip2.total_in(), bzip2.total_out());
                let outcome = match bzip2.decompress(input, out) {
                    Ok(bzip2::Status::StreamEnd) => Outcome::Ended,
                    Ok(bzip2::Status::MemNeeded) | Err(_) => Outcome::Malformed,
                    Ok(_) => Outcome::GoesOn,
                };
                let (read, wrote) = (bzip2.total_in() - before.0, bzip2.total_out() - before.1);
                (read as usize, wrote as usize, outcome)
            }
            Self::Blocks(blocks) => blocks.run(input, out),
            Self::SnappyBlock(block) => block.run(input, out),
        }
    }
}
