//! The latest responses, kept to tell whether a host already has what is being sent to it.
//!
//! They are only copied as they pass. Decoding and searching wait until a request would be refused.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use egressd_payload::Step;
use http::header::{CONTENT_TYPE, LOCATION, SET_COOKIE};
use http::{HeaderMap, response};
use parking_lot::Mutex;

use super::{Inspector, parties};
use crate::body::ProxyBody;
use crate::fields;
use crate::flow::Flow;

/// How much of the start of one response is kept, and how much that may decode to.
const ONE_RESPONSE_BYTES: usize = 128 << 10;
const ONE_DECODED_BYTES: usize = 1 << 20;
/// All that an instance keeps, and all that is decoded for one request. The oldest goes first.
const KEPT_BYTES: usize = 4 << 20;
const DECODED_BYTES: usize = 8 << 20;
/// What a piece costs beyond its bytes.
const OVERHEAD: usize = 256;

const GIT_REFS: &[u8] = b"application/x-git-receive-pack-advertisement";

/// Where a response came from.
struct Source {
    client: Arc<str>,
    host: String,
    content_encoding: Vec<u8>,
    /// The path of the request, if the response lists the refs of a repository.
    refs_at: Option<String>,
}

#[derive(Default)]
struct Kept {
    pieces: VecDeque<(Arc<Source>, Bytes)>,
    bytes: usize,
}

impl Kept {
    fn of(flow: &Flow) -> Arc<Mutex<Self>> {
        flow.context.common.state.get()
    }

    fn add(&mut self, source: &Arc<Source>, piece: Bytes) {
        self.bytes += piece.len() + OVERHEAD;
        self.pieces.push_back((source.clone(), piece));
        while self.bytes > KEPT_BYTES
            && let Some((_, oldest)) = self.pieces.pop_front()
        {
            self.bytes -= oldest.len() + OVERHEAD;
        }
    }
}

fn source(flow: &Flow, content_encoding: Vec<u8>, refs_at: Option<String>) -> Arc<Source> {
    Arc::new(Source {
        client: flow.context.name.clone(),
        host: flow.target().host.to_string(),
        content_encoding,
        refs_at,
    })
}

/// Keeps the headers in which hosts hand out tokens and signed URLs.
pub(super) fn keep_headers(inspector: &Inspector, headers: &HeaderMap) {
    let flow = inspector.flow;
    let values = [LOCATION, SET_COOKIE]
        .into_iter()
        .flat_map(|name| headers.get_all(name));
    for value in values.take_while(|_| inspector.keeps_responses()) {
        let piece = Bytes::copy_from_slice(value.as_bytes());
        (Kept::of(flow).lock()).add(&source(flow, Vec::new(), None), piece);
    }
}

/// Keeps the start of an API's answer, a page or a list of refs. Downloads are left alone.
pub(super) fn keep_body(
    inspector: &Inspector,
    head: &response::Parts,
    body: ProxyBody,
) -> ProxyBody {
    let flow = inspector.flow;
    let content_type = (head.headers.get(CONTENT_TYPE)).map_or(&[][..], |value| value.as_bytes());
    let media_type = content_type
        .split(|&byte| byte == b';')
        .next()
        .unwrap_or_default();
    let endings = [&b"json"[..], b"html", b"xml", b"urlencoded", GIT_REFS];
    if !endings.iter().any(|end| media_type.ends_with(end)) || !inspector.keeps_responses() {
        return body;
    }
    let path = flow.request().filter(|_| media_type == GIT_REFS);
    let refs_at = path.map(|(_, path)| path.path().to_owned());
    let source = source(flow, fields::content_encoding(&head.headers), refs_at);
    let (kept, mut room) = (Kept::of(flow), ONE_RESPONSE_BYTES);
    let watched = body.watched(move |data| {
        // A copy, since a slice would keep the connection's whole buffer alive.
        let piece = Bytes::copy_from_slice(&data[..data.len().min(room)]);
        if !piece.is_empty() {
            room -= piece.len();
            kept.lock().add(&source, piece);
        }
        Ok(())
    });
    // Only the watcher could fail.
    watched.unwrap_or_default()
}

/// What this flow's destination has lately told its client, decoded.
pub(super) fn texts(flow: &Flow) -> Vec<String> {
    let host = flow.target().host.as_text();
    let mut room = DECODED_BYTES;
    let responses = responses(flow, |source| parties::is_same_owner(&source.host, &host));
    responses
        .map_while(|text| {
            room = room.checked_sub(text.len())?;
            Some(text)
        })
        .collect()
}

/// The ids of the branches' tips, as the server listed them before the push that `flow` is.
pub(super) fn git_tips(flow: &Flow) -> Option<Vec<String>> {
    let repository = flow.request()?.1.path().strip_suffix("/git-receive-pack")?;
    let (host, path) = (
        flow.target().host.as_text(),
        format!("{repository}/info/refs"),
    );
    let is_its_list =
        |source: &Source| source.host == host && source.refs_at.as_ref() == Some(&path);
    let list = responses(flow, is_its_list).next()?;
    let ends = list.match_indices(" refs/heads/");
    let ids = ends.filter_map(|(end, _)| list.as_bytes()[..end].last_chunk::<40>());
    let ids = ids.filter(|id| id.iter().all(u8::is_ascii_hexdigit));
    Some(ids.map(|id| String::from_utf8_lossy(id).into()).collect())
}

/// The newest first.
fn responses(flow: &Flow, is_wanted: impl Fn(&Source) -> bool) -> impl Iterator<Item = String> {
    let mut pieces: Vec<_> = (Kept::of(flow).lock().pieces.iter().enumerate())
        .filter(|(_, (source, _))| source.client == flow.context.name && is_wanted(source))
        .map(|(age, (source, piece))| (age, source.clone(), piece.clone()))
        .collect();
    pieces.sort_by_key(|(_, source, _)| Arc::as_ptr(source));
    let mut whole: Vec<_> = (pieces.chunk_by(|one, other| Arc::ptr_eq(&one.1, &other.1)))
        .map(<[_]>::to_vec)
        .collect();
    whole.sort_by_key(|pieces| pieces[0].0);
    whole.into_iter().rev().map(|pieces| {
        let bytes: Vec<_> = pieces.iter().map(|(_, _, piece)| &piece[..]).collect();
        String::from_utf8_lossy(&decode(&pieces[0].1.content_encoding, bytes.concat())).into_owned()
    })
}

/// As much as can be decoded, since the response may have been cut.
fn decode(content_encoding: &[u8], bytes: Vec<u8>) -> Vec<u8> {
    let Ok(Some(mut decoder)) = egressd_payload::decoder(content_encoding) else {
        return bytes;
    };
    decoder.push(bytes.into());
    decoder.finish();
    let mut text = Vec::new();
    while text.len() < ONE_DECODED_BYTES {
        match decoder.pull() {
            Ok(Step::Data(data)) => text.extend_from_slice(&data),
            Ok(Step::Heavy) => {}
            _ => break,
        }
    }
    text
}
