//! The thread that writes a gateway's changes to the store, and keeps a copy of the store's records.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use egressd_fleet::records::{Change, Conflict, Error, News, Record, Store};
use parking_lot::RwLock;

use crate::notices::inert;

/// Short enough for a revocation to cut connections on every replica within a second.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_millis(700);
/// Strangers can have the store read, but no more often than this.
const LOOKUP_PAUSE: Duration = Duration::from_millis(10);
/// How long a caller waits for the store.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_WAITING_JOBS: usize = 10_000;
const MAX_WRITES_AT_ONCE: usize = 256;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("it conflicts with what is stored")]
    Conflict(Conflict),
    #[error("the store of clients cannot be used: {0}")]
    Down(String),
}

type Done = Box<dyn FnOnce(Result<(), Failure>) + Send>;

struct Job {
    /// With none, it only waits for the copy to be fresh.
    changes: Vec<Change>,
    /// Who waits, and until when. A job that nobody waits for is kept until the store answers.
    caller: Option<(Done, Instant)>,
}

/// A record that has begun, changed or ended.
pub(super) struct Update {
    pub(super) record: Record,
    /// Whether it was there before the gateway first read the store.
    pub(super) is_old: bool,
}

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Records {
    jobs: SyncSender<Job>,
    mirror: Arc<Mirror>,
}

#[derive(Default)]
struct Mirror {
    by_kind: RwLock<BTreeMap<String, BTreeMap<String, Record>>>,
    is_up: AtomicBool,
    was_read: AtomicBool,
    is_closed: AtomicBool,
}

pub(super) struct Follower {
    store: Store,
    jobs: Receiver<Job>,
    mirror: Arc<Mirror>,
    unsent: VecDeque<Job>,
    warned_at: Option<Instant>,
}

impl Records {
    pub(super) fn new(store: Store) -> (Self, Follower) {
        let (sender, jobs) = mpsc::sync_channel(MAX_WAITING_JOBS);
        let mirror = Arc::<Mirror>::default();
        let follower = Follower {
            store,
            jobs,
            mirror: mirror.clone(),
            unsent: VecDeque::new(),
            warned_at: None,
        };
        (
            Self {
                jobs: sender,
                mirror,
            },
            follower,
        )
    }

    pub(crate) fn is_up(&self) -> bool {
        self.mirror.is_up.load(Relaxed)
    }

    pub(crate) fn was_read(&self) -> bool {
        self.mirror.was_read.load(Relaxed)
    }

    /// Returns once the changes are stored, and in force in this gateway.
    pub(crate) async fn write(&self, changes: Vec<Change>) -> Result<(), Failure> {
        let (sender, outcome) = tokio::sync::oneshot::channel();
        self.submit(changes, Box::new(|outcome| drop(sender.send(outcome))));
        let outcome = tokio::time::timeout(PATIENCE, outcome).await;
        outcome.ok().and_then(Result::ok).unwrap_or_else(late)
    }

    pub(crate) fn write_blocking(&self, changes: Vec<Change>) -> Result<(), Failure> {
        let (sender, outcome) = mpsc::channel();
        self.submit(changes, Box::new(move |outcome| drop(sender.send(outcome))));
        outcome.recv_timeout(PATIENCE).unwrap_or_else(|_| late())
    }

    /// Never blocks. While the store is down the change waits, with as many others as there is room for.
    pub(crate) fn write_later(&self, change: Change) {
        let (changes, caller) = (vec![change], None);
        let _ = self.jobs.try_send(Job { changes, caller });
    }

    /// Returns once all that was stored before the call is in force in this gateway.
    pub(crate) async fn refresh(&self) -> Result<(), Failure> {
        self.write(Vec::new()).await
    }

    /// Writes what still waits, if the store is up.
    pub(super) async fn close(&self) {
        if self.is_up() {
            let _ = self.refresh().await;
        }
        self.abandon();
    }

    pub(super) fn abandon(&self) {
        self.mirror.is_closed.store(true, Relaxed);
    }

    /// What `read` makes of the live records of one kind whose names come after `after`, up to `most`.
    pub(crate) fn list<T>(
        &self,
        kind: &str,
        after: &str,
        most: usize,
        read: impl FnMut(&Record) -> Option<T>,
    ) -> Vec<T> {
        use std::ops::Bound::{Excluded, Unbounded};
        let by_kind = self.mirror.by_kind.read();
        let of_kind = by_kind.get(kind).into_iter();
        let records = of_kind.flat_map(|all| all.range::<str, _>((Excluded(after), Unbounded)));
        let live = records.map(|(_, record)| record).filter(|it| it.is_live());
        live.filter_map(read).take(most).collect()
    }

    pub(crate) fn all<T>(&self, kind: &str, read: impl FnMut(&Record) -> Option<T>) -> Vec<T> {
        self.list(kind, "", usize::MAX, read)
    }

    pub(crate) fn get(&self, kind: &str, name: &str) -> Option<Record> {
        let by_kind = self.mirror.by_kind.read();
        by_kind
            .get(kind)?
            .get(name)
            .filter(|it| it.is_live())
            .cloned()
    }

    fn submit(&self, changes: Vec<Change>, done: Done) {
        let caller = Some((done, Instant::now() + PATIENCE));
        // A job that finds no room is dropped, which its caller notices.
        let _ = self.jobs.try_send(Job { changes, caller });
    }
}

fn late() -> Result<(), Failure> {
    Err(Failure::Down("it did not answer in time".into()))
}

impl Follower {
    /// `apply` brings each round's updates into force, in order.
    pub(super) fn run(mut self, mut apply: impl FnMut(Vec<Update>)) {
        let (mut pause, mut swept_at) = (Duration::ZERO, Instant::now());
        while !self.mirror.is_closed.load(Relaxed) {
            let first = match self.jobs.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            if first.as_ref().is_some_and(|job| job.changes.is_empty()) {
                std::thread::sleep(LOOKUP_PAUSE);
            }
            let arrived = self.jobs.try_iter().take(MAX_WAITING_JOBS);
            self.unsent.extend(first.into_iter().chain(arrived));
            let mut outcomes = Vec::new();
            let sent = self.send(&mut outcomes);
            // A file that cannot be written, as on a full disk, may still be read.
            let news = match &sent {
                Err(error) if self.store.is_shared() => Err(error.to_string()),
                _ => self.store.news().map_err(|error| error.to_string()),
            };
            let unread = news.as_ref().err().cloned();
            if let Ok(news) = news {
                apply(self.mirror.take_in(news));
                self.mirror.was_read.store(true, Relaxed);
            }
            self.note_health(unread.as_deref());
            outcomes
                .into_iter()
                .for_each(|(job, outcome)| job.finish(outcome));
            let unwritten = sent.err().map(|error| error.to_string());
            for job in std::mem::take(&mut self.unsent) {
                match if job.changes.is_empty() {
                    &unread
                } else {
                    &unwritten
                } {
                    Some(why) if job.caller.is_some() => {
                        job.finish(Err(Failure::Down(why.clone())))
                    }
                    Some(_) if self.unsent.len() < MAX_WAITING_JOBS => self.unsent.push_back(job),
                    _ => job.finish(Ok(())),
                }
            }
            pause = if unread.is_some() {
                RETRY_PAUSE
            } else {
                POLL_INTERVAL
            };
            if swept_at.elapsed() > SWEEP_INTERVAL {
                swept_at = Instant::now();
                let mut by_kind = self.mirror.by_kind.write();
                (by_kind.values_mut()).for_each(|all| all.retain(|_, record| record.is_live()));
            }
        }
    }

    /// Moves each job that the store has taken or refused to `outcomes`. Many share a transaction. What is
    /// refused is not tried again, so that it holds up nothing else.
    fn send(&mut self, outcomes: &mut Vec<(Job, Result<(), Failure>)>) -> Result<(), Error> {
        // Whoever has been told of a failure must not find the change made after all.
        let now = Instant::now();
        (self.unsent).retain(|job| job.caller.as_ref().is_none_or(|(_, until)| now < *until));
        let jobs = self.unsent.make_contiguous();
        jobs.sort_by_key(|job| job.changes.is_empty());
        loop {
            let writing = self.unsent.iter().take_while(|job| !job.changes.is_empty());
            let lists =
                Vec::from_iter(writing.take(MAX_WRITES_AT_ONCE).map(|job| &job.changes[..]));
            if lists.is_empty() {
                return Ok(());
            }
            let written = match self.store.write(&lists) {
                Err(Error::Refused(why)) => {
                    tracing::warn!(
                        "the store of clients refused a change: {}",
                        inert(&why.to_string())
                    );
                    Vec::from_iter(lists.iter().map(|_| Err(Failure::Down(why.to_string()))))
                }
                written => {
                    Vec::from_iter(written?.into_iter().map(|it| it.map_err(Failure::Conflict)))
                }
            };
            outcomes.extend(self.unsent.drain(..written.len()).zip(written));
        }
    }

    fn note_health(&mut self, failure: Option<&str>) {
        self.mirror.is_up.store(failure.is_none(), Relaxed);
        match failure {
            Some(why)
                if self
                    .warned_at
                    .is_none_or(|then| then.elapsed() > SWEEP_INTERVAL) =>
            {
                self.warned_at = Some(Instant::now());
                let effect =
                    "clients and stops stay as they were last read, and answers are not shared";
                tracing::warn!("{}; {effect}", inert(why));
            }
            None if self.warned_at.take().is_some() => {
                tracing::info!("the store of clients answers again");
            }
            _ => {}
        }
    }
}

impl Job {
    fn finish(self, outcome: Result<(), Failure>) {
        if let Some((done, _)) = self.caller {
            done(outcome);
        }
    }
}

impl Mirror {
    fn take_in(&self, News { is_whole, records }: News) -> Vec<Update> {
        let (is_old, mut updates) = (!self.was_read.load(Relaxed), Vec::new());
        if records.is_empty() && !is_whole {
            return updates;
        }
        let mut by_kind = self.by_kind.write();
        if is_whole {
            let live = HashSet::<_>::from_iter(records.iter().map(|it| (&it.kind, &it.name)));
            for all in by_kind.values_mut() {
                let gone = all.extract_if(.., |_, it| !live.contains(&(&it.kind, &it.name)));
                updates.extend(
                    gone.filter(|(_, it)| it.is_live())
                        .map(|(_, record)| Update {
                            record: Record {
                                ended_by: Some(String::new()),
                                ..record
                            },
                            is_old,
                        }),
                );
            }
        }
        for record in records {
            let all = by_kind.entry(record.kind.clone()).or_default();
            let earlier = match record.is_live() {
                true => all.insert(record.name.clone(), record.clone()),
                false => all.remove(&record.name),
            };
            if earlier.as_ref() != Some(&record) {
                updates.push(Update { record, is_old });
            }
        }
        updates
    }
}
