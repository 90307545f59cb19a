//! What a message's headers say about its body.

use egressd_payload::Head;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};

use crate::fields;

pub(super) struct Labels {
    content_type: Option<HeaderValue>,
    content_encoding: Vec<u8>,
    grpc_encoding: Option<HeaderValue>,
}

impl Labels {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        Self {
            content_type: headers.get(CONTENT_TYPE).cloned(),
            content_encoding: fields::content_encoding(headers),
            grpc_encoding: headers.get("grpc-encoding").cloned(),
        }
    }

    pub(super) fn head(&self) -> Head<'_> {
        let [content_type, grpc] = [&self.content_type, &self.grpc_encoding]
            .map(|value| value.as_ref().map_or(&[][..], HeaderValue::as_bytes));
        Head::default()
            .content_type(content_type)
            .content_encoding(&self.content_encoding)
            .grpc_encoding(grpc)
    }

    fn media_type(&self) -> String {
        let value = self
            .content_type
            .as_ref()
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default();
        value
            .split(';')
            .next()
            .unwrap_or_default()
            .trim()
            .to_ascii_lowercase()
    }

    pub(super) fn is_grpc(&self) -> bool {
        self.content_type
            .as_ref()
            .is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
    }

    /// Whether it is one of the other types that hold a model's replies: Bedrock's, or a batch's.
    pub(super) fn is_model_stream(&self) -> bool {
        let media_type = self.media_type();
        media_type == "application/vnd.amazon.eventstream" || media_type.ends_with("jsonl")
    }

    pub(super) fn is_text(&self) -> bool {
        let media_type = self.media_type();
        media_type.starts_with("text/")
            || ["json", "xml", "yaml", "javascript", "urlencoded"]
                .iter()
                .any(|end| media_type.ends_with(end))
    }
}
