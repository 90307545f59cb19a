//! egressd as a library: runs a [`Sandbox`] or a [`Gateway`] in any program that has a tokio runtime.
//!
//! A program with sandboxes must call [`become_launcher_if_asked`] first in `main`, and then start
//! a [`Runtime`]. A gateway needs neither:
//!
//! ```no_run
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let listener = std::net::TcpListener::bind("127.0.0.1:3128")?;
//! let builder = egressd_runtime::Gateway::builder("state", "policy.yaml");
//! let mut gateway = builder.start(listener).await?;
//! gateway.follow_policy_until(tokio::signal::ctrl_c()).await;
//! gateway.close().await?;
//! # Ok(())
//! # }
//! ```
//!
//! Only what this page shows is stable. The hidden modules are there for the `egressd` command.

#![allow(
    rustdoc::private_intra_doc_links,
    reason = "hidden modules are documented for contributors"
)]

mod dlp_lookup;
mod embed;
mod error;
mod issuers;
mod project;

#[doc(hidden)]
pub mod admin;
#[doc(hidden)]
pub mod approvals;
#[doc(hidden)]
pub mod client_options;
#[doc(hidden)]
pub mod control;
#[doc(hidden)]
pub mod credentials;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod events;
#[doc(hidden)]
pub mod exempt;
#[doc(hidden)]
pub mod explain;
#[doc(hidden)]
pub mod gateway;
#[doc(hidden)]
pub mod keys;
#[doc(hidden)]
pub mod learn;
#[doc(hidden)]
pub mod locations;
#[doc(hidden)]
pub mod mcp;
#[doc(hidden)]
pub mod named;
#[doc(hidden)]
pub mod notices;
#[doc(hidden)]
pub mod policy_edit;
#[doc(hidden)]
pub mod proxy_url;
#[doc(hidden)]
pub mod proxying;
#[doc(hidden)]
pub mod recording;
#[doc(hidden)]
pub mod registries;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod sandbox;
#[doc(hidden)]
pub mod sessions;
#[doc(hidden)]
pub mod trust;
#[doc(hidden)]
pub mod units;

pub use egressd_audit::{Event, Kind, Verdict};
pub use egressd_sandbox_launch::{Exit, become_launcher_if_asked};
pub use embed::{
    Backend, Child, Command, Output, Runtime, RuntimeBuilder, Sandbox, SandboxBuilder,
};
pub use error::Error;
pub use gateway::{Gateway, GatewayBuilder, Reloader};
pub use notices::print_notices_with;
