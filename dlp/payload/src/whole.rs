//! Checks a request body that is all in memory.

use crate::codec::{Coding, Decoder};
use crate::read::{Context, Place, Sniff, Tally, body_reader};
use crate::{BodyScanner, Head, Judge, Length, Reservation, Stop, limits, meter};

impl BodyScanner {
    /// Whether [`whole_request`](Self::whole_request) may decompress much, and so belongs on a blocking
    /// thread.
    pub fn is_heavy(&self, head: &Head<'_>, body: &[u8]) -> bool {
        let is_flat = |input: &[u8]| Sniff::body(head, Place::body(Length::Free)).is_flat(input);
        // Other decoders may set up megabytes for a few bytes.
        let is_light = |name| matches!(Coding::named(name), Ok(Coding::Gzip | Coding::Deflate));
        match head.codings().next() {
            None => !is_flat(body),
            Some(name) if is_light(name) && body.len() <= limits::LIGHTLY_DECODED / 4 => {
                let memory = &mut Reservation::default();
                decode(head, body, limits::LIGHTLY_DECODED, memory)
                    .is_none_or(|(decoded, _)| !is_flat(&decoded))
            }
            Some(_) => true,
        }
    }

    /// Checks a request body that is all in memory. Returns `None` if it goes on unchanged, or else
    /// the body to send, in the same Content-Encoding and perhaps of another length.
    pub fn whole_request(
        &self,
        head: &Head<'_>,
        body: &[u8],
        judge: &mut dyn Judge,
    ) -> Result<Option<Vec<u8>>, Stop> {
        let cx = &mut Context {
            inspector: self,
            judge,
            tally: &mut Tally::default(),
        };
        cx.tally.earn(body.len());
        if head.codings().next().is_none() {
            return check_decoded(head, body, cx);
        }
        let mut memory = Reservation::default();
        let Some((decoded, coding)) = decode(head, body, limits::REWRITTEN, &mut memory) else {
            drop(memory);
            body_reader(head, Place::body(Length::Free), cx)?.read_all(body, cx)?;
            return Ok(None);
        };
        let rewritten = match check_decoded(head, &decoded, cx)? {
            Some(rewritten) => rewritten,
            // Encoding it afresh drops a secret in a file name, a comment or a skippable frame.
            None if !cx.engine().scan(body).is_empty() => decoded,
            None => {
                free_in_steps(decoded);
                return Ok(None);
            }
        };
        Ok(Some(coding.encode(&rewritten)?))
    }
}

fn check_decoded(
    head: &Head<'_>,
    body: &[u8],
    cx: &mut Context<'_>,
) -> Result<Option<Vec<u8>>, Stop> {
    Sniff::body(head, Place::body(Length::Free)).check_in_slices(body, cx)?;
    Ok(cx.tally.apply(body))
}

/// The decoded body and its coding. `None` for all but the simple case, in which
/// it can be rewritten: one coding that can be written, well formed, nothing after it, and `most` bytes at most.
fn decode(
    head: &Head<'_>,
    body: &[u8],
    most: usize,
    memory: &mut Reservation,
) -> Option<(Vec<u8>, Coding)> {
    let mut names = head.codings();
    let (Some(name), None) = (names.next(), names.next()) else {
        return None;
    };
    let mut decoder = Decoder::new(Coding::named(name).ok().filter(|it| it.can_encode())?);
    let (mut out, mut at, mut filled) = (Vec::new(), 0, 0);
    while at < body.len() || !decoder.has_ended() {
        if filled == out.len() {
            out.resize(filled + (filled + body.len() * 4).clamp(1, meter::SLICE), 0);
            memory.resize(out.len()).ok()?;
        }
        let (read, wrote) = decoder.run(&body[at..], &mut out[filled..]).ok()?;
        (at, filled) = (at + read, filled + wrote);
        if read + wrote == 0 || filled > most {
            free_in_steps(out);
            return None;
        }
    }
    out.truncate(filled);
    Some((out, decoder.coding()))
}

/// The kernel takes milliseconds to take back megabytes, and other clients would wait for the core.
fn free_in_steps(mut bytes: Vec<u8>) {
    while let Some(rest) = bytes.len().checked_sub(limits::STEP) {
        bytes.truncate(rest);
        bytes.shrink_to_fit();
        let _ = meter::worked(meter::SLICE);
    }
}
