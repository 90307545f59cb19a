//! What the live page shows. It is read from the audit log when a page asks, so it costs the
//! proxy nothing, and no thread or timer exists while nobody looks.

mod board;
mod denials;
mod feed;
mod follower;
mod integrity;
mod ranking;
mod traffic;

#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use egressd_audit::RunId;
use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::Mutex;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::board::Overview;
use self::feed::View;
use self::follower::Follower;
use self::integrity::{Checker, Integrity};
use super::ApiError;
use super::approvals::Approval;
use crate::approvals::Approvals;

const APPROVALS_SHOWN: usize = 20;

/// However many pages are open, one at a time reads the log, and one checks it.
#[derive(Clone)]
struct Live {
    run: RunId,
    approvals: Approvals,
    follower: Arc<Mutex<Follower>>,
    checker: Arc<Mutex<Checker>>,
}

/// The live page of `run`, whose log is in the folder `state`.
pub fn routes(state: PathBuf, run: RunId, approvals: Approvals) -> OpenApiRouter {
    let live = Live {
        run,
        approvals,
        follower: Arc::new(Mutex::new(Follower::new(state.clone(), run))),
        checker: Arc::new(Mutex::new(Checker::new(state))),
    };
    OpenApiRouter::new()
        .routes(routes!(live_snapshot))
        .routes(routes!(live_integrity))
        .with_state(live)
        .merge(super::page::routes())
}

/// Times are in milliseconds since the Unix epoch.
#[derive(Serialize, ToSchema)]
struct Snapshot {
    now: i64,
    run: String,
    /// Whether the log has more than could be read in one call.
    is_behind: bool,
    /// Why the log cannot be read just now.
    problem: Option<String>,
    /// The oldest that wait.
    approvals: Vec<Approval>,
    approvals_waiting: usize,
    overview: Overview,
}

/// What the live page shows. Its shape follows the page, and may change with any release.
#[utoipa::path(get, path = "/api/v1/live", tag = "live page", params(View),
    responses((status = 200, description = "This process's decisions, summed up", body = Snapshot)))]
async fn live_snapshot(
    State(live): State<Live>,
    Query(view): Query<View>,
) -> Result<Json<Snapshot>, ApiError> {
    let mut follower = live.follower.lock_owned().await;
    let take = move || {
        let caught_up = follower.catch_up();
        let (now, waiting) = (Timestamp::now().as_millisecond(), live.approvals.waiting());
        Json(Snapshot {
            now,
            run: live.run.to_string(),
            is_behind: matches!(caught_up, Ok(false)),
            problem: caught_up.err().map(|error| error.to_string()),
            approvals_waiting: waiting.len(),
            approvals: (waiting.into_iter().take(APPROVALS_SHOWN))
                .map(Approval::from)
                .collect(),
            overview: follower.board.overview(&view, now),
        })
    };
    let snapshot = tokio::task::spawn_blocking(take).await;
    snapshot.map_err(ApiError::internal)
}

/// Whether the newest part of the audit log verifies. Its shape may change with any release.
#[utoipa::path(get, path = "/api/v1/live/integrity", tag = "live page",
    responses((status = 200, description = "The latest check", body = Integrity)))]
async fn live_integrity(State(live): State<Live>) -> Result<Json<Integrity>, ApiError> {
    let mut checker = live.checker.lock_owned().await;
    let checked = tokio::task::spawn_blocking(move || Json(checker.latest())).await;
    checked.map_err(ApiError::internal)
}
