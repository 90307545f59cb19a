//! A YAML document as a tree whose nodes know where they stand in the text.
//!
//! The parser reports no positions, but borrows its strings from the input, so their addresses
//! give them. Other values are found by looking just past the last known position.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::ops::Range;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::depth::{MAX_BRACKET_DEPTH, first_too_deep};

/// Aliases may make a document this many values larger than its text has bytes.
const MAX_ALIAS_GROWTH: usize = 100_000;
/// A long text counts as one value more for each so many bytes.
const BYTES_PER_VALUE: usize = 16;

#[derive(Debug)]
pub struct Node<'t> {
    pub value: Value<'t>,
    pub span: Range<usize>,
}

impl Node<'_> {
    /// Whether this is, or lists, a bare `~`: nothing to YAML, but the home folder to a person.
    pub(crate) fn has_bare_tilde(&self) -> bool {
        match &self.value {
            Value::Empty => !self.span.is_empty(),
            Value::List(items) => items.iter().any(Self::has_bare_tilde),
            _ => false,
        }
    }
}

#[derive(Debug)]
pub enum Value<'t> {
    Empty,
    /// Any scalar, as it was typed: `1.10` stays `1.10`.
    Text(Cow<'t, str>),
    List(Vec<Node<'t>>),
    Map(Vec<(Node<'t>, Node<'t>)>),
}

impl<'t> Node<'t> {
    /// The scalar `part`, which is a slice of `text`.
    pub(crate) fn part_of(text: &str, part: &'t str) -> Self {
        let start = part.as_ptr().addr().saturating_sub(text.as_ptr().addr());
        Self {
            value: Value::Text(part.into()),
            span: start..start + part.len(),
        }
    }

    pub(crate) fn empty(span: Range<usize>) -> Self {
        Self {
            value: Value::Empty,
            span,
        }
    }

    pub(crate) fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// The items of a list. A lone value is a list of one, and blank items are skipped.
    pub fn items(&self) -> impl Iterator<Item = &Self> {
        let items = match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        };
        items
            .iter()
            .filter(|item| !matches!(item.value, Value::Empty))
    }

    pub fn as_text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The value under `key`, if this is a mapping.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Map(entries) = &self.value else {
            return None;
        };
        let found = entries.iter().find(|(name, _)| {
            name.as_text()
                .is_some_and(|name| name.trim().eq_ignore_ascii_case(key))
        });
        found.map(|(_, value)| value)
    }
}

pub struct SyntaxError {
    pub span: Range<usize>,
    pub message: String,
    pub fix: &'static str,
}

pub fn parse(text: &str) -> Result<Node<'_>, SyntaxError> {
    if let Some(at) = first_too_deep(text, MAX_BRACKET_DEPTH) {
        let message = format!("brackets are nested more than {MAX_BRACKET_DEPTH} deep");
        return Err(SyntaxError {
            span: at..at + 1,
            message,
            fix: "",
        });
    }
    let builder = Builder {
        text,
        cursor: Cell::new(0),
        values_left: Cell::new(text.len() + MAX_ALIAS_GROWTH),
    };
    (&builder)
        .deserialize(serde_yaml::Deserializer::from_str(text))
        .map_err(|error| explain(text, &error))
}

fn explain(text: &str, error: &serde_yaml::Error) -> SyntaxError {
    let at = text.floor_char_boundary(error.location().map_or(0, |at| at.index()));
    let line_start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let line_end = text[at..]
        .find('\n')
        .map_or(text.len(), |newline| at + newline);
    let line = &text[line_start..line_end];
    let full = error.to_string();
    let cause = full.split(" at line ").next().unwrap_or(&full);
    let fix = if line[..line.len() - line.trim_start().len()].contains('\t') {
        "indent with spaces: YAML allows no tab there"
    } else if full.contains("alias") || full.contains("unknown anchor") {
        "put quotes around a value that starts with *, as in \"*.example.com\""
    } else if full.contains("more than one document") {
        "remove the `---` between the documents"
    } else if text[..line_end].contains('\u{A0}') {
        "this line or an earlier one has a no-break space; type an ordinary one"
    } else {
        "check the indentation, and put quotes around values with any of [ ] { } : , #"
    };
    SyntaxError {
        span: at..line_end,
        message: format!("this is not valid YAML: {cause}"),
        fix,
    }
}

struct Builder<'t> {
    text: &'t str,
    /// The end of the last value whose position is known.
    cursor: Cell<usize>,
    values_left: Cell<usize>,
}

impl<'t> Builder<'t> {
    fn node<E: de::Error>(&self, value: Value<'t>, span: Range<usize>) -> Result<Node<'t>, E> {
        let length = if let Value::Text(text) = &value {
            text.len()
        } else {
            0
        };
        let left = self
            .values_left
            .get()
            .checked_sub(1 + length / BYTES_PER_VALUE);
        self.values_left
            .set(left.ok_or_else(|| E::custom("anchors are repeated too often"))?);
        Ok(Node { value, span })
    }

    /// The next word after the cursor, past punctuation and comments.
    fn next_word(&self) -> Range<usize> {
        let mut rest = &self.text[self.cursor.get()..];
        loop {
            rest = rest.trim_start_matches(|c: char| c.is_whitespace() || ":,[]{}\"'".contains(c));
            rest = match rest.as_bytes() {
                [b'#', ..] => rest.split_once('\n').map_or("", |(_, next_line)| next_line),
                [b'-', b' ' | b'\n', ..] => &rest[1..],
                _ => break,
            };
        }
        let start = self.text.len() - rest.len();
        let length = rest.find(|c: char| c.is_whitespace() || ",]}".contains(c));
        start..start + length.unwrap_or(rest.len())
    }

    fn unlocated<E: de::Error>(&self, value: String) -> Result<Node<'t>, E> {
        let span = self.next_word();
        self.cursor.set(span.end);
        let typed = &self.text[span.clone()];
        let same_number = typed
            .parse::<f64>()
            .is_ok_and(|number| value.parse() == Ok(number));
        let text = if same_number {
            Cow::Borrowed(typed)
        } else {
            Cow::Owned(value)
        };
        self.node(Value::Text(text), span)
    }
}

impl<'t> DeserializeSeed<'t> for &Builder<'t> {
    type Value = Node<'t>;

    fn deserialize<D: de::Deserializer<'t>>(self, input: D) -> Result<Node<'t>, D::Error> {
        input.deserialize_any(self)
    }
}

macro_rules! visit_as_text {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $kind) -> Result<Node<'t>, E> {
            self.unlocated(value.to_string())
        }
    )*};
}

impl<'t> Visitor<'t> for &Builder<'t> {
    type Value = Node<'t>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value without a !tag")
    }

    visit_as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128);
    visit_as_text!(visit_u128: u128, visit_f64: f64, visit_str: &str);

    fn visit_borrowed_str<E: de::Error>(self, value: &'t str) -> Result<Node<'t>, E> {
        let start = value
            .as_ptr()
            .addr()
            .wrapping_sub(self.text.as_ptr().addr());
        let span = start..start.saturating_add(value.len());
        if self.text.get(span.clone()).is_none() {
            return self.unlocated(value.to_owned());
        }
        self.cursor.set(span.end);
        self.node(Value::Text(Cow::Borrowed(value)), span)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node<'t>, E> {
        let (here, word) = (self.cursor.get(), self.next_word());
        let span = if &self.text[word.clone()] == "~" {
            word
        } else {
            here..here
        };
        self.cursor.set(span.end);
        self.node(Value::Empty, span)
    }

    fn visit_none<E: de::Error>(self) -> Result<Node<'t>, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'t>>(self, mut access: A) -> Result<Node<'t>, A::Error> {
        let before = self.cursor.get();
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self)? {
            items.push(item);
        }
        let span = items
            .first()
            .map_or(before..before, |first| first.span.clone());
        self.node(Value::List(items), span)
    }

    fn visit_map<A: MapAccess<'t>>(self, mut access: A) -> Result<Node<'t>, A::Error> {
        let before = self.cursor.get();
        let mut entries = Vec::new();
        while let Some(entry) = access.next_entry_seed(self, self)? {
            entries.push(entry);
        }
        let span = entries
            .first()
            .map_or(before..before, |(key, _)| key.span.clone());
        self.node(Value::Map(entries), span)
    }
}
