//! Finds the JSON in a reply. Its first byte tells the transport, since some replies have no Content-Type.

use bytes::Bytes;

use super::Documents;
use crate::Sender;
use crate::filter::Inbox;
use crate::reply::framing::{AwsEvents, Framing};
use crate::websocket::frame::Frames;

const DATA_FIELD: &[u8] = b"data:";

#[derive(Default)]
pub(super) enum Transport {
    #[default]
    Unknown,
    Json,
    ServerSent(Line),
    Aws(Box<(AwsEvents, Inbox)>),
    WebSocket(Box<(Frames, Inbox)>),
    Broken,
}

/// How far a line of server-sent events has come.
#[derive(Clone, Copy)]
pub(super) enum Line {
    /// This many bytes of it are the start of `data:`.
    Name(usize),
    Data,
    Other,
}

impl Transport {
    pub(super) fn websocket() -> Self {
        Self::WebSocket(Box::default())
    }

    pub(super) fn push(&mut self, mut bytes: &[u8], documents: &mut Documents) {
        if matches!(self, Self::Unknown) {
            bytes = bytes.trim_ascii_start();
            *self = match bytes.first() {
                None => return,
                Some(b'{' | b'[') => Self::Json,
                Some(0) => Self::Aws(Box::default()),
                Some(_) => Self::ServerSent(Line::Name(0)),
            };
        }
        let read = match self {
            Self::Json => {
                documents.read(bytes);
                Some(())
            }
            Self::ServerSent(line) => {
                read_events(line, bytes, documents);
                Some(())
            }
            Self::Aws(state) => read_aws(state, bytes, documents),
            Self::WebSocket(state) => read_frames(state, bytes, documents),
            Self::Unknown | Self::Broken => None,
        };
        if read.is_none() {
            *self = Self::Broken;
            documents.reply.unreadable_bytes += bytes.len() as u64;
        }
    }
}

/// Holds nothing back, so an event may have any size.
fn read_events(line: &mut Line, mut bytes: &[u8], documents: &mut Documents) {
    while let Some(&first) = bytes.first() {
        let length = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
        let taken = match *line {
            _ if length == 0 => {
                // A document may go on in the next `data` line, but a string cannot.
                if !documents.cursor.in_document() || documents.cursor.in_string() {
                    documents.restart();
                }
                *line = Line::Name(0);
                1
            }
            Line::Name(read) => {
                *line = match DATA_FIELD[read..] {
                    [last] if last == first => Line::Data,
                    [next, ..] if next == first => Line::Name(read + 1),
                    _ => Line::Other,
                };
                1
            }
            Line::Data => {
                documents.read(&bytes[..length]);
                length
            }
            Line::Other => length,
        };
        bytes = &bytes[taken..];
    }
}

fn read_aws(
    (events, inbox): &mut (AwsEvents, Inbox),
    bytes: &[u8],
    documents: &mut Documents,
) -> Option<()> {
    inbox.push(Bytes::copy_from_slice(bytes));
    while let Some(event) = events.next(inbox).ok()? {
        documents.read(&event.content);
        documents.restart();
    }
    Some(())
}

fn read_frames(
    (frames, inbox): &mut (Frames, Inbox),
    bytes: &[u8],
    documents: &mut Documents,
) -> Option<()> {
    inbox.push(Bytes::copy_from_slice(bytes));
    let mut payload = Vec::new();
    while let Some(piece) = frames.next(inbox, Sender::Server).ok()? {
        if !piece.header.is_control() {
            payload.clear();
            piece.append_to(&mut payload);
            documents.read(&payload);
            if piece.ends_frame() && piece.header.is_final {
                documents.restart();
            }
        }
    }
    Some(())
}
