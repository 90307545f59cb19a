//! Keeps the answers of a gateway's name server: in the state folder for the next process, and in Redis for
//! the other replicas. An answer that is lost matters only until its name is looked up again.

mod folder;
mod shared;

use std::path::Path;
use std::time::{Duration, Instant};

use egressd_proxy::NameRequest;
use tokio::sync::mpsc::Receiver;

use self::folder::Folder;
use self::shared::Shared;
use crate::worker::Worker;
use crate::{Endpoint, Error};

const MAX_BATCH: usize = 1024;
/// How long a store that has failed is left alone.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Serves a name server's requests on a thread of its own, until it is dropped.
#[derive(Debug)]
pub struct NameKeeper {
    _worker: Worker,
}

impl NameKeeper {
    pub fn start(
        mut requests: Receiver<NameRequest>,
        state: &Path,
        redis: Option<Endpoint>,
    ) -> Result<Self, Error> {
        let path = state.join("names.db");
        let work = async move |mut stop| {
            let (mut folder, mut shared) = (Store::<Folder>::default(), Store::<Shared>::default());
            let mut batch = Vec::new();
            loop {
                tokio::select! {
                    biased;
                    1.. = requests.recv_many(&mut batch, MAX_BATCH) => {}
                    _ = &mut stop => return Ok(()),
                }
                let (mut kept, mut sought, mut replies) = (Vec::new(), Vec::new(), Vec::new());
                for request in batch.drain(..) {
                    match request {
                        NameRequest::Keep(key, name) => kept.push((key, name)),
                        NameRequest::Find(key, reply) => {
                            sought.push(key);
                            replies.push(Some(reply));
                        }
                    }
                }
                let mut reply = |found: Vec<Option<String>>| {
                    for (name, reply) in found.into_iter().zip(&mut replies) {
                        if let Some((name, reply)) = name.and_then(|it| Some((it, reply.take()?))) {
                            let _ = reply.send(name);
                        }
                    }
                };
                let open = async || Folder::open(&path);
                reply((folder.ask(open, async |it| it.exchange(&kept, &sought))).await);
                if let Some(redis) = &redis {
                    let open = async || Shared::open(redis).await;
                    reply((shared.ask(open, async |it| it.exchange(&kept, &sought).await)).await);
                }
            }
        };
        let _worker = Worker::start("names", work)?;
        Ok(Self { _worker })
    }
}

/// A connection that is opened at first need, and again after a failure.
struct Store<C> {
    connection: Option<C>,
    failed: Option<Instant>,
}

impl<C> Default for Store<C> {
    fn default() -> Self {
        Self {
            connection: None,
            failed: None,
        }
    }
}

impl<C> Store<C> {
    async fn ask(
        &mut self,
        open: impl AsyncFn() -> Result<C, Error>,
        exchange: impl AsyncFn(&mut C) -> Result<Vec<Option<String>>, Error>,
    ) -> Vec<Option<String>> {
        // An idle connection may have died unnoticed, so a new one gets a turn too.
        if let Some(connection) = &mut self.connection
            && let Ok(found) = exchange(connection).await
        {
            return found;
        }
        self.connection = None;
        if self.failed.is_some_and(|at| at.elapsed() < RETRY_PAUSE) {
            return Vec::new();
        }
        match async { exchange(self.connection.insert(open().await?)).await }.await {
            Ok(found) => {
                self.failed = None;
                found
            }
            Err(error) => {
                self.connection = None;
                if self.failed.replace(Instant::now()).is_none() {
                    let error = error.to_string().replace(char::is_control, " ");
                    tracing::warn!("{error}; the name server's answers are not kept there");
                }
                Vec::new()
            }
        }
    }
}
