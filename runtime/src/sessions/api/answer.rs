//! What a client is told of a command that has ended.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use egressd_audit::{Kind, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::exec::ExecRequest;
use crate::admin::Problem;
use crate::sessions::command::{Command, Ending, Trouble};
use crate::sessions::events::{Listed, SessionEvent, Tallied};
use crate::sessions::output::MAX_PAGE_BYTES;
use crate::units::exact_moment;

/// Of the blocked events, in a summary.
const MAX_SUMMED_UP: usize = 25;
const MAX_SUGGESTIONS: usize = 8;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum IncludeEvents {
    #[default]
    All,
    Summary,
    Blocked,
    None,
}

/// A denial by the policy, or by the admin side itself.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[allow(dead_code, reason = "it is only described")]
pub(super) enum Refusal {
    Denied(Box<ExecResponse>),
    Foreign(Problem),
}

#[derive(Serialize, ToSchema)]
pub(super) struct ExecResponse {
    command_id: String,
    session_id: String,
    #[schema(format = DateTime)]
    timestamp: String,
    request: ExecRequest,
    result: ExecResult,
    events: ExecEvents,
    #[serde(skip_serializing_if = "Option::is_none")]
    resources: Option<ExecResources>,
    guidance: ExecGuidance,
    #[serde(skip)]
    is_denied: bool,
}

#[derive(Serialize, ToSchema)]
struct ExecResult {
    /// As `egressd run` would exit.
    exit_code: u8,
    stdout: String,
    stderr: String,
    stdout_truncated: bool,
    stderr_truncated: bool,
    stdout_total_bytes: u64,
    stderr_total_bytes: u64,
    duration_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ExecError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pagination: Option<Pagination>,
}

#[derive(Serialize, ToSchema)]
struct ExecError {
    code: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy_rule: Option<String>,
    suggestions: Vec<Suggestion>,
}

#[derive(Serialize, ToSchema)]
struct Pagination {
    current_offset: usize,
    current_limit: usize,
    has_more: bool,
    /// The request for the next page.
    next_command: String,
}

#[derive(Serialize, ToSchema)]
struct ExecEvents {
    file_operations: Vec<SessionEvent>,
    network_operations: Vec<SessionEvent>,
    blocked_operations: Vec<SessionEvent>,
    other: Vec<SessionEvent>,
    file_operations_count: usize,
    network_operations_count: usize,
    blocked_operations_count: usize,
    other_count: usize,
    /// Whether any that is counted is not listed.
    truncated: bool,
}

#[derive(Serialize, ToSchema)]
struct ExecResources {
    cpu_user_ms: u64,
    cpu_system_ms: u64,
    /// Of the largest single process.
    memory_peak_kb: u64,
}

#[derive(Serialize, ToSchema)]
struct ExecGuidance {
    /// `blocked` if anything was refused, else `ok` or `failed`.
    status: &'static str,
    blocked: bool,
    retryable: bool,
    reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy_rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked_operation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked_target: Option<String>,
    suggestions: Vec<Suggestion>,
}

#[derive(Clone, PartialEq, Serialize, ToSchema)]
struct Suggestion {
    action: &'static str,
    /// Always empty: the remedy is the operator's.
    command: &'static str,
    reason: String,
}

impl ExecResponse {
    pub(super) fn new(session_id: String, request: ExecRequest, command: &Command) -> Self {
        let (events, progress) = (command.take_events(), command.progress.borrow());
        let ending = progress.ending.clone().unwrap_or_default();
        let (error, guidance) = judge(&ending, &events);
        let [out, err] = &progress.output;
        let [(stdout, out_end), (stderr, err_end)] =
            [out, err].map(|output| output.page(0, MAX_PAGE_BYTES, false));
        let unread = [
            ("stdout", out_end < out.kept()),
            ("stderr", err_end < err.kept()),
        ];
        let pagination = unread.iter().find(|(_, has_more)| *has_more).map(|(stream, _)| Pagination {
            current_offset: 0,
            current_limit: MAX_PAGE_BYTES,
            has_more: true,
            next_command: format!(
                "GET /api/v1/sessions/{session_id}/output/{}?stream={stream}&offset={MAX_PAGE_BYTES}&limit={MAX_PAGE_BYTES}",
                command.id
            ),
        });
        Self {
            command_id: command.id.clone(),
            session_id,
            timestamp: exact_moment(command.began_at),
            events: ExecEvents::new(events, request.include_events.unwrap_or_default()),
            request,
            result: ExecResult {
                exit_code: ending.exit,
                stdout,
                stderr,
                stdout_truncated: out.total() > out_end as u64,
                stderr_truncated: err.total() > err_end as u64,
                stdout_total_bytes: out.total(),
                stderr_total_bytes: err.total(),
                duration_ms: ending.took.as_millis() as u64,
                error,
                pagination,
            },
            resources: ending.usage.map(|usage| ExecResources {
                cpu_user_ms: usage.user.as_millis() as u64,
                cpu_system_ms: usage.system.as_millis() as u64,
                memory_peak_kb: usage.peak_kib,
            }),
            guidance,
            is_denied: matches!(ending.trouble, Some((Trouble::Denied, _))),
        }
    }
}

impl IntoResponse for ExecResponse {
    fn into_response(self) -> Response {
        let status = if self.is_denied {
            StatusCode::FORBIDDEN
        } else {
            StatusCode::OK
        };
        (status, Json(self)).into_response()
    }
}

/// The data of a stream's last event.
pub(super) fn done(command: &Command) -> Value {
    let (events, progress) = (command.take_events(), command.progress.borrow());
    let ending = progress.ending.clone().unwrap_or_default();
    let (error, guidance) = judge(&ending, &events);
    json!({
        "command_id": command.id,
        "exit_code": ending.exit,
        "duration_ms": ending.took.as_millis() as u64,
        "stdout_truncated": progress.output[0].is_truncated(),
        "stderr_truncated": progress.output[1].is_truncated(),
        "error": error,
        "guidance": guidance,
    })
}

fn judge(ending: &Ending, events: &Tallied) -> (Option<ExecError>, ExecGuidance) {
    let trouble = ending.trouble.as_ref().map(|(trouble, _)| *trouble);
    let refusal = events
        .refusal
        .as_ref()
        .filter(|_| trouble == Some(Trouble::Denied));
    let blocked = refusal.or(events.blocked.events.first());
    let mut suggestions = Vec::new();
    for event in &events.blocked.events {
        let (action, reason) = ("adjust_policy", event.field("remedy").to_owned());
        let suggestion = Suggestion {
            action,
            command: "",
            reason,
        };
        if !suggestion.reason.is_empty()
            && suggestions.len() < MAX_SUGGESTIONS
            && !suggestions.contains(&suggestion)
        {
            suggestions.push(suggestion);
        }
    }
    let error = ending.trouble.clone().map(|(trouble, message)| ExecError {
        code: match trouble {
            Trouble::Denied => "E_POLICY_DENIED",
            Trouble::TimedOut => "E_COMMAND_TIMEOUT",
            Trouble::Killed => "E_COMMAND_KILLED",
            Trouble::Limit => "E_RESOURCE_LIMIT",
            Trouble::NotFound => "E_COMMAND_NOT_FOUND",
            Trouble::NotExecutable => "E_COMMAND_FAILED",
            Trouble::NoFolder => "E_INVALID_WORKING_DIR",
            Trouble::NoSandbox => "E_SANDBOX_FAILED",
        },
        message,
        policy_rule: refusal.and_then(|event| event.rule()),
        suggestions: refusal.map(|_| suggestions.clone()).unwrap_or_default(),
    });
    let (status, reason) = match (blocked, &error) {
        (Some(event), _) => ("blocked", event.explanation()),
        (None, Some(error)) => ("failed", error.message.clone()),
        (None, None) if ending.exit == 0 => ("ok", String::new()),
        (None, None) => ("failed", format!("it exited with status {}", ending.exit)),
    };
    let is_answer =
        |event: &Arc<SessionEvent>| event.kind == Kind::Approval && event.verdict != Verdict::Ask;
    let was_asked = events.other.events.iter().any(is_answer);
    let operation = |event: &Arc<SessionEvent>| {
        if event.operation.is_empty() {
            event.sort.clone()
        } else {
            event.operation.clone()
        }
    };
    let guidance = ExecGuidance {
        status,
        blocked: blocked.is_some(),
        retryable: trouble == Some(Trouble::TimedOut) || (blocked.is_some() && was_asked),
        reason,
        policy_rule: blocked.and_then(|event| event.rule()),
        blocked_operation: blocked.map(operation),
        blocked_target: blocked.map(|event| event.target().into()),
        suggestions,
    };
    (error, guidance)
}

impl ExecEvents {
    fn new(events: Tallied, include: IncludeEvents) -> Self {
        let (most_blocked, most_others) = match include {
            IncludeEvents::All => (usize::MAX, usize::MAX),
            IncludeEvents::Blocked => (usize::MAX, 0),
            IncludeEvents::Summary => (MAX_SUMMED_UP, 0),
            IncludeEvents::None => (0, 0),
        };
        let mut truncated = false;
        let mut list = |listed: &Listed, most: usize| {
            truncated |= listed.count > listed.events.len().min(most);
            listed
                .events
                .iter()
                .take(most)
                .map(|event| (**event).clone())
                .collect()
        };
        Self {
            file_operations: list(&events.files, most_others),
            network_operations: list(&events.network, most_others),
            blocked_operations: list(&events.blocked, most_blocked),
            other: list(&events.other, most_others),
            file_operations_count: events.files.count,
            network_operations_count: events.network.count,
            blocked_operations_count: events.blocked.count,
            other_count: events.other.count,
            truncated,
        }
    }
}
