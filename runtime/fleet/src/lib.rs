//! What the replicas of a gateway share: an archive of their audit logs and the records of their clients
//! in PostgreSQL, and their clients' quotas and names in Redis or Valkey. Traffic goes on while either is down.
//!
//! docs/fleet.md describes both.

pub mod archive;
mod endpoint;
mod error;
mod names;
pub mod otlp;
mod quotas;
pub mod records;
mod worker;

pub use endpoint::Endpoint;
pub use error::Error;
pub use names::NameKeeper;
pub use quotas::Sharer;
