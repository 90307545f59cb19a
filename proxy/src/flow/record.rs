//! A flow's audit events. The last is written when the flow is dropped, so every ending is recorded.

use std::borrow::Cow;

use egressd_audit::{Event, Kind, Verdict};

use super::{Flow, Outcome, Via};
use crate::clients::{Caller, UNKNOWN_CLIENT};
use crate::peer::Peer;
use crate::rejection::Rejection;

impl Flow {
    /// Writes the flow's only event now. This is for a tunnel whose requests record themselves.
    pub(crate) fn settle(&self) {
        self.note(|outcome| {
            self.record_end(outcome);
            outcome.is_settled = true;
        });
    }

    /// Records a further reason for refusing the flow. The first reason is in the flow's own event.
    pub(crate) fn record_further_denial(&self, denial: &Rejection) {
        let (host, request) = (self.shown_host(), self.shown_request());
        let details = [
            ("fingerprint", denial.fingerprint.as_deref().into()),
            ("remedy", denial.remedy.as_deref().into()),
        ];
        let event = Event::new(denial.kind, Verdict::Deny).host(&host, self.target().port);
        let event = (event.target(&request).reason(&denial.reason))
            .rule(denial.rule.as_deref().unwrap_or_default());
        (self.context).record(None, event.details(&details), Some(denial));
    }

    /// The method and path, with secrets masked.
    pub(crate) fn shown_request(&self) -> String {
        let request = self
            .request_text()
            .map(|(method, path)| [method, path].join(" "));
        let request = request.unwrap_or_default();
        match self.context.redacted(&request) {
            Cow::Borrowed(_) => request,
            Cow::Owned(masked) => masked,
        }
    }

    fn record_end(&self, outcome: &mut Outcome) {
        if outcome.rejection.is_none() {
            outcome.rejection = self.route.peer.holder().eviction();
        }
        let is_denied = outcome
            .rejection
            .as_ref()
            .is_some_and(|rejection| rejection.rule.is_some());
        if !outcome.is_settled || is_denied {
            self.record(outcome, outcome.slot.is_none().then_some("close"));
        }
    }

    pub(super) fn record(&self, outcome: &mut Outcome, phase: Option<&str>) {
        let rejection = outcome.rejection.as_ref();
        let denial = rejection.and_then(|denial| Some((denial.rule.as_deref()?, denial)));
        let (kind, verdict, rule, reason) = match (denial, &outcome.allowed_by) {
            (Some((rule, denial)), _) => (denial.kind, Verdict::Deny, rule, denial.reason.as_str()),
            (None, Some((rule, reason, verdict))) => (Kind::Network, *verdict, &**rule, *reason),
            // The client left before there was a decision.
            (None, None) => return,
        };
        let failure = rejection.filter(|_| denial.is_none());
        let metrics = &self.context.shared().metrics;
        if outcome.slot.is_some() || denial.is_some() {
            metrics.count_decision(verdict);
            (self.context.counters.iter()).for_each(|own| own.count_decision(verdict));
        }
        if let Some(candidate) = &self.context.setup().candidate
            && outcome.slot.is_some()
            && rule != UNKNOWN_CLIENT
        {
            self.compare_with(candidate, outcome.address);
        }
        if let Some(failure) = failure {
            metrics
                .errors
                .with_label_values(&[failure.cause.in_http().1])
                .inc();
        }
        let request = self.shown_request();
        let [up, down] = if phase == Some("open") {
            [0, 0]
        } else {
            self.progress.totals()
        };
        let server_name = outcome
            .server_name
            .as_ref()
            .map(|named| named.host.as_text());
        // The advice could reveal a masked host.
        let advice = denial.filter(|_| self.masked_host.is_none());
        let details = [
            ("door", self.route.via.as_str().into()),
            ("phase", phase.into()),
            ("address", outcome.address.into()),
            ("status", outcome.status.into()),
            ("inspected", outcome.inspected.into()),
            (
                "error",
                failure.map(|failure| failure.reason.as_str()).into(),
            ),
            ("server_name", server_name.as_deref().into()),
            (
                "fingerprint",
                rejection.and_then(|why| why.fingerprint.as_deref()).into(),
            ),
            (
                "remedy",
                advice.and_then(|(_, why)| why.remedy.as_deref()).into(),
            ),
            (
                "allow_entry",
                advice
                    .and_then(|(_, why)| why.allow_entry.as_deref())
                    .into(),
            ),
        ];
        let with_usage = outcome.usage.as_deref().map(|usage| {
            let tokens = usage.tokens;
            let more = [
                ("model", usage.model.as_deref().into()),
                ("input_tokens", tokens.input.into()),
                ("cached_tokens", tokens.cached.into()),
                ("output_tokens", tokens.output.into()),
                ("estimated", tokens.is_estimated.then_some(true).into()),
            ];
            [&details[..], &more].concat()
        });
        let host = self.shown_host();
        let event = Event::new(kind, verdict)
            .host(&host, self.target().port)
            .target(&request);
        let event = event
            .rule(rule)
            .reason(reason)
            .bytes(up, down)
            .details(with_usage.as_deref().unwrap_or(&details));
        self.context.record(outcome.slot.take(), event, rejection);
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        let mut outcome = std::mem::take(self.outcome.get_mut());
        self.record_end(&mut outcome);
    }
}

/// Records that a client named no valid host, which leaves the policy nothing to decide on.
pub(crate) fn refuse_host(peer: &Peer, via: Via, why: impl std::fmt::Display) -> Rejection {
    let rejection = Rejection::bad_request(format_args!("its host is not valid: {why}"));
    if let Ok(registry) = peer.instance.registry() {
        peer.instance.shared.metrics.count_decision(Verdict::Deny);
        let details = [("door", via.as_str().into())];
        let event = Event::new(Kind::Network, Verdict::Deny)
            .rule("proxy:invalid-host")
            .reason(&rejection.reason);
        let caller = Caller::new(registry.anyone.clone(), peer.claim.source);
        caller.record(None, event.details(&details), None);
    }
    rejection
}
