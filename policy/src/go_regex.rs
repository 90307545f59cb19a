//! Go's regular expressions in the dialect of the `regex` crate, with Unicode on or off.
//!
//! Much of what differs is silent: Go's `\w` is ASCII, its `\<` is a bracket, and `&&` in one of
//! its classes is two ampersands. So every literal is taken apart and written anew.

use regex_syntax::is_meta_character;

/// Translates `go`. Groups keep their numbers and lose their names, but for group number
/// `secret_group`, which is named `secret`.
pub(crate) fn translate(go: &str, secret_group: Option<usize>) -> Result<String, &'static str> {
    let mut rest = Cursor(go);
    let (mut rust, mut groups) = (String::new(), 0);
    while let Some(next) = rest.next() {
        match next {
            '\\' if rest.eat("Q") => {
                let (quoted, after) = rest.0.split_once("\\E").unwrap_or((rest.0, ""));
                rust.extend(quoted.chars().map(literal));
                rest.0 = after;
            }
            '\\' => match rest.escape()? {
                Piece::Character(character) => rust += &literal(character),
                Piece::Set(set) | Piece::Assertion(set) => rust += &with_unicode_if_needed(set),
            },
            '[' => rust += &with_unicode_if_needed(rest.class()?),
            '(' if rest.opens_group()? => {
                groups += 1;
                rust += if secret_group == Some(groups) {
                    "(?P<secret>"
                } else {
                    "("
                };
            }
            '{' => rust += &rest.count().unwrap_or_else(|| literal('{')),
            '(' | ')' | '|' | '*' | '+' | '?' | '.' | '^' | '$' | '-' => rust.push(next),
            _ => rust += &literal(next),
        }
    }
    if secret_group.is_some_and(|wanted| wanted > groups) {
        return Err("it has fewer groups than `secretGroup` says");
    }
    Ok(rust)
}

enum Piece {
    Character(char),
    Set(String),
    Assertion(String),
}

struct Cursor<'t>(&'t str);

impl Cursor<'_> {
    fn next(&mut self) -> Option<char> {
        let next = self.0.chars().next()?;
        self.0 = &self.0[next.len_utf8()..];
        Some(next)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.0
            .strip_prefix(prefix)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    fn until(&mut self, end: &str) -> Result<&str, &'static str> {
        let (before, after) = self.0.split_once(end).ok_or("a bracket is not closed")?;
        self.0 = after;
        Ok(before)
    }

    /// After `(`: whether the group captures. Takes its name away.
    fn opens_group(&mut self) -> Result<bool, &'static str> {
        if ["?=", "?!", "?<=", "?<!"]
            .iter()
            .any(|start| self.0.starts_with(start))
        {
            return Err("Go has no look-ahead or look-behind");
        }
        if self.eat("?P<") || self.eat("?<") {
            self.until(">")?;
            return Ok(true);
        }
        Ok(!self.0.starts_with('?'))
    }

    /// After `{`: the repetition, if Go takes it for one.
    fn count(&mut self) -> Option<String> {
        let (inside, after) = self.0.split_once('}')?;
        let (least, most) = inside.split_once(',').unwrap_or((inside, ""));
        let is_number = |text: &str| {
            text.bytes().all(|byte| byte.is_ascii_digit())
                && (text.len() < 2 || !text.starts_with('0'))
        };
        (!least.is_empty() && is_number(least) && is_number(most)).then(|| {
            self.0 = after;
            format!("{{{inside}}}")
        })
    }

    /// After a backslash.
    fn escape(&mut self) -> Result<Piece, &'static str> {
        let set = |members: &str, negated: bool| {
            Piece::Set(format!("[{}{members}]", if negated { "^" } else { "" }))
        };
        let letter = self.next().ok_or("it ends in a backslash")?;
        Ok(match letter {
            'd' | 'D' => set("0-9", letter == 'D'),
            'w' | 'W' => set("0-9A-Za-z_", letter == 'W'),
            's' | 'S' => set(r"\t\n\f\r ", letter == 'S'),
            'b' | 'B' => Piece::Assertion(format!("(?-u:\\{letter})")),
            'A' | 'z' => Piece::Assertion(format!("\\{letter}")),
            'p' | 'P' => {
                let name = if self.eat("{") {
                    self.until("}")?.to_owned()
                } else {
                    self.next().into_iter().collect()
                };
                let negated = name.starts_with('^') != (letter == 'P');
                Piece::Set(format!(
                    "\\{}{{{}}}",
                    if negated { 'P' } else { 'p' },
                    name.trim_start_matches('^')
                ))
            }
            'x' if self.eat("{") => numbered(self.until("}")?, 16)?,
            'x' => numbered(
                &[self.next(), self.next()]
                    .iter()
                    .flatten()
                    .collect::<String>(),
                16,
            )?,
            '0'..='7' => {
                let more = self
                    .0
                    .bytes()
                    .take(2)
                    .take_while(|byte| (b'0'..=b'7').contains(byte))
                    .count();
                if more == 0 && letter != '0' {
                    return Err("Go has no back-references");
                }
                let (digits, after) = self.0.split_at(more);
                self.0 = after;
                numbered(&format!("{letter}{digits}"), 8)?
            }
            _ => Piece::Character(match letter {
                'a' => '\x07',
                'f' => '\x0C',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0B',
                _ if letter.is_ascii() && !letter.is_ascii_alphanumeric() => letter,
                _ => return Err("it has an escape that Go does not know"),
            }),
        })
    }

    /// After `[`: the whole class.
    fn class(&mut self) -> Result<String, &'static str> {
        let mut class = String::from(if self.eat("^") { "[^" } else { "[" });
        let mut is_first = true;
        while std::mem::take(&mut is_first) || !self.eat("]") {
            if self.0.starts_with("[:") && self.0.contains(":]") {
                class += &format!("{}:]", self.until(":]")?);
                continue;
            }
            match self.member()? {
                Piece::Character(low) if self.0.starts_with('-') && !self.0.starts_with("-]") => {
                    self.next();
                    let Piece::Character(high) = self.member()? else {
                        return Err("a range in a class has no single character at its end");
                    };
                    class += &format!("{}-{}", escaped(low), escaped(high));
                }
                Piece::Character(single) => class += &escaped(single),
                Piece::Set(set) => class += &set,
                Piece::Assertion(_) => return Err("a class holds an escape that is no character"),
            }
        }
        Ok(class + "]")
    }

    fn member(&mut self) -> Result<Piece, &'static str> {
        match self.next().ok_or("a bracket is not closed")? {
            '\\' => self.escape(),
            character => Ok(Piece::Character(character)),
        }
    }
}

fn numbered(digits: &str, radix: u32) -> Result<Piece, &'static str> {
    let character = u32::from_str_radix(digits, radix)
        .ok()
        .and_then(char::from_u32);
    character
        .map(Piece::Character)
        .ok_or("an escape names no character")
}

fn escaped(character: char) -> String {
    match character {
        _ if is_meta_character(character) => format!("\\{character}"),
        _ if character.is_ascii_control() => format!("\\x{:02X}", character as u32),
        _ => character.into(),
    }
}

fn literal(character: char) -> String {
    with_unicode_if_needed(escaped(character))
}

fn with_unicode_if_needed(piece: String) -> String {
    if piece.is_ascii() && !piece.contains("\\p{") && !piece.contains("\\P{") {
        piece
    } else {
        format!("(?u:{piece})")
    }
}

#[cfg(test)]
mod tests {
    use regex::bytes::RegexBuilder;

    use super::translate;

    #[test]
    fn what_differs_between_the_dialects_keeps_its_meaning() {
        // The pattern, a text that Go matches in full, and one that it does not.
        for (go, matching, other) in [
            (r"a{x}{,3}", "a{x}{,3}", "a"),
            (r"a{1, 2}", "a{1, 2}", "aa"),
            (r"a{2,3}", "aaa", "a{2,3}"),
            (r"\w\d", "a1", "é1"),
            (r"\s", "\t", "\x0B"),
            (r"[a[b]", "[", "c"),
            (r"[a&&b~~]+", "a&b~", "c"),
            (r"[+--]", ",", "."),
            (r"[\w-.]+", "a-.", "/"),
            (r"[]a]", "]", "b"),
            (r"[^\s\-]", "a", "-"),
            (r"[[:alpha:]_]", "q", ":"),
            (r"\<a\>", "<a>", "a"),
            (r"\Qa.b\E+", "a.bb", "axb"),
            (r"\101\x42\x{43}\0", "ABC\0", "abc"),
            (r"(?P<n>a)(?P<n>b)(?P<1>c)", "abc", "ab"),
            (r"\p{^L}\pL", "1é", "éé"),
            (r"[ä-ü]é+", "öéé", "oé"),
            (r"(?i)a(?-i:b)\b", "Ab", "AB"),
        ] {
            let rust = translate(go, None).unwrap();
            for unicode in [true, false] {
                let regex = RegexBuilder::new(&format!("^(?:{rust})$"))
                    .unicode(unicode)
                    .build()
                    .unwrap();
                assert!(regex.is_match(matching.as_bytes()), "{go} as {rust}");
                assert!(!regex.is_match(other.as_bytes()), "{go} as {rust}");
            }
        }
    }

    #[test]
    fn what_go_refuses_is_refused() {
        for go in [r"a(?=b)", r"(a)\1", r"[a", r"a\", r"\y", r"[a-\d]"] {
            assert!(translate(go, None).is_err(), "{go}");
        }
        assert!(translate("(a)(?:b)", Some(2)).is_err());
        assert_eq!(
            translate("(a)(?:b)(c)", Some(2)).unwrap(),
            "(a)(?:b)(?P<secret>c)"
        );
    }
}
