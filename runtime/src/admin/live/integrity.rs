//! Whether the log verifies, at a cost that does not grow with it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use egressd_audit::{Error, Head, Outcome, PublicKey};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Page, unblocked};
use crate::admin::ApiError;

const CHECKED_EVENTS: u32 = 100_000;
/// A result stands for this many times as long as its check took, within the two limits below.
const REST_FACTOR: u32 = 100;
const MIN_REST: Duration = Duration::from_secs(1);
const MAX_REST: Duration = Duration::from_secs(30);

#[derive(Clone, Serialize, ToSchema)]
#[serde(tag = "status", rename_all = "lowercase")]
pub(super) enum Integrity {
    Verifies {
        events: u64,
        /// Whether those are all the events that the log has.
        is_whole: bool,
    },
    Tampered {
        why: String,
    },
    Unchecked {
        why: String,
    },
    /// The page has no log of its own to check.
    Absent,
}

pub(super) struct Checker {
    state: PathBuf,
    /// Whether this process writes the log, so that it must be there.
    is_written: bool,
    /// With the time until which it stands.
    latest: Option<(Integrity, Instant)>,
}

impl Checker {
    pub(super) fn new(state: PathBuf, is_written: bool) -> Self {
        Self {
            state,
            is_written,
            latest: None,
        }
    }

    pub(super) fn latest(&mut self) -> Integrity {
        let started = Instant::now();
        match &self.latest {
            // Damage stays on show, although new events push it out of the part that is checked.
            Some((known @ Integrity::Tampered { .. }, _)) => return known.clone(),
            Some((known, until)) if started < *until => return known.clone(),
            _ => {}
        }
        let integrity = match self.check() {
            Ok(outcome) => Integrity::of(&outcome),
            Err(_) if !self.state.join(egressd_audit::DATABASE).exists() && !self.is_written => {
                Integrity::Absent
            }
            Err(error) => Integrity::Unchecked {
                why: error.to_string(),
            },
        };
        let rest = (started.elapsed() * REST_FACTOR).clamp(MIN_REST, MAX_REST);
        self.latest = Some((integrity.clone(), Instant::now() + rest));
        integrity
    }

    fn check(&self) -> Result<Outcome, Error> {
        let key = PublicKey::of_installation(&self.state)?;
        let head = Head::of_installation(&self.state)?;
        egressd_audit::verify_newest(&self.state, &[key], head.as_slice(), CHECKED_EVENTS)
    }
}

impl Integrity {
    fn of(outcome: &Outcome) -> Self {
        match outcome.damage {
            Some(damage) => Self::Tampered {
                why: format!("event {}: {}", damage.first, damage.fault.describe()),
            },
            None => Self::Verifies {
                events: outcome.events,
                is_whole: outcome.events >= outcome.head.id().abs_diff(outcome.removed),
            },
        }
    }
}

/// Whether the newest part of the state folder's audit log verifies. Its shape may change with any release.
#[utoipa::path(get, path = "/api/v1/live/integrity", tag = "live page",
    responses((status = 200, description = "The latest check", body = Integrity)))]
pub(super) async fn live_integrity(
    State(page): State<Arc<Page>>,
) -> Result<Json<Integrity>, ApiError> {
    // This machine's log says nothing of the archive that the page shows.
    if page.archive.is_some() && page.process().is_none() {
        return Ok(Json(Integrity::Absent));
    }
    let mut checker = page.checker.clone().lock_owned().await;
    unblocked(move || Ok(Json(checker.latest()))).await
}
