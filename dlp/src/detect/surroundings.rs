//! What stands around a match, and shows that it is no secret after all.

use std::ops::Range;

use super::value::{self, Mix};
use crate::alphabet::{Alphabet, BASE64, BASE64URL, TEXT};
use crate::text::{Step, Text};

/// With this much base64 around it, a match is part of that data. An AWS secret beside its id is less.
const ENCODED_NEIGHBOURS: usize = 44;
/// What a match has beyond this length counts as data after it.
const LONGEST_USUAL: usize = 256;
/// How far from a Google API key the rest of Firebase's web configuration is looked for.
const FIREBASE_REACH: usize = 120;

/// Whether the bytes at `span` only happen to look like a token, inside a picture's base64 or the like.
pub(super) fn is_in_encoded_data(text: &Text<'_>, span: Range<usize>) -> Step<bool> {
    // Names and paths join their parts with `-` and `_`, so there it takes data on both sides.
    for (alphabet, each_side) in [(&BASE64, 0), (&BASE64URL, ENCODED_NEIGHBOURS / 2)] {
        if !alphabet.has_all(&text.bytes[span.clone()]) {
            continue;
        }
        let before =
            &text.bytes[text.run_back(alphabet, span.start, ENCODED_NEIGHBOURS)..span.start];
        // An open run has taken in all the data after it.
        let end = span.end.min(span.start + LONGEST_USUAL);
        let after = &text.bytes[end..text.run(alphabet, end, ENCODED_NEIGHBOURS)?];
        let around = [before, after].concat();
        if around.len() >= ENCODED_NEIGHBOURS
            && (end == span.end || !before.is_empty())
            && before.len().min(after.len()) >= each_side
            && Mix::of(&around).upper * 5 >= around.len()
            && !value::reads_as_words(&around)
        {
            return Ok(true);
        }
    }
    is_in_wrapped_data(text, span)
}

/// Whether `span` lies in a line of base64 that is as wide as the one above, as in mail and PEM.
fn is_in_wrapped_data(text: &Text<'_>, span: Range<usize>) -> Step<bool> {
    const WIDTHS: [usize; 3] = [60, 64, 76];
    const TOO_WIDE: usize = 80;
    let start = text.run_back(&BASE64, span.start, TOO_WIDE);
    let Some(before) = text.bytes[..start].strip_suffix(b"\n") else {
        return Ok(false);
    };
    let before = before.strip_suffix(b"\r").unwrap_or(before);
    let above = &before[before.len() - BASE64.trailing(before, TOO_WIDE)..];
    // In a list of tokens, each line has the same prefix.
    if !WIDTHS.contains(&above.len()) || above[..3] == text.bytes[span.start..][..3] {
        return Ok(false);
    }
    let end = text.run(&BASE64, start, TOO_WIDE)?;
    Ok(end - start == above.len() && span.end <= end && Mix::of(above).upper * 5 >= above.len())
}

/// Whether the key at `span` stands in Firebase's configuration of an app, which is public by design.
pub(super) fn is_firebase_config(text: &Text<'_>, span: Range<usize>) -> Step<bool> {
    static IN_OBJECT: Alphabet = TEXT.without(b"{}");
    const FIELDS: [&str; 3] = ["authdomain", "messagingsenderid", "firebaseapp.com"];
    let before = &text.bytes[text.run_back(&IN_OBJECT, span.start, FIREBASE_REACH)..span.start];
    let label = &before[before.len().saturating_sub(16)..];
    if !value::mentions(label, &["apikey", "current_key"]) {
        return Ok(false);
    }
    let after = &text.bytes[span.end..text.run(&IN_OBJECT, span.end, FIREBASE_REACH)?];
    Ok(value::mentions(label, &["current_key"])
        || value::mentions(before, &FIELDS)
        || value::mentions(after, &FIELDS))
}
