//! Verifies every log in the archive, in one snapshot.

use egressd_audit::shipping::{Checker, Gap, Seal};
use egressd_audit::{Fault, Head, Outcome, PublicKey};
use tokio_postgres::{Row, Transaction};

use super::tables::{self, Log};
use super::{Archive, SPANS_PER_FETCH, snapshot};
use crate::error::Error;

/// Far more than any span has: it bounds what a forged seal can make the verifier read.
const MAX_SPAN_EVENTS: i64 = 1 << 16;

/// What the verifier knows from outside the archive.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Expectations {
    /// If there are any, each must have a log, and every log must have one of them.
    pub keys: Vec<PublicKey>,
    /// Heads that logs once had.
    pub heads: Vec<(PublicKey, Head)>,
    /// Events from before this time may have been pruned, and are not checked.
    pub since: Option<i64>,
}

/// What was found of one replica's log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verified {
    pub key: PublicKey,
    /// The replica's host name, which nothing vouches for. `None` if the whole log is missing.
    pub name: Option<String>,
    pub outcome: Outcome,
}

impl Archive {
    pub fn verify(&mut self, expected: &Expectations) -> Result<Vec<Verified>, Error> {
        let heads_of = |key| {
            let heads = expected.heads.iter().filter(move |pin| pin.0 == key);
            heads.map(|pin| pin.1).collect::<Vec<_>>()
        };
        self.runtime.block_on(async {
            let db = snapshot(&mut self.client).await?;
            let (mut found, pulses) = (Vec::new(), tables::pulses(&db).await?);
            for log in tables::logs(&db).await? {
                let heads = [heads_of(log.key), vec![log.head]].concat();
                let pulse = pulses.get(&log.number).map(Vec::as_slice);
                let mut checker = Checker::new(log.key, heads, pulse);
                if !expected.keys.is_empty() && !expected.keys.contains(&log.key) {
                    checker.report(Fault::UnknownKey, log.head.id());
                }
                walk(&db, &log, expected.since, &mut checker).await?;
                found.push(Verified {
                    key: log.key,
                    name: Some(log.name),
                    outcome: checker.finish(),
                });
            }
            for &key in (expected.keys.iter()).chain(expected.heads.iter().map(|pin| &pin.0)) {
                if found.iter().all(|log| log.key != key) {
                    let mut checker = Checker::new(key, Vec::new(), None);
                    let last = heads_of(key).iter().map(Head::id).max();
                    checker.report(Fault::Missing, last.unwrap_or(1));
                    let (name, outcome) = (None, checker.finish());
                    found.push(Verified { key, name, outcome });
                }
            }
            Ok(found)
        })
    }
}

async fn walk(
    db: &Transaction<'_>,
    log: &Log,
    since: Option<i64>,
    checker: &mut Checker,
) -> Result<(), Error> {
    let mut start = match since {
        Some(time) => tables::last_span_before(db, log.number, time).await?,
        None => None,
    };
    let sql = "SELECT seal, first_id, last_id, run, begins_run, earliest, latest FROM egressd_spans
               WHERE log = $1 AND first_id >= $2 ORDER BY first_id";
    let spans = db
        .bind(sql, &[&log.number, &start.unwrap_or(i64::MIN)])
        .await?;
    let sql = "SELECT id, link, body FROM egressd_events WHERE log = $1 AND id > $2 AND id <= $3
               ORDER BY id LIMIT $4";
    let events = db.prepare(sql).await?;
    let entries = async |after: i64, last: i64, limit: i64| {
        let rows = db
            .query(&events, &[&log.number, &after, &last, &limit])
            .await?;
        rows.iter()
            .map(tables::entry)
            .collect::<Result<Vec<_>, _>>()
    };
    while let rows @ [_, ..] = &db.query_portal(&spans, SPANS_PER_FETCH).await?[..] {
        for row in rows {
            let Some(seal) = faithful_seal(row)? else {
                checker.report(Fault::Malformed, row.try_get("last_id")?);
                return Ok(());
            };
            if start.take().is_some() {
                checker.start_at(&seal);
            }
            cross_gaps(db, log, seal.first_id(), checker).await?;
            let Some(after) = checker.reached() else {
                return Ok(());
            };
            checker.check(
                &seal,
                &entries(after, seal.last_id(), MAX_SPAN_EVENTS).await?,
            );
        }
    }
    cross_gaps(db, log, log.head.id().saturating_add(1), checker).await?;
    if let Some(after) = checker.reached() {
        // A position that was moved back would hide the newest events from readers.
        if after > log.head.id() {
            checker.report(Fault::Malformed, after);
        } else if let [stray] = &entries(after, i64::MAX, 1).await?[..] {
            checker.report(Fault::Inserted, stray.id);
        }
    }
    Ok(())
}

/// Passes over what the replica says that retention took, if events are lacking before `next`.
async fn cross_gaps(
    db: &Transaction<'_>,
    log: &Log,
    next: i64,
    checker: &mut Checker,
) -> Result<(), Error> {
    if checker
        .reached()
        .is_some_and(|id| id < next.saturating_sub(1))
    {
        let sql = "SELECT note FROM egressd_gaps WHERE log = $1 AND last_id = $2";
        let row = db.query_opt(sql, &[&log.number, &(next - 1)]).await?;
        let note = row.as_ref().map(|row| row.try_get(0)).transpose()?;
        if let Some(gap) = note.and_then(Gap::from_bytes) {
            checker.gap(&gap);
        }
    }
    Ok(())
}

/// The row's seal, unless the columns that queries go by say something else.
fn faithful_seal(row: &Row) -> Result<Option<Seal>, Error> {
    let Some(seal) = Seal::from_bytes(row.try_get("seal")?) else {
        return Ok(None);
    };
    let number = |name| row.try_get::<_, i64>(name);
    let agrees = (number("first_id")?, number("last_id")?) == (seal.first_id(), seal.last_id())
        && (number("earliest")?, number("latest")?) == (seal.earliest(), seal.latest())
        && row.try_get::<_, bool>("begins_run")? == seal.begins_run()
        && row.try_get::<_, &str>("run")? == seal.run().to_string();
    Ok(agrees.then_some(seal))
}
