//! How long an admitted visit may go on: until it is idle, or a new policy or a person forbids it.

use egressd_policy::Verdict as Decided;

use super::Visit;
use crate::caller::Caller;
use crate::generation::{Generation, UNKNOWN_CLIENT};
use crate::openings::Standing;
use crate::rejection::{Cause, Rejection};
use crate::{limits, tunnel};

impl Visit {
    /// Resolves when the visit has to end: it is idle, a new policy forbids it, or the site closes.
    pub(crate) async fn overstayed(&self) -> Rejection {
        tokio::time::sleep_until(self.started + limits::LONG_VISIT).await;
        self.note(|outcome| {
            if outcome.slot.is_some() && outcome.rejection.is_none() {
                self.record(outcome, Some("open"));
            }
        });
        self.reject(tokio::select! {
            () = self.progress.stalled() => Rejection::new(Cause::ResponseTimeout, "it was idle for too long"),
            denial = self.revoked() => denial,
        })
    }

    pub(crate) async fn revoked(&self) -> Rejection {
        let mut generations = self.route.peer.site.current.subscribe();
        loop {
            let current = generations.borrow_and_update().clone();
            if let Err(rejection) = current
                .ok_or_else(Rejection::closing)
                .and_then(|new| self.recheck(&new))
            {
                return rejection;
            }
            if generations.changed().await.is_err() {
                return Rejection::closing();
            }
        }
    }

    /// A host that was closed before the visit began has been approved again since.
    fn check_not_closed(&self) -> Result<(), Rejection> {
        let server_name = self.outcome.lock().server_name.clone();
        for target in [self.target()].into_iter().chain(server_name.as_deref()) {
            if let Standing::Closed { denial, since, .. } = self.caller.standing(target, false)
                && since > self.started.into_std()
            {
                return Err(denial.into());
            }
        }
        Ok(())
    }

    pub(super) fn recheck(&self, generation: &Generation) -> Result<(), Rejection> {
        self.check_not_closed()?;
        let is_same_policy = generation.common.number == self.caller.common.number;
        if is_same_policy && generation.common.site.restriction().is_none() {
            return Ok(());
        }
        let caller = generation.identify(&self.route.peer, &self.route.claim)?;
        if is_same_policy {
            return Ok(());
        }
        let lists_it = |caller: &Caller| {
            let clients = caller.setup().policy.clients();
            clients.named(&self.caller.name).is_some()
        };
        if lists_it(&self.caller) && !lists_it(caller) {
            return Err(Rejection::denied(UNKNOWN_CLIENT, "its client was removed"));
        }
        let is_approved = self.is_approved();
        let permit = match caller.decide(self.target(), self.request_text(), false) {
            Decided::Ask(held) if is_approved => held.approved(),
            decided => decided.permit()?,
        };
        let outcome = self.outcome.lock();
        if let Some(address) = outcome.address {
            caller
                .network()
                .clear(&permit, address.ip(), &caller.shared().machine.addresses())?;
        }
        if outcome.inspected != Some(false) {
            return Ok(());
        }
        for target in [self.target()]
            .into_iter()
            .chain(outcome.server_name.as_deref())
        {
            let depth_under = |caller: &Caller| -> Result<_, Rejection> {
                let permit = caller
                    .decide(target, None, is_approved && target == self.target())
                    .permit()?;
                tunnel::may_relay_unread(caller, &permit, false)?;
                Ok(tunnel::depth(caller, &permit, self.route.door))
            };
            if depth_under(caller)? > depth_under(&self.caller)? {
                return Err(Rejection::denied(
                    "proxy:inspect",
                    "the new policy inspects it, and it was opened unread",
                ));
            }
        }
        Ok(())
    }
}
