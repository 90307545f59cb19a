//! The messages of a WebSocket's server. Gemini sends its JSON in binary ones.

use bytes::Bytes;

use super::{Envelope, Form, Frame, Framing};
use crate::gate::Inbox;
use crate::websocket::frame::{CLOSE, CONTINUATION, Header, HeaderReader};
use crate::{Cause, Sender, Stop, limits};

#[derive(Default)]
pub(in crate::reply) struct Messages {
    headers: HeaderReader,
    /// The frame that is arriving, and how much of it is missing.
    arriving: Option<(Header, u64)>,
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
        loop {
            let Some((header, missing)) = &mut self.arriving else {
                let in_message = self.opcode.is_some();
                self.arriving = self.headers.read(inbox, Sender::Server, in_message)?;
                match self.arriving {
                    None => return Ok(None),
                    Some((header, _)) if header.is_control() => {}
                    Some((header, _)) => _ = self.opcode.get_or_insert(header.opcode),
                }
                continue;
            };
            let header = *header;
            if *missing > 0 {
                let Some(piece) = inbox.take((*missing).min(limits::STEP as u64) as usize) else {
                    return Ok(None);
                };
                *missing -= piece.len() as u64;
                match header.is_control() {
                    true => self.control.extend_from_slice(&piece),
                    false => self.message.extend_from_slice(&piece),
                }
            }
            let has_arrived = self
                .arriving
                .take_if(|(_, missing)| *missing == 0)
                .is_some();
            if !header.is_control() {
                if let Some(frame) = self.ready(has_arrived && header.is_final)? {
                    return Ok(Some(frame));
                }
            } else if has_arrived {
                let form = if header.opcode == CLOSE {
                    Form::End
                } else {
                    Form::Ping
                };
                return Ok(Some(Frame::bare(
                    header.frame(&std::mem::take(&mut self.control)),
                    form,
                )));
            }
        }
    }
}
