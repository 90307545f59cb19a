//! The filters, fed with what real tools write, and cut at every kind of place.
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a helper fails its test by panicking"
)]

mod archives;
mod conversations;
mod embedded;
mod encodings;
mod git;
mod grpc;
mod hostile;
mod kit;
mod metered;
mod plain;
mod providers;
mod responses;
mod usage;
mod websocket;
