//! Asking a person about a flow that an `ask` rule holds.

use std::sync::Arc;

use egressd_approval::{Question, Topic};
use egressd_policy::{PendingPermit, Permit, Verdict};

use crate::flow::Flow;
use crate::host_grants::Standing;
use crate::rejection::Rejection;

pub(super) async fn ask(flow: &Flow, held: PendingPermit) -> Result<Permit, Rejection> {
    let Some((queue, host_grants)) = &flow.context.setup().approvals else {
        return Ok(Verdict::Ask(held).permit()?);
    };
    // A person has closed this host. The queue would still let it pass without asking, because the policy
    // holds an earlier answer for always.
    if let Standing::Closed { denial, .. } = host_grants.standing(&flow.context.name, flow.target())
        && flow.context.setup().policy.approvals().grants(
            Topic::Network,
            &held.subject(flow.request_text()),
            Some(&flow.context.name),
        )
    {
        return Err(denial.into());
    }
    // It is dropped with this future, which is how a client inside TLS gives up.
    let waiter = Arc::new(flow.route.peer.clone());
    let watched = Arc::downgrade(&waiter);
    let is_there = move || {
        watched
            .upgrade()
            .is_some_and(|peer| peer.ensure_waiting().is_ok())
    };
    let question = question(flow, &held).of_request(&flow.shown_request(), is_there);
    let answer = queue.ask(question).await;
    flow.note(|outcome| outcome.lapses_at = answer.until);
    match answer.is_allowed {
        true => Ok(held.approved()),
        false => Err(held.refused(&answer.reason).into()),
    }
}

fn question(flow: &Flow, held: &PendingPermit) -> Question {
    let subject = held.subject(flow.request_text());
    let named = subject.replacen(&*flow.target().host.as_text(), &flow.shown_host(), 1);
    let shown = flow.context.redacted(&named);
    let question = Question::new(Topic::Network, &shown, held.rule())
        .client(&flow.context.name)
        .command_id((flow.context.setup().command_id)().as_deref());
    match shown == subject {
        true => question.allow_entry(held.allow_entry()),
        false => question.exactly(subject.as_bytes()),
    }
}
