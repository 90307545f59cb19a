//! The part of a stream that a detector or decoder looks at, and how it asks for more.

use std::ops::Range;

use crate::alphabet::Alphabet;
use crate::detect::value;
use crate::finding::RuleRef;
use crate::prefilter::{Mark, Marked, Marks};
use crate::{Confidence, Finding, Fingerprint, Rule};

/// Stands before and after all text. It is in no alphabet and never occurs in UTF-8.
pub(crate) const EDGE: u8 = 0xff;
/// The longest token or private key that is taken as one secret.
pub(crate) const MAX_SECRET: usize = 64 * 1024;

/// The answer depends on bytes that have not come yet. Those from this index on may be secret.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wait(pub(crate) usize);

pub(crate) type Step<T> = Result<T, Wait>;

/// Runs `look`; if it must wait, the bytes from `start` on are held back.
#[inline]
pub(crate) fn holding<T>(start: usize, look: impl FnOnce() -> Step<T>) -> Step<T> {
    look().map_err(|_| Wait(start))
}

/// A window on a stream. Indices (`usize`) are into the window, and last for one pass; positions
/// (`u64`) are into the stream. At least 128 bytes precede any index that is being looked at.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) marks: &'a Marks,
    /// The position of `bytes[0]`.
    pub(crate) base: u64,
    /// Whether the stream ends with this window.
    pub(crate) last: bool,
}

impl Text<'_> {
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn position(&self, index: usize) -> u64 {
        self.base + index as u64
    }

    pub(crate) fn index(&self, position: u64) -> usize {
        position.saturating_sub(self.base) as usize
    }

    /// The first index from `from` on that the prefilter marked.
    #[inline]
    pub(crate) fn next_mark(&self, mark: Mark, from: usize) -> Option<usize> {
        self.marks.next(mark, from, self.len())
    }

    /// Every index from `from` on that the prefilter marked.
    #[inline]
    pub(crate) fn marked(&self, mark: Mark, from: usize) -> Marked<'_> {
        self.marks.all(mark, from, self.len())
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Step<u8> {
        match self.bytes.get(index) {
            Some(&byte) => Ok(byte),
            None if self.last => Ok(EDGE),
            None => Err(Wait(self.len())),
        }
    }

    /// Where the run of `alphabet` that starts at `from` ends, after `limit` bytes at most.
    #[inline]
    pub(crate) fn run(&self, alphabet: &Alphabet, from: usize, limit: usize) -> Step<usize> {
        let stop = from + limit;
        let end = from
            + alphabet.leading(
                self.bytes
                    .get(from..stop.min(self.len()))
                    .unwrap_or_default(),
            );
        if end < stop {
            self.get(end)?;
        }
        Ok(end)
    }

    /// Where the run of `alphabet` that ends at `end` starts, `limit` bytes back at most.
    #[inline]
    pub(crate) fn run_back(&self, alphabet: &Alphabet, end: usize, limit: usize) -> usize {
        end - alphabet.trailing(&self.bytes[..end], limit)
    }

    #[inline]
    pub(crate) fn has_at(&self, index: usize, literal: &[u8]) -> Step<bool> {
        let rest = self.bytes.get(index..).unwrap_or_default();
        // Literals are short and mostly differ early, where a call to memcmp costs more.
        if rest.iter().zip(literal).any(|(a, b)| a != b) {
            return Ok(false);
        }
        if rest.len() < literal.len() && !self.last {
            return Err(Wait(self.len()));
        }
        Ok(rest.len() >= literal.len())
    }

    /// A match of a secret too random to be guessed.
    pub(crate) fn secret(&self, rule: &'static Rule, span: Range<usize>) -> Finding {
        let fingerprint = Fingerprint::of(&self.bytes[span.clone()]);
        self.found(RuleRef::Builtin(rule), span, fingerprint)
    }

    /// A match of a secret that a person may have chosen.
    pub(crate) fn guessable(&self, rule: &'static Rule, span: Range<usize>) -> Finding {
        let fingerprint = value::fingerprint(rule.id(), &self.bytes[span.clone()]);
        let mut found = self.found(RuleRef::Builtin(rule), span.clone(), fingerprint);
        if value::is_doubtful(&self.bytes[span]) {
            found.confidence = Confidence::Low;
        }
        found
    }

    pub(crate) fn found(
        &self,
        rule: RuleRef,
        span: Range<usize>,
        fingerprint: Fingerprint,
    ) -> Finding {
        Finding::new(
            rule,
            self.position(span.start)..self.position(span.end),
            fingerprint,
        )
    }
}
