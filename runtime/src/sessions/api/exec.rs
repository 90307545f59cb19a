//! Running a command, following it and killing it.

use std::collections::BTreeMap;
use std::convert::Infallible;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use utoipa::ToSchema;
use utoipa::openapi::schema::{Array, ArrayBuilder, SchemaType, Type};

use super::answer::{ExecResponse, IncludeEvents, Refusal, done};
use super::{
    All, NO_NUL_PATTERN, refuse_nul, server_event, text_schema, variables, variables_schema,
};
use crate::admin::{ApiError, Caller, JsonBody, Problem};
use crate::sessions::Sessions;
use crate::sessions::command::{Following, Progress, Trouble};
use crate::sessions::job::{Job, Order};
use crate::sessions::output::PIECE_BYTES;
use crate::sessions::settings::parse_duration;

const STREAMS: [&str; 2] = ["stdout", "stderr"];

#[derive(Clone, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ExecRequest {
    /// A program, not a line for a shell. `cd`, `pwd`, `export` and `unset` act on the session.
    #[schema(min_length = 1, pattern = r"^[^\x00]+$", example = "true")]
    command: String,
    #[schema(schema_with = words_schema, required = false)]
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Vec<String>>,
    #[schema(pattern = r"^[^\x00]*$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    argv0: Option<String>,
    /// Such as `30s`. The policy's `limits.timeout` caps it. With neither, it is five minutes.
    #[schema(pattern = r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))*$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<String>,
    /// For this command alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    working_dir: Option<String>,
    #[schema(schema_with = variables_schema, required = false)]
    #[serde(skip_serializing_if = "Option::is_none")]
    env: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdin: Option<String>,
    /// Only exec/stream can honour it.
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_output: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) include_events: Option<IncludeEvents>,
}

fn words_schema() -> Array {
    let list = ArrayBuilder::new().schema_type(SchemaType::from_iter([Type::Array, Type::Null]));
    list.items(text_schema(NO_NUL_PATTERN)).build()
}

impl ExecRequest {
    /// As an answer repeats it, which a harness may log or show to its model.
    fn masked(mut self, all: &Sessions) -> Self {
        let words = [&mut self.command]
            .into_iter()
            .chain(self.args.iter_mut().flatten());
        for text in words.chain(&mut self.stdin) {
            *text = all.redacted(text);
        }
        for (_, value) in self.env.iter_mut().flatten() {
            "[REDACTED]".clone_into(value);
        }
        self
    }

    pub(super) fn into_order(self, is_streamed: bool) -> Result<Order, ApiError> {
        if self.command.is_empty() {
            return Err(ApiError::bad_request("`command` is required"));
        }
        refuse_nul("command", [&self.command])?;
        refuse_nul("args", self.args.iter().flatten())?;
        refuse_nul("argv0", &self.argv0)?;
        let timeout = parse_duration(&self.timeout.unwrap_or_default())
            .ok_or_else(|| ApiError::bad_request("write `timeout` like 500ms, 30s or 1h30m"))?;
        let variables = variables(self.env, None)?;
        if self.stream_output == Some(true) && !is_streamed {
            let why = "this route answers once; for `stream_output`, use exec/stream";
            return Err(ApiError::new(StatusCode::CONFLICT, why));
        }
        Ok(Order {
            program: self.command,
            arguments: self.args.unwrap_or_default(),
            name: self.argv0.filter(|name| !name.is_empty()),
            folder: self.working_dir.unwrap_or_default(),
            variables,
            input: self.stdin.unwrap_or_default().into(),
            timeout: Some(timeout).filter(|timeout| !timeout.is_zero()),
            is_streamed,
            terminal: None,
        })
    }
}

/// Runs a command in the session's sandbox, beside any others. It goes on if the client leaves.
#[utoipa::path(post, path = "/api/v1/sessions/{id}/exec", tag = "sessions",
    params(("id" = String, Path)), request_body = ExecRequest,
    responses(
        (status = 200, description = "It has ended, with any status", body = ExecResponse),
        (status = 403, description = "The policy denied it: status 126 and E_POLICY_DENIED", body = Refusal),
        (status = 404, description = "There is no such session", body = Problem),
        (status = 429, description = "Too many of the session's commands are running", body = Problem),
        (status = 409, description = "It asks for `stream_output`", body = Problem),
    ))]
pub(super) async fn exec(
    State(all): All,
    Path(id): Path<String>,
    JsonBody(request): JsonBody<ExecRequest>,
) -> Result<Response, ApiError> {
    let Following(command) = &Job::start(&all, &id, request.clone().into_order(false)?)?;
    command.wait(false).await;
    Ok(ExecResponse::new(id, request.masked(&all), command).into_response())
}

/// The same, answered with server-sent events: `start`, then `stdout` and `stderr`, then `done`.
#[utoipa::path(post, path = "/api/v1/sessions/{id}/exec/stream", tag = "sessions",
    params(("id" = String, Path)), request_body = ExecRequest,
    responses(
        (status = 200, description = "Each event's data is JSON", content_type = "text/event-stream"),
        (status = 403, description = "The policy denied it before it started", body = Refusal),
        (status = 404, description = "There is no such session", body = Problem),
        (status = 429, description = "Too many of the session's commands are running", body = Problem),
    ))]
pub(super) async fn exec_streamed(
    State(all): All,
    Path(id): Path<String>,
    JsonBody(request): JsonBody<ExecRequest>,
) -> Result<Response, ApiError> {
    let following = Job::start(&all, &id, request.clone().into_order(true)?)?;
    let Following(command) = &following;
    command.wait(true).await;
    let is_refused = {
        let progress = command.progress.borrow();
        let trouble = progress
            .ending
            .as_ref()
            .and_then(|ending| ending.trouble.as_ref());
        !progress.has_started && matches!(trouble, Some((Trouble::Denied, _)))
    };
    if is_refused {
        return Ok(ExecResponse::new(id, request.masked(&all), command).into_response());
    }
    let first = server_event(Some("start"), &json!({"command_id": command.id}));
    let follower = Follower {
        progress: command.progress.subscribe(),
        following,
        sent: [0; 2],
        is_done: false,
    };
    let rest = stream::unfold(follower, |mut follower| async move {
        Some((stream::iter(follower.next().await?), follower))
    });
    let events = stream::iter([first])
        .chain(rest.flatten())
        .map(Ok::<_, Infallible>);
    Ok(Sse::new(events)
        .keep_alive(KeepAlive::default())
        .into_response())
}

/// Reads what is kept of the output, at the client's own pace.
struct Follower {
    following: Following,
    progress: watch::Receiver<Progress>,
    sent: [usize; 2],
    is_done: bool,
}

impl Follower {
    async fn next(&mut self) -> Option<Vec<Event>> {
        let Following(command) = &self.following;
        while !self.is_done {
            let (pieces, has_ended) = {
                let progress = self.progress.borrow_and_update();
                let has_ended = progress.ending.is_some();
                let piece = |index: usize| {
                    progress.output[index].page(self.sent[index], PIECE_BYTES, !has_ended)
                };
                ([0, 1].map(piece), has_ended)
            };
            let mut events = Vec::new();
            for (index, (data, end)) in pieces.into_iter().enumerate() {
                self.sent[index] = end;
                if !data.is_empty() {
                    let data =
                        json!({"command_id": command.id, "stream": STREAMS[index], "data": data});
                    events.push(server_event(Some(STREAMS[index]), &data));
                }
            }
            if events.is_empty() && has_ended {
                self.is_done = true;
                events.push(server_event(Some("done"), &done(command)));
            }
            if !events.is_empty() {
                return Some(events);
            }
            self.progress.changed().await.ok()?;
        }
        None
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Killing {
    ok: bool,
}

/// Sends the command's process group SIGTERM, and two seconds later SIGKILL.
#[utoipa::path(post, path = "/api/v1/sessions/{id}/kill/{command_id}", tag = "sessions",
    params(("id" = String, Path), ("command_id" = String, Path)),
    responses(
        (status = 200, description = "The signal is sent", body = Killing),
        (status = 404, description = "No such command is running", body = Problem),
    ))]
pub(super) async fn kill_command(
    State(all): All,
    Path((id, command_id)): Path<(String, String)>,
    caller: Caller,
) -> Result<Json<Killing>, ApiError> {
    let session = all.find(&id)?;
    let command = session
        .running()
        .into_iter()
        .find(|command| command.id == command_id);
    let command =
        command.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "command not running"))?;
    let by = caller.to_string();
    all.note(
        &session,
        "kill",
        "",
        &[
            ("command_id", command_id.as_str().into()),
            ("by", by.as_str().into()),
        ],
    );
    command.stop("it was killed on request");
    Ok(Json(Killing { ok: true }))
}
