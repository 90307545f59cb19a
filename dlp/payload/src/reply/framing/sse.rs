//! Server-sent events.

use super::{Form, Frame, Framing};
use crate::filter::Inbox;
use crate::sse::Splitter;
use crate::{Cause, Stop, limits};

#[derive(Default)]
pub(in crate::reply) struct ServerSent {
    splitter: Splitter,
    unfinished: Vec<u8>,
}

impl Framing for ServerSent {
    fn next(&mut self, inbox: &mut Inbox) -> Result<Option<Frame>, Stop> {
        let mut is_whole = false;
        while !is_whole && let Some(next) = inbox.peek(limits::STEP) {
            // An event is passed on with the whole of its last CRLF, if that has arrived.
            let end = (self.splitter.end(next))
                .map(|end| end + usize::from(next[end - 1..].starts_with(b"\r\n")));
            let piece = inbox.take(end.unwrap_or(limits::STEP)).unwrap_or_default();
            is_whole = end.is_some();
            if is_whole && self.unfinished.is_empty() {
                return Ok(Some(Frame::bare(piece, Form::Lines)));
            }
            self.unfinished.extend_from_slice(&piece);
            if self.unfinished.len() > limits::EVENT {
                return Err(Cause::Limit("the size of an event").into());
            }
        }
        let is_due = is_whole || inbox.finished && !self.unfinished.is_empty();
        Ok(is_due.then(|| Frame::bare(std::mem::take(&mut self.unfinished), Form::Lines)))
    }
}
