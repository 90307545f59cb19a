//! JSON as a tree of slices of its text, so that what is passed on is the very text that was judged.
//!
//! serde_json checks the syntax. Its own tree would round numbers, hide repeated keys, and refuse
//! the halves of surrogate pairs that JavaScript writes when it cuts a string.

use std::borrow::Cow;
use std::collections::HashSet;

use egressd_payload::{Token, Tokenizer};
use serde::Deserializer as _;
use serde::de::{IgnoredAny, Visitor};

use crate::limits;

const INVALID: Fault = Fault::Syntax("is not valid JSON");

/// Its text completes "the message …".
#[derive(Debug)]
pub(crate) enum Fault {
    Syntax(&'static str),
    Content(&'static str),
}

impl From<&'static str> for Fault {
    fn from(text: &'static str) -> Self {
        Self::Content(text)
    }
}

#[derive(Debug)]
pub(crate) struct Json<'t> {
    pub(crate) raw: &'t str,
    parts: Parts<'t>,
}

#[derive(Debug)]
enum Parts<'t> {
    None,
    Items(Vec<Json<'t>>),
    Members(Vec<(Cow<'t, str>, Json<'t>)>),
}

impl<'t> Json<'t> {
    pub(crate) fn parse(text: &'t str) -> Result<Self, Fault> {
        serde_json::from_str::<IgnoredAny>(text).map_err(|_| INVALID)?;
        let mut reader = Reader {
            text,
            ..Reader::default()
        };
        reader.value(0)?.ok_or(INVALID)
    }

    pub(crate) fn items(&self) -> Option<&[Self]> {
        match &self.parts {
            Parts::Items(items) => Some(items),
            _ => None,
        }
    }

    pub(crate) fn into_items(self) -> Result<Vec<Self>, Self> {
        match self.parts {
            Parts::Items(items) => Ok(items),
            _ => Err(self),
        }
    }

    pub(crate) fn is_object(&self) -> bool {
        matches!(self.parts, Parts::Members(_))
    }

    pub(crate) fn members(&self) -> &[(Cow<'t, str>, Self)] {
        match &self.parts {
            Parts::Members(members) => members,
            _ => &[],
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        let member = self.members().iter().find(|(name, _)| name == key);
        member.map(|(_, value)| value)
    }

    pub(crate) fn string(&self) -> Option<Cow<'t, str>> {
        self.raw.starts_with('"').then(|| unquote(self.raw))
    }

    /// Whether some key is not one of `known`, although a lenient parser would take it for one.
    pub(crate) fn has_lookalike(&self, known: &[&str]) -> bool {
        self.members().iter().any(|(key, _)| {
            !known.contains(&&**key) && {
                let folded = egressd_policy::fold_name(key);
                known.iter().any(|name| name.eq_ignore_ascii_case(&folded))
            }
        })
    }

    /// The text of this value, with `with` in the place of `part`, which is inside it.
    pub(crate) fn replacing(&self, part: &Self, with: &str) -> String {
        let start = part.raw.as_ptr().addr() - self.raw.as_ptr().addr();
        [
            &self.raw[..start],
            with,
            &self.raw[start + part.raw.len()..],
        ]
        .concat()
    }
}

/// The text that a valid string literal stands for.
pub(crate) fn unquote(literal: &str) -> Cow<'_, str> {
    struct Lossy;
    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }
    if literal.contains('\\') {
        let decoded = serde_json::Deserializer::from_str(literal).deserialize_bytes(Lossy);
        return decoded.unwrap_or_default().into();
    }
    literal.trim_matches('"').into()
}

/// Builds the tree of text that is known to be valid.
#[derive(Default)]
struct Reader<'t> {
    text: &'t str,
    tokenizer: Tokenizer,
    at: usize,
    values: usize,
}

impl<'t> Reader<'t> {
    /// `None` at the end of a list or an object.
    fn value(&mut self, depth: usize) -> Result<Option<Json<'t>>, Fault> {
        let Some(start) = self.advance() else {
            return Ok(None);
        };
        self.values += 1;
        if self.values > limits::VALUES {
            return Err("has too many values".into());
        }
        if depth > limits::DEPTH {
            return Err("is nested too deeply".into());
        }
        let parts = match &self.text[start..self.at] {
            "[" => {
                let mut items = Vec::new();
                while let Some(item) = self.value(depth + 1)? {
                    items.push(item);
                }
                Parts::Items(items)
            }
            "{" => Parts::Members(self.members(depth)?),
            _ => Parts::None,
        };
        let raw = &self.text[start..self.at];
        Ok(Some(Json { raw, parts }))
    }

    fn members(&mut self, depth: usize) -> Result<Vec<(Cow<'t, str>, Json<'t>)>, Fault> {
        let mut members = Vec::new();
        while let Some(start) = self.advance() {
            let key = unquote(&self.text[start..self.at]);
            members.push((key, self.value(depth + 1)?.ok_or(INVALID)?));
        }
        let mut keys = HashSet::new();
        if members.len() > 1 && !members.iter().all(|(key, _)| keys.insert(&**key)) {
            return Err("has the same key twice".into());
        }
        Ok(members)
    }

    /// Passes the next string, scalar or opening bracket, and returns where it starts. At a closing
    /// bracket it passes that, and returns `None`.
    fn advance(&mut self) -> Option<usize> {
        let mut start = self.at;
        while self.at < self.text.len() {
            let (token, length) = self.tokenizer.step(&self.text.as_bytes()[self.at..]);
            self.at += length;
            match token {
                Token::Space | Token::Colon | Token::Comma => start = self.at,
                Token::StringStart | Token::Content => {}
                Token::Open | Token::Scalar | Token::StringEnd => return Some(start),
                Token::Close | Token::Invalid => break,
            }
        }
        None
    }
}
