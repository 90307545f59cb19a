//! An instance's clients: who they are, and what each has of its own.

mod caller;
mod context;
mod directory;
mod egress;
mod registry;
mod restriction;
mod state;

pub(crate) use caller::Caller;
pub(crate) use context::ClientContext;
pub(crate) use directory::Pass;
pub use directory::{Directory, Enrolment, Lookup, Proof, Unverified};
pub(crate) use egress::Parent;
pub(crate) use registry::{Registry, UNKNOWN_CLIENT};
pub use restriction::Restriction;
