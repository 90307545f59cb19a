//! Where a reader's input lies in the body, and what may be done to it there.

use std::sync::Arc;

use egressd_dlp::{Engine, Mask};

use crate::{Cause, Length, Placement, Setting, Stop, limits};

/// A location is cut to its last this many characters.
const MAX_LOCATION: usize = 200;

#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) setting: Setting,
    pub(crate) length: Length,
    /// The offset in the body of the input's first byte. It means nothing once packed.
    pub(crate) origin: u64,
    /// Files here are scanned as raw bytes, and not opened.
    pub(crate) is_shallow: bool,
    /// The input was found by a mark that may be an accident, so unreadable data here is scanned as raw
    /// bytes.
    pub(crate) is_lenient: bool,
    depth: u8,
    /// The names as the sender wrote them, so they may hold anything.
    names: Option<Arc<[u8]>>,
}

impl Place {
    pub(crate) fn body(length: Length) -> Self {
        Self {
            setting: Setting::Text,
            length,
            origin: 0,
            is_shallow: false,
            is_lenient: false,
            depth: 0,
            names: None,
        }
    }

    /// The place `offset` bytes further on.
    pub(crate) fn at(&self, offset: u64) -> Self {
        Self {
            origin: self.origin + offset,
            ..self.clone()
        }
    }

    pub(crate) fn deeper(&self) -> Result<Self, Stop> {
        if self.depth >= limits::DEPTH {
            return Err(Cause::Limit("nesting").into());
        }
        Ok(Self {
            depth: self.depth + 1,
            ..self.clone()
        })
    }

    pub(crate) fn packed(&self) -> Self {
        Self {
            setting: Setting::Packed,
            ..self.clone()
        }
    }

    pub(crate) fn shallow(&self) -> Self {
        Self {
            is_shallow: true,
            ..self.clone()
        }
    }

    pub(crate) fn lenient(&self) -> Self {
        Self {
            is_lenient: true,
            ..self.clone()
        }
    }

    pub(crate) fn binary(&self) -> Self {
        let setting = if self.setting == Setting::Text {
            Setting::Binary
        } else {
            self.setting
        };
        Self {
            setting,
            ..self.clone()
        }
    }

    pub(crate) fn named(&self, name: &[u8]) -> Self {
        // A name is never cut, since half a secret would not be masked.
        let outer_length = self.names.as_ref().map_or(0, |outer| outer.len());
        let name = match outer_length + name.len() > limits::NAMES && !name.is_empty() {
            true => b"(a long name)",
            false => name,
        };
        let names = match &self.names {
            _ if name.is_empty() => return self.clone(),
            Some(outer) => [outer, &b" > "[..], name].concat().into(),
            None => name.into(),
        };
        Self {
            names: Some(names),
            ..self.clone()
        }
    }

    /// The placement of a secret here, if its surroundings are `setting`.
    pub(crate) fn placement(&self, engine: &Engine, setting: Setting, escapes: u8) -> Placement {
        let setting = if self.setting == Setting::Text {
            setting
        } else {
            self.setting
        };
        Placement {
            setting,
            length: self.length,
            location: self.location(engine),
            escapes,
        }
    }

    pub(crate) fn location(&self, engine: &Engine) -> String {
        let Some(names) = &self.names else {
            return String::new();
        };
        let (mut redactor, mut redacted) = (engine.redactor(Mask::Label), Vec::new());
        redactor.push(names, &mut redacted);
        redactor.finish(&mut redacted);
        let text = String::from_utf8_lossy(&redacted);
        let excess = text.chars().count().saturating_sub(MAX_LOCATION);
        let is_shown =
            |character: char| character.is_alphanumeric() || matches!(character, ' '..='~');
        text.chars()
            .skip(excess)
            .map(|character| if is_shown(character) { character } else { '?' })
            .collect()
    }
}
