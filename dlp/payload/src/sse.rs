//! The syntax of server-sent events: where each ends, and its fields.

use std::ops::Range;

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

/// Finds the blank line that ends each event. Lines end with LF, CRLF or CR.
#[derive(Default)]
pub struct Splitter {
    in_line: bool,
    after_return: bool,
}

impl Splitter {
    /// How many of `bytes` complete the current event, if any do. A blank line's CR ends the event
    /// at once, so the LF of a CRLF there counts as an empty event.
    pub fn end(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        while let Some(length) = memchr::memchr2(b'\n', b'\r', &bytes[at..]) {
            let ending = bytes[at + length];
            at += length + 1;
            let completes_crlf = std::mem::replace(&mut self.after_return, ending == b'\r')
                && length == 0
                && ending == b'\n';
            if !completes_crlf && !std::mem::take(&mut self.in_line) && length == 0 {
                self.after_return = false;
                return Some(at);
            }
        }
        if at < bytes.len() {
            (self.in_line, self.after_return) = (true, false);
        }
        None
    }
}

/// The name of each field of `event`, and where its value is. A comment has an empty name.
pub fn fields(event: &[u8]) -> impl Iterator<Item = (&[u8], Range<usize>)> {
    let text = event.strip_prefix(BYTE_ORDER_MARK).unwrap_or(event);
    let mut start = event.len() - text.len();
    let ends = memchr::memchr2_iter(b'\n', b'\r', event).chain([event.len()]);
    ends.filter_map(move |end| {
        let line = &event[std::mem::replace(&mut start, end + 1)..end];
        let colon = line.iter().position(|&byte| byte == b':');
        let (name, rest) = line.split_at(colon.unwrap_or(line.len()));
        let value = rest.strip_prefix(b": ").or(rest.get(1..)).unwrap_or(rest);
        (!line.is_empty()).then_some((name, end - value.len()..end))
    })
}
