//! The two limits on tokens: a sandbox's `limits.tokens`, and a client's `quotas.tokens`.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use egressd_policy::{Inspection, Permit};

use crate::clients::ClientContext;
use crate::flow::Flow;
use crate::quota::TOKENS_RULE;
use crate::rejection::{Cause, Rejection};

/// What a sandbox has used.
#[derive(Default)]
struct Spent(AtomicI64);

/// Learns what other replicas have charged.
pub(super) async fn refresh(context: &ClientContext) {
    if let Some(allowance) = &context.allowance {
        Box::pin(allowance.refresh_tokens()).await;
    }
}

/// Fails if nothing is left, apart from what the caller's `own` request has been charged.
pub(super) fn check(context: &ClientContext, own: u64) -> Result<(), Rejection> {
    if let Some(limit) = context.token_limit() {
        let spent = context.state.get::<Spent>().0.load(Relaxed);
        let spent = spent.max(0).cast_unsigned().saturating_sub(own);
        if spent >= limit {
            let reason = format_args!("this run has used {spent} of its {limit} model tokens");
            let denial = Rejection::denied(TOKENS_RULE, reason).remedy("raise limits.tokens");
            return Err(denial.with(|details| details.cause = Cause::OverBudget));
        }
    }
    (context.allowance.as_ref()).map_or(Ok(()), |allowance| allowance.check_tokens(own))
}

/// Below zero, `tokens` are given back.
pub(super) fn charge(context: &ClientContext, tokens: i64) {
    if tokens == 0 {
        return;
    }
    if context.token_limit().is_some() {
        context.state.get::<Spent>().0.fetch_add(tokens, Relaxed);
    }
    if let Some(allowance) = &context.allowance {
        allowance.charge_tokens(tokens);
    }
}

/// Refuses a tunnel to a model API whose tokens must be counted, if the policy says not to inspect it.
pub(crate) fn check_countable(flow: &Flow, permit: &Permit) -> Result<(), Rejection> {
    let is_unread = permit.inspection() == Inspection::Never && flow.request().is_none();
    if !is_unread || !flow.context.counts_tokens_at(flow.target()) {
        return Ok(());
    }
    let reason = "tokens are limited, and cannot be counted at a model API that is not inspected";
    let remedy = "take the host out of network.passthrough, or remove `inspect: none`";
    Err(Rejection::denied(TOKENS_RULE, reason).remedy(remedy))
}
