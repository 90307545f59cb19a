//! A client together with the address that it calls from, which each of its events names.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;

use egressd_audit::{Event, Slot, Value};

use super::ClientContext;
use crate::rejection::Rejection;
use crate::setup::Observed;

pub(crate) struct Caller {
    client: Arc<ClientContext>,
    /// None in a sandbox, where it is always the same.
    source: Option<IpAddr>,
}

impl Caller {
    pub(crate) fn new(client: Arc<ClientContext>, source: Option<IpAddr>) -> Self {
        let source = source.filter(|_| client.setup().is_gateway);
        Self { client, source }
    }

    /// Writes an event, using its reserved slot if it has one.
    pub(crate) fn record(&self, slot: Option<Slot>, event: Event, advice: Option<&Rejection>) {
        let id = (self.setup().command_id)();
        // Without the port, so that a flood of like denials is still merged.
        let source = self.source.map(|it| it.to_canonical().to_string());
        let labels = [
            ("command_id", id.as_deref().into()),
            ("source", source.as_deref().into()),
            ("role", self.role.as_deref().into()),
        ];
        let has_labels = labels.iter().any(|(_, value)| *value != Value::Absent);
        let labelled = has_labels.then(|| [&labels, event.details].concat());
        let details = labelled.as_deref().unwrap_or(event.details);
        let event = &event.client(&self.name).details(details);
        match slot {
            Some(slot) => slot.record(event),
            None => self.shared().recorder.record(event),
        }
        let decision = Observed {
            event,
            remedy: advice.and_then(|rejection| rejection.remedy.as_deref()),
            allow_entry: advice.and_then(|rejection| rejection.allow_entry.as_deref()),
        };
        (self.setup().observers.iter()).for_each(|observer| observer(&decision));
    }
}

impl Deref for Caller {
    type Target = Arc<ClientContext>;

    fn deref(&self) -> &Arc<ClientContext> {
        &self.client
    }
}
