//! DLP for HTTP: what may be in a request and its response, and what is changed.

mod belonging;
mod bodies;
mod excuses;
mod head;
mod judge;
mod labels;
mod lookup;
mod parties;
mod ranges;
mod received;
mod responses;
mod stream;
mod untyped;
mod vault;

use std::sync::Arc;

use egressd_dlp::Finding;
use egressd_policy::{DlpAction, RequestAction};

pub use lookup::DlpLookup;
pub(crate) use ranges::RangePlan;
pub(crate) use stream::copy_scanned;

use self::judge::{Action, SecretJudge};
use crate::flow::Flow;
use crate::rejection::Rejection;

/// The inspection of one exchange.
pub(crate) struct Inspector<'v> {
    flow: &'v Arc<Flow>,
    /// Whether a credential belongs at this host.
    has_credential: bool,
}

impl<'v> Inspector<'v> {
    pub(crate) fn new(flow: &'v Arc<Flow>, has_credential: bool) -> Self {
        Self {
            flow,
            has_credential,
        }
    }

    /// Whether it may come to matter what this host has sent.
    fn keeps_responses(&self) -> bool {
        self.flow.context.scans_requests()
            && matches!(request_action(self.flow), Action::Block | Action::Redact)
    }

    fn response_action(&self) -> Action {
        match self.flow.context.policy.dlp().responses {
            DlpAction::Block => Action::Block,
            DlpAction::Redact => Action::Redact,
            DlpAction::Report => Action::Report,
            DlpAction::Off => Action::Pass,
        }
    }
}

fn request_action(flow: &Flow) -> Action {
    let dlp = flow.context.policy.dlp();
    match dlp.requests {
        RequestAction::Auto if dlp.is_model_api(flow.target()) => Action::Tokenize,
        RequestAction::Auto | RequestAction::Block => Action::Block,
        RequestAction::Tokenize => Action::Tokenize,
        RequestAction::Redact => Action::Redact,
        RequestAction::Report => Action::Report,
        RequestAction::Off => Action::Pass,
    }
}

/// The bytes of a finding in the text that was scanned.
fn text_of<'t>(finding: &Finding, scanned: &'t [u8]) -> &'t [u8] {
    &scanned[finding.range().start as usize..finding.range().end as usize]
}

/// Judges the secrets in a host's name, which a DNS query would carry out.
pub(crate) fn host_name(flow: &Arc<Flow>, spelling: &str) -> Result<(), Rejection> {
    let mut judge = SecretJudge::of_request(flow);
    let findings = flow.context.engine.scan(spelling.as_bytes());
    findings.iter().try_for_each(|finding| {
        judge.fixed(finding, text_of(finding, spelling.as_bytes()), "host name")
    })
}
