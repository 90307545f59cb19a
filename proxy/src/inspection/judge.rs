//! Decides what happens to each secret that is found, and records it.

use std::sync::Arc;

use egressd_audit::{Event, Kind, Verdict};
use egressd_dlp::{Finding, Fingerprint, Mask};
use egressd_payload::{Judge, Placement, Ruling, Setting, Unreadable};
use egressd_policy::Exemption;

use super::excuses::{Excuse, Excuses};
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
    recorded: Vec<Fingerprint>,
    /// The denials that the flow has not been told of yet.
    denials: Vec<Rejection>,
    excuses: Excuses,
}

impl SecretJudge {
    pub(super) fn of_request(flow: &Arc<Flow>) -> Self {
        Self {
            flow: flow.clone(),
            response_action: None,
            is_signed: false,
            reads_on: false,
            recorded: Vec::new(),
            denials: Vec::new(),
            excuses: Excuses::default(),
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
            // The DLP engine itself applies the exemptions that name no host.
            (None, _)
                if (self.flow.context.policy.dlp().exempt.iter())
                    .any(|it| it.hosts.is_some() && self.exempts(it, finding)) =>
            {
                Action::Pass
            }
            (None, action) => action.unwrap_or_else(|| request_action(&self.flow)),
        }
    }

    fn exempts(&self, exemption: &Exemption, finding: &Finding) -> bool {
        let is_its_rule = |id: &str| {
            id == finding.rule().id() || finding.format().is_some_and(|format| format.id() == id)
        };
        let path = self.flow.request_text().map(|(_, path)| path);
        exemption.holds_at(self.flow.target(), path)
            && (exemption.rule.as_ref()).is_none_or(|rule| is_its_rule(rule.as_str()))
            && (exemption.fingerprint.as_ref())
                .is_none_or(|text| text.as_str().parse() == Ok(finding.fingerprint()))
    }

    /// Whether a finding that would be blocked passes after all.
    fn is_excused(
        &mut self,
        finding: &Finding,
        source: &[u8],
        placement: Option<&Placement>,
        place: &str,
    ) -> bool {
        let excuse = (self.response_action.is_none())
            .then(|| self.excuses.find(finding, source, placement, &self.flow))
            .flatten();
        if excuse == Some(Excuse::Sample) {
            self.record(finding, Action::Report, place);
        }
        excuse.is_some() || self.is_newly_exempt(finding)
    }

    /// Whether the user has exempted it since the policy was read.
    fn is_newly_exempt(&self, finding: &Finding) -> bool {
        let lookup = self.flow.context.setup().dlp_lookup.as_ref();
        let lookup = lookup.filter(|_| CredentialMatch::of(finding).is_none());
        lookup.is_some_and(|lookup| {
            (lookup.new_exemptions(finding.fingerprint()).iter())
                .any(|it| self.exempts(it, finding))
        })
    }

    /// Rules on a secret in a place that cannot be rewritten.
    pub(super) fn fixed(
        &mut self,
        finding: &Finding,
        source: &[u8],
        place: &str,
    ) -> Result<(), Rejection> {
        self.note_fixed(finding, source, place);
        self.conclude()
    }

    /// The same for one of several secrets, which [`Self::conclude`] then refuses together. True if it is
    /// blocked.
    pub(super) fn note_fixed(&mut self, finding: &Finding, source: &[u8], place: &str) -> bool {
        match self.action(finding) {
            action @ (Action::Pass | Action::Report) => self.record(finding, action, place),
            _ if self.is_excused(finding, source, None, place) => {}
            _ => {
                self.note_blocked(finding, place);
                return true;
            }
        }
        false
    }

    pub(super) fn block(&mut self, finding: &Finding, place: &str) -> Rejection {
        let denial = self.note_blocked(finding, place);
        self.conclude().err().unwrap_or(denial)
    }

    /// Ends the flow if a secret was blocked. Its own event reports the first, and the others get one each.
    pub(super) fn conclude(&mut self) -> Result<(), Rejection> {
        let denials = std::mem::take(&mut self.denials);
        let mut outcome = Ok(());
        for denial in &denials {
            let denial = match denial.kind {
                Kind::Dlp => denial.clone().remedy(self.remedy(&denials)),
                _ => denial.clone(),
            };
            let first = self.flow.reject(denial.clone());
            if first.fingerprint != denial.fingerprint {
                self.flow.record_further_denial(&denial);
            }
            outcome = Err(first);
        }
        outcome
    }

    /// The one command that lifts all of `denials` that an exemption can.
    fn remedy(&self, denials: &[Rejection]) -> String {
        let lookup = self.flow.context.setup().dlp_lookup.as_ref();
        let command = lookup.and_then(|lookup| lookup.exempt_command());
        let command = (denials.iter().filter(|denial| denial.kind == Kind::Dlp))
            .filter_map(|denial| denial.fingerprint.as_deref())
            .fold(command.unwrap_or("egressd exempt".into()), |text, next| {
                text + " " + next
            });
        format!("run `{command}` outside the sandbox, if that is no secret or belongs there")
    }

    fn note_blocked(&mut self, finding: &Finding, place: &str) -> Rejection {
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
                Rejection::denied(
                    format!("dlp:{id}"),
                    format_args!("{message} {place} holds {what}"),
                )
                .with(|details| details.kind = Kind::Dlp)
            }
        };
        let denial = denial.with(|details| details.fingerprint = Some(fingerprint.to_string()));
        let is_listed = (self.denials.iter()).any(|it| it.fingerprint == denial.fingerprint);
        if !is_listed && self.denials.len() < limits::RECORDED_FINDINGS {
            self.denials.push(denial.clone());
        }
        denial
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
            if self.is_excused(finding, source, Some(placement), &place) {
                return Ruling::Pass;
            }
            if self.reads_on {
                self.note_blocked(finding, &place);
                return Ruling::Pass;
            }
            self.block(finding, &place);
            Ruling::Block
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
