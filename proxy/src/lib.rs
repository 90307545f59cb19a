//! The filtering proxy of egressd.
//!
//! Every connection takes the same path, whichever listener it comes through:
//!
//! ```text
//! listener -> admission (identify, decide on the name) -> upstream (resolve, guard, dial)
//!      -> tunnel (splice or inspect) -> forward (MCP, DLP, credentials) -> one event
//! ```
//!
//! A [`Proxy`] holds what a process has once. Each [`ProxyInstance`] on it, a sandbox or a gateway, has its
//! own policy and serves the listeners that it is handed.

mod admission;
mod body;
mod budget;
mod client_metrics;
mod clients;
mod conversations;
mod credentials;
mod fields;
mod flow;
mod forward;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod git;
mod held_credential;
mod host_grants;
mod inspection;
mod instance;
mod limits;
mod listener;
mod mcp;
mod metrics;
mod model_metrics;
mod names;
mod net;
mod peer;
mod progress;
mod provider;
mod proxy;
mod quota;
mod rejection;
mod relay;
mod setup;
mod setup_error;
mod shared;
mod stops;
mod tls;
mod tunnel;
mod upstream;
mod usage;
mod webhook;

pub use clients::{Directory, Enrolment, Lookup, Proof, Restriction, Unverified};
pub use credentials::{
    AwsKeys, ISSUED_RULE, LiveValue, SECRET_PLACEHOLDER, Secret, TokenClient,
    google_placeholder_file,
};
pub use held_credential::HeldCredential;
pub use host_grants::{Effect, HostGrants, HostRuling};
pub use inspection::DlpLookup;
pub use listener::{Acceptor, CERTIFICATE_PATH, ListenerKind, SERVICE_TARGET};
pub use names::{MAX_NAMES_OF_CALLER, NameKey, NameRequest, Names};
pub use proxy::{NotReady, Proxy, ProxyInstance};
pub use quota::{Ledger, Report, Spending, Totals};
pub use setup::{Observed, Setup};
pub use setup_error::SetupError;
pub use stops::Stops;
pub use tls::{Authority, ListenerTls, check_extra_ca};
pub use tunnel::HUNG_UP;
pub use webhook::{Webhook, WebhookError};
