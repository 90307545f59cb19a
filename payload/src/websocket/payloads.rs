//! Shows what a client's messages hold, without changing or holding back their frames.

use super::Sender;
use super::frame::{CONTINUATION, Header, LONGEST_HEADER, TEXT};
use crate::Cause;

/// Unmasks the data frames of one client as they stream.
#[derive(Default)]
pub struct Payloads {
    partial_header: Vec<u8>,
    /// The frame being read, how much of its payload has come, and its length.
    frame: Option<(Header, u64, u64)>,
    is_text: bool,
}

impl Payloads {
    /// Calls `show` with each piece of a message, and with whether that message is text.
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        mut show: impl FnMut(&[u8], bool) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        while !bytes.is_empty() {
            let Some((header, offset, length)) = self.frame else {
                bytes = &bytes[self.read_header(bytes)?..];
                continue;
            };
            let taken = (length - offset).min(bytes.len() as u64);
            let piece;
            (piece, bytes) = bytes.split_at(taken as usize);
            self.frame = (offset + taken < length).then_some((header, offset + taken, length));
            if !header.is_control() {
                let mut piece = piece.to_vec();
                header.mask(&mut piece, offset);
                show(&piece, self.is_text)?;
            }
        }
        Ok(())
    }

    /// Returns how many of `bytes` belong to the header.
    fn read_header(&mut self, bytes: &[u8]) -> Result<usize, Cause> {
        let had = self.partial_header.len();
        let taken = bytes.len().min(LONGEST_HEADER - had);
        self.partial_header.extend_from_slice(&bytes[..taken]);
        let Some((header, size, length)) = Header::parse(&self.partial_header, Sender::Client)?
        else {
            return Ok(taken);
        };
        self.partial_header.clear();
        if !header.is_control() && header.opcode != CONTINUATION {
            self.is_text = header.opcode == TEXT;
        }
        self.frame = Some((header, 0, length));
        Ok(size - had)
    }
}
