//! What a decision comes to.

use std::sync::Arc;

use crate::target::Target;

#[derive(Clone, Debug)]
#[must_use]
pub enum Verdict {
    Allow(Permit),
    Ask(Held),
    Deny(Denial),
}

impl Verdict {
    /// The permit, or why there is none where nobody is asked.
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
pub struct Held {
    pub(super) permit: Permit,
    pub(super) extent: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Extent {
    Host,
    UnlistedHost,
    Request,
}

impl Held {
    pub fn rule(&self) -> &Arc<str> {
        &self.permit.rule
    }

    /// Whether the question is about one method and path, not about the host.
    fn is_about_request(&self) -> bool {
        self.extent == Extent::Request
    }

    /// What the person is asked about: `example.com:443`, or `DELETE example.com:443/items/7`.
    pub fn subject(&self, request: Option<(&str, &str)>) -> String {
        let target = &self.permit.target;
        match request.filter(|_| self.is_about_request()) {
            Some((method, path)) => format!("{method} {target}{path}"),
            None => target.to_string(),
        }
    }

    /// The allow entry that would make the question needless. None can outweigh an ask rule.
    pub fn allow_entry(&self) -> Option<String> {
        (self.extent == Extent::UnlistedHost).then(|| self.permit.target.allow_entry())
    }

    pub fn approved(self) -> Permit {
        self.permit
    }

    pub fn refused(self, reason: &str) -> Denial {
        Denial {
            refusal: Refusal::NotApproved,
            reason: reason.into(),
            remedy: "approve it while it waits (`egressd approve list`)".into(),
            allow_entry: self.allow_entry(),
            rule: self.permit.rule,
        }
    }
}

/// Proof that the policy allows a target by name. Its addresses have yet to pass the guard.
#[derive(Clone, Debug)]
pub struct Permit {
    pub(super) target: Target,
    pub(super) rule: Arc<str>,
    pub(super) grounds: Grounds,
    pub(super) inspection: Inspection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Grounds {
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
    /// Rules judge each request, so whatever is not HTTP is refused.
    Required,
}

impl Permit {
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The id of the rule that decided.
    pub fn rule(&self) -> &Arc<str> {
        &self.rule
    }

    pub fn reason(&self) -> &'static str {
        match self.grounds {
            Grounds::Listed => "an allow rule covers it",
            Grounds::DefaultAllow => "no rule covers it, and the default is allow",
            Grounds::ReportMode => "no allow rule covers it; report mode lets it pass",
            Grounds::Approved => "a person approved it",
            Grounds::ByRequest => "an ask rule covers some of its requests",
        }
    }

    /// Whether an allow rule covers it.
    pub fn is_listed(&self) -> bool {
        self.grounds == Grounds::Listed
    }

    /// True if only `mode: report` lets it pass.
    pub fn is_only_reported(&self) -> bool {
        self.grounds == Grounds::ReportMode
    }

    pub fn inspection(&self) -> Inspection {
        self.inspection
    }
}

/// Why the policy refuses something, and what would change that.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Denial {
    pub refusal: Refusal,
    /// The id of the rule that decided.
    pub rule: Arc<str>,
    pub reason: String,
    /// What to ask the operator for.
    pub remedy: String,
    /// The value of an `--allow` flag that would lift the denial, if one can.
    pub allow_entry: Option<String>,
}

/// The kind of a denial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// No allow rule covers it.
    Unlisted,
    /// A deny rule covers it.
    DenyRule,
    /// The address guard holds it back.
    Guarded,
    /// It needs a person's approval, and has none.
    NotApproved,
}
