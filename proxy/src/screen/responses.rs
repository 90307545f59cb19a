//! Chooses the filters for what comes back: a response's body, or a WebSocket's messages.

use std::sync::Arc;

use egressd_payload::{Filter, Length, ResponsePlan, Sender};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{StatusCode, response};
use hyper::body::Body;

use super::judge::{Action, Examiner};
use super::labels::Labels;
use super::untyped::RestoreUntyped;
use super::{Screen, Vault, head, request_action};
use crate::fields;
use crate::forward::Carried;

impl Screen<'_> {
    pub(crate) fn response_body(&self, head: &mut response::Parts, body: Carried) -> Carried {
        let caller = &self.visit.caller;
        // A part must keep its length, so nothing is restored in one.
        let vault = caller.vault.as_ref().filter(|vault| {
            !vault.is_empty()
                && request_action(self.visit) == Action::Tokenize
                && head.status != StatusCode::PARTIAL_CONTENT
        });
        let mut body = self.filter_by_type(head, body, vault);
        if let Some(vault) = vault
            && !head.headers.contains_key(CONTENT_TYPE)
            && !body.is_end_stream()
            && let Ok(decoder) = egressd_payload::decoder(&fields::content_encoding(&head.headers))
        {
            if let Some(decoder) = decoder {
                fields::mark_decoded(&mut head.headers);
                body = body.then(decoder);
            }
            fields::mark_rewritten(&mut head.headers);
            body = body.then(Box::new(RestoreUntyped::new(caller.clone(), vault.clone())));
        }
        body
    }

    fn filter_by_type(
        &self,
        head: &mut response::Parts,
        body: Carried,
        vault: Option<&Arc<Vault>>,
    ) -> Carried {
        let holds_credentials = self.visit.caller.holds_credentials();
        if self.response_action() == Action::Pass && !holds_credentials && vault.is_none()
            || body.is_end_stream()
        {
            return body;
        }
        let labels = Labels::of(&head.headers);
        let (action, vault) = match labels.is_text() {
            true => (self.response_action(), vault),
            // A download is looked at only where a credential is used, and only for that.
            false if self.credentials.is_empty() => return body,
            false => (Action::Pass, None),
        };
        let is_part = head.status == StatusCode::PARTIAL_CONTENT;
        let may_resize = (action == Action::Redact
            || vault.is_some()
            || !head.headers.contains_key(CONTENT_LENGTH))
            && !is_part;
        let mut plan = ResponsePlan::new(if may_resize {
            Length::Free
        } else {
            Length::Fixed
        });
        if action != Action::Pass || holds_credentials {
            plan = plan.scan(Box::new(Examiner::of_response(self.visit, action)));
        }
        if action == Action::Pass {
            // No model can spell out a credential that it never saw, so no event need wait for the next.
            plan = plan.events_apart();
        }
        if let Some(vault) = vault {
            plan = plan.restore(vault.clone());
        }
        let filtered = self.visit.caller.inspector.response(&labels.head(), plan);
        if filtered.decodes {
            fields::mark_decoded(&mut head.headers);
        } else if filtered.resizes {
            fields::mark_rewritten(&mut head.headers);
        }
        let visit = self.visit.clone();
        body.through(
            filtered.filter,
            Box::new(move |trailers| head::scrub(&visit, trailers)),
        )
    }

    /// The filters for a WebSocket's messages: the client's, and the origin's.
    pub(crate) fn websocket(&self) -> [Option<Box<dyn Filter>>; 2] {
        let inspector = &self.visit.caller.inspector;
        let mut examiner = Examiner::of_request(self.visit);
        examiner.is_one_way = true;
        let up = self
            .scans_requests()
            .then(|| inspector.websocket(Sender::Client, Box::new(examiner)));
        let action = self.response_action();
        let scans_down = action != Action::Pass || self.visit.caller.holds_credentials();
        let down = scans_down.then(|| {
            inspector.websocket(
                Sender::Server,
                Box::new(Examiner::of_response(self.visit, action)),
            )
        });
        [up, down]
    }
}
