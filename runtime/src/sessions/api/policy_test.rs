//! What the policy would decide, with nothing done or recorded.

use std::path::Path;

use anyhow::Result;
use axum::Json;
use axum::extract::State;
use egressd_policy::{Action, Decision, FileOperation, Target};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{All, aside};
use crate::admin::{ApiError, JsonBody, Problem};
use crate::explain::{Explainer, parse_target};
use crate::sessions::workspace::Workspace;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PolicyQuestion {
    /// Whose workspace is meant. With none, the first root stands in.
    session_id: Option<String>,
    #[schema(
        example = "net_connect",
        pattern = "^((file_)?(read|open|stat|list|readlink|access|write|create|mkdir|chmod|chown|rename|link|symlink|mknod|delete|rmdir)|connect|net_[a-z_]+|exec|command)$"
    )]
    operation: String,
    /// A path; a host, `host:port` or URL; or a command line.
    #[schema(min_length = 1, example = "example.com:443")]
    path: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct PolicyAnswer {
    /// `allow`, `deny`, or `approve` if a person would be asked.
    decision: &'static str,
    /// The same.
    policy_decision: &'static str,
    rule: String,
    reason: String,
}

enum Operation {
    File(FileOperation),
    Connect,
    Run,
}

impl Operation {
    fn parse(name: &str) -> Option<Self> {
        let is_word = |rest: &str| {
            !rest.is_empty() && rest.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'))
        };
        Some(match (name, name.strip_prefix("file_").unwrap_or(name)) {
            (_, "read" | "open" | "stat" | "readlink" | "access") => {
                Self::File(FileOperation::Read)
            }
            (_, "list") => Self::File(FileOperation::List),
            (_, "write") => Self::File(FileOperation::Write),
            (_, "create" | "mkdir" | "link" | "symlink" | "mknod") => {
                Self::File(FileOperation::Create)
            }
            (_, "chmod" | "chown") => Self::File(FileOperation::Attributes),
            (_, "rename") => Self::File(FileOperation::Rename),
            (_, "delete" | "rmdir") => Self::File(FileOperation::Delete),
            ("exec" | "command", _) => Self::Run,
            _ if name == "connect" || name.strip_prefix("net_").is_some_and(is_word) => {
                Self::Connect
            }
            _ => return None,
        })
    }
}

/// Asks the policy about a file, a host or a command. What cannot be judged is denied, with the reason.
#[utoipa::path(post, path = "/api/v1/policy/test", tag = "sessions", request_body = PolicyQuestion,
    responses(
        (status = 200, description = "The decision", body = PolicyAnswer),
        (status = 404, description = "There is no such session", body = Problem),
    ))]
pub(super) async fn test_policy(
    State(all): All,
    JsonBody(question): JsonBody<PolicyQuestion>,
) -> Result<Json<PolicyAnswer>, ApiError> {
    let operation = Operation::parse(&question.operation).ok_or_else(|| {
        ApiError::bad_request(
            "`operation` is connect, exec, or a file's, such as read, write or delete",
        )
    })?;
    if question.path.is_empty() {
        return Err(ApiError::bad_request("`path` is required"));
    }
    let id = question.session_id.filter(|id| !id.is_empty());
    let session = id.map(|id| all.find(&id)).transpose()?;
    aside(move || {
        let terms = session
            .as_ref()
            .map(|it| it.terms.clone())
            .unwrap_or_default();
        let (profile, asked) = (all.generation().profile(&terms), &question.path);
        let (workspace, folder) = match &session {
            Some(session) => (session.workspace.clone(), session.folder()),
            None => Workspace::find(".", &all.flags.roots, false)
                .map(|root| (root.clone(), root.path))?,
        };
        let judge = || {
            let policy = &profile
                .as_ref()
                .map_err(|why| anyhow::anyhow!("{why}"))?
                .policy;
            let layout = || all.foresee_layout(policy, &workspace, &terms);
            let explainer = Explainer::new(policy, None)?;
            anyhow::Ok(match operation {
                Operation::File(operation) => {
                    let path = match Path::new(asked).starts_with("~") {
                        true => asked.into(),
                        false => workspace.real(&folder, asked),
                    };
                    explainer.file(&layout()?, &path, operation)?.0
                }
                Operation::Connect => {
                    let (target, path) = parse_target(asked.trim())?;
                    let is_its_own = |entry: &String| {
                        let port = Some(target.port).filter(|port| [80, 443].contains(port));
                        Target::parse(entry, port).is_ok_and(|own| own == target)
                    };
                    match explainer.network(&target, "GET", path) {
                        decision
                            if decision.is_allowed() || !terms.allow.iter().any(is_its_own) =>
                        {
                            decision
                        }
                        _ if policy
                            .network()
                            .decide_approved(&target, None)
                            .permit()
                            .is_ok() =>
                        {
                            Decision::new(
                                Action::Allow,
                                "session",
                                "the session was opened with this host",
                            )
                        }
                        decision => decision,
                    }
                }
                Operation::Run => explainer.command(&layout()?, &folder, asked)?.0,
            })
        };
        let judged = judge().unwrap_or_else(|why| Decision::deny("invalid", format!("{why:#}")));
        let decision = match judged.action {
            Action::Ask => "approve",
            action => action.as_str(),
        };
        Ok(Json(PolicyAnswer {
            decision,
            policy_decision: decision,
            rule: judged.rule.into(),
            reason: all.redacted(&judged.reason),
        }))
    })
    .await
}
