//! Appends one run's events to audit.db, in turn with the other writers.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::chain::{self, Head, RunId, Signature, Span};
use crate::encoding;
use crate::error::Error;
use crate::head_file::{HeadFile, Turn};
use crate::keys::{self, KEY_FOLDER, SigningKey};
use crate::queue::Batch;
use crate::schema::{self, DATABASE};

/// A span grows until it reaches one of these limits, so that retention and queries stay fine-grained.
const SPAN_EVENTS: i64 = 1024;
const SPAN_BYTES: usize = 128 << 10;
const SPAN_MICROS: i64 = 60_000_000;
/// One statement for many rows takes a third of the time of one for each.
const ROWS_PER_INSERT: usize = 64;
/// How long one attempt waits for a lock that some other program holds on the database.
const BUSY_WAIT: Duration = Duration::from_millis(500);

/// One run's key, and how far its chain has been written.
pub(crate) struct Chain {
    run: RunId,
    key: SigningKey,
    last: Option<(Span, usize)>,
}

impl Chain {
    pub(crate) fn new(run: RunId) -> Result<Self, Error> {
        Ok(Self {
            run,
            key: SigningKey::generate()?,
            last: None,
        })
    }

    /// The span, as yet empty, that follows `previous` in this chain and `after` in the log.
    fn next_span(&self, previous: Option<Span>, after: Head) -> Span {
        let chain = previous.map_or_else(|| chain::origin(self.run), |span| span.chain);
        Span {
            run: self.run,
            after,
            first_seq: previous.map_or(1, |span| span.next_seq()),
            events: 0,
            earliest: i64::MAX,
            latest: i64::MIN,
            chain_before: chain,
            chain,
            closed: false,
        }
    }
}

pub(crate) struct Store {
    pub(crate) db: Connection,
    pub(crate) head_file: HeadFile,
    pub(crate) state: PathBuf,
    certificate: Signature,
    inode: u64,
}

/// Makes the state folder and the key folder in it, for their owner alone.
pub(crate) fn make_folders(state: &Path) -> Result<(), Error> {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o700);
    builder
        .create(state.join(KEY_FOLDER))
        .map_err(Error::file(state))
}

impl Store {
    /// Opens or makes the log and enters the run's key, which shows that it can be written.
    pub(crate) fn open(state: &Path, chain: &Chain, wal_bytes: u64) -> Result<Self, Error> {
        make_folders(state)?;
        let head_file = HeadFile::create(state)?;
        let turn = head_file.take_turn()?;
        let certificate =
            SigningKey::install(state)?.sign(&chain::certificate(chain.run, &chain.key.public()));
        let path = state.join(DATABASE);
        // Closing any descriptor of the file would drop the locks of this process's other
        // connections, so it is opened here only to be made.
        if !path.try_exists().map_err(Error::file(&path))? {
            schema::remove_companions(state)?;
            keys::private_file()
                .open(&path)
                .map_err(Error::file(&path))?;
        }
        let db = Connection::open(&path)?;
        db.busy_timeout(BUSY_WAIT)?;
        // Checkpoints wait for the disk, so the writer chooses their moments.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
        if !schema::is_laid_out(&db, &path)? {
            schema::lay_out(&db)?;
        }
        // A copy made by VACUUM INTO has lost its journal mode.
        db.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0;
             PRAGMA journal_size_limit = {wal_bytes}; PRAGMA temp_store = MEMORY"
        ))?;
        put_run(&db, chain, &certificate)?;
        drop(turn);
        let inode = fs::metadata(&path).map_err(Error::file(&path))?.ino();
        Ok(Self {
            db,
            head_file,
            state: state.to_owned(),
            certificate,
            inode,
        })
    }

    /// Whether the file was removed or replaced, so that writes would reach nobody.
    pub(crate) fn has_moved(&self) -> bool {
        !fs::metadata(self.state.join(DATABASE)).is_ok_and(|file| file.ino() == self.inode)
    }

    pub(crate) fn begin(&self) -> rusqlite::Result<Transaction<'_>> {
        Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)
    }

    /// Writes and signs all of `batch` or none of it. With `close`, the signature ends the chain.
    pub(crate) fn append(
        &self,
        chain: &mut Chain,
        batch: &Batch,
        close: bool,
    ) -> Result<(), Error> {
        if batch.is_empty() && chain.last.is_none() {
            return Ok(());
        }
        let turn = self.head_file.take_turn()?;
        if self.has_moved() {
            return Err(Error::NoLog(self.state.join(DATABASE)));
        }
        let transaction = self.begin()?;
        let head = self.head(&turn)?;
        let (mut span, mut bytes) = match chain.last {
            Some((span, bytes)) if self.can_go_on(&span, &head, batch)? => (span, bytes),
            // Retention took the whole run, so there is nothing left to close.
            _ if batch.is_empty() => return Ok(()),
            last => {
                // Retention drops the keys of runs that have no events left.
                put_run(&self.db, chain, &self.certificate)?;
                (chain.next_span(last.map(|(span, _)| span), head), 0)
            }
        };
        let mut rows = Vec::with_capacity(batch.len());
        for body in batch.bodies() {
            let time = encoding::time_of(body).unwrap_or_default();
            if span.events >= SPAN_EVENTS
                || bytes >= SPAN_BYTES
                || time.saturating_sub(span.earliest) > SPAN_MICROS
            {
                schema::put_span(&self.db, &span, &chain.key.sign(&span.message()))?;
                (span, bytes) = (chain.next_span(Some(span), span.head()), 0);
            }
            span.chain = chain::extend(&span.chain, body);
            span.events += 1;
            span.earliest = span.earliest.min(time);
            span.latest = span.latest.max(time);
            bytes += body.len();
            rows.push((chain::link(&span.chain), body));
        }
        span.closed = close;
        self.insert(head.id, &rows)?;
        schema::put_span(&self.db, &span, &chain.key.sign(&span.message()))?;
        transaction.commit()?;
        chain.last = Some((span, bytes));
        if !batch.is_empty()
            && let Err(error) = turn.set_head(&span.head())
        {
            // The events are stored, and an older head is still valid.
            tracing::warn!("{error}");
        }
        Ok(())
    }

    /// Whether `span` is still stored and, if `batch` adds to it, still ends the log.
    fn can_go_on(&self, span: &Span, head: &Head, batch: &Batch) -> Result<bool, Error> {
        let mut stored = self
            .db
            .prepare_cached("SELECT 1 FROM spans WHERE first_id = ?")?;
        Ok((batch.is_empty() || span.head() == *head) && stored.exists([span.first_id()])?)
    }

    /// Where the log ends. The head file wins over a database that ends sooner, so that new events do not
    /// hide a truncation.
    fn head(&self, turn: &Turn<'_>) -> Result<Head, Error> {
        let mut last_event = self
            .db
            .prepare_cached("SELECT ifnull(max(id), 0) FROM events")?;
        let id: i64 = last_event.query_row([], |row| row.get(0))?;
        if id > i64::MAX / 2 {
            return Err(Error::Damaged(id));
        }
        if let Some(head) = turn.head()?.filter(|head| head.id >= id) {
            return Ok(head);
        }
        // A writer was killed before it noted its head. Should these rows be unreadable, writing
        // goes on all the same, and verification reports them.
        let last_span = &schema::select_spans("ORDER BY first_id DESC LIMIT 1");
        let head = match self.db.query_row(last_span, [], schema::span) {
            Ok((span, _)) => span.head(),
            Err(_) => schema::cut(&self.db)
                .ok()
                .flatten()
                .map(|(cut, _)| cut.head)
                .unwrap_or_default(),
        };
        Ok(Head {
            id: head.id.clamp(id.max(0), i64::MAX / 2),
            ..head
        })
    }

    fn insert(&self, mut last_id: i64, rows: &[(i64, &[u8])]) -> Result<(), Error> {
        let (chunks, rest) = rows.as_chunks::<ROWS_PER_INSERT>();
        if !chunks.is_empty() {
            // A null id means "the next", which spares a search. OR FAIL spares a statement journal.
            let more = ",(NULL,?,?)".repeat(ROWS_PER_INSERT - 1);
            let sql = format!("INSERT OR FAIL INTO events VALUES (?,?,?){more}");
            let mut insert = self.db.prepare_cached(&sql)?;
            for chunk in chunks {
                insert.raw_bind_parameter(1, last_id + 1)?;
                for (index, (link, body)) in chunk.iter().enumerate() {
                    insert.raw_bind_parameter(2 * index + 2, link)?;
                    insert.raw_bind_parameter(2 * index + 3, body)?;
                }
                insert.raw_execute()?;
                last_id += ROWS_PER_INSERT as i64;
            }
        }
        let mut insert = self
            .db
            .prepare_cached("INSERT INTO events VALUES (?,?,?)")?;
        for (id, (link, body)) in (last_id + 1..).zip(rest) {
            insert.execute((id, link, body))?;
        }
        Ok(())
    }

    /// How much SQLite's write-ahead log holds that a checkpoint has yet to copy.
    pub(crate) fn wal_backlog(&self) -> Result<u64, Error> {
        let mut state = self.db.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?;
        let frames =
            state.query_row([], |row| Ok(row.get::<_, i64>(1)? - row.get::<_, i64>(2)?))?;
        Ok(frames.unsigned_abs() * 4096)
    }

    /// Makes what is written survive a power cut.
    pub(crate) fn sync(&self) -> Result<(), Error> {
        match self.checkpoint()? {
            true => Ok(()),
            false => schema::sync_write_ahead_log(&self.state),
        }
    }

    /// Lets the write-ahead log start over. False if a reader's snapshot or another program held
    /// it back: SQLite reports no error then, and may not have synced anything.
    pub(crate) fn checkpoint(&self) -> Result<bool, Error> {
        // Without the writers' lock, busy writers would keep the write-ahead log from ever being empty.
        let _turn = self.head_file.take_turn()?;
        let (is_busy, frames, copied): (bool, i64, i64) =
            (self.db).query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |row| row.try_into())?;
        Ok(!is_busy && copied == frames)
    }
}

fn put_run(db: &Connection, chain: &Chain, certificate: &Signature) -> Result<(), Error> {
    let mut insert = db.prepare_cached("INSERT OR IGNORE INTO runs VALUES (?,?,?)")?;
    insert.execute((chain.run.0, chain.key.public().0, certificate))?;
    Ok(())
}
