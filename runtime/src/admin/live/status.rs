//! What is so just now, and is not in the log: the questions that wait, what is wrong, and whether a run
//! has ended.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use egressd_policy::Channel;
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use utoipa::IntoParams;

use super::{Owner, Page};
use crate::admin::approvals::Approval;
use crate::control::stops::{self, Stop};
use crate::units::counted;

const APPROVALS_SHOWN: usize = 20;
/// A browser slows the timers of a tab that is out of sight, so the pause between two calls is made here.
const PAUSE: Duration = Duration::from_millis(500);
/// A page that has not asked for this long is closed.
const ABSENCE: Duration = Duration::from_secs(3);
/// The longest that a run's end waits for its open pages.
const FAREWELL_LIMIT: Duration = Duration::from_secs(5);
const MAX_PAGES: usize = 64;

/// The open pages of a run, each of which should get its last events.
#[derive(Default)]
pub(super) struct Audience {
    /// When each last asked.
    pages: Mutex<HashMap<u32, Instant>>,
    left: Condvar,
    has_ended: watch::Sender<bool>,
}

impl Audience {
    fn enter(&self, page: u32) {
        let mut pages = self.pages.lock();
        pages.retain(|_, seen| seen.elapsed() < ABSENCE);
        if pages.len() < MAX_PAGES || pages.contains_key(&page) {
            pages.insert(page, Instant::now());
        }
    }

    fn leave(&self, page: u32) {
        self.pages.lock().remove(&page);
        self.left.notify_all();
    }
}

/// A call that is dropped in its pause was made by a page that has been closed.
struct Pausing<'a>(&'a Audience, Option<u32>);

impl Drop for Pausing<'_> {
    fn drop(&mut self) {
        self.1.inspect(|page| self.0.leave(*page));
    }
}

impl Page {
    /// Call it once the log is closed. Blocks until the open pages have read the rest, if there are any.
    pub fn end(&self) {
        let audience = &self.audience;
        let mut pages = audience.pages.lock();
        pages.retain(|_, seen| seen.elapsed() < ABSENCE);
        audience.has_ended.send_replace(true);
        (audience.left).wait_while_for(&mut pages, |pages| !pages.is_empty(), FAREWELL_LIMIT);
    }

    /// What a person should know before all else.
    fn alarms(&self) -> Vec<String> {
        let mut alarms = Vec::new();
        if let Some(recorder) = self.process().map(|process| &process.recorder) {
            alarms.extend(recorder.failure().map(|cause| {
                let effect = match recorder.health() {
                    Ok(()) => "its events are dropped",
                    Err(_) => "new traffic is refused",
                };
                format!("The audit log cannot be written, so {effect}: {cause}")
            }));
            if let lost @ 1.. = recorder.stats().lost {
                let lost = counted(lost, "decision");
                alarms.push(format!(
                    "This process could not write {lost} to the audit log."
                ));
            }
        }
        if let Owner::Gateway(_, control, health) = &self.owner {
            alarms.extend(health.staleness());
            let stopped = control
                .records
                .all(stops::KIND, |it| Stop::of(it).extent.describe().ok());
            if let [first, rest @ ..] = &stopped[..] {
                let more = (!rest.is_empty()).then(|| format!(", and {} more", rest.len()));
                alarms.push(format!(
                    "An operator has stopped {first}{}.",
                    more.unwrap_or_default()
                ));
            }
        }
        alarms
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Visitor {
    /// A number that the page chose for itself.
    #[param(value_type = Option<i64>, minimum = 0, maximum = 4294967295u32)]
    page: Option<u32>,
    /// Answer after half a second, or when the run ends.
    #[serde(default)]
    pause: bool,
}

/// The questions that wait, and the state of this process.
#[utoipa::path(get, path = "/api/v1/live/status", tag = "live page", params(Visitor),
    responses((status = 200, description = "Its shape may change with any release", body = Object)))]
pub(super) async fn live_status(
    State(page): State<Arc<Page>>,
    Query(visitor): Query<Visitor>,
) -> Json<Value> {
    let audience = &page.audience;
    visitor.page.inspect(|number| audience.enter(*number));
    if visitor.pause {
        let (mut pausing, mut ending) = (
            Pausing(audience, visitor.page),
            audience.has_ended.subscribe(),
        );
        let _ = tokio::time::timeout(PAUSE, ending.wait_for(|has_ended| *has_ended)).await;
        pausing.1 = None;
    }
    let approvals = page.process().map(|process| &process.approvals);
    let waiting = approvals.map(|it| it.waiting()).unwrap_or_default();
    let (mode, home) = match &page.owner {
        Owner::Nobody(run) => ("ui", run.clone()),
        Owner::Run(process, _) => ("run", Some(process.recorder.run().to_string())),
        Owner::Gateway(..) => ("serve", None),
    };
    Json(json!({
        "now": Timestamp::now().as_millisecond(),
        "mode": mode,
        "home": home,
        "is_fleet": page.archive.is_some(),
        "state": page.state.to_string_lossy(),
        "reopening": page.reopening(),
        "has_ended": *audience.has_ended.borrow(),
        "alarms": page.alarms(),
        "may_answer": approvals.is_some_and(|it| it.accepts(Channel::Admin).is_ok()),
        "approvals_waiting": waiting.len(),
        "approvals": Vec::from_iter(waiting.into_iter().take(APPROVALS_SHOWN).map(Approval::from)),
    }))
}

/// Tells a run that has ended that this page has read the rest.
#[utoipa::path(post, path = "/api/v1/live/farewell", tag = "live page", params(Visitor),
    responses((status = 204, description = "The run no longer waits for it")))]
pub(super) async fn live_farewell(
    State(page): State<Arc<Page>>,
    Query(visitor): Query<Visitor>,
) -> StatusCode {
    visitor.page.inspect(|number| page.audience.leave(*number));
    StatusCode::NO_CONTENT
}
