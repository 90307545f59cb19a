//! The filtering proxy of egressd.
//!
//! Whatever door a connection comes through, it takes one way:
//!
//! ```text
//! door -> Caller -> Visit (decide on the name) -> upstream (resolve, guard, dial)
//!      -> tunnel (splice) or forward (HTTP) -> one event
//! ```
//!
//! A [`Proxy`] holds what a process has once. Each [`Site`] on it, a sandbox or a gateway, has its
//! own policy and serves the listeners that it is handed.

mod caller;
mod door;
mod forward;
mod limits;
mod metrics;
mod progress;
mod proxy;
mod rejection;
mod site;
mod stream;
mod tunnel;
mod upstream;
mod visit;

pub use door::{Door, Names};
pub use proxy::{NotReady, Proxy};
pub use site::{Decision, Setup, Site};
