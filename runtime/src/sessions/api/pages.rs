//! Paging through what is kept of a command's output.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::All;
use crate::admin::{ApiError, Problem};
use crate::sessions::output::{MAX_PAGE_BYTES, PIECE_BYTES};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct PageQuery {
    #[param(inline, value_type = StreamName, required = false)]
    #[serde(default)]
    stream: StreamName,
    /// In bytes.
    #[param(maximum = 4_294_967_295_u32, format = Int64)]
    offset: Option<u32>,
    /// In bytes: 65,536 unless given, and 1 MiB at most.
    #[param(maximum = 4_294_967_295_u32, format = Int64)]
    limit: Option<u32>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum StreamName {
    #[default]
    Stdout,
    Stderr,
}

#[derive(Serialize, ToSchema)]
pub(super) struct OutputPage {
    command_id: String,
    stream: StreamName,
    offset: usize,
    /// The next page starts at `offset + limit`.
    limit: usize,
    total_bytes: u64,
    /// Whether the command wrote more than is kept.
    truncated: bool,
    data: String,
    /// Whether more is kept after this page.
    has_more: bool,
    /// Once the command has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<u8>,
}

/// A page of the masked output of a running or recent command.
#[utoipa::path(get, path = "/api/v1/sessions/{id}/output/{command_id}", tag = "sessions",
    params(("id" = String, Path), ("command_id" = String, Path), PageQuery),
    responses(
        (status = 200, description = "The page", body = OutputPage),
        (status = 404, description = "No such output is kept", body = Problem),
    ))]
pub(super) async fn command_output(
    State(all): All,
    Path((id, command_id)): Path<(String, String)>,
    Query(query): Query<PageQuery>,
) -> Result<Json<OutputPage>, ApiError> {
    let why = "the session has no such command, or its output is no longer kept";
    let command = all
        .find(&id)?
        .command(&command_id)
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, why))?;
    let offset = query.offset.unwrap_or(0) as usize;
    let limit = query.limit.filter(|&limit| limit > 0);
    let limit = limit.map_or(PIECE_BYTES, |limit| MAX_PAGE_BYTES.min(limit as usize));
    let progress = command.progress.borrow();
    let output = &progress.output[query.stream as usize];
    let (data, end) = output.page(offset, limit, progress.ending.is_none());
    Ok(Json(OutputPage {
        command_id,
        stream: query.stream,
        offset,
        // The next page starts at `offset + limit`, and more may yet come before there.
        limit: match progress.ending {
            None => limit.min(end.saturating_sub(offset)),
            Some(_) => limit,
        },
        total_bytes: output.total(),
        truncated: output.is_truncated(),
        data,
        has_more: end < output.kept(),
        exit_code: progress.ending.as_ref().map(|ending| ending.exit),
    }))
}
