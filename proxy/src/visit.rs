//! The one decision path. A [`Visit`] is a tunnel or request that the policy has allowed; nothing
//! can be dialled without one, and it records itself however it ends.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;

use egressd_audit::{Event, Kind, Slot, Verdict};
use egressd_policy::{Network, Permit, Target};
use http::Method;
use http::uri::PathAndQuery;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::caller::Caller;
use crate::limits;
use crate::progress::{Direction, Progress};
use crate::rejection::{Cause, Rejection};
use crate::stream::Peer;

/// What a client asks for.
pub(crate) struct Wish {
    pub(crate) peer: Arc<Peer>,
    /// The name of the door, as events give it.
    pub(crate) door: &'static str,
    pub(crate) target: Target,
    /// None for a tunnel.
    pub(crate) request: Option<(Method, PathAndQuery)>,
}

pub(crate) struct Visit {
    pub(crate) caller: Arc<Caller>,
    pub(crate) wish: Wish,
    pub(crate) started: Instant,
    pub(crate) progress: Progress,
    /// The host as it may be shown, if its name holds a secret.
    masked_host: Option<Box<str>>,
    outcome: Mutex<Outcome>,
}

/// A visit and its permit.
#[derive(Clone)]
pub(crate) struct Admitted {
    pub(crate) visit: Arc<Visit>,
    pub(crate) permit: Permit,
}

/// What the visit's event will say.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) address: Option<SocketAddr>,
    pub(crate) status: Option<u16>,
    pub(crate) inspected: Option<bool>,
    allowed_by: Option<(Arc<str>, &'static str, Verdict)>,
    rejection: Option<Rejection>,
    /// Taken by the first event.
    slot: Option<Slot>,
}

impl Wish {
    fn decide(&self, network: &Network) -> Result<Permit, Rejection> {
        let verdict = match &self.request {
            Some((method, path)) => {
                network.decide_request(&self.target, method.as_str(), path.path())
            }
            None => network.decide(&self.target),
        };
        Ok(verdict.permit()?)
    }

    /// Decides, before any DNS query. `spelling` is the host as the client wrote it.
    pub(crate) async fn admit(self, spelling: &str) -> Result<Admitted, Rejection> {
        let caller = self.peer.site.caller().ok_or_else(Rejection::closing)?;
        let slot = caller.shared().recorder.reserve().await?;
        let masked_host = match caller.redacted(spelling) {
            Cow::Owned(masked) => Some(masked.into()),
            Cow::Borrowed(_) => None,
        };
        let idle_limit = if self.request.is_some() {
            limits::HTTP_IDLE
        } else {
            limits::TUNNEL_IDLE
        };
        let visit = Arc::new(Visit {
            caller,
            wish: self,
            started: Instant::now(),
            progress: Progress::new(idle_limit),
            masked_host,
            outcome: Mutex::new(Outcome {
                slot: Some(slot),
                ..Outcome::default()
            }),
        });
        let permit = visit
            .wish
            .decide(visit.caller.network())
            .map_err(|denial| visit.reject(denial))?;
        let verdict = if permit.is_listed() || &**permit.rule() == "default" {
            Verdict::Allow
        } else {
            Verdict::Report
        };
        visit.outcome.lock().allowed_by = Some((permit.rule().clone(), permit.reason(), verdict));
        Ok(Admitted { visit, permit })
    }
}

impl Visit {
    pub(crate) fn target(&self) -> &Target {
        &self.wish.target
    }

    /// The canonical host, fit for a log.
    pub(crate) fn shown_host(&self) -> Cow<'_, str> {
        self.masked_host
            .as_deref()
            .map_or_else(|| self.target().host.as_text(), Cow::Borrowed)
    }

    pub(crate) fn note(&self, change: impl FnOnce(&mut Outcome)) {
        change(&mut self.outcome.lock());
    }

    pub(crate) fn carried(&self, direction: Direction, bytes: usize) {
        self.progress.add(direction, bytes);
        let metrics = &self.caller.shared().metrics;
        let total = if direction == Direction::Up {
            &metrics.bytes_up
        } else {
            &metrics.bytes_down
        };
        total.inc_by(bytes as u64);
    }

    /// Notes why the visit ends. The first reason stands: later ones only follow from it.
    pub(crate) fn reject(&self, rejection: Rejection) -> Rejection {
        let rejection = match &self.masked_host {
            None => rejection.about(self.target().to_string()),
            // Advice would spell out the host.
            Some(host) => rejection.about(host.to_string()).with(|details| {
                if details.allow_entry.take().is_some() {
                    details.remedy = None;
                }
            }),
        };
        self.outcome
            .lock()
            .rejection
            .get_or_insert(rejection)
            .clone()
    }

    /// Resolves when the visit has to end: it is idle, a new policy forbids it, or the site closes.
    pub(crate) async fn overstayed(&self) -> Rejection {
        tokio::time::sleep_until(self.started + limits::LONG_VISIT).await;
        self.record_opening();
        self.reject(tokio::select! {
            () = self.progress.stalled() => Rejection::new(Cause::ResponseTimeout, "it was idle for too long"),
            denial = self.revoked() => denial,
        })
    }

    async fn revoked(&self) -> Rejection {
        let mut generations = self.caller.site.current.subscribe();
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

    fn recheck(&self, new: &Arc<Caller>) -> Result<(), Rejection> {
        if Arc::ptr_eq(new, &self.caller) {
            return Ok(());
        }
        let permit = self.wish.decide(new.network())?;
        if let Some(address) = self.outcome.lock().address {
            new.network()
                .clear(&permit, address.ip(), &new.shared().machine.addresses())?;
        }
        Ok(())
    }

    /// Records that a long visit is under way, unless that is done already.
    pub(crate) fn record_opening(&self) {
        let mut outcome = self.outcome.lock();
        if outcome.slot.is_some() && outcome.rejection.is_none() {
            self.record(&mut outcome, Some("open"));
        }
    }

    fn record(&self, outcome: &mut Outcome, phase: Option<&str>) {
        let denial = outcome
            .rejection
            .as_ref()
            .and_then(|denial| Some((denial.rule.as_deref()?, denial)));
        let (verdict, rule, reason) = match (denial, &outcome.allowed_by) {
            (Some((rule, denial)), _) => (Verdict::Deny, rule, denial.reason.as_str()),
            (None, Some((rule, reason, verdict))) => (*verdict, &**rule, *reason),
            // The client left before there was a decision.
            (None, None) => return,
        };
        let failure = outcome.rejection.as_ref().filter(|_| denial.is_none());
        let metrics = &self.caller.shared().metrics;
        if outcome.slot.is_some() || denial.is_some() {
            metrics.count_decision(verdict);
        }
        if let Some(failure) = failure {
            metrics
                .errors
                .with_label_values(&[failure.cause.in_http().1])
                .inc();
        }
        let request = self
            .wish
            .request
            .as_ref()
            .map(|(method, path)| [method.as_str(), path.path()].join(" "));
        let request = self.caller.redacted(request.as_deref().unwrap_or_default());
        let [up, down] = if phase == Some("open") {
            [0, 0]
        } else {
            self.progress.totals()
        };
        let details = [
            ("door", self.wish.door.into()),
            ("phase", phase.into()),
            ("address", outcome.address.into()),
            ("status", outcome.status.into()),
            ("inspected", outcome.inspected.into()),
            (
                "error",
                failure.map(|failure| failure.reason.as_str()).into(),
            ),
        ];
        let host = self.shown_host();
        let event = Event::new(Kind::Network, verdict)
            .host(&host, self.target().port)
            .target(&request)
            .rule(rule)
            .reason(reason)
            .bytes(up, down)
            .details(&details);
        self.caller
            .record(outcome.slot.take(), &event, outcome.rejection.as_ref());
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut outcome = std::mem::take(self.outcome.get_mut());
        let phase = outcome.slot.is_none().then_some("close");
        self.record(&mut outcome, phase);
    }
}

/// Records that a client named no valid host, which leaves the policy nothing to decide on.
pub(crate) fn refuse_host(peer: &Peer, door: &str, why: impl std::fmt::Display) -> Rejection {
    let rejection = Rejection::bad_request(format_args!("its host is not valid: {why}"));
    if let Some(caller) = peer.site.caller() {
        caller.shared().metrics.count_decision(Verdict::Deny);
        let details = [("door", door.into())];
        let event = Event::new(Kind::Network, Verdict::Deny)
            .rule("proxy:invalid-host")
            .reason(&rejection.reason);
        caller.record(None, &event.details(&details), None);
    }
    rejection
}
