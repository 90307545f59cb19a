//! Listing and answering the questions that wait, with agentsh's fields.

use std::time::SystemTime;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use egressd_approval::{Reply, ReplyError, Scope, Waiting};
use egressd_dlp::Engine;
use egressd_policy::Channel;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{ApiError, Caller, JsonBody, Problem};
use crate::approvals::Approvals;

/// `engine` finds the secrets in a person's note.
pub fn routes(approvals: Approvals, engine: Engine) -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_approvals))
        .routes(routes!(answer_approval))
        .with_state((approvals, engine))
}

/// An action that waits for a person.
#[derive(Serialize, ToSchema)]
pub(super) struct Approval {
    id: String,
    #[schema(format = DateTime)]
    created_at: String,
    /// When it is denied, unless someone answers.
    #[schema(format = DateTime)]
    expires_at: String,
    /// The session, or the gateway's client, that asks.
    session_id: String,
    /// The session's command that asks, or empty.
    command_id: String,
    /// `network`, `command`, `file` or `tool`.
    kind: &'static str,
    target: String,
    rule: String,
    message: String,
    fields: ApprovalFields,
}

#[derive(Serialize, ToSchema)]
struct ApprovalFields {
    /// How many identical actions wait for this answer.
    count: usize,
    /// What an answer for the run, or for always, covers. With none, there is no always.
    covers: Option<String>,
}

impl From<Waiting> for Approval {
    fn from(waiting: Waiting) -> Self {
        let moment = |time: SystemTime| {
            format!("{:.3}", Timestamp::try_from(time).unwrap_or(Timestamp::MAX))
        };
        let question = waiting.question;
        Self {
            id: waiting.id,
            created_at: moment(waiting.asked_at),
            expires_at: moment(waiting.expires_at),
            session_id: question.client,
            command_id: question.command_id,
            kind: question.topic.as_str(),
            message: format!("{} needs approval", question.target),
            target: question.target,
            rule: question.rule,
            fields: ApprovalFields {
                count: waiting.count,
                covers: question.covers,
            },
        }
    }
}

#[derive(Deserialize, ToSchema)]
struct ApprovalAnswer {
    /// `approve` or `allow` lets the action go on. Anything else denies it.
    #[schema(example = "approve")]
    decision: String,
    /// A note for the audit log.
    #[serde(default)]
    reason: String,
    #[serde(default)]
    scope: ApprovalScope,
}

/// How long the answer holds: for what waits now, until the run ends, or written into the policy.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum ApprovalScope {
    #[default]
    Once,
    Run,
    Always,
}

#[derive(Serialize, ToSchema)]
struct ApprovalTaken {
    ok: bool,
}

/// The actions that wait for a person, oldest first.
#[utoipa::path(get, path = "/api/v1/approvals", tag = "approvals",
    responses((status = 200, description = "What waits", body = Vec<Approval>)))]
async fn list_approvals(State((approvals, _)): State<(Approvals, Engine)>) -> Json<Vec<Approval>> {
    Json(
        approvals
            .queue
            .waiting()
            .into_iter()
            .map(Approval::from)
            .collect(),
    )
}

/// Allows or denies one.
#[utoipa::path(post, path = "/api/v1/approvals/{id}", tag = "approvals",
    params(("id" = String, Path)), request_body = ApprovalAnswer,
    responses(
        (status = 200, description = "The answer is recorded", body = ApprovalTaken),
        (status = 404, description = "No such action waits", body = Problem),
        (status = 409, description = "The policy cannot take it; the action still waits", body = Problem),
    ))]
async fn answer_approval(
    State((approvals, engine)): State<(Approvals, Engine)>,
    Path(id): Path<String>,
    caller: Caller,
    JsonBody(answer): JsonBody<ApprovalAnswer>,
) -> Result<Json<ApprovalTaken>, ApiError> {
    approvals
        .accepts(Channel::Admin)
        .map_err(|why| ApiError::new(StatusCode::FORBIDDEN, why))?;
    let is_allowed = matches!(&*answer.decision.to_lowercase(), "approve" | "allow");
    let scope = match answer.scope {
        ApprovalScope::Once => Scope::Once,
        ApprovalScope::Run => Scope::Run,
        ApprovalScope::Always => Scope::Always,
    };
    let answered = tokio::task::spawn_blocking(move || {
        let reply = Reply::new(is_allowed, scope, &caller.to_string());
        approvals
            .queue
            .answer(&id, &reply.note(&engine.redact(&answer.reason)))
    });
    match answered.await.map_err(ApiError::internal)? {
        Ok(_) => Ok(Json(ApprovalTaken { ok: true })),
        Err(why @ ReplyError::Unknown) => Err(ApiError::new(StatusCode::NOT_FOUND, why)),
        Err(why) => Err(ApiError::new(StatusCode::CONFLICT, why)),
    }
}
