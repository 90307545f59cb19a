//! Keeps a model API from being a way round the network policy. What a request asks the provider
//! to fetch or dial is decided as if the agent had asked the proxy, before the request is complete.

mod address;
mod decide;

use std::borrow::Cow;
use std::sync::Arc;

use egressd_payload::{Payloads, RequestReader, UploadReader};
use futures_util::future::BoxFuture;
use http::header::{CONTENT_TYPE, SEC_WEBSOCKET_EXTENSIONS};
use http::{HeaderValue, Method, request};
use hyper::body::Body as _;
use percent_encoding::percent_decode_str;

use self::decide::Decider;
use crate::body::{BodyReader, ProxyBody};
use crate::flow::Flow;
use crate::rejection::Rejection;

/// How the paths of model APIs end at hosts that no preset names, such as a company's own gateway.
const MODEL_PATHS: &[&str] = &[
    "/v1/messages",
    "/v1/messages/batches",
    "/v1/responses",
    "/openai/responses",
    "/chat/completions",
    ":generatecontent",
    ":streamgeneratecontent",
    ":rawpredict",
    ":streamrawpredict",
];
/// Other APIs have these too, so a body there counts only if it names a model or tools.
const POSSIBLE_PATHS: &[&str] = &[
    "/messages",
    "/responses",
    "/interactions",
    "/converse",
    "/converse-stream",
];
const PROTOBUF_TYPES: &[&str] = &[
    "application/grpc",
    "application/proto",
    "application/x-proto",
];
/// Words in the names of the gRPC methods that can run a provider's tools.
const GENERATING: &[&str] = &[
    "generate",
    "chat",
    "rawpredict",
    "cachedcontent",
    "interaction",
];

enum Reader {
    Json(RequestReader),
    Upload(UploadReader),
    /// The body's first byte will decide its format, since some servers ignore Content-Type.
    Undecided,
}

/// Reads one request's body, or one WebSocket's messages.
struct ModelRequest {
    decider: Decider,
    reader: Reader,
    frames: Option<Payloads>,
}

fn is_model_host(flow: &Flow) -> bool {
    flow.context.policy.dlp().is_model_api(flow.target())
}

/// As a lenient server would read the path.
fn path_ends_with(flow: &Flow, endings: &[&str]) -> bool {
    let path = flow.request_text().map_or("", |(_, path)| path);
    let path = Cow::from(percent_decode_str(path.trim_end_matches('/')));
    endings.iter().any(|ending| {
        let start = path.len().checked_sub(ending.len());
        start.is_some_and(|start| path[start..].eq_ignore_ascii_case(ending.as_bytes()))
    })
}

fn has_model_path(flow: &Flow) -> bool {
    path_ends_with(flow, MODEL_PATHS)
}

pub(crate) fn is_model_api(flow: &Flow) -> bool {
    has_model_path(flow) || is_model_host(flow)
}

/// The reader of a request's body, if it has one and goes to a model API.
pub(crate) fn body_reader(
    flow: &Arc<Flow>,
    head: &mut request::Parts,
    body: &ProxyBody,
) -> Result<Option<Box<dyn BodyReader>>, Rejection> {
    let may_upgrade = head.headers.contains_key(SEC_WEBSOCKET_EXTENSIONS);
    if body.is_end_stream() && !may_upgrade {
        return Ok(None);
    }
    if !is_model_api(flow) {
        let is_json = |label: &HeaderValue| label.as_bytes().starts_with(b"application/json");
        let is_possible = path_ends_with(flow, POSSIBLE_PATHS)
            && head.headers.get(CONTENT_TYPE).is_none_or(is_json);
        let reader = || Reader::Upload(UploadReader::for_possible_request());
        return Ok(is_possible.then(|| ModelRequest::boxed(flow, reader(), None)));
    }
    // Compressed messages could not be read.
    head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    let label = head.headers.get(CONTENT_TYPE).map(|label| label.as_bytes());
    let label = String::from_utf8_lossy(label.unwrap_or_default()).to_lowercase();
    let path = head.uri.path().to_lowercase();
    let is_protobuf = PROTOBUF_TYPES.iter().any(|start| label.starts_with(start));
    if is_protobuf && is_model_host(flow) && GENERATING.iter().any(|word| path.contains(word)) {
        Decider::new(flow.clone()).any_host("a request in protobuf")?;
    }
    let reader = if is_protobuf && !has_model_path(flow) {
        return Ok(None);
    } else if path.starts_with("/upload/") || head.method == Method::PUT && !label.contains("json")
    {
        Reader::Upload(UploadReader::for_file())
    } else if path.contains("/webhook") || path.ends_with(":register") {
        Reader::Json(RequestReader::for_registration())
    } else if label.contains("json") || is_model_host(flow) && has_model_path(flow) {
        Reader::Json(RequestReader::default())
    } else {
        Reader::Undecided
    };
    Ok(Some(ModelRequest::boxed(flow, reader, None)))
}

/// The reader of a client's frames, if the WebSocket is a model API's.
pub(crate) fn frame_reader(flow: &Arc<Flow>) -> Option<Box<dyn BodyReader>> {
    let reader = || Reader::Json(RequestReader::default());
    is_model_api(flow).then(|| ModelRequest::boxed(flow, reader(), Some(Payloads::default())))
}

impl BodyReader for ModelRequest {
    fn read<'r>(&'r mut self, bytes: &'r [u8]) -> BoxFuture<'r, Result<(), Rejection>> {
        Box::pin(self.decide_on(bytes))
    }
}

impl ModelRequest {
    fn boxed(flow: &Arc<Flow>, reader: Reader, frames: Option<Payloads>) -> Box<dyn BodyReader> {
        Box::new(Self {
            decider: Decider::new(flow.clone()),
            reader,
            frames,
        })
    }

    async fn decide_on(&mut self, bytes: &[u8]) -> Result<(), Rejection> {
        let (reader, mut found) = (&mut self.reader, Vec::new());
        if matches!(reader, Reader::Undecided) {
            *reader = match bytes.trim_ascii_start().first() {
                None => return Ok(()),
                Some(b'{') => Reader::Json(RequestReader::default()),
                // These begin UTF-16 and byte order marks, which some servers read as JSON.
                Some(0 | 0xef | 0xfe | 0xff) if has_model_path(&self.decider.flow) => {
                    Reader::Json(RequestReader::default())
                }
                Some(_) => Reader::Upload(UploadReader::for_file()),
            };
        }
        let mut push = |bytes: &[u8]| match reader {
            Reader::Json(json) => json.push(bytes, &mut found),
            Reader::Upload(upload) => upload.push(bytes, &mut found),
            Reader::Undecided => Ok(()),
        };
        let read = match &mut self.frames {
            // Gemini takes JSON in binary messages too. At other providers, binary messages are audio.
            Some(frames) => frames.push(bytes, |piece, is_text| {
                match is_text || self.decider.is_at_google() {
                    true => push(piece),
                    false => Ok(()),
                }
            }),
            None => push(bytes),
        };
        read.map_err(decide::unreadable)?;
        for reach in found {
            self.decider.decide(reach).await?;
        }
        Ok(())
    }
}
