//! What a decision comes to.

use std::sync::Arc;

use crate::target::Target;

#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub enum Verdict {
    Allow(Permit),
    Deny(Denial),
}

impl Verdict {
    /// The permit, or why there is none.
    pub fn permit(self) -> Result<Permit, Denial> {
        match self {
            Self::Allow(permit) => Ok(permit),
            Self::Deny(denial) => Err(denial),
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
}

/// Whether the policy wants to see inside a tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inspection {
    /// `passthrough`, or `inspect: none`.
    Never,
    /// `inspect: auto`, and no rule needs it: it is up to the deployment.
    Optional,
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
        }
    }

    /// False if only `default: allow` or `mode: report` let it pass.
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
}
