//! One snappy block with no framing, as Prometheus sends it. The crate for snappy decodes only a whole one.
//!
//! Some senders give the framed format the same name, so this also recognises the start of that.

use super::Outcome;
use crate::read::varint;
use crate::{limits, meter};

const FRAMED: &[u8] = b"\xff\x06\0\0sNaPpY";
const LONGEST_LENGTH: usize = 5;

#[derive(Default)]
pub(super) struct SnappyBlock {
    /// The start of an element that is not complete.
    input: Vec<u8>,
    /// All that was decoded, since a copy may reach back to the start.
    output: Vec<u8>,
    served: usize,
    length: Option<usize>,
}

enum Element<'a> {
    Literal(&'a [u8]),
    Copy { offset: usize, length: usize },
}

/// The first element and its size, if all of it is there.
fn element(bytes: &[u8]) -> Option<(Element<'_>, usize)> {
    let (kind, high) = bytes.first().map(|&tag| (tag & 3, usize::from(tag >> 2)))?;
    let number = |width: usize| {
        let digits = bytes.get(1..=width)?.iter().rev();
        Some(digits.fold(0, |number, &byte| number << 8 | usize::from(byte)))
    };
    let copy = |offset, length, size| Some((Element::Copy { offset, length }, size));
    match kind {
        0 => {
            let width = high.saturating_sub(59);
            let last = if width == 0 { high } else { number(width)? };
            let literal = bytes[1 + width..].get(..=last)?;
            Some((Element::Literal(literal), 1 + width + literal.len()))
        }
        1 => copy(high >> 3 << 8 | number(1)?, 4 + (high & 7), 2),
        2 => copy(number(2)?, high + 1, 3),
        _ => copy(number(4)?, high + 1, 5),
    }
}

impl SnappyBlock {
    pub(super) fn memory(&self) -> usize {
        self.input.len() + self.output.len()
    }

    pub(super) fn run(&mut self, input: &[u8], out: &mut [u8]) -> (usize, usize, Outcome) {
        let mut read = 0;
        if self.served == self.output.len() {
            read = input.len().min(match self.length {
                None => FRAMED.len() - self.input.len(),
                Some(_) => meter::SLICE,
            });
            self.input.extend_from_slice(&input[..read]);
            if let Err(outcome) = self.decode() {
                return (read, 0, outcome);
            }
        }
        let wrote = out.len().min(self.output.len() - self.served);
        out[..wrote].copy_from_slice(&self.output[self.served..][..wrote]);
        self.served += wrote;
        match self.length == Some(self.served) {
            true => (read, wrote, Outcome::Ended),
            false => (read, wrote, Outcome::GoesOn),
        }
    }

    fn decode(&mut self) -> Result<(), Outcome> {
        let mut at = 0;
        let total = match self.length {
            Some(length) => length,
            None if self.input == FRAMED => return Err(Outcome::Framed),
            None if FRAMED.starts_with(&self.input) => return Ok(()),
            None => match varint(&self.input, &mut at) {
                Some(length) if length > limits::SNAPPY_BLOCK => {
                    return Err(Outcome::WindowTooLarge);
                }
                Some(length) => *self.length.insert(length as usize),
                None if self.input.len() < LONGEST_LENGTH => return Ok(()),
                None => return Err(Outcome::Malformed),
            },
        };
        while let Some((element, size)) = element(&self.input[at..]) {
            let (filled, output) = (self.output.len(), &mut self.output);
            match element {
                Element::Literal(bytes) => output.extend_from_slice(bytes),
                Element::Copy { offset, length } if (1..=filled).contains(&offset) => {
                    // A copy that overlaps its own output repeats it.
                    while output.len() < filled + length {
                        let piece = offset.min(filled + length - output.len());
                        output.extend_from_within(filled - offset..filled - offset + piece);
                    }
                }
                Element::Copy { .. } => return Err(Outcome::Malformed),
            }
            at += size;
        }
        self.input.drain(..at);
        // Nothing may follow the block, since bytes that were read here reach no other reader.
        match self.output.len() + usize::from(!self.input.is_empty()) <= total {
            true => Ok(()),
            false => Err(Outcome::Malformed),
        }
    }
}
