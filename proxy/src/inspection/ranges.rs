//! Keeps a secret from being read in pieces too small to recognise. The origin is asked for a
//! margin around each byte range, the whole is scanned, and the client gets just its own part.

use std::ops::RangeInclusive;

use bytes::{Buf, Bytes};
use egressd_payload::{Filter, Step, Stop};
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, request, response};

use super::Inspector;
use super::judge::Action;
use super::labels::Labels;
use crate::body::ProxyBody;
use crate::fields;
use crate::limits::RANGE_MARGIN;
use crate::rejection::{Cause, Rejection};

/// Azure's own header overrides the standard one, which overrides Apache's old one.
const HEADERS: [&str; 3] = ["x-ms-range", "range", "request-range"];

/// The bytes that a client asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ByteRange {
    From(u64, Option<u64>),
    Last(u64),
}

impl ByteRange {
    fn parse(value: &HeaderValue) -> Option<Self> {
        let (unit, range) = value.to_str().ok()?.split_once('=')?;
        let (first, last) = range.split_once('-')?;
        let range = match (first.trim(), last.trim()) {
            ("", length) => Self::Last(length.parse().ok()?),
            (first, "") => Self::From(first.parse().ok()?, None),
            (first, last) => Self::From(first.parse().ok()?, Some(last.parse().ok()?)),
        };
        unit.trim().eq_ignore_ascii_case("bytes").then_some(range)
    }

    fn widened(self) -> String {
        match self {
            Self::Last(length) => format!("bytes=-{}", length.saturating_add(RANGE_MARGIN)),
            Self::From(first, last) => {
                let last = last.map(|last| last.saturating_add(RANGE_MARGIN).min(i64::MAX as u64));
                let last = last.map(|last| last.to_string()).unwrap_or_default();
                format!("bytes={}-{last}", first.saturating_sub(RANGE_MARGIN))
            }
        }
    }

    /// The part of what the origin `sent` that was asked for. It may be empty.
    fn within(self, sent: &RangeInclusive<u64>) -> RangeInclusive<u64> {
        let (first, last) = match self {
            Self::From(first, last) => (first, last.unwrap_or(u64::MAX)),
            Self::Last(length) => ((sent.end() + 1).saturating_sub(length), u64::MAX),
        };
        first.max(*sent.start())..=last.min(*sent.end())
    }
}

#[derive(Default)]
pub(crate) struct RangePlan {
    /// What the client asked for, if the origin was asked for more.
    pub(crate) widened: Option<ByteRange>,
    second_try: Option<Box<(request::Parts, Option<ByteRange>)>>,
}

impl RangePlan {
    /// The widened request and the client's range, if the first reply is a part of a text.
    pub(crate) fn second_try<B>(
        &mut self,
        first: &Response<B>,
    ) -> Option<(request::Parts, Option<ByteRange>)> {
        let second_try = self.second_try.take()?;
        let headers = first.headers();
        let may_be_text = Labels::of(headers).is_text() || !headers.contains_key(CONTENT_TYPE);
        let sent = headers.get(CONTENT_RANGE).and_then(parse_content_range);
        let is_all = sent
            .is_some_and(|(sent, total)| *sent.start() == 0 && total.parse() == Ok(sent.end() + 1));
        let is_several = !headers.contains_key(CONTENT_RANGE);
        (first.status() == StatusCode::PARTIAL_CONTENT && (may_be_text || is_several) && !is_all)
            .then_some(*second_try)
    }
}

/// Several ranges, or one that cannot be read, are dropped, and the origin sends all.
fn widen(headers: &mut HeaderMap) -> Option<ByteRange> {
    let given = HEADERS.map(|name| Some((name, headers.remove(name)?)));
    let (name, value) = given.into_iter().flatten().next()?;
    let range = ByteRange::parse(&value)?;
    headers.insert(name, range.widened().try_into().ok()?);
    Some(range)
}

impl Inspector<'_> {
    /// Widens the range at a credential's own host, where every reply is scanned. Elsewhere only
    /// text is, and a range may be signed. So a request that can be repeated goes as it is first.
    pub(crate) fn plan_range(&self, head: &mut request::Parts, has_body: bool) -> RangePlan {
        let masks = matches!(self.response_action(), Action::Redact | Action::Block);
        // In an upload, a range says where to write.
        if !masks && !self.flow.context.holds_credentials()
            || matches!(head.method, Method::PUT | Method::PATCH | Method::HEAD)
            || !HEADERS
                .iter()
                .filter_map(|name| head.headers.get(*name))
                .any(counts_bytes)
        {
            return RangePlan::default();
        }
        if !self.has_credential && head.method == Method::GET && !has_body {
            let mut again = head.clone();
            let range = widen(&mut again.headers);
            return RangePlan {
                widened: None,
                second_try: Some(Box::new((again, range))),
            };
        }
        RangePlan {
            widened: widen(&mut head.headers),
            second_try: None,
        }
    }

    /// `body` already has its filters, which keep the length of a partial response unless they decode it.
    pub(crate) fn narrow_range(
        &self,
        asked: Option<ByteRange>,
        is_decoded: bool,
        head: &mut response::Parts,
        body: ProxyBody,
    ) -> Result<ProxyBody, Rejection> {
        if head.status != StatusCode::PARTIAL_CONTENT {
            return Ok(body);
        }
        let sent = head
            .headers
            .get(CONTENT_RANGE)
            .and_then(parse_content_range);
        let (asked, (sent, total)) = match (asked, sent) {
            (Some(asked), Some(sent)) => (asked, sent),
            // Some APIs page with this status.
            (None, None) => return Ok(body),
            (None, Some(_)) if !self.has_credential => {
                return Ok(body);
            }
            _ => {
                let reason = "the origin sent another byte range than it was asked for";
                return Err(Rejection::new(Cause::BadResponse, reason));
            }
        };
        let wanted = asked.within(&sent);
        if wanted == sent {
            return Ok(body);
        } else if is_decoded {
            let reason = "the origin sent a part of a compressed text, which cannot be scanned";
            return Err(Rejection::new(Cause::BadResponse, reason));
        }
        fields::mark_rewritten(&mut head.headers);
        let (range, length, body) = if wanted.is_empty() {
            head.status = StatusCode::RANGE_NOT_SATISFIABLE;
            ("*".to_owned(), 0, ProxyBody::default())
        } else {
            let length = wanted.end() - wanted.start() + 1;
            let part = Part::new(wanted.start() - sent.start(), length);
            let range = format!("{}-{}", wanted.start(), wanted.end());
            (range, length, body.then(Box::new(part)))
        };
        let range = HeaderValue::try_from(format!("bytes {range}/{total}"));
        head.headers.insert(
            CONTENT_RANGE,
            range.map_err(|why| Rejection::new(Cause::BadResponse, why))?,
        );
        head.headers.insert(CONTENT_LENGTH, length.into());
        Ok(body)
    }
}

/// Not so in `items=0-9`, or PostgREST's `0-9`.
fn counts_bytes(value: &HeaderValue) -> bool {
    String::from_utf8_lossy(value.as_bytes())
        .to_lowercase()
        .contains("bytes")
}

/// The bytes that were sent, and the whole length as it was written.
fn parse_content_range(value: &HeaderValue) -> Option<(RangeInclusive<u64>, String)> {
    let (unit, rest) = value.to_str().ok()?.split_once(' ')?;
    let (range, total) = rest.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let [first, last] = [first, last].map(|number| number.trim().parse::<i64>().ok());
    let sent = first?.try_into().ok()?..=last?.try_into().ok()?;
    unit.eq_ignore_ascii_case("bytes")
        .then(|| (sent, total.to_owned()))
}

/// Passes on one stretch of a stream.
struct Part {
    skip: u64,
    left: u64,
    input: Bytes,
    /// Held until the stream ends, so that the origin's connection is read to the end and can be reused.
    last_piece: Bytes,
    has_ended: bool,
}

impl Part {
    fn new(skip: u64, length: u64) -> Self {
        Self {
            skip,
            left: length,
            input: Bytes::new(),
            last_piece: Bytes::new(),
            has_ended: false,
        }
    }
}

impl Filter for Part {
    fn push(&mut self, mut input: Bytes) {
        let skipped = self.skip.min(input.len() as u64);
        input.advance(skipped as usize);
        input.truncate(self.left.min(input.len() as u64) as usize);
        self.skip -= skipped;
        self.left -= input.len() as u64;
        match self.left {
            0 if !input.is_empty() => self.last_piece = input,
            _ => self.input = input,
        }
    }

    fn finish(&mut self) {
        self.has_ended = true;
        self.input = std::mem::take(&mut self.last_piece);
    }

    fn pull(&mut self) -> Result<Step, Stop> {
        Ok(match std::mem::take(&mut self.input) {
            data if !data.is_empty() => Step::Data(data),
            _ if self.has_ended => Step::Done,
            _ => Step::NeedInput,
        })
    }
}
