//! The errors of the library's API.

use egressd_policy::Diagnostics;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why something could not be started or closed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The policy has errors. Each names its file, its line and a fix.
    #[error(transparent)]
    Policy(Diagnostics),
    /// The audit log cannot be opened, or is incomplete.
    #[error(transparent)]
    Audit(egressd_audit::Error),
    /// Something that the policy or this machine has to provide is missing: a file, a credential, a key.
    #[error(transparent)]
    Setup(Cause),
}

impl Error {
    pub(crate) fn classify(error: anyhow::Error) -> Self {
        (error.downcast().map(Self::Policy))
            .or_else(|error| error.downcast().map(Self::Audit))
            .unwrap_or_else(|error| Self::Setup(error.into()))
    }
}
