//! Every limit on what is read and kept. docs/limits.md says what happens at each.

/// One line of stdio, one HTTP body or one server-sent event, once decompressed.
pub const MESSAGE_BYTES: usize = 32 << 20;
/// The values in one message.
pub(crate) const VALUES: usize = 1_000_000;
/// Lists and objects inside one another.
pub const DEPTH: usize = 100;
/// The messages of one batch.
pub(crate) const BATCH: usize = 256;
/// An id, a method or a tool's name.
pub(crate) const NAME_BYTES: usize = 1024;
/// The requests of one side that wait for their answers.
pub const PENDING: usize = 4096;
/// The calls that wait for a person.
pub const HELD: usize = 256;
/// Those calls together.
pub(crate) const HELD_BYTES: usize = 64 << 20;
/// The paths in one call's arguments.
pub(crate) const PATHS: usize = 4096;
/// The pinned definitions of one server's tools.
pub const PINNED_BYTES: usize = 8 << 20;
/// What the audit log keeps of a call's arguments.
pub(crate) const RECORDED_BYTES: usize = 512;
