//! The ways in which settings, code and markup join a name to its value.

use crate::alphabet::{Alphabet, BASE62};
use crate::text::{Step, Text};

const MAX_SPACES: usize = 40;
const MAX_SUFFIX: usize = 12;

static SPACES: Alphabet = Alphabet::EMPTY.with(b" \t");
static BLANKS: Alphabet = SPACES.with(b"\r\n");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Joint {
    /// `=`, `:`, `=>`, `:=`, `?=`, or a `value` that goes with the name.
    Assignment,
    /// `<name>value</name>`
    Element,
    /// `name("value")` or `("name", "value")`, which lists of names look like too.
    Argument,
    /// Only a space, as in prose.
    Space,
}

/// Where a value stands after its name.
#[derive(Clone, Copy)]
pub(super) struct Opening {
    /// Where the name ends, with the word after its stem if it has one.
    pub(super) name_end: usize,
    pub(super) joint: Joint,
    pub(super) start: usize,
    pub(super) quote: Option<u8>,
}

/// Reads on from the end of a name's stem, to where its value would start.
#[inline]
pub(super) fn after(text: &Text<'_>, stem_end: usize) -> Step<Option<Opening>> {
    let name_end = match text.bytes[stem_end] {
        b'_' => text.run(&BASE62, stem_end + 1, MAX_SUFFIX)?,
        _ => stem_end,
    };
    let mut at = name_end;
    let is_quoted = matches!(text.get(at)?, b'"' | b'\'');
    if is_quoted {
        at += 1;
        at += usize::from(text.get(at)? == b']');
    }
    at = text.run(&SPACES, at, MAX_SPACES)?;
    let (joint, next) = match text.get(at)? {
        sign @ (b'=' | b':') => match (sign, text.get(at + 1)?) {
            (b':', b'=') | (b'=', b'>') => (Joint::Assignment, at + 2),
            (_, b'=' | b':') => return Ok(None),
            (b':', b' ') => (Joint::Assignment, past_type(text, at + 2)?),
            _ => (Joint::Assignment, at + 1),
        },
        b'?' if text.get(at + 1)? == b'=' => (Joint::Assignment, at + 2),
        b'>' if at <= name_end + 1 => (Joint::Element, at + 1),
        b'(' if at == name_end => (Joint::Argument, at + 1),
        b',' if is_quoted => (Joint::Argument, at + 1),
        b'v' if is_quoted && text.has_at(at, b"value=")? => (Joint::Assignment, at + 6),
        // An entry of `env` in a Kubernetes manifest.
        b'\r' | b'\n' if is_after_name_key(text, name_end) => {
            let line = text.run(&BLANKS, at, MAX_SPACES)?;
            if !text.has_at(line, b"value:")? {
                return Ok(None);
            }
            (Joint::Assignment, line + 6)
        }
        _ if at > name_end && !is_quoted => (Joint::Space, at),
        _ => return Ok(None),
    };
    at = text.run(&SPACES, next, MAX_SPACES)?;
    let quote = Some(text.get(at)?).filter(|byte| matches!(byte, b'"' | b'\'' | b'`'));
    Ok(
        (quote.is_some() || joint != Joint::Argument).then(|| Opening {
            name_end,
            joint,
            start: at + usize::from(quote.is_some()),
            quote,
        }),
    )
}

/// Past the type in `name: str = value`, or else `at`.
fn past_type(text: &Text<'_>, at: usize) -> Step<usize> {
    if matches!(text.get(at)?, b's' | b'S' | b'&') {
        for name in [&b"str = "[..], b"string = ", b"String = ", b"&str = "] {
            if text.has_at(at, name)? {
                return Ok(at + name.len());
            }
        }
    }
    Ok(at)
}

fn is_after_name_key(text: &Text<'_>, name_end: usize) -> bool {
    static NAME: Alphabet = BASE62.with(b"_\"'");
    text.bytes[..text.run_back(&NAME, name_end, 64)].ends_with(b"name: ")
}
