//! What the replicas of a gateway share: an archive of their audit logs in PostgreSQL, and their
//! clients' quotas in Redis or Valkey. No request fails because either is down.
//!
//! docs/fleet.md describes both.

pub mod archive;
mod endpoint;
mod error;
mod quotas;
mod worker;

pub use endpoint::Endpoint;
pub use error::Error;
pub use quotas::Sharer;
