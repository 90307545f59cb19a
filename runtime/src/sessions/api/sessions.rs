//! Making, reading, changing and deleting sessions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use egressd_history::Store;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa::openapi::schema::{Array, ArrayBuilder, SchemaType, Type};

use super::{All, NAME_PATTERN, aside, refuse_nul, text_schema, variables, variables_schema};
use crate::admin::{ApiError, JsonBody, Problem, Token};
use crate::sessions::session::{Session, check_variables};
use crate::sessions::store::{Record, Terms};
use crate::sessions::workspace::Workspace;
use crate::sessions::{Sessions, new_id, no_session, now, token_hash};
use crate::units::exact_moment;

const MAX_ID_BYTES: usize = 128;
const MAX_HOSTS: usize = 1000;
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
    /// Makes the workspace if it is missing.
    create: Option<bool>,
    /// One of the policy's `roles`.
    role: Option<String>,
    /// Further hosts, each of which the role's `may_allow` covers.
    #[schema(max_items = 1000)]
    allow: Option<Vec<String>>,
    /// Only these of the policy's and the role's credentials, by their variables.
    credentials: Option<Vec<String>>,
    /// Whether to make a token that opens this session's routes and no others.
    token: Option<bool>,
    /// The caller's home folder. Unless it is the gateway's, it is hidden.
    home: Option<String>,
    /// The workspace is the project, so this can only be that or a folder above it.
    project_root: Option<String>,
    /// Either way, the project is the workspace.
    #[expect(dead_code, reason = "agentsh's client sends it")]
    detect_project_root: Option<bool>,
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
                "`policy` can only be \"default\": choose among the gateway's `roles` with `role`",
            ),
            (
                is_given(&self.profile),
                "`profile` is not supported: the policy's `filesystem` says what is writable",
            ),
            (
                self.allow.as_ref().is_some_and(|it| it.len() > MAX_HOSTS),
                "`allow` takes 1,000 hosts at most",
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
    /// The real path.
    workspace: String,
    workspace_mount: String,
    project_root: String,
    policy: &'static str,
    cwd: String,
    virtual_root: String,
    /// The newest of `commands`.
    #[serde(skip_serializing_if = "Option::is_none")]
    command_id: Option<String>,
    /// Those that are running, the oldest first.
    commands: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    processes_ended: Option<ProcessesEnded>,
    /// Only in the answer that opens the session.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

/// The last time that the session lost its processes and its /tmp. The workspace stays.
#[derive(Serialize, ToSchema)]
struct ProcessesEnded {
    #[schema(format = DateTime)]
    at: String,
    reason: &'static str,
}

fn view(session: &Session) -> SessionView {
    let workspace = &session.workspace;
    let path = workspace.path.to_string_lossy().into_owned();
    let commands = Vec::from_iter(session.running().iter().map(|command| command.id.clone()));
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
        command_id: commands.last().cloned(),
        commands,
        role: session.terms.role.clone(),
        processes_ended: session.lost_processes().map(|(at, reason)| ProcessesEnded {
            at: exact_moment(at),
            reason,
        }),
        token: None,
    }
}

/// Opens a session.
#[utoipa::path(post, path = "/api/v1/sessions", tag = "sessions", request_body = NewSession,
    responses(
        (status = 201, description = "It is ready", body = SessionView),
        (status = 403, description = "The workspace is under no root, or the policy does not grant what is asked", body = Problem),
        (status = 404, description = "The workspace does not exist", body = Problem),
        (status = 409, description = "The id is taken", body = Problem),
        (status = 429, description = "There are too many sessions", body = Problem),
    ))]
pub(super) async fn create_session(
    State(all): All,
    JsonBody(new): JsonBody<NewSession>,
) -> Result<(StatusCode, Json<SessionView>), ApiError> {
    new.check()?;
    aside(move || {
        let forbidden = |why: String| ApiError::new(StatusCode::FORBIDDEN, all.redacted(&why));
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let token = (new.token == Some(true)).then(Token::fresh).transpose();
        let token = token.map_err(ApiError::internal)?;
        let terms = Terms {
            role: given(new.role),
            allow: new.allow.unwrap_or_default(),
            credentials: new.credentials,
            foreign_home: given(new.home).and_then(|home| foreign(&home, &all)),
            token_sha256: token.as_ref().map(|it| token_hash(it.reveal().as_bytes())),
        };
        let profile = all.generation().profile(&terms).map_err(forbidden)?;
        let id = given(new.id).map_or_else(|| new_id("session"), Ok)?;
        if new.create == Some(true) && all.find(&id).is_err() {
            Workspace::make(&new.workspace, &all.flags.roots);
        }
        let workspace = Workspace::find(
            &new.workspace,
            &all.flags.roots,
            new.real_paths == Some(true),
        )?;
        let holds_it = |root: String| {
            std::fs::canonicalize(root).is_ok_and(|it| workspace.path.starts_with(it))
        };
        if !given(new.project_root).is_none_or(holds_it) {
            return Err(forbidden(
                "`project_root` must be the workspace, or hold it".into(),
            ));
        }
        all.foresee_layout(&profile.policy, &workspace, &terms)
            .map_err(|why| forbidden(format!("{why:#}")))?;
        let record = Record {
            id,
            created_at: now(),
            folder: workspace.path.clone(),
            variables: Default::default(),
            workspace,
            terms,
        };
        let session = all.create(Session::new(record, &all.host.locations))?;
        let token = token.map(|token| token.reveal().into());
        Ok((
            StatusCode::CREATED,
            Json(SessionView {
                token,
                ..view(&session)
            }),
        ))
    })
    .await
}

/// The file rules know the secrets in the gateway's home folder, and in no other.
fn foreign(home: &str, all: &Sessions) -> Option<PathBuf> {
    let home = std::fs::canonicalize(home).ok()?;
    let own = all.host.locations.environment.home();
    let own = own.and_then(|own| own.canonicalize().ok());
    let is_foreign = home.parent().is_some() && own.is_none_or(|own| !own.starts_with(&home));
    (is_foreign && home.is_dir() && home.to_str().is_some()).then_some(home)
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
    (all.generation().profile(&session.terms))
        .and_then(|profile| check_variables(&profile.policy, &changes))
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
            .change(folder.transpose().map_err(conflict)?, changes, &all.store)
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

/// Ends a session and its processes, and purges its trash. The workspace stays.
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
