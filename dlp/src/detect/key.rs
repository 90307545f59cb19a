//! Private keys in PEM and OpenPGP armour.
//!
//! A key is a header, then lines of base64 that follow each other closely, whatever a diff or a
//! line number puts between them. A quote between two lines ends one finding and starts another,
//! so a mask never swallows the structure of JSON.

use std::ops::Range;

use super::value::{self, Mix};
use crate::alphabet::{Alphabet, BASE64, UPPER_ALNUM};
use crate::finding::RuleRef;
use crate::prefilter::{ARMOUR_LEN, Mark};
use crate::rules::{GCP_SERVICE_ACCOUNT, PRIVATE_KEY};
use crate::text::{EDGE, MAX_SECRET, Step, Text, Wait, holding};
use crate::{Finding, Fingerprint, Rule};

const BEGIN: &[u8; ARMOUR_LEN] = b"-----BEGIN";
const END: &[u8] = b"-----END";
const MAX_TITLE: usize = 48;
/// The most that stands between the header and the first line: `Proc-Type`, `Comment` and the like.
const MAX_PREAMBLE: u64 = 256;
const MAX_GAP: u64 = 96;
const FULL_LINE: usize = 40;
/// A longer line is read in parts.
const MAX_LINE: usize = 512;

/// A form writes a space as `+`.
static TITLE: Alphabet = UPPER_ALNUM.with(b" +");
static LINE: Alphabet = BASE64.with(b"=");

#[derive(Clone, Default)]
pub(super) struct Keys {
    next: u64,
    key: Option<Key>,
}

#[derive(Clone)]
struct Key {
    rule: &'static Rule,
    /// Where the header starts, until a finding takes it or a quote cuts it off.
    header: Option<u64>,
    /// The lines that are not yet reported.
    lines: Option<Range<u64>>,
    /// If no line starts by here, the key has ended.
    deadline: u64,
    has_begun: bool,
    /// It has said `Proc-Type: 4,ENCRYPTED`, so whatever follows is its body.
    is_encrypted: bool,
}

impl Keys {
    pub(super) fn advance(&mut self, text: &Text<'_>, out: &mut Vec<Finding>) -> Step<()> {
        loop {
            if let Some(key) = &mut self.key {
                key.read(text, &mut self.next, out).map_err(|Wait(index)| {
                    key.start()
                        .map_or(Wait(index), |start| Wait(text.index(start)))
                })?;
                self.key = None;
            }
            let from = text.index(self.next.max(crate::layer::ORIGIN));
            let marks = text.marked(Mark::Armour, from + ARMOUR_LEN - 1);
            let mut starts = marks.map(|mark| mark + 1 - ARMOUR_LEN);
            let Some(start) = starts.find(|&start| text.bytes[start..].starts_with(BEGIN)) else {
                // The opening of a header is held back as the unfinished word that it is.
                self.next = text.position(from.max(text.len() - BEGIN.len()));
                return Ok(());
            };
            self.next = text.position(start);
            let title = start + BEGIN.len();
            let end = holding(start, || private_title(text, title))?;
            self.next = text.position(end.unwrap_or(title));
            self.key = end.map(|_| Key {
                rule: if value::mentions(&text.bytes[start - 16..start], &["private_key\":"]) {
                    &GCP_SERVICE_ACCOUNT
                } else {
                    &PRIVATE_KEY
                },
                header: Some(text.position(start)),
                lines: None,
                deadline: self.next + MAX_PREAMBLE,
                has_begun: false,
                is_encrypted: false,
            });
        }
    }
}

/// The end of a header or footer, if the title at `at` names a private key.
fn private_title(text: &Text<'_>, at: usize) -> Step<Option<usize>> {
    let end = text.run(&TITLE, at, MAX_TITLE)?;
    let is_private = text.bytes[at..end]
        .windows(11)
        .any(|words| matches!(words, b"PRIVATE KEY" | b"PRIVATE+KEY"));
    Ok((is_private && text.has_at(end, b"-----")?).then_some(end + 5))
}

impl Key {
    fn start(&self) -> Option<u64> {
        self.header.or(self.lines.as_ref().map(|lines| lines.start))
    }

    /// Reads on from `next` to the end of the key.
    fn read(&mut self, text: &Text<'_>, next: &mut u64, out: &mut Vec<Finding>) -> Step<()> {
        while *next <= self.deadline {
            let at = text.index(*next);
            let mut end = at + 1;
            match text.get(at)? {
                EDGE => break,
                b'-' if holding(at, || text.has_at(at, BEGIN))? => break,
                b'-' if holding(at, || text.has_at(at, END))? => {
                    let footer_end = holding(at, || private_title(text, at + END.len()))?;
                    self.report(text, footer_end, out);
                    break;
                }
                b'"' | b'\'' | b'`' | b'\\' => self.report(text, None, out),
                byte if LINE.has(byte) => {
                    end = holding(at, || text.run(&LINE, at, MAX_LINE))?;
                    self.is_encrypted |= &text.bytes[at..end] == b"ENCRYPTED";
                    if self.is_line(&text.bytes[at..end]) {
                        let lines = self.lines.get_or_insert(*next..*next);
                        lines.end = text.position(end);
                        (self.has_begun, self.deadline) = (true, lines.end + MAX_GAP);
                        if lines.end - lines.start >= MAX_SECRET as u64 {
                            self.report(text, None, out);
                        }
                    }
                }
                _ => {}
            }
            *next = text.position(end);
        }
        self.report(text, None, out);
        Ok(())
    }

    fn is_line(&self, run: &[u8]) -> bool {
        let has_capitals = || Mix::of(run).upper * 5 >= run.len();
        match run.len() {
            FULL_LINE.. => {
                self.has_begun
                    || (has_capitals() || self.is_encrypted)
                        && Mix::of(run).lower >= 4
                        && !value::is_placeholder(run)
            }
            16.. if self.has_begun && has_capitals() => true,
            4.. => self.lines.is_some() && run.len().is_multiple_of(4) && run.ends_with(b"="),
            _ => false,
        }
    }

    fn report(&mut self, text: &Text<'_>, footer_end: Option<usize>, out: &mut Vec<Finding>) {
        let header = self.header.take();
        let Some(lines) = self.lines.take() else {
            return;
        };
        let (first, last) = (text.index(lines.start), text.index(lines.end));
        let mut symbols = text.bytes[first..last].to_vec();
        symbols.retain(|&byte| LINE.has(byte));
        let span = header.map_or(first, |header| text.index(header))..footer_end.unwrap_or(last);
        out.push(text.found(RuleRef::Builtin(self.rule), span, Fingerprint::of(&symbols)));
    }
}
