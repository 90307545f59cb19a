//! Inspects a request's URL, headers and trailers, which cannot be rewritten, and a response's headers.

use std::sync::Arc;

use egressd_dlp::{Finding, Mask};
use http::header::{ACCEPT_ENCODING, RANGE, SEC_WEBSOCKET_EXTENSIONS};
use http::{HeaderMap, HeaderName, HeaderValue, request, response};

use super::judge::{Action, SecretJudge};
use super::{Inspector, belonging, received, text_of};
use crate::flow::Flow;
use crate::held_credential::{CredentialMatch, HeldCredential};
use crate::rejection::Rejection;

/// A secret in a request's head.
struct Found<'h> {
    finding: Finding,
    source: Vec<u8>,
    /// None in the request line.
    header: Option<(&'h HeaderName, &'h HeaderValue)>,
}

/// The secrets in some headers, scanned as lines so that a name can label its value.
fn scan_headers<'h>(flow: &Flow, first_line: &[&str], headers: &'h HeaderMap) -> Vec<Found<'h>> {
    let mut text = Vec::with_capacity(1024);
    first_line
        .iter()
        .for_each(|part| text.extend_from_slice(part.as_bytes()));
    let first_line_length = text.len();
    for (name, value) in headers {
        for part in [b"\n", name.as_str().as_bytes(), b": ", value.as_bytes()] {
            text.extend_from_slice(part);
        }
    }
    let header_at = |offset: u64| {
        let mut rest = (offset as usize).checked_sub(first_line_length)?;
        headers.iter().find(|(name, value)| {
            rest.checked_sub(name.as_str().len() + value.len() + 3)
                .map(|less| rest = less)
                .is_none()
        })
    };
    let findings = flow.context.engine.scan(&text).into_iter();
    findings
        .map(|finding| Found {
            source: text_of(&finding, &text).to_vec(),
            header: header_at(finding.range().start),
            finding,
        })
        .collect()
}

/// The query parameter in which the byte at `offset` of a path and query stands.
fn parameter_at(path: &str, offset: usize) -> Option<(&str, &str)> {
    let query = path.find('?').filter(|&mark| mark < offset)? + 1;
    let start = path
        .get(query..offset)?
        .rfind('&')
        .map_or(query, |separator| query + separator + 1);
    path[start..].split('&').next()?.split_once('=')
}

/// A response in any other encoding would have to be refused.
fn keep_readable_encodings(headers: &mut HeaderMap) {
    let is_readable = |offer: &&str| {
        let name = offer.split(';').next().unwrap_or_default().trim();
        ["gzip", "deflate", "br", "zstd", "identity"]
            .iter()
            .any(|known| name.eq_ignore_ascii_case(known))
    };
    let offers = || {
        headers
            .get_all(ACCEPT_ENCODING)
            .iter()
            .flat_map(|value| value.to_str().unwrap_or("?").split(','))
    };
    if headers.contains_key(RANGE) {
        // A part of a compressed stream cannot be decoded.
        headers.remove(ACCEPT_ENCODING);
    } else if !offers().all(|offer| is_readable(&offer)) {
        let kept: Vec<_> = offers().filter(is_readable).chain(["identity"]).collect();
        let kept =
            HeaderValue::try_from(kept.join(",")).unwrap_or(HeaderValue::from_static("identity"));
        headers.insert(ACCEPT_ENCODING, kept);
    }
}

impl Inspector<'_> {
    /// Checks a request's head, once the placeholders of credentials have been taken out.
    pub(crate) async fn request_head(&self, head: &mut request::Parts) -> Result<(), Rejection> {
        if self.flow.context.scans_requests() || self.response_action() != Action::Pass {
            // Compressed messages could not be read.
            head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        }
        if self.response_action() != Action::Pass || self.flow.context.holds_credentials() {
            keep_readable_encodings(&mut head.headers);
        }
        if !self.flow.context.scans_requests() {
            return Ok(());
        }

        let path = head.uri.path_and_query().map_or("", |path| path.as_str());
        let findings = scan_headers(self.flow, &[path, " ", head.method.as_str()], &head.headers);
        if !findings.is_empty() {
            Box::pin(self.judge_head(path, findings)).await?;
        }
        Ok(())
    }

    async fn judge_head(&self, path: &str, findings: Vec<Found<'_>>) -> Result<(), Rejection> {
        let mut judge = SecretJudge::of_request(self.flow);
        for Found {
            finding,
            source,
            header,
        } in findings
        {
            let field = match header {
                Some((name, value)) => Some((name.as_str(), value.as_bytes())),
                None => parameter_at(path, finding.range().start as usize)
                    .map(|(name, value)| (name, value.as_bytes())),
            };
            if let Some((name, value)) = field
                && belonging::fits_field(&finding, name, value, self.flow).await
            {
                continue;
            }
            if belonging::fits_url(&finding, &source, path, header, self.flow) {
                continue;
            }
            let place = header.map_or("URL".to_owned(), |(name, _)| {
                format!("header {}", self.flow.context.redacted(name.as_str()))
            });
            judge.note_fixed(&finding, &source, &place);
        }
        judge.conclude()
    }

    /// An origin may echo a credential back. Other secrets in headers are cookies and the like.
    pub(crate) fn response_head(&self, head: &mut response::Parts) -> Result<(), Rejection> {
        received::keep_headers(self, &head.headers);
        if !self.flow.context.holds_credentials() {
            return Ok(());
        }
        // The status line's reason phrase could quote the credential too.
        head.extensions.remove::<hyper::ext::ReasonPhrase>();
        scrub(self.flow, &mut head.headers)
    }
}

pub(super) fn check_request_trailers(
    flow: &Arc<Flow>,
    trailers: &HeaderMap,
) -> Result<(), Rejection> {
    let mut judge = SecretJudge::of_request(flow);
    for found in scan_headers(flow, &[], trailers) {
        judge.note_fixed(&found.finding, &found.source, "trailer");
    }
    judge.conclude()
}

pub(super) fn scrub(flow: &Arc<Flow>, headers: &mut HeaderMap) -> Result<(), Rejection> {
    let mut judge = SecretJudge::of_response(flow, Action::Pass);
    let engine = crate::credentials::scrubbing_engine(&flow.context);
    for value in headers.values_mut() {
        let mut findings = engine.scan(value.as_bytes());
        findings.retain(|finding| judge.action(finding) == Action::Redact);
        for finding in findings.iter().rev() {
            let (range, bytes) = (
                finding.range().start as usize..finding.range().end as usize,
                value.as_bytes(),
            );
            let mut masked = bytes[..range.start].to_vec();
            // With the placeholder in it, a link to the next page can still be followed.
            let is_found = |held: &&Arc<HeldCredential>| {
                finding.is_plain()
                    && matches!(CredentialMatch::of(finding), Some(CredentialMatch::Value(name)) if name == held.name())
            };
            match flow.context.credentials_for(flow.target()).find(is_found) {
                Some(held) => masked.extend_from_slice(held.placeholder().as_bytes()),
                None => Mask::Label.write(finding, &bytes[range.clone()], &mut masked),
            }
            masked.extend_from_slice(&bytes[range.end..]);
            *value =
                HeaderValue::from_bytes(&masked).map_err(|_| judge.block(finding, "header"))?;
            judge.record(finding, Action::Redact, "header");
        }
    }
    Ok(())
}
