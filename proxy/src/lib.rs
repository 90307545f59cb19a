//! The filtering proxy of egressd.
//!
//! Every connection takes the same path, whichever listener it comes through:
//!
//! ```text
//! listener -> client context -> flow (decide on the name) -> upstream (resolve, guard, dial)
//!      -> tunnel (splice or inspect) -> forward (HTTP) -> inspection (DLP, credentials) -> one event
//! ```
//!
//! A [`Proxy`] holds what a process has once. Each [`ProxyInstance`] on it, a sandbox or a gateway, has its
//! own policy and serves the listeners that it is handed.

mod asking;
mod client_context;
mod fields;
mod flow;
mod forward;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod generation;
mod git;
mod host_grants;
mod inspection;
mod instance;
mod limits;
mod listener;
mod mcp;
mod metrics;
mod peer;
mod progress;
mod provider;
mod proxy;
mod quota;
mod rejection;
mod restriction;
mod setup;
mod stream;
mod tls;
mod tunnel;
mod upstream;
mod webhook;

pub use host_grants::{Effect, HostGrants, HostRuling};
pub use inspection::HeldCredential;
pub use instance::ProxyInstance;
pub use listener::{Acceptor, CERTIFICATE_PATH, ListenerKind, Names};
pub use proxy::{NotReady, Proxy};
pub use quota::{Ledger, Report, Spending, Totals};
pub use restriction::Restriction;
pub use setup::{Decision, Setup, SetupError};
pub use tls::{Authority, ListenerTls, check_extra_ca};
pub use webhook::{Webhook, WebhookError};
