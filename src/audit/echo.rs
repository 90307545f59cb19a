//! `serve --audit-stdout`: one run's events as JSON lines, for a log shipper.
//!
//! They are read back from the log, so a slow shipper delays no request and misses no event.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::Result;
use egressd_audit::{Error, Filter, Reader, RunId};

use super::formats::Format;
use super::log::{POLL, print};
use crate::context::Context;
use crate::terminal::notice;

/// The longest that stopping waits for standard output to take the last events.
const MAX_DRAIN: Duration = Duration::from_secs(5);

/// Dropping it prints what is left, so close the log first.
pub(crate) struct Echo {
    stop: Sender<()>,
    done: Receiver<()>,
}

impl Echo {
    pub(crate) fn start(context: &Context, run: RunId) -> Result<Self> {
        let state = context.state_dir()?;
        let (stop, stopped) = mpsc::channel();
        let (finished, done) = mpsc::channel();
        let mut filter = Filter::default();
        filter.run = Some(run);
        std::thread::Builder::new()
            .name("audit-stdout".into())
            .spawn(move || {
                if let Err(error) = follow(&state, &filter, &stopped) {
                    notice(format_args!(
                        "events no longer go to standard output: {error:#}"
                    ));
                }
                drop(finished);
            })?;
        Ok(Self { stop, done })
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if self.done.recv_timeout(MAX_DRAIN) == Err(RecvTimeoutError::Timeout) {
            notice("standard output did not take the last events; they are in the audit log");
        }
    }
}

fn follow(state: &Path, filter: &Filter, stopped: &Receiver<()>) -> Result<()> {
    let mut after = 0;
    loop {
        let is_last = stopped.recv_timeout(POLL) != Err(RecvTimeoutError::Timeout);
        match Reader::open(state) {
            Ok(reader) => after = print(&reader, filter, after, Format::Json)?,
            // The disk is full or the file was removed. The writer reports and mends either.
            Err(Error::NoLog(_) | Error::Database(_)) if !is_last => {}
            Err(error) => return Err(error.into()),
        }
        if is_last {
            return Ok(());
        }
    }
}
