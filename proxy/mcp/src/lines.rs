//! The framing of stdio: one message a line.

use crate::{Refusal, Skimmer, Unreadable, limits};

pub type Line = Result<Vec<u8>, Unreadable>;

/// Cuts a stream into lines, passing over blank ones. One that is too long is not kept.
#[derive(Default)]
pub struct Lines {
    line: Vec<u8>,
    overflow: Option<Skimmer>,
}

impl Lines {
    pub fn push(&mut self, mut bytes: &[u8]) -> Vec<Line> {
        let mut lines = Vec::new();
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            self.extend(&bytes[..end]);
            lines.extend(self.finish());
            bytes = &bytes[end + 1..];
        }
        self.extend(bytes);
        lines
    }

    /// Ends the current line, as the end of the stream does.
    pub fn finish(&mut self) -> Option<Line> {
        let line = std::mem::take(&mut self.line);
        match self.overflow.take() {
            Some(skimmer) => Some(Err(skimmer.unreadable(Refusal::too_large()))),
            None => (!line.trim_ascii().is_empty()).then_some(Ok(line)),
        }
    }

    fn extend(&mut self, bytes: &[u8]) {
        if self.overflow.is_none() && self.line.len() + bytes.len() <= limits::MESSAGE_BYTES {
            return self.line.extend_from_slice(bytes);
        }
        let skimmer = self.overflow.get_or_insert_default();
        skimmer.push(&std::mem::take(&mut self.line));
        skimmer.push(bytes);
    }
}
