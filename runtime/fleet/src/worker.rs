//! A thread with a runtime of its own, so that a store never takes time from traffic.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use prometheus::core::Collector;
use prometheus::{IntGauge, Registry};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

use crate::error::Error;

/// How often an outage that goes on is logged again.
const REMINDER: Duration = Duration::from_secs(60);

/// Completes when the worker is told to stop, or is dropped.
pub(crate) type Stop = oneshot::Receiver<()>;

#[derive(Debug)]
pub(crate) struct Worker {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Result<(), Error>>,
}

impl Worker {
    pub(crate) fn start(
        name: &str,
        work: impl AsyncFnOnce(Stop) -> Result<(), Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let (stop, stopped) = oneshot::channel();
        let runtime = runtime()?;
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let result = runtime.block_on(work(stopped));
            // A name lookup that hangs must not hold up the exit.
            runtime.shutdown_background();
            result
        });
        let thread = thread.map_err(|error| Error::System(error.to_string()))?;
        Ok(Self { stop, thread })
    }

    pub(crate) fn finish(self) -> Result<(), Error> {
        drop(self.stop);
        (self.thread.join()).unwrap_or_else(|_| Err(Error::System("it has crashed".into())))
    }
}

pub(crate) fn runtime() -> Result<Runtime, Error> {
    let runtime = Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Error::System(error.to_string()))
}

pub(crate) fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> Result<M, Error> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

/// Whether a store answers, as a gauge and in the log.
pub(crate) struct Health {
    up: IntGauge,
    warned: Option<Instant>,
}

impl Health {
    pub(crate) fn new(up: IntGauge) -> Self {
        Self { up, warned: None }
    }

    pub(crate) fn works(&mut self, news: impl FnOnce() -> String) {
        if self.up.get() == 0 {
            tracing::info!("{}", news());
        }
        self.up.set(1);
        self.warned = None;
    }

    pub(crate) fn fails(&mut self, error: &Error, effect: &str) {
        self.up.set(0);
        if self.warned.is_none_or(|then| then.elapsed() >= REMINDER) {
            self.warned = Some(Instant::now());
            // The words may be a server's.
            let error = error.to_string().replace(char::is_control, " ");
            tracing::warn!("{error}; {effect}");
        }
    }
}
