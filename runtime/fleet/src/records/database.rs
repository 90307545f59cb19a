//! Runs the same few statements on SQLite and on PostgreSQL. Every value is text, a number or null.

use std::fs::OpenOptions;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use tokio::runtime::Runtime;
use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};

use super::Error;
use crate::{Endpoint, worker};

/// The longest wait for one statement, a lock included.
const STATEMENT_LIMIT: Duration = Duration::from_secs(10);

/// A replica that hangs in a transaction must not keep the others from revoking a client. The lock,
/// "egrr", also keeps two from making the tables at once.
const BEGIN_IN_POSTGRES: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '2s';
    SELECT pg_advisory_xact_lock(1701278322)";

pub(super) enum Database {
    File {
        connection: Connection,
        path: PathBuf,
        inode: u64,
    },
    Postgres(Client, Box<Runtime>),
}

#[derive(Clone, Copy)]
pub(super) enum Param<'p> {
    Text(Option<&'p str>),
    Number(Option<i64>),
}

/// One value of a result. Both parts are none for null.
#[derive(Default)]
pub(super) struct Cell {
    pub(super) text: Option<String>,
    pub(super) number: Option<i64>,
}

impl<'p> From<&'p str> for Param<'p> {
    fn from(text: &'p str) -> Self {
        Self::Text(Some(text))
    }
}

impl From<i64> for Param<'_> {
    fn from(number: i64) -> Self {
        Self::Number(Some(number))
    }
}

impl Database {
    /// Makes the file, for its owner alone, if it is missing.
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let failed = |cause| Error::File(path.into(), cause);
        // Closing any descriptor of the file would drop SQLite's locks, so one that exists is not opened.
        if !path.exists() {
            let mut options = OpenOptions::new();
            (options.append(true).create(true).mode(0o600).open(path)).map_err(failed)?;
        }
        let inode = path.metadata().map_err(failed)?.ino();
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(STATEMENT_LIMIT)?;
        Ok(Self::File {
            connection,
            path: path.into(),
            inode,
        })
    }

    pub(super) fn connect(endpoint: &Endpoint) -> Result<Self, Error> {
        let runtime = worker::runtime()?;
        let client = runtime.block_on(endpoint.postgres())?;
        Ok(Self::Postgres(client, runtime.into()))
    }

    /// Whether the file has been deleted, or another has taken its place.
    pub(super) fn is_replaced(&self) -> bool {
        matches!(self, Self::File { path, inode, .. }
            if !path.metadata().is_ok_and(|now| now.ino() == *inode))
    }

    pub(super) fn has_table(&self, name: &str) -> Result<bool, Error> {
        let sql = match self {
            Self::File { .. } => "SELECT name FROM sqlite_schema WHERE name = $1",
            Self::Postgres(..) => {
                "SELECT tablename::text FROM pg_tables
                 WHERE tablename = $1 AND schemaname = ANY (current_schemas(false))"
            }
        };
        Ok(!self.query(sql, &[name.into()])?.is_empty())
    }

    /// Starts a transaction that no other writer overlaps.
    pub(super) fn begin(&self) -> Result<(), Error> {
        self.run(match self {
            Self::File { .. } => "BEGIN IMMEDIATE",
            Self::Postgres(..) => BEGIN_IN_POSTGRES,
        })
    }

    pub(super) fn run(&self, script: &str) -> Result<(), Error> {
        match self {
            Self::File { connection, .. } => Ok(connection.execute_batch(script)?),
            Self::Postgres(client, runtime) => wait(runtime, client.batch_execute(script)),
        }
    }

    pub(super) fn query(&self, sql: &str, params: &[Param]) -> Result<Vec<Vec<Cell>>, Error> {
        match self {
            Self::File { connection, .. } => query_file(connection, sql, params),
            Self::Postgres(client, runtime) => query_postgres(client, runtime, sql, params),
        }
    }
}

fn query_file(
    connection: &Connection,
    sql: &str,
    params: &[Param],
) -> Result<Vec<Vec<Cell>>, Error> {
    let mut statement = connection.prepare_cached(&sql.replace('$', "?"))?;
    let columns = statement.column_count();
    let params = params.iter().map(|param| match param {
        Param::Text(text) => text as &dyn rusqlite::ToSql,
        Param::Number(number) => number,
    });
    let cell = |value: ValueRef| Cell {
        text: value.as_str().ok().map(str::to_owned),
        number: value.as_i64().ok(),
    };
    let rows = statement.query_map(rusqlite::params_from_iter(params), |row| {
        (0..columns).map(|at| row.get_ref(at).map(cell)).collect()
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

fn query_postgres(
    client: &Client,
    runtime: &Runtime,
    sql: &str,
    params: &[Param],
) -> Result<Vec<Vec<Cell>>, Error> {
    let params = Vec::from_iter(params.iter().map(|param| match param {
        Param::Text(text) => (text as &(dyn ToSql + Sync), Type::TEXT),
        Param::Number(number) => (number as _, Type::INT8),
    }));
    let cells = |row: &tokio_postgres::Row| {
        let cell = |at| match row.try_get(at) {
            Ok(text) => Cell { text, number: None },
            Err(_) => Cell {
                text: None,
                number: row.try_get(at).ok(),
            },
        };
        (0..row.len()).map(cell).collect()
    };
    let rows = wait(runtime, client.query_typed(sql, &params))?;
    Ok(rows.iter().map(cells).collect())
}

fn wait<T>(
    runtime: &Runtime,
    call: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Error> {
    let answered = runtime.block_on(async { tokio::time::timeout(STATEMENT_LIMIT, call).await });
    let answer = answered.map_err(|_| crate::Error::Postgres("no answer in time".into()))?;
    Ok(answer.map_err(crate::Error::from)?)
}
