//! Decides what happens to each secret that is found, and records it.

use std::sync::Arc;

use egressd_audit::{Event, Kind, Verdict};
use egressd_dlp::{Finding, Fingerprint, Mask};
use egressd_payload::{Judge, Placement, Ruling, Setting, Unreadable};

use super::vault::Vault;
use super::{belonging, request_action};
use crate::flow::Flow;
use crate::held_credential::CredentialMatch;
use crate::limits;
use crate::rejection::Rejection;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Pass,
    Report,
    Redact,
    Tokenize,
    Block,
}

/// Rules on the secrets of one message.
pub(super) struct SecretJudge {
    flow: Arc<Flow>,
    /// None for a request, whose action is looked up at its first secret.
    response_action: Option<Action>,
    /// A signature covers the body, so a rewrite would only make the origin refuse it.
    pub(super) is_signed: bool,
    /// The whole message is in memory, so the scan continues past a blocked secret to record the others.
    pub(super) reads_on: bool,
    /// The denial for the first blocked secret.
    pub(super) denial: Option<Rejection>,
    recorded: Vec<Fingerprint>,
}

impl SecretJudge {
    pub(super) fn of_request(flow: &Arc<Flow>) -> Self {
        Self {
            flow: flow.clone(),
            response_action: None,
            is_signed: false,
            reads_on: false,
            denial: None,
            recorded: Vec::new(),
        }
    }

    pub(super) fn of_response(flow: &Arc<Flow>, action: Action) -> Self {
        Self {
            response_action: Some(action),
            ..Self::of_request(flow)
        }
    }

    /// What the policy wants done with `finding`, wherever it stands.
    pub(super) fn action(&self, finding: &Finding) -> Action {
        match (CredentialMatch::of(finding), self.response_action) {
            (Some(CredentialMatch::Value(_)), Some(_)) => Action::Redact,
            (Some(CredentialMatch::Placeholder(_)), Some(_)) => Action::Pass,
            // An agent that prints its environment must not lose its conversation for that.
            (Some(_), None) if request_action(&self.flow) == Action::Tokenize => Action::Tokenize,
            (Some(_), None) => Action::Block,
            (None, _) if self.is_exempt(finding) => Action::Pass,
            (None, action) => action.unwrap_or_else(|| request_action(&self.flow)),
        }
    }

    /// Checks the exemptions that name hosts. The DLP engine applies the others itself.
    fn is_exempt(&self, finding: &Finding) -> bool {
        let is_its_rule = |id: &str| {
            id == finding.rule().id() || finding.format().is_some_and(|format| format.id() == id)
        };
        self.flow
            .context
            .policy
            .dlp()
            .exempt
            .iter()
            .any(|exemption| {
                exemption
                    .hosts
                    .as_ref()
                    .is_some_and(|hosts| hosts.contains(self.flow.target()))
                    && exemption
                        .rule
                        .as_ref()
                        .is_none_or(|rule| is_its_rule(rule.as_str()))
                    && exemption
                        .fingerprint
                        .as_ref()
                        .is_none_or(|text| text.as_str().parse() == Ok(finding.fingerprint()))
            })
    }

    /// Rules on a secret in a place that cannot be rewritten.
    pub(super) fn fixed(&mut self, finding: &Finding, place: &str) -> Result<(), Rejection> {
        match self.action(finding) {
            action @ (Action::Pass | Action::Report) => {
                self.record(finding, action, place);
                Ok(())
            }
            _ => Err(self.block(finding, place)),
        }
    }

    /// Ends the flow, whose own event then reports its first secret. Later secrets get an event each.
    pub(super) fn block(&mut self, finding: &Finding, place: &str) -> Rejection {
        let (id, fingerprint) = (finding.rule().id(), finding.fingerprint());
        self.count(finding, "block");
        let message = if self.response_action.is_some() {
            "the response's"
        } else {
            "its"
        };
        let denial = match (CredentialMatch::of(finding), finding.known_name()) {
            (Some(CredentialMatch::Placeholder(name) | CredentialMatch::Value(name)), _) => {
                let reason = format!(
                    "{message} {place} holds the credential {name}, which is only for authenticating to its own hosts over HTTPS"
                );
                Rejection::denied("credential:misplaced", reason)
                    .remedy(format_args!(
                        "add this host, header or query parameter to the credential {name}"
                    ))
                    .with(|details| details.kind = Kind::Credential)
            }
            (None, name) => {
                let what = name.map_or_else(
                    || format!("a secret ({id})"),
                    |name| format!("the value of {name}"),
                );
                Rejection::denied(format!("dlp:{id}"), format_args!("{message} {place} holds {what}"))
                    .remedy(format_args!("add {{fingerprint: \"{fingerprint}\"}} to dlp.exempt, if it is no secret or belongs there"))
                    .with(|details| details.kind = Kind::Dlp)
            }
        };
        let denial = denial.with(|details| details.fingerprint = Some(fingerprint.to_string()));
        let first = self.flow.reject(denial.clone());
        if first.fingerprint != denial.fingerprint && self.is_new(finding) {
            self.flow.record_further_denial(&denial);
        }
        self.denial.insert(first).clone()
    }

    /// Whether a secret is still to get its event.
    fn is_new(&mut self, finding: &Finding) -> bool {
        let is_new = self.recorded.len() < limits::RECORDED_FINDINGS
            && !self.recorded.contains(&finding.fingerprint());
        self.recorded.extend(is_new.then(|| finding.fingerprint()));
        is_new
    }

    pub(super) fn record(&mut self, finding: &Finding, action: Action, place: &str) {
        let verdict = match action {
            Action::Report => Verdict::Report,
            Action::Redact => Verdict::Redact,
            Action::Tokenize => Verdict::Tokenize,
            Action::Pass | Action::Block => return,
        };
        self.count(finding, verdict.as_str());
        if !self.is_new(finding) {
            return;
        }
        let (host, fingerprint) = (self.flow.shown_host(), finding.fingerprint().to_string());
        let target = format!(
            "{} {place}",
            if self.response_action.is_some() {
                "response"
            } else {
                "request"
            }
        );
        let details = [
            ("fingerprint", fingerprint.as_str().into()),
            ("name", finding.known_name().into()),
        ];
        let event = Event::new(Kind::Dlp, verdict)
            .host(&host, self.flow.target().port)
            .target(&target);
        self.flow.context.record(
            None,
            event.rule(finding.rule().id()).details(&details),
            None,
        );
    }

    fn count(&self, finding: &Finding, action: &str) {
        self.flow
            .context
            .shared()
            .metrics
            .findings
            .with_label_values(&[finding.rule().id(), action])
            .inc();
    }

    fn replacement(
        &self,
        finding: &Finding,
        source: &[u8],
        placement: &Placement,
        action: Action,
    ) -> Option<Vec<u8>> {
        if action == Action::Tokenize {
            let vault = Vault::of(&self.flow).filter(|_| placement.can_resize())?;
            return Some(vault.placeholder(finding.rule().id(), &placement.original(source)));
        }
        let mut label = Vec::new();
        Mask::Label.write(finding, source, &mut label);
        Some(label)
    }
}

impl Judge for SecretJudge {
    fn judge(&mut self, finding: &Finding, source: &[u8], placement: &Placement) -> Ruling {
        let is_request = self.response_action.is_none();
        if is_request
            && placement.setting() == Setting::Text
            && belonging::fits_body(finding, source, &self.flow)
        {
            return Ruling::Pass;
        }
        let action = match (self.action(finding), placement.setting()) {
            // The model wrote it, and any change would break the conversation for good.
            (Action::Tokenize, Setting::Signed) => Action::Report,
            (action, _) => action,
        };
        let place = if placement.location().is_empty() {
            "body".to_owned()
        } else {
            format!("body ({})", placement.location())
        };
        let ruling = match action {
            Action::Pass | Action::Report => Some(Ruling::Pass),
            Action::Redact | Action::Tokenize if placement.can_rewrite() && !self.is_signed => self
                .replacement(finding, source, placement, action)
                .map(Ruling::Replace),
            _ => None,
        };
        if ruling.is_some() {
            self.record(finding, action, &place);
        }
        ruling.unwrap_or_else(|| {
            self.block(finding, &place);
            if self.reads_on {
                Ruling::Pass
            } else {
                Ruling::Block
            }
        })
    }

    /// Where nothing would be refused anyway, what cannot be read is only recorded.
    fn tolerates(&mut self, what: &Unreadable) -> bool {
        let flow = &self.flow;
        let must_scrub = self.response_action.is_some()
            && flow.context.credentials_for(flow.target()).next().is_some();
        let action = self.response_action.unwrap_or_else(|| request_action(flow));
        if action == Action::Report && !must_scrub {
            let (host, reason) = (flow.shown_host(), what.to_string());
            let event = Event::new(Kind::Dlp, Verdict::Report).host(&host, flow.target().port);
            flow.context
                .record(None, event.rule("dlp:unreadable").reason(&reason), None);
        }
        matches!(action, Action::Report | Action::Pass) && !must_scrub
    }
}
