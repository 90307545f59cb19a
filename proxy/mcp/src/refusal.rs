//! Why a message goes no further, and how its sender is told.

use std::fmt::Display;

use egressd_policy::{Decision, Denial, Remedy};
use serde_json::json;

use crate::json::Fault;
use crate::{Id, Message, limits};

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
/// From the range that JSON-RPC leaves to implementations, and that MCP does not use.
const DENIED: i32 = -32010;

/// A denial as a JSON-RPC error. It quotes nothing of the message that has not been redacted.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub denial: Box<Denial>,
    code: i32,
}

impl From<Decision<'_>> for Refusal {
    fn from(denial: Decision) -> Self {
        Self {
            denial: denial.into_owned().into(),
            code: DENIED,
        }
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Content(text) => Self::unreadable(text),
            Fault::Syntax(text) => Self {
                code: PARSE_ERROR,
                ..Self::unreadable(text)
            },
        }
    }
}

impl Refusal {
    pub fn new(rule: impl Display, reason: impl Display) -> Self {
        Denial::deny(rule.to_string(), reason.to_string()).into()
    }

    pub fn remedy(mut self, advice: Option<String>) -> Self {
        self.denial.remedy = advice.map(Remedy::other);
        self
    }

    /// `fault` completes "the message …".
    pub fn unreadable(fault: &str) -> Self {
        Self {
            code: INVALID_REQUEST,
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
        let Decision { rule, reason, .. } = &*self.denial;
        let mut text = format!("egressd {what}: {reason}.\nRule: {rule}");
        if let Some(remedy) = &self.denial.remedy {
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
            "data": {"rule": self.denial.rule},
        });
        let id = id.map_or("null", Id::as_str);
        format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
    }
}

/// A call that starts a task is answered with that task instead.
pub(crate) fn answers_with_content(message: &Message) -> bool {
    message.is_call() && message.param("task").is_none()
}
