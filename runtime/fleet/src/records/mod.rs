//! What changes while gateways run: clients, stops, questions and answers. They are records in one
//! table, in the state folder or in a fleet's PostgreSQL. Each change takes the next version, so a
//! gateway follows the table by asking for what is newer than it has.

mod database;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use self::database::{Cell, Database, Param};
use crate::Endpoint;

const FORMAT: i64 = 1;
const FILE: &str = "clients.db";

/// How long a record stays after its end. Whoever has not read for half of that reads everything.
const ENDED_KEPT: Duration = Duration::from_hours(24);

const TABLES: &str = "
CREATE TABLE egressd_records_head (format bigint NOT NULL, version bigint NOT NULL);
CREATE TABLE egressd_records (kind text, name text, version bigint NOT NULL, owner text, claim text,
  expires bigint, ended_by text, body text NOT NULL, PRIMARY KEY (kind, name));
CREATE INDEX egressd_records_version ON egressd_records (version);
CREATE INDEX egressd_records_expires ON egressd_records (expires) WHERE expires IS NOT NULL;
CREATE INDEX egressd_records_owner ON egressd_records (owner) WHERE owner IS NOT NULL;
CREATE INDEX egressd_records_claim ON egressd_records (claim) WHERE claim IS NOT NULL;
";
const COLUMNS: &str = "kind, name, version, owner, claim, expires, ended_by, body";
/// The time is the first parameter.
const IS_LIVE: &str = "ended_by IS NULL AND (expires IS NULL OR expires > $1)";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Postgres(#[from] crate::Error),
    #[error("cannot use {FILE} in the state folder: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("cannot use {}: {}", .0.display(), .1)]
    File(PathBuf, std::io::Error),
    /// The store answers, but did not take a write.
    #[error(transparent)]
    Refused(Box<Self>),
    #[error("the clients were stored by a newer egressd; upgrade this one")]
    NewerFormat,
    #[error("the table of clients is damaged")]
    Damaged,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub kind: String,
    pub name: String,
    /// Set by the store.
    pub version: i64,
    /// The client with which it ends.
    pub owner: Option<String>,
    /// Something that no two live records may have, such as an address.
    pub claim: Option<String>,
    /// In milliseconds since the Unix epoch.
    pub expires: Option<i64>,
    /// Who ended it before its time.
    pub ended_by: Option<String>,
    /// JSON.
    pub body: String,
}

pub enum Change {
    /// Replaces any record of that kind and name.
    Put(Record),
    /// Fails if a live record has its name or its claim.
    Create(Record),
    /// Fails if there is no such live record.
    End {
        kind: &'static str,
        name: String,
        by: String,
    },
    /// Ends all that a client owns.
    EndOwned { owner: String, by: String },
}

/// Why a change was not made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Conflict {
    /// By the live record of this name.
    Taken(String),
    Missing,
}

/// Records in the order of their changes.
pub struct News {
    /// If set, these are all the live records, and any other has ended.
    pub is_whole: bool,
    pub records: Vec<Record>,
}

enum Place {
    File(PathBuf),
    Postgres(Endpoint),
}

/// Its calls block. It connects at its first use, and again after a failure. Nothing is made until
/// something is written.
pub struct Store {
    place: Place,
    database: Option<Database>,
    has_tables: bool,
    /// The version up to which [`Self::news`] has told, and when.
    told: Option<(i64, SystemTime)>,
}

pub fn milliseconds(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    since.map_or(0, |it| it.as_millis().try_into().unwrap_or(i64::MAX))
}

impl Record {
    pub fn expiry(&self) -> Option<SystemTime> {
        let since = Duration::from_millis(self.expires?.max(0).unsigned_abs());
        SystemTime::UNIX_EPOCH.checked_add(since)
    }

    pub fn is_live(&self) -> bool {
        self.ended_by.is_none() && self.expiry().is_none_or(|end| SystemTime::now() < end)
    }

    fn from_row(row: Vec<Cell>) -> Option<Self> {
        let [kind, name, version, owner, claim, expires, ended_by, body] = row.try_into().ok()?;
        Some(Self {
            kind: kind.text?,
            name: name.text?,
            version: version.number?,
            owner: owner.text,
            claim: claim.text,
            expires: expires.number,
            ended_by: ended_by.text,
            body: body.text?,
        })
    }
}

impl Store {
    /// The fleet's store if there is one, and else that of the state folder.
    pub fn new(state: &Path, postgres: Option<Endpoint>) -> Self {
        Self {
            place: postgres.map_or_else(|| Place::File(state.join(FILE)), Place::Postgres),
            database: None,
            has_tables: false,
            told: None,
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.place, Place::Postgres(_))
    }

    /// What has changed since the last call. The first call gives everything, as does one after a failure.
    pub fn news(&mut self) -> Result<News, Error> {
        self.attempt(|store| {
            let (head, now) = (store.head()?, SystemTime::now());
            let is_recent = |then| {
                now.duration_since(then)
                    .is_ok_and(|age| age < ENDED_KEPT / 2)
            };
            let told = (store.told).filter(|&(version, then)| version <= head && is_recent(then));
            let records = match told {
                _ if head == 0 => Vec::new(),
                Some((version, _)) if version == head => Vec::new(),
                Some((version, _)) => store.select("version > $1", &[version.into()])?,
                None => store.select(IS_LIVE, &[milliseconds(now).into()])?,
            };
            let newest = records.last().map_or(0, |last| last.version);
            store.told = Some((head.max(newest), now));
            Ok(News {
                is_whole: told.is_none(),
                records,
            })
        })
    }

    /// The live records of one kind, oldest first.
    pub fn live(&mut self, kind: &str) -> Result<Vec<Record>, Error> {
        self.attempt(|store| match store.head()? {
            0 => Ok(Vec::new()),
            _ => {
                let params = [milliseconds(SystemTime::now()).into(), kind.into()];
                store.select(&format!("{IS_LIVE} AND kind = $2"), &params)
            }
        })
    }

    /// Makes each list of changes up to its first conflict, all in one transaction.
    pub fn write(&mut self, lists: &[&[Change]]) -> Result<Vec<Result<(), Conflict>>, Error> {
        self.attempt(|store| {
            store.connect(true)?.ok_or(Error::Damaged)?.begin()?;
            let version = store.head()?;
            let database = store.database.as_ref().ok_or(Error::Damaged)?;
            Ok(match commit(database, store.has_tables, version, lists) {
                // A store that still answers can still be read.
                Err(error) if database.run("ROLLBACK").is_ok() => Err(Error::Refused(error.into())),
                written => Ok(written?),
            })
        })?
    }

    /// A failure closes the connection, which also takes back a transaction.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        if self.database.as_ref().is_some_and(Database::is_replaced) {
            self.disconnect();
        }
        work(self).inspect_err(|_| self.disconnect())
    }

    fn disconnect(&mut self) {
        (self.database, self.has_tables, self.told) = (None, false, None);
    }

    fn connect(&mut self, may_create: bool) -> Result<Option<&Database>, Error> {
        if self.database.is_none() {
            self.database = match &self.place {
                Place::File(path) if !may_create && matches!(path.try_exists(), Ok(false)) => None,
                Place::File(path) => Some(Database::open(path)?),
                Place::Postgres(endpoint) => Some(Database::connect(endpoint)?),
            };
        }
        Ok(self.database.as_ref())
    }

    /// The newest version, which is 0 before the first change.
    fn head(&mut self) -> Result<i64, Error> {
        let had_tables = self.has_tables;
        let Some(database) = self.connect(false)? else {
            return Ok(0);
        };
        if !had_tables && !database.has_table("egressd_records_head")? {
            return Ok(0);
        }
        let rows = database.query("SELECT format, version FROM egressd_records_head", &[])?;
        self.has_tables = true;
        match rows.first().map(|row| (row[0].number, row[1].number)) {
            Some((Some(FORMAT), Some(version))) => Ok(version),
            Some((Some(format), _)) if format > FORMAT => Err(Error::NewerFormat),
            _ => Err(Error::Damaged),
        }
    }

    fn select(&self, condition: &str, params: &[Param]) -> Result<Vec<Record>, Error> {
        let sql =
            format!("SELECT {COLUMNS} FROM egressd_records WHERE {condition} ORDER BY version");
        let rows = (self.database.as_ref().ok_or(Error::Damaged)?).query(&sql, params)?;
        let records = rows.into_iter().map(Record::from_row);
        records.collect::<Option<_>>().ok_or(Error::Damaged)
    }
}

fn commit(
    database: &Database,
    has_tables: bool,
    mut version: i64,
    lists: &[&[Change]],
) -> Result<Vec<Result<(), Conflict>>, Error> {
    if !has_tables {
        database.run(&format!(
            "{TABLES} INSERT INTO egressd_records_head VALUES ({FORMAT}, 0)"
        ))?;
    }
    let (mut outcomes, now) = (Vec::new(), SystemTime::now());
    for list in lists {
        let mut outcome = Ok(());
        for change in *list {
            version += 1;
            outcome = make(database, change, version, milliseconds(now))?;
            if outcome.is_err() {
                break;
            }
        }
        outcomes.push(outcome);
    }
    let forgotten = milliseconds(now - ENDED_KEPT).into();
    database.query(
        "DELETE FROM egressd_records WHERE expires < $1",
        &[forgotten],
    )?;
    database.query(
        "UPDATE egressd_records_head SET version = $1",
        &[version.into()],
    )?;
    database.run("COMMIT")?;
    Ok(outcomes)
}

fn make(
    database: &Database,
    change: &Change,
    version: i64,
    now: i64,
) -> Result<Result<(), Conflict>, Error> {
    let end = |condition: &str, by: &str, own: &[Param]| {
        let sql = format!(
            "UPDATE egressd_records SET expires = $1, version = $2, ended_by = $3
             WHERE {IS_LIVE} AND {condition} RETURNING name"
        );
        database.query(
            &sql,
            &[&[now.into(), version.into(), by.into()], own].concat(),
        )
    };
    match change {
        Change::End { kind, name, by } => {
            let key = [(*kind).into(), name.as_str().into()];
            let ended = end("kind = $4 AND name = $5", by, &key)?;
            return Ok(ended.first().map(drop).ok_or(Conflict::Missing));
        }
        Change::EndOwned { owner, by } => drop(end("owner = $4", by, &[owner.as_str().into()])?),
        Change::Create(record) => {
            let sql = format!(
                "SELECT name FROM egressd_records WHERE {IS_LIVE} AND kind = $2 AND name = $3
                 UNION ALL SELECT name FROM egressd_records WHERE {IS_LIVE} AND claim = $4"
            );
            let (kind, name) = (record.kind.as_str().into(), record.name.as_str().into());
            let claim = Param::Text(record.claim.as_deref());
            let holders = database.query(&sql, &[now.into(), kind, name, claim])?;
            if let Some(holder) = holders.into_iter().flatten().find_map(|cell| cell.text) {
                return Ok(Err(Conflict::Taken(holder)));
            }
            put(database, record, version)?;
        }
        Change::Put(record) => put(database, record, version)?,
    }
    Ok(Ok(()))
}

fn put(database: &Database, record: &Record, version: i64) -> Result<(), Error> {
    let sql = format!(
        "INSERT INTO egressd_records ({COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, NULL, $7)
         ON CONFLICT (kind, name) DO UPDATE
         SET version = $3, owner = $4, claim = $5, expires = $6, ended_by = NULL, body = $7"
    );
    let params = [
        record.kind.as_str().into(),
        record.name.as_str().into(),
        version.into(),
        Param::Text(record.owner.as_deref()),
        Param::Text(record.claim.as_deref()),
        Param::Number(record.expires),
        record.body.as_str().into(),
    ];
    database.query(&sql, &params).map(drop)
}
