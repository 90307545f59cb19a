//! The innermost reader: runs the scanner, and works out what surrounds each secret.

use egressd_dlp::{Engine, Finding, Piece, Scanner};

use super::carve::Carver;
use super::framing::Framings;
use super::media::Media;
use super::{Context, Place, Reader};
use crate::json::{self, Cursor, Span};
use crate::{Setting, Stop};

/// Whether an input is text is told from this much of its start.
const OPENING: u64 = 1024;
/// In a series of JSON documents, those that start later than this are plain text. Following
/// their structure would slow down the bulk upload of logs.
const LAST_DOCUMENT: u64 = 1024 * 1024;

/// Scans a short input that holds no other format.
pub(crate) fn scan(bytes: &[u8], place: &Place, cx: &mut Context<'_>) -> Result<(), Stop> {
    judge(bytes, &cx.engine().scan(bytes), place, cx)
}

/// Has the `findings` of a whole input judged, each by what surrounds it.
pub(crate) fn judge(
    bytes: &[u8],
    findings: &[Finding],
    place: &Place,
    cx: &mut Context<'_>,
) -> Result<(), Stop> {
    if findings.is_empty() {
        return Ok(());
    }
    let mut seen = Seen::new(place.clone());
    for finding in findings {
        let (start, end) = (finding.range().start as usize, finding.range().end as usize);
        seen.pass(&bytes[seen.offset as usize..start]);
        seen.secret(finding, &bytes[start..end], cx)?;
        seen.pass(&bytes[start..end]);
    }
    Ok(())
}

pub(crate) struct Text {
    scanner: Scanner,
    seen: Seen,
    /// Unless the place is shallow, these look for the packed and framed data that the scanner cannot read.
    deeper: Option<(Carver, Framings)>,
}

/// What is known from the pieces that the scanner has handed over.
struct Seen {
    place: Place,
    offset: u64,
    is_binary: bool,
    /// Kept for as long as the input may be JSON.
    json: Option<Cursor>,
    media: Media,
}

impl Text {
    pub(crate) fn new(engine: &Engine, place: Place) -> Self {
        let deeper = (!place.is_shallow).then(|| (Carver::new(place.clone()), Framings::default()));
        Self {
            scanner: engine.scanner(),
            seen: Seen::new(place),
            deeper,
        }
    }
}

impl Reader for Text {
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        if let Some((carver, framings)) = &mut self.deeper {
            carver.feed(bytes, cx)?;
            framings.feed(bytes, &self.seen.place, cx)?;
        }
        let mut outcome = Ok(());
        self.scanner
            .push(bytes, |piece| self.seen.take(piece, cx, &mut outcome));
        outcome
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        if let Some((carver, _)) = &mut self.deeper {
            carver.end(cx)?;
        }
        let mut outcome = Ok(());
        self.scanner
            .finish(|piece| self.seen.take(piece, cx, &mut outcome));
        outcome
    }

    fn cleared(&self) -> u64 {
        match &self.deeper {
            Some((carver, framings)) => (self.seen.offset)
                .min(carver.cleared())
                .min(framings.cleared()),
            None => self.seen.offset,
        }
    }

    fn is_light(&self, next: &[u8]) -> bool {
        (self.deeper.as_ref()).is_none_or(|(carver, _)| carver.is_light(next))
    }
}

impl Seen {
    fn new(place: Place) -> Self {
        Self {
            place,
            offset: 0,
            is_binary: false,
            json: Some(Cursor::default()),
            media: Media::default(),
        }
    }

    fn take(&mut self, piece: Piece<'_>, cx: &mut Context<'_>, outcome: &mut Result<(), Stop>) {
        if outcome.is_ok() {
            *outcome = match piece {
                Piece::Clean(bytes) => {
                    self.pass(bytes);
                    Ok(())
                }
                Piece::Secret(finding, source) => {
                    self.secret(finding, source, cx).map(|()| self.pass(source))
                }
            };
        }
    }

    fn pass(&mut self, mut bytes: &[u8]) {
        let opening = bytes
            .iter()
            .take(OPENING.saturating_sub(self.offset) as usize);
        self.is_binary |= opening.fold(false, |any, byte| {
            any | matches!(byte, 0..=6 | 14..=26 | 28..=31 | 0xf8..)
        });
        while let Some(json) = &mut self.json
            && !bytes.is_empty()
        {
            let (span, length) = json.step(bytes);
            match span {
                Span::Foreign => {
                    self.json = None;
                    break;
                }
                Span::Open => self.media.open(),
                Span::Content => self.media.feed(&bytes[..length]),
                Span::Close => self.media.close(),
                Span::Syntax if self.offset > LAST_DOCUMENT && !json.in_document() => {
                    self.json = None
                }
                Span::Syntax | Span::Scalar => {}
            }
            self.offset += length as u64;
            bytes = &bytes[length..];
        }
        // What is not JSON is taken as one long string.
        self.media.feed(bytes);
        self.offset += bytes.len() as u64;
    }

    fn secret(
        &mut self,
        finding: &Finding,
        source: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let (setting, escapes) = match self.json.as_ref().filter(|json| json.in_string()) {
            json if self.media.is_media() => (Setting::Media, json.is_some().into()),
            _ if self.is_binary => (Setting::Binary, 0),
            Some(json) if json::is_signed(json.path()) => (Setting::Signed, 1),
            Some(json) => (Setting::Text, json::escapes_at(json.path())),
            None => (Setting::Text, 0),
        };
        let placement = self.place.placement(cx.engine(), setting, escapes);
        let Some(mut with) = cx.rule(finding, source, &placement)? else {
            return Ok(());
        };
        let in_document = self.json.as_ref().is_some_and(Cursor::in_document);
        if in_document && escapes == 0 && source.len() > 1 && source.iter().all(u8::is_ascii_digit)
        {
            // A mask is no JSON value, so a secret that was a number becomes a string.
            with.truncate(if placement.can_resize() {
                with.len()
            } else {
                source.len() - 2
            });
            with = [b"\"", &with[..], b"\""].concat();
        }
        cx.edit(self.place.origin + self.offset, source.len(), with);
        Ok(())
    }
}
