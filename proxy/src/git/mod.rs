//! git's smart HTTP protocol: asking for packs that can be scanned, deciding on the refs of a push, and
//! refusing one as a git server would.

mod advertisement;
pub(crate) mod commands;
mod packet;
mod push;
mod refs;

pub(crate) use advertisement::ask_for_full_packs;
pub(crate) use push::watch_push;
pub(crate) use refs::check_refs;

use http::HeaderMap;
use http::header::CONTENT_TYPE;

fn has_type(headers: &HeaderMap, media_type: &str) -> bool {
    let start = (headers.get(CONTENT_TYPE)).and_then(|it| it.as_bytes().get(..media_type.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(media_type.as_bytes()))
}
