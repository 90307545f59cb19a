//! Builds the readers of a body from its headers.

use super::aws_chunked::AwsChunked;
use super::container::Framed;
use super::guarded::Guarded;
use super::{Compressed, Context, Place, Reader, Sniff};
use crate::codec::Coding;
use crate::{Head, Stop};

/// The reader for a body that is forwarded in the encoding it came in.
pub(crate) fn body_reader(
    head: &Head<'_>,
    place: Place,
    cx: &mut Context<'_>,
) -> Result<Box<dyn Reader>, Stop> {
    if head.codings().next().is_none() {
        return Ok(Box::new(Sniff::body(head, place)));
    }
    Ok(Box::new(Guarded::new(
        decoding_reader(head, &place, cx),
        place,
        cx,
    )?))
}

fn decoding_reader(
    head: &Head<'_>,
    place: &Place,
    cx: &Context<'_>,
) -> Result<Box<dyn Reader>, Stop> {
    let place = head
        .codings()
        .try_fold(place.packed(), |place, _| place.deeper())?;
    let is_chunked = |name: &&[u8]| name.eq_ignore_ascii_case(b"aws-chunked");
    let mut reader: Box<dyn Reader> = Box::new(Sniff::body(head, place.clone()));
    for name in head.codings().filter(|name| !is_chunked(name)) {
        reader = Box::new(Compressed::new(
            Coding::named(name)?,
            reader,
            place.clone(),
            cx,
        ));
    }
    // `aws-chunked` is always the outermost coding, whether clients list it first or last.
    if head.codings().any(|name| is_chunked(&name)) {
        reader = Framed::boxed(AwsChunked::new(reader, place));
    }
    Ok(reader)
}
