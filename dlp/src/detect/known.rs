//! Known values: secrets that the caller holds, matched exactly whatever their format.

use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::percent_decode;

use super::value::{self, Mix};
use crate::alphabet::{GRAPHIC, TEXT, WORD};
use crate::finding::RuleRef;
use crate::rules::KNOWN_VALUE;
use crate::text::{MAX_SECRET, Step, Text, Wait};
use crate::{Decoding, Finding, Fingerprint};

/// The shortest usable value. This much of each spelling is searched for, and the rest compared.
const HEAD: usize = 8;
/// The decoders find text of this length by its shape. A shorter value is searched for encoded.
const ALWAYS_DECODED: usize = 24;

/// Why a value cannot be matched as a known value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UnusableValue {
    /// It has fewer than 8 bytes.
    #[error("it is shorter than {HEAD} bytes")]
    TooShort,
    /// It is a plain word, a small number or a repetition.
    #[error("it is too plain to tell from ordinary text")]
    TooPlain,
    /// It has more than 64 KiB.
    #[error("it is longer than {MAX_SECRET} bytes")]
    TooLong,
}

/// One way in which a value may be written.
#[derive(Clone)]
struct Spelling {
    bytes: Vec<u8>,
    decodings: u8,
    name: Arc<str>,
    fingerprint: Fingerprint,
}

impl Spelling {
    fn all_of(name: &str, value: &[u8]) -> Result<Vec<Self>, UnusableValue> {
        let value = value.trim_ascii();
        check(value)?;
        let name = Arc::<str>::from(name);
        let fingerprint = value::fingerprint(KNOWN_VALUE.id(), value);
        let spelling = |(bytes, decodings)| Self {
            bytes,
            decodings,
            name: name.clone(),
            fingerprint,
        };
        Ok(spellings(value).into_iter().map(spelling).collect())
    }

    /// Whether to wait for more after `start`. It is not compared with the value: a sender who can
    /// see what is held back could otherwise guess the value one byte at a time.
    fn may_yet_be(&self, start: &[u8]) -> bool {
        start.len() < self.bytes.len() && (!GRAPHIC.has_all(&self.bytes) || GRAPHIC.has_all(start))
    }
}

#[derive(Clone, Default)]
pub(crate) struct KnownValues {
    /// Sorted by their bytes.
    spellings: Vec<Spelling>,
    heads: OnceLock<Option<AhoCorasick>>,
}

impl KnownValues {
    pub(crate) fn add(&mut self, name: &str, value: &[u8]) -> Result<(), UnusableValue> {
        for new in Spelling::all_of(name, value)? {
            match self
                .spellings
                .binary_search_by(|known| known.bytes.cmp(&new.bytes))
            {
                // Of two names for one value, the later one stands.
                Ok(place) => self.spellings[place].name = new.name,
                Err(place) => self.spellings.insert(place, new),
            }
        }
        self.heads = OnceLock::new();
        Ok(())
    }

    /// Adds the usable ones of many values. One that is known already keeps its name.
    pub(crate) fn extend(&mut self, values: &[(String, Vec<u8>)]) {
        for (name, value) in values {
            self.spellings
                .extend(Spelling::all_of(name, value).unwrap_or_default());
        }
        self.spellings.sort_by(|a, b| a.bytes.cmp(&b.bytes));
        self.spellings.dedup_by(|a, b| a.bytes == b.bytes);
        self.heads = OnceLock::new();
    }

    pub(crate) fn has_number(&self) -> bool {
        self.spellings
            .iter()
            .any(|known| known.decodings == 0 && known.bytes.iter().all(u8::is_ascii_digit))
    }

    fn opening_with<'a>(&'a self, head: &'a [u8]) -> impl Iterator<Item = &'a Spelling> {
        let first = self
            .spellings
            .partition_point(|known| known.bytes.as_slice() < head);
        self.spellings[first..]
            .iter()
            .take_while(move |known| known.bytes.starts_with(head))
    }

    fn next_head(&self, bytes: &[u8], from: usize) -> Option<usize> {
        let heads = self.heads.get_or_init(|| {
            AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostFirst)
                .kind(Some(AhoCorasickKind::ContiguousNFA))
                .build(self.spellings.iter().map(|known| &known.bytes[..HEAD]))
                .ok()
        });
        match heads {
            Some(heads) => heads
                .find(Input::new(bytes).range(from..))
                .map(|found| found.start()),
            // Too many to compile: every place is a candidate.
            None => (from + HEAD <= bytes.len()).then_some(from),
        }
    }
}

fn check(value: &[u8]) -> Result<(), UnusableValue> {
    let mix = Mix::of(value);
    let letters = mix.lower + mix.upper;
    let enough = if letters > 0 && mix.digits > 0 || mix.lower > 1 && mix.upper > 1 {
        HEAD
    } else if mix.other > 0 || letters == 0 {
        12
    } else {
        16
    };
    match value.len() {
        len if len < HEAD => Err(UnusableValue::TooShort),
        len if len > MAX_SECRET => Err(UnusableValue::TooLong),
        len if len < enough || mix.distinct < 5 => Err(UnusableValue::TooPlain),
        _ => Ok(()),
    }
}

/// The value, and those of its encodings that the decoders would not lead back to it.
fn spellings(value: &[u8]) -> Vec<(Vec<u8>, u8)> {
    let replace = |with: fn(u8) -> Option<&'static [u8]>| {
        value
            .iter()
            .flat_map(|byte| with(*byte).unwrap_or(std::slice::from_ref(byte)))
            .copied()
            .collect::<Vec<u8>>()
    };
    let mut all = vec![(value.to_vec(), 0)];
    if !GRAPHIC.has_all(value) || value.contains(&b'%') {
        // As a terminal, a form and JSON write it. And as the decoder leaves it, if it has a `%41` of its own.
        all.push((replace(|byte| (byte == b'\n').then_some(b"\r\n")), 0));
        all.push((
            replace(|byte| (byte == b' ').then_some(b"+")),
            Decoding::Percent.bit(),
        ));
        let json = replace(|byte| match byte {
            b'"' => Some(b"\\\""),
            b'\\' => Some(b"\\\\"),
            b'\n' => Some(b"\\n"),
            _ => None,
        });
        all.push((json, Decoding::Json.bit()));
        all.extend(
            Some(percent_decode(value).collect::<Vec<_>>())
                .filter(|decoded| check(decoded).is_ok())
                .map(|decoded| (decoded, Decoding::Percent.bit())),
        );
    }
    if value.len() < ALWAYS_DECODED || !TEXT.has_all(value) {
        for offset in 0..3 {
            let shifted = [&[0; 2][..offset], value].concat();
            for alphabet in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
                // The symbols at either end also carry bits of whatever stands beside the value.
                let symbols = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
                all.push((
                    alphabet.encode(&shifted).as_bytes()[symbols].to_vec(),
                    Decoding::Base64.bit(),
                ));
            }
        }
        let hex: String = value.iter().map(|byte| format!("{byte:02x}")).collect();
        all.extend(
            [hex.to_uppercase(), hex].map(|digits| (digits.into_bytes(), Decoding::Hex.bit())),
        );
    }
    all
}

#[derive(Clone, Default)]
pub(super) struct Cursor {
    next: u64,
}

impl Cursor {
    pub(super) fn advance(
        &mut self,
        values: &KnownValues,
        text: &Text<'_>,
        out: &mut Vec<Finding>,
    ) -> Step<()> {
        if values.spellings.is_empty() {
            return Ok(());
        }
        let mut from = text.index(self.next.max(crate::layer::ORIGIN));
        while let Some(start) = values.next_head(text.bytes, from) {
            self.next = text.position(start);
            from = start + 1;
            // Of those that match, each opens the next, so the last is the longest.
            let mut longest = None;
            for known in values.opening_with(&text.bytes[start..start + HEAD]) {
                let rest = &text.bytes[start..];
                if !text.last && known.may_yet_be(rest) {
                    return Err(Wait(start));
                }
                if rest.starts_with(&known.bytes) {
                    longest = Some(known);
                }
            }
            if let Some(known) = longest {
                let span = start..start + known.bytes.len();
                let found = text.found(RuleRef::Builtin(&KNOWN_VALUE), span, known.fingerprint);
                out.push(Finding {
                    decodings: known.decodings,
                    name: Some(known.name.clone()),
                    ..found
                });
            }
        }
        from = from.max(text.len() - (HEAD - 1));
        self.next = text.position(from);
        let unfinished = |&start: &usize| {
            let rest = &text.bytes[start..];
            // A word's end is held back anyway, and a value with spaces has to be waited for exactly.
            let is_guessable = |known: &Spelling| {
                !WORD.has_all(&known.bytes[..HEAD]) && GRAPHIC.has_all(&known.bytes)
            };
            !text.last
                && values.opening_with(&rest[..1]).any(|known| {
                    known.bytes.starts_with(rest) || is_guessable(known) && known.may_yet_be(rest)
                })
        };
        (from..text.len())
            .find(unfinished)
            .map_or(Ok(()), |start| Err(Wait(start)))
    }
}
