//! DLP and credentials for HTTP: what may be in a request and its response, and what is changed.

mod belonging;
mod bodies;
mod body_logins;
mod credentials;
mod head;
mod judge;
mod labels;
mod ranges;
mod responses;
mod stream;
mod untyped;
mod vault;

use std::sync::Arc;

use egressd_policy::{DlpAction, RequestAction};

pub(crate) use belonging::Registries;
pub use credentials::HeldCredential;
pub(crate) use stream::{copy_scanned, scans_streams};
pub(crate) use vault::{Vault, Vaults};

use self::judge::{Action, Examiner};
use crate::rejection::Rejection;
use crate::visit::Visit;

/// The screening of one exchange.
pub(crate) struct Screen<'v> {
    visit: &'v Arc<Visit>,
    /// Whether the origin's certificate will have been verified.
    is_tls: bool,
    /// The credentials that belong at this host.
    credentials: Vec<&'v Arc<HeldCredential>>,
}

impl<'v> Screen<'v> {
    pub(crate) fn new(visit: &'v Arc<Visit>, is_tls: bool) -> Self {
        Self {
            visit,
            is_tls,
            credentials: visit.caller.credentials_for(visit.target()).collect(),
        }
    }

    /// With `dlp.requests: off`, requests are still scanned for held credentials and their placeholders.
    pub(crate) fn scans_requests(&self) -> bool {
        self.visit.caller.policy.dlp().requests != RequestAction::Off
            || self.visit.caller.holds_credentials()
    }

    /// Whether this host has a credential, and clients may bring no other.
    fn is_exclusive(&self) -> bool {
        let allows_others = |held: &&Arc<HeldCredential>| held.rule.allow_others;
        !self.credentials.is_empty() && !self.credentials.iter().any(allows_others)
    }

    fn response_action(&self) -> Action {
        match self.visit.caller.policy.dlp().responses {
            DlpAction::Block => Action::Block,
            DlpAction::Redact => Action::Redact,
            DlpAction::Report => Action::Report,
            DlpAction::Off => Action::Pass,
        }
    }
}

fn request_action(visit: &Visit) -> Action {
    let dlp = visit.caller.policy.dlp();
    match dlp.requests {
        RequestAction::Auto if dlp.is_model_api(visit.target()) => Action::Tokenize,
        RequestAction::Auto | RequestAction::Block => Action::Block,
        RequestAction::Tokenize => Action::Tokenize,
        RequestAction::Redact => Action::Redact,
        RequestAction::Report => Action::Report,
        RequestAction::Off => Action::Pass,
    }
}

/// Judges the secrets in a host's name, which a DNS query would carry out.
pub(crate) fn host_name(visit: &Arc<Visit>, spelling: &str) -> Result<(), Rejection> {
    let mut examiner = Examiner::of_request(visit);
    let findings = visit.caller.engine.scan(spelling.as_bytes());
    findings
        .iter()
        .try_for_each(|finding| examiner.fixed(finding, "host name"))
}
