//! Asking a person about a visit that an `ask` rule holds.

use egressd_approval::{Question, Topic};
use egressd_policy::{PendingPermit, Permit, Verdict};

use crate::openings::Standing;
use crate::rejection::Rejection;
use crate::visit::Visit;

pub(crate) async fn ask(visit: &Visit, held: PendingPermit) -> Result<Permit, Rejection> {
    let Some((desk, openings)) = &visit.caller.setup().approvals else {
        return Ok(Verdict::Ask(held).permit()?);
    };
    // The desk would let it pass unasked, for an answer that the policy has kept.
    if let Standing::Closed { denial, .. } = openings.standing(&visit.caller.name, visit.target())
        && visit.caller.setup().policy.approvals().grants(
            Topic::Network.as_str(),
            &held.subject(visit.request_text()),
            Some(&visit.caller.name),
        )
    {
        return Err(denial.into());
    }
    let answer = desk.ask(question(visit, &held)).await;
    match answer.is_allowed {
        true => Ok(held.approved()),
        false => Err(held.refused(&answer.reason).into()),
    }
}

fn question(visit: &Visit, held: &PendingPermit) -> Question {
    let subject = held.subject(visit.request_text());
    let named = subject.replacen(&*visit.target().host.as_text(), &visit.shown_host(), 1);
    let shown = visit.caller.redacted(&named);
    let question = Question::new(Topic::Network, &shown, held.rule())
        .client(&visit.caller.name)
        .command_id(visit.caller.setup().command_id.as_deref());
    match shown == subject {
        true => question.allow_entry(held.allow_entry()),
        false => question.exactly(subject.as_bytes()),
    }
}
