//! The error for a policy, key or certificate that cannot come into force.

/// Why an instance cannot enforce a policy. It never quotes a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(crate) String);
