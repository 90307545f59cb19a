//! Uploading, downloading, listing and deleting. Bytes are exact: the harness is trusted.

use std::io::{Read, Write};
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::sync::mpsc;
use utoipa::{IntoParams, ToSchema};

use super::{All, aside};
use crate::admin::{ApiError, Caller, Problem};
use crate::sessions::files::{Failure, Files, Listing};

const CHUNK_BYTES: u64 = 256 << 10;
/// Between the network and the disk, in an upload.
const QUEUED_CHUNKS: usize = 16;
/// For the next bytes of an upload.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
struct FileBytes(Vec<u8>);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ListQuery {
    /// By default, the top of the workspace.
    folder: Option<String>,
}

/// What is in a folder.
#[utoipa::path(get, path = "/api/v1/sessions/{id}/files", tag = "files", params(("id" = String, Path), ListQuery),
    responses(
        (status = 200, description = "What commands can see there", body = Listing),
        (status = 403, description = "The policy refuses it, or it leads out of the workspace", body = Problem),
        (status = 404, description = "There is no such session or folder", body = Problem),
        (status = 409, description = "The sandbox cannot start", body = Problem),
    ))]
pub(super) async fn list_files(
    State(all): All,
    Path(id): Path<String>,
    Query(query): Query<ListQuery>,
    caller: Caller,
) -> Result<Json<Listing>, ApiError> {
    let folder = query.folder.unwrap_or_default();
    aside(move || {
        Ok(Json(
            Files::open(all, &id, caller.to_string())?.list(&folder)?,
        ))
    })
    .await
}

/// A file's bytes, with nothing masked.
#[utoipa::path(get, path = "/api/v1/sessions/{id}/files/{*path}", tag = "files",
    params(("id" = String, Path), ("path" = String, Path, description = "From the top of the workspace")),
    responses(
        (status = 200, description = "The file", body = FileBytes, content_type = "application/octet-stream"),
        (status = 403, description = "The policy refuses it, or it leads out of the workspace", body = Problem),
        (status = 404, description = "There is no such session or file", body = Problem),
        (status = 409, description = "It is not a regular file, or the sandbox cannot start", body = Problem),
    ))]
pub(super) async fn get_file(
    State(all): All,
    Path((id, path)): Path<(String, String)>,
    caller: Caller,
) -> Result<Response, ApiError> {
    let content = aside(move || Ok(Files::open(all, &id, caller.to_string())?.read(&path)?));
    let (file, size) = content.await?;
    let chunks = stream::try_unfold(file.take(size), |mut file| async move {
        let read = move || {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES.min(file.limit()) as usize);
            file.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)?;
            std::io::Result::Ok((!chunk.is_empty()).then_some((chunk, file)))
        };
        tokio::task::spawn_blocking(read).await?
    });
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_LENGTH, size.to_string()),
    ];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct PutQuery {
    /// In octal, such as 755. By default that of the file it replaces, or else 644.
    #[param(pattern = "^0?[0-7]{3}$")]
    mode: Option<String>,
}

/// Writes a file of any size, whole or not at all, and makes the folders above it.
#[utoipa::path(put, path = "/api/v1/sessions/{id}/files/{*path}", tag = "files",
    params(("id" = String, Path), ("path" = String, Path), PutQuery),
    request_body(content = Option<FileBytes>, content_type = "application/octet-stream"),
    responses(
        (status = 204, description = "It is in place"),
        (status = 403, description = "The policy refuses it, or it leads out of the workspace", body = Problem),
        (status = 404, description = "There is no such session, or no file can have this path", body = Problem),
        (status = 409, description = "A folder is there, or the sandbox cannot start", body = Problem),
        (status = 507, description = "The disk or the trash is full", body = Problem),
    ))]
pub(super) async fn put_file(
    State(all): All,
    Path((id, path)): Path<(String, String)>,
    Query(query): Query<PutQuery>,
    caller: Caller,
    body: Body,
) -> Result<StatusCode, ApiError> {
    let parse = |text: String| {
        let is_plain = matches!(text.as_bytes(), [b'0', _, _, _] | [b'0'..=b'7', _, _]);
        let mode = u32::from_str_radix(&text, 8).ok().filter(|_| is_plain);
        mode.ok_or_else(|| ApiError::bad_request("write `mode` like 644 or 755"))
    };
    let mode = query.mode.map(parse).transpose()?;
    // `None` says that the body is whole.
    let (sender, mut chunks) = mpsc::channel::<Option<Bytes>>(QUEUED_CHUNKS);
    let write = aside(move || {
        let mut upload = Files::open(all, &id, caller.to_string())?.begin_upload(&path, mode)?;
        let cut_short = || ApiError::bad_request("the body is cut short, so nothing was changed");
        while let Some(chunk) = chunks.blocking_recv().ok_or_else(cut_short)? {
            upload.file.write_all(&chunk).map_err(Failure::from)?;
            upload.files.session.touch();
        }
        upload.finish()?;
        Ok(StatusCode::NO_CONTENT)
    });
    let receive = async move {
        let mut body = body.into_data_stream();
        while let Ok(Ok(chunk)) = tokio::time::timeout(PATIENCE, body.next())
            .await
            .map(Option::transpose)
        {
            let is_last = chunk.is_none();
            if sender.send(chunk).await.is_err() || is_last {
                break;
            }
        }
    };
    tokio::join!(write, receive).0
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct DeleteQuery {
    /// Also a folder that is not empty.
    recursive: Option<bool>,
}

/// Deletes a file, a link or a folder. An undo brings it back.
#[utoipa::path(delete, path = "/api/v1/sessions/{id}/files/{*path}", tag = "files",
    params(("id" = String, Path), ("path" = String, Path), DeleteQuery),
    responses(
        (status = 204, description = "It has gone"),
        (status = 403, description = "The policy refuses it, or it leads out of the workspace", body = Problem),
        (status = 404, description = "There is no such session or file", body = Problem),
        (status = 409, description = "The folder is not empty, or the sandbox cannot start", body = Problem),
        (status = 507, description = "The trash is full", body = Problem),
    ))]
pub(super) async fn delete_file(
    State(all): All,
    Path((id, path)): Path<(String, String)>,
    Query(query): Query<DeleteQuery>,
    caller: Caller,
) -> Result<StatusCode, ApiError> {
    aside(move || {
        Files::open(all, &id, caller.to_string())?.delete(&path, query.recursive == Some(true))?;
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}
