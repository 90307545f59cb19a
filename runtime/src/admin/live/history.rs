//! The index of the log, on a thread that is started when a page first asks. All pages take turns at it.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use axum::http::StatusCode;
use egressd_audit::Recorder;
use egressd_audit::index::{BLOCK_EVENTS, Index, SourceError, StateFolder};
use egressd_fleet::Endpoint;
use egressd_fleet::archive::Browsed;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::admin::ApiError;

/// The longest that one call counts events. The next one goes on from there.
pub(super) const READ_LIMIT: Duration = Duration::from_millis(700);
/// With no call for this long, the sums are forgotten and the log is closed.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(30);
const LOWEST_PRIORITY: i32 = 19;

type Job = Box<dyn FnOnce(&mut Index) + Send>;

pub(super) struct History {
    state: PathBuf,
    archive: Option<Endpoint>,
    jobs: Mutex<Option<Sender<Job>>>,
}

fn open(state: &Path, archive: Option<Endpoint>) -> Index {
    match archive {
        Some(archive) => Index::new(Box::new(Browsed::new(archive)), state.join("archive-index")),
        None => Index::new(
            Box::new(StateFolder::new(state.into())),
            state.join("audit-index"),
        ),
    }
}

impl History {
    pub(super) fn new(state: PathBuf, archive: Option<Endpoint>) -> Self {
        Self {
            state,
            archive,
            jobs: Mutex::default(),
        }
    }

    pub(super) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Index) -> Result<T, SourceError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (done, outcome) = oneshot::channel();
        self.send(Box::new(move |index| {
            // The page may have moved on to another filter.
            if !done.is_closed() {
                let _ = done.send(work(index));
            }
        }))?;
        let unreadable = |why| ApiError::new(StatusCode::BAD_GATEWAY, why);
        (outcome.await.map_err(ApiError::internal)?).map_err(unreadable)
    }

    fn send(&self, job: Job) -> Result<(), ApiError> {
        let mut jobs = self.jobs.lock();
        if jobs.is_none() {
            let (sender, queue) = mpsc::channel::<Job>();
            let (state, archive) = (self.state.clone(), self.archive.clone());
            let serve = move || {
                while let Ok(first) = queue.recv() {
                    let (mut index, mut next) = (open(&state, archive.clone()), Ok(first));
                    while let Ok::<_, RecvTimeoutError>(job) = next {
                        job(&mut index);
                        next = queue.recv_timeout(IDLE_LIMIT);
                    }
                }
            };
            let thread = std::thread::Builder::new().name("page".into());
            thread.spawn(serve).map_err(ApiError::internal)?;
            *jobs = Some(sender);
        }
        let is_sent = jobs.as_ref().is_some_and(|jobs| jobs.send(job).is_ok());
        is_sent
            .then_some(())
            .ok_or_else(|| ApiError::internal("the log's reader has ended"))
    }
}

/// Indexes what a gateway writes, with the processor's spare time, so that a page finds it done.
pub(super) async fn keep_up(state: PathBuf, recorder: Recorder) {
    let mut indexed = 0;
    while !matches!(recorder.health(), Err(egressd_audit::Unavailable::Closed)) {
        tokio::time::sleep(UPKEEP_INTERVAL).await;
        let written = recorder.stats().written;
        if written - indexed < BLOCK_EVENTS as u64 {
            continue;
        }
        let ((done, ended), state) = (oneshot::channel::<()>(), state.clone());
        // Not a pooled thread, which would keep its low priority.
        let _ = std::thread::Builder::new()
            .name("index".into())
            .spawn(move || {
                let _ = rustix::process::setpriority_process(
                    Some(rustix::thread::gettid()),
                    LOWEST_PRIORITY,
                );
                // A page that meets the same failure shows it.
                let _ = open(&state, None).prepare();
                drop(done);
            });
        let _ = ended.await;
        indexed = written;
    }
}
