//! The innermost reader: runs the scanner, and works out what surrounds each secret.

use egressd_dlp::{Engine, Finding, Piece, Scanner};

use super::embedded::{self, Embedded, Lookout};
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
    if cx.engine().scan(bytes).is_empty() {
        return Ok(());
    }
    Text::new(cx.engine(), place.shallow()).read_all(bytes, cx)
}

pub(crate) struct Text {
    scanner: Scanner,
    seen: Seen,
    lookout: Lookout,
}

/// What is known from the pieces that the scanner has handed over.
struct Seen {
    place: Place,
    offset: u64,
    is_binary: bool,
    /// Kept for as long as the input may be JSON.
    json: Option<Cursor>,
    embedded: Embedded,
}

impl Text {
    pub(crate) fn new(engine: &Engine, place: Place) -> Self {
        let seen = Seen {
            place,
            offset: 0,
            is_binary: false,
            json: Some(Cursor::default()),
            embedded: Embedded::default(),
        };
        Self {
            scanner: engine.scanner(),
            seen,
            lookout: Lookout::default(),
        }
    }

    /// Whether an input that opens with `bytes` may hold an archive in base64 there.
    pub(super) fn may_embed(bytes: &[u8]) -> bool {
        match bytes.trim_ascii_start() {
            [b'{' | b'[', ..] | [b'd', b'a', b't', b'a', b':', ..] => {
                embedded::may_hold_archive(bytes)
            }
            text => embedded::opens_with_archive(text),
        }
    }
}

impl Reader for Text {
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        let mut outcome = Ok(());
        self.scanner
            .push(bytes, |piece| self.seen.take(piece, cx, &mut outcome));
        if outcome.is_ok() && self.seen.may_open_archive() {
            self.lookout.note(bytes, self.seen.offset);
        }
        outcome
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        let mut outcome = Ok(());
        self.scanner
            .finish(|piece| self.seen.take(piece, cx, &mut outcome));
        outcome.and_then(|()| self.seen.embedded.close(cx))
    }

    fn cleared(&self) -> u64 {
        self.seen.embedded.cleared().unwrap_or(self.seen.offset)
    }

    fn is_light(&self, next: &[u8]) -> bool {
        let seen = &self.seen;
        seen.embedded.cleared().is_none()
            && !(seen.may_open_archive() && self.lookout.expects_archive(next, seen.offset))
    }
}

impl Seen {
    /// Once false, it stays so.
    fn may_open_archive(&self) -> bool {
        (self.json.is_some() || self.embedded.is_undecided()) && !self.place.is_shallow
    }

    fn take(&mut self, piece: Piece<'_>, cx: &mut Context<'_>, outcome: &mut Result<(), Stop>) {
        if outcome.is_ok() {
            *outcome = match piece {
                Piece::Clean(bytes) => self.pass(bytes, cx),
                Piece::Secret(finding, source) => self
                    .secret(finding, source, cx)
                    .and_then(|()| self.pass(source, cx)),
            };
        }
    }

    fn pass(&mut self, mut bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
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
                Span::Open => self.embedded.open(),
                Span::Content => {
                    self.embedded
                        .feed(&bytes[..length], self.offset, &self.place, cx)?
                }
                Span::Close => self.embedded.close(cx)?,
                Span::Syntax if self.offset > LAST_DOCUMENT && !json.in_document() => {
                    self.json = None
                }
                Span::Syntax | Span::Scalar => {}
            }
            self.offset += length as u64;
            bytes = &bytes[length..];
        }
        // What is not JSON is taken as one long string.
        self.embedded.feed(bytes, self.offset, &self.place, cx)?;
        self.offset += bytes.len() as u64;
        Ok(())
    }

    fn secret(
        &mut self,
        finding: &Finding,
        source: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let (setting, escapes) = match self.json.as_ref().filter(|json| json.in_string()) {
            _ if self.is_binary => (Setting::Binary, 0),
            Some(json) if json::is_signed(json.path()) => (Setting::Signed, 1),
            Some(json) => (Setting::Text, json::escapes_at(json.path())),
            None => (Setting::Text, 0),
        };
        let site = self.place.site(
            cx.engine(),
            self.embedded.setting().unwrap_or(setting),
            escapes,
        );
        let Some(mut with) = cx.rule(finding, source, &site)? else {
            return Ok(());
        };
        let in_document = self.json.as_ref().is_some_and(Cursor::in_document);
        if in_document && escapes == 0 && source.len() > 1 && source.iter().all(u8::is_ascii_digit)
        {
            // A mask is no JSON value, so a secret that was a number becomes a string.
            with.truncate(if site.can_resize() {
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
