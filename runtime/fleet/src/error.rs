//! Why a shared store could not be used. No message holds any part of a URL.

use std::error::Error as _;
use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("the {store} URL {problem}")]
    Url {
        store: &'static str,
        problem: &'static str,
    },
    #[error("{0} holds no certificate to trust")]
    NoRoots(String),
    #[error("PostgreSQL: {0}")]
    Postgres(String),
    #[error("Redis: {0}")]
    Redis(String),
    #[error("names.db in the state folder: {0}")]
    Names(rusqlite::Error),
    #[error("OTLP: {0}")]
    Otlp(String),
    #[error(
        "the last audit events are not exported until the next `serve` on this state folder: {0}"
    )]
    Unexported(Box<Error>),
    #[error("no replica has shipped to this database")]
    NoArchive,
    #[error("the archive has format {0}, which is newer than this egressd; upgrade egressd")]
    NewerFormat(i32),
    #[error("the archive is damaged; run `egressd audit verify`")]
    Damaged,
    #[error("{events} audit events stay in the state folder, for `serve` or `audit ship`: {cause}")]
    Unshipped { events: u64, cause: Box<Error> },
    #[error(transparent)]
    Audit(#[from] egressd_audit::Error),
    #[error("cannot start a background task: {0}")]
    System(String),
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        // A server's detail lines may quote rows, so only its message is kept.
        Self::Postgres(match (error.as_db_error(), error.source()) {
            (Some(refusal), _) => refusal.message().to_owned(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        })
    }
}

impl From<redis::RedisError> for Error {
    fn from(error: redis::RedisError) -> Self {
        Self::Redis(error.to_string())
    }
}

impl From<prometheus::Error> for Error {
    fn from(error: prometheus::Error) -> Self {
        Self::System(error.to_string())
    }
}
