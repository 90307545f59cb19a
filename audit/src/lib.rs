//! The events that egressd records, and the log that keeps them.
//!
//! ```
//! use egressd_audit::{Event, Kind, Log, Options, Verdict};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let state = tempfile::tempdir()?;
//! let log = Log::open(state.path(), Options::default())?;
//! let slot = log.recorder().reserve().await?;
//! slot.record(
//!     &Event::new(Kind::Network, Verdict::Allow)
//!         .host("example.com", 443)
//!         .details(&[("door", "connect".into())]),
//! );
//! log.close()?;
//! # Ok(()) }
//! ```
//!
//! docs/audit.md describes the stored format, and what it does and does not prove.

mod chain;
mod encoding;
mod error;
mod event;
mod head_file;
pub mod index;
mod keys;
mod log;
mod outcome;
mod queue;
mod reader;
mod recorder;
mod reserve;
mod retention;
mod rotation;
mod running;
mod schema;
pub mod shipping;
mod store;
mod verify;
mod walk;
mod writer;

#[cfg(test)]
mod tests;

pub use chain::{Head, RunId};
pub use error::Error;
pub use event::{Event, Kind, MAX_NAME, MAX_TEXT, Value, Verdict};
pub use keys::{KEY_FOLDER, PublicKey};
pub use log::{Log, OnFull, Opening, Options};
pub use outcome::{Damage, Fault, Outcome};
pub use reader::{Filter, Reader, Record};
pub use recorder::{Recorder, Slot, Stats, Unavailable};
pub use reserve::leaves_room_for_log;
pub use rotation::rotate;
pub use running::{has_unrecorded_kill, running};
pub use schema::DATABASE;
pub use verify::{verify, verify_newest};
