//! Limits the depth of YAML's brackets before the parser runs, since it takes time that is
//! quadratic in that depth and has no limit of its own.
//!
//! Only the parser can tell whether a bracket outside all others opens a collection or is part of
//! some text. So each opening bracket is taken as a possible start, and from there the text is
//! followed by YAML's rules for flow style, in which quotes, comments and tags can hide a bracket.

/// Twice the parser's limit on nesting, which it applies only after it has scanned everything.
pub(super) const MAX_BRACKET_DEPTH: usize = 256;
const BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

#[derive(Clone, Copy, PartialEq)]
enum State {
    BetweenTokens,
    Plain,
    PlainAfterSpace,
    PlainAfterColon,
    SingleQuoted,
    DoubleQuoted,
    Escape,
    Comment,
    Anchor,
    Tag,
    /// `!<...>`, which may hold brackets and commas.
    VerbatimTag,
}

/// The offset of the first bracket that may be more than `limit` deep.
pub(super) fn first_too_deep(text: &str, limit: usize) -> Option<usize> {
    let mut openers = text.bytes().filter(|byte| matches!(byte, b'[' | b'{'));
    openers.nth(limit)?;
    // Of the readings that are in one state, only the deepest is kept.
    let mut readings: Vec<(State, usize)> = Vec::new();
    let mut in_word = false;
    for (at, c) in text.char_indices() {
        // Only the first character of a word can change a state.
        let is_word = matches!(c, 'a'..='z' | 'A'..='Z' | '0'..='9' | '.' | '-' | '/');
        let continues_word = in_word && is_word;
        in_word = is_word;
        if continues_word {
            continue;
        }
        readings.retain_mut(|reading| {
            *reading = step(*reading, c, &text[..at]);
            reading.1 > 0
        });
        if matches!(c, '[' | '{') {
            readings.push((State::BetweenTokens, 1));
            readings.sort_unstable_by_key(|&(state, depth)| (state as u8, usize::MAX - depth));
            readings.dedup_by_key(|reading| reading.0);
            if readings.iter().any(|&(_, depth)| depth > limit) {
                return Some(at);
            }
        }
    }
    None
}

fn step((state, depth): (State, usize), c: char, before: &str) -> (State, usize) {
    use State::*;
    let is_break = BREAKS.contains(&c);
    let is_space = is_break || matches!(c, ' ' | '\t');
    let next = match (state, c) {
        (SingleQuoted, '\'') | (DoubleQuoted, '"') | (VerbatimTag, '>') => BetweenTokens,
        (DoubleQuoted, '\\') => Escape,
        (Escape, _) => DoubleQuoted,
        (Comment, _) if is_break => BetweenTokens,
        (SingleQuoted | DoubleQuoted | VerbatimTag | Comment, _) => state,
        (_, '[' | '{') => return (BetweenTokens, depth + 1),
        (_, ']' | '}') => return (BetweenTokens, depth - 1),
        (_, ',') => BetweenTokens,
        (Plain | PlainAfterSpace, _) if is_space => PlainAfterSpace,
        _ if is_space => BetweenTokens,
        (Tag, '<') => VerbatimTag,
        (Tag, _) => Tag,
        (BetweenTokens | PlainAfterSpace, '#') => Comment,
        (Plain | PlainAfterSpace | PlainAfterColon, ':') => PlainAfterColon,
        (BetweenTokens | Anchor, '?' | ':') => BetweenTokens,
        (Anchor, _) | (BetweenTokens, '&' | '*') => Anchor,
        (BetweenTokens, '\'') => SingleQuoted,
        (BetweenTokens, '"') => DoubleQuoted,
        (BetweenTokens, '!') => Tag,
        // The parser skips a byte order mark at the start of a line.
        (BetweenTokens, '\u{FEFF}') if before.ends_with(BREAKS) => BetweenTokens,
        _ => Plain,
    };
    (next, depth)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_yaml::Value;

    use super::first_too_deep;

    fn depth(value: &Value) -> usize {
        match value {
            Value::Sequence(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Mapping(map) => map.keys().chain(map.values()).map(depth).max().unwrap_or(0),
            Value::Tagged(tagged) => depth(&tagged.value),
            _ => 0,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// `?]` is left out: the parser drops that bracket, but the scanner, whose time is at stake,
        /// does not.
        #[test]
        fn no_text_hides_depth_that_the_parser_finds(
            filler in "(\"]\"|']'|#]\n|!<]> |&a|\\?a|\\?']'|[\\]\\[\"'#:!,a\\\\ \n\u{85}\u{FEFF}]){0,6}",
        ) {
            let text = format!("[[{filler},[[[]]]]]");
            if let Ok(value) = serde_yaml::from_str::<Value>(&text) {
                prop_assert!(first_too_deep(&text, depth(&value) - 1).is_some(), "{:?}", text);
            }
        }
    }
}
