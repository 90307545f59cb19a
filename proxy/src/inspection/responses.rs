//! Chooses the filters for what comes back: a response's body, or a WebSocket's messages.

use std::sync::Arc;

use egressd_payload::{Filter, Length, ResponsePlan, Sender};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{StatusCode, response};
use hyper::body::Body;

use super::judge::{Action, SecretJudge};
use super::labels::Labels;
use super::untyped::RestoreUntyped;
use super::vault::Vault;
use super::{Inspector, head, received, request_action};
use crate::body::ProxyBody;
use crate::credentials::scrubbing_scanner;
use crate::fields;

impl Inspector<'_> {
    pub(crate) fn response_body(&self, head: &mut response::Parts, body: ProxyBody) -> ProxyBody {
        let context = &self.flow.context;
        // A partial response must keep its length, so nothing is restored in one. A model may remember
        // placeholders from before a restart, so its reply is read even if the vault is empty.
        let vault = self.vault().filter(|vault| {
            (!vault.is_empty() || context.policy.dlp().is_model_api(self.flow.target()))
                && head.status != StatusCode::PARTIAL_CONTENT
        });
        let body = received::keep_body(self, head, body);
        let body = self.filter_by_type(head, body, vault.as_ref());
        if let Some(vault) = vault
            && !head.headers.contains_key(CONTENT_TYPE)
            && !body.is_end_stream()
            && let Ok(decoder) = fields::decoder(&head.headers)
        {
            let restore = RestoreUntyped::new(Arc::clone(context), vault.for_reply(self.flow));
            return body.rewritten(&mut head.headers, decoder, restore);
        }
        body
    }

    /// None unless requests to this host are tokenized.
    fn vault(&self) -> Option<Vault> {
        (request_action(self.flow) == Action::Tokenize).then(|| Vault::of(self.flow))?
    }

    fn filter_by_type(
        &self,
        head: &mut response::Parts,
        body: ProxyBody,
        vault: Option<&Vault>,
    ) -> ProxyBody {
        let holds_credentials = self.flow.context.holds_credentials();
        if self.response_action() == Action::Pass && !holds_credentials && vault.is_none()
            || body.is_end_stream()
        {
            return body;
        }
        let labels = Labels::of(&head.headers);
        let vault = vault.filter(|_| labels.is_text() || labels.is_model_stream());
        let may_be_text = labels.is_text() || !head.headers.contains_key(CONTENT_TYPE);
        let (action, scrubs) = match may_be_text {
            true if self.response_action() == Action::Pass
                && !holds_credentials
                && vault.is_none() =>
            {
                return body;
            }
            true => (self.response_action(), holds_credentials),
            false if !self.has_credential && vault.is_none() => return body,
            // A download is scanned only at a host with a credential, and only for that credential.
            false => (Action::Pass, self.has_credential),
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
        if action != Action::Pass || scrubs {
            plan = plan.scan(Box::new(SecretJudge::of_response(self.flow, action)));
        }
        if action == Action::Pass {
            // No model can spell out a credential that it never saw, so no event need wait for the next.
            plan = plan.events_apart();
        }
        if let Some(vault) = vault {
            plan = plan.restore(vault.for_reply(self.flow));
        }
        let filtered = scrubbing_scanner(&self.flow.context).response(&labels.head(), plan);
        if filtered.decodes {
            fields::mark_decoded(&mut head.headers);
        } else if filtered.resizes {
            fields::mark_rewritten(&mut head.headers);
        }
        let flow = self.flow.clone();
        body.through(
            filtered.filter,
            Box::new(move |trailers| head::scrub(&flow, trailers)),
        )
    }

    /// The filters for a WebSocket's messages: the client's, and the origin's.
    pub(crate) fn websocket(&self) -> [Option<Box<dyn Filter>>; 2] {
        let body_scanner = &self.flow.context.body_scanner;
        let judge = SecretJudge::of_request(self.flow);
        let up = self
            .flow
            .context
            .scans_requests()
            .then(|| body_scanner.websocket(Sender::Client, Box::new(judge)));
        let action = self.response_action();
        let scans_down = action != Action::Pass || self.flow.context.holds_credentials();
        let down = scans_down.then(|| {
            scrubbing_scanner(&self.flow.context).websocket(
                Sender::Server,
                Box::new(SecretJudge::of_response(self.flow, action)),
            )
        });
        // An empty vault counts too, since the messages that fill it are yet to come.
        let restore = self
            .vault()
            .map(|vault| egressd_payload::restore_websocket(vault.for_reply(self.flow)));
        [
            up,
            down.into_iter()
                .chain(restore)
                .reduce(egressd_payload::chain),
        ]
    }
}
