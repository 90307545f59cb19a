//! Tokens that open a word: vendors' prefixed formats, JWTs, and the secret after an AWS key id.

use std::ops::Range;
use std::sync::LazyLock;

use super::value::{self, Mix};
use crate::alphabet::{Alphabet, BASE64, BASE64URL, DOTTED};
use crate::prefilter::{Mark, TOKEN_LEN};
use crate::rules::prefixed::{Shape, VENDORS};
use crate::rules::{AWS_SECRET, JWT};
use crate::text::{MAX_SECRET, Step, Text, holding};
use crate::{Finding, Rule};

/// A body is judged by this much of it, so that a failure costs little however long the word.
const HEAD: usize = 320;
/// How much of a body is searched for signs of a placeholder.
const PLACEHOLDER_HEAD: usize = 48;
/// How much of a body must read as words for it to be a name rather than a token.
const WORDS_HEAD: usize = 24;
const MAX_JWT_HEADER: usize = 8 * 1024;
/// How far after an AWS key id its secret is recognised without a label.
const AWS_SECRET_REACH: u64 = 64;
const AWS_SECRET_LEN: usize = 40;

struct Prefix {
    bytes: &'static [u8],
    hash: usize,
    shape: &'static Shape,
    rule: &'static Rule,
}

/// The prefixes, by a hash of their first three bytes.
struct Index {
    /// Sorted by hash, and within one hash in the order of the rules.
    prefixes: Vec<Prefix>,
    /// For each hash, one more than the index of its first prefix, or zero.
    first: [u8; 4096],
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut prefixes = Vec::new();
    for vendor in VENDORS {
        for shape in vendor.shapes {
            prefixes.extend(shape.prefixes.split(' ').map(|text| Prefix {
                bytes: text.as_bytes(),
                hash: hash(text.as_bytes()),
                shape,
                rule: &vendor.rule,
            }));
        }
    }
    prefixes.sort_by_key(|prefix| prefix.hash);
    let mut first = [0; 4096];
    for (number, prefix) in (1..=u8::MAX).zip(&prefixes) {
        let slot = &mut first[prefix.hash];
        if *slot == 0 {
            *slot = number;
        }
    }
    Index { prefixes, first }
});

#[inline]
fn hash(word: &[u8]) -> usize {
    (u32::from_le_bytes([word[0], word[1], word[2], 0]).wrapping_mul(0x9e37_79b1) >> 20) as usize
}

#[derive(Clone, Default)]
pub(super) struct Tokens {
    /// The next mark to look at is here or later.
    next: u64,
    /// How far the long token that is being waited on has been read.
    read_to: u64,
    /// A would-be JWT failed here, so one that starts earlier in the same word would too.
    no_jwt_before: u64,
    aws_secret_before: u64,
    /// Where the last token ended. Others are still sought inside it, lest an exempt one hide them.
    covered_to: u64,
}

impl Tokens {
    pub(super) fn advance(&mut self, text: &Text<'_>, out: &mut Vec<Finding>) -> Step<()> {
        let index = &*INDEX;
        let mut from = text.index(self.next);
        for mark in text.marked(Mark::Token, from) {
            if mark < from {
                continue;
            }
            from = mark + 1;
            let start = from - TOKEN_LEN;
            let word = &text.bytes[start..from];
            let first = index.first[hash(word)];
            if first == 0 && !opens_jwt(word) && text.position(start) >= self.aws_secret_before {
                continue;
            }
            self.next = text.position(mark);
            let prefixes = first
                .checked_sub(1)
                .map_or(&[][..], |first| &index.prefixes[usize::from(first)..]);
            if let Some((rule, span)) = self.look(text, start, prefixes)? {
                let end = text.position(span.end);
                if end <= self.covered_to {
                    from = span.end + TOKEN_LEN - 1;
                }
                self.covered_to = self.covered_to.max(end);
                if rule.id() == "aws-access-key-id" {
                    self.aws_secret_before = text.position(span.end) + AWS_SECRET_REACH;
                }
                out.push(text.secret(rule, span));
            }
            self.read_to = 0;
        }
        self.next = text.position(from.max(text.len()));
        Ok(())
    }

    fn look(
        &mut self,
        text: &Text<'_>,
        start: usize,
        prefixes: &[Prefix],
    ) -> Step<Option<(&'static Rule, Range<usize>)>> {
        if text.position(start) < self.aws_secret_before
            && let Some(span) = aws_secret(text, start)?
        {
            return Ok(Some((&AWS_SECRET, span)));
        }
        holding(start, || {
            let word = &text.bytes[start..];
            let hash = hash(word);
            for prefix in prefixes.iter().take_while(|prefix| prefix.hash == hash) {
                if text.has_at(start, prefix.bytes)?
                    && let Some(end) = self.body(text, start, prefix)?
                {
                    return Ok(Some((prefix.rule, start..end)));
                }
            }
            Ok(if opens_jwt(word) {
                self.jwt(text, start)?.map(|end| (&JWT, start..end))
            } else {
                None
            })
        })
    }

    /// Where the token ends, if what follows the prefix is its body.
    fn body(&mut self, text: &Text<'_>, start: usize, prefix: &Prefix) -> Step<Option<usize>> {
        let shape = prefix.shape;
        let from = start + prefix.bytes.len();
        // Room for a full stop or two after a token that may hold dots.
        let limit = shape.max.map_or(HEAD, |max| max + 4);
        let head = &text.bytes[from..text.run(shape.alphabet, from, limit.min(WORDS_HEAD))?];
        if head.len() < shape.min.min(WORDS_HEAD) || value::is_words(head) {
            return Ok(None);
        }
        let run_end = text.run(shape.alphabet, from, limit)?;
        let end = without_final_dots(text, from, run_end);
        let body = &text.bytes[from..end];
        if body.len() < shape.min || shape.check.is_some_and(|check| !check(body)) {
            return Ok(None);
        }
        if let Some(max) = shape.max {
            let after = text.get(end)?;
            let in_base64 = b"+/".contains(&text.bytes[start - 1]) || b"+/=".contains(&after);
            if body.len() > max || after.is_ascii_alphanumeric() || shape.isolated && in_base64 {
                return Ok(None);
            }
        }
        if value::is_placeholder(&body[..body.len().min(PLACEHOLDER_HEAD)]) {
            return Ok(None);
        }
        if run_end < from + limit || text.position(run_end) < self.covered_to {
            return Ok(Some(end));
        }
        self.rest(text, shape.alphabet, start, run_end).map(Some)
    }

    /// Reads on from `from` to the end of the token, each byte once however often it must wait.
    fn rest(
        &mut self,
        text: &Text<'_>,
        alphabet: &Alphabet,
        start: usize,
        from: usize,
    ) -> Step<usize> {
        let resume = from.max(text.index(self.read_to));
        self.read_to = text.position(text.len().min(start + MAX_SECRET));
        let end = text.run(
            alphabet,
            resume,
            (start + MAX_SECRET).saturating_sub(resume),
        )?;
        Ok(without_final_dots(text, from, end))
    }

    fn jwt(&mut self, text: &Text<'_>, start: usize) -> Step<Option<usize>> {
        if text.position(start) < self.no_jwt_before.max(self.covered_to) {
            return Ok(None);
        }
        let dot = text.run(&BASE64URL, start, MAX_JWT_HEADER)?;
        let mut read = dot;
        let mut end = None;
        if dot - start >= 16 && (text.has_at(dot, b".ey")? || text.has_at(dot, b".ew")?) {
            read = self.rest(text, &DOTTED, start, dot + 1)?;
            let mut parts = text.bytes[dot + 1..read].split(|&byte| byte == b'.');
            if let (Some(claims), Some(signature)) = (parts.next(), parts.next())
                && signature.len() >= 16
            {
                end = Some(dot + claims.len() + signature.len() + 2);
            }
        }
        self.no_jwt_before = text.position(end.unwrap_or(read));
        Ok(end)
    }
}

/// Base64 of `{` and then a quote, space or line break.
#[inline]
fn opens_jwt(word: &[u8]) -> bool {
    matches!(
        word,
        [b'e', b'y', b'J' | b'A', ..] | [b'e', b'w', b'o' | b'0', ..]
    )
}

fn without_final_dots(text: &Text<'_>, from: usize, end: usize) -> usize {
    end - text.bytes[from..end]
        .iter()
        .rev()
        .take_while(|&&byte| byte == b'.')
        .count()
}

fn aws_secret(text: &Text<'_>, inside: usize) -> Step<Option<Range<usize>>> {
    let start = text.run_back(&BASE64, inside, 3);
    let end = holding(start, || text.run(&BASE64, start, AWS_SECRET_LEN + 1))?;
    let alone = !BASE64.has(text.bytes[start - 1]);
    Ok((alone && is_aws_secret(&text.bytes[start..end])).then_some(start..end))
}

pub(super) fn is_aws_secret(value: &[u8]) -> bool {
    let mix = Mix::of(value);
    value.len() == AWS_SECRET_LEN
        && BASE64.has_all(value)
        && mix.upper >= 6
        && mix.lower >= 6
        && !value::is_placeholder(value)
}
