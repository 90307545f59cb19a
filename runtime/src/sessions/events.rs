//! Audit events in agentsh's shape.

use std::sync::Arc;

use egressd_audit::{Event, Kind, Value, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};
use utoipa::ToSchema;

use crate::events::destination;
use crate::units::exact_moment;

/// Of each sort, in the answer to a command. The rest are counted.
const MAX_LISTED: usize = 1000;

/// Something that happened, or was refused. A key that does not apply is left out.
#[derive(Clone, Serialize, ToSchema)]
pub(super) struct SessionEvent {
    id: String,
    #[schema(format = DateTime)]
    timestamp: String,
    #[serde(rename = "type")]
    pub(super) sort: String,
    /// The session, or the gateway's client.
    session_id: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) command_id: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) path: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) domain: String,
    /// `host:port`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    remote: String,
    /// The program of a command.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    filename: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) operation: String,
    /// The audit event's target, bytes and details.
    #[schema(value_type = Object)]
    pub(super) fields: Map<String, serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) policy: Option<EventPolicy>,
    #[serde(skip)]
    pub(super) kind: Kind,
    #[serde(skip)]
    pub(super) verdict: Verdict,
}

#[derive(Clone, Serialize, ToSchema)]
pub(super) struct EventPolicy {
    /// `allow`, `deny`, `approve` (a person is asked), or `audit` (it passed, perhaps masked).
    #[schema(value_type = String)]
    pub(super) decision: Decision,
    /// `allow` or `deny`; `approve` while the answer is open.
    #[schema(value_type = String)]
    effective_decision: Decision,
    pub(super) rule: String,
    pub(super) message: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Decision {
    Allow,
    Deny,
    Approve,
    Audit,
}

impl SessionEvent {
    pub(super) fn new(id: String, time: i64, event: &Event) -> Self {
        let mut fields = Map::new();
        let own = [
            ("target", event.target.into()),
            ("reason", event.reason.into()),
            ("bytes_sent", event.bytes_up.into()),
            ("bytes_received", event.bytes_down.into()),
            ("count", Some(event.count).filter(|&count| count > 1).into()),
        ];
        let own = own
            .iter()
            .filter(|(_, value)| !matches!(value, Value::Text("") | Value::Number(0)));
        for &(name, value) in own.chain(event.details) {
            if value != Value::Absent && name != "command_id" {
                fields.insert(
                    if name == "exit" { "exit_code" } else { name }.into(),
                    json!(value),
                );
            }
        }
        let (decision, effective_decision) = match event.verdict {
            Verdict::Allow => (Decision::Allow, Decision::Allow),
            Verdict::Deny => (Decision::Deny, Decision::Deny),
            Verdict::Ask => (Decision::Approve, Decision::Approve),
            _ => (Decision::Audit, Decision::Allow),
        };
        let has_host = !event.host.is_empty();
        Self {
            id,
            timestamp: exact_moment(time),
            sort: sort_of(event),
            session_id: event.client.into(),
            command_id: event.command_id().unwrap_or_default().into(),
            path: match event.kind {
                Kind::File => event.path().unwrap_or(event.target).into(),
                _ => String::new(),
            },
            domain: event.host.into(),
            remote: if has_host {
                destination(event)
            } else {
                String::new()
            },
            filename: event.program().unwrap_or_default().into(),
            operation: match event.kind {
                Kind::Command => "exec".into(),
                Kind::Network => "connect".into(),
                _ => event.operation().unwrap_or_default().into(),
            },
            fields,
            policy: (!event.rule.is_empty()).then(|| EventPolicy {
                decision,
                effective_decision,
                rule: event.rule.into(),
                message: event.reason.into(),
            }),
            kind: event.kind,
            verdict: event.verdict,
        }
    }

    pub(super) fn field(&self, name: &str) -> &str {
        self.fields
            .get(name)
            .and_then(|value| value.as_str())
            .unwrap_or_default()
    }

    /// The host, path or command line that it is about.
    pub(super) fn target(&self) -> &str {
        if self.remote.is_empty() {
            self.field("target")
        } else {
            &self.remote
        }
    }

    pub(super) fn rule(&self) -> Option<String> {
        self.policy.as_ref().map(|policy| policy.rule.clone())
    }

    pub(super) fn explanation(&self) -> String {
        format!("refused `{}`: {}", self.target(), self.field("reason"))
    }
}

fn sort_of(event: &Event) -> String {
    let is_of_a_command = !event.client.is_empty();
    let sort = match event.kind {
        Kind::Start if is_of_a_command => "command_started",
        Kind::End if is_of_a_command => "command_finished",
        Kind::Start => "run_started",
        Kind::End => "run_finished",
        Kind::Session if event.target == "kill" => "command_killed",
        Kind::Session => return format!("session_{}", event.target),
        Kind::Command => "command_policy",
        Kind::Network if event.is_closing() => "net_close",
        Kind::Network if event.target.is_empty() => "net_connect",
        Kind::Network => "net_http_request",
        Kind::File if event.rule == "trash" => match event.verdict {
            Verdict::Allow => "file_soft_deleted",
            _ => "file_delete",
        },
        Kind::File => match event.operation() {
            Some(operation) => return format!("file_{operation}"),
            _ => "file_write",
        },
        Kind::Approval if event.verdict == Verdict::Ask => "approval_requested",
        Kind::Approval => "approval_resolved",
        Kind::Dlp => "dlp_finding",
        other => other.as_str(),
    };
    sort.into()
}

/// A command's events, by sort. A blocked one is also listed under its own sort.
#[derive(Default)]
pub(super) struct Tallied {
    pub(super) files: Listed,
    pub(super) network: Listed,
    pub(super) blocked: Listed,
    pub(super) other: Listed,
    /// The last command, or output, that was refused.
    pub(super) refusal: Option<Arc<SessionEvent>>,
}

#[derive(Default)]
pub(super) struct Listed {
    pub(super) events: Vec<Arc<SessionEvent>>,
    pub(super) count: usize,
}

impl Tallied {
    pub(super) fn add(&mut self, event: Arc<SessionEvent>) {
        let is_denied = event.verdict == Verdict::Deny && event.policy.is_some();
        // What the person refused has an event of its own.
        if is_denied && event.kind != Kind::Approval {
            self.blocked.add(event.clone());
            if event.kind == Kind::Command || (event.kind == Kind::Dlp && event.domain.is_empty()) {
                self.refusal = Some(event.clone());
            }
        }
        match event.kind {
            Kind::File => self.files.add(event),
            Kind::Network => self.network.add(event),
            _ => self.other.add(event),
        }
    }
}

impl Listed {
    fn add(&mut self, event: Arc<SessionEvent>) {
        self.count += 1;
        if self.events.len() < MAX_LISTED {
            self.events.push(event);
        }
    }
}
