//! What comes along when a policy is copied from a page. YAML would stumble over it somewhere else,
//! or read it as something that was not meant.

use super::tree::SyntaxError;

const NO_BREAK_SPACES: [char; 3] = ['\u{A0}', '\u{2007}', '\u{202F}'];

/// A fence at the margin, or at any depth if the text `is_broken` anyway.
pub(super) fn fence(text: &str, is_broken: bool) -> Option<SyntaxError> {
    let (at, _) = text.match_indices("```").find(|&(at, _)| {
        let before = match is_broken {
            true => text[..at].trim_end_matches(' '),
            false => &text[..at],
        };
        before.is_empty() || before.ends_with('\n')
    })?;
    Some(SyntaxError {
        span: at..at + 3,
        message: "this is a Markdown fence, not YAML".into(),
        fix: "remove the ``` lines that came along from a Markdown page",
    })
}

/// One that stands where YAML needs a space: in the indentation, or after a key or a list's dash.
pub(super) fn no_break_space(text: &str) -> Option<SyntaxError> {
    if text.is_ascii() {
        return None;
    }
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        if let Some(at) = misplaced_in(line) {
            return Some(SyntaxError {
                span: start + at..text.ceil_char_boundary(start + at + 1),
                message: "this is a no-break space, which YAML does not take for a space".into(),
                fix: "type an ordinary space here, and in the other lines that were pasted",
            });
        }
        start += line.len();
    }
    None
}

fn misplaced_in(line: &str) -> Option<usize> {
    let (mut quote, mut previous) = (None, ' ');
    for (at, character) in line.char_indices() {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') if " [{,".contains(previous) => quote = Some(character),
            (None, '#') if previous == ' ' => return None,
            _ if NO_BREAK_SPACES.contains(&character) => {
                let leads = line[..at].bytes().all(|byte| b" -".contains(&byte));
                if previous == ':' || leads && !line.trim().is_empty() {
                    return Some(at);
                }
            }
            _ => {}
        }
        previous = character;
    }
    None
}
