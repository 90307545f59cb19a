//! The errors of the library's API.

use egressd_policy::Diagnostics;
use egressd_sandbox_launch::Error as LaunchError;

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
    /// The sandbox has no such program.
    #[error("{program:?}: command not found in the sandbox")]
    NotFound { program: String },
    /// The program is there, but the policy or the kernel does not let it run.
    #[error("{program:?}: cannot be run: {detail}")]
    NotExecutable { program: String, detail: String },
    /// The sandbox takes no more commands: its time is up, or its runtime was closed.
    #[error("the sandbox has ended")]
    Ended,
    /// Something that the policy or this machine has to provide is missing: a file, a credential, a key.
    #[error(transparent)]
    Setup(Cause),
}

impl Error {
    pub(crate) fn classify(error: anyhow::Error) -> Self {
        (error.downcast().map(Self::Policy))
            .or_else(|error| error.downcast().map(Self::Audit))
            .or_else(|error| error.downcast().map(Self::from_launch))
            .unwrap_or_else(|error| Self::Setup(error.into()))
    }

    pub(crate) fn from_launch(error: LaunchError) -> Self {
        match error {
            LaunchError::NotFound { program } => Self::NotFound { program },
            LaunchError::NotExecutable { program, detail } => {
                Self::NotExecutable { program, detail }
            }
            LaunchError::Ended => Self::Ended,
            other => Self::Setup(other.into()),
        }
    }
}
