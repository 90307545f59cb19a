//! The first stage, which all listeners share: it identifies the client, charges its quota, and asks
//! the policy and perhaps a person.

mod asking;

use std::sync::Arc;

use egressd_policy::{PendingPermit, Permit, Verdict as Decided};

use crate::clients::{ClientContext, UNKNOWN_CLIENT, Unverified};
use crate::flow::{Admitted, Flow, RequestLine, Route};
use crate::inspection;
use crate::instance::Stage;
use crate::rejection::{Cause, Rejection};
use crate::usage;

impl Route {
    /// Decides, before any DNS query. `spelling` is the host as the client wrote it.
    pub(crate) async fn admit(
        self,
        spelling: &str,
        request: Option<RequestLine>,
    ) -> Result<Admitted, Rejection> {
        let registry = self.peer.instance.registry()?;
        let slot = self.peer.instance.shared.recorder.reserve().await?;
        let identified = match self.peer.identify(&registry, &self.claim) {
            // Boxed, so that the rare wait does not enlarge every connection's future.
            Err(stranger) if registry.has_roles() => Box::pin(self.look_up(stranger)).await,
            identified => identified,
        };
        let (context, stranger) = match identified {
            Ok(context) => (context, None),
            Err(stranger) => (registry.anyone.clone(), Some(stranger)),
        };
        let flow = Flow::new(context, self, spelling, request, slot);
        let decided = match stranger {
            None => flow.decide(spelling).await,
            Some(stranger) => Err(stranger),
        };
        let permit = decided.map_err(|denial| flow.reject(denial))?;
        Ok(Admitted { flow, permit })
    }

    /// The caller may have been added a moment ago at another replica, or have an issuer's token.
    async fn look_up(&self, stranger: Rejection) -> Result<Arc<ClientContext>, Rejection> {
        let instance = &self.peer.instance;
        let Some(lookup) = instance.directory.lookup() else {
            return Err(stranger);
        };
        let (cause, reason) = match lookup(self.claim.clone()).await {
            Ok(()) => return self.peer.identify(&*instance.registry()?, &self.claim),
            Err(Unverified::Refused(reason)) => (stranger.cause, reason),
            Err(Unverified::Unavailable(reason)) => (Cause::Overloaded, reason),
        };
        Err(Rejection::denied(UNKNOWN_CLIENT, reason).with(|details| details.cause = cause))
    }
}

impl Flow {
    async fn decide(self: &Arc<Self>, spelling: &str) -> Result<Permit, Rejection> {
        let is_everyone = self.context.setup().is_gateway && self.context.name.is_empty();
        (self.route.peer.holder()).assign(self.context.state.get(), is_everyone)?;
        // The quota comes first, so that a flood of denials counts against it too.
        let quota_permit = match &self.context.allowance {
            Some(allowance) => Some(allowance.admit((!self.route.is_tunnelled).into()).await?),
            None => None,
        };
        let verdict =
            self.context
                .decide(self.target(), self.request_text(), self.route.is_approved);
        if self.has_secret_in_host() && !matches!(verdict, Decided::Deny(_)) {
            inspection::host_name(self, spelling)?;
        }
        if matches!(&verdict, Decided::Allow(permit) if permit.reason() == Permit::APPROVED) {
            self.note_grant();
        }
        let permit = match verdict {
            // Boxed, so that the rare wait does not enlarge every connection's future.
            Decided::Ask(held) => Box::pin(self.wait_for_approval(held)).await?,
            decided => decided.permit()?,
        };
        usage::check_countable(self, &permit)?;
        self.allow(&permit, quota_permit);
        Ok(permit)
    }

    async fn wait_for_approval(&self, held: PendingPermit) -> Result<Permit, Rejection> {
        let instance = &self.route.peer.instance;
        let permit = tokio::select! {
            answered = self.route.peer.hold(asking::ask(self, held)) => answered?,
            () = instance.reaches(Stage::Closed) => return Err(Rejection::closing()),
        };
        self.route.peer.ensure_waiting()?;
        self.note(|outcome| outcome.is_approved = true);
        // The policy may have changed while the question waited.
        self.recheck(&*instance.registry()?)?;
        Ok(permit)
    }
}
