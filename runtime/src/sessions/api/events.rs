//! A session's events as they happen, its history, and a search of the whole log.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::sse::KeepAlive;
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::sync::broadcast::error::RecvError;
use utoipa::openapi::schema::{
    AnyOfBuilder, KnownFormat, ObjectBuilder, Schema, SchemaFormat, Type,
};
use utoipa::{IntoParams, ToSchema};

use super::{All, aside, server_event, text_schema};
use crate::admin::{ApiError, Problem};
use crate::sessions::events::{Decision, SessionEvent};
use crate::sessions::search::Search;
use crate::sessions::settings::{DURATION_PATTERN, parse_duration};
use crate::sessions::{Sessions, no_session, now};
use crate::units::parse_time;

const DEFAULT_EVENTS: usize = 200;
const MAX_EVENTS: u32 = 5000;
const MAX_OFFSET: u32 = 1_000_000;
const MAX_PATTERN_CHARACTERS: usize = 256;
/// How long a search waits for the log to hold what happened before it.
const CATCH_UP: Duration = Duration::from_secs(2);
/// Each may read the whole log, so the others wait.
static SEARCHES: Semaphore = Semaphore::const_new(2);

/// Server-sent events: `ready`, and then each event as it happens, until the session ends. A
/// listener that falls 1,024 behind gets `lost`, with their count.
#[utoipa::path(get, path = "/api/v1/sessions/{id}/events", tag = "sessions", params(("id" = String, Path)),
    responses(
        (status = 200, description = "Each event's data is JSON", content_type = "text/event-stream"),
        (status = 404, description = "There is no such session", body = Problem),
    ))]
pub(super) async fn session_events(
    State(all): All,
    Path(id): Path<String>,
) -> Result<Response, ApiError> {
    let feed = all.find(&id)?.listen().ok_or_else(no_session)?;
    let rest = stream::unfold(feed, |mut feed| async move {
        let event = match feed.recv().await {
            Ok(event) => server_event(None, &*event),
            Err(RecvError::Lagged(count)) => server_event(Some("lost"), &json!({"count": count})),
            Err(RecvError::Closed) => return None,
        };
        Some((event, feed))
    });
    let events = stream::iter([server_event(Some("ready"), &json!({}))]).chain(rest);
    let events = Sse::new(events.map(Ok::<_, Infallible>));
    Ok(events.keep_alive(KeepAlive::default()).into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct EventQuery {
    session_id: Option<String>,
    command_id: Option<String>,
    /// A list, such as `net_connect,command_policy`.
    #[serde(rename = "type")]
    sorts: Option<String>,
    #[param(inline, value_type = Decision, required = false)]
    decision: Option<Decision>,
    /// An age such as `15m`, or a time such as `2026-01-31T14:00:00Z`.
    #[param(schema_with = time_schema, required = false)]
    since: Option<String>,
    #[param(schema_with = time_schema, required = false)]
    until: Option<String>,
    /// A pattern as for SQL's LIKE.
    #[param(max_length = 256)]
    path_like: Option<String>,
    #[param(max_length = 256)]
    domain_like: Option<String>,
    /// The same, anywhere in the event's JSON.
    #[param(max_length = 256)]
    text_like: Option<String>,
    /// 200 unless given.
    #[param(maximum = 5000)]
    limit: Option<u32>,
    #[param(maximum = 1_000_000)]
    offset: Option<u32>,
    /// `desc` unless given.
    #[param(inline, value_type = Order, required = false)]
    order: Option<Order>,
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Order {
    Asc,
    Desc,
}

fn time_schema() -> Schema {
    let time = ObjectBuilder::new()
        .schema_type(Type::String)
        .format(Some(SchemaFormat::KnownFormat(KnownFormat::DateTime)));
    let age = text_schema(DURATION_PATTERN);
    Schema::AnyOf(AnyOfBuilder::new().item(age).item(time).build())
}

fn moment(text: Option<String>) -> Result<Option<i64>, ApiError> {
    let Some(text) = text.filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    if let Some(age) = parse_duration(&text) {
        return Ok(Some(now() - age.as_micros() as i64));
    }
    let why = "write `since` and `until` like 15m, or like 2026-01-31T14:00:00Z";
    // The calendar that reads it ends a day before RFC 3339's.
    let time = parse_time(&text)
        .ok()
        .or(text.starts_with("9999-12-3").then_some(i64::MAX));
    let is_exact =
        text.contains(['T', 't']) && text.rfind(['Z', 'z', '+', '-']) > Some("2026-01-31".len());
    time.filter(|_| is_exact)
        .map(Some)
        .ok_or_else(|| ApiError::bad_request(why))
}

impl EventQuery {
    fn into_search(self) -> Result<Search, ApiError> {
        let patterns =
            [self.path_like, self.domain_like, self.text_like].map(Option::unwrap_or_default);
        if self.limit > Some(MAX_EVENTS)
            || self.offset > Some(MAX_OFFSET)
            || patterns
                .iter()
                .any(|pattern| pattern.chars().count() > MAX_PATTERN_CHARACTERS)
        {
            return Err(ApiError::bad_request(format_args!(
                "`limit` is {MAX_EVENTS} at most, `offset` {MAX_OFFSET}, and a pattern {MAX_PATTERN_CHARACTERS} characters"
            )));
        }
        let [path_like, domain_like, text_like] = patterns;
        let sorts = self.sorts.unwrap_or_default();
        let mut search = Search {
            command_id: self.command_id.unwrap_or_default(),
            sorts: sorts
                .split(',')
                .map(str::trim)
                .filter(|sort| !sort.is_empty())
                .map(Into::into)
                .collect(),
            decision: self.decision,
            path_like,
            domain_like,
            text_like,
            limit: self
                .limit
                .filter(|&limit| limit > 0)
                .map_or(DEFAULT_EVENTS, |limit| limit as usize),
            offset: self.offset.unwrap_or(0) as usize,
            is_oldest_first: self.order == Some(Order::Asc),
            ..Search::default()
        };
        (search.filter.since, search.filter.until) = (moment(self.since)?, moment(self.until)?);
        search
            .filter
            .clients
            .extend(self.session_id.filter(|id| !id.is_empty()));
        Ok(search)
    }
}

/// The events of an open session, newest first.
#[utoipa::path(get, path = "/api/v1/sessions/{id}/history", tag = "sessions",
    params(("id" = String, Path), EventQuery),
    responses(
        (status = 200, description = "The events", body = Vec<SessionEvent>),
        (status = 404, description = "There is no such session", body = Problem),
    ))]
pub(super) async fn session_history(
    State(all): All,
    Path(id): Path<String>,
    Query(query): Query<EventQuery>,
) -> Result<Json<Vec<SessionEvent>>, ApiError> {
    let mut search = query.into_search()?;
    let session = all.find(&id)?;
    if search.filter.clients.iter().any(|other| *other != id) {
        return Ok(Json(Vec::new()));
    }
    search.filter.clients = vec![id];
    // An earlier session may have had the same id.
    search.filter.since = search.filter.since.max(Some(session.created_at));
    look_up(all, search).await
}

/// The events of the whole audit log, newest first: also those of sessions that have ended.
#[utoipa::path(get, path = "/api/v1/events/search", tag = "sessions", params(EventQuery),
    responses((status = 200, description = "The events", body = Vec<SessionEvent>)))]
pub(super) async fn search_events(
    State(all): All,
    Query(query): Query<EventQuery>,
) -> Result<Json<Vec<SessionEvent>>, ApiError> {
    look_up(all, query.into_search()?).await
}

async fn look_up(all: Arc<Sessions>, search: Search) -> Result<Json<Vec<SessionEvent>>, ApiError> {
    let asked = Instant::now();
    while all.host.recorder.stats().lag > asked.elapsed() && asked.elapsed() < CATCH_UP {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let place = SEARCHES.acquire().await;
    aside(move || {
        let found = all
            .host
            .locations
            .state_dir()
            .and_then(|state| Ok(search.run(&state)?));
        drop(place);
        let unreadable =
            |why| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format_args!("{why:#}"));
        found.map(Json).map_err(unreadable)
    })
    .await
}
