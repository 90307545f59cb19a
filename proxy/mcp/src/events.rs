//! The framing of server-sent events.

use crate::{Refusal, limits};

/// Cuts a stream into events. A comment between events, which keeps a stream alive, is one too.
#[derive(Default)]
pub struct Events {
    event: Vec<u8>,
    line_start: usize,
    after_cr: bool,
}

/// An event's bytes as they came.
pub struct Event(pub Vec<u8>);

impl Events {
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<Vec<Event>, Refusal> {
        let mut events = Vec::new();
        while !bytes.is_empty() {
            if std::mem::take(&mut self.after_cr) && bytes[0] == b'\n' {
                self.event.push(b'\n');
                bytes = &bytes[1..];
                match self.line_start {
                    // The event has gone on without it.
                    0 => events.push(Event(std::mem::take(&mut self.event))),
                    _ => self.line_start += 1,
                }
                continue;
            }
            let end = memchr::memchr2(b'\r', b'\n', bytes);
            let piece;
            (piece, bytes) = bytes.split_at(end.map_or(bytes.len(), |end| end + 1));
            if self.event.len() + piece.len() > limits::MESSAGE_BYTES {
                return Err(Refusal::too_large());
            }
            self.event.extend_from_slice(piece);
            if end.is_none() {
                break;
            }
            self.after_cr = piece.ends_with(b"\r");
            let is_blank = self.event.len() == self.line_start + 1;
            if is_blank || self.event.starts_with(b":") {
                events.push(Event(std::mem::take(&mut self.event)));
            }
            self.line_start = self.event.len();
        }
        Ok(events)
    }

    /// What came after the last whole event. Some clients act on it.
    pub fn finish(&mut self) -> Option<Event> {
        Some(Event(std::mem::take(self).event)).filter(|event| !event.0.is_empty())
    }
}

impl Event {
    fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let text = (self.0.strip_prefix("\u{FEFF}".as_bytes())).unwrap_or(&self.0);
        let lines = text.split(|&byte| byte == b'\r' || byte == b'\n');
        lines.filter(|line| !line.is_empty()).map(|line| {
            let colon = memchr::memchr(b':', line).unwrap_or(line.len());
            let value = line.get(colon + 1..).unwrap_or_default();
            (&line[..colon], value.strip_prefix(b" ").unwrap_or(value))
        })
    }

    pub fn is_named(&self, wanted: &str) -> bool {
        let names = self.fields().filter(|(field, _)| *field == b"event");
        names
            .last()
            .is_some_and(|(_, name)| name == wanted.as_bytes())
    }

    pub fn data(&self) -> Option<Vec<u8>> {
        let lines = self.fields().filter(|(field, _)| *field == b"data");
        let lines: Vec<_> = lines.map(|(_, value)| value).collect();
        (!lines.is_empty()).then(|| lines.join(&b'\n'))
    }

    /// Writes it with other `data`, which is one line, and nothing that a client could take for more.
    pub fn write_with(&self, data: Option<&str>, out: &mut Vec<u8>) {
        let start = out.len();
        for (field, value) in self.fields() {
            let is_plain = value.iter().all(|byte| (b' '..=b'~').contains(byte));
            match field {
                b"" => out.extend_from_slice(b":\n"),
                b"event" | b"id" | b"retry" if is_plain => {
                    out.extend_from_slice(&[field, b": ", value, b"\n"].concat());
                }
                _ => {}
            }
        }
        if let Some(data) = data {
            for piece in ["data: ", data, "\n"] {
                out.extend_from_slice(piece.as_bytes());
            }
        }
        if out.len() > start {
            out.push(b'\n');
        }
    }
}
