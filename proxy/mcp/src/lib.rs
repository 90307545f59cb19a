//! Judges the messages between an MCP client and its server. No I/O and no clock.
//!
//! ```text
//! Lines, Events    bytes                 ->  frames
//! Frame            one frame             ->  Messages that every parser reads alike
//! Guard            a client's Message    ->  pass, refuse or hold
//!                  a server's Message    ->  the same, less what the model may not see
//! Conversation     the frames of stdio   ->  what to send to whom, and what to ask
//! ```
//!
//! What must touch the outside does so through [`Surroundings`], [`PinStore`] and [`Files`].
//!
//! ```
//! use egressd_mcp::Frame;
//!
//! assert!(Frame::parse(br#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#).is_ok());
//! assert!(Frame::parse(br#"{"id":1,"method":"ping","Method":"tools/call"}"#).is_err());
//! ```

mod arguments;
mod conversation;
mod events;
mod guard;
mod json;
mod ledger;
pub mod limits;
mod lines;
mod listing;
mod message;
mod paths;
mod pins;
mod recording;
mod refusal;
mod skim;

pub use arguments::decide_call;
pub use conversation::{Conversation, Effect, Screen, Side, Ticket};
pub use events::{Event, Events};
pub use guard::{Approvals, Guard, Hold, Ruling, Server, Surroundings};
pub use lines::{Line, Lines};
pub use message::{Frame, Id, Message, Unreadable};
pub use paths::{Access, Files};
pub use pins::{PinStore, Pins};
pub use refusal::Refusal;
pub use skim::Skimmer;
