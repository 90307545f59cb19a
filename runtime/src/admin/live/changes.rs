//! What a run or a session changed in the files: `diff`, `undo` and `accept`, for the page.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use egressd_history::Store;
use egressd_sandbox_launch::files::real_path;
use egressd_workspace::{Accepted, Choice, FileChange, Review};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use utoipa::{IntoParams, ToSchema};

use super::{Page, unblocked};
use crate::admin::{ApiError, JsonBody, Problem};
use crate::keys;
use crate::sandbox::masking::FileMask;

const FILES_SHOWN: usize = 50;
const MAX_PATCH_BYTES: usize = 256 << 10;
/// Of the files that an undo or an accept leaves alone.
const MAX_REMARKS: usize = 20;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Subject {
    /// The whole id of a run or a session.
    run: String,
    /// Where it ran. The history does not say, if all of its changes are held.
    workspace: Option<String>,
    /// How many files to leave out.
    #[serde(default)]
    offset: usize,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FileAction {
    action: FileVerb,
    /// A file's `id`. Without one, an undo takes back all.
    file: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum FileVerb {
    Undo,
    Accept,
}

impl Subject {
    /// `None` if the state folder has no changes of it.
    fn review(&self, page: &Page, paths: Vec<PathBuf>) -> Result<Option<Review>> {
        let state = real_path(&page.state);
        let choice = Choice {
            run: Some(self.run.clone()),
            paths,
            ..Choice::default()
        };
        let here = real_path(self.workspace.as_deref().unwrap_or("/").as_ref());
        let review = Review::open(&state, Store::new(&state).runs(|_, _| ())?, &here, choice)?;
        // To a review, an id is also the start of a longer one.
        Ok((review.ok()).filter(|review| review.run.as_ref() == Some(&self.run)))
    }
}

/// That of a held file covers its change, so that none is accepted but the one that was shown.
fn id_of(file: &FileChange<'_>) -> Result<String> {
    let mut digest = Sha256::new_with_prefix(file.path.as_os_str().as_encoded_bytes());
    if file.held.is_some() {
        digest.update(file.patch(file.path)?.0);
    }
    Ok(hex::encode(&digest.finalize()[..16]))
}

fn name_in<'p>(review: &Review, path: &'p Path) -> &'p Path {
    path.strip_prefix(&review.workspace).unwrap_or(path)
}

fn list(page: &Page, subject: &Subject) -> Result<Value> {
    let Some(review) = subject.review(page, Vec::new())? else {
        return Ok(json!({"items": [], "count": 0, "to_undo": 0}));
    };
    let mut files = review.files(false)?;
    files.sort_by_key(|file| file.held.is_none());
    let rules = page.rules_for(&review.workspace)?;
    let mask = FileMask::new(
        &rules,
        &page.locations.environment,
        &review.workspace,
        &files,
    )?;
    let plan = review.undo(None)?;
    let plan = HashMap::<_, _>::from_iter(plan.rows().into_iter().map(|row| (row.path, row)));
    let item = |file: &FileChange<'_>| {
        let (name, id) = (name_in(&review, file.path), id_of(file)?);
        let (patch, counts) = file.masked_patch(name, &|content| mask.apply(content))?;
        let patch = String::from_utf8_lossy(&patch);
        // The lines before the first hunk name the file again, and perhaps its mode.
        let (head, hunks) = patch.split_at(patch.find("\n@@ ").map_or(patch.len(), |at| at + 1));
        let notes = head.lines().filter(|line| {
            !["diff ", "--- ", "+++ "]
                .iter()
                .any(|it| line.starts_with(it))
        });
        let shown = &hunks[..hunks.floor_char_boundary(MAX_PATCH_BYTES)];
        let step = plan.get(file.path);
        anyhow::Ok(json!({
            "id": id,
            "path": mask.text(&name.to_string_lossy()),
            "change": file.word(),
            "held": file.held,
            "added": counts.map(|it| it.added),
            "removed": counts.map(|it| it.removed),
            "notes": Vec::from_iter(notes.map(|line| mask.text(line))),
            "patch": shown,
            "is_cut": shown.len() < hunks.len(),
            "undo": step.map(|it| it.outcome),
            "remark": step.and_then(|it| it.remark.as_ref()),
        }))
    };
    let shown = files.iter().skip(subject.offset).take(FILES_SHOWN);
    let is_possible = |outcome| !matches!(outcome, "conflict" | "failed");
    Ok(json!({
        "items": shown.map(item).collect::<Result<Vec<_>>>()?,
        "count": files.len(),
        "to_undo": plan.values().filter(|row| is_possible(row.outcome)).count(),
    }))
}

/// The changed files of a run or a session, with secrets masked.
#[utoipa::path(get, path = "/api/v1/live/changes", tag = "live page", params(Subject),
    responses((status = 200, description = "Its shape may change with any release", body = Object)))]
pub(super) async fn live_changes(
    State(page): State<Arc<Page>>,
    Query(subject): Query<Subject>,
) -> Result<Json<Value>, ApiError> {
    unblocked(move || list(&page, &subject).map(Json).map_err(masked_failure)).await
}

/// An error in a policy quotes its line.
fn masked_failure(error: anyhow::Error) -> ApiError {
    ApiError::internal(crate::notices::masked(&format!("{error:#}")))
}

/// `None` if there is no such change.
fn act(
    page: &Page,
    subject: &Subject,
    FileAction { action, file }: FileAction,
) -> Result<Option<Value>> {
    let Some(mut review) = subject.review(page, Vec::new())? else {
        return Ok(None);
    };
    let mut chosen = None;
    if let Some(id) = &file {
        let is_meant = |file: &FileChange<'_>| id_of(file).is_ok_and(|own| own == *id);
        let find = |review: &Review| {
            anyhow::Ok(
                review
                    .files(false)?
                    .into_iter()
                    .find(is_meant)
                    .map(|it| it.path.to_owned()),
            )
        };
        chosen = find(&review)?;
        let narrowed = chosen.clone().map(|path| subject.review(page, vec![path]));
        match narrowed.transpose()?.flatten() {
            Some(narrowed) if find(&narrowed)?.is_some() => review = narrowed,
            _ => return Ok(None),
        }
    }
    let id = hex::encode(keys::random::<8>()?);
    let outcomes = match action {
        FileVerb::Undo => {
            let undone = review.undo(Some(&id))?;
            let left = |outcome| matches!(outcome, "conflict" | "failed");
            let rows = undone.rows().into_iter();
            Vec::from_iter(rows.map(|row| {
                (
                    row.path.to_owned(),
                    row.remark.filter(|_| left(row.outcome)),
                )
            }))
        }
        FileVerb::Accept => {
            // Not those beneath it, nor those of other runs, which were not shown.
            review.held_by_others.clear();
            review
                .held
                .retain(|file| Some(&file.path) == chosen.as_ref());
            let why = |outcome: std::io::Result<_>| match outcome {
                Ok(Accepted::Applied) => None,
                Ok(Accepted::Conflict) => Some(
                    "you have changed it since; `egressd accept --overwrite` replaces your version"
                        .into(),
                ),
                Err(cause) => Some(cause.to_string()),
            };
            let accepted = review.accept(&id, false).into_iter();
            Vec::from_iter(accepted.map(|(path, outcome)| (path.to_owned(), why(outcome))))
        }
    };
    let left = outcomes.iter().filter_map(|(path, why)| {
        let line = format!("{}: {}", name_in(&review, path).display(), why.as_ref()?);
        Some(crate::notices::masked(&line))
    });
    let done = outcomes.iter().filter(|(_, why)| why.is_none()).count();
    Ok(Some(json!({
        "id": id,
        "done": done,
        "left": outcomes.len() - done,
        "remarks": Vec::from_iter(left.take(MAX_REMARKS)),
    })))
}

/// Takes back changes, or gives one held file to the host. The answer's `id` is a run that can be undone.
#[utoipa::path(post, path = "/api/v1/live/changes", tag = "live page", params(Subject), request_body = FileAction,
    responses(
        (status = 200, description = "Its shape may change with any release", body = Object),
        (status = 409, description = "The change is no longer as it was shown", body = Problem),
    ))]
pub(super) async fn live_change(
    State(page): State<Arc<Page>>,
    Query(subject): Query<Subject>,
    JsonBody(action): JsonBody<FileAction>,
) -> Result<Json<Value>, ApiError> {
    if matches!(action.action, FileVerb::Accept) && action.file.is_none() {
        return Err(ApiError::bad_request("name the file to accept"));
    }
    let changed = || {
        ApiError::new(
            StatusCode::CONFLICT,
            "the change is no longer as it was shown; read it again",
        )
    };
    unblocked(move || {
        act(&page, &subject, action)
            .map_err(masked_failure)?
            .map(Json)
            .ok_or_else(changed)
    })
    .await
}
