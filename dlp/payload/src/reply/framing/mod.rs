//! How each transport cuts a stream into events, and packs an event that was rewritten.

mod aws;
mod documents;
mod sse;
mod websocket;

use bytes::Bytes;

pub(super) use self::aws::AwsEvents;
pub(super) use self::documents::Documents;
pub(super) use self::sse::ServerSent;
pub(super) use self::websocket::Messages;
use crate::Stop;
use crate::filter::Inbox;

pub(super) trait Framing: Send + 'static {
    /// The next frame, or `None` if the input has run out.
    fn next(&mut self, inbox: &mut Inbox) -> Result<Option<Frame>, Stop>;
}

/// A piece of a stream. `content` is what is read and rewritten.
pub(super) struct Frame {
    pub(super) content: Bytes,
    pub(super) form: Form,
    pub(super) envelope: Envelope,
}

pub(super) enum Form {
    /// A server-sent event, with JSON in its `data` lines.
    Lines,
    /// JSON, and the name that the transport gives the event, if any.
    Json(Bytes),
    /// Not read. It keeps its place in the stream.
    Opaque,
    /// Not read, and it may overtake what is held.
    Ping,
    /// Not read, and no text goes on after it.
    End,
}

/// What the transport puts around a frame's content.
pub(super) enum Envelope {
    None,
    Aws(Box<aws::Message>),
    /// With the message's opcode.
    WebSocket(u8),
}

impl Frame {
    fn bare(content: impl Into<Bytes>, form: Form) -> Self {
        Self {
            content: content.into(),
            form,
            envelope: Envelope::None,
        }
    }
}

impl Envelope {
    pub(super) fn wrap(self, content: Bytes, is_changed: bool) -> Bytes {
        match self {
            Self::None => content,
            Self::Aws(message) if is_changed => message.with_content(&content),
            Self::Aws(message) => message.bytes,
            Self::WebSocket(opcode) => websocket::frame(opcode, true, &content),
        }
    }
}
