//! Filters one direction of a WebSocket.
//!
//! A message in one frame of ordinary size leaves as one frame, and byte for byte if it is clean.
//! Any other leaves in fragments of our own as it is cleared, so control frames never wait.

pub(crate) mod frame;
mod payloads;

use std::collections::VecDeque;

use bytes::Bytes;

pub use self::frame::close_frame;
use self::frame::{CLOSE, CONTINUATION, Header, HeaderReader, TEXT};
pub use self::payloads::Payloads;
use crate::gate::{Gate, Inbox, ScanContext, take_front};
use crate::read::{Place, Sniff, scan};
use crate::{Filter, Length, Step, Stop, limits};

/// The side whose frames these are. A client masks its frames, and a server must not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    /// The side that opened the connection.
    Client,
    /// The side that accepted it.
    Server,
}

/// The frame that is arriving.
struct Frame {
    header: Header,
    length: u64,
    read: u64,
    /// The unmasked payload so far, if the frame is read whole.
    whole: Option<Vec<u8>>,
}

/// A message that streams.
struct Message {
    gate: Gate,
    /// For the next fragment that is written.
    header: Header,
}

pub(crate) struct WebSocket {
    sender: Sender,
    scan_context: ScanContext,
    inbox: Inbox,
    headers: HeaderReader,
    frame: Option<Frame>,
    message: Option<Message>,
    /// A whole frame whose check is heavy, and is due at the next pull.
    due: Option<(Header, Vec<u8>)>,
    out: VecDeque<Bytes>,
}

impl WebSocket {
    pub(crate) fn new(sender: Sender, scan_context: ScanContext) -> Self {
        let (inbox, headers, out) = Default::default();
        Self {
            sender,
            scan_context,
            inbox,
            headers,
            frame: None,
            message: None,
            due: None,
            out,
        }
    }

    fn place(&self, opcode: u8) -> Place {
        let place = Place::body(Length::Free);
        let place = if self.sender == Sender::Server {
            place.shallow()
        } else {
            place
        };
        if opcode == TEXT {
            place
        } else {
            place.binary()
        }
    }

    /// Reads on in the next header. `None` if the input has run out.
    fn read_header(&mut self) -> Result<Option<Frame>, Stop> {
        let in_message = self.message.is_some();
        let Some((header, length)) = self
            .headers
            .read(&mut self.inbox, self.sender, in_message)?
        else {
            return Ok(None);
        };
        let is_whole =
            header.is_final && header.opcode != CONTINUATION && length <= limits::MESSAGE as u64;
        if !is_whole && self.message.is_none() {
            self.message = Some(Message {
                gate: Gate::new(Box::new(Sniff::new(self.place(header.opcode)))),
                header,
            });
        }
        Ok(Some(Frame {
            header,
            length,
            read: 0,
            whole: is_whole.then(Vec::new),
        }))
    }

    /// Reads on in a payload. False if the input has run out.
    fn read_payload(&mut self, frame: &mut Frame) -> bool {
        let Some(piece) = self
            .inbox
            .take((frame.length - frame.read).min(limits::STEP as u64) as usize)
        else {
            return false;
        };
        let mut unmasked = Vec::new();
        let payload = frame.whole.as_mut().unwrap_or(&mut unmasked);
        let start = payload.len();
        payload.extend_from_slice(&piece);
        frame.header.mask(&mut payload[start..], frame.read);
        frame.read += piece.len() as u64;
        if let Some(message) = &mut self.message {
            message.gate.inbox.push(unmasked.into());
        }
        true
    }

    fn check_whole(&mut self, header: Header, payload: &[u8]) -> Result<(), Stop> {
        let reader = Sniff::new(self.place(header.opcode));
        let mut cx = self.scan_context.context();
        // Any edits that are waiting belong to the message that this control frame interrupts.
        let waiting = std::mem::take(&mut cx.tally.edits);
        cx.tally.earn(payload.len());
        if header.is_control() {
            let start = if header.opcode == CLOSE {
                payload.len().min(2)
            } else {
                0
            };
            scan(
                &payload[start..],
                &Place::body(Length::Fixed).at(start as u64),
                &mut cx,
            )?;
        } else {
            reader.check(payload, &mut cx)?;
        }
        self.out
            .push_back(header.frame(cx.tally.apply(payload).as_deref().unwrap_or(payload)));
        cx.tally.edits = waiting;
        Ok(())
    }

    /// Pulls on the streaming message, and frames what it gives.
    fn drain_message(&mut self) -> Result<Step, Stop> {
        let Some(message) = &mut self.message else {
            return Ok(Step::NeedInput);
        };
        let step = message.gate.pull(&mut self.scan_context.context())?;
        match &step {
            Step::Data(payload) => {
                self.out.push_back(
                    Header {
                        is_final: false,
                        ..message.header
                    }
                    .frame(payload),
                );
                message.header.opcode = CONTINUATION;
            }
            Step::Done => {
                self.out.push_back(
                    Header {
                        is_final: true,
                        ..message.header
                    }
                    .frame(&[]),
                );
                self.message = None;
            }
            Step::NeedInput | Step::Heavy => {}
        }
        Ok(step)
    }

    /// What is still held when the input ends is an unfinished message, and is dropped.
    fn starved(&self) -> Step {
        if self.inbox.finished {
            Step::Done
        } else {
            Step::NeedInput
        }
    }
}

impl Filter for WebSocket {
    fn push(&mut self, input: Bytes) {
        self.inbox.push(input);
    }

    fn finish(&mut self) {
        self.inbox.finished = true;
    }

    fn pull(&mut self) -> Result<Step, Stop> {
        loop {
            if let Some((header, payload)) = self.due.take() {
                self.check_whole(header, &payload)?;
            }
            if let Some(bytes) = take_front(&mut self.out, limits::STEP) {
                return Ok(Step::Data(bytes));
            }
            match self.drain_message()? {
                Step::Heavy => return Ok(Step::Heavy),
                Step::Data(_) | Step::Done => continue,
                Step::NeedInput => {}
            }
            let frame = if self.frame.is_some() {
                self.frame.take()
            } else {
                self.read_header()?
            };
            let Some(mut frame) = frame else {
                return Ok(self.starved());
            };
            if frame.read < frame.length {
                let has_read = self.read_payload(&mut frame);
                self.frame = Some(frame);
                if !has_read {
                    return Ok(self.starved());
                }
            } else if let Some(payload) = frame.whole {
                let is_flat = Sniff::new(self.place(frame.header.opcode)).is_flat(&payload);
                self.due = Some((frame.header, payload));
                if !is_flat {
                    return Ok(Step::Heavy);
                }
            } else if let Some(message) = &mut self.message {
                message.gate.inbox.finished = frame.header.is_final;
            }
        }
    }
}
