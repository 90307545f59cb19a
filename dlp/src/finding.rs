//! What is said about a secret: its rule, place and fingerprint, never its bytes.

use std::ops::Range;
use std::sync::Arc;

use crate::{Fingerprint, Rule};

/// An encoding that was undone to find a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Decoding {
    /// `%41`
    Percent,
    /// Backslash escapes: `\n`, `\/`, `\u0041`, `\x41`.
    Json,
    /// Terminal colour codes inside the secret.
    Ansi,
    /// Standard or URL-safe, on one line or wrapped.
    Base64,
    /// Two digits a byte.
    Hex,
    /// Either byte order.
    Utf16,
}

impl Decoding {
    const ALL: [Self; 6] = [
        Self::Percent,
        Self::Json,
        Self::Ansi,
        Self::Base64,
        Self::Hex,
        Self::Utf16,
    ];

    /// The lower-case name used in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Percent => "percent",
            Self::Json => "json",
            Self::Ansi => "ansi",
            Self::Base64 => "base64",
            Self::Hex => "hex",
            Self::Utf16 => "utf16",
        }
    }

    pub(crate) const fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// How sure it is that a finding is someone's secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Confidence {
    /// A guess that is probably a sample, such as a simple password for a host under example.com.
    Low,
    /// A guess from a label, a URL, or a shape that many issuers share.
    Medium,
    /// A vendor's token, a private key, a known value, or a match of a rule that was asked for.
    High,
}

impl Confidence {
    /// The lower-case name used in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum RuleRef {
    Builtin(&'static Rule),
    Custom(Arc<Rule>),
}

/// One secret in the input. The findings of one input never overlap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub(crate) rule: RuleRef,
    pub(crate) range: Range<u64>,
    pub(crate) fingerprint: Fingerprint,
    /// A set of [`Decoding::bit`].
    pub(crate) decodings: u8,
    pub(crate) name: Option<Arc<str>>,
    pub(crate) format: Option<&'static Rule>,
    pub(crate) continuation: bool,
    pub(crate) confidence: Confidence,
}

impl Finding {
    pub(crate) fn new(rule: RuleRef, range: Range<u64>, fingerprint: Fingerprint) -> Self {
        Self {
            confidence: match &rule {
                RuleRef::Builtin(rule) if rule.is_guess() => Confidence::Medium,
                _ => Confidence::High,
            },
            rule,
            range,
            fingerprint,
            decodings: 0,
            name: None,
            format: None,
            continuation: false,
        }
    }

    /// The rule that matched.
    pub fn rule(&self) -> &Rule {
        match &self.rule {
            RuleRef::Builtin(rule) => rule,
            RuleRef::Custom(rule) => rule,
        }
    }

    /// How sure it is that this is a secret.
    pub fn confidence(&self) -> Confidence {
        self.confidence
    }

    /// Where the secret stands, in bytes from the start of the input as it was given.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// The fingerprint of the decoded secret.
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// The encodings that hid the secret, each once, in no particular order.
    pub fn decodings(&self) -> impl Iterator<Item = Decoding> + use<> {
        let set = self.decodings;
        Decoding::ALL
            .into_iter()
            .filter(move |decoding| set & decoding.bit() != 0)
    }

    /// Whether the secret stands in the input with no encoding.
    pub fn is_plain(&self) -> bool {
        self.decodings == 0
    }

    /// For a known value, the name that it was given.
    pub fn known_name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// For a known value, the built-in rule that also matches it, which says where it belongs.
    pub fn format(&self) -> Option<&'static Rule> {
        self.format
    }

    /// Whether this is more of a secret that was already reported, so not one to count again.
    /// It happens after [`Scanner::release`](crate::Scanner::release).
    pub fn is_continuation(&self) -> bool {
        self.continuation
    }
}
