//! One client under one generation of the policy. Its pool is its own, so no upstream connection
//! crosses clients or survives a reload.

use std::borrow::Cow;
use std::sync::Arc;

use egressd_audit::{Event, Slot};
use egressd_dlp::{Engine, Mask};
use egressd_policy::{Network, Policy};

use crate::forward::Pool;
use crate::proxy::Shared;
use crate::rejection::Rejection;
use crate::site::{Decision, Observer, Setup, SiteState};

pub(crate) struct Caller {
    pub(crate) site: Arc<SiteState>,
    pub(crate) policy: Arc<Policy>,
    pub(crate) engine: Engine,
    pub(crate) pool: Pool,
    observers: Vec<Observer>,
}

impl Caller {
    pub(crate) fn new(site: Arc<SiteState>, setup: Setup) -> Self {
        let Setup {
            policy,
            engine,
            observers,
        } = setup;
        Self {
            site,
            policy,
            engine,
            pool: Pool::default(),
            observers,
        }
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.site.shared
    }

    pub(crate) fn network(&self) -> &Network {
        self.policy.network()
    }

    /// Writes an event, into the room taken for it if there is some.
    pub(crate) fn record(&self, slot: Option<Slot>, event: &Event, advice: Option<&Rejection>) {
        match slot {
            Some(slot) => slot.record(event),
            None => self.shared().recorder.record(event),
        }
        let decision = Decision {
            event,
            remedy: advice.and_then(|rejection| rejection.remedy.as_deref()),
            allow_entry: advice.and_then(|rejection| rejection.allow_entry.as_deref()),
        };
        self.observers
            .iter()
            .for_each(|observer| observer(&decision));
    }

    /// Text from the client, made fit for a log.
    pub(crate) fn redacted<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if self.engine.scan(text.as_bytes()).is_empty() {
            return Cow::Borrowed(text);
        }
        let (mut redactor, mut masked) = (self.engine.redactor(Mask::Label), Vec::new());
        redactor.push(text.as_bytes(), &mut masked);
        redactor.finish(&mut masked);
        Cow::Owned(String::from_utf8_lossy(&masked).into_owned())
    }
}
