//! Shows what a client's messages hold, without changing or holding back their frames.

use bytes::Bytes;

use super::Sender;
use super::frame::{CONTINUATION, Header, HeaderReader, TEXT};
use crate::Cause;
use crate::gate::Inbox;

/// Unmasks the data frames of one client as they stream.
#[derive(Default)]
pub struct Payloads {
    inbox: Inbox,
    headers: HeaderReader,
    /// The frame being read, how much of its payload has come, and its length.
    frame: Option<(Header, u64, u64)>,
    in_message: bool,
    is_text: bool,
}

impl Payloads {
    /// Calls `show` with each piece of a message, and with whether that message is text.
    pub fn push(
        &mut self,
        bytes: &[u8],
        mut show: impl FnMut(&[u8], bool) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        self.inbox.push(Bytes::copy_from_slice(bytes));
        loop {
            let Some((header, offset, length)) =
                self.frame.filter(|(_, offset, length)| offset < length)
            else {
                let next = self
                    .headers
                    .read(&mut self.inbox, Sender::Client, self.in_message)?;
                let Some((header, length)) = next else {
                    return Ok(());
                };
                self.begin(header, length);
                continue;
            };
            let Some(piece) = self
                .inbox
                .take(usize::try_from(length - offset).unwrap_or(usize::MAX))
            else {
                return Ok(());
            };
            self.frame = Some((header, offset + piece.len() as u64, length));
            if !header.is_control() {
                let mut piece = piece.to_vec();
                header.mask(&mut piece, offset);
                show(&piece, self.is_text)?;
            }
        }
    }

    fn begin(&mut self, header: Header, length: u64) {
        self.frame = Some((header, 0, length));
        if !header.is_control() {
            self.in_message = !header.is_final;
            if header.opcode != CONTINUATION {
                self.is_text = header.opcode == TEXT;
            }
        }
    }
}
