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
use crate::units::parse_lifetime;

const MAX_NAME_BYTES: usize = 256;

/// `engine` finds the secrets in a person's note.
pub fn routes(approvals: Approvals, engine: Engine) -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_approvals))
        .routes(routes!(answer_approval))
        .routes(routes!(rule_on_host))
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
    /// The methods and paths of the requests that wait for a host, up to eight. A tunnel has none.
    requests: Vec<String>,
    has_more_requests: bool,
    /// Whether every client that asked has closed its connection.
    has_left: bool,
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
                requests: waiting.requests,
                has_more_requests: waiting.has_more_requests,
                has_left: waiting.has_left,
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
    /// By default `once` for a question, and `run` for a host or with a `ttl`.
    scope: Option<ApprovalScope>,
    /// How long an answer for the run holds at most, like `30m`.
    #[schema(example = "30m")]
    ttl: Option<String>,
    /// The person on whose behalf the caller answers, for the audit log.
    by: Option<String>,
}

#[derive(Deserialize, ToSchema)]
struct HostAnswer {
    /// As `--allow` takes it.
    #[schema(example = "docs.example.com")]
    host: String,
    /// The client or session that it is for. By default, all.
    client: Option<String>,
    #[serde(flatten)]
    answer: ApprovalAnswer,
}

impl ApprovalAnswer {
    fn reply(&self, usual: Scope, caller: &Caller, engine: &Engine) -> Result<Reply, ApiError> {
        let ttl = self.ttl.as_deref().map(parse_lifetime).transpose();
        let ttl =
            ttl.map_err(|why| ApiError::bad_request(format_args!("the ttl is wrong: {why}")))?;
        let scope = match (self.scope, ttl) {
            (Some(ApprovalScope::Run), _) | (None, Some(_)) => Scope::Run,
            (Some(_), Some(_)) => {
                return Err(ApiError::bad_request("a ttl is for the scope `run`"));
            }
            (Some(ApprovalScope::Once), None) => Scope::Once,
            (Some(ApprovalScope::Always), None) => Scope::Always,
            (None, None) => usual,
        };
        let by = match self.by.as_deref() {
            Some(name) if name.len() > MAX_NAME_BYTES => {
                return Err(ApiError::bad_request(format_args!(
                    "`by` has at most {MAX_NAME_BYTES} bytes"
                )));
            }
            Some(name) => format!("{caller}, for {}", engine.redact(name)),
            None => caller.to_string(),
        };
        let is_allowed = matches!(&*self.decision.to_lowercase(), "approve" | "allow");
        let reply = Reply::new(is_allowed, scope, &by).note(&engine.redact(&self.reason));
        Ok(reply.until(ttl.map(|time| SystemTime::now() + time)))
    }
}

/// How long the answer holds: for what waits now, until the run ends, or written into the policy.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum ApprovalScope {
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
    check_channel(&approvals)?;
    let answered = tokio::task::spawn_blocking(move || {
        Ok::<_, ApiError>(approvals.answer(&id, &answer.reply(Scope::Once, &caller, &engine)?))
    });
    match answered.await.map_err(ApiError::internal)?? {
        Ok(_) => Ok(Json(ApprovalTaken { ok: true })),
        Err(why @ ReplyError::Unknown) => Err(ApiError::new(StatusCode::NOT_FOUND, why)),
        Err(why) => Err(ApiError::new(StatusCode::CONFLICT, why)),
    }
}

/// Opens or closes a host, and answers the questions about it.
#[utoipa::path(post, path = "/api/v1/grants", tag = "approvals", request_body = HostAnswer,
    responses((status = 200, description = "It is in force", body = ApprovalTaken)))]
async fn rule_on_host(
    State((approvals, engine)): State<(Approvals, Engine)>,
    caller: Caller,
    JsonBody(HostAnswer {
        host,
        client,
        answer,
    }): JsonBody<HostAnswer>,
) -> Result<Json<ApprovalTaken>, ApiError> {
    check_channel(&approvals)?;
    let ruled = tokio::task::spawn_blocking(move || {
        let reply = answer.reply(Scope::Run, &caller, &engine)?;
        let ruled = approvals.rule_on_host(&host, client.as_deref(), &reply);
        ruled.map_err(|error| ApiError::bad_request(format_args!("{error:#}")))
    });
    ruled.await.map_err(ApiError::internal)??;
    Ok(Json(ApprovalTaken { ok: true }))
}

fn check_channel(approvals: &Approvals) -> Result<(), ApiError> {
    let accepted = approvals.accepts(Channel::Admin);
    accepted.map_err(|why| ApiError::new(StatusCode::FORBIDDEN, why))
}
