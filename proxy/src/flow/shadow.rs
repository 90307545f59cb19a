//! Decides each flow again by a candidate policy, and records where that would differ. Approvals, stops
//! and quotas are left out on both sides, so that only the two policies are compared.

use std::borrow::Cow;
use std::net::SocketAddr;

use egressd_audit::{Event, Kind, Verdict};
use egressd_policy::{Action, Policy, Verdict as Decided};

use super::Flow;
use crate::clients::UNKNOWN_CLIENT;

impl Flow {
    /// `address` is the one that was dialled.
    pub(super) fn compare_with(&self, candidate: &Policy, address: Option<SocketAddr>) {
        let context = &self.context;
        let clients = candidate.clients();
        let rules = match &context.role {
            _ if !clients.is_present() => Some(candidate),
            Some(role) => candidate.roles().named(role).map(|it| &**it.policy()),
            None => (clients.named(&context.name))
                .or_else(|| clients.named("default"))
                .map(|it| &**it.policy()),
        };
        let (live, _) = self.judge_by(
            Some(&context.policy),
            context.setup().policy.as_ref(),
            address,
        );
        let (shadow, rule) = self.judge_by(rules, candidate, address);
        if live == shadow {
            return;
        }
        let [live, shadow] = [live, shadow].map(Action::as_str);
        let differences = &context.shared().metrics.clients.shadow_differences;
        differences.with_label_values(&[live, shadow]).inc();
        let (host, request) = (self.shown_host(), self.shown_request());
        let reason = format!("the candidate policy would say {shadow}, not {live}");
        let details = [("live", live.into()), ("candidate", shadow.into())];
        let event = Event::new(Kind::Policy, Verdict::Report).host(&host, self.target().port);
        let event = event.target(&request).rule(&rule).reason(&reason);
        context.record(None, event.details(&details), None);
    }

    /// `rules` are those that `whole` has for the flow's client, if it has any.
    fn judge_by(
        &self,
        rules: Option<&Policy>,
        whole: &Policy,
        address: Option<SocketAddr>,
    ) -> (Action, Cow<'static, str>) {
        let Some(network) = rules.map(Policy::network) else {
            return (Action::Deny, UNKNOWN_CLIENT.into());
        };
        let (context, target, request) = (&self.context, self.target(), self.request_text());
        let role = context
            .role
            .as_deref()
            .and_then(|it| whole.roles().named(it));
        let is_extra = context.extra_hosts.contains(target)
            && role.is_some_and(|role| role.permit_host(&target.to_string()).is_ok());
        let decided = match request {
            _ if is_extra => network.decide_approved(target, request),
            Some((method, path)) => network.decide_request(target, method, path),
            None => network.decide(target),
        };
        let cleared = |permit| match address {
            Some(address) => {
                let own = context.shared().machine.addresses();
                network.clear(permit, address.ip(), &own).map(drop)
            }
            None => Ok(()),
        };
        match &decided {
            Decided::Allow(permit) => match cleared(permit) {
                Ok(()) => (Action::Allow, permit.rule().to_string().into()),
                Err(denial) => (Action::Deny, denial.rule),
            },
            Decided::Ask(held) => (Action::Ask, held.rule().to_string().into()),
            Decided::Deny(denial) => (Action::Deny, denial.rule.clone()),
        }
    }
}
