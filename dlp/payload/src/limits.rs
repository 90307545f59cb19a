//! Every limit on what is read. docs/limits.md says what happens at each.

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// Encodings and archives inside one another.
pub const DEPTH: u8 = 10;
/// What a body may unpack to before any of its own size counts.
pub const EXPANSION_FLOOR: u64 = 512 * MIB as u64;
/// What each byte of a body adds to that. One layer of deflate reaches 1,032 at most.
pub(crate) const EXPANSION_RATIO: u64 = 1100;
/// How many zeros count as one byte. Disk images and sparse files are mostly zeros.
pub(crate) const ZEROS_A_BYTE: usize = 16;
/// The most unused expansion that a body can save up, which bounds the time of one step.
pub(crate) const EXPANSION_SAVED: u64 = 1024 * MIB as u64;
/// Where codings are stacked, what the outer ones may decode to before any input counts.
pub(crate) const STACKED_FLOOR: usize = MIB;
/// What each byte of input adds to that. Compressed data hardly compresses again.
pub(crate) const STACKED_RATIO: usize = 16;
/// The names of the files and parts around a secret, which are scanned each time they are shown.
pub(crate) const NAMES: usize = KIB;
/// The base-2 logarithm of the largest zstd window: that of `zstd --long`, and the most that zstd
/// itself decodes unless it is told otherwise.
pub(crate) const ZSTD_WINDOW_LOG: u32 = 27;
/// What one snappy block with no framing may decode to.
pub(crate) const SNAPPY_BLOCK: u64 = 128 * MIB as u64;
/// The memory of an xz decoder, in KiB. `xz -9` has a dictionary of 64 MiB.
pub(crate) const XZ_MEMORY_KIB: u32 = 66 * 1024;
/// A Parquet page as it is stored.
pub(crate) const PARQUET_PAGE: usize = 16 * MIB;
/// The same, decoded.
pub(crate) const PARQUET_PAGE_DECODED: usize = 64 * MIB;
/// Input that is held back because what it stands for is not yet decided.
pub const HELD: usize = 24 * MIB;
/// The most that one pull reads or returns.
pub const STEP: usize = 256 * KIB;
/// A compressed whole body can be rewritten if it decodes to no more than this.
pub(crate) const REWRITTEN: usize = 32 * MIB;
/// What a gzipped whole body may decode to on the caller's thread.
pub(crate) const LIGHTLY_DECODED: usize = 32 * KIB;
/// The headers of a multipart part, a long name in a tar file, or one line of other framing.
pub const HEADER: usize = 64 * KIB;
/// A gRPC or WebSocket message up to this size is read whole; a larger one streams.
pub const MESSAGE: usize = 4 * MIB;
/// A JSON document of a reply up to this size is read whole; a larger one streams.
pub const DOCUMENT: usize = MIB;
/// One server-sent event, AWS event, or WebSocket message in which placeholders are restored.
pub const EVENT: usize = 16 * MIB;
/// The texts of one event stream that can be in progress at once.
pub(crate) const CHANNELS: usize = 256;
/// The largest git object that is kept in memory. A larger one goes to disk.
pub(crate) const GIT_OBJECT: usize = 16 * MIB;
/// A git object is scanned under its file's name if it is no larger than this.
pub(crate) const GIT_NAMED_OBJECT: u64 = 256 * MIB as u64;
/// The most of a pack that waits for the end of an object, or for the base of a delta.
pub(crate) const GIT_HELD: u64 = 16 * MIB as u64;
/// What a body's git deltas may rebuild before any of its own size counts. A long history of one
/// large file is ordinary, and expands far more than any compressor does.
pub(crate) const REBUILT_FLOOR: u64 = 2048 * MIB as u64;
/// What each byte of a body adds to that.
pub(crate) const REBUILT_RATIO: u64 = 20_000;
/// What each rebuilt byte adds to the expansion limit, since the file may be an archive.
pub(crate) const REBUILT_EXPANSION: u64 = 4;
/// The objects of one pack that are remembered as possible bases.
pub(crate) const GIT_OBJECTS: usize = 1_000_000;
/// The part of a pack that is kept in memory. The rest goes to disk.
pub(crate) const SPOOL_MEMORY: usize = MIB;
/// A URL that a model provider is asked to fetch.
pub(crate) const PROVIDER_URL: usize = 16 * KIB;
/// The URLs, domains and names in the objects of a model request that are open at one moment.
pub(crate) const PROVIDER_FIELDS: usize = MIB;
