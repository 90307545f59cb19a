//! Labelled values: `password=…`, `"api_key": "…"`, `--token …`, `Authorization: Bearer …`.

use super::name::{self, Label, Stem, Suffix};
use super::separator::{self, Joint, Opening};
use super::{login, token, value};
use crate::alphabet::{Alphabet, BASE62, BASE64, BASE64URL, GRAPHIC};
use crate::rules::{
    AWS_SECRET, AZURE_SAS, AZURE_SERVICE_BUS, AZURE_STORAGE, LABELLED, VAULT_LEGACY, WIREGUARD,
};
use crate::text::{Step, Text, holding};
use crate::{Finding, Rule};

const MAX_NAME: usize = 48;
const MIN_VALUE: usize = 8;
const MAX_VALUE: usize = 2048;
/// A value longer than this is not searched for labels of its own.
const LONG_VALUE: usize = 48;

pub(super) static QUOTED: Alphabet = GRAPHIC.without(b"\"'`\\");
static BARE: Alphabet = QUOTED.without(b"&,;<>(){}[]|");

/// Looks at the name whose `stem` ends at `at`. Moves `read_to` past a long value.
pub(super) fn look(
    text: &Text<'_>,
    at: usize,
    stem: (Stem, usize),
    read_to: &mut u64,
) -> Step<Option<Finding>> {
    let Some(opening) = separator::after(text, at)? else {
        return Ok(None);
    };
    let Opening { joint, quote, .. } = opening;
    if joint == Joint::Space && login::is_netrc(text, at) {
        return login::netrc(text, opening.start);
    }
    // A line such as `DB_PASSWORD=…` is a setting, whose value may hold any symbol.
    let is_setting = text.bytes[opening.name_end] == b'=' && is_setting(text, at, stem.0);
    let bare = if is_setting { &QUOTED } else { &BARE };
    let (start, end, whole) = holding(opening.start, || value_span(text, opening, bare))?;
    let secret = &text.bytes[start..end];
    // All that follows is slower, and few values get this far.
    if secret.len() < MIN_VALUE || secret.len() <= LONG_VALUE && (!whole || value::is_plain(secret))
    {
        return Ok(None);
    }
    let name = &text.bytes[name_start(text, at, stem)..at];
    let Some(label) = label(text, name, at, stem, opening) else {
        return Ok(None);
    };
    if secret.len() > LONG_VALUE {
        *read_to = text.position(end);
    }
    // The rule for Google's keys knows which of them are public.
    if !whole || value::is_public(secret) || secret.len() == 39 && secret.starts_with(b"AIza") {
        return Ok(None);
    }
    if let Some(rule) = vendor(name, secret) {
        return Ok((!value::is_placeholder(secret)).then(|| text.secret(rule, start..end)));
    }
    // In code, a bare word after `=` or `:` is a variable. In settings, it is the value.
    let is_literal = quote.is_some()
        || joint == Joint::Element
        || !name.iter().any(u8::is_ascii_lowercase)
        || text.bytes[at] == b'=' && start == at + 1;
    let is_secret = match label {
        Label::Password => value::is_password(secret, is_literal),
        Label::Key => value::is_key(secret),
        Label::Weak => value::is_long_key(secret),
        Label::Signature => false,
    };
    let is_secret = is_secret
        || is_literal && value::mentions(name, &["secret"]) && value::is_key_with_symbols(secret);
    Ok(is_secret.then(|| text.guessable(&LABELLED, start..end)))
}

/// A stem that stands alone takes the word before it along, as in `api key` and `acme.key`.
fn name_start(text: &Text<'_>, at: usize, (stem, length): (Stem, usize)) -> usize {
    let start = text.run_back(&BASE64URL, at, MAX_NAME);
    match stem == Stem::Key && at - start == length && b". ".contains(&text.bytes[start - 1]) {
        true => text.run_back(&BASE64URL, start - 1, MAX_NAME),
        false => start,
    }
}

fn label(
    text: &Text<'_>,
    name: &[u8],
    at: usize,
    stem: (Stem, usize),
    opening: Opening,
) -> Option<Label> {
    let before = &text.bytes[..at - name.len()];
    // After `::` it names a type, as in `AWS::IAM::AccessKey`. After `:` it is part of an ARN.
    let is_arn_part = text.bytes[at] == b':' && before.ends_with(b":") && opening.start == at + 1;
    let is_typed = text.bytes[at] == b':' && before.ends_with(b"const ") && opening.quote.is_none();
    if before.ends_with(b"::") || before.ends_with(b"</") || is_arn_part || is_typed {
        return None;
    }
    let label = name::label(name, stem)?;
    let suffix = match opening.name_end > at {
        true => name::suffix(&text.bytes[at + 1..opening.name_end])?,
        false => Suffix::Neutral,
    };
    let is_firm = match opening.joint {
        Joint::Assignment | Joint::Element => true,
        Joint::Argument => false,
        Joint::Space => {
            name.starts_with(b"-")
                || name.eq_ignore_ascii_case(b"bearer")
                || opening.quote.is_some()
        }
    };
    match label {
        _ if is_firm && suffix == Suffix::Neutral => Some(label),
        Label::Password | Label::Key => Some(Label::Weak),
        Label::Weak | Label::Signature => None,
    }
}

fn is_setting(text: &Text<'_>, at: usize, stem: Stem) -> bool {
    static VARIABLE: Alphabet = crate::alphabet::UPPER_ALNUM.with(b"_");
    let (before, name) = text.bytes[..at].split_at(text.run_back(&VARIABLE, at, MAX_NAME));
    (matches!(stem, Stem::Password | Stem::ShortPassword) || name.ends_with(b"SECRET_KEY"))
        && (before.ends_with(b"\n") || before.ends_with(b"export "))
}

/// The value's span, and whether it ends as a value does.
fn value_span(text: &Text<'_>, opening: Opening, bare: &Alphabet) -> Step<(usize, usize, bool)> {
    let mut start = opening.start;
    if matches!(
        text.get(start)?,
        b'A' | b'B' | b'K' | b'S' | b'T' | b'b' | b't'
    ) {
        const SCHEMES: [&str; 9] = [
            "Bearer ", "bearer ", "Basic ", "Token ", "token ", "Bot ", "SSWS ", "ApiKey ", "Key ",
        ];
        for scheme in SCHEMES {
            if text.has_at(start, scheme.as_bytes())? {
                start += scheme.len();
            }
        }
    }
    let Some(quote) = opening.quote else {
        let end = text.run(bare, start, MAX_VALUE)?;
        let is_whole = match text.get(end)? {
            b'<' => text.get(end + 1)? == b'/',
            b'(' | b'[' | b'{' => false,
            _ => opening.joint != Joint::Element,
        };
        let stops = const { Alphabet::EMPTY.with(b".:") }.trailing(&text.bytes[start..end], 3);
        return Ok((start, end - stops, is_whole));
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
        44 if matches!(name, b"PrivateKey" | b"PresharedKey") && is_base64(43) => Some(&WIREGUARD),
        88 if value::mentions(name, &["account", "storage"]) && is_base64(86) => {
            Some(&AZURE_STORAGE)
        }
        _ => None,
    }
}
