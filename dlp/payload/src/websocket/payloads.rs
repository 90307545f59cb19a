//! Shows what a client's messages hold, without changing or holding back their frames.

use bytes::Bytes;

use super::Sender;
use super::frame::{CONTINUATION, Frames, TEXT};
use crate::Cause;
use crate::filter::Inbox;

/// Unmasks the data frames of one client as they stream.
#[derive(Default)]
pub struct Payloads {
    inbox: Inbox,
    frames: Frames,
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
        while let Some(piece) = self.frames.next(&mut self.inbox, Sender::Client)? {
            if piece.header.is_control() {
                continue;
            }
            if piece.header.opcode != CONTINUATION {
                self.is_text = piece.header.opcode == TEXT;
            }
            if piece.length > 0 {
                let mut payload = Vec::new();
                piece.append_to(&mut payload);
                show(&payload, self.is_text)?;
            }
        }
        Ok(())
    }
}
