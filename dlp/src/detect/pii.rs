//! Personal data. Each kind is off until asked for, and each has a validator.

use std::ops::Range;

use crate::alphabet::{Alphabet, BASE62, DIGITS, UPPER_ALNUM};
use crate::finding::RuleRef;
use crate::layer::ORIGIN;
use crate::text::{Step, Text, holding};
use crate::{Finding, Fingerprint, Rule, rules};

/// A kind of personal data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pii {
    /// A payment card number: an issuer's prefix, its length and the Luhn check.
    Card,
    /// A United States social security number, with its hyphens or spaces.
    Ssn,
    /// An international bank account number: its country's length and the mod 97 check.
    Iban,
    /// An email address.
    Email,
    /// A phone number, with a country code or grouped as in North America.
    Phone,
}

impl Pii {
    /// Every kind.
    pub const ALL: &[Self] = &[Self::Card, Self::Ssn, Self::Iban, Self::Email, Self::Phone];

    /// The rule that reports this kind. Its id is the kind's name in lower case.
    pub fn rule(self) -> &'static Rule {
        match self {
            Self::Card => &rules::CARD,
            Self::Ssn => &rules::SSN,
            Self::Iban => &rules::IBAN,
            Self::Email => &rules::EMAIL,
            Self::Phone => &rules::PHONE,
        }
    }

    fn look(self, text: &Text<'_>, at: usize) -> Step<Option<Range<usize>>> {
        let look = match (self, text.bytes[at]) {
            (Self::Email, b'@') => return email(text, at),
            (Self::Card, b'2'..=b'6') => card,
            (Self::Ssn, b'0'..=b'8') => ssn,
            (Self::Iban, b'A'..=b'Z') => iban,
            (Self::Phone, b'+') => international_phone,
            (Self::Phone, b'(' | b'1'..=b'9') => american_phone,
            _ => return Ok(None),
        };
        // Part of a decimal, a version or a UUID.
        let joined = matches!(text.bytes[at - 2..at], [_, b'_'] | [b'0'..=b'9', b'.'] | [b'0'..=b'9' | b'a'..=b'f', b'-']);
        Ok(if joined {
            None
        } else {
            holding(at, || look(text, at))?.map(|end| at..end)
        })
    }
}

static OPENERS: Alphabet = UPPER_ALNUM.with(b"+(");

#[derive(Clone, Default)]
pub(super) struct Cursor {
    next: u64,
}

impl Cursor {
    pub(super) fn advance(
        &mut self,
        kinds: &[Pii],
        text: &Text<'_>,
        out: &mut Vec<Finding>,
    ) -> Step<()> {
        if kinds.is_empty() {
            return Ok(());
        }
        let mut at = text.index(self.next.max(ORIGIN));
        let opens = |pair: &[u8]| (OPENERS.has(pair[1]) & !BASE62.has(pair[0])) | (pair[1] == b'@');
        while let Some(skipped) = text.bytes[at - 1..].windows(2).position(opens) {
            let start = at + skipped;
            self.next = text.position(start);
            at = start + 1;
            for kind in kinds {
                if let Some(span) = kind.look(text, start)? {
                    at = span.end;
                    let mut value = text.bytes[span.clone()].to_ascii_lowercase();
                    value.retain(u8::is_ascii_alphanumeric);
                    let fingerprint = Fingerprint::of_guessable(kind.rule().id(), &value);
                    out.push(text.found(RuleRef::Builtin(kind.rule()), span, fingerprint));
                    break;
                }
            }
        }
        self.next = text.position(text.len());
        Ok(())
    }
}

/// Whether a number can end just before `end`.
fn ends_at(text: &Text<'_>, end: usize) -> Step<bool> {
    Ok(match text.get(end)? {
        b'.' | b'-' => !text.get(end + 1)?.is_ascii_digit(),
        next => !next.is_ascii_alphanumeric() && next != b'_',
    })
}

/// Matches `layout`, in which `d` is any digit and `_` is one of `separators`.
fn laid_out(
    text: &Text<'_>,
    start: usize,
    layout: &[u8],
    separators: &[u8],
) -> Step<Option<usize>> {
    for (offset, &wanted) in layout.iter().enumerate() {
        let byte = text.get(start + offset)?;
        let fits = match wanted {
            b'd' => byte.is_ascii_digit(),
            b'_' => separators.contains(&byte),
            _ => byte == wanted,
        };
        if !fits {
            return Ok(None);
        }
    }
    let end = start + layout.len();
    Ok(ends_at(text, end)?.then_some(end))
}

fn digits(bytes: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    bytes
        .iter()
        .filter(|byte| byte.is_ascii_digit())
        .map(|byte| u32::from(byte - b'0'))
}

fn number(bytes: &[u8]) -> u32 {
    digits(bytes).fold(0, |number, digit| number * 10 + digit)
}

fn card(text: &Text<'_>, start: usize) -> Step<Option<usize>> {
    let end = text.run(&DIGITS, start, 20)?;
    if end - start != 4 {
        return Ok(
            (end - start >= 13 && is_card(&text.bytes[start..end]) && ends_at(text, end)?)
                .then_some(end),
        );
    }
    for layout in [
        "dddd_dddd_dddd_dddd_ddd",
        "dddd_dddd_dddd_dddd",
        "dddd_dddddd_ddddd",
        "dddd_dddddd_dddd",
    ] {
        if let Some(end) = laid_out(text, start, layout.as_bytes(), b" -")?
            && is_card(&text.bytes[start..end])
        {
            return Ok(Some(end));
        }
    }
    Ok(None)
}

fn is_card(written: &[u8]) -> bool {
    let issued = matches!(
        (number(&written[..4]), digits(written).count()),
        (4000..=4999, 13 | 16 | 19) // Visa
            | (5100..=5599 | 2221..=2720 | 2200..=2204, 16) // Mastercard, Mir
            | (3400..=3499 | 3700..=3799, 15) // American Express
            | (3000..=3059 | 3600..=3699 | 3800..=3999, 14 | 16) // Diners Club
            | (3528..=3589 | 6011 | 6200..=6299 | 6440..=6599, 16 | 19) // JCB, Discover, UnionPay
    );
    let luhn = |(place, digit): (usize, u32)| {
        if place % 2 == 1 {
            digit * 2 % 10 + digit / 5
        } else {
            digit
        }
    };
    issued && digits(written).rev().enumerate().map(luhn).sum::<u32>() % 10 == 0
}

fn ssn(text: &Text<'_>, start: usize) -> Step<Option<usize>> {
    Ok(
        laid_out(text, start, b"ddd_dd_dddd", b" -")?.filter(|&end| {
            let ssn = &text.bytes[start..end];
            ssn[3] == ssn[6]
                && !matches!(number(&ssn[..3]), 0 | 666)
                && number(&ssn[4..6]) > 0
                && number(&ssn[7..]) > 0
        }),
    )
}

/// Each length, and the countries whose IBANs have it.
const IBAN_LENGTHS: [(usize, &str); 18] = [
    (15, "NO"),
    (16, "BE"),
    (18, "DK FI FK FO GL NL SD"),
    (19, "MK SI"),
    (20, "AT BA EE KZ LT LU MN XK"),
    (21, "CH HR LI LV"),
    (22, "BG BH CR DE GB GE IE ME RS VA"),
    (23, "AE GI IL IQ OM SO TL"),
    (24, "AD CZ ES MD PK RO SA SE SK TN VG"),
    (25, "LY PT ST"),
    (26, "IS TR"),
    (27, "BI DJ FR GR IT MC MR SM"),
    (28, "AL AZ BY CY DO GT HN HU LB NI PL SV"),
    (29, "BR EG PS QA UA"),
    (30, "JO KW MU YE"),
    (31, "MT SC"),
    (32, "LC"),
    (33, "RU"),
];

fn iban(text: &Text<'_>, start: usize) -> Step<Option<usize>> {
    if !(text.get(start + 1)?.is_ascii_uppercase() && text.run(&DIGITS, start + 2, 2)? == start + 4)
    {
        return Ok(None);
    }
    let opening = &text.bytes[start..start + 4];
    let uses = |countries: &str| {
        countries
            .split(' ')
            .any(|country| opening.starts_with(country.as_bytes()))
    };
    let Some(&(length, _)) = IBAN_LENGTHS.iter().find(|(_, countries)| uses(countries)) else {
        return Ok(None);
    };
    let fold = |rest: u32, symbol: u8| match symbol {
        b'0'..=b'9' => (rest * 10 + u32::from(symbol - b'0')) % 97,
        _ => (rest * 100 + u32::from(symbol - b'A') + 10) % 97,
    };
    let (mut end, mut rest) = (start + 4, 0);
    for count in 4..length {
        end += usize::from(count % 4 == 0 && text.get(end)? == b' ');
        let symbol = text.get(end)?;
        if !UPPER_ALNUM.has(symbol) {
            return Ok(None);
        }
        (end, rest) = (end + 1, fold(rest, symbol));
    }
    Ok((opening.iter().copied().fold(rest, fold) == 1 && ends_at(text, end)?).then_some(end))
}

static MAILBOX: Alphabet = BASE62.with(b"._+-");
static DOMAIN: Alphabet = BASE62.with(b".-");
/// What follows the dot in names such as `icon@2x.png`.
const FILE_TYPES: [&[u8]; 9] = [
    b"png", b"jpg", b"jpeg", b"gif", b"svg", b"webp", b"js", b"css", b"service",
];

fn email(text: &Text<'_>, at: usize) -> Step<Option<Range<usize>>> {
    let mut start = text.run_back(&MAILBOX, at, 64);
    // The letters of an escape before the address are not part of it.
    start += match &text.bytes[start..at] {
        _ if !text.bytes[..start].ends_with(b"\\") => 0,
        [b'u', digits @ ..]
            if digits
                .get(..4)
                .is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)) =>
        {
            5
        }
        [b'n' | b'r' | b't', ..] => 1,
        _ => 0,
    };
    start += text.bytes[start..at]
        .iter()
        .take_while(|byte| !byte.is_ascii_alphanumeric())
        .count();
    if start == at || &text.bytes[start..at] == b"git" || text.bytes[..start].ends_with(b"://") {
        return Ok(None);
    }
    let mut end = holding(start, || text.run(&DOMAIN, at + 1, 255))?;
    end -= text.bytes[at + 1..end]
        .iter()
        .rev()
        .take_while(|byte| !byte.is_ascii_alphanumeric())
        .count();
    let mut labels = text.bytes[at + 1..end].rsplit(|&byte| byte == b'.');
    let top = labels.next().unwrap_or_default();
    let is_top =
        top.len() >= 2 && top.iter().all(u8::is_ascii_alphabetic) && !FILE_TYPES.contains(&top);
    Ok(
        (is_top && top.len() < end - at - 1 && labels.all(|label| !label.is_empty()))
            .then_some(start..end),
    )
}

fn international_phone(text: &Text<'_>, start: usize) -> Step<Option<usize>> {
    if !matches!(text.get(start + 1)?, b'1'..=b'9') {
        return Ok(None);
    }
    let (mut end, mut at, mut count) = (start, start + 1, 0);
    while at < end + 3 && count <= 15 {
        match text.get(at)? {
            b'0'..=b'9' => (end, count) = (at + 1, count + 1),
            b' ' | b'-' | b'.' | b'(' | b')' => {}
            _ => break,
        }
        at += 1;
    }
    let is_decimal = memchr::memchr_iter(b'.', &text.bytes[start..end]).count() == 1;
    let complete = if text.bytes[start + 1] == b'1' {
        count == 11
    } else {
        (9..=15).contains(&count)
    };
    Ok((complete && !is_decimal && ends_at(text, end)?).then_some(end))
}

fn american_phone(text: &Text<'_>, start: usize) -> Step<Option<usize>> {
    for layout in [
        "(ddd) ddd_dddd",
        "(ddd)ddd-dddd",
        "ddd-ddd-dddd",
        "ddd.ddd.dddd",
        "1-ddd-ddd-dddd",
    ] {
        if let Some(end) = laid_out(text, start, layout.as_bytes(), b" -")? {
            // Neither an area code nor an exchange opens with 0 or 1.
            let mut backwards = digits(&text.bytes[start..end]).rev();
            return Ok((backwards.nth(6) > Some(1) && backwards.nth(2) > Some(1)).then_some(end));
        }
    }
    Ok(None)
}
