//! Sums and searches over whole logs, fast enough for a page that asks every second.
//!
//! A log is cut into *blocks* of consecutive ids. What filters and sums need of a block's events is kept in a
//! small file, by columns. The files are derived from the log, and one that is missing or damaged is made
//! again. No writer of the log knows of them.
//!
//! A [`Query`] is answered by a [`Summary`], which takes in one block after another, the newest first. It
//! remembers what it has taken in, so it can be shown while unfinished, and can follow a growing log.

mod block;
mod catalog;
mod chart;
mod columns;
mod folder;
mod groups;
mod query;
mod source;
mod sum;
mod summary;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use self::block::{Block, Builder};
pub use self::catalog::{BLOCK_EVENTS, RunExtent};
use self::catalog::{Catalog, Extent};
pub use self::chart::{Chart, Series};
use self::folder::Folder;
pub use self::groups::{Group, Groups, Variant};
pub use self::query::{Place, Query};
pub use self::source::{LogEnds, Source, SourceError, StateFolder, Stretch};
pub use self::sum::{Party, Ranking, Sum, Usage};
pub use self::summary::{Newest, Summary};
use crate::chain::RunId;
use crate::reader::{Record, with_record};

const SUMMARIES_KEPT: usize = 8;
/// How long a summary may go on counting events that retention has removed.
const STALE_LIMIT: Duration = Duration::from_secs(30);
/// A block that is not full gets a file once its newest event is this many microseconds old.
const SETTLED_MICROS: i64 = 120_000_000;

pub struct Index {
    source: Box<dyn Source>,
    folder: Folder,
    catalog: Catalog,
    /// The one that was used last is last.
    kept: Vec<Kept>,
}

struct Kept {
    summary: Summary,
    /// For each block, the last id that is counted.
    counted: HashMap<(i32, i64), i64>,
    began: Instant,
    /// [`Catalog::cuts`] when it began.
    cuts: u64,
}

/// How much of the log a summary covers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Of the events that the query may choose from, about how many are counted, and how many are not.
    pub read: u64,
    pub unread: u64,
    pub is_whole: bool,
}

/// An event, copied from the log.
#[derive(Clone, Debug)]
pub struct Stored {
    place: (i64, RunId, i64),
    body: Vec<u8>,
}

impl Stored {
    /// `None` if the event is damaged.
    pub fn read<T>(&self, visit: impl FnOnce(&Record<'_>) -> T) -> Option<T> {
        with_record(self.place, &self.body, visit).ok()
    }
}

impl Index {
    /// Its files go into `folder`, which serves one source. It works without them, but slowly.
    pub fn new(source: Box<dyn Source>, folder: PathBuf) -> Self {
        Self {
            source,
            folder: Folder::new(folder),
            catalog: Catalog::default(),
            kept: Vec::new(),
        }
    }

    /// Brings the summary for `query` up to date, or as near to that as it gets by `deadline`.
    pub fn summarize(
        &mut self,
        query: &Query,
        deadline: Instant,
    ) -> Result<(&Summary, Progress), SourceError> {
        let is_whole = self.refresh(deadline)?;
        let mut kept = self.take(query);
        let progress = self.count(&mut kept, deadline);
        self.kept.push(kept);
        let mut progress = progress?;
        progress.is_whole = is_whole && progress.unread == 0;
        Ok((&self.kept[self.kept.len() - 1].summary, progress))
    }

    /// Makes the files that are missing, so that a later query finds them.
    pub fn prepare(&mut self) -> Result<(), SourceError> {
        while !self.refresh(Instant::now() + STALE_LIMIT)? {}
        for extent in self.catalog.extents().filter(|it| it.is_full()) {
            if !self.folder.has(extent) {
                let (bytes, damaged) = read(&mut *self.source, extent, 0, "")?;
                if damaged == 0 && !self.folder.put(extent, &bytes) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The events at these logs and ids, without those that are gone.
    pub fn fetch(
        &mut self,
        wanted: &[(i32, i64)],
    ) -> Result<BTreeMap<(i32, i64), Stored>, SourceError> {
        let (mut found, catalog) = (BTreeMap::new(), &self.catalog);
        if wanted.is_empty() {
            return Ok(found);
        }
        self.source.fetch(wanted, &mut |log, id, body| {
            if let Some((run, seq)) = catalog.run_and_seq(log, id) {
                let (place, body) = ((id, run, seq), body.to_vec());
                found.insert((log, id), Stored { place, body });
            }
        })?;
        Ok(found)
    }

    /// Where a run lies in the log, whatever a query chooses of it.
    pub fn run(&self, run: RunId) -> Option<RunExtent> {
        self.catalog.run(run)
    }

    /// The runs whose ids start with `prefix`, in no order.
    pub fn runs_named<'i>(&'i self, prefix: &str) -> impl Iterator<Item = RunId> + use<'i> {
        let prefix = query::RunPrefix::of(prefix);
        self.catalog.runs().filter(move |run| prefix.admits(*run))
    }

    /// The name of the replica that wrote a log. A state folder's has none.
    pub fn log_name(&self, log: i32) -> &str {
        self.catalog.log_name(log)
    }

    /// How many of the oldest events retention or pruning has removed.
    pub fn removed(&self) -> u64 {
        self.catalog.removed()
    }

    fn refresh(&mut self, deadline: Instant) -> Result<bool, SourceError> {
        let logs = self.source.logs()?;
        if !self.catalog.is_continued_by(&logs, &mut *self.source)? {
            (self.catalog, self.kept) = Default::default();
        }
        let is_whole = self.catalog.follow(&logs, &mut *self.source, deadline)?;
        if is_whole {
            self.folder.tidy(self.catalog.extents());
        }
        Ok(is_whole)
    }

    fn take(&mut self, query: &Query) -> Kept {
        let cuts = self.catalog.cuts;
        (self.kept).retain(|kept| kept.cuts == cuts || kept.began.elapsed() < STALE_LIMIT);
        if let Some(at) = (self.kept.iter()).position(|kept| kept.summary.query == *query) {
            return self.kept.remove(at);
        }
        if self.kept.len() >= SUMMARIES_KEPT {
            self.kept.remove(0);
        }
        Kept {
            summary: Summary::new(query.clone()),
            counted: HashMap::new(),
            began: Instant::now(),
            cuts,
        }
    }

    fn count(&mut self, kept: &mut Kept, deadline: Instant) -> Result<Progress, SourceError> {
        let (query, mut progress) = (kept.summary.query.clone(), Progress::default());
        let mut extents = Vec::from_iter(self.catalog.extents().filter(|it| it.may_hold(&query)));
        // The page of events comes first, and the sums after it.
        let is_past = |it: &Extent| query.before.is_some_and(|page| it.earliest > page.time);
        extents.sort_by_key(|it| (is_past(it), std::cmp::Reverse((it.latest, it.number))));
        let mut is_late = false;
        for extent in extents {
            let counted = kept.counted.entry((extent.log, extent.number)).or_default();
            if *counted < extent.last_id && is_late {
                progress.unread += extent.events();
                continue;
            } else if *counted < extent.last_id {
                let is_plain = *counted == 0 && query.text.is_empty();
                let block = match is_plain.then(|| self.folder.get(extent)).flatten() {
                    Some(block) => Some(block),
                    None => {
                        let (bytes, damaged) =
                            read(&mut *self.source, extent, *counted, &query.text)?;
                        let age = crate::queue::wall_clock().saturating_sub(extent.latest);
                        if is_plain && damaged == 0 && (extent.is_full() || age > SETTLED_MICROS) {
                            self.folder.put(extent, &bytes);
                        }
                        kept.summary.damaged += damaged;
                        Block::parse(bytes)
                    }
                };
                block.inspect(|block| kept.summary.add(block, extent.log, extent.first_id));
                (*counted, is_late) = (extent.last_id, Instant::now() > deadline);
            }
            progress.read += extent.events();
        }
        Ok(progress)
    }
}

/// The block of the events after the id `after` that mention `text`, and how many are damaged.
fn read(
    source: &mut dyn Source,
    extent: &Extent,
    after: i64,
    text: &str,
) -> Result<(Vec<u8>, u64), SourceError> {
    let (mut builder, mut damaged) = (Builder::default(), 0);
    let mut search = query::Search::new(text);
    let ids = extent.first_id.max(after.saturating_add(1))..=extent.last_id;
    source.read(extent.log, ids, &mut |id, body| {
        let added = extent.run_and_seq(id).and_then(|(run, seq)| {
            let add = |record: &Record<'_>| {
                if search.admits(&record.event) {
                    builder.add(record);
                }
            };
            with_record((id, run, seq), body, add).ok()
        });
        damaged += u64::from(added.is_none());
    })?;
    Ok((builder.finish(), damaged))
}
