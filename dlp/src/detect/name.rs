//! What a name says about the value that it labels.

use super::value::mentions;

/// The last word of a name that may label a secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stem {
    Key,
    Token,
    /// A word that means the same wherever it ends a name.
    Password,
    /// `pass` or `pwd`, which also end `bypass` and `OLDPWD`.
    ShortPassword,
    Credential,
    Auth,
    Signature,
}

/// What a labelled value must be like to count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Label {
    /// A person may have chosen it.
    Password,
    /// A machine made it.
    Key,
    /// The name may as well be an id's, so only a long and random value counts.
    Weak,
    /// `sig`, a secret only in a shared access signature.
    Signature,
}

/// What makes a `key` a secret one.
const SECRET_KEYS: &str = "api access secret private account auth client master signing encryption \
    license licence app application subscription service admin session consumer preshared server deploy";
/// What makes a `key` a public one, or a way to look something up.
const PLAIN_KEYS: &str = "primary foreign sort partition row range hash \
    object file item map index lookup group routing dedup dedupe unique composite parent child message \
    thread translation project issue resource record entity node column field property attribute meta \
    lock query search start end next last first min max host verify verification websocket \
    instrumentation correlation trace request event task job asset image media upload content data \
    expected derived wrapped encrypted raw the my";
/// A key with one of these anywhere in its name is not secret.
const OPEN_KEYS: [&str; 10] = [
    "pub",
    "cache",
    "idempoten",
    "site",
    "gpg",
    "pgp",
    "test",
    "example",
    "sample",
    "dummy",
];
/// What makes a `token` a cursor, an id, or a form's proof of where it came from.
const PLAIN_TOKENS: &str = "backward forward starting page next continuation pagination paging progress \
    sync cursor csrf xsrf csrfmiddleware authenticity requestverification forgery form idempotency \
    client request cancel cancellation publickey change marker resume file folder doc document node \
    obj parent sheet spreadsheet image upload lock update task version delta skip scroll continue";

/// Whether the eight bytes in `last` end as `word` does.
#[inline(always)]
fn ends(last: u64, word: &[u8]) -> bool {
    let word = &word[word.len().saturating_sub(8)..];
    let wanted = (word.iter()).fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    last & (u64::MAX >> (64 - 8 * word.len())) == wanted
}

/// The stem that `text` ends with, and its length. Most anchors get no further than this.
#[inline]
pub(super) fn stem(text: &[u8]) -> Option<(Stem, usize)> {
    let last = u64::from_be_bytes(*text.last_chunk()?) | u64::from_ne_bytes([0x20; 8]);
    macro_rules! first_of {
        ($($word:literal => $stem:ident,)*) => {
            $(if ends(last, $word) { return Some((Stem::$stem, $word.len())); })*
        };
    }
    first_of! {
        b"key" => Key,
        b"token" => Token,
        b"password" => Password,
        b"secret" => Password,
        b"passwd" => Password,
        b"passphrase" => Password,
        b"pass" => ShortPassword,
        b"pwd" => ShortPassword,
        b"credential" => Credential,
        b"credentials" => Credential,
        b"authorization" => Credential,
        b"bearer" => Credential,
        b"auth" => Auth,
        b"sig" => Signature,
    }
    None
}

/// `words` has a space between each two.
fn ends_with_any(text: &[u8], words: &str) -> bool {
    let (Some(last), all) = (text.last(), words.as_bytes()) else {
        return false;
    };
    memchr::memchr_iter(last.to_ascii_lowercase(), all).any(|end| {
        if all.get(end + 1).is_some_and(|&next| next != b' ') {
            return false;
        }
        let word = all[..=end]
            .rsplit(|&byte| byte == b' ')
            .next()
            .unwrap_or(all);
        let Some(start) = text.len().checked_sub(word.len()) else {
            return false;
        };
        // A short word is also the end of many a vendor's name, as `row` is of `arrow`.
        let stands_apart = || {
            word.len() > 4
                || start == 0
                || !text[start - 1].is_ascii_alphabetic()
                || text[start - 1].is_ascii_lowercase() && text[start].is_ascii_uppercase()
        };
        text[start..].eq_ignore_ascii_case(word) && (stands_apart() || words == SECRET_KEYS)
    })
}

/// `name` ends with its stem, and may have words before it with dots or a space between them.
pub(super) fn label(name: &[u8], (stem, length): (Stem, usize)) -> Option<Label> {
    let before = &name[..name.len().checked_sub(length)?];
    let (kind, joint) = match before {
        [kind @ .., joint @ (b'_' | b'-' | b'.' | b' ')] => (kind, Some(*joint)),
        kind => (kind, None),
    };
    let is_camel_case =
        kind.last().is_some_and(u8::is_ascii_lowercase) && name[before.len()].is_ascii_uppercase();
    let stands_apart = kind.is_empty() || joint.is_some() || is_camel_case;
    let is_variable = !name.iter().any(u8::is_ascii_lowercase);
    match stem {
        Stem::Key if ends_with_any(kind, SECRET_KEYS) => Some(Label::Key),
        Stem::Key if kind.len() < 2 || joint == Some(b' ') || !stands_apart && !is_variable => None,
        Stem::Key if mentions(kind, &OPEN_KEYS) => None,
        Stem::Key if ends_with_any(kind, PLAIN_KEYS) => is_variable.then_some(Label::Weak),
        Stem::Key if is_variable => Some(Label::Key),
        Stem::Key => Some(Label::Weak),
        // `UPLOAD_TOKEN` is a setting, whereas `uploadToken` is a field of some API's.
        Stem::Token if is_variable && !mentions(kind, &["srf", "page"]) => Some(Label::Key),
        Stem::Token => (!ends_with_any(kind, PLAIN_TOKENS)).then_some(Label::Key),
        Stem::Password => Some(Label::Password),
        Stem::ShortPassword => (stands_apart && name != b"PWD").then_some(Label::Password),
        Stem::Credential => Some(Label::Key),
        Stem::Auth => stands_apart.then_some(Label::Key),
        Stem::Signature => (name == b"sig").then_some(Label::Signature),
    }
}

/// What a word after the stem does to a label.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Suffix {
    /// As in `SECRET_KEY_BASE` and `PASSWORD_2`.
    Neutral,
    /// As in `API_KEY_ACME`.
    Unknown,
}

/// None if the name is of something about the secret, as `SECRET_NAME` is.
pub(super) fn suffix(word: &[u8]) -> Option<Suffix> {
    const NEUTRAL: &str = "base prod production live staging dev value old new";
    const ABOUT: &str = "id ids name arn url uri file path hash sha digest fingerprint type version \
        address header prefix salt guid uuid oid hex der pem bytes data public pub key";
    let is_among =
        |words: &str| (words.split(' ')).any(|known| word.eq_ignore_ascii_case(known.as_bytes()));
    if matches!(word, [b'0'..=b'9'] | [b'0'..=b'9', b'0'..=b'9']) || is_among(NEUTRAL) {
        return Some(Suffix::Neutral);
    }
    (word.iter().all(u8::is_ascii_uppercase) && !is_among(ABOUT)).then_some(Suffix::Unknown)
}
