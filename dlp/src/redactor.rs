//! Masks: what is written in a secret's place, and a scanner that writes them.

use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::binary::Sniffer;
use crate::{Decoding, Engine, Finding, Piece, Scanner};

/// What stands in for a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mask {
    /// `[REDACTED:rule-id]`
    Label,
    /// As many bytes as the secret had, for where a length was already sent: `*`, and its line breaks.
    EqualLength,
}

impl Mask {
    /// Appends the mask for the two halves of a [`Piece::Secret`]. UTF-16 stays UTF-16.
    pub fn write(self, finding: &Finding, source: &[u8], out: &mut Vec<u8>) {
        let wide = finding.decodings & Decoding::Utf16.bit() != 0 && source.contains(&0);
        match self {
            Self::Label if finding.is_continuation() => {}
            Self::Label => {
                for byte in ["[REDACTED:", finding.rule().id()]
                    .into_iter()
                    .flat_map(str::bytes)
                {
                    out.push(byte);
                    out.extend(wide.then_some(0));
                }
                out.push(b']');
            }
            Self::EqualLength => out.extend(source.iter().map(|&byte| match byte {
                b'\r' | b'\n' => byte,
                0 if wide => byte,
                _ => b'*',
            })),
        }
    }
}

/// Writes something else in place of [`Mask::Label`]; see [`Redactor::labelled_by`].
pub trait Labeller: std::fmt::Debug + Send + Sync + UnwindSafe + RefUnwindSafe {
    /// Appends the label for the two halves of a [`Piece::Secret`], continuations too.
    fn write(&mut self, finding: &Finding, source: &[u8], out: &mut Vec<u8>);
}

/// Copies a stream with every secret masked.
///
/// Each method appends to `out` and returns the new findings, each secret once.
#[derive(Debug)]
pub struct Redactor {
    scanner: Scanner,
    writer: Writer,
}

impl Redactor {
    pub(crate) fn new(engine: &Engine, mask: Mask) -> Self {
        let settings = engine.settings();
        let finds_numbers =
            !settings.pii.is_empty() || !settings.custom.is_empty() || settings.known.has_number();
        let start = if finds_numbers { Json::Start } else { Json::No };
        Self {
            scanner: engine.scanner(),
            writer: Writer {
                mask,
                start,
                json: start,
                sniffer: None,
                labeller: None,
                has_masked: false,
            },
        }
    }

    /// Writes [`Mask::EqualLength`] once the input has shown itself to be binary, so that an
    /// archive or a database keeps its offsets. All of a [`Self::push`] counts before its masks.
    #[must_use]
    pub fn keeping_length_in_binary(mut self) -> Self {
        self.writer.sniffer = Some(Sniffer::default());
        self
    }

    /// Has `labeller` write the labels, except in UTF-16.
    #[must_use]
    pub fn labelled_by(mut self, labeller: impl Labeller + 'static) -> Self {
        self.writer.labeller = Some(Box::new(labeller));
        self
    }

    /// After [`Self::keeping_length_in_binary`]: whether a secret was masked in input that is
    /// binary, even if that showed only later.
    pub fn has_masked_binary(&self) -> bool {
        self.writer.has_masked && self.writer.is_binary()
    }

    /// Takes the next bytes. See [`Scanner::push`].
    pub fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Some(sniffer) = &mut self.writer.sniffer {
            sniffer.push(bytes);
        }
        self.scanner
            .push(bytes, |piece| self.writer.write(piece, out, &mut findings));
        findings
    }

    /// Ends the stream. See [`Scanner::finish`].
    pub fn finish(&mut self, out: &mut Vec<u8>) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.scanner
            .finish(|piece| self.writer.write(piece, out, &mut findings));
        self.writer.json = self.writer.start;
        findings
    }

    /// Writes what is held back, while the source is idle. See [`Scanner::release`].
    pub fn release(&mut self, out: &mut Vec<u8>) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.scanner
            .release(|piece| self.writer.write(piece, out, &mut findings));
        findings
    }

    /// See [`Scanner::holds_long_word`].
    pub fn holds_long_word(&self) -> bool {
        self.scanner.holds_long_word()
    }

    /// See [`Scanner::holds_possible_password`].
    pub fn holds_possible_password(&self) -> bool {
        self.scanner.holds_possible_password()
    }

    /// Whether any bytes are held back.
    pub fn is_holding(&self) -> bool {
        self.scanner.is_holding()
    }
}

#[derive(Debug)]
struct Writer {
    mask: Mask,
    start: Json,
    json: Json,
    sniffer: Option<Sniffer>,
    labeller: Option<Box<dyn Labeller>>,
    has_masked: bool,
}

impl Writer {
    fn is_binary(&self) -> bool {
        self.sniffer.is_some_and(|sniffer| sniffer.is_binary())
    }

    fn write(&mut self, piece: Piece<'_>, out: &mut Vec<u8>, findings: &mut Vec<Finding>) {
        match piece {
            Piece::Clean(bytes) => {
                self.json = self.json.after(bytes);
                out.extend_from_slice(bytes);
            }
            Piece::Secret(finding, source) => {
                self.has_masked = true;
                let mask = match self.is_binary() {
                    true => Mask::EqualLength,
                    false => self.mask,
                };
                let number = self.json == Json::Value
                    && source.len() > 1
                    && source.iter().all(u8::is_ascii_digit);
                // A mask is no JSON value, so a secret that was a number becomes a string.
                let quote = (number && !finding.is_continuation()).then_some(b'"');
                out.extend(quote);
                match &mut self.labeller {
                    Some(labeller) if mask == Mask::Label && !source.contains(&0) => {
                        labeller.write(finding, source, out);
                    }
                    _ => mask.write(finding, &source[2 * quote.iter().len()..], out),
                }
                out.extend(quote);
                self.json = self.json.after(source);
                findings.extend((!finding.is_continuation()).then(|| finding.clone()));
            }
        }
    }
}

/// Where a stream stands, for as long as it looks like JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Json {
    Start,
    Value,
    String,
    Escape,
    No,
}

impl Json {
    fn after(mut self, bytes: &[u8]) -> Self {
        for &byte in bytes {
            self = match (self, byte) {
                (Self::No, _) => break,
                (Self::Start, b' ' | b'\t' | b'\r' | b'\n') => Self::Start,
                (Self::Start, b'{' | b'[') | (Self::String, b'"') => Self::Value,
                (Self::String, b'\\') => Self::Escape,
                (Self::Value, b'"') | (Self::String | Self::Escape, _) => Self::String,
                (Self::Value, _) if b"{}[],: \t\r\n0123456789+-.Etruefalsn".contains(&byte) => {
                    Self::Value
                }
                (Self::Start | Self::Value, _) => Self::No,
            };
        }
        self
    }
}
