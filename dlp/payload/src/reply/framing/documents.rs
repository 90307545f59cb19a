//! JSON: one document, a series of them, or an array that grows, whose elements are the events.

use std::sync::Arc;

use bytes::Bytes;

use super::{Form, Frame, Framing};
use crate::filter::{Inbox, Stage};
use crate::json::{Cursor, Span};
use crate::reply::restore::RestoreJson;
use crate::{Originals, Step, Stop, limits};

pub(in crate::reply) struct Documents {
    originals: Arc<dyn Originals>,
    cursor: Cursor,
    in_array: bool,
    unfinished: Vec<u8>,
    /// Takes the rest of the body, from the first document that is too large or is no JSON.
    overflow: Option<RestoreJson>,
}

impl Documents {
    pub(in crate::reply) fn new(originals: Arc<dyn Originals>) -> Self {
        Self {
            originals,
            cursor: Cursor::default(),
            in_array: false,
            unfinished: Vec::new(),
            overflow: None,
        }
    }

    fn in_document(&self) -> bool {
        self.cursor.depth() > usize::from(self.in_array) || self.cursor.in_string()
    }

    /// How many of `bytes` belong to this document, or are one token between two.
    /// `None` if they are no JSON.
    fn read(&mut self, bytes: &[u8]) -> Option<usize> {
        if self.cursor.depth() == 0 {
            self.in_array = bytes.starts_with(b"[");
        }
        let mut at = 0;
        loop {
            let (span, length) = self.cursor.step(&bytes[at..]);
            at += length;
            if span == Span::Foreign {
                return None;
            } else if at == bytes.len() || !self.in_document() {
                return Some(at);
            }
        }
    }

    fn overflow(&mut self) -> Frame {
        let unread = std::mem::take(&mut self.unfinished).into();
        self.overflow = Some(RestoreJson::new(
            self.originals.clone(),
            self.in_array,
            unread,
        ));
        Frame::bare(Bytes::new(), Form::End)
    }
}

impl Framing for Documents {
    fn next(&mut self, inbox: &mut Inbox) -> Result<Option<Frame>, Stop> {
        if let Some(rest) = &mut self.overflow {
            return Ok(match rest.pull(inbox)? {
                Step::Data(bytes) => Some(Frame::bare(bytes, Form::Opaque)),
                _ => None,
            });
        }
        while let Some(next) = inbox.peek(limits::STEP) {
            let length = self.read(next);
            let Some(length) =
                length.filter(|length| self.unfinished.len() + length <= limits::DOCUMENT)
            else {
                return Ok(Some(self.overflow()));
            };
            let piece = inbox.take(length).unwrap_or_default();
            if self.in_document() {
                self.unfinished.extend_from_slice(&piece);
                continue;
            }
            let whole = match self.unfinished.is_empty() {
                true => piece,
                false => [&std::mem::take(&mut self.unfinished)[..], &piece]
                    .concat()
                    .into(),
            };
            // An array of strings is no stream of events.
            if whole.starts_with(b"\"") {
                self.unfinished = whole.into();
                return Ok(Some(self.overflow()));
            }
            return Ok(Some(Frame::bare(whole, Form::Json(Bytes::new()))));
        }
        Ok((inbox.finished && !self.unfinished.is_empty()).then(|| self.overflow()))
    }
}
