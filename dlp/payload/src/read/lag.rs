//! Maps the cleared length of a decoder's output back to the cleared length of its input.

use std::collections::VecDeque;

/// Past this many, the newest mark is moved on instead, which only clears input later.
const MAX_MARKS: usize = 1024;

#[derive(Default)]
pub(super) struct Lag {
    marks: VecDeque<(u64, u64)>,
    cleared: u64,
}

impl Lag {
    /// Notes that the first `input` bytes decode to nothing past the first `output` bytes, of which
    /// `cleared` are cleared by now.
    pub(super) fn mark(&mut self, input: u64, output: u64, cleared: u64) {
        if self.marks.len() == MAX_MARKS {
            self.marks.pop_back();
        }
        self.marks.push_back((input, output));
        while let Some((input, _)) = self.marks.pop_front_if(|(_, output)| *output <= cleared) {
            self.cleared = input;
        }
    }

    pub(super) fn cleared(&self) -> u64 {
        self.cleared
    }
}
