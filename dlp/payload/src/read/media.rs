//! Tells whether a JSON string, or a whole input, is a picture, a sound or a document in base64.

use crate::json;

/// The longest opening that is looked at: a data URL's type, and a few symbols.
const MAX_OPENING: usize = 128;
/// Enough symbols for every mark of media.
const MARK: usize = 10;

#[derive(Default)]
pub(super) struct Media {
    /// None while the opening may still go either way.
    is_media: Option<bool>,
    opening: Vec<u8>,
}

impl Media {
    /// Starts on the next string.
    pub(super) fn open(&mut self) {
        self.opening.clear();
        self.is_media = None;
    }

    /// Reads more of the string.
    pub(super) fn feed(&mut self, mut bytes: &[u8]) {
        if self.is_media.is_none() {
            let is_short = self.opening.is_empty() && !bytes.starts_with(b"d");
            let wanted = if is_short { MARK } else { MAX_OPENING };
            let opening;
            (opening, bytes) = bytes.split_at(bytes.len().min(wanted - self.opening.len()));
            self.opening.extend_from_slice(opening);
            self.choose();
        }
        if self.is_media() && bytes.contains(&b' ') {
            self.close();
        }
    }

    fn choose(&mut self) {
        let symbols = match memchr::memchr(b',', &self.opening) {
            _ if !self.opening.starts_with(b"data:") => &self.opening[..],
            Some(comma) => &self.opening[comma + 1..],
            None => &[],
        };
        if json::is_media(symbols) {
            self.is_media = Some(true);
        } else if symbols.len() >= MARK || self.opening.len() == MAX_OPENING {
            self.close();
        }
    }

    /// Ends the file. What follows is text.
    pub(super) fn close(&mut self) {
        self.is_media = Some(false);
    }

    pub(super) fn is_media(&self) -> bool {
        self.is_media == Some(true)
    }
}
