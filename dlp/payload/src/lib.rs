//! Looks for secrets inside HTTP bodies, WebSocket messages and event streams.
//! No sockets, no async and no clock.
//!
//! A [`BodyScanner`] checks a small body at once, or makes a [`Filter`] for a stream. Each secret
//! goes before the caller's [`Judge`]. docs/payloads.md says what is looked into.
//!
//! ```
//! use egressd_dlp::{Engine, Finding};
//! use egressd_payload::{BodyScanner, DiskBudget, Head, Judge, Placement, Ruling};
//!
//! struct Redact;
//! impl Judge for Redact {
//!     fn judge(&mut self, _: &Finding, _: &[u8], _: &Placement) -> Ruling {
//!         Ruling::Replace(b"[gone]".to_vec())
//!     }
//! }
//!
//! let engine = Engine::builder().rule("acme-token", &["acme_"], "acme_[a-z0-9]{8}")?.build();
//! let scanner = BodyScanner::new(engine, DiskBudget::new(std::env::temp_dir(), 1 << 30));
//! let head = Head::default().content_type(b"application/json");
//! let sent = scanner.whole_request(&head, br#"{"note":"acme_k3x9q7zw"}"#, &mut Redact)?;
//! assert_eq!(sent.as_deref(), Some(&br#"{"note":"[gone]"}"#[..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod codec;
mod field_names;
mod filter;
mod flat;
mod gate;
mod head;
mod inspector;
mod json;
mod judge;
pub mod limits;
mod meter;
mod provider;
mod read;
mod reply;
mod spool;
pub mod sse;
mod stop;
mod websocket;
mod whole;

pub use field_names::{TopLevelKeys, part_name};
pub use filter::{Filter, Step};
pub use flat::FlatBody;
pub use head::{Head, Length};
pub use inspector::BodyScanner;
pub use json::{Token, Tokenizer};
pub use judge::{Judge, Placement, Ruling, Setting};
pub use meter::{Meter, Reservation, Resource, metered};
pub use provider::{Reach, RequestReader, UploadReader};
pub use reply::placeholder::{Originals, TAG_LENGTH, placeholder, placeholders};
pub use reply::usage::{Usage, UsageReader, estimate_tokens};
pub use reply::{Response, ResponsePlan, chain, decoder, restore_websocket};
pub use spool::DiskBudget;
pub use stop::{Cause, Stop, Unreadable};
pub use websocket::{Payloads, Sender, close_frame};
