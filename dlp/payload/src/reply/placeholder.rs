//! Placeholders: what a model sees in place of a secret, and how they are found again.

use std::ops::Range;

use crate::{Stop, json};

/// The bytes in a placeholder's tag.
pub const TAG_LENGTH: usize = 8;
const OPENING: &str = "[REDACTED:";
const MAX_RULE: usize = 64;

/// Knows the secret behind each placeholder.
pub trait Originals: Send + Sync + 'static {
    /// The [`Placement::original`](crate::Placement::original) that `tag` was made for.
    fn original(&self, tag: &[u8; TAG_LENGTH]) -> Option<Vec<u8>>;

    /// Whether to stop a reply that has this unknown tag in a tool call, which may write it to a
    /// file. Otherwise, and anywhere else, its placeholder is left as it is.
    fn blocks_unknown(&self, _tag: &[u8; TAG_LENGTH]) -> bool {
        false
    }
}

/// Makes `[REDACTED:rule-id:0123456789abcdef]`, which needs no escaping in JSON.
/// `tag` should be a keyed hash of the secret, so that it is stable and tells nothing.
pub fn placeholder(rule: &str, tag: &[u8; TAG_LENGTH]) -> Vec<u8> {
    let rule: String = rule
        .bytes()
        .take(MAX_RULE)
        .map(|byte| {
            if is_rule_byte(byte) {
                byte as char
            } else {
                '-'
            }
        })
        .collect();
    format!("{OPENING}{rule}:{:016x}]", u64::from_be_bytes(*tag)).into_bytes()
}

/// Each placeholder in `text`, with its tag.
pub fn placeholders(text: &[u8]) -> impl Iterator<Item = (Range<usize>, [u8; TAG_LENGTH])> {
    memchr::memmem::find_iter(text, OPENING).filter_map(|start| {
        let (length, tag) = parse(&text[start..]).ok()?;
        Some((start..start + length, tag))
    })
}

fn is_rule_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')
}

pub(super) enum Search {
    /// A placeholder, and its tag.
    Found(Range<usize>, [u8; TAG_LENGTH]),
    /// None starts before this offset. What follows it may be the beginning of one.
    ClearUntil(usize),
}

pub(super) fn search(text: &[u8]) -> Search {
    for start in memchr::memchr_iter(b'[', text) {
        match parse(&text[start..]) {
            Ok((length, tag)) => return Search::Found(start..start + length, tag),
            Err(reached) if start + reached == text.len() => return Search::ClearUntil(start),
            Err(_) => {}
        }
    }
    Search::ClearUntil(text.len())
}

/// The length and tag of the placeholder that `text` opens with, or else how much of it fits one.
fn parse(text: &[u8]) -> Result<(usize, [u8; TAG_LENGTH]), usize> {
    let literal = |at: usize, wanted: &str| {
        let same = text[at..]
            .iter()
            .zip(wanted.bytes())
            .take_while(|(byte, wanted)| *byte == wanted)
            .count();
        if same == wanted.len() {
            Ok(at + same)
        } else {
            Err(at + same)
        }
    };
    let rule = literal(0, OPENING)?;
    let digits = literal(
        rule + text[rule..]
            .iter()
            .take(MAX_RULE)
            .take_while(|&&byte| is_rule_byte(byte))
            .count(),
        ":",
    )?;
    let end = digits + 2 * TAG_LENGTH;
    let tag = (digits..end).try_fold(0, |tag: u64, at| {
        let digit = text
            .get(at)
            .and_then(|&byte| char::from(byte).to_digit(16))
            .ok_or(at)?;
        Ok::<_, usize>(tag << 4 | u64::from(digit))
    })?;
    Ok((literal(end, "]")?, tag.to_be_bytes()))
}

/// The secret behind `tag`, for a string whose text is escaped `escapes` times.
pub(super) fn restored(
    originals: &dyn Originals,
    tag: &[u8; TAG_LENGTH],
    escapes: u8,
    in_call: bool,
) -> Result<Option<Vec<u8>>, Stop> {
    match originals.original(tag) {
        Some(secret) => Ok(Some(
            (0..escapes).fold(secret, |text, _| json::escape(&text)),
        )),
        None if in_call && originals.blocks_unknown(tag) => Err(Stop::Blocked),
        None => Ok(None),
    }
}
