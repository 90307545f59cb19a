//! The older transport, on which the client posts to an endpoint and every answer comes on a stream.
//!
//! A denial has to come on that stream too. So the server is sent a ping with the denied request's
//! id, and its answer to the ping is exchanged for the denial.

use std::collections::HashMap;
use std::sync::Arc;

use egressd_mcp::{Id, Message, limits};
use egressd_policy::Target;
use http::{Method, request};
use parking_lot::Mutex;

use super::path_of;
use crate::flow::Flow;

/// The host, and the endpoint's path and query.
type Key = (Target, String);

/// A client's open streams. They outlast a reload.
type Streams = Mutex<HashMap<Key, Arc<Stream>>>;

pub(super) struct Stream {
    /// Where it was opened, which is what stands for the server.
    pub(super) path: String,
    denials: Mutex<Vec<(Id, String)>>,
}

/// Keeps a stream known for as long as it is open.
pub(super) struct Endpoint {
    streams: Arc<Streams>,
    key: Key,
    stream: Arc<Stream>,
}

/// The stream on which this request will be answered, if it is one of that transport.
pub(super) fn find(flow: &Flow, head: &request::Parts) -> Option<Arc<Stream>> {
    let (_, path) = flow.request().filter(|_| head.method == Method::POST)?;
    let streams = flow.context.state.get::<Streams>();
    let open = streams.lock();
    let key = (!open.is_empty()).then(|| (flow.target().clone(), path.as_str().to_owned()))?;
    open.get(&key).cloned()
}

impl Stream {
    /// Keeps the answers, and returns the requests to send in the place of the denied ones.
    pub(super) fn stand_ins(&self, answers: &[(&Id, String)]) -> Option<Vec<String>> {
        let mut denials = self.denials.lock();
        if denials.len() + answers.len() > limits::HELD {
            return None;
        }
        denials.extend(
            answers
                .iter()
                .map(|(id, text)| ((*id).clone(), text.clone())),
        );
        let ping = |id: &Id| {
            format!(
                r#"{{"jsonrpc":"2.0","id":{},"method":"ping"}}"#,
                id.as_str()
            )
        };
        Some(answers.iter().map(|(id, _)| ping(id)).collect())
    }
}

impl Endpoint {
    /// `url` is as the server gave it: whole, or relative to the stream's.
    pub(super) fn open(flow: &Arc<Flow>, url: &str) -> Self {
        let path = path_of(flow);
        let folder = &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
        let is_scheme = |scheme: &str| scheme.bytes().all(|byte| byte.is_ascii_alphabetic());
        let endpoint = match url
            .split_once("://")
            .filter(|(scheme, _)| is_scheme(scheme))
        {
            Some((_, rest)) => rest.find('/').map_or("/", |slash| &rest[slash..]).into(),
            None if url.starts_with('/') => url.into(),
            None if url.starts_with('?') => format!("{path}{url}"),
            None => format!("{folder}{}", url.trim_start_matches("./")),
        };
        let stream = Arc::new(Stream {
            path: path.to_owned(),
            denials: Mutex::default(),
        });
        let key = (flow.target().clone(), endpoint);
        let streams = flow.context.state.get::<Streams>();
        streams.lock().insert(key.clone(), stream.clone());
        Self {
            streams,
            key,
            stream,
        }
    }

    /// The denial that takes the place of this message.
    pub(super) fn answer_for(&self, message: &Message) -> Option<String> {
        let id = message.id().filter(|_| message.method().is_none())?;
        let mut denials = self.stream.denials.lock();
        let position = denials.iter().position(|(denied, _)| denied == id)?;
        Some(denials.remove(position).1)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let mut open = self.streams.lock();
        if (open.get(&self.key)).is_some_and(|known| Arc::ptr_eq(known, &self.stream)) {
            open.remove(&self.key);
        }
    }
}
