//! Why a message goes no further, and how its sender is told.

use std::fmt::Display;

use serde_json::json;

use crate::{Id, Message, limits};

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
/// From the range that JSON-RPC leaves to implementations, and that MCP does not use.
const DENIED: i32 = -32010;

/// It quotes nothing of the message that has not been redacted.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub rule: String,
    pub reason: String,
    /// What to ask the operator for.
    pub remedy: Option<String>,
    code: i32,
}

impl Refusal {
    pub fn new(rule: impl Display, reason: impl Display) -> Self {
        Self {
            rule: rule.to_string(),
            reason: reason.to_string(),
            remedy: None,
            code: DENIED,
        }
    }

    pub fn remedy(self, remedy: Option<String>) -> Self {
        Self { remedy, ..self }
    }

    /// `fault` completes "the message …".
    pub fn unreadable(fault: &str) -> Self {
        let is_syntax = matches!(fault, "is not valid JSON" | "is not UTF-8");
        Self {
            code: if is_syntax {
                PARSE_ERROR
            } else {
                INVALID_REQUEST
            },
            ..Self::new("mcp:unreadable", format_args!("the message {fault}"))
        }
    }

    pub fn too_large() -> Self {
        let most = limits::MESSAGE_BYTES >> 20;
        Self::new(
            "mcp:too-large",
            format_args!("the message is larger than {most} MiB"),
        )
    }

    fn text(&self, what: &str) -> String {
        let mut text = format!("egressd {what}: {}.\nRule: {}", self.reason, self.rule);
        if let Some(remedy) = &self.remedy {
            text += &format!("\nIf you need this, ask your operator to {remedy}");
        }
        text
    }

    /// The answer to a refused request. A notification gets none.
    pub fn answer(&self, message: &Message) -> Option<String> {
        let id = message.request_id()?;
        Some(match answers_with_content(message) {
            true => self.tool_error(id, "denied this call"),
            false => self.error(Some(id), "denied this request"),
        })
    }

    /// Clients show a failed tool's result to the model, which they may not do with an error.
    pub(crate) fn tool_error(&self, id: &Id, what: &str) -> String {
        let result = json!({
            "content": [{"type": "text", "text": self.text(what)}],
            "isError": true,
            "resultType": "complete",
        });
        format!(
            r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#,
            id.as_str()
        )
    }

    /// A JSON-RPC error. `what` completes "egressd …".
    pub fn error(&self, id: Option<&Id>, what: &str) -> String {
        let error = json!({
            "code": self.code,
            "message": self.text(what),
            "data": {"rule": self.rule},
        });
        let id = id.map_or("null", Id::as_str);
        format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
    }
}

/// A call that starts a task is answered with that task instead.
pub(crate) fn answers_with_content(message: &Message) -> bool {
    message.is_call() && message.param("task").is_none()
}
