//! Why a body goes no further.

use std::fmt;

use crate::Resource;

/// The end of a body that must not be forwarded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    /// The judge blocked the last secret it was shown, or replaced it where nothing can be rewritten.
    #[error("it holds a secret")]
    Blocked,
    /// Some of the body cannot be checked.
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

/// What could not be read, and where. Its text is safe to log and to show.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Unreadable {
    pub(crate) cause: Cause,
    pub(crate) location: String,
}

/// The kinds of [`Unreadable`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// A Content-Encoding or grpc-encoding that is not known.
    #[error(
        "an encoding other than gzip, deflate, br, zstd, snappy, lz4, xz and bzip2 cannot be scanned"
    )]
    UnknownEncoding,
    /// A format that is recognised, but not decoded.
    #[error("{0} cannot be scanned")]
    Unsupported(&'static str),
    /// A git delta against an object that is not in its pack.
    #[error(
        "a thin git pack cannot be scanned, so push with --no-thin, or bundle the whole history"
    )]
    ThinPack,
    /// Data that breaks the rules of its format.
    #[error("malformed {0}")]
    Malformed(&'static str),
    /// A WebSocket frame that breaks the protocol.
    #[error("malformed WebSocket {0}")]
    WebSocket(&'static str),
    /// One of [`limits`](crate::limits), or the disk budget.
    #[error("past the limit on {0}")]
    Limit(&'static str),
    /// A temporary file could not be used.
    #[error("a temporary file failed: {0}")]
    Disk(std::io::ErrorKind),
    /// The [`Meter`](crate::Meter) has no more of this. The same body may pass later.
    #[error("there is no room to read it")]
    NoRoom(Resource),
    /// The [`Meter`](crate::Meter) has ended the work.
    #[error("reading it was given up")]
    Abandoned,
}

impl Cause {
    pub(crate) const EXPANSION: Self = Self::Limit("expansion");
    pub(crate) const REBUILDING: Self = Self::Limit("rebuilding git objects");
    pub(crate) const TEMPORARY_FILES: Self = Self::Limit("temporary files");

    /// Whether something ran out that the rest of the body needs too.
    pub(crate) fn is_exhaustion(self) -> bool {
        matches!(
            self,
            Self::EXPANSION
                | Self::REBUILDING
                | Self::TEMPORARY_FILES
                | Self::Disk(_)
                | Self::NoRoom(_)
                | Self::Abandoned
        )
    }
}

impl Unreadable {
    /// What is wrong.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// As [`Placement::location`](crate::Placement::location).
    pub fn location(&self) -> &str {
        &self.location
    }
}

impl From<Cause> for Stop {
    fn from(cause: Cause) -> Self {
        Self::Unreadable(Unreadable {
            cause,
            location: String::new(),
        })
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.location.as_str() {
            "" => self.cause.fmt(f),
            location => write!(f, "{} (in {location})", self.cause),
        }
    }
}
