//! The results of a network decision: a denial, or the proof that lets the proxy go on.

use std::sync::Arc;

use crate::decision::{Denial, Remedy};
use crate::target::Target;

#[derive(Clone, Debug)]
#[must_use]
pub enum Verdict {
    Allow(Permit),
    Ask(PendingPermit),
    Deny(Denial),
}

impl Verdict {
    /// The permit or a denial, for a caller that cannot ask a person.
    pub fn permit(self) -> Result<Permit, Denial> {
        match self {
            Self::Allow(permit) => Ok(permit),
            Self::Ask(held) => Err(held.refused("it needs approval")),
            Self::Deny(denial) => Err(denial),
        }
    }
}

/// What may pass once a person has approved it.
#[derive(Clone, Debug)]
pub struct PendingPermit {
    pub(super) permit: Permit,
    pub(super) scope: ApprovalScope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ApprovalScope {
    Host,
    UnlistedHost,
    Request,
}

impl PendingPermit {
    pub fn rule(&self) -> &Arc<str> {
        &self.permit.rule
    }

    /// Whether the question is about one method and path, not about the host.
    fn is_about_request(&self) -> bool {
        self.scope == ApprovalScope::Request
    }

    /// What the person is asked about: `example.com:443`, or `DELETE example.com:443/items/7`.
    pub fn subject(&self, request: Option<(&str, &str)>) -> String {
        let target = &self.permit.target;
        match request.filter(|_| self.is_about_request()) {
            Some((method, path)) => format!("{method} {target}{path}"),
            None => target.to_string(),
        }
    }

    /// The allow entry that would make the question needless. An ask rule wins over any.
    pub fn allow_entry(&self) -> Option<String> {
        (self.scope == ApprovalScope::UnlistedHost).then(|| self.permit.target.allow_entry())
    }

    pub fn approved(self) -> Permit {
        self.permit
    }

    pub fn refused(self, reason: &str) -> Denial {
        Denial::deny(self.rule().to_string(), reason.to_owned())
            .lifted_by(|| Remedy::Approve(self.allow_entry()))
    }
}

/// Proof that the policy allows a target by name. Its addresses have yet to pass the guard.
#[derive(Clone, Debug)]
pub struct Permit {
    pub(super) target: Target,
    pub(super) rule: Arc<str>,
    pub(super) reason: AllowReason,
    /// What the rules other than those on refs call for.
    pub(super) inspection: Inspection,
    pub(super) has_ref_rules: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AllowReason {
    Listed,
    DefaultAllow,
    ReportMode,
    Approved,
    ByRequest,
}

/// Whether the policy wants to see inside a tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inspection {
    /// `passthrough`, or `inspect: none`.
    Never,
    /// `inspect: needed`, and no network rule needs it. A credential or an MCP rule may.
    IfNeeded,
    /// `inspect: auto`: as `all`, but a host port that was opened to a sandbox is left alone.
    Default,
    /// `inspect: all`: HTTP is inspected, and anything else is relayed.
    Wanted,
    /// Rules decide each request, so whatever is not HTTP is refused.
    Required,
}

impl Permit {
    /// The reason that is recorded for what a person has let pass.
    pub const APPROVED: &str = "a person approved it";

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The id of the rule that decided.
    pub fn rule(&self) -> &Arc<str> {
        &self.rule
    }

    pub fn reason(&self) -> &'static str {
        match self.reason {
            AllowReason::Listed => "an allow rule covers it",
            AllowReason::DefaultAllow => "no rule covers it, and the default is allow",
            AllowReason::ReportMode => "no allow rule covers it; report mode lets it pass",
            AllowReason::Approved => Self::APPROVED,
            AllowReason::ByRequest => "an ask rule covers some of its requests",
        }
    }

    /// Whether an allow rule covers it.
    pub fn is_listed(&self) -> bool {
        self.reason == AllowReason::Listed
    }

    /// True if only `mode: report` lets it pass.
    pub fn is_only_reported(&self) -> bool {
        self.reason == AllowReason::ReportMode
    }

    pub fn inspection(&self) -> Inspection {
        match self.has_ref_rules {
            true => Inspection::Required,
            false => self.inspection,
        }
    }

    /// Whether a push to this host must also pass [`push_rules`](super::Network::push_rules).
    pub fn has_ref_rules(&self) -> bool {
        self.has_ref_rules
    }
}
