//! What a session has changed in the files, and taking it back.

use std::path::Path as FilePath;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use egressd_history::Store;
use egressd_sandbox_launch::files::real_path;
use egressd_workspace::{Choice, Review};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{All, aside};
use crate::admin::{ApiError, Caller, JsonBody, Problem};
use crate::sandbox::changes;
use crate::sessions::Sessions;
use crate::sessions::session::Session;

/// Of all the patches in one answer. Later files have only their counts.
const MAX_PATCH_BYTES: usize = 16 << 20;

/// `None` if the session has changed nothing.
fn review(
    all: &Sessions,
    session: &Session,
    paths: &[String],
    from_command: Option<&str>,
) -> Result<Option<Review>, ApiError> {
    let (workspace, environment) = (&session.workspace, &all.host.locations.environment);
    if !changes::is_recorded(&all.generation().policy, environment) {
        let why = "the history is off; set filesystem.trash: true in the policy";
        return Err(ApiError::new(StatusCode::CONFLICT, why));
    }
    let unknown = || ApiError::new(StatusCode::NOT_FOUND, "the session has no such command");
    let command = from_command.map(|id| session.command(id).ok_or_else(unknown));
    let choice = Choice {
        run: Some(session.id.clone()),
        // An earlier session may have had the same id.
        since: Some(
            command
                .transpose()?
                .map_or(session.created_at, |it| it.began_at),
        ),
        paths: paths
            .iter()
            .map(|it| workspace.real(&workspace.path, it))
            .collect(),
        has_noise: false,
    };
    let state = real_path(&all.host.locations.state_dir().map_err(ApiError::internal)?);
    let mut runs = Store::new(&state)
        .runs(|_, _| ())
        .map_err(ApiError::internal)?;
    runs.retain(|run| run.workspace() == workspace.path);
    let review = Review::open(&state, runs, &workspace.path, choice).map_err(ApiError::internal)?;
    // To a review, an id is also the start of a longer one.
    Ok((review.ok()).filter(|review| review.run.as_ref() == Some(&session.id)))
}

fn inner<'p>(path: &'p FilePath, session: &Session) -> &'p FilePath {
    path.strip_prefix(&session.workspace.path).unwrap_or(path)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct DiffQuery {
    /// Only this file, or what is in this folder.
    path: Option<String>,
    /// Only from the start of this command on.
    from_command: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ChangedFile {
    /// From the top of the workspace.
    path: String,
    /// `created`, `changed` or `deleted`.
    change: &'static str,
    /// Whether it is guarded, and the host does not have it.
    held: bool,
    /// In lines, if it is text.
    added: Option<u64>,
    removed: Option<u64>,
    /// With its secrets masked. It is left out once those before it have 16 MiB.
    patch: Option<String>,
}

/// What the session's commands and uploads have changed.
#[utoipa::path(get, path = "/api/v1/sessions/{id}/diff", tag = "files", params(("id" = String, Path), DiffQuery),
    responses(
        (status = 200, description = "Each file", body = Vec<ChangedFile>),
        (status = 404, description = "There is no such session or command", body = Problem),
        (status = 409, description = "The history is off, or the sandbox cannot start", body = Problem),
    ))]
pub(super) async fn session_diff(
    State(all): All,
    Path(id): Path<String>,
    Query(query): Query<DiffQuery>,
) -> Result<Json<Vec<ChangedFile>>, ApiError> {
    let session = all.find(&id)?;
    aside(move || {
        let Some(review) = review(
            &all,
            &session,
            query.path.as_slice(),
            query.from_command.as_deref(),
        )?
        else {
            return Ok(Json(Vec::new()));
        };
        // It knows the values in the workspace's env files.
        let engine = all
            .sandbox_for_call(&session)?
            .starter
            .journal
            .output_engine();
        let (mut files, mut bytes) = (Vec::new(), 0);
        for file in review.files(false).map_err(ApiError::internal)? {
            let name = inner(file.path, &session);
            let (patch, counts) = file.patch(name).map_err(ApiError::internal)?;
            let has_room = bytes < MAX_PATCH_BYTES;
            bytes += patch.len();
            files.push(ChangedFile {
                path: name.to_string_lossy().into(),
                change: file.word(),
                held: file.held.is_some(),
                added: counts.map(|it| it.added),
                removed: counts.map(|it| it.removed),
                patch: has_room.then(|| engine.redact(&String::from_utf8_lossy(&patch)).into()),
            });
        }
        Ok(Json(files))
    })
    .await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct UndoRequest {
    /// Only these files, or what is in these folders.
    paths: Option<Vec<String>>,
    /// Only from the start of this command on.
    from_command: Option<String>,
    /// Only says what it would do.
    dry_run: Option<bool>,
}

#[derive(Default, Serialize, ToSchema)]
pub(super) struct UndoResult {
    /// For `egressd undo --run`, which takes the undo back.
    undo: Option<String>,
    files: Vec<UndoneFile>,
}

#[derive(Serialize, ToSchema)]
struct UndoneFile {
    path: String,
    /// `restored`, `removed`, `conflict`, `failed`, `discarded` or `held`.
    outcome: &'static str,
    reason: Option<String>,
}

/// Takes the session's changes back. Commits and branches stay.
#[utoipa::path(post, path = "/api/v1/sessions/{id}/undo", tag = "files",
    params(("id" = String, Path)), request_body = UndoRequest,
    responses(
        (status = 200, description = "What became of each file", body = UndoResult),
        (status = 404, description = "There is no such session or command", body = Problem),
        (status = 409, description = "The history is off", body = Problem),
    ))]
pub(super) async fn session_undo(
    State(all): All,
    Path(id): Path<String>,
    caller: Caller,
    JsonBody(request): JsonBody<UndoRequest>,
) -> Result<Json<UndoResult>, ApiError> {
    let session = all.find(&id)?;
    all.check_is_open()?;
    aside(move || {
        let paths = request.paths.unwrap_or_default();
        let Some(review) = review(&all, &session, &paths, request.from_command.as_deref())? else {
            return Ok(Json(UndoResult::default()));
        };
        let id = hex::encode(crate::keys::random::<8>().map_err(ApiError::internal)?);
        let undo = (request.dry_run != Some(true)).then_some(id);
        let undone = review.undo(undo.as_deref()).map_err(ApiError::internal)?;
        let files = Vec::from_iter(undone.rows().into_iter().map(|row| UndoneFile {
            path: inner(row.path, &session).to_string_lossy().into(),
            outcome: row.outcome,
            reason: row.remark,
        }));
        if let Some(undo) = &undo {
            let by = caller.to_string();
            let details = [("undo", undo.as_str().into()), ("by", by.as_str().into())];
            all.note(&session, "undone", "", &details);
        }
        Ok(Json(UndoResult { undo, files }))
    })
    .await
}
