//! The frames of RFC 6455.

use bytes::Bytes;

use super::Sender;
use crate::filter::Inbox;
use crate::{Cause, limits};

pub(crate) const CONTINUATION: u8 = 0;
pub(crate) const TEXT: u8 = 1;
const BINARY: u8 = 2;
pub(crate) const CLOSE: u8 = 8;
const PONG: u8 = 10;
const MAX_CONTROL: usize = 125;
const LONGEST_HEADER: usize = 14;

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub(crate) is_final: bool,
    pub(crate) opcode: u8,
    pub(crate) key: Option<[u8; 4]>,
}

impl Header {
    /// The header that `bytes` open with, its own length and its payload's, if all of it is there.
    fn parse(bytes: &[u8], sender: Sender) -> Result<Option<(Self, usize, u64)>, Cause> {
        let &[first, second, ..] = bytes else {
            return Ok(None);
        };
        let (is_final, opcode, is_masked, short) = (
            first & 0x80 != 0,
            first & 0x0f,
            second & 0x80 != 0,
            second & 0x7f,
        );
        let require = |holds: bool, fault| {
            if holds {
                Ok(())
            } else {
                Err(Cause::WebSocket(fault))
            }
        };
        require(first & 0x70 == 0, "frame: it uses an extension")?;
        require(
            matches!(opcode, CONTINUATION..=BINARY | CLOSE..=PONG),
            "frame: unknown opcode",
        )?;
        require(
            is_masked == (sender == Sender::Client),
            "frame: clients mask, and servers do not",
        )?;
        let is_short = is_final && usize::from(short) <= MAX_CONTROL;
        require(
            opcode < CLOSE || is_short,
            "frame: a long or fragmented control frame",
        )?;

        let key_at = match short {
            126 => 4,
            127 => 10,
            _ => 2,
        };
        let Some(header) = bytes.get(..key_at + if is_masked { 4 } else { 0 }) else {
            return Ok(None);
        };
        let length = match &header[2..key_at] {
            [] => short.into(),
            long => long
                .iter()
                .fold(0, |length, &byte| length << 8 | u64::from(byte)),
        };
        require(length >> 63 == 0, "frame: impossible length")?;
        Ok(Some((
            Self {
                is_final,
                opcode,
                key: header[key_at..].try_into().ok(),
            },
            header.len(),
            length,
        )))
    }

    pub(crate) fn is_control(self) -> bool {
        self.opcode >= CLOSE
    }

    /// Masks or unmasks `bytes`, which stand at `offset` in the payload.
    fn mask(self, bytes: &mut [u8], offset: u64) {
        let Some(mut key) = self.key else { return };
        key.rotate_left((offset % 4) as usize);
        let (words, rest) = bytes.as_chunks_mut::<4>();
        for word in words {
            *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(key)).to_ne_bytes();
        }
        rest.iter_mut()
            .zip(key)
            .for_each(|(byte, key)| *byte ^= key);
    }

    pub(crate) fn frame(self, payload: &[u8]) -> Bytes {
        let mut frame = Vec::with_capacity(LONGEST_HEADER + payload.len());
        frame.push(u8::from(self.is_final) << 7 | self.opcode);
        let length = (payload.len() as u64).to_be_bytes();
        let (short, long) = match payload.len() {
            0..=125 => (length[7], &[][..]),
            126..=0xffff => (126, &length[6..]),
            _ => (127, &length[..]),
        };
        frame.push(u8::from(self.key.is_some()) << 7 | short);
        frame.extend(long.iter().chain(self.key.iter().flatten()));
        let start = frame.len();
        frame.extend_from_slice(payload);
        self.mask(&mut frame[start..], 0);
        frame.into()
    }
}

/// Some of a frame's payload. It is empty only if the frame is.
pub(crate) struct Piece {
    pub(crate) header: Header,
    /// The length of the whole payload.
    pub(crate) length: u64,
    offset: u64,
    masked: Bytes,
}

impl Piece {
    pub(crate) fn ends_frame(&self) -> bool {
        self.offset + self.masked.len() as u64 == self.length
    }

    pub(crate) fn append_to(&self, payload: &mut Vec<u8>) {
        let start = payload.len();
        payload.extend_from_slice(&self.masked);
        self.header.mask(&mut payload[start..], self.offset);
    }
}

/// Reads frames from input that may be cut anywhere.
#[derive(Default)]
pub(crate) struct Frames {
    unfinished_header: Vec<u8>,
    /// The frame that is arriving, its payload's length, and how much of that has come.
    arriving: Option<(Header, u64, u64)>,
    in_message: bool,
    /// Nothing after a faulty header can be read.
    fault: Option<Cause>,
}

impl Frames {
    /// `None` if the input has run out.
    pub(crate) fn next(
        &mut self,
        inbox: &mut Inbox,
        sender: Sender,
    ) -> Result<Option<Piece>, Cause> {
        if self.arriving.is_none() && self.fault.is_none() {
            self.fault = self.read_header(inbox, sender).err();
        }
        self.fault.map_or(Ok(()), Err)?;
        let Some((header, length, offset)) = self.arriving else {
            return Ok(None);
        };
        let masked = match length - offset {
            0 => Some(Bytes::new()),
            missing => inbox.take(missing.min(limits::STEP as u64) as usize),
        };
        Ok(masked.map(|masked| {
            let read = offset + masked.len() as u64;
            self.arriving = (read < length).then_some((header, length, read));
            Piece {
                header,
                length,
                offset,
                masked,
            }
        }))
    }

    fn read_header(&mut self, inbox: &mut Inbox, sender: Sender) -> Result<(), Cause> {
        let bytes = &mut self.unfinished_header;
        while let Some(more) = inbox.peek(LONGEST_HEADER - bytes.len()) {
            let known = bytes.len();
            bytes.extend_from_slice(more);
            let parsed = Header::parse(bytes, sender)?;
            inbox.take(parsed.map_or(bytes.len(), |(_, end, _)| end) - known);
            let Some((header, _, length)) = parsed else {
                continue;
            };
            if !header.is_control() {
                if (header.opcode == CONTINUATION) != self.in_message {
                    return Err(Cause::WebSocket("message: fragments out of order"));
                }
                self.in_message = !header.is_final;
            }
            bytes.clear();
            self.arriving = Some((header, length, 0));
            break;
        }
        Ok(())
    }
}

/// A close frame as `sender` would write it. `reason` is cut to fit. 1008 means "against policy".
pub fn close_frame(sender: Sender, code: u16, reason: &str) -> Bytes {
    let reason = &reason.as_bytes()[..reason.floor_char_boundary(MAX_CONTROL - 2)];
    // The key guards against payloads that an attacker chooses, which this is not.
    let key = (sender == Sender::Client).then_some([0x5a, 0xc3, 0x1e, 0x97]);
    Header {
        is_final: true,
        opcode: CLOSE,
        key,
    }
    .frame(&[&code.to_be_bytes(), reason].concat())
}
