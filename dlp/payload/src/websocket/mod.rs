//! Filters one direction of a WebSocket.
//!
//! A message in one frame of ordinary size leaves as one frame, and byte for byte if it is clean.
//! Any other leaves in fragments of our own as it is cleared, so control frames never wait.

pub(crate) mod frame;
mod payloads;

use std::collections::VecDeque;

use bytes::Bytes;

pub use self::frame::close_frame;
use self::frame::{CLOSE, CONTINUATION, Frames, Header, Piece, TEXT};
pub use self::payloads::Payloads;
use crate::filter::{Inbox, Stage, take_front};
use crate::gate::{Gate, ScanContext};
use crate::read::{Place, Sniff, scan};
use crate::{Length, Reservation, Step, Stop, limits};

/// The side whose frames these are. A client masks its frames, and a server must not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    /// The side that opened the connection.
    Client,
    /// The side that accepted it.
    Server,
}

/// A message that streams.
struct Message {
    gate: Gate,
    inbox: Inbox,
    /// For the next fragment that is written.
    header: Header,
}

pub(crate) struct WebSocket {
    sender: Sender,
    scan_context: ScanContext,
    frames: Frames,
    /// The payload so far of a frame that is read whole.
    whole: Vec<u8>,
    /// For that payload, and then for its frame until that is given out.
    memory: Reservation,
    message: Option<Message>,
    /// A whole frame whose check is heavy, and is due at the next pull.
    due: Option<(Header, Vec<u8>)>,
    out: VecDeque<Bytes>,
}

impl WebSocket {
    pub(crate) fn new(sender: Sender, scan_context: ScanContext) -> Self {
        let (frames, whole, out) = Default::default();
        Self {
            sender,
            scan_context,
            frames,
            whole,
            memory: Reservation::default(),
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

    /// Takes a piece of a message that is not read whole.
    fn stream(&mut self, piece: &Piece) {
        let (header, place) = (piece.header, self.place(piece.header.opcode));
        let message = self.message.get_or_insert_with(|| Message {
            gate: Gate::new(Box::new(Sniff::new(place))),
            inbox: Inbox::default(),
            header,
        });
        let mut payload = Vec::new();
        piece.append_to(&mut payload);
        message.inbox.push(payload.into());
        message.inbox.finished = header.is_final && piece.ends_frame();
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
        let step = message
            .gate
            .pull(&mut message.inbox, &mut self.scan_context.context())?;
        let (payload, is_final) = match &step {
            Step::Data(payload) => (&payload[..], false),
            Step::Done => (&[][..], true),
            Step::NeedInput | Step::Heavy => return Ok(step),
        };
        message.header.is_final = is_final;
        self.out.push_back(message.header.frame(payload));
        message.header.opcode = CONTINUATION;
        if is_final {
            self.message = None;
        }
        Ok(step)
    }
}

impl Stage for WebSocket {
    fn pull(&mut self, inbox: &mut Inbox) -> Result<Step, Stop> {
        loop {
            if let Some((header, payload)) = self.due.take() {
                self.check_whole(header, &payload)?;
            }
            if let Some(bytes) = take_front(&mut self.out, limits::STEP) {
                return Ok(Step::Data(bytes));
            }
            self.memory.resize(self.whole.len())?;
            match self.drain_message()? {
                Step::Heavy => return Ok(Step::Heavy),
                Step::Data(_) | Step::Done => continue,
                Step::NeedInput => {}
            }
            // What is still held when the input ends is an unfinished message, and is dropped.
            let Some(piece) = self.frames.next(inbox, self.sender)? else {
                return Ok(inbox.starved());
            };
            let header = piece.header;
            if !header.is_final
                || header.opcode == CONTINUATION
                || piece.length > limits::MESSAGE as u64
            {
                self.stream(&piece);
                continue;
            }
            piece.append_to(&mut self.whole);
            self.memory.resize(self.whole.len())?;
            if piece.ends_frame() {
                let is_flat = Sniff::new(self.place(header.opcode)).is_flat(&self.whole);
                self.due = Some((header, std::mem::take(&mut self.whole)));
                if !is_flat {
                    return Ok(Step::Heavy);
                }
            }
        }
    }
}
