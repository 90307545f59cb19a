//! Reads the events of all replicas as one stream, in order of time.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::rc::Rc;

use egressd_audit::shipping::{Entry, Seal};
use egressd_audit::{Filter, Record};
use tokio_postgres::Transaction;

use super::{Archive, SPANS_PER_FETCH, seal, snapshot, tables};
use crate::error::Error;

/// The most events that are held to be put in order. Only spans that overlap in time need any.
const MAX_HELD: usize = 1 << 20;

/// How far each replica's log has been read.
#[derive(Clone, Debug, Default)]
pub struct Cursor(HashMap<i32, i64>);

#[derive(Clone, Copy)]
enum Order {
    OldestFirst,
    NewestFirst,
}

impl Archive {
    /// Visits the events after `cursor` that `filter` lets through, or only the `newest` so many
    /// of them. Moves the cursor to the end, for following.
    pub fn scan<E: From<Error>>(
        &mut self,
        filter: &Filter,
        cursor: &mut Cursor,
        newest: Option<usize>,
        mut visit: impl FnMut(&Record<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut show =
            |seal: &Seal, entry: &Entry| entry.read(seal, &mut visit).map_err(Error::from)?;
        self.runtime.block_on(async {
            let db = snapshot(&mut self.client).await?;
            let logs = tables::logs(&db).await?;
            let after = |log: &tables::Log| cursor.0.get(&log.number).copied().unwrap_or(0);
            let unread = logs.iter().filter(|log| log.head.id() > after(log));
            let unread = unread.map(|log| (log.number, after(log))).unzip();
            let (mut kept, mut shown) = (Vec::new(), Ok(()));
            let order = newest.map_or(Order::OldestFirst, |_| Order::NewestFirst);
            merge(&db, filter, &unread, order, |seal, entry| {
                match newest {
                    Some(count) if kept.len() >= count => return ControlFlow::Break(()),
                    Some(_) => kept.push((seal, entry)),
                    None => shown = show(&seal, &entry),
                }
                match shown {
                    Ok(()) => ControlFlow::Continue(()),
                    Err(_) => ControlFlow::Break(()),
                }
            })
            .await?;
            db.commit().await.map_err(Error::from)?;
            cursor.0 = logs.iter().map(|log| (log.number, log.head.id())).collect();
            shown?;
            kept.iter()
                .rev()
                .try_for_each(|(seal, entry)| show(seal, entry))
        })
    }
}

/// `unread` pairs logs with the ids to start after.
async fn merge(
    db: &Transaction<'_>,
    filter: &Filter,
    unread: &(Vec<i32>, Vec<i64>),
    order: Order,
    mut visit: impl FnMut(Rc<Seal>, Entry) -> ControlFlow<()>,
) -> Result<(), Error> {
    let (sorting, sign) = match order {
        Order::OldestFirst => ("earliest", 1),
        Order::NewestFirst => ("latest DESC", -1),
    };
    let spans = format!(
        "SELECT s.log, after, seal FROM unnest($1::integer[], $2::bigint[]) AS unread (log, after)
         JOIN egressd_spans s ON s.log = unread.log AND last_id > after AND first_id >= coalesce(
           (SELECT max(first_id) FROM egressd_spans WHERE log = unread.log AND first_id <= after), 0)
         WHERE latest >= $3 AND earliest < $4 AND ($5::text IS NULL OR run = $5) ORDER BY {sorting}"
    );
    let (since, until) = (
        filter.since.unwrap_or(i64::MIN),
        filter.until.unwrap_or(i64::MAX),
    );
    let run = filter.run.map(|run| run.to_string());
    let spans = db
        .bind(&spans, &[&unread.0, &unread.1, &since, &until, &run])
        .await?;
    // Bodies hold names as they are, so the server can leave out most that would not be chosen.
    let events = db
        .prepare(
            "SELECT id, link, body FROM egressd_events WHERE log = $1 AND id > $2 AND id <= $3
             AND (cardinality($4::bytea[]) = 0 OR EXISTS
               (SELECT FROM unnest($4::bytea[]) AS word WHERE position(word IN body) > 0))",
        )
        .await?;
    let words = match &filter.clients[..] {
        [] => filter
            .hosts
            .iter()
            .map(|host| host.trim_start_matches('*').as_bytes())
            .collect(),
        clients => clients.iter().map(String::as_bytes).collect::<Vec<_>>(),
    };

    let mut held = BTreeMap::<(i64, i32, i64), (Rc<Seal>, Entry)>::new();
    while let rows @ [_, ..] = &db.query_portal(&spans, SPANS_PER_FETCH).await?[..] {
        for row in rows {
            let (log, after, seal): (i32, i64, _) =
                (row.try_get(0)?, row.try_get(1)?, Rc::new(seal(row)?));
            // No span that is still to come has an event on the near side of this.
            let frontier = match order {
                Order::OldestFirst => seal.earliest(),
                Order::NewestFirst => seal.latest().saturating_neg(),
            };
            while let is_full = held.len() > MAX_HELD
                && let Some(next) = held.first_entry()
                && (is_full || next.key().0 < frontier)
            {
                let (seal, entry) = next.remove();
                if visit(seal, entry).is_break() {
                    return Ok(());
                }
            }
            let after = after.max(seal.first_id().saturating_sub(1));
            for row in db
                .query(&events, &[&log, &after, &seal.last_id(), &words])
                .await?
            {
                let entry = tables::entry(&row)?;
                if let Some(time) = entry.time_if_chosen(filter)? {
                    let [time, id] = [time, entry.id].map(|number| number.saturating_mul(sign));
                    held.insert((time, log, id), (seal.clone(), entry));
                }
            }
        }
    }
    let _ = held
        .into_values()
        .try_for_each(|(seal, entry)| visit(seal, entry));
    Ok(())
}
