//! The caller's own rules: a regular expression that runs near its keywords.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::pool::Pool;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, meta};

use super::value;
use crate::finding::RuleRef;
use crate::layer::ORIGIN;
use crate::text::{EDGE, Step, Text, Wait};
use crate::{Conditions, Finding, Rule};

/// A match may start this far after a keyword's end, or as far before it on the same line.
const REACH: usize = 256;
/// A match of this length is always seen whole; one of twice this length never is.
const MAX_MATCH: usize = 2048;
const MAX_KEYWORD: usize = 64;
const MAX_ID: usize = 128;

/// Why a custom rule was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RuleError {
    /// The expression does not compile, for the reason given on one line.
    #[error("invalid regex: {0}")]
    Regex(String),
    /// The expression needs no bytes to match.
    #[error("the regex matches empty text, so it would match everywhere")]
    MatchesEmpty,
    /// A keyword is empty or too long.
    #[error("a keyword must have 1 to {MAX_KEYWORD} bytes")]
    Keyword,
    /// The id could not stand in a mask or a header.
    #[error("a rule id must be 1 to {MAX_ID} letters, digits, `-`, `_` or `.`")]
    Id,
    /// The id is taken.
    #[error("there is already a rule with this id")]
    DuplicateId,
}

fn dialect() -> syntax::Config {
    syntax::Config::new()
        .unicode(false)
        .utf8(false)
        .multi_line(true)
        .crlf(true)
}

fn compile(regex: &str) -> Result<meta::Regex, RuleError> {
    match compile_any(regex)? {
        (_, true) => Err(RuleError::MatchesEmpty),
        (regex, false) => Ok(regex),
    }
}

/// Compiles an expression, and tells whether it matches empty text.
pub(super) fn compile_any(regex: &str) -> Result<(meta::Regex, bool), RuleError> {
    // A syntax error quotes the expression over several lines, and ends with the reason.
    let invalid = |error: &dyn std::error::Error| {
        RuleError::Regex(
            error
                .to_string()
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("error: ")
                .to_owned(),
        )
    };
    let tree = syntax::parse_with(regex, &dialect()).map_err(|error| invalid(&error))?;

    let built = meta::Regex::builder()
        .configure(meta::Config::new().utf8_empty(false))
        .build_from_hir(&tree);
    let regex =
        built.map_err(|error| invalid(std::error::Error::source(&error).unwrap_or(&error)))?;
    Ok((regex, tree.properties().minimum_len() == Some(0)))
}

type Caches = Pool<Option<Cache>, fn() -> Option<Cache>>;

struct Custom {
    rule: Arc<Rule>,
    keywords: Vec<String>,
    pattern: String,
    conditions: Conditions,
    regex: meta::Regex,
    /// The same expression, to ask whether an unfinished text can still match.
    automaton: OnceLock<Option<DFA>>,
    caches: Caches,
}

impl Custom {
    /// The first of `starts` at which a match is still open at the end of `bytes`, or, if
    /// `or_matched`, has been made.
    fn first_open(
        &self,
        bytes: &[u8],
        mut starts: Range<usize>,
        or_matched: bool,
    ) -> Option<usize> {
        let automaton = self.automaton.get_or_init(|| {
            DFA::builder()
                .configure(
                    DFA::config()
                        .unicode_word_boundary(true)
                        .skip_cache_capacity_check(true),
                )
                .syntax(dialect())
                .thompson(thompson::Config::new().utf8(false))
                .build(&self.pattern)
                .ok()
        });
        // Whatever the automaton cannot tell counts as open.
        let Some(dfa) = automaton else {
            return starts.next();
        };
        let mut cache = self.caches.get();
        let cache = cache.get_or_insert_with(|| dfa.create_cache());
        starts.find(|&start| is_open(dfa, cache, bytes, start, or_matched).unwrap_or(true))
    }

    fn secret_in(&self, input: &Input<'_>, whole: Range<usize>) -> Range<usize> {
        if self
            .regex
            .group_info()
            .to_index(Default::default(), "secret")
            .is_none()
        {
            return whole;
        }
        let mut groups = self.regex.create_captures();
        self.regex.search_captures(
            &input.clone().span(whole.clone()).anchored(Anchored::Yes),
            &mut groups,
        );
        groups
            .get_group_by_name("secret")
            .filter(|span| !span.is_empty())
            .map_or(whole, |span| span.range())
    }
}

fn is_open(
    dfa: &DFA,
    cache: &mut Cache,
    bytes: &[u8],
    start: usize,
    or_matched: bool,
) -> Option<bool> {
    let mut state = dfa
        .start_state_forward(
            cache,
            &Input::new(bytes).range(start..).anchored(Anchored::Yes),
        )
        .ok()?;
    for &byte in &bytes[start..] {
        state = dfa.next_state(cache, state, byte).ok()?;
        if state.is_dead() || byte == EDGE && !state.is_match() {
            return Some(false);
        }
        if state.is_quit() || or_matched && state.is_match() {
            return Some(true);
        }
    }
    if !state.is_match() {
        return Some(true);
    }
    // The automaton reports a match one byte late, and dies one byte later still.
    let cleared = cache.clear_count();
    for byte in 0..=u8::MAX {
        if !dfa.next_state(cache, state, byte).ok()?.is_dead() || cache.clear_count() != cleared {
            return Some(true);
        }
    }
    Some(dfa.next_eoi_state(cache, state).ok()?.is_match())
}

#[derive(Clone, Default)]
pub(crate) struct CustomRules {
    rules: Vec<Arc<Custom>>,
    keywords: OnceLock<Option<meta::Regex>>,
}

impl CustomRules {
    pub(crate) fn add(
        &mut self,
        id: &str,
        keywords: &[impl AsRef<str>],
        regex: &str,
        conditions: Conditions,
    ) -> Result<(), RuleError> {
        if !(1..=MAX_ID).contains(&id.len()) || !crate::alphabet::DOTTED.has_all(id.as_bytes()) {
            return Err(RuleError::Id);
        }
        if self.rules().any(|rule| rule.id() == id) || Rule::builtin().any(|rule| rule.id() == id) {
            return Err(RuleError::DuplicateId);
        }
        let keywords: Vec<String> = keywords
            .iter()
            .map(|keyword| keyword.as_ref().to_owned())
            .collect();
        if keywords
            .iter()
            .any(|keyword| !(1..=MAX_KEYWORD).contains(&keyword.len()))
        {
            return Err(RuleError::Keyword);
        }
        self.rules.push(Arc::new(Custom {
            rule: Arc::new(Rule::custom(id)),
            keywords,
            pattern: regex.to_owned(),
            conditions,
            regex: compile(regex)?,
            automaton: OnceLock::new(),
            caches: Pool::new(|| None),
        }));
        self.keywords = OnceLock::new();
        Ok(())
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().map(|custom| &*custom.rule)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    fn next_keyword(&self, bytes: &[u8], from: usize) -> Option<usize> {
        let keywords = self.keywords.get_or_init(|| {
            let escaped = |keyword: &String| {
                keyword
                    .bytes()
                    .map(|byte| format!("\\x{byte:02x}"))
                    .collect::<String>()
            };
            let all: Vec<String> = self
                .rules
                .iter()
                .flat_map(|custom| &custom.keywords)
                .map(escaped)
                .collect();
            compile(&if all.is_empty() {
                "[a&&b]".to_owned()
            } else {
                format!("(?i){}", all.join("|"))
            })
            .ok()
        });
        match keywords {
            Some(keywords) => keywords
                .find(Input::new(bytes).range(from..))
                .map(|found| found.start()),
            // Too many to compile: every place is a candidate.
            None => (from < bytes.len()).then_some(from),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Cursor {
    /// Keywords that end here or earlier have been seen.
    seen: u64,
    rules: Vec<Progress>,
}

#[derive(Clone, Default)]
struct Progress {
    /// No match starts before this.
    next: u64,
    /// Where matches may start, being near a keyword.
    near: VecDeque<Range<u64>>,
}

impl Cursor {
    pub(super) fn advance(
        &mut self,
        rules: &CustomRules,
        text: &Text<'_>,
        out: &mut Vec<Finding>,
    ) -> Step<()> {
        if rules.is_empty() {
            return Ok(());
        }
        for custom in &rules.rules[self.rules.len()..] {
            let everywhere = custom.keywords.is_empty().then_some(0..u64::MAX / 2);
            self.rules.push(Progress {
                next: ORIGIN,
                near: everywhere.into_iter().collect(),
            });
        }
        self.note_keywords(rules, text);
        let mut held = text.len();
        for (custom, progress) in rules.rules.iter().zip(&mut self.rules) {
            let waiting = progress
                .search(custom, text, out)
                .err()
                .map(|Wait(start)| start);
            // A keyword yet to come may claim what stands before it.
            let claimable = reach_back(text, text.len()).max(text.index(progress.next))..text.len();
            let open = || {
                if text.last {
                    None
                } else {
                    custom.first_open(text.bytes, claimable, true)
                }
            };
            held = held.min(waiting.or_else(open).unwrap_or(held));
        }
        if held < text.len() {
            Err(Wait(held))
        } else {
            Ok(())
        }
    }

    fn note_keywords(&mut self, rules: &CustomRules, text: &Text<'_>) {
        let seen = text.index(self.seen);
        let mut from = seen.saturating_sub(MAX_KEYWORD);
        while let Some(start) = rules.next_keyword(text.bytes, from) {
            from = start + 1;
            for (custom, progress) in rules.rules.iter().zip(&mut self.rules) {
                for keyword in &custom.keywords {
                    let end = start + keyword.len();
                    if end > seen
                        && text
                            .bytes
                            .get(start..end)
                            .is_some_and(|word| word.eq_ignore_ascii_case(keyword.as_bytes()))
                    {
                        let near = text.position(reach_back(text, end))..text.position(end + REACH);
                        match progress.near.back_mut() {
                            Some(last) if near.start <= last.end => {
                                *last = last.start.min(near.start)..last.end.max(near.end)
                            }
                            _ => progress.near.push_back(near),
                        }
                    }
                }
            }
        }
        self.seen = text.position(text.len());
    }
}

fn reach_back(text: &Text<'_>, end: usize) -> usize {
    let from = end.saturating_sub(REACH);
    memchr::memrchr(b'\n', &text.bytes[from..end]).map_or(from, |newline| from + newline + 1)
}

impl Progress {
    fn search(&mut self, custom: &Custom, text: &Text<'_>, out: &mut Vec<Finding>) -> Step<()> {
        while let Some(near) = self.near.front() {
            self.next = self.next.max(near.start);
            let from = text.index(self.next);
            if self.next >= near.end {
                self.near.pop_front();
                continue;
            }
            if from >= text.len() {
                break;
            }
            // How far a match may run depends on a fixed grid, never on where the input was cut.
            let cell_end = text.index((self.next + 1).next_multiple_of(MAX_MATCH as u64));
            let mut stop = cell_end + MAX_MATCH;
            if let Some(edge) = memchr::memchr(EDGE, &text.bytes[from..stop.min(text.len())]) {
                stop = from + edge;
            }
            let bytes = &text.bytes[..stop.min(text.len())];
            let starts_end = text.index(
                near.end
                    .min(text.position(cell_end.min(stop + 1).min(text.len()))),
            );
            let input = Input::new(bytes).range(from..);
            let found = custom
                .regex
                .search(&input)
                .map(|found| found.range())
                .filter(|span| span.start < starts_end);
            if stop >= text.len() && !text.last {
                let starts = from..found.as_ref().map_or(starts_end, |span| span.start + 1);
                if let Some(open) = custom.first_open(bytes, starts, false) {
                    self.next = text.position(open);
                    return Err(Wait(open));
                }
            }
            self.next = text.position(found.as_ref().map_or(starts_end, |span| span.end));
            if let Some(whole) = found {
                let secret = custom.secret_in(&input, whole.clone());
                if !custom
                    .conditions
                    .hold_for(&bytes[whole], &bytes[secret.clone()])
                {
                    continue;
                }
                let fingerprint = value::fingerprint(custom.rule.id(), &text.bytes[secret.clone()]);
                out.push(text.found(RuleRef::Custom(custom.rule.clone()), secret, fingerprint));
            }
        }
        Ok(())
    }
}
