//! What can go wrong, said so that the reader knows which layer failed and how to get it.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// A part of the sandbox that can fail by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Layer {
    Launcher,
    Namespaces,
    Network,
    Mounts,
    Landlock,
    Seccomp,
    Privileges,
    Limits,
    Terminal,
    Watch,
    Container,
}

impl Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Launcher => "launcher",
            Self::Namespaces => "user namespace",
            Self::Network => "network namespace",
            Self::Mounts => "mounts",
            Self::Landlock => "Landlock rules",
            Self::Seccomp => "seccomp filter",
            Self::Privileges => "privilege drop",
            Self::Limits => "limits",
            Self::Terminal => "terminal",
            Self::Watch => "watched workspace",
            Self::Container => "container",
        })
    }
}

/// Why a command was not run, or was lost.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot set up the sandbox's {layer}: {detail}")]
    Layer { layer: Layer, detail: String },
    #[error("cannot apply the file rule {rule:?}: {detail}")]
    Rule { rule: String, detail: String },
    #[error("cannot confine the command: {0}. To run it all the same: --allow-unconfined")]
    Unconfined(String),
    #[error("{program:?}: command not found in the sandbox")]
    NotFound { program: String },
    #[error("{program:?}: cannot be run: {detail}")]
    NotExecutable { program: String, detail: String },
    #[error("the sandbox has ended")]
    Ended,
}

impl Error {
    /// The status that a program which wraps the command should exit with.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Layer { .. } | Self::Rule { .. } | Self::Unconfined(_) | Self::Ended => 125,
            Self::NotExecutable { .. } => 126,
            Self::NotFound { .. } => 127,
        }
    }

    pub(crate) fn layer(layer: Layer, detail: impl Display) -> Self {
        Self::Layer {
            layer,
            detail: detail.to_string(),
        }
    }

    pub fn rule(rule: impl Display, detail: impl Display) -> Self {
        Self::Rule {
            rule: rule.to_string(),
            detail: detail.to_string(),
        }
    }
}

/// Names the layer and the step that an error came from.
pub(crate) trait During<T> {
    fn during(self, layer: Layer, step: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> During<T> for Result<T, E> {
    fn during(self, layer: Layer, step: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error::layer(layer, format_args!("{step}: {cause}")))
    }
}
