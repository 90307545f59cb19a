//! The one decision path. A [`Visit`] is a tunnel or request that is being decided or carried;
//! nothing can be dialled without one, and it records itself however it ends.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;

use egressd_audit::{Event, Kind, Slot, Verdict};
use egressd_policy::{Claim, Held, Permit, Target, Verdict as Decided};
use http::Method;
use http::uri::PathAndQuery;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::caller::Caller;
use crate::generation::Generation;
use crate::progress::{Direction, Progress};
use crate::quota::Seat;
use crate::rejection::{Cause, Rejection};
use crate::site::Stage;
use crate::stream::Peer;
use crate::{asking, limits, screen, tunnel};

/// Who asks to go where, as a door made it out.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) peer: Arc<Peer>,
    pub(crate) claim: Claim,
    /// The name of the door, as events give it.
    pub(crate) door: &'static str,
    pub(crate) target: Target,
    /// Whether it is inside a tunnel, which counts as the connection for all its requests.
    pub(crate) is_tunnelled: bool,
    /// Whether a person approved the tunnel that it is inside.
    pub(crate) is_approved: bool,
}

/// A request's method and path.
pub(crate) type RequestLine = (Method, PathAndQuery);

pub(crate) struct Visit {
    pub(crate) caller: Arc<Caller>,
    pub(crate) route: Route,
    pub(crate) started: Instant,
    pub(crate) progress: Progress,
    /// None for a tunnel, which being idle for long should be small.
    request: Option<Box<RequestLine>>,
    /// The host as it may be shown, if its name holds a secret.
    masked_host: Option<Box<str>>,
    outcome: Mutex<Outcome>,
}

/// A visit that the policy allows.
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
    /// Where a tunnel's TLS server name leads, if not to its target.
    pub(crate) server_name: Option<Box<Target>>,
    seat: Option<Seat>,
    /// Set once a person has approved this very visit.
    is_approved: bool,
    /// Set once the visit has no more to record.
    is_settled: bool,
    allowed_by: Option<(Arc<str>, &'static str, Verdict)>,
    rejection: Option<Rejection>,
    /// Taken by the first event.
    slot: Option<Slot>,
}

impl Route {
    pub(crate) fn new(peer: Arc<Peer>, claim: Claim, door: &'static str, target: Target) -> Self {
        Self {
            peer,
            claim,
            door,
            target,
            is_tunnelled: false,
            is_approved: false,
        }
    }

    /// Decides, before any DNS query. `spelling` is the host as the client wrote it.
    pub(crate) async fn admit(
        self,
        spelling: &str,
        request: Option<RequestLine>,
    ) -> Result<Admitted, Rejection> {
        let generation = self.peer.site.generation()?;
        let slot = self.peer.site.shared.recorder.reserve().await?;
        let identified = generation.identify(&self.peer, &self.claim);
        let caller = identified
            .as_ref()
            .map_or(&generation.anyone, |caller| caller)
            .clone();
        let masked_host = match caller.redacted(spelling) {
            Cow::Owned(masked) => Some(masked.into()),
            Cow::Borrowed(_) => None,
        };
        let visit = Arc::new(Visit {
            caller,
            route: self,
            started: Instant::now(),
            progress: Progress::new(if request.is_some() {
                limits::HTTP_IDLE
            } else {
                limits::TUNNEL_IDLE
            }),
            request: request.map(Box::new),
            masked_host,
            outcome: Mutex::new(Outcome {
                slot: Some(slot),
                ..Outcome::default()
            }),
        });
        let decided = match identified {
            Ok(_) => visit.decide(spelling).await,
            Err(stranger) => Err(stranger),
        };
        let permit = decided.map_err(|denial| visit.reject(denial))?;
        Ok(Admitted { visit, permit })
    }
}

impl Visit {
    async fn decide(self: &Arc<Self>, spelling: &str) -> Result<Permit, Rejection> {
        // The quota comes first, so that a flood of denials counts against it too.
        let seat = match &self.caller.allowance {
            Some(allowance) => Some(allowance.admit((!self.route.is_tunnelled).into()).await?),
            None => None,
        };
        let verdict =
            self.caller
                .decide(self.target(), self.request_text(), self.route.is_approved);
        if self.masked_host.is_some() && !matches!(verdict, Decided::Deny(_)) {
            screen::host_name(self, spelling)?;
        }
        let permit = match verdict {
            // Boxed, so that the rare wait does not enlarge every connection's future.
            Decided::Ask(held) => Box::pin(self.wait_for_approval(held)).await?,
            decided => decided.permit()?,
        };
        let verdict = if permit.is_only_reported() {
            Verdict::Report
        } else {
            Verdict::Allow
        };
        self.note(|outcome| {
            outcome.seat = seat;
            outcome.allowed_by = Some((permit.rule().clone(), permit.reason(), verdict));
        });
        Ok(permit)
    }

    async fn wait_for_approval(&self, held: Held) -> Result<Permit, Rejection> {
        let site = &self.route.peer.site;
        let permit = tokio::select! {
            answered = asking::ask(self, held) => answered?,
            () = site.reaches(Stage::Closed) => return Err(Rejection::closing()),
        };
        self.note(|outcome| outcome.is_approved = true);
        // The policy may have changed while the question waited.
        self.recheck(&*site.generation()?)?;
        Ok(permit)
    }

    /// Whether a person has approved this visit, or the tunnel that it is inside.
    pub(crate) fn is_approved(&self) -> bool {
        self.route.is_approved || self.outcome.lock().is_approved
    }

    /// The method and path.
    pub(crate) fn request_text(&self) -> Option<(&str, &str)> {
        self.request
            .as_deref()
            .map(|(method, path)| (method.as_str(), path.path()))
    }

    pub(crate) fn target(&self) -> &Target {
        &self.route.target
    }

    pub(crate) fn request(&self) -> Option<&RequestLine> {
        self.request.as_deref()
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

    /// Counts bytes that are about to be passed on. On an error they must not be.
    pub(crate) fn carry(&self, direction: Direction, bytes: usize) -> Result<(), Rejection> {
        let metrics = &self.caller.shared().metrics;
        if direction == Direction::Up {
            self.spend_upload(bytes)?;
            metrics.bytes_up.inc_by(bytes as u64);
        } else {
            metrics.bytes_down.inc_by(bytes as u64);
        }
        self.progress.add(direction, bytes);
        Ok(())
    }

    pub(crate) fn spend_upload(&self, bytes: usize) -> Result<(), Rejection> {
        if self.caller.allowance.is_none() {
            return Ok(());
        }
        let spent = self
            .outcome
            .lock()
            .seat
            .as_ref()
            .map_or(Ok(()), |seat| seat.upload(bytes));
        spent.map_err(|denial| self.reject(denial))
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

    fn recheck(&self, generation: &Generation) -> Result<(), Rejection> {
        if generation.common.number == self.caller.common.number {
            return Ok(());
        }
        let caller = generation.identify(&self.route.peer, &self.route.claim)?;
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

    /// Records the visit now, as its only event. For a tunnel whose requests record themselves.
    pub(crate) fn settle(&self) {
        self.note(|outcome| {
            self.record_end(outcome);
            outcome.is_settled = true;
        });
    }

    fn record_end(&self, outcome: &mut Outcome) {
        let is_denied = outcome
            .rejection
            .as_ref()
            .is_some_and(|rejection| rejection.rule.is_some());
        if !outcome.is_settled || is_denied {
            self.record(outcome, outcome.slot.is_none().then_some("close"));
        }
    }

    fn record(&self, outcome: &mut Outcome, phase: Option<&str>) {
        let rejection = outcome.rejection.as_ref();
        let denial = rejection.and_then(|denial| Some((denial.rule.as_deref()?, denial)));
        let (kind, verdict, rule, reason) = match (denial, &outcome.allowed_by) {
            (Some((rule, denial)), _) => (denial.kind, Verdict::Deny, rule, denial.reason.as_str()),
            (None, Some((rule, reason, verdict))) => (Kind::Network, *verdict, &**rule, *reason),
            // The client left before there was a decision.
            (None, None) => return,
        };
        let failure = rejection.filter(|_| denial.is_none());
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
            .request
            .as_deref()
            .map(|(method, path)| [method.as_str(), path.path()].join(" "));
        let request = self.caller.redacted(request.as_deref().unwrap_or_default());
        let [up, down] = if phase == Some("open") {
            [0, 0]
        } else {
            self.progress.totals()
        };
        let server_name = outcome
            .server_name
            .as_ref()
            .map(|named| named.host.as_text());
        // Advice may spell out the host.
        let advice = denial.filter(|_| self.masked_host.is_none());
        let details = [
            ("door", self.route.door.into()),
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
        let host = self.shown_host();
        let event = Event::new(kind, verdict)
            .host(&host, self.target().port)
            .target(&request);
        let event = event
            .rule(rule)
            .reason(reason)
            .bytes(up, down)
            .details(&details);
        self.caller.record(outcome.slot.take(), event, rejection);
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut outcome = std::mem::take(self.outcome.get_mut());
        self.record_end(&mut outcome);
    }
}

/// Records that a client named no valid host, which leaves the policy nothing to decide on.
pub(crate) fn refuse_host(peer: &Peer, door: &str, why: impl std::fmt::Display) -> Rejection {
    let rejection = Rejection::bad_request(format_args!("its host is not valid: {why}"));
    if let Ok(generation) = peer.site.generation() {
        peer.site.shared.metrics.count_decision(Verdict::Deny);
        let details = [("door", door.into())];
        let event = Event::new(Kind::Network, Verdict::Deny)
            .rule("proxy:invalid-host")
            .reason(&rejection.reason);
        generation
            .anyone
            .record(None, event.details(&details), None);
    }
    rejection
}
