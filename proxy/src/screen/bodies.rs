//! Chooses how a request's body is scanned: whole or as it streams, and whether its length may change.

use bytes::Bytes;
use egressd_payload::Length;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Version, request};
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::OwnedSemaphorePermit;

use super::judge::{Action, Examiner};
use super::labels::Labels;
use super::{Screen, head, request_action};
use crate::forward::{Carried, run_heavy};
use crate::rejection::{Cause, Rejection};
use crate::{fields, limits};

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
                    fields::set_length(&mut head.headers, bytes.len());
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
            fields::set_chunked(&mut head.headers);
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

    /// Records the secrets in the body of a request that was refused for one in its head.
    pub(crate) async fn record_secrets_in_refused(&self, head: &request::Parts, body: Carried) {
        let reading = self.whole_body(body, limits::GATHERED_BYTES);
        if let Ok(Ok(Some(body))) = tokio::time::timeout(limits::LINGER, reading).await {
            let _ = self.check_gathered(&head.headers, body).await;
        }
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
            examiner.reads_on = true;
            let checked = (caller.inspector).whole_request(&labels.head(), &body, &mut examiner);
            examiner.denial.map_or(Ok(()), Err)?;
            Ok(checked?.map_or(body, Bytes::from))
        };
        if !is_heavy {
            return check();
        }
        Box::pin(run_heavy(check)).await?
    }
}

/// Whether a signature or checksum covers the body.
fn is_signed(headers: &HeaderMap) -> bool {
    headers.iter().any(|(name, value)| match name.as_str() {
        "signature" | "x-amz-trailer" => true,
        "authorization" => {
            value.as_bytes().starts_with(b"AWS4-") || value.as_bytes().starts_with(b"SharedKey")
        }
        _ => fields::is_checksum(name),
    })
}
