//! The messages of a WebSocket's server. Gemini sends its JSON in binary ones.

use bytes::Bytes;

use super::{Envelope, Form, Frame, Framing};
use crate::filter::Inbox;
use crate::websocket::frame::{CLOSE, CONTINUATION, Frames, Header};
use crate::{Cause, Sender, Stop, limits};

#[derive(Default)]
pub(in crate::reply) struct Messages {
    frames: Frames,
    /// The opcode of the message that is arriving, or a continuation's if its start has left.
    opcode: Option<u8>,
    message: Vec<u8>,
    control: Vec<u8>,
}

pub(super) fn frame(opcode: u8, is_final: bool, payload: &[u8]) -> Bytes {
    Header {
        is_final,
        opcode,
        key: None,
    }
    .frame(payload)
}

impl Messages {
    fn may_be_json(&self) -> bool {
        self.opcode != Some(CONTINUATION)
            && matches!(self.message.trim_ascii_start(), [] | [b'{' | b'[', ..])
    }

    /// What is ready to leave, after some of a data frame has arrived.
    fn ready(&mut self, is_whole: bool) -> Result<Option<Frame>, Stop> {
        if !is_whole && self.message.len() <= limits::MESSAGE {
            return Ok(None);
        }
        let (may_be_json, opcode) = (self.may_be_json(), self.opcode.unwrap_or_default());
        if may_be_json && self.message.len() > limits::EVENT {
            return Err(Cause::Limit("the size of an event").into());
        } else if may_be_json && !is_whole {
            return Ok(None);
        }
        self.opcode = (!is_whole).then_some(CONTINUATION);
        let payload = std::mem::take(&mut self.message);
        Ok(Some(match may_be_json {
            true => Frame {
                content: payload.into(),
                form: Form::Json(Bytes::new()),
                envelope: Envelope::WebSocket(opcode),
            },
            false => Frame::bare(frame(opcode, is_whole, &payload), Form::Opaque),
        }))
    }
}

impl Framing for Messages {
    fn next(&mut self, inbox: &mut Inbox) -> Result<Option<Frame>, Stop> {
        while let Some(piece) = self.frames.next(inbox, Sender::Server)? {
            let header = piece.header;
            if header.is_control() {
                piece.append_to(&mut self.control);
                if piece.ends_frame() {
                    let form = if header.opcode == CLOSE {
                        Form::End
                    } else {
                        Form::Ping
                    };
                    let frame = header.frame(&std::mem::take(&mut self.control));
                    return Ok(Some(Frame::bare(frame, form)));
                }
            } else {
                self.opcode.get_or_insert(header.opcode);
                piece.append_to(&mut self.message);
                if let Some(frame) = self.ready(piece.ends_frame() && header.is_final)? {
                    return Ok(Some(frame));
                }
            }
        }
        Ok(None)
    }
}
