//! Credentials in formats of their own: netrc files, curl's `-u`, and PuTTY's key files.

use super::label::QUOTED;
use super::{url, value};
use crate::alphabet::{Alphabet, BASE64, DIGITS, GRAPHIC, TEXT};
use crate::rules::{CURL_PASSWORD, NETRC_PASSWORD, PUTTY_KEY};
use crate::text::{Step, Text, holding};
use crate::{Finding, Fingerprint};

const MAX_WORD: usize = 256;
/// How far before a password the rest of its entry or command is looked for.
const LOOK_BACK: usize = 120;
/// Room for either half of the largest RSA key.
const MAX_PUTTY_PART: usize = 8 * 1024;

/// Whether `at` ends the keyword in `login NAME password` or `machine NAME password`.
pub(super) fn is_netrc(text: &Text<'_>, at: usize) -> bool {
    let Some(before) = text.bytes[at - LOOK_BACK..at].strip_suffix(b"password") else {
        return false;
    };
    if !before.last().is_some_and(u8::is_ascii_whitespace) {
        return false;
    }
    let mut words = (before.rsplit(u8::is_ascii_whitespace)).filter(|word| !word.is_empty());
    match (words.next(), words.next()) {
        (Some(host), Some(b"machine")) => host.contains(&b'.'),
        (_, Some(b"login")) => {
            words.next() == Some(b"default")
                || words.next().is_some_and(|word| word.ends_with(b"machine"))
        }
        _ => false,
    }
}

pub(super) fn netrc(text: &Text<'_>, start: usize) -> Step<Option<Finding>> {
    let end = holding(start, || text.run(&QUOTED, start, MAX_WORD))?;
    let password = &text.bytes[start..end];
    let is_secret =
        password.len() >= 6 && !value::is_template(password) && !value::is_stand_in(password);
    Ok(is_secret.then(|| text.guessable(&NETRC_PASSWORD, start..end)))
}

/// Looks at what follows a ` -u `, or the `--us` of `--user`, that ends just before `at`.
pub(super) fn curl(text: &Text<'_>, at: usize) -> Step<Option<Finding>> {
    static USER: Alphabet = QUOTED.without(b":");
    if memchr::memmem::find(&text.bytes[at - LOOK_BACK..at], b"curl ").is_none() {
        return Ok(None);
    }
    let at = match text.bytes[at - 1] {
        b' ' => at,
        _ if text.has_at(at, b"er ")? || text.has_at(at, b"er=")? => at + 3,
        _ => return Ok(None),
    };
    let user = at + usize::from(matches!(text.get(at)?, b'"' | b'\''));
    let colon = text.run(&USER, user, MAX_WORD)?;
    if text.get(colon)? != b':' {
        return Ok(None);
    }
    let end = text.run(&QUOTED, colon + 1, MAX_WORD)?;
    // Many APIs take their key as the user, with no password.
    if end == colon + 1 && value::is_long_key(&text.bytes[user..colon]) {
        return Ok(Some(text.guessable(&CURL_PASSWORD, user..colon)));
    }
    let (user, password) = (&text.bytes[user..colon], &text.bytes[colon + 1..end]);
    let is_secret = password.len() >= 8
        && value::is_password(password, true)
        && !url::is_stand_in(user, password, b"");
    Ok(is_secret.then(|| text.guessable(&CURL_PASSWORD, colon + 1..end)))
}

/// Looks for the private half of the key whose `PuTTY-User-Key-` ends just before `at`.
pub(super) fn putty(text: &Text<'_>, at: usize) -> Step<Option<Finding>> {
    static BREAKS: Alphabet = Alphabet::EMPTY.with(b"\r\n");
    static LINE: Alphabet = TEXT.without(b"\r\n\"\\");
    static SYMBOLS: Alphabet = BASE64.with(b"=");
    const HEADING: &[u8] = b"Private-Lines: ";
    if !text.has_at(at, b"File-")? {
        return Ok(None);
    }
    let mut line = at;
    while !text.has_at(line, HEADING)? {
        let end = text.run(&LINE, line, MAX_WORD)?;
        let is_another = line > at && text.bytes[line..end].starts_with(b"PuTTY-");
        line = text.run(&BREAKS, end, 2)?;
        if line == end || is_another || line > at + MAX_PUTTY_PART {
            return Ok(None);
        }
    }
    let start = text.run(&BREAKS, text.run(&DIGITS, line + HEADING.len(), 4)?, 2)?;
    let (mut end, mut symbols) = (start, Vec::new());
    while end < start + MAX_PUTTY_PART {
        let line = text.run(&BREAKS, end, 2)?;
        let line_end = text.run(&SYMBOLS, line, MAX_WORD)?;
        if line_end == line || GRAPHIC.has(text.get(line_end)?) {
            break;
        }
        symbols.extend_from_slice(&text.bytes[line..line_end]);
        end = line_end;
    }
    let rule = crate::finding::RuleRef::Builtin(&PUTTY_KEY);
    Ok((symbols.len() >= 32).then(|| text.found(rule, start..end, Fingerprint::of(&symbols))))
}
