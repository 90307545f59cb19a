//! Answers a refused push as a git server would, since git shows nothing of an HTTP error's text.

use bytes::Bytes;
use egressd_payload::Step;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::commands::Commands;
use super::packet;
use crate::body::{ProxyBody, Tap, Tapped};
use crate::rejection::{Cause, Rejection, mark_as_ours};
use crate::{fields, limits};

const REPORT_BAND: &[u8] = &[1];
const MESSAGE_BAND: &[u8] = &[2];
/// The reason is repeated for each ref. The message above the report has all of it.
const REASON_BYTES: usize = 400;

/// What is needed to refuse one push.
pub(crate) struct Refusal {
    content_encoding: Vec<u8>,
    back: Tapped,
}

/// None unless `request` is a push.
pub(crate) fn watch_push(request: &Request<Incoming>) -> Option<(Tap, Refusal)> {
    super::has_type(request.headers(), "application/x-git-receive-pack-request").then(|| {
        let (tap, back) = Tap::new(limits::GIT_COMMAND_BYTES);
        let content_encoding = fields::content_encoding(request.headers());
        let refusal = Refusal {
            content_encoding,
            back,
        };
        (tap, refusal)
    })
}

impl Refusal {
    /// The report that tells git of `rejection`, or else `rejection` again.
    pub(crate) async fn answer(
        self,
        rejection: Rejection,
    ) -> Result<Response<ProxyBody>, Rejection> {
        if rejection.cause != Cause::Denied {
            return Err(rejection);
        }
        let report = async {
            let (opening, mut rest) = self.back.await.ok()?;
            let opening = decoded(opening, &self.content_encoding)?;
            let mut commands = Commands::default();
            // The refs before a malformed command still get their report.
            let _ = commands.push(&opening);
            let report = commands.report(&rejection)?;
            // git reads no answer until it has sent its whole pack.
            while let Some(Ok(_)) = rest.frame().await {}
            Some(report)
        };
        let Ok(Some(report)) = tokio::time::timeout(limits::GIT_DRAIN, report).await else {
            return Err(rejection);
        };
        let mut response = Response::new(ProxyBody::whole(report.into()));
        let result = HeaderValue::from_static("application/x-git-receive-pack-result");
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, result);
        mark_as_ours(headers, rejection.cause, rejection.rule.as_deref());
        Ok(response)
    }
}

/// JGit compresses a small push.
fn decoded(opening: Vec<u8>, content_encoding: &[u8]) -> Option<Vec<u8>> {
    let Some(mut decoder) = egressd_payload::decoder(content_encoding).ok()? else {
        return Some(opening);
    };
    decoder.push(Bytes::from(opening));
    let mut out = Vec::new();
    while out.len() < limits::GIT_COMMAND_BYTES
        && let Ok(Step::Data(data)) = decoder.pull()
    {
        out.extend_from_slice(&data);
    }
    Some(out)
}

impl Commands {
    /// None for a client that asked for no report: it would take any 200 for success.
    fn report(&self, rejection: &Rejection) -> Option<Vec<u8>> {
        let has = |name: &str| self.capabilities.iter().any(|it| it == name.as_bytes());
        if self.updates.is_empty() || !has("report-status") && !has("report-status-v2") {
            return None;
        }
        let reason = &rejection.reason[..rejection.reason.floor_char_boundary(REASON_BYTES)];
        let reason = format!(" egressd: {}\n", reason.replace('\n', " "));
        let mut report = Vec::new();
        packet::write(&[b"unpack ok\n"], &mut report);
        for update in &self.updates {
            packet::write(&[b"ng ", update.name(), reason.as_bytes()], &mut report);
        }
        report.extend(packet::FLUSH);
        if !has("side-band-64k") {
            return Some(report);
        }
        let mut bands = Vec::new();
        let message = rejection.response().into_body();
        packet::write(&[MESSAGE_BAND, message.as_bytes()], &mut bands);
        for part in report.chunks(packet::MAX_DATA - REPORT_BAND.len()) {
            packet::write(&[REPORT_BAND, part], &mut bands);
        }
        bands.extend(packet::FLUSH);
        Some(bands)
    }
}
