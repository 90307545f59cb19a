//! What the policy says of anything: a connection, a command, a file operation or a tool call.

use std::borrow::Cow;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::parse::FromYaml;

/// From the most open to the most closed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, FromYaml, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    Ask,
    #[default]
    Deny,
}

impl Action {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

/// What a decision, and a question about it, is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Network,
    Command,
    File,
    Tool,
}

impl Topic {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::Command => "command",
            Self::File => "file",
            Self::Tool => "tool",
        }
    }
}

/// It borrows its text from the policy where it can, so that allowing allocates nothing. The text
/// of a denial may quote a name that the sandbox chose.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Decision<'p> {
    pub action: Action,
    /// The id of the rule that decided.
    pub rule: Cow<'p, str>,
    pub reason: Cow<'p, str>,
    pub remedy: Option<Remedy>,
}

/// A decision to deny, which outlives its policy.
pub type Denial = Decision<'static>;

impl<'p> Decision<'p> {
    pub fn new(
        action: Action,
        rule: impl Into<Cow<'p, str>>,
        reason: impl Into<Cow<'p, str>>,
    ) -> Self {
        Self {
            action,
            rule: rule.into(),
            reason: reason.into(),
            remedy: None,
        }
    }

    pub fn deny(rule: impl Into<Cow<'p, str>>, reason: impl Into<Cow<'p, str>>) -> Self {
        Self::new(Action::Deny, rule, reason)
    }

    /// Adds the remedy, if this is a denial.
    pub fn lifted_by(mut self, remedy: impl FnOnce() -> Remedy) -> Self {
        self.remedy = (self.action == Action::Deny).then(remedy);
        self
    }

    /// What a question comes to once it is answered. The rule stays the one that asked.
    pub fn answered(self, action: Action, reason: impl Into<Cow<'p, str>>) -> Self {
        Self::new(action, self.rule, reason)
    }

    pub fn is_allowed(&self) -> bool {
        self.action == Action::Allow
    }

    pub fn into_owned(self) -> Decision<'static> {
        Decision {
            remedy: self.remedy,
            ..Decision::new(
                self.action,
                self.rule.into_owned(),
                self.reason.into_owned(),
            )
        }
    }
}

/// What would lift a denial. An entry is a host as `--allow` takes it, or a command's name or path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// No allow rule covers this entry.
    AllowHost(String),
    /// The allow rule for this entry does not cover the method and path.
    AllowRequest(String),
    /// A deny rule with this pattern covers the host.
    NarrowDenyRule(String),
    /// The address guard holds it back. Allowing the entry, if there is one, lifts that too.
    LiftGuard {
        how: String,
        entry: Option<String>,
    },
    /// It needs a person's approval, or else the entry allowed, if there is one.
    Approve(Option<String>),
    AllowCommand(String),
    PermitCommand(String),
    /// Advice on which no code acts. It completes "ask your operator to …".
    Other(Cow<'static, str>),
}

impl Remedy {
    pub fn other(advice: impl Into<Cow<'static, str>>) -> Self {
        Self::Other(advice.into())
    }

    /// The value of an `--allow` flag that would lift the denial, if one can.
    pub fn allow_entry(&self) -> Option<&str> {
        match self {
            Self::AllowHost(entry) | Self::AllowRequest(entry) => Some(entry),
            Self::LiftGuard { entry, .. } | Self::Approve(entry) => entry.as_deref(),
            _ => None,
        }
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllowHost(entry) => {
                write!(f, "add {entry} to network.allow, or pass --allow {entry}")
            }
            Self::AllowRequest(entry) => {
                write!(f, "add the method and path to the allow rule for {entry}")
            }
            Self::NarrowDenyRule(hosts) => write!(f, "remove or narrow the deny rule for {hosts}"),
            Self::LiftGuard { how, .. } => f.write_str(how),
            Self::Approve(_) => f.write_str("approve it while it waits (`egressd approve list`)"),
            Self::AllowCommand(entry) => write!(f, "to allow it, add {entry} to commands.allow"),
            Self::PermitCommand(entry) => write!(f, "to allow it, add {entry} to commands.permit"),
            Self::Other(advice) => f.write_str(advice),
        }
    }
}
