//! Server-sent events.

use super::{Form, Frame, Framing};
use crate::gate::Inbox;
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
            let end = self.splitter.end(next);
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

/// Finds the blank line that ends each event. Lines end with LF, CRLF or CR.
#[derive(Default)]
struct Splitter {
    in_line: bool,
    after_return: bool,
}

impl Splitter {
    /// How many of `bytes` complete the current event, if any do.
    fn end(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        while let Some(length) = memchr::memchr2(b'\n', b'\r', &bytes[at..]) {
            let ending = bytes[at + length];
            at += length + 1;
            let completes_crlf = std::mem::replace(&mut self.after_return, ending == b'\r')
                && length == 0
                && ending == b'\n';
            if !completes_crlf && !std::mem::take(&mut self.in_line) && length == 0 {
                self.after_return = false;
                return Some(at + usize::from(ending == b'\r' && bytes.get(at) == Some(&b'\n')));
            }
        }
        if at < bytes.len() {
            (self.in_line, self.after_return) = (true, false);
        }
        None
    }
}
