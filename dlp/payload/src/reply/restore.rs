//! Puts secrets back in place of their placeholders, in JSON and in event streams.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::event::Field;
use super::placeholder::{Search, restored, search};
use super::stream::{Edits, Rewriter};
use crate::filter::{Inbox, Stage};
use crate::json::{self, Cursor};
use crate::{Originals, Setting, Step, Stop, limits};

/// Restores in JSON that is too large to be read whole, each string by itself.
pub(super) struct RestoreJson {
    originals: Arc<dyn Originals>,
    cursor: Cursor,
    unread: Bytes,
}

impl RestoreJson {
    /// `in_array` if `unread`, the first input, begins with an element of an array that is already open.
    pub(super) fn new(originals: Arc<dyn Originals>, in_array: bool, unread: Bytes) -> Self {
        let mut cursor = Cursor::default();
        if in_array {
            cursor.step(b"[");
        }
        Self {
            originals,
            cursor,
            unread,
        }
    }

    fn pass(&mut self, length: usize) -> Step {
        let bytes = self.unread.split_to(length);
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            rest = &rest[self.cursor.step(rest).1..];
        }
        Step::Data(bytes)
    }
}

impl Stage for RestoreJson {
    fn pull(&mut self, inbox: &mut Inbox) -> Result<Step, Stop> {
        loop {
            match search(&self.unread) {
                Search::Found(range, tag) if range.start == 0 => {
                    let path = self.cursor.path();
                    let secret = match self.cursor.in_string() && !json::is_signed(path) {
                        true => restored(
                            &*self.originals,
                            &tag,
                            json::escapes_at(path),
                            json::is_in_call(path),
                        )?,
                        false => None,
                    };
                    let Some(secret) = secret.filter(|secret| !secret.is_empty()) else {
                        return Ok(self.pass(range.end));
                    };
                    self.unread.advance(range.end);
                    return Ok(Step::Data(secret.into()));
                }
                Search::Found(range, _) => return Ok(self.pass(range.start)),
                Search::ClearUntil(length @ 1..) => return Ok(self.pass(length)),
                Search::ClearUntil(0) => match inbox.take(limits::STEP) {
                    Some(next) if self.unread.is_empty() => self.unread = next,
                    Some(next) => self.unread = [&self.unread[..], &next].concat().into(),
                    None if !inbox.finished => return Ok(Step::NeedInput),
                    None if self.unread.is_empty() => return Ok(Step::Done),
                    None => return Ok(self.pass(self.unread.len())),
                },
            }
        }
    }
}

pub(super) struct RestoreEvents(pub(super) Arc<dyn Originals>);

/// The end of a text so far, which may be the beginning of a placeholder.
#[derive(Default)]
pub(super) struct Undecided {
    bytes: Vec<u8>,
    offset: u64,
}

impl RestoreEvents {
    /// Returns how much of `text`, which stands at `offset`, is decided.
    fn restore(
        &self,
        text: &[u8],
        offset: u64,
        field: &Field,
        edits: &mut Edits,
    ) -> Result<usize, Stop> {
        if field.setting == Setting::Signed {
            return Ok(text.len());
        }
        let mut at = 0;
        loop {
            match search(&text[at..]) {
                Search::ClearUntil(length) => return Ok(at + length),
                Search::Found(range, tag) => {
                    if let Some(secret) = restored(&*self.0, &tag, field.escapes, field.in_call)? {
                        edits.add(offset + (at + range.start) as u64, range.len(), secret)?;
                    }
                    at += range.end;
                }
            }
        }
    }
}

impl Rewriter for RestoreEvents {
    type Text = Undecided;
    const IS_MEMORYLESS: bool = true;

    fn start(&mut self) -> Undecided {
        Undecided::default()
    }

    fn delta(
        &mut self,
        text: &mut Undecided,
        delta: &[u8],
        field: &Field,
        edits: &mut Edits,
    ) -> Result<u64, Stop> {
        text.bytes.extend_from_slice(delta);
        let decided = self.restore(&text.bytes, text.offset, field, edits)?;
        text.bytes.drain(..decided);
        text.offset += decided as u64;
        Ok(text.offset)
    }

    fn end(&mut self, _: &mut Undecided, _: &Field, _: &mut Edits) -> Result<(), Stop> {
        Ok(())
    }

    fn rest(&mut self, event: &[u8], fields: &[Field], edits: &mut Edits) -> Result<(), Stop> {
        for field in fields.iter().filter(|field| field.channel.is_none()) {
            self.restore(
                &event[field.range.clone()],
                field.range.start as u64,
                field,
                edits,
            )?;
        }
        Ok(())
    }
}
