//! Which blocks the logs have, with their times and runs. It is read from the spans, without any event.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use super::query::{Query, RunPrefix};
use super::source::{LogEnds, Source, SourceError, Stretch};
use crate::chain::RunId;

pub const BLOCK_EVENTS: i64 = 16_384;
const SPANS_PER_READ: u32 = 10_000;

/// What the log has of one block.
pub(super) struct Extent {
    pub(super) log: i32,
    pub(super) number: i64,
    pub(super) first_id: i64,
    pub(super) last_id: i64,
    pub(super) earliest: i64,
    pub(super) latest: i64,
    /// Each begins where another run's events do.
    pieces: Vec<Piece>,
}

#[derive(Clone, Copy)]
struct Piece {
    first_id: i64,
    run: RunId,
    first_seq: i64,
}

/// The first and last events of a run that its log has. Times are in microseconds.
#[derive(Clone, Copy, Debug)]
pub struct RunExtent {
    pub log: i32,
    pub first_id: i64,
    pub last_id: i64,
    pub earliest: i64,
    pub latest: i64,
}

fn block_of(id: i64) -> i64 {
    id.saturating_sub(1) / BLOCK_EVENTS
}

impl Extent {
    pub(super) fn events(&self) -> u64 {
        self.last_id.abs_diff(self.first_id) + 1
    }

    pub(super) fn is_full(&self) -> bool {
        self.last_id % BLOCK_EVENTS == 0
    }

    pub(super) fn may_hold(&self, query: &Query) -> bool {
        let prefix = RunPrefix::of(&query.run);
        query.since.is_none_or(|since| self.latest >= since)
            && query.until.is_none_or(|until| self.earliest < until)
            && self.pieces.iter().any(|piece| prefix.admits(piece.run))
    }

    pub(super) fn run_and_seq(&self, id: i64) -> Option<(RunId, i64)> {
        let after = self.pieces.partition_point(|piece| piece.first_id <= id);
        let piece = self.pieces.get(after.checked_sub(1)?)?;
        let seq = piece.first_seq.saturating_add(id - piece.first_id);
        (id <= self.last_id).then_some((piece.run, seq))
    }

    /// A run's id is random, so no other history has a block of this name.
    pub(super) fn name(&self) -> String {
        let run = self.pieces.last().map(|piece| piece.run.to_string());
        format!("{}-{}", run.unwrap_or_default(), self.last_id)
    }
}

struct Known {
    name: String,
    first_id: i64,
    /// The id and the run of the last event that is entered.
    last: Option<(i64, RunId)>,
}

#[derive(Default)]
pub(super) struct Catalog {
    logs: BTreeMap<i32, Known>,
    extents: BTreeMap<(i32, i64), Extent>,
    runs: HashMap<RunId, RunExtent>,
    /// How often events were found removed.
    pub(super) cuts: u64,
}

impl Catalog {
    pub(super) fn extents(&self) -> impl Iterator<Item = &Extent> {
        self.extents.values()
    }

    pub(super) fn run_and_seq(&self, log: i32, id: i64) -> Option<(RunId, i64)> {
        self.extents.get(&(log, block_of(id)))?.run_and_seq(id)
    }

    pub(super) fn run(&self, run: RunId) -> Option<RunExtent> {
        self.runs.get(&run).copied()
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = RunId> {
        self.runs.keys().copied()
    }

    pub(super) fn log_name(&self, log: i32) -> &str {
        self.logs.get(&log).map_or("", |known| &known.name)
    }

    pub(super) fn removed(&self) -> u64 {
        let each = self.logs.values().map(|known| known.first_id.abs_diff(1));
        each.fold(0, u64::saturating_add)
    }

    /// False if a log is gone, or now has another history.
    pub(super) fn is_continued_by(
        &self,
        logs: &[LogEnds],
        source: &mut dyn Source,
    ) -> Result<bool, SourceError> {
        let logs: HashMap<_, _> = logs.iter().map(|log| (log.number, log)).collect();
        for (number, known) in &self.logs {
            let (Some(log), Some((id, run))) = (logs.get(number), known.last) else {
                return Ok(false);
            };
            let holder = match log.last.first_id <= id {
                true => Some(log.last),
                false => source.spans(*number, id, 1)?.pop(),
            };
            let holds =
                |span: Stretch| span.run == run && (span.first_id..=span.last_id).contains(&id);
            if log.first_id < known.first_id || !holder.is_some_and(holds) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Enters the new spans. Says whether it got to the end by `deadline`.
    pub(super) fn follow(
        &mut self,
        logs: &[LogEnds],
        source: &mut dyn Source,
        deadline: Instant,
    ) -> Result<bool, SourceError> {
        let mut has_read = false;
        for log in logs {
            self.cut(log);
            let entered = |catalog: &Self| {
                let last = catalog.logs.get(&log.number).and_then(|known| known.last);
                last.map_or(0, |(id, _)| id)
            };
            while let after = entered(self)
                && after < log.last.last_id
            {
                if std::mem::replace(&mut has_read, true) && Instant::now() > deadline {
                    return Ok(false);
                }
                for span in source.spans(log.number, after + 1, SPANS_PER_READ)? {
                    self.enter(log, span)?;
                }
                if entered(self) == after {
                    break;
                }
            }
        }
        Ok(true)
    }

    fn cut(&mut self, log: &LogEnds) {
        let is_cut = |known: &&mut Known| known.first_id < log.first_id;
        let Some(known) = self.logs.get_mut(&log.number).filter(is_cut) else {
            return;
        };
        (known.first_id, self.cuts) = (log.first_id, self.cuts + 1);
        (self.extents).retain(|_, it| it.log != log.number || it.last_id >= log.first_id);
        (self.runs).retain(|_, it| it.log != log.number || it.last_id >= log.first_id);
        if let Some(extent) = self.extents.get_mut(&(log.number, block_of(log.first_id))) {
            extent.first_id = extent.first_id.max(log.first_id);
        }
    }

    fn enter(&mut self, log: &LogEnds, span: Stretch) -> Result<(), crate::Error> {
        // No writer makes such a span, and its blocks could fill the memory.
        let length = span.last_id.saturating_sub(span.first_id);
        if !(1..i64::MAX / 2).contains(&span.first_id) || !(0..BLOCK_EVENTS).contains(&length) {
            return Err(crate::Error::Damaged(span.first_id));
        }
        let known = self.logs.entry(log.number).or_insert_with(|| Known {
            name: log.name.clone(),
            first_id: log.first_id,
            last: None,
        });
        // The newest span may have grown since it was entered.
        let mut id = span.first_id.max(known.last.map_or(0, |(id, _)| id) + 1);
        while id <= span.last_id {
            let number = block_of(id);
            let last_id = span.last_id.min((number + 1) * BLOCK_EVENTS);
            let extent = (self.extents.entry((log.number, number))).or_insert_with(|| Extent {
                log: log.number,
                number,
                first_id: id,
                last_id,
                earliest: span.earliest,
                latest: span.latest,
                pieces: Vec::new(),
            });
            extent.last_id = last_id;
            extent.earliest = extent.earliest.min(span.earliest);
            extent.latest = extent.latest.max(span.latest);
            let (run, first_seq) = (span.run, span.first_seq.saturating_add(id - span.first_id));
            if extent.run_and_seq(id) != Some((run, first_seq)) {
                extent.pieces.push(Piece {
                    first_id: id,
                    run,
                    first_seq,
                });
            }
            (id, known.last) = (last_id + 1, Some((last_id, run)));
        }
        let run = self.runs.entry(span.run).or_insert(RunExtent {
            log: log.number,
            first_id: span.first_id,
            last_id: span.last_id,
            earliest: span.earliest,
            latest: span.latest,
        });
        (run.last_id, run.latest) = (span.last_id, run.latest.max(span.latest));
        Ok(())
    }
}
