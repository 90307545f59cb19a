//! Making, reading, changing and deleting sessions.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use egressd_history::Store;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa::openapi::schema::{Array, ArrayBuilder, Object, ObjectBuilder, SchemaType, Type};

use super::{All, NAME_PATTERN, aside, refuse_nul, text_schema, variables, variables_schema};
use crate::admin::{ApiError, JsonBody, Problem};
use crate::sessions::session::{Session, check_variables};
use crate::sessions::workspace::Workspace;
use crate::sessions::{new_id, no_session};
use crate::units::exact_moment;

const MAX_ID_BYTES: usize = 128;
const POLICY_NAME: &str = "default";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSession {
    /// A folder under a root. A relative path starts at the first root.
    #[schema(min_length = 1, pattern = r"^[^\x00]+$", example = ".")]
    workspace: String,
    /// One is made if there is none.
    #[schema(pattern = "^([A-Za-z0-9][A-Za-z0-9_-]*)?$", max_length = 128)]
    id: Option<String>,
    /// Whether `cwd` has the workspace's real path in place of /workspace.
    real_paths: Option<bool>,
    /// There is only the gateway's own.
    #[schema(pattern = "^(default)?$")]
    policy: Option<String>,
    /// Not supported.
    #[schema(max_length = 0)]
    profile: Option<String>,
    /// Not supported.
    #[schema(max_length = 0)]
    home: Option<String>,
    /// Not supported.
    #[schema(max_length = 0)]
    project_root: Option<String>,
    #[schema(schema_with = never_true, required = false)]
    detect_project_root: Option<bool>,
}

fn never_true() -> Object {
    ObjectBuilder::new()
        .description(Some("Not supported."))
        .schema_type(SchemaType::from_iter([Type::Boolean, Type::Null]))
        .enum_values(Some([Some(false), None]))
        .build()
}

impl NewSession {
    fn check(&self) -> Result<(), ApiError> {
        let is_given = |text: &Option<String>| text.as_ref().is_some_and(|text| !text.is_empty());
        let id = self.id.as_deref().unwrap_or_default();
        let is_plain = |(at, byte): (usize, u8)| {
            byte.is_ascii_alphanumeric() || (at > 0 && b"_-".contains(&byte))
        };
        let mistakes = [
            (self.workspace.is_empty(), "`workspace` is required"),
            (
                id.len() > MAX_ID_BYTES || !id.bytes().enumerate().all(is_plain),
                "`id` is a letter or digit, and then up to 127 of those, `_` and `-`",
            ),
            (
                is_given(&self.policy) && self.policy.as_deref() != Some(POLICY_NAME),
                "`policy` can only be \"default\": every session has the gateway's policy",
            ),
            (
                is_given(&self.profile),
                "`profile` is not supported: the policy's `filesystem` says what is writable",
            ),
            (
                is_given(&self.home),
                "`home` is not supported: `~` in the policy is the gateway's home",
            ),
            (
                is_given(&self.project_root) || self.detect_project_root == Some(true),
                "`project_root` and `detect_project_root` are not supported: the workspace is the project",
            ),
        ];
        match mistakes.into_iter().find(|(applies, _)| *applies) {
            Some((_, why)) => Err(ApiError::bad_request(why)),
            None => refuse_nul("workspace", [&self.workspace]),
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SessionChange {
    /// A folder in the workspace.
    cwd: Option<String>,
    #[schema(schema_with = variables_schema, required = false)]
    env: Option<BTreeMap<String, String>>,
    #[schema(schema_with = names_schema, required = false)]
    unset: Option<Vec<String>>,
}

fn names_schema() -> Array {
    let list = ArrayBuilder::new().schema_type(SchemaType::from_iter([Type::Array, Type::Null]));
    list.items(text_schema(NAME_PATTERN)).build()
}

#[derive(Serialize, ToSchema)]
#[schema(as = Session)]
pub(super) struct SessionView {
    id: String,
    /// `ready`, `busy` or `stopping`.
    state: &'static str,
    #[schema(format = DateTime)]
    created_at: String,
    /// The real path, which is also the one that commands see.
    workspace: String,
    workspace_mount: String,
    project_root: String,
    policy: &'static str,
    cwd: String,
    virtual_root: String,
    /// The command that is running.
    #[serde(skip_serializing_if = "Option::is_none")]
    command_id: Option<String>,
}

fn view(session: &Session) -> SessionView {
    let workspace = &session.workspace;
    let path = workspace.path.to_string_lossy().into_owned();
    SessionView {
        id: session.id.clone(),
        state: session.state(),
        created_at: exact_moment(session.created_at),
        workspace_mount: path.clone(),
        project_root: path.clone(),
        workspace: path,
        policy: POLICY_NAME,
        cwd: workspace.show(&session.folder()),
        virtual_root: workspace.show(&workspace.path),
        command_id: session.running().map(|command| command.id.clone()),
    }
}

/// Opens a session.
#[utoipa::path(post, path = "/api/v1/sessions", tag = "sessions", request_body = NewSession,
    responses(
        (status = 201, description = "It is ready", body = SessionView),
        (status = 403, description = "The workspace is under no root, or the policy forbids it", body = Problem),
        (status = 404, description = "The workspace does not exist", body = Problem),
        (status = 409, description = "The id is taken", body = Problem),
        (status = 429, description = "There are too many sessions", body = Problem),
    ))]
pub(super) async fn create_session(
    State(all): All,
    JsonBody(new): JsonBody<NewSession>,
) -> Result<(StatusCode, Json<SessionView>), ApiError> {
    new.check()?;
    let id = new
        .id
        .filter(|id| !id.is_empty())
        .map_or_else(|| new_id("session"), Ok)?;
    aside(move || {
        let workspace = Workspace::find(
            &new.workspace,
            &all.flags.roots,
            new.real_paths == Some(true),
        )?;
        all.foresee_layout(&all.generation().policy, &workspace)
            .map_err(|why| {
                ApiError::new(StatusCode::FORBIDDEN, all.redacted(&format!("{why:#}")))
            })?;
        let session = all.create(id, workspace)?;
        all.spare.refill();
        Ok((StatusCode::CREATED, Json(view(&session))))
    })
    .await
}

/// The open sessions, oldest first.
#[utoipa::path(get, path = "/api/v1/sessions", tag = "sessions",
    responses((status = 200, description = "The sessions", body = Vec<SessionView>)))]
pub(super) async fn list_sessions(State(all): All) -> Json<Vec<SessionView>> {
    Json(all.list().iter().map(|session| view(session)).collect())
}

/// One session.
#[utoipa::path(get, path = "/api/v1/sessions/{id}", tag = "sessions", params(("id" = String, Path)),
    responses(
        (status = 200, description = "The session", body = SessionView),
        (status = 404, description = "There is no such session", body = Problem),
    ))]
pub(super) async fn get_session(
    State(all): All,
    Path(id): Path<String>,
) -> Result<Json<SessionView>, ApiError> {
    Ok(Json(view(&*all.find(&id)?)))
}

/// Changes the folder and variables of later commands: all of the change, or none.
#[utoipa::path(patch, path = "/api/v1/sessions/{id}", tag = "sessions",
    params(("id" = String, Path)), request_body = SessionChange,
    responses(
        (status = 200, description = "The session as it is now", body = SessionView),
        (status = 403, description = "A variable is the sandbox's own", body = Problem),
        (status = 404, description = "There is no such session", body = Problem),
        (status = 409, description = "`cwd` is no folder in the workspace, or the variables are too large", body = Problem),
    ))]
pub(super) async fn patch_session(
    State(all): All,
    Path(id): Path<String>,
    JsonBody(change): JsonBody<SessionChange>,
) -> Result<Json<SessionView>, ApiError> {
    let changes = variables(change.env, change.unset)?;
    let session = all.find(&id)?;
    check_variables(&all.generation().policy, &changes)
        .map_err(|why| ApiError::new(StatusCode::FORBIDDEN, why))?;
    aside(move || {
        let conflict = |why| ApiError::new(StatusCode::CONFLICT, why);
        let cwd = change.cwd.filter(|cwd| !cwd.is_empty());
        let folder = cwd.map(|cwd| session.workspace.folder(&session.folder(), &cwd));
        // Their values are not for the log.
        let names = all.redacted(
            &changes
                .keys()
                .map(|name| &**name)
                .collect::<Vec<_>>()
                .join(","),
        );
        session
            .change(folder.transpose().map_err(conflict)?, changes)
            .map_err(conflict)?;
        let view = view(&session);
        let cwd = all.redacted(&view.cwd);
        all.note(
            &session,
            "updated",
            "",
            &[
                ("cwd", cwd.as_str().into()),
                ("variables", names.as_str().into()),
            ],
        );
        Ok(Json(view))
    })
    .await
}

/// Ends a session and its command, and purges its trash. The workspace stays.
#[utoipa::path(delete, path = "/api/v1/sessions/{id}", tag = "sessions", params(("id" = String, Path)),
    responses(
        (status = 204, description = "No process of it is left"),
        (status = 404, description = "There is no such session", body = Problem),
    ))]
pub(super) async fn delete_session(
    State(all): All,
    Path(id): Path<String>,
) -> Result<StatusCode, ApiError> {
    let session = all.find(&id)?;
    // It goes on if the client leaves.
    let ending = tokio::spawn(async move {
        if !all
            .end(&session, "destroyed", "the session was deleted")
            .await
        {
            return Err(no_session());
        }
        aside(move || {
            let state = all.host.locations.state_dir().map_err(ApiError::internal)?;
            Store::new(&state).purge_run(&session.id).map_err(|cause| {
                ApiError::internal(format_args!(
                    "the session has ended, but its trash is still there: {cause}"
                ))
            })?;
            Ok(StatusCode::NO_CONTENT)
        })
        .await
    });
    ending.await.map_err(ApiError::internal)?
}
