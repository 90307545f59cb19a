//! How long an admitted flow may go on: until it is idle, or a new policy or a person forbids it.

use std::sync::Arc;
use std::time::SystemTime;

use egressd_policy::Verdict as Decided;
use futures_util::future::OptionFuture;

use super::{Flow, depth, may_relay_unread};
use crate::clients::{ClientContext, Pass, Registry, UNKNOWN_CLIENT};
use crate::host_grants::Standing;
use crate::limits;
use crate::rejection::{Cause, Rejection};

impl Flow {
    /// Resolves when the flow has to end: it is idle, a new policy forbids it, or the instance closes.
    pub(crate) async fn must_end(&self) -> Rejection {
        tokio::time::sleep_until(self.started + limits::LONG_FLOW).await;
        self.note(|outcome| {
            if outcome.slot.is_some() && outcome.rejection.is_none() {
                self.record(outcome, Some("open"));
            }
        });
        self.reject(tokio::select! {
            () = self.progress.stalled() => self.idle(),
            denial = self.revoked() => denial,
        })
    }

    fn idle(&self) -> Rejection {
        let idle = Rejection::new(Cause::ResponseTimeout, "it was idle for too long");
        match self.request {
            Some(_) => idle.remedy("raise network.idle_timeout"),
            None => idle,
        }
    }

    pub(crate) async fn revoked(&self) -> Rejection {
        let mut registries = self.route.peer.instance.registry.subscribe();
        loop {
            let current = registries.borrow_and_update().clone();
            let checked = current.ok_or_else(Rejection::closing);
            let pass =
                match checked.and_then(|new| self.recheck(&new).and_then(|()| self.pass(&new))) {
                    Ok(pass) => pass,
                    Err(rejection) => return rejection,
                };
            let lapses_at = self.outcome.lock().lapses_at;
            // Boxed, so that only the flows that need it pay for its size.
            let own_end =
                (pass.is_some() || lapses_at.is_some()).then(|| Box::pin(own_end(pass, lapses_at)));
            tokio::select! {
                changed = registries.changed() => if changed.is_err() {
                    return Rejection::closing();
                },
                Some(()) = OptionFuture::from(own_end) => {}
            }
        }
    }

    /// The proof that a run-time client's flow rests on. Fails once that has ended.
    fn pass(&self, registry: &Registry) -> Result<Option<Arc<Pass>>, Rejection> {
        if self.context.role.is_none() || !self.context.setup().is_gateway {
            return Ok(None);
        }
        let pass = registry
            .pass(&self.route.claim)
            .filter(|it| it.is_of(&self.context));
        let ended =
            || Rejection::denied(UNKNOWN_CLIENT, "its client was removed, or its time is up");
        pass.map(Some).ok_or_else(ended)
    }

    /// Notes until when a person has opened the flow's host, if it is open only for a time.
    pub(crate) fn note_grant(&self) {
        let until = match self.context.standing(self.target(), true) {
            Standing::Open { until } => until,
            _ => None,
        };
        self.note(|outcome| outcome.lapses_at = until);
    }

    /// Takes back an approval whose time is up or that was revoked, and says whether there was one.
    fn has_lapsed(&self) -> bool {
        let lapses_at = self.outcome.lock().lapses_at;
        let has_lapsed = lapses_at.is_some_and(|end| end <= SystemTime::now())
            || self
                .context
                .setup()
                .approvals
                .as_ref()
                .is_some_and(|(_, grants)| {
                    grants.was_revoked(&self.context.name, self.target(), self.started.into_std())
                });
        if has_lapsed {
            self.note(|outcome| outcome.is_approved = false);
            self.note_grant();
        }
        has_lapsed
    }

    /// Fails if a person has closed the host since the flow began. An earlier closure does not count,
    /// because the flow was approved after it.
    fn check_not_closed(&self) -> Result<(), Rejection> {
        let address = self.outcome.lock().address;
        address.map_or(Ok(()), |it| self.context.check_address(it))?;
        let server_name = self.outcome.lock().server_name.clone();
        for target in [self.target()].into_iter().chain(server_name.as_deref()) {
            if let Standing::Closed { denial, since, .. } = self.context.standing(target, false)
                && since > self.started.into_std()
            {
                return Err(denial.into());
            }
        }
        Ok(())
    }

    pub(crate) fn recheck(&self, registry: &Registry) -> Result<(), Rejection> {
        self.check_not_closed()?;
        self.pass(registry)?;
        let is_same_policy =
            !self.has_lapsed() && registry.common.number == self.context.common.number;
        if is_same_policy && !registry.is_restricted() {
            return Ok(());
        }
        let context = &self.route.peer.identify(registry, &self.route.claim)?;
        if is_same_policy {
            return Ok(());
        }
        let lists_it = |context: &ClientContext| {
            let clients = context.setup().policy.clients();
            clients.named(&self.context.name).is_some()
        };
        if lists_it(&self.context) && !lists_it(context) {
            return Err(Rejection::denied(UNKNOWN_CLIENT, "its client was removed"));
        }
        let is_approved = self.is_approved();
        let permit = match context.decide(self.target(), self.request_text(), false) {
            Decided::Ask(held) if is_approved => held.approved(),
            decided => decided.permit()?,
        };
        let outcome = self.outcome.lock();
        if let Some(address) = outcome.address {
            context.network().clear(
                &permit,
                address.ip(),
                &context.shared().machine.addresses(),
            )?;
        }
        if outcome.inspected != Some(false) {
            return Ok(());
        }
        for target in [self.target()]
            .into_iter()
            .chain(outcome.server_name.as_deref())
        {
            let depth_under = |context: &ClientContext| -> Result<_, Rejection> {
                let permit = context
                    .decide(target, None, is_approved && target == self.target())
                    .permit()?;
                may_relay_unread(context, &permit, false)?;
                Ok(depth(context, &permit, self.route.via))
            };
            if depth_under(context)? > depth_under(&self.context)? {
                return Err(Rejection::denied(
                    "proxy:inspect",
                    "the new policy inspects it, and it was opened unread",
                ));
            }
        }
        Ok(())
    }
}

/// Resolves when the client's proof ends, or a timed approval does.
async fn own_end(pass: Option<Arc<Pass>>, lapses_at: Option<SystemTime>) {
    let left = lapses_at.map(|end| end.duration_since(SystemTime::now()).unwrap_or_default());
    tokio::select! {
        Some(()) = OptionFuture::from(pass.as_deref().map(Pass::ended)) => {}
        Some(()) = OptionFuture::from(left.map(tokio::time::sleep)) => {}
        else => {}
    }
}
