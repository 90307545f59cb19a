//! Server-sent events as MCP uses them: gathered whole, read, and written anew.

use egressd_payload::sse::{self, Splitter};

use crate::{Refusal, limits};

/// Cuts a stream into events. A comment between events, which keeps a stream alive, is one too.
#[derive(Default)]
pub struct Events {
    event: Vec<u8>,
    splitter: Splitter,
}

/// An event's bytes as they came.
pub struct Event(pub Vec<u8>);

impl Events {
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<Vec<Event>, Refusal> {
        let mut events = Vec::new();
        while let Some(next) = bytes.first() {
            let end = match self.event.first().unwrap_or(next) {
                b':' => memchr::memchr2(b'\r', b'\n', bytes).map(|end| end + 1),
                _ => self.splitter.end(bytes),
            };
            let piece;
            (piece, bytes) = bytes.split_at(end.unwrap_or(bytes.len()));
            if self.event.len() + piece.len() > limits::MESSAGE_BYTES {
                return Err(Refusal::too_large());
            }
            self.event.extend_from_slice(piece);
            events.extend(end.map(|_| Event(std::mem::take(&mut self.event))));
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
        sse::fields(&self.0).map(|(name, value)| (name, &self.0[value]))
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
