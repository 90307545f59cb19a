//! The events that a view chooses, as `audit log` prints them.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderName, header};
use axum::response::IntoResponse;
use egressd_audit::index::Place;
use serde::Deserialize;
use utoipa::ToSchema;

use super::Page;
use super::history::READ_LIMIT;
use super::view::View;
use crate::admin::{ApiError, Problem};
use crate::events::formats;

/// An export has the newest events that fit both limits.
const MAX_EVENTS: usize = 100_000;
const MAX_BYTES: usize = 64 << 20;
const EVENTS_PER_FETCH: usize = 2000;

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum ExportFormat {
    Jsonl,
    Csv,
}

/// The events that the filters choose, oldest first. `X-Left-Out` counts the older ones that did not fit.
#[utoipa::path(get, path = "/api/v1/live/export/{format}", tag = "live page",
    params(("format" = inline(ExportFormat), Path), View),
    responses(
        (status = 200, description = "JSON lines or CSV",
            content((String = "application/jsonl"), (String = "text/csv"))),
        (status = 502, description = "The log or the archive cannot be read", body = Problem),
    ))]
pub(super) async fn live_export(
    State(page): State<Arc<Page>>,
    Path(format): Path<ExportFormat>,
    Query(view): Query<View>,
) -> Result<impl IntoResponse, ApiError> {
    let query = view.query(MAX_EVENTS)?;
    // A step at a time, so that open pages get their turns.
    let (places, count) = loop {
        let query = query.clone();
        let step = page.history.with(move |index| {
            let (summary, progress) = index.summarize(&query, Instant::now() + READ_LIMIT)?;
            Ok(progress
                .is_whole
                .then(|| (summary.page.places(), summary.page.count)))
        });
        if let Some(chosen) = step.await? {
            break chosen;
        }
    };
    let (mut lines, mut bytes) = (Vec::new(), 0);
    for chunk in places.chunks(EVENTS_PER_FETCH) {
        if bytes >= MAX_BYTES {
            break;
        }
        let keys = Vec::from_iter(chunk.iter().copied().map(Place::key));
        let step = page.history.with(move |index| {
            let found = index.fetch(&keys)?;
            let line = |key| {
                let mut line = Vec::new();
                let written = found.get(key)?.read(|record| match format {
                    ExportFormat::Jsonl => formats::write_json_line(record, &mut line),
                    ExportFormat::Csv => formats::write_csv_record(record, &mut line),
                });
                written?.ok().map(|()| line)
            };
            Ok(Vec::from_iter(keys.iter().filter_map(line)))
        });
        let more = step.await?;
        bytes += more.iter().map(Vec::len).sum::<usize>();
        lines.extend(more);
    }
    let left_out = count - lines.len() as u64;
    let (kind, mut body) = match format {
        ExportFormat::Jsonl => ("application/jsonl", Vec::new()),
        ExportFormat::Csv => (
            "text/csv; charset=utf-8",
            formats::csv_heading().into_bytes(),
        ),
    };
    lines.into_iter().rev().for_each(|line| body.extend(line));
    let headers = [
        (header::CONTENT_TYPE, kind.to_owned()),
        (HeaderName::from_static("x-left-out"), left_out.to_string()),
    ];
    Ok((headers, body))
}
