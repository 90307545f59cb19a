//! Labelled values: `password=…`, `"api_key": "…"`, `--token …`, `Authorization: Bearer …`.

use super::{token, value};
use crate::alphabet::{Alphabet, BASE62, BASE64, BASE64URL, GRAPHIC};
use crate::finding::RuleRef;
use crate::rules::{
    AWS_SECRET, AZURE_SAS, AZURE_SERVICE_BUS, AZURE_STORAGE, LABELLED, VAULT_LEGACY,
};
use crate::text::{Step, Text, holding};
use crate::{Finding, Rule};

const MAX_NAME: usize = 48;
const MAX_SPACES: usize = 40;
const MAX_VALUE: usize = 2048;
/// A value longer than this is not searched for labels of its own.
const LONG_VALUE: usize = 48;

static SPACES: Alphabet = Alphabet::EMPTY.with(b" \t");
static QUOTED: Alphabet = GRAPHIC.without(b"\"'`\\");
static BARE: Alphabet = QUOTED.without(b"&,;<>(){}[]|");

/// What may follow a label's last word, as in `SECRET_KEY_BASE`.
const SUFFIXES: [&str; 9] = [
    "base",
    "prod",
    "production",
    "live",
    "staging",
    "dev",
    "value",
    "old",
    "new",
];
/// What makes a `key` a secret one.
const SECRET_KEYS: [&str; 17] = [
    "api",
    "access",
    "secret",
    "private",
    "account",
    "auth",
    "client",
    "master",
    "signing",
    "encryption",
    "license",
    "app",
    "subscription",
    "service",
    "admin",
    "session",
    "consumer",
];
/// What makes a `token` a cursor or a piece of syntax.
const PLAIN_TOKENS: [&str; 20] = [
    "backward",
    "forward",
    "starting",
    "page",
    "next",
    "continuation",
    "pagination",
    "progress",
    "sync",
    "cursor",
    "csrf",
    "xsrf",
    "idempotency",
    "client",
    "request",
    "cancel",
    "publickey",
    "change",
    "marker",
    "resume",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Label {
    /// A person may have chosen the value.
    Password,
    /// A machine made the value.
    Key,
    /// `sig`, a secret only in a shared access signature.
    Signature,
}

/// Looks at the name that ends at `at`. Moves `read_to` past a long value.
pub(super) fn look(text: &Text<'_>, at: usize, read_to: &mut u64) -> Step<Option<Finding>> {
    let Some((start, quote)) = value_start(text, at)? else {
        return Ok(None);
    };
    let (before, name) = text.bytes[..at].split_at(text.run_back(&BASE64URL, at, MAX_NAME));
    // After `::` it names a type, as in `AWS::IAM::AccessKey`.
    let Some(label) = label(name).filter(|_| !before.ends_with(b"::")) else {
        return Ok(None);
    };
    // A part of an ARN, as in `…:secret:Name`; or a constant, whose type follows.
    let is_arn_part = before.ends_with(b":") && start == at + 1;
    if text.bytes[at] == b':' && (is_arn_part || before.ends_with(b"const ")) {
        return Ok(None);
    }
    // A line such as `DB_PASSWORD=…` is a setting, whose value may hold any symbol.
    let is_setting = label == Label::Password
        && text.bytes[at] == b'='
        && !name.iter().any(u8::is_ascii_lowercase)
        && (before.is_empty() || before.ends_with(b"\n") || before.ends_with(b"export "));
    let bare = if is_setting { &QUOTED } else { &BARE };
    let (start, end, whole) = holding(start, || value_span(text, start, quote, bare))?;
    if end - start > LONG_VALUE {
        *read_to = text.position(end);
    }
    let secret = &text.bytes[start..end];
    if !whole || secret.len() < 8 {
        return Ok(None);
    }
    if let Some(rule) = vendor(name, secret) {
        return Ok((!value::is_placeholder(secret)).then(|| text.secret(rule, start..end)));
    }
    // In code, a bare word after `=` or `:` is a variable. In settings, it is the value.
    let is_literal = quote.is_some()
        || !name.iter().any(u8::is_ascii_lowercase)
        || text.bytes[at] == b'=' && start == at + 1;
    let is_secret = match label {
        Label::Password => value::is_password(secret, is_literal),
        // Django's keys, among others, are full of symbols.
        Label::Key => {
            value::is_key(secret)
                || quote.is_some()
                    && secret.len() >= 32
                    && name.ends_with(b"SECRET_KEY")
                    && !value::is_placeholder(secret)
        }
        Label::Signature => false,
    };
    Ok(is_secret.then(|| {
        text.found(
            RuleRef::Builtin(&LABELLED),
            start..end,
            value::fingerprint(LABELLED.id(), secret),
        )
    }))
}

/// Where the value starts, and the quote that opened it, if a separator follows the name.
#[inline]
fn value_start(text: &Text<'_>, name_end: usize) -> Step<Option<(usize, Option<u8>)>> {
    let mut at = name_end;
    if text.bytes[at] == b'_' {
        at = text.run(&BASE62, at + 1, 12)?;
        let suffix = &text.bytes[name_end + 1..at];
        let is_number = matches!(suffix, [b'0'..=b'9'] | [b'0'..=b'9', b'0'..=b'9']);
        if !is_number
            && !SUFFIXES
                .iter()
                .any(|known| suffix.eq_ignore_ascii_case(known.as_bytes()))
        {
            return Ok(None);
        }
    }
    if matches!(text.get(at)?, b'"' | b'\'') {
        at += 1;
        at += usize::from(text.get(at)? == b']');
    }
    at = text.run(&SPACES, at, MAX_SPACES)?;
    at += match text.get(at)? {
        b'=' | b':' => match (text.bytes[at], text.get(at + 1)?) {
            (b':', b'=') | (b'=', b'>') => 2,
            (_, b'=' | b':') => return Ok(None),
            _ => 1,
        },
        _ if at == name_end + 1
            && text.bytes[name_end] == b' '
            && needs_no_separator(text, name_end) =>
        {
            0
        }
        _ => return Ok(None),
    };
    at = text.run(&SPACES, at, MAX_SPACES)?;
    Ok(Some(match text.get(at)? {
        quote @ (b'"' | b'\'' | b'`') => (at + 1, Some(quote)),
        _ => (at, None),
    }))
}

/// Whether the name is a flag or an HTTP scheme.
fn needs_no_separator(text: &Text<'_>, name_end: usize) -> bool {
    let name = &text.bytes[text.run_back(&BASE64URL, name_end, MAX_NAME)..name_end];
    name.starts_with(b"--") || name.eq_ignore_ascii_case(b"bearer")
}

/// The value's span, and whether it ends as a value does.
fn value_span(
    text: &Text<'_>,
    mut start: usize,
    quote: Option<u8>,
    bare: &Alphabet,
) -> Step<(usize, usize, bool)> {
    for scheme in [&b"Bearer "[..], b"Basic ", b"Token ", b"token "] {
        if text.has_at(start, scheme)? {
            start += scheme.len();
        }
    }
    let Some(quote) = quote else {
        let end = text.run(bare, start, MAX_VALUE)?;
        let is_code = matches!(text.get(end)?, b'(' | b'[' | b'{' | b'<');
        return Ok((
            start,
            end - const { Alphabet::EMPTY.with(b".:") }.trailing(&text.bytes[start..end], 3),
            !is_code,
        ));
    };
    let mut end = text.run(&QUOTED, start, MAX_VALUE)?;
    while end + 2 < start + MAX_VALUE
        && text.get(end)? == b'\\'
        && matches!(text.get(end + 1)?, b'"' | b'\\' | b'/')
    {
        end = text.run(&QUOTED, end + 2, start + MAX_VALUE - end - 2)?;
    }
    // A quote that closed the string the label was in opens no value.
    let is_structure = matches!(text.get(start)?, b',' | b':' | b']' | b'}');
    Ok((start, end, text.get(end)? == quote && !is_structure))
}

/// What is left of `name` before its last word, if that is `word` in any case.
fn before_word<'a>(name: &'a [u8], word: &str) -> Option<&'a [u8]> {
    let (before, last) = name.split_at_checked(name.len().checked_sub(word.len())?)?;
    last.eq_ignore_ascii_case(word.as_bytes()).then(|| {
        before
            .strip_suffix(b"_")
            .or(before.strip_suffix(b"-"))
            .unwrap_or(before)
    })
}

fn label(name: &[u8]) -> Option<Label> {
    let ends =
        |name: &[u8], words: &[&str]| words.iter().any(|word| before_word(name, word).is_some());
    if let Some(kind) = before_word(name, "key") {
        let is_variable = !kind.is_empty() && !name.iter().any(u8::is_ascii_lowercase);
        let is_open = || {
            value::mentions(
                kind,
                &["pub", "cache", "gpg", "idempotency", "site", "test"],
            )
        };
        return (ends(kind, &SECRET_KEYS) || is_variable && !is_open()).then_some(Label::Key);
    }
    if let Some(kind) = before_word(name, "token") {
        return (!ends(kind, &PLAIN_TOKENS)).then_some(Label::Key);
    }
    // Not `bypass`, `OLDPWD` or `oauth`.
    let stands_alone = |word: &str| {
        before_word(name, word)
            .is_some_and(|before| before.is_empty() || before.len() + word.len() < name.len())
    };
    if ends(name, &["password", "passwd", "passphrase", "secret"])
        || stands_alone("pass")
        || stands_alone("pwd") && name != b"PWD"
    {
        Some(Label::Password)
    } else if ends(
        name,
        &["credential", "credentials", "authorization", "bearer"],
    ) || stands_alone("auth")
    {
        Some(Label::Key)
    } else {
        (name == b"sig").then_some(Label::Signature)
    }
}

/// The formats that have no mark but their label.
fn vendor(name: &[u8], secret: &[u8]) -> Option<&'static Rule> {
    let is_base64 = |symbols: usize| {
        BASE64.leading(secret) == symbols && secret[symbols..].iter().all(|&byte| byte == b'=')
    };
    match secret.len() {
        26 if secret.starts_with(b"s.")
            && BASE62.has_all(&secret[2..])
            && value::is_key(secret) =>
        {
            Some(&VAULT_LEGACY)
        }
        40 if value::mentions(name, &["secret"]) && value::mentions(name, &["aws", "access"]) => {
            token::is_aws_secret(secret).then_some(&AWS_SECRET)
        }
        44 if name == b"sig" && is_base64(43) => Some(&AZURE_SAS),
        44 if name.ends_with(b"SharedAccessKey") && is_base64(43) => Some(&AZURE_SERVICE_BUS),
        88 if value::mentions(name, &["account", "storage"]) && is_base64(86) => {
            Some(&AZURE_STORAGE)
        }
        _ => None,
    }
}
