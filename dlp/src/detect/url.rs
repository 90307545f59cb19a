//! Passwords in URLs: `scheme://user:password@host`.

use super::value;
use crate::alphabet::{Alphabet, BASE62, DIGITS, GRAPHIC};
use crate::rules::{MONGODB_URL, OTHER_URL, POSTGRES_URL};
use crate::text::{Step, Text, holding};
use crate::{Confidence, Finding};

const MAX_USER: usize = 128;
/// The longest password and host together.
const MAX_REST: usize = 512;
pub(crate) const MIN_PASSWORD: usize = 3;
/// From the `://` on.
pub(crate) const MAX_UNDECIDED: u64 = (4 + MAX_USER + MAX_REST) as u64;

static AUTHORITY: Alphabet = GRAPHIC.without(b"/\\\"'`<>");
static USER: Alphabet = AUTHORITY.without(b":?#[],");
static SCHEME: Alphabet = BASE62.with(b"+");

/// Looks at the URL whose `://` ends just before `user`.
pub(super) fn look(text: &Text<'_>, user: usize) -> Step<Option<Finding>> {
    if !text.bytes[..user].ends_with(b"://") {
        return Ok(None);
    }
    let (start, end) = holding(user, || {
        let colon = text.run(&USER, user, MAX_USER)?;
        let has_password = text.get(colon)? == b':';
        Ok((
            colon + 1,
            if has_password {
                end_of_authority(text, colon + 1)?
            } else {
                colon
            },
        ))
    })?;
    let rest = text.bytes.get(start..end).unwrap_or_default();
    let Some(at_sign) = memchr::memrchr(b'@', rest) else {
        return Ok(None);
    };
    let (password, host) = (&rest[..at_sign], &rest[at_sign + 1..]);
    let port = DIGITS.leading(password);
    let is_port = (2..=5).contains(&port)
        && password
            .get(port)
            .is_some_and(|byte| b"?#,;".contains(byte));
    if password.len() < MIN_PASSWORD
        || host.is_empty()
        || is_port
        || is_stand_in(&text.bytes[user..start - 1], password, host)
    {
        return Ok(None);
    }
    let rule = match &text.bytes[text.run_back(&SCHEME, user - 3, 32)..user - 3] {
        scheme if scheme.starts_with(b"postgres") => &POSTGRES_URL,
        scheme if scheme.starts_with(b"mongodb") => &MONGODB_URL,
        _ => &OTHER_URL,
    };
    let mut found = text.guessable(rule, start..start + at_sign);
    if is_for_manuals(host) && !value::is_key(password) {
        found.confidence = Confidence::Low;
    }
    Ok(Some(found))
}

/// Whether `host` is this machine, or a name that is reserved for examples.
fn is_for_manuals(host: &[u8]) -> bool {
    static NAME: Alphabet = BASE62.with(b".-_");
    let name = host[..NAME.leading(host)].to_ascii_lowercase();
    let mut labels = name.rsplit(|&byte| byte == b'.');
    matches!(
        (labels.next(), labels.next()),
        (
            Some(b"localhost" | b"example" | b"invalid" | b"test" | b"host" | b"hostname"),
            _
        ) | (_, Some(b"example"))
    ) || name.starts_with(b"127.")
        || host.starts_with(b"[::1]")
}

/// Whether `bytes` end in `://user:password`, or in that and an `@` with no host yet.
pub(crate) fn may_end_in_password(bytes: &[u8]) -> bool {
    let Some(scheme_end) = memchr::memmem::rfind(bytes, b"://") else {
        return false;
    };
    let rest = &bytes[scheme_end + 3..];
    let Some(password) = rest[USER.leading(rest)..].strip_prefix(b":") else {
        return false;
    };
    let port = DIGITS.leading(password);
    // As in "waiting for http://host:8080...".
    let is_port = (2..=5).contains(&port) && !password[port..].iter().any(u8::is_ascii_alphabetic);
    password.len() >= MIN_PASSWORD
        && AUTHORITY.has_all(password)
        && !password[..password.len() - 1].contains(&b'@')
        && !is_port
}

/// A password in base64 may hold a slash, which would otherwise start the path.
fn end_of_authority(text: &Text<'_>, password: usize) -> Step<usize> {
    const MIN_BASE64: usize = 16;
    const MAX_BASE64: usize = 128;
    static PADDED: Alphabet = BASE62.with(b"+/=");
    let end = text.run(&AUTHORITY, password, MAX_REST)?;
    let head = &text.bytes[password..end];
    let is_port = (2..=5).contains(&head.len()) && DIGITS.leading(head) == head.len();
    if is_port || head.contains(&b'@') || text.get(end)? != b'/' {
        return Ok(end);
    }
    let at_sign = text.run(&PADDED, password, MAX_BASE64)?;
    if at_sign > end && at_sign - password >= MIN_BASE64 && text.get(at_sign)? == b'@' {
        return text.run(&AUTHORITY, at_sign, MAX_REST);
    }
    Ok(end)
}

/// Whether this is a template, or a manual's or test's password rather than someone's.
pub(super) fn is_stand_in(user: &[u8], password: &[u8], host: &[u8]) -> bool {
    let is_made_up = |name: &[u8]| {
        value::mentions(
            name,
            &["example", "localhost", "127.0.0.1", "host", "foo", "test"],
        )
    };
    password == user
        || value::is_template(password)
        || value::is_stand_in(password)
        || matches!(password, b"x-oauth-basic" | b"pwd" | b"bar" | b"baz")
        || value::is_words(password)
            && (is_made_up(host) || value::is_stand_in(user) || user.starts_with(b"user"))
}
