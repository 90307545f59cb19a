//! An instance's clients: who they are, and what each has of its own.

mod context;
mod egress;
mod registry;
mod restriction;
mod state;

pub(crate) use context::ClientContext;
pub(crate) use egress::Parent;
pub(crate) use registry::{Registry, UNKNOWN_CLIENT};
pub use restriction::Restriction;
