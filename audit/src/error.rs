//! Why the log could not be opened, written or read.

use std::io;
use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot use {}: {}", crate::DATABASE, .0.0)]
    Database(DatabaseError),
    #[error("there is no audit log at {}", .0.display())]
    NoLog(PathBuf),
    #[error("{} is not an egressd audit log", .0.display())]
    NotALog(PathBuf),
    #[error("the audit log has format {0}, which is newer than this egressd; upgrade egressd")]
    NewerFormat(i64),
    #[error("{} is not an installation key; restore it from a backup", .0.display())]
    BadKey(PathBuf),
    #[error("the audit log is damaged at event {0}; run `egressd audit verify`")]
    Damaged(i64),
    #[error(
        "{cause}; to keep that file and go on in a new one: egressd audit rotate --state {}",
        state.display()
    )]
    Corrupt { state: PathBuf, cause: Box<Error> },
    #[error("{}", crate::Unavailable::RunTooLarge)]
    RunTooLarge,
    #[error("no run in the audit log has an id that starts with {0:?}")]
    NoSuchRun(String),
    #[error("more than one run has an id that starts with {0:?}")]
    AmbiguousRun(String),
    #[error("the system gave no random bytes or thread for the audit log: {0}")]
    System(io::Error),
    #[error(
        "the audit log did not answer in time: the disk is stalled, or a stopped process holds its lock"
    )]
    Stalled,
    #[error("the audit log has reached audit.max_size with events that are not shipped yet")]
    SpoolFull,
    #[error(
        "the archive's event {0} is not this log's: the state folder was copied, or restored from \
         a backup; give each replica a new one of its own"
    )]
    Diverged(i64),
    #[error("{events} audit events were not written: {cause}")]
    Unwritten { events: u64, cause: Box<Error> },
}

/// What SQLite reported. Opaque, so that its binding is no part of this crate's interface.
#[derive(Debug)]
pub struct DatabaseError(rusqlite::Error);

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(DatabaseError(error))
    }
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File {
            path: path.to_owned(),
            cause,
        }
    }

    /// Adds the remedy, if a writer cannot go on with the database in `state`.
    pub(crate) fn with_remedy(self, state: &Path) -> Self {
        match self.is_malformed() || matches!(self, Self::Damaged(_)) {
            true => Self::Corrupt {
                state: state.to_owned(),
                cause: self.into(),
            },
            false => self,
        }
    }

    fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Database(error) => error.0.sqlite_error_code(),
            _ => None,
        }
    }

    /// Another program holds SQLite's lock.
    pub(crate) fn is_busy(&self) -> bool {
        self.code() == Some(ErrorCode::DatabaseBusy)
    }

    /// Whether the file's content is at fault, rather than the I/O.
    pub(crate) fn is_malformed(&self) -> bool {
        match self {
            Self::NotALog(_) => true,
            // No code means a value of the wrong type; `Unknown`, a missing table or column.
            Self::Database(_) => self.code().is_none_or(|code| {
                matches!(
                    code,
                    ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown
                )
            }),
            _ => false,
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        match self {
            Self::SpoolFull => true,
            Self::File { cause, .. } => matches!(cause.kind(), StorageFull | QuotaExceeded),
            // SQLite reports a full quota, or no room for its shared index, as an I/O failure.
            _ => matches!(
                self.code(),
                Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure)
            ),
        }
    }
}
