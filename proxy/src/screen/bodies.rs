//! Chooses how each body is scanned: whole or as it streams, and whether its length may change.

use bytes::Bytes;
use egressd_payload::{Filter, Head, Length, ResponsePlan, Sender};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Version, request, response};
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::OwnedSemaphorePermit;

use super::judge::{Action, Examiner};
use super::{Screen, head, request_action};
use crate::forward::{Carried, run_heavy};
use crate::limits;
use crate::rejection::{Cause, Rejection};

/// The headers that bear on reading a body.
struct Labels {
    content_type: Option<HeaderValue>,
    content_encoding: Vec<u8>,
    grpc_encoding: Option<HeaderValue>,
}

impl Labels {
    fn of(headers: &HeaderMap) -> Self {
        let codings: Vec<_> = headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .map(HeaderValue::as_bytes)
            .collect();
        Self {
            content_type: headers.get(CONTENT_TYPE).cloned(),
            content_encoding: codings.join(&b','),
            grpc_encoding: headers.get("grpc-encoding").cloned(),
        }
    }

    fn head(&self) -> Head<'_> {
        let [content_type, grpc] = [&self.content_type, &self.grpc_encoding]
            .map(|value| value.as_ref().map_or(&[][..], HeaderValue::as_bytes));
        Head::default()
            .content_type(content_type)
            .content_encoding(&self.content_encoding)
            .grpc_encoding(grpc)
    }

    fn media_type(&self) -> String {
        let value = self
            .content_type
            .as_ref()
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default();
        value
            .split(';')
            .next()
            .unwrap_or_default()
            .trim()
            .to_ascii_lowercase()
    }

    fn is_grpc(&self) -> bool {
        self.content_type
            .as_ref()
            .is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
    }

    fn is_text(&self) -> bool {
        let media_type = self.media_type();
        media_type.starts_with("text/")
            || ["json", "xml", "yaml", "javascript", "urlencoded"]
                .iter()
                .any(|end| media_type.ends_with(end))
    }
}

/// A gathered body, which keeps its room in the budget until it has been sent.
struct Budgeted {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Budgeted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Screen<'_> {
    pub(crate) async fn request_body(
        &self,
        head: &mut request::Parts,
        mut body: Carried,
    ) -> Result<Carried, Rejection> {
        if !self.scans_requests() || body.is_end_stream() {
            return Ok(body);
        }
        let labels = Labels::of(&head.headers);
        let mut examiner = Examiner::of_request(self.visit);
        examiner.is_signed = is_signed(&head.headers);
        let declared = body
            .size_hint()
            .exact()
            .map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let most = declared.unwrap_or(limits::GATHERED_BYTES);
        if most <= limits::GATHERED_BYTES && !labels.is_grpc() {
            let budget = &self.visit.caller.shared().gathering;
            let room = (most > limits::UNBUDGETED_BYTES)
                .then(|| budget.clone().try_acquire_many_owned(most as u32))
                .transpose();
            if let Ok(room) = room
                && let Some(whole) = body.gather(most).await?
            {
                let bytes = self.check_whole(labels, whole, examiner).await?;
                if declared != Some(bytes.len()) {
                    head.headers.remove(TRANSFER_ENCODING);
                    head.headers.insert(CONTENT_LENGTH, bytes.len().into());
                }
                return Ok(Carried::whole(match room {
                    Some(room) => Bytes::from_owner(Budgeted { bytes, _room: room }),
                    None => bytes,
                }));
            }
        }
        // A placeholder is not as long as its secret, so the stated length has to go.
        let resizes = declared.is_none()
            || request_action(self.visit) == Action::Tokenize
                && labels.is_text()
                && !examiner.is_signed;
        if resizes
            && head.headers.remove(CONTENT_LENGTH).is_some()
            && head.version != Version::HTTP_2
        {
            head.headers
                .insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        let length = if resizes { Length::Free } else { Length::Fixed };
        let filter =
            self.visit
                .caller
                .inspector
                .request(&labels.head(), length, Box::new(examiner));
        let visit = self.visit.clone();
        Ok(body.through(
            filter,
            Box::new(move |trailers| head::check_request_trailers(&visit, trailers)),
        ))
    }

    /// Reads a body that can only be judged whole, less its trailers. None if it is over `most` bytes.
    pub(crate) async fn whole_body(
        &self,
        mut body: Carried,
        most: usize,
    ) -> Result<Option<Bytes>, Rejection> {
        let budget = &self.visit.caller.shared().gathering;
        let take_room = |bytes: usize| {
            let full = |_| Rejection::new(Cause::Overloaded, "too many bodies wait to be read");
            (budget.clone().try_acquire_many_owned(bytes as u32)).map_err(full)
        };
        let (mut bytes, mut room) = (Vec::new(), take_room(0)?);
        while let Some(frame) = body.frame().await {
            let data = frame?.into_data().unwrap_or_default();
            if bytes.len() + data.len() > most {
                return Ok(None);
            }
            bytes.extend_from_slice(&data);
            if bytes.len() > limits::UNBUDGETED_BYTES {
                room.merge(take_room(data.len())?);
            }
        }
        let bytes = bytes.into();
        Ok(Some(Bytes::from_owner(Budgeted { bytes, _room: room })))
    }

    /// Screens such a body.
    pub(crate) async fn check_gathered(
        &self,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<Bytes, Rejection> {
        if !self.scans_requests() {
            return Ok(body);
        }
        let mut examiner = Examiner::of_request(self.visit);
        examiner.is_signed = is_signed(headers);
        self.check_whole(Labels::of(headers), body, examiner).await
    }

    async fn check_whole(
        &self,
        labels: Labels,
        body: Bytes,
        mut examiner: Examiner,
    ) -> Result<Bytes, Rejection> {
        let caller = self.visit.caller.clone();
        let is_heavy = caller.inspector.is_heavy(&labels.head(), &body);
        let check = move || {
            let rewritten = caller
                .inspector
                .whole_request(&labels.head(), &body, &mut examiner)?;
            Ok(rewritten.map_or(body, Bytes::from))
        };
        if !is_heavy {
            return check();
        }
        Box::pin(run_heavy(check)).await?
    }

    pub(crate) fn response_body(&self, head: &mut response::Parts, body: Carried) -> Carried {
        let vault =
            self.visit.caller.vault.as_ref().filter(|vault| {
                !vault.is_empty() && request_action(self.visit) == Action::Tokenize
            });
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
        let is_part = head.status == http::StatusCode::PARTIAL_CONTENT;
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
            head.headers.remove(CONTENT_ENCODING);
        }
        if filtered.decodes || filtered.resizes {
            head.headers.remove(CONTENT_LENGTH);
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

/// Whether a signature or checksum covers the body.
fn is_signed(headers: &HeaderMap) -> bool {
    headers.iter().any(|(name, value)| match name.as_str() {
        "content-md5" | "digest" | "content-digest" | "repr-digest" | "signature"
        | "x-goog-hash" | "x-amz-trailer" => true,
        "authorization" => {
            value.as_bytes().starts_with(b"AWS4-") || value.as_bytes().starts_with(b"SharedKey")
        }
        name => name.starts_with("x-amz-checksum-"),
    })
}
