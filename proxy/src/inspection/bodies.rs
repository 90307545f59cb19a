//! Chooses how a request's body is scanned: whole or as it streams, and whether its length may change.

use std::sync::Arc;

use bytes::Bytes;
use egressd_payload::{Length, Stop};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Version, request};
use http_body_util::BodyExt;
use hyper::body::Body;

use super::judge::{Action, SecretJudge};
use super::labels::Labels;
use super::{Inspector, head, request_action};
use crate::body::{ProxyBody, run_heavy};
use crate::budget::Resource;
use crate::flow::Flow;
use crate::rejection::Rejection;
use crate::{fields, limits};

impl Inspector<'_> {
    pub(crate) async fn request_body(
        &self,
        head: &mut request::Parts,
        mut body: ProxyBody,
    ) -> Result<ProxyBody, Rejection> {
        if !self.flow.context.scans_requests() || body.is_end_stream() {
            return Ok(body);
        }
        let labels = Labels::of(&head.headers);
        let mut judge = SecretJudge::of_request(self.flow);
        judge.is_signed = is_signed(&head.headers);
        let declared = body
            .size_hint()
            .exact()
            .map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let most = declared.unwrap_or(limits::GATHERED_BYTES);
        if most <= limits::GATHERED_BYTES
            && !labels.is_grpc()
            && let Some(whole) = body.gather(most).await?
        {
            let bytes = self.check_whole(labels, whole, judge).await?;
            if declared != Some(bytes.len()) {
                fields::set_length(&mut head.headers, bytes.len());
            }
            return Ok(ProxyBody::whole(bytes));
        }
        // A placeholder is not as long as its secret, so the stated length has to go.
        let resizes = declared.is_none()
            || request_action(self.flow) == Action::Tokenize
                && labels.is_text()
                && !judge.is_signed;
        if resizes
            && head.headers.remove(CONTENT_LENGTH).is_some()
            && head.version != Version::HTTP_2
        {
            fields::set_chunked(&mut head.headers);
        }
        let length = if resizes { Length::Free } else { Length::Fixed };
        let filter =
            self.flow
                .context
                .body_scanner
                .request(&labels.head(), length, Box::new(judge));
        let flow = self.flow.clone();
        Ok(body.through(
            filter,
            Box::new(move |trailers| head::check_request_trailers(&flow, trailers)),
        ))
    }

    /// Records the secrets in the body of a request that was refused for one in its head.
    pub(crate) async fn record_secrets_in_refused(&self, head: &request::Parts, body: ProxyBody) {
        let reading = self.whole_body(body, limits::GATHERED_BYTES);
        if let Ok(Ok(Some(body))) = tokio::time::timeout(limits::LINGER, reading).await {
            let _ = self.check_gathered(&head.headers, body).await;
        }
    }

    /// Reads a body that can only be judged whole, without its trailers. None if it is over `most` bytes.
    pub(crate) async fn whole_body(
        &self,
        mut body: ProxyBody,
        most: usize,
    ) -> Result<Option<Bytes>, Rejection> {
        let mut charge = self.flow.route.peer.holder().nothing(Resource::Memory);
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let data = frame?.into_data().unwrap_or_default();
            if bytes.len() + data.len() > most {
                return Ok(None);
            }
            bytes.extend_from_slice(&data);
            if bytes.len() > limits::UNBUDGETED_BYTES {
                charge.try_resize(bytes.len())?;
            }
        }
        Ok(Some(charge.attach(bytes.into())))
    }

    /// Inspects a body that has been read whole.
    pub(crate) async fn check_gathered(
        &self,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<Bytes, Rejection> {
        if !self.flow.context.scans_requests() {
            return Ok(body);
        }
        let mut judge = SecretJudge::of_request(self.flow);
        judge.is_signed = is_signed(headers);
        self.check_whole(Labels::of(headers), body, judge).await
    }

    async fn check_whole(
        &self,
        labels: Labels,
        body: Bytes,
        mut judge: SecretJudge,
    ) -> Result<Bytes, Rejection> {
        judge.reads_on = true;
        let mut whole = Whole {
            flow: self.flow.clone(),
            labels,
            body,
            judge,
        };
        if whole.body.len() <= limits::LIGHT_BYTES {
            if let Some(checked) = whole.check_as_turn() {
                return whole.conclude(checked);
            }
            let scanner = &self.flow.context.body_scanner;
            if !scanner.is_heavy(&whole.labels.head(), &whole.body) {
                return whole.check();
            }
        }
        let check = move || match whole.check_as_turn() {
            Some(checked) => whole.conclude(checked),
            None => whole.check(),
        };
        Box::pin(run_heavy(self.flow, check)).await?
    }
}

/// The check of a body that is all in memory.
struct Whole {
    flow: Arc<Flow>,
    labels: Labels,
    body: Bytes,
    judge: SecretJudge,
}

/// The body to send, if it has changed.
type Checked = Result<Option<Vec<u8>>, Stop>;

impl Whole {
    fn check(mut self) -> Result<Bytes, Rejection> {
        let scanner = &self.flow.context.body_scanner;
        let checked = scanner.whole_request(&self.labels.head(), &self.body, &mut self.judge);
        self.conclude(checked)
    }

    /// None unless it may be a turn of a conversation, and holds nothing packed.
    fn check_as_turn(&mut self) -> Option<Checked> {
        if self.body.len() < limits::CONVERSATION_BYTES || !self.body.starts_with(b"{") {
            return None;
        }
        let context = &self.flow.context;
        let (shared, scanner) = (context.shared(), &context.body_scanner);
        let (owner, head) = (Arc::downgrade(context), self.labels.head());
        let scanned =
            (shared.conversations).scan((owner, scanner), &head, &self.body, &shared.budget);
        Some((scanned.transpose()?).and_then(|body| body.judged(scanner, &mut self.judge)))
    }

    fn conclude(mut self, checked: Checked) -> Result<Bytes, Rejection> {
        self.judge.conclude()?;
        let holder = self.flow.route.peer.holder();
        Ok(checked?.map_or(self.body, |rewritten| holder.keep(rewritten.into())))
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
