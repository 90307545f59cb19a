//! The filtering proxy of egressd.
//!
//! Whatever door a connection comes through, it takes one way:
//!
//! ```text
//! door -> Caller -> Visit (decide on the name) -> upstream (resolve, guard, dial)
//!      -> tunnel (splice or inspect) -> forward (HTTP) -> screen (DLP, credentials) -> one event
//! ```
//!
//! A [`Proxy`] holds what a process has once. Each [`Site`] on it, a sandbox or a gateway, has its
//! own policy and serves the listeners that it is handed.

mod asking;
mod caller;
mod door;
mod fields;
mod forward;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod generation;
mod git;
mod limits;
mod mcp;
mod metrics;
mod openings;
mod peer;
mod progress;
mod provider;
mod proxy;
mod quota;
mod rejection;
mod restriction;
mod screen;
mod setup;
mod site;
mod stream;
mod tls;
mod tunnel;
mod upstream;
mod visit;
mod webhook;

pub use door::{CERTIFICATE_PATH, Door, Entrance, Names};
pub use openings::{Effect, HostRuling, Openings};
pub use proxy::{NotReady, Proxy};
pub use quota::{Ledger, Report, Spending, Totals};
pub use restriction::Restriction;
pub use screen::HeldCredential;
pub use setup::{Decision, Setup, SetupError};
pub use site::Site;
pub use tls::{Authority, ListenerTls, check_extra_ca};
pub use webhook::{Webhook, WebhookError};
