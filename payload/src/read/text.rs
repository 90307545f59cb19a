//! The innermost reader: runs the scanner, and works out what surrounds each secret.

use egressd_dlp::{Engine, Finding, Piece, Scanner};

use super::{Context, Place, Reader};
use crate::json::{self, Cursor, Span};
use crate::{Setting, Stop};

/// Whether an input is text is told from this much of its start.
const OPENING: u64 = 1024;

pub(crate) struct Text {
    scanner: Scanner,
    seen: Seen,
}

/// What is known from the pieces that the scanner has handed over.
struct Seen {
    place: Place,
    offset: u64,
    is_binary: bool,
    json: Cursor,
}

impl Text {
    pub(crate) fn new(engine: &Engine, place: Place) -> Self {
        Self {
            scanner: engine.scanner(),
            seen: Seen {
                place,
                offset: 0,
                is_binary: false,
                json: Cursor::default(),
            },
        }
    }
}

impl Reader for Text {
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        let mut outcome = Ok(());
        self.scanner
            .push(bytes, |piece| self.seen.take(piece, cx, &mut outcome));
        outcome
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        let mut outcome = Ok(());
        self.scanner
            .finish(|piece| self.seen.take(piece, cx, &mut outcome));
        outcome
    }

    fn cleared(&self) -> u64 {
        self.seen.offset
    }

    fn is_light(&self, _next: &[u8]) -> bool {
        true
    }
}

impl Seen {
    fn take(&mut self, piece: Piece<'_>, cx: &mut Context<'_>, outcome: &mut Result<(), Stop>) {
        if outcome.is_ok() {
            *outcome = match piece {
                Piece::Clean(bytes) => self.pass(bytes),
                Piece::Secret(finding, source) => self
                    .secret(finding, source, cx)
                    .and_then(|()| self.pass(source)),
            };
        }
    }

    fn pass(&mut self, mut bytes: &[u8]) -> Result<(), Stop> {
        let opening = bytes
            .iter()
            .take(OPENING.saturating_sub(self.offset) as usize);
        self.is_binary |= opening.fold(false, |any, byte| {
            any | matches!(byte, ..7 | 14..27 | 28..32 | 0xf8..)
        });
        self.offset += bytes.len() as u64;
        while !bytes.is_empty() {
            let (_, length): (Span, _) = self.json.step(bytes);
            bytes = &bytes[length..];
        }
        Ok(())
    }

    fn secret(
        &mut self,
        finding: &Finding,
        source: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let (setting, escapes) = match self.json.in_string() {
            _ if self.is_binary => (Setting::Binary, 0),
            true if json::is_signed(self.json.path()) => (Setting::Signed, 1),
            true => (Setting::Text, json::escapes_at(self.json.path())),
            false => (Setting::Text, 0),
        };
        if let Some(with) = cx.rule(
            finding,
            source,
            &self.place.site(cx.engine(), setting, escapes),
        )? {
            cx.edit(self.place.origin + self.offset, source.len(), with);
        }
        Ok(())
    }
}
