//! The detectors. Each walks a layer by itself, stops where it must wait for more, and resumes there.

pub(crate) mod anchor;
pub(crate) mod conditions;
pub(crate) mod custom;
mod index;
mod key;
pub(crate) mod known;
mod label;
mod login;
mod marker;
mod name;
pub(crate) mod pii;
mod separator;
pub(crate) mod setting;
mod surroundings;
mod token;
pub(crate) mod url;
pub(crate) mod value;

use crate::Finding;
use crate::engine::Settings;
use crate::text::{Step, Text, Wait};

#[derive(Clone, Default)]
pub(crate) struct Detectors {
    tokens: token::Tokens,
    anchors: anchor::Anchors,
    keys: key::Keys,
    known: known::Cursor,
    custom: custom::Cursor,
    pii: pii::Cursor,
}

impl Detectors {
    /// Appends the new matches to `out`. Returns the index of the first byte that a detector holds.
    pub(crate) fn advance(
        &mut self,
        settings: &Settings,
        text: &Text<'_>,
        out: &mut Vec<Finding>,
    ) -> usize {
        let held = |step: Step<()>| step.err().map_or(text.len(), |Wait(index)| index);
        held(self.tokens.advance(text, out))
            .min(held(self.anchors.advance(text, out)))
            .min(held(self.keys.advance(text, out)))
            .min(held(self.known.advance(&settings.known, text, out)))
            .min(held(self.custom.advance(&settings.custom, text, out)))
            .min(held(self.pii.advance(&settings.pii, text, out)))
    }

    pub(crate) fn reset(&mut self) {
        *self = Self::default();
    }
}
