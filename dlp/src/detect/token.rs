//! Tokens that open a word: vendors' prefixed formats, JWTs, and the secret after an AWS key id.

use std::ops::Range;

use super::index::{INDEX, opens_jwt};
use super::surroundings::{is_firebase_config, is_in_encoded_data};
use super::value::{self, Mix};
use crate::alphabet::{Alphabet, BASE62, BASE64, BASE64URL, DOTTED};
use crate::pattern::{Element, Pattern, UUID};
use crate::prefilter::{Mark, TOKEN_LEN};
use crate::rules::{AWS_SECRET, JWT};
use crate::text::{MAX_SECRET, Step, Text, holding};
use crate::{Finding, Rule};

/// An open run is judged by this much of it, so that a failure costs little however long the word.
const HEAD: usize = 416;
/// How much of a body is searched for signs of a placeholder.
const PLACEHOLDER_HEAD: usize = 48;
/// How much of a body must read as words for it to be a name rather than a token.
const WORDS_HEAD: usize = 24;
const MIN_DISTINCT: usize = 6;
const MAX_JWT_HEADER: usize = 8 * 1024;
/// How far after an AWS key id its secret is recognised without a label.
const AWS_SECRET_REACH: u64 = 64;
const AWS_SECRET_LEN: usize = 40;
/// A prefix this long does not occur in base64 by chance.
const UNMISTAKABLE_PREFIX: usize = 6;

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
            let Some(word) = text.bytes[start..from].first_chunk() else {
                continue;
            };
            if !index.may_match(word) && text.position(start) >= self.aws_secret_before {
                continue;
            }
            self.next = text.position(mark);
            if let Some((rule, span)) = self.look(text, start, word)? {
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

    #[inline(never)]
    fn look(
        &mut self,
        text: &Text<'_>,
        start: usize,
        word: &[u8; TOKEN_LEN],
    ) -> Step<Option<(&'static Rule, Range<usize>)>> {
        if text.position(start) < self.aws_secret_before
            && let Some(span) = aws_secret(text, start)?
        {
            return Ok(Some((&AWS_SECRET, span)));
        }
        holding(start, || {
            for (rule, pattern) in INDEX.candidates(word) {
                if text.has_at(start, pattern.prefix.as_bytes())?
                    && pattern.context.end(&text.bytes[..start])
                    && let Some(end) = self.body(text, start, pattern)?
                {
                    let is_public =
                        word.starts_with(b"AIza") && is_firebase_config(text, start..end)?;
                    return Ok((!is_public).then_some((*rule, start..end)));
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
    fn body(&mut self, text: &Text<'_>, start: usize, pattern: &Pattern) -> Step<Option<usize>> {
        let from = start + pattern.prefix.len();
        let (mut end, mut unfinished, mut elements) = (from, None, pattern.body);
        while let Some(element) = elements.next() {
            let (alphabet, min, max) = match element {
                Element::Literal(literal) if text.has_at(end, literal)? => {
                    end += literal.len();
                    continue;
                }
                Element::Literal(_) => return Ok(None),
                Element::Run { alphabet, min, max } => (alphabet, min, max),
            };
            let limit = max.unwrap_or(HEAD);
            if end == from && alphabet.has(b'_') {
                let head = &text.bytes[from..text.run(alphabet, from, limit.min(WORDS_HEAD))?];
                if value::is_words(head) && !head.iter().all(u8::is_ascii_alphanumeric) {
                    return Ok(None);
                }
            }
            let run_end = text.run(alphabet, end, limit)?;
            let run = &text.bytes[end..without_final_dots(text, end, run_end)];
            if run.len() < min
                || std::ptr::eq(alphabet, &UUID) && !value::is_uuid(run)
                || elements.is_empty() && max.is_some() && alphabet.has(text.get(run_end)?)
            {
                return Ok(None);
            }
            unfinished = (max.is_none() && run_end == end + limit).then_some((alphabet, run_end));
            end += run.len();
        }
        let is_open = matches!(pattern.body.last(), Some(Element::Run { max: None, .. }));
        let body = &text.bytes[from..end];
        let head = &body[..body.len().min(PLACEHOLDER_HEAD)];
        if !is_open && text.get(end)?.is_ascii_alphanumeric()
            || value::is_placeholder(head)
            || value::reads_as_words(head)
            // Such as a DNA sequence, or a row of pixels.
            || Mix::of(head).distinct < MIN_DISTINCT && BASE62.has_all(pattern.prefix.as_bytes())
            || pattern.prefix.len() < UNMISTAKABLE_PREFIX && is_in_encoded_data(text, start..end)?
        {
            return Ok(None);
        }
        match unfinished.filter(|&(_, read)| text.position(read) >= self.covered_to) {
            Some((alphabet, read)) => self.rest(text, alphabet, start, read).map(Some),
            None => Ok(Some(end)),
        }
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
