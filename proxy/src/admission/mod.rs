//! The first stage, which all listeners share: it identifies the client, charges its quota, and asks
//! the policy and perhaps a person.

mod asking;

use std::sync::Arc;

use egressd_policy::{PendingPermit, Permit, Verdict as Decided};

use crate::flow::{Admitted, Flow, RequestLine, Route};
use crate::inspection;
use crate::instance::Stage;
use crate::rejection::Rejection;

impl Route {
    /// Decides, before any DNS query. `spelling` is the host as the client wrote it.
    pub(crate) async fn admit(
        self,
        spelling: &str,
        request: Option<RequestLine>,
    ) -> Result<Admitted, Rejection> {
        let registry = self.peer.instance.registry()?;
        let slot = self.peer.instance.shared.recorder.reserve().await?;
        let identified = self.peer.identify(&registry, &self.claim);
        let context = identified
            .as_ref()
            .map_or(&registry.anyone, |context| context)
            .clone();
        let flow = Flow::new(context, self, spelling, request, slot);
        let decided = match identified {
            Ok(_) => flow.decide(spelling).await,
            Err(stranger) => Err(stranger),
        };
        let permit = decided.map_err(|denial| flow.reject(denial))?;
        Ok(Admitted { flow, permit })
    }
}

impl Flow {
    async fn decide(self: &Arc<Self>, spelling: &str) -> Result<Permit, Rejection> {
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
        let permit = match verdict {
            // Boxed, so that the rare wait does not enlarge every connection's future.
            Decided::Ask(held) => Box::pin(self.wait_for_approval(held)).await?,
            decided => decided.permit()?,
        };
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
