//! JSON as people write it. It is YAML already, trailing commas too, but for comments and tabs.

/// If `text` is a JSON object, turns its comments and tabs into spaces, so that nothing moves.
pub(super) fn blank_comments(text: String) -> String {
    if !text.trim_start().starts_with(['{', '/']) {
        return text;
    }
    let mut blanked = String::with_capacity(text.len());
    let mut rest = text.as_str();
    while let Some(first) = rest.chars().next() {
        let (length, is_blank) = match first {
            '"' => (string_length(rest), false),
            '/' if rest.starts_with("//") => (rest.find('\n').unwrap_or(rest.len()), true),
            '/' if rest.starts_with("/*") => match rest[2..].find("*/") {
                Some(end) => (end + 4, true),
                None => return text,
            },
            _ => (first.len_utf8(), first == '\t'),
        };
        let (part, after) = rest.split_at(length);
        if is_blank {
            blanked.extend(
                part.bytes()
                    .map(|byte| if byte == b'\n' { '\n' } else { ' ' }),
            );
        } else {
            blanked += part;
        }
        rest = after;
    }
    // YAML in braces has bare keys, and may have `//` in a bare value.
    let first_key = blanked.trim_start().strip_prefix('{').map(str::trim_start);
    if first_key.is_some_and(|key| key.starts_with(['"', '}'])) {
        blanked
    } else {
        text
    }
}

fn string_length(text: &str) -> usize {
    let mut is_escaped = true;
    let end = text.bytes().position(|byte| {
        let ends = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        ends
    });
    end.map_or(text.len(), |end| end + 1)
}
