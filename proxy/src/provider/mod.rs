//! Keeps a model API from being a way round the network policy. What a request asks the provider
//! to fetch or dial is decided as if the agent had asked the proxy, before the request is complete.

mod address;
mod decide;

use std::borrow::Cow;
use std::sync::Arc;

use egressd_payload::{Payloads, RequestReader, UploadReader, estimate_tokens};
use futures_util::future::BoxFuture;
use http::header::{CONTENT_TYPE, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use http::{HeaderValue, Method, request};
use hyper::body::Body as _;
use percent_encoding::percent_decode_str;

use self::decide::Decider;
use crate::body::{BodyReader, ProxyBody};
use crate::flow::Flow;
use crate::rejection::Rejection;
use crate::usage::TokenMeter;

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
/// At a preset's host, these make a model write too.
const OTHER_GENERATING_PATHS: &[&str] =
    &["/completions", "/invoke", "/invoke-with-response-stream"];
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
    /// Only its size is of interest.
    Protobuf,
}

/// Reads one request's body, or one WebSocket's messages.
struct ModelRequest {
    decider: Decider,
    reader: Reader,
    frames: Option<Payloads>,
    meter: Arc<TokenMeter>,
    read_bytes: u64,
    /// Whether the address is a model API's. If not, the body must prove to be a request for one.
    is_certain: bool,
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

/// Whether a reply is to be counted even if it states no usage.
fn is_generating(flow: &Flow) -> bool {
    [MODEL_PATHS, POSSIBLE_PATHS, OTHER_GENERATING_PATHS]
        .iter()
        .any(|endings| path_ends_with(flow, endings))
        && !path_ends_with(flow, &["/count-tokens:rawpredict"])
}

/// The reader of a request's body, if it has one and goes to a model API. The `meter` is then set too.
pub(crate) fn body_reader(
    flow: &Arc<Flow>,
    head: &mut request::Parts,
    body: &ProxyBody,
    meter: &mut Option<Arc<TokenMeter>>,
) -> Result<Option<Box<dyn BodyReader>>, Rejection> {
    let may_upgrade = head.headers.contains_key(UPGRADE);
    if body.is_end_stream() && !may_upgrade {
        return Ok(None);
    }
    let mut metered = |reader, is_generating| {
        let meter = meter.insert(TokenMeter::for_request(flow, is_generating));
        ModelRequest::new(flow, reader, meter.clone())
    };
    if !is_model_api(flow) {
        let is_json = |label: &HeaderValue| label.as_bytes().starts_with(b"application/json");
        let is_possible = path_ends_with(flow, POSSIBLE_PATHS)
            && head.headers.get(CONTENT_TYPE).is_none_or(is_json);
        if !is_possible {
            return Ok(None);
        }
        let mut request = metered(Reader::Upload(UploadReader::for_possible_request()), true);
        request.is_certain = false;
        return Ok(Some(request));
    }
    // Compressed messages could not be read.
    head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    let label = head.headers.get(CONTENT_TYPE).map(|label| label.as_bytes());
    let label = String::from_utf8_lossy(label.unwrap_or_default()).to_lowercase();
    let path = head.uri.path().to_lowercase();
    let is_protobuf = PROTOBUF_TYPES.iter().any(|start| label.starts_with(start));
    let is_generating_call =
        is_protobuf && is_model_host(flow) && GENERATING.iter().any(|word| path.contains(word));
    if is_generating_call {
        Decider::new(flow.clone()).any_host("a request in protobuf")?;
    }
    let reader = if is_protobuf && !has_model_path(flow) {
        Reader::Protobuf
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
    Ok(Some(metered(
        reader,
        is_generating_call || is_generating(flow),
    )))
}

/// The readers of the client's frames and of the server's, if the WebSocket is a model API's.
pub(crate) fn frame_readers(flow: &Arc<Flow>) -> [Option<Box<dyn BodyReader>>; 2] {
    if !is_model_api(flow) {
        return [None, None];
    }
    let meter = TokenMeter::for_websocket(flow);
    let reader = Reader::Json(RequestReader::default());
    let mut messages = ModelRequest::new(flow, reader, meter.clone());
    messages.frames = Some(Payloads::default());
    [Some(messages), Some(Box::new(meter))]
}

impl BodyReader for ModelRequest {
    fn read<'r>(&'r mut self, bytes: &'r [u8]) -> BoxFuture<'r, Result<(), Rejection>> {
        Box::pin(async move {
            let before = self.read_bytes;
            self.decide_on(bytes).await?;
            let media_bytes = match &self.reader {
                Reader::Upload(upload) if !self.is_certain && !upload.has_request() => {
                    return Ok(());
                }
                // A ping or a close asks nothing of the model.
                _ if self.frames.is_some() && self.read_bytes == before => return Ok(()),
                Reader::Json(json) => json.media_bytes(),
                _ => 0,
            };
            let tokens = estimate_tokens(self.read_bytes, media_bytes);
            self.meter.sending(tokens).await
        })
    }
}

impl ModelRequest {
    fn new(flow: &Arc<Flow>, reader: Reader, meter: Arc<TokenMeter>) -> Box<Self> {
        Box::new(Self {
            decider: Decider::new(flow.clone()),
            reader,
            frames: None,
            meter,
            read_bytes: 0,
            is_certain: true,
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
        let mut push = |bytes: &[u8]| {
            self.read_bytes += bytes.len() as u64;
            match reader {
                Reader::Json(json) => json.push(bytes, &mut found),
                Reader::Upload(upload) => upload.push(bytes, &mut found),
                Reader::Undecided | Reader::Protobuf => Ok(()),
            }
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
