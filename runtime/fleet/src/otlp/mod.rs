//! Exports the audit log to an OpenTelemetry collector.
//!
//! Events are read back from the log, so a slow collector delays no request. A file in the state folder
//! says how far the export has come, so it goes on after an outage or a restart.

mod collector;
mod message;
mod settings;

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use egressd_audit::{Filter, Reader};
use prometheus::{IntCounterVec, IntGauge, Opts, Registry};
use tokio::time::{sleep, timeout};

use self::collector::{Collector, Outcome};
use self::message::Batch;
pub use self::settings::Settings;
use crate::Error;
use crate::worker::{Health, Worker, register};

const MARK: &str = "otlp-sent";
/// How often the log is looked at, and the first wait after a failure.
const INTERVAL: Duration = Duration::from_millis(250);
const MAX_RETRY_WAIT: Duration = Duration::from_secs(8);
/// A request ends with the event that takes it past this. nginx, for one, takes 1 MiB by default.
const BATCH_BYTES: usize = 900 << 10;
/// The longest that the last events may take at exit.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);

/// Exports in the background, through outages.
#[derive(Debug)]
pub struct Exporter(Worker);

impl Exporter {
    /// Start it once the log is open. The first export of a state folder begins with the next event.
    pub fn start(
        mut settings: Settings,
        state: &Path,
        replica: String,
        registry: &Registry,
    ) -> Result<Self, Error> {
        let defaults = [
            ("service.name", "egressd"),
            ("service.version", env!("CARGO_PKG_VERSION")),
            ("host.name", &replica),
        ];
        let defaults = defaults.map(|(key, value)| (key.to_owned(), value.to_owned()));
        settings.resource.splice(..0, defaults);
        let up = IntGauge::new("egressd_otlp_up", "1 while events reach the collector");
        let events = Opts::new(
            "egressd_otlp_events_total",
            "Events, by what became of them",
        );
        let backlog = IntGauge::new("egressd_otlp_backlog_events", "Events yet to be exported");
        let mut health = Health::new(register(registry, up)?);
        let mut export = Export {
            collector: Collector::new(settings)?,
            state: state.to_owned(),
            start: Reader::open(state).and_then(|it| it.last_id()).unwrap_or(0),
            events: register(registry, IntCounterVec::new(events, &["result"]))?,
            backlog: register(registry, backlog)?,
        };
        let worker = Worker::start("otlp", async move |mut stop| {
            let mut retry_wait = INTERVAL;
            loop {
                // A request is not cut short at once, since it would be sent again.
                let mut sending = std::pin::pin!(export.send_batch());
                let sent = tokio::select! {
                    sent = &mut sending => sent,
                    _ = &mut stop => break drop(timeout(INTERVAL * 4, sending).await),
                };
                let pause = match sent {
                    Ok(progress) => {
                        if progress != Progress::None {
                            health.works(|| "exporting the audit log over OTLP".into());
                        }
                        retry_wait = INTERVAL;
                        INTERVAL * u32::from(progress != Progress::MoreWaits)
                    }
                    Err(error) => {
                        health.fails(&error, "audit events wait in the state folder");
                        let longer = MAX_RETRY_WAIT.min(retry_wait * 2);
                        std::mem::replace(&mut retry_wait, longer)
                    }
                };
                tokio::select! {
                    () = sleep(pause) => {}
                    _ = &mut stop => break,
                }
            }
            let flush = async {
                while export.send_batch().await? == Progress::MoreWaits {}
                Ok(())
            };
            let late = || Err(Error::Otlp("no answer in time".into()));
            let flushed = timeout(FLUSH_LIMIT, flush).await.unwrap_or_else(|_| late());
            flushed.map_err(|cause| Error::Unexported(cause.into()))
        });
        worker.map(Self)
    }

    /// Exports what is left, for up to 5 s. Call it once the log is closed.
    pub fn finish(self) -> Result<(), Error> {
        self.0.finish()
    }
}

struct Export {
    collector: Collector,
    state: PathBuf,
    /// Where to begin if there is no mark.
    start: i64,
    events: IntCounterVec,
    backlog: IntGauge,
}

#[derive(PartialEq, Eq)]
enum Progress {
    None,
    AllSent,
    MoreWaits,
}

/// Ends a scan of the log. It holds no error if the batch is full.
struct Halt(Option<egressd_audit::Error>);

impl From<egressd_audit::Error> for Halt {
    fn from(error: egressd_audit::Error) -> Self {
        Self(Some(error))
    }
}

impl Export {
    async fn send_batch(&mut self) -> Result<Progress, Error> {
        let path = self.state.join(MARK);
        let in_mark = |cause| Error::Otlp(format!("{}: {cause}", path.display()));
        // Another process of this state folder, as during an upgrade, is sending the same events.
        let Some((mark, sent)) = take_mark(&path, self.start).map_err(in_mark)? else {
            return Ok(Progress::None);
        };
        // Opened anew, in case the file was replaced.
        let reader = Reader::open(&self.state)?;
        let end = reader.last_id()?;
        // Only a log that was begun afresh ends before the mark.
        let sent = if sent > end && end > 0 { 0 } else { sent };
        self.backlog.set((end - sent).max(0));
        let (mut batch, mut last) = (Batch::default(), sent);
        let scanned = reader.scan(&Filter::default(), sent, |record| {
            batch.push(record);
            last = record.id;
            (batch.size() < BATCH_BYTES).then_some(()).ok_or(Halt(None))
        });
        drop(reader);
        let progress = match scanned {
            Err(Halt(Some(error))) => return Err(error.into()),
            Err(Halt(None)) => Progress::MoreWaits,
            Ok(_) if batch.count == 0 => return Ok(Progress::None),
            Ok(_) => Progress::AllSent,
        };
        let request = batch.request(&self.collector.settings.resource);
        let rejected = match self.collector.export(request).await? {
            Outcome::Taken { rejected } => rejected.min(batch.count),
            Outcome::Invalid => batch.count,
        };
        let removed = last.abs_diff(sent).saturating_sub(batch.count);
        let taken = batch.count - rejected;
        for (result, count) in [
            ("sent", taken),
            ("rejected", rejected),
            ("removed", removed),
        ] {
            self.events.with_label_values(&[result]).inc_by(count);
            if count > 0 && result != "sent" {
                tracing::warn!("{count} audit events were {result}, and are not in the collector");
            }
        }
        write_mark(&mark, last).map_err(in_mark)?;
        self.backlog.set((end - last).max(0));
        Ok(progress)
    }
}

/// The locked mark, and the id of the last event that was sent. None if another process has the lock.
fn take_mark(path: &Path, start: i64) -> io::Result<Option<(File, i64)>> {
    let mut options = OpenOptions::new();
    let mut mark = (options.read(true).write(true).create(true).mode(0o600)).open(path)?;
    if mark.try_lock().is_err() {
        return Ok(None);
    }
    let mut text = String::new();
    let _ = (&mut mark).take(64).read_to_string(&mut text);
    let sent = match text.trim().parse() {
        Ok(sent @ 0..) => sent,
        _ => mark
            .set_len(0)
            .and_then(|()| write_mark(&mark, start))
            .map(|()| start)?,
    };
    Ok(Some((mark, sent)))
}

/// The id is padded, so that one write replaces it whole.
fn write_mark(mark: &File, id: i64) -> io::Result<()> {
    mark.write_all_at(format!("{id:020}\n").as_bytes(), 0)
}
