//! Fetches a value again before it expires. Each source that needs it has a thread of its own, so a
//! source that hangs holds up no other. The thread ends when nothing holds its value any more.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result};
use egressd_proxy::LiveValue;

use super::source::Source;
use super::{Fetched, Placeholders, shared};
use crate::notices::notice;

/// The next value is fetched when a third of this one's time is left, or this much if that is less.
const MAX_LEAD: Duration = Duration::from_mins(10);
/// A value is not sent in the last tenth of its issuer's time, up to this much: a request takes time too.
const MAX_MARGIN: Duration = Duration::from_secs(30);
/// The pause after a failure doubles, from the first of these up to the second.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// A source that keeps giving a value which is about to expire is asked no more often than this.
const MIN_PAUSE: Duration = Duration::from_millis(500);
/// Timers stand still while the machine sleeps, so the clock is read again after this long.
const MAX_SLEEP: Duration = Duration::from_secs(60);
/// Any longer time is cut to this.
const MAX_LIFETIME: Duration = Duration::from_hours(24 * 365);

enum Attempt {
    NoValue,
    Lasting,
    RefreshAt(SystemTime),
}

/// Fetches the first value. None if the source has none.
pub(super) fn start(mut source: Source) -> Result<Option<Fetched>> {
    let (wake, woken) = mpsc::sync_channel(1);
    let live = Arc::new(LiveValue::with_refresher(wake));
    let first = match source.credential.login {
        Some(_) => Attempt::Lasting,
        None => attempt(&mut source, &live)?,
    };
    let value = live.current();
    let value = value.as_ref().map_or("", |value| value.text());
    let lookalike = Placeholders::LikeTheValue.make(&source.credential, value);
    match first {
        Attempt::NoValue => return Ok(None),
        Attempt::Lasting => {}
        Attempt::RefreshAt(due) => {
            let live = Arc::downgrade(&live);
            let thread = std::thread::Builder::new().name("credential".into());
            let started = thread.spawn(move || keep_fresh(source, &live, &woken, due));
            started.context("cannot start a thread")?;
        }
    }
    Ok(Some(Fetched { live, lookalike }))
}

fn attempt(source: &mut Source, live: &LiveValue) -> Result<Attempt> {
    let Some(obtained) = source.obtain(live)? else {
        return Ok(Attempt::NoValue);
    };
    let now = SystemTime::now();
    let usable = (obtained.lifetime).map(|time| time - (time / 10).min(MAX_MARGIN));
    let time = usable.into_iter().chain(source.credential.ttl).min();
    let time = time.map(|time| time.min(MAX_LIFETIME));
    (live.set(obtained.secret, time.map(|time| now + time))).context("its value cannot be used")?;
    Ok(time.map_or(Attempt::Lasting, |time| {
        Attempt::RefreshAt(now + (time - (time / 3).min(MAX_LEAD)).max(MIN_PAUSE))
    }))
}

fn keep_fresh(
    mut source: Source,
    live: &Weak<LiveValue>,
    woken: &Receiver<()>,
    mut due: SystemTime,
) {
    let name = source.credential.name().to_owned();
    let mut pause = None;
    loop {
        // A request that finds the value expired only makes this look at the clock again.
        while let Ok(left) = due.duration_since(SystemTime::now()) {
            if woken.recv_timeout(left.min(MAX_SLEEP)) == Err(RecvTimeoutError::Disconnected) {
                return;
            }
        }
        let Some(live) = live.upgrade() else { return };
        let outcome = attempt(&mut source, &live).and_then(|attempt| match attempt {
            Attempt::NoValue => anyhow::bail!("its source has no value"),
            Attempt::Lasting => Ok(None),
            Attempt::RefreshAt(next) => Ok(Some(next)),
        });
        shared::count_refresh(&name, outcome.is_ok());
        match outcome {
            Ok(next) => {
                if pause.take().is_some() {
                    notice(format_args!("the credential {name} has been refreshed"));
                }
                let Some(next) = next else { return };
                due = next;
            }
            Err(error) => {
                live.note_failure();
                if pause.is_none() {
                    notice(format_args!(
                        "cannot refresh the credential {name}: {error:#}; it serves until it expires, and egressd keeps trying"
                    ));
                }
                let next = pause.map_or(RETRY_PAUSES.0, |last| RETRY_PAUSES.1.min(last * 2));
                due = SystemTime::now() + *pause.insert(next);
            }
        }
    }
}
