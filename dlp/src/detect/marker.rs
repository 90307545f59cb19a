//! Tokens with no prefix, which have a marker at a fixed place inside them.

use super::{surroundings, value};
use crate::alphabet::{Alphabet, BASE62, BASE64, BASE64URL, DOTTED};
use crate::prefilter::ANCHOR_LEN;
use crate::rules::{
    AZURE_ACR, AZURE_ANNOTATED, AZURE_DEVOPS, AZURE_ENTRA, AZURE_EVENT_GRID, AZURE_FUNCTION,
    AZURE_REDIS, AZURE_SEARCH, AZURE_SERVICE_BUS, AZURE_STORAGE, TERRAFORM,
};
use crate::text::{Step, Text, holding};
use crate::{Finding, Rule};

struct Marked {
    rule: &'static Rule,
    alphabet: &'static Alphabet,
    before: usize,
    /// The marker, up to the end of its anchor, and the rest of it.
    marker: (&'static [u8], &'static [u8]),
    /// The fewest and most symbols after the marker, padding apart.
    after: (usize, usize),
}

static ENTRA: Alphabet = DOTTED.with(b"~");

const fn azure(rule: &'static Rule, before: usize, marker: &'static [u8]) -> Marked {
    Marked {
        rule,
        alphabet: &BASE64,
        before,
        marker: (marker, b""),
        after: (6, 6),
    }
}

static MARKED: [Marked; 15] = [
    azure(&AZURE_STORAGE, 76, b"+ASt"),
    azure(&AZURE_STORAGE, 76, b"ACDb"),
    azure(&AZURE_STORAGE, 76, b"+ABa"),
    azure(&AZURE_ACR, 42, b"+ACR"),
    azure(&AZURE_SERVICE_BUS, 33, b"+ASb"),
    azure(&AZURE_SERVICE_BUS, 33, b"+AEh"),
    azure(&AZURE_REDIS, 33, b"AzCa"),
    azure(&AZURE_SEARCH, 42, b"AzSe"),
    azure(&AZURE_EVENT_GRID, 33, b"AZEG"),
    Marked {
        alphabet: &BASE64URL,
        ..azure(&AZURE_FUNCTION, 44, b"AzFu")
    },
    Marked {
        rule: &AZURE_DEVOPS,
        alphabet: &BASE62,
        before: 76,
        marker: (b"AZDO", b""),
        after: (4, 4),
    },
    Marked {
        rule: &AZURE_ANNOTATED,
        alphabet: &BASE62,
        before: 52,
        marker: (b"JQQJ", b"9"),
        after: (27, 29),
    },
    Marked {
        rule: &AZURE_ENTRA,
        alphabet: &ENTRA,
        before: 3,
        marker: (b"7Q~", b""),
        after: (31, 34),
    },
    Marked {
        rule: &AZURE_ENTRA,
        alphabet: &ENTRA,
        before: 3,
        marker: (b"8Q~", b""),
        after: (31, 34),
    },
    Marked {
        rule: &TERRAFORM,
        alphabet: &BASE64URL,
        before: 14,
        marker: (b".atlasv1", b"."),
        after: (60, 90),
    },
];

/// Looks for a token whose marker's anchor ends just before `at`.
#[inline]
pub(super) fn look(text: &Text<'_>, at: usize) -> Step<Option<Finding>> {
    // Each marker's anchor has one of these, so that most words are spared the search.
    match text.bytes[at - ANCHOR_LEN..at] {
        [b'+' | b'A' | b'J', ..] | [.., b'1' | b'~'] => look_closer(text, at),
        _ => Ok(None),
    }
}

fn look_closer(text: &Text<'_>, at: usize) -> Step<Option<Finding>> {
    let ends_here = |marker: &[u8]| {
        marker.last() == Some(&text.bytes[at - 1]) && text.bytes[..at].ends_with(marker)
    };
    let Some(shape) = MARKED.iter().find(|shape| ends_here(shape.marker.0)) else {
        return Ok(None);
    };
    let marker = at - shape.marker.0.len();
    let start = marker - shape.before;
    if text.bytes[start - 1].is_ascii_alphanumeric()
        || !shape.alphabet.has_all(&text.bytes[start..marker])
    {
        return Ok(None);
    }
    holding(start, || {
        if !text.has_at(at, shape.marker.1)? {
            return Ok(None);
        }
        let rest = at + shape.marker.1.len();
        let mut end = text.run(shape.alphabet, rest, shape.after.1)?;
        if end - rest < shape.after.0 || text.get(end)?.is_ascii_alphanumeric() {
            return Ok(None);
        }
        end = text.run(&const { Alphabet::EMPTY.with(b"=") }, end, 2)?;
        let token = &text.bytes[start..end];
        // An Azure DevOps token carries the general marker too.
        let rule = if token.get(76..80) == Some(b"AZDO") {
            &AZURE_DEVOPS
        } else {
            shape.rule
        };
        let is_real =
            !value::is_placeholder(token) && !surroundings::is_in_encoded_data(text, start..end)?;
        Ok(is_real.then(|| text.secret(rule, start..end)))
    })
}
