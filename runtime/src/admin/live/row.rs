//! Events as the page gets them. Times are in milliseconds since the Unix epoch.

use std::collections::BTreeMap;

use egressd_audit::index::{Index, Place, SourceError, Stored};
use egressd_audit::{Record, RunId};
use serde_json::{Value, json};

use super::explain::explain;
use crate::events::formats::JsonDetails;

/// Some events, fetched together.
pub(super) struct Rows {
    found: BTreeMap<(i32, i64), Stored>,
    state_flag: String,
}

impl Rows {
    pub(super) fn fetch(
        index: &mut Index,
        mut wanted: Vec<(i32, i64)>,
        state_flag: String,
    ) -> Result<Self, SourceError> {
        wanted.sort_unstable();
        wanted.dedup();
        let found = index.fetch(&wanted)?;
        Ok(Self { found, state_flag })
    }

    /// `None` if it has been removed meanwhile, or is damaged.
    pub(super) fn get(&self, place: Place) -> Option<Value> {
        (self.found.get(&place.key())?).read(|record| self.row(place.log, record))
    }

    pub(super) fn all(&self, places: &[Place]) -> Vec<Value> {
        places.iter().filter_map(|place| self.get(*place)).collect()
    }

    /// The first of these events that is of `run` itself, and of this kind.
    pub(super) fn milestone(
        &self,
        keys: impl IntoIterator<Item = (i32, i64)>,
        run: RunId,
        kind: egressd_audit::Kind,
    ) -> Option<Value> {
        keys.into_iter().find_map(|key| {
            self.found.get(&key)?.read(|record| {
                let event = &record.event;
                let is_it = record.run == run && event.kind == kind && event.client.is_empty();
                is_it.then(|| self.row(key.0, record))
            })?
        })
    }

    fn row(&self, log: i32, record: &Record<'_>) -> Value {
        let (event, time, id) = (&record.event, record.time, record.id);
        json!({
            "place": Place { time, log, id }.to_string(),
            "id": id,
            "time": time / 1000,
            "run": record.run.to_string(),
            "kind": event.kind,
            "verdict": event.verdict,
            "client": event.client,
            "host": event.host,
            "port": event.port,
            "target": event.target,
            "rule": event.rule,
            "reason": event.reason,
            "bytes_up": event.bytes_up,
            "bytes_down": event.bytes_down,
            "count": event.count,
            "details": JsonDetails(event.details),
            "explanation": explain(record, &self.state_flag),
        })
    }
}
