//! git's smart HTTP protocol: asking for packs that can be scanned, and refusing a push as a git server
//! would.

mod advertisement;
mod packet;
mod push;

pub(crate) use advertisement::ask_for_full_packs;
pub(crate) use push::watch_push;

use http::HeaderMap;
use http::header::CONTENT_TYPE;

fn has_type(headers: &HeaderMap, media_type: &str) -> bool {
    let start = (headers.get(CONTENT_TYPE)).and_then(|it| it.as_bytes().get(..media_type.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(media_type.as_bytes()))
}
