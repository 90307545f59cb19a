//! Finds packed data at any offset of an input, by its marks, and reads it.
//!
//! This opens packages, PDF and PNG files, a zip appended to a program and base64 in a text, with no parser
//! for what lies around the data. A mark may occur by chance, so data that does not decode is not an error.
//! The input is also scanned as raw bytes, by the [`Text`](super::Text) that owns this.

mod armor;
mod marks;
mod opening;
mod parquet;
mod pdf;

pub(super) use self::armor::Armored;
pub(crate) use self::marks::LONGEST as LONGEST_MARK;
use self::marks::{Dialect, Mark};
use self::opening::Opening;
use super::compressed::Unpack;
use super::{Context, Place, Reader};
use crate::Stop;

/// The cost of opening a mark, in bytes charged against the expansion limit.
const OPENING_COST: usize = 4096;
/// A start that proves false within this many bytes is searched again, however the input was cut.
const RETRACED: usize = 4096;
/// How much of what comes before a mark is looked at: enough for `base64,`.
const BEFORE: usize = 7;

/// Whether `bytes` hold a mark.
pub(crate) fn may_hold_packed(bytes: &[u8]) -> bool {
    Dialect::General.finder().find(bytes).is_some()
}

/// Packed data that knows its own end.
trait Packed: Send {
    /// Reads on. If the data ends in `bytes`, says how many of them belong to it.
    fn take(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<Option<usize>, Stop>;

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop>;

    fn cleared(&self) -> u64;

    /// How many bytes were read, after a failure too. The search has to go over them again.
    fn wasted(&self) -> u64 {
        0
    }
}

impl Packed for Unpack<dyn Reader> {
    fn take(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<Option<usize>, Stop> {
        let taken = Unpack::take(self, bytes, cx)?;
        Ok((taken < bytes.len()).then_some(taken))
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        self.inner.end(cx)
    }

    fn cleared(&self) -> u64 {
        Unpack::cleared(self)
    }

    fn wasted(&self) -> u64 {
        self.read()
    }
}

struct Open {
    start: u64,
    data: Box<dyn Packed>,
    place: Place,
    /// The input that this reader got in earlier calls, kept while it is small.
    earlier: Vec<u8>,
}

pub(super) struct Carver {
    place: Place,
    dialect: Dialect,
    open: Option<Open>,
    /// The start of a mark, or a mark whose header is not complete.
    pending: Vec<u8>,
    awaits_header: bool,
    /// The offset of `pending`, or of the next input.
    at: u64,
    before: [u8; BEFORE],
    /// The first byte that is not white space.
    first: Option<u8>,
}

impl Carver {
    pub(super) fn new(place: Place) -> Self {
        Self {
            place,
            dialect: Dialect::General,
            open: None,
            pending: Vec::new(),
            awaits_header: false,
            at: 0,
            before: [0; BEFORE],
            first: None,
        }
    }

    fn run(&mut self, mut bytes: &[u8], is_last: bool, cx: &mut Context<'_>) -> Result<(), Stop> {
        self.first = (self.first).or_else(|| bytes.trim_ascii_start().first().copied());
        self.awaits_header = false;
        // After a false start the search goes on from the byte after it, not from the same mark.
        let mut skipped = 0;
        while !bytes.is_empty() {
            if let Some(open) = &mut self.open {
                match open.data.take(bytes, cx) {
                    Ok(None) => {
                        match (self.at - open.start) as usize + bytes.len() <= RETRACED {
                            true => open.earlier.extend_from_slice(bytes),
                            false => open.earlier = Vec::new(),
                        }
                        self.advance(&mut bytes, usize::MAX);
                    }
                    Ok(Some(length)) => {
                        skipped = usize::from(length == 0 && open.start == self.at);
                        self.close(cx)?;
                        self.advance(&mut bytes, length);
                    }
                    Err(stop) => {
                        skipped = usize::from(open.start == self.at);
                        let wasted = open.data.wasted().min(bytes.len() as u64);
                        cx.tolerate(stop, &open.place)?;
                        let earlier = std::mem::take(&mut open.earlier);
                        self.open = None;
                        cx.tally.spend(wasted as usize)?;
                        if let [_, earlier @ ..] = &earlier[..] {
                            self.at -= earlier.len() as u64;
                            return self.run(&[earlier, bytes].concat(), is_last, cx);
                        }
                    }
                }
                continue;
            }
            self.advance(&mut bytes, std::mem::take(&mut skipped));
            let finder = self.dialect.finder();
            let Some((start, length, mark)) = finder.find(bytes) else {
                let kept = finder.cut_mark(bytes);
                self.advance(&mut bytes, kept);
                break;
            };
            self.advance(&mut bytes, start);
            match self.opening(mark, length, bytes, cx)? {
                Opening::Incomplete if !is_last => {
                    self.awaits_header = true;
                    break;
                }
                Opening::Incomplete | Opening::Nothing => skipped = 1,
                Opening::Data(header, data, place) => {
                    cx.tally.spend(OPENING_COST)?;
                    self.advance(&mut bytes, header);
                    let (start, earlier) = (self.at, Vec::new());
                    self.open = Some(Open {
                        start,
                        data,
                        place,
                        earlier,
                    });
                }
            }
        }
        self.pending = bytes.to_vec();
        Ok(())
    }

    fn opening(
        &mut self,
        mark: Mark,
        length: usize,
        bytes: &[u8],
        cx: &Context<'_>,
    ) -> Result<Opening, Stop> {
        let place = match mark {
            Mark::Begins(dialect) => {
                self.dialect = dialect;
                return Ok(Opening::Nothing);
            }
            Mark::Base64Archive if self.is_at_a_file() => self.place.packed(),
            _ => self.place.packed().lenient(),
        };
        match place.deeper() {
            Ok(place) => Ok(opening::open(mark, length, bytes, place, cx)),
            Err(_) if place.is_lenient => Ok(Opening::Nothing),
            Err(stop) => Err(stop),
        }
    }

    /// Whether base64 here would fill the input or a JSON string. The mark is then no accident, and the
    /// data is held to the same rules as a file that is sent directly.
    fn is_at_a_file(&self) -> bool {
        let is_json = matches!(self.first, Some(b'{' | b'['));
        match &self.before {
            [.., escape, b'"'] => is_json && *escape != b'\\',
            b"base64," => is_json || self.first == Some(b'd'),
            _ => self.at == 0,
        }
    }

    fn advance(&mut self, bytes: &mut &[u8], length: usize) {
        let passed;
        (passed, *bytes) = bytes.split_at(length.min(bytes.len()));
        let last = &passed[passed.len().saturating_sub(BEFORE)..];
        self.before.copy_within(last.len().., 0);
        self.before[BEFORE - last.len()..].copy_from_slice(last);
        self.at += passed.len() as u64;
    }

    fn close(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        self.open.take().map_or(Ok(()), |mut open| {
            (open.data.end(cx)).or_else(|stop| cx.tolerate(stop, &open.place))
        })
    }
}

impl Reader for Carver {
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        match std::mem::take(&mut self.pending) {
            pending if pending.is_empty() => self.run(bytes, false, cx),
            pending => self.run(&[&pending, bytes].concat(), false, cx),
        }
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        if self.awaits_header {
            let pending = std::mem::take(&mut self.pending);
            self.run(&pending, true, cx)?;
        }
        self.close(cx)
    }

    fn cleared(&self) -> u64 {
        match &self.open {
            Some(open) => open.start + open.data.cleared(),
            None if self.awaits_header => self.at,
            // A partial mark decodes to nothing yet, and holding it back would stall a conversation.
            None => self.at + self.pending.len() as u64,
        }
    }

    fn is_light(&self, next: &[u8]) -> bool {
        let has_mark = |bytes: &[u8]| self.dialect.finder().find(bytes).is_some();
        let seam = || [&self.pending, &next[..next.len().min(LONGEST_MARK)]].concat();
        self.open.is_none() && !has_mark(next) && (self.pending.is_empty() || !has_mark(&seam()))
    }
}
