//! Turns the matches of all detectors and decodings into findings that do not overlap.

use std::cmp::Reverse;
use std::ops::Range;

use crate::Finding;
use crate::engine::Settings;
use crate::finding::RuleRef;
use crate::layer::Layer;
use crate::rules::LABELLED;

/// Overlapping matches are joined up to this length, so that a chain of them holds nothing for ever.
const MAX_JOINED: u64 = 256 * 1024;
/// The longest backslash escape, `\u0041`.
const LONGEST_ESCAPE: u64 = 6;
/// How many backslashes in a row are counted to tell whether the last one opens an escape.
const MAX_BACKSLASHES: u64 = 32;

#[derive(Clone, Default)]
pub(crate) struct Merger {
    /// Matches that a later one may still overlap.
    waiting: Vec<Finding>,
    /// How many of them have been fitted to escapes.
    fitted: usize,
}

impl Merger {
    pub(crate) fn inbox(&mut self) -> &mut Vec<Finding> {
        &mut self.waiting
    }

    pub(crate) fn reset(&mut self) {
        self.waiting.clear();
        self.fitted = 0;
    }

    /// Given that no later match starts before `undecided`, returns the findings that are final,
    /// in order, and the position up to which all else is clean.
    pub(crate) fn settle(
        &mut self,
        settings: &Settings,
        text: &Layer,
        undecided: u64,
        last: bool,
    ) -> (Vec<Finding>, u64) {
        let mut decided = if last {
            undecided
        } else {
            escape_start(text, undecided)
        };
        let mut findings = Vec::new();
        if self.waiting.is_empty() {
            return (findings, decided);
        }
        for found in &mut self.waiting[self.fitted..] {
            // Half an escape left beside a mask would be invalid JSON.
            let start = escape_start(text, found.range.start);
            found.range = start..escape_start(text, found.range.end).max(found.range.start + 1);
        }
        self.waiting
            .sort_unstable_by_key(|found| (found.range.start, found.range.end));
        let mut done = 0;
        while done < self.waiting.len() {
            let (count, range) = overlapping(&self.waiting[done..]);
            if range.end.min(range.start + MAX_JOINED) > decided {
                decided = decided.min(range.start);
                break;
            }
            findings.extend(join(settings, &self.waiting[done..done + count]));
            done += count;
        }
        self.waiting.drain(..done);
        self.fitted = self.waiting.len();
        (findings, decided)
    }
}

/// The start of the backslash escape that `at` is inside, or else `at`.
fn escape_start(text: &Layer, at: u64) -> u64 {
    let before = text.slice(
        at.saturating_sub(LONGEST_ESCAPE + MAX_BACKSLASHES)
            .max(text.start())
            .min(at)..at,
    );
    let Some(back) = before
        .iter()
        .rev()
        .take(LONGEST_ESCAPE as usize - 1)
        .position(|&byte| byte == b'\\')
    else {
        return at;
    };
    let (opening, inside) = before.split_at(before.len() - back);
    let unfinished = match inside {
        [] => true,
        [b'u', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        _ => false,
    };
    let backslashes = opening
        .iter()
        .rev()
        .take_while(|&&byte| byte == b'\\')
        .count();
    if unfinished && backslashes % 2 == 1 {
        at - back as u64 - 1
    } else {
        at
    }
}

/// How many of the sorted `matches` form a chain with the first, and what they cover.
fn overlapping(matches: &[Finding]) -> (usize, Range<u64>) {
    let mut range = matches[0].range();
    let mut count = 1;
    while let Some(next) = matches.get(count)
        && next.range.start < range.end.min(range.start + MAX_JOINED)
    {
        range.end = range.end.max(next.range.end);
        count += 1;
    }
    (count, range)
}

/// How much a match says about its secret. The one that says most names the finding.
fn rank(found: &Finding) -> u8 {
    match &found.rule {
        _ if found.name.is_some() => 4,
        RuleRef::Custom(_) => 3,
        RuleRef::Builtin(rule) if !rule.is_generic() => 2,
        RuleRef::Builtin(rule) => u8::from(!std::ptr::eq(*rule, &LABELLED)),
    }
}

fn join(settings: &Settings, group: &[Finding]) -> Option<Finding> {
    // An exempt match also excuses vaguer and partial matches of the same bytes, but not a
    // different secret inside it.
    let exempt: Vec<_> = group
        .iter()
        .filter(|found| settings.exempts_value(found) || settings.exempts_rule(found))
        .collect();
    let excused = |found: &Finding| {
        exempt.iter().any(|outer| {
            outer.range.start <= found.range.start
                && found.range.end <= outer.range.end
                && (rank(found) < rank(outer)
                    || found.rule == outer.rule && found.name == outer.name)
        })
    };
    let kept = || group.iter().filter(|found| !excused(found));
    let merit = |found: &&Finding| {
        let length = found.range.end - found.range.start;
        (
            rank(found),
            length,
            Reverse((
                found.decodings.count_ones(),
                found.decodings,
                found.range.start,
            )),
            found.fingerprint,
        )
    };
    let mut best = kept()
        .max_by(|a, b| {
            merit(a)
                .cmp(&merit(b))
                .then_with(|| b.rule().id().cmp(a.rule().id()))
        })?
        .clone();
    if best.name.is_some() {
        best.format = kept()
            .filter(|found| found.name.is_none() && found.range == best.range)
            .max_by_key(merit)
            .and_then(|found| match found.rule {
                RuleRef::Builtin(rule) => Some(rule),
                RuleRef::Custom(_) => None,
            });
    }
    for found in kept() {
        best.range = best.range.start.min(found.range.start)..best.range.end.max(found.range.end);
        best.confidence = best.confidence.max(found.confidence);
    }
    Some(best)
}
