//! The decoders. Each copies the stretches of a layer that it can decode into a layer of its own,
//! which is scanned like any other; what is found there is mapped back to the bytes it came from.

mod escape;
mod output;
mod radix;
mod utf16;

use crate::Finding;
use crate::engine::Settings;
use crate::text::{Text, Wait};
use output::Output;

/// How many encodings, one inside another, are undone.
const MAX_DEPTH: u8 = 3;

#[derive(Clone, Default)]
pub(crate) struct Decoders {
    escapes: escape::Escapes,
    radixes: [radix::Cursor; radix::RADIXES.len()],
    utf16: utf16::Utf16,
}

impl Decoders {
    /// Decodes what is new in `text`, and appends the matches in it to `out`. Returns the index of
    /// the first byte held. An unfinished escape is cut off `text`, since it may yet prolong a word.
    pub(crate) fn advance(
        &mut self,
        settings: &Settings,
        depth: u8,
        text: &mut Text<'_>,
        out: &mut Vec<Finding>,
    ) -> usize {
        if depth == MAX_DEPTH {
            return text.len();
        }
        if let Err(Wait(unfinished)) = self.escapes.advance(text) {
            text.bytes = &text.bytes[..unfinished];
        }
        let mut held = self.utf16.advance(text);
        for (cursor, radix) in self.radixes.iter_mut().zip(&radix::RADIXES) {
            held = held.min(cursor.advance(radix, text));
        }
        for output in self.outputs() {
            if let Some(position) = output.scan(settings, depth + 1, text.last, out) {
                held = held.min(text.index(position));
            }
        }
        held
    }

    fn outputs(&mut self) -> impl Iterator<Item = &mut Output> {
        let radixes = self.radixes.iter_mut().map(|cursor| &mut cursor.output);
        [&mut self.escapes.output, &mut self.utf16.output]
            .into_iter()
            .chain(radixes)
    }

    /// Readies the decoders for a new stream. The rest of their state is set when a stretch opens.
    pub(crate) fn reset(&mut self) {
        self.outputs().for_each(Output::reset);
        self.radixes.iter_mut().for_each(|cursor| cursor.next = 0);
        (self.escapes.next, self.utf16.next) = (0, 0);
    }
}
