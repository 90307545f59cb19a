//! What a message's headers say about its body.

/// The header values that bear on reading a body. An absent header is empty.
#[derive(Clone, Copy, Default)]
pub struct Head<'a> {
    pub(crate) content_type: &'a [u8],
    pub(crate) content_encoding: &'a [u8],
    pub(crate) grpc_encoding: &'a [u8],
}

/// Whether a rewrite may change the length of a body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Length {
    /// The length was already sent.
    Fixed,
    /// The framing allows any length.
    Free,
}

impl<'a> Head<'a> {
    /// Sets Content-Type.
    pub fn content_type(self, value: &'a [u8]) -> Self {
        Self {
            content_type: value,
            ..self
        }
    }

    /// Sets Content-Encoding. Several headers must be joined with commas.
    pub fn content_encoding(self, value: &'a [u8]) -> Self {
        Self {
            content_encoding: value,
            ..self
        }
    }

    /// Sets grpc-encoding.
    pub fn grpc_encoding(self, value: &'a [u8]) -> Self {
        Self {
            grpc_encoding: value,
            ..self
        }
    }

    /// The content codings, in the order in which they were applied.
    pub(crate) fn codings(&self) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
        let names = self
            .content_encoding
            .split(|&byte| byte == b',')
            .map(<[u8]>::trim_ascii);
        names.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity"))
    }
}

pub(crate) fn starts_with_ignoring_case(text: &[u8], prefix: &[u8]) -> bool {
    text.get(..prefix.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}
