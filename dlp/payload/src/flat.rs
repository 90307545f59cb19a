//! Checks a whole body that holds nothing packed, and spares the next one what they have in common.
//!
//! An agent sends its whole conversation at each turn. A scanner's state depends only on the bytes that it
//! has been given, so a copy of it can go on with any body that starts with the same bytes. Each secret is
//! still judged anew.

use bytes::Bytes;
use egressd_dlp::{Finding, Piece, Scanner};

use crate::read::{self, Context, LONGEST_MARK, Place, Sniff, Tally};
use crate::{BodyScanner, Head, Judge, Length, Stop, meter};

/// Going on from less than this saves no more than it costs.
const LEAST_SHARED: usize = 16 * 1024;

/// A body that has been scanned.
pub struct FlatBody {
    body: Bytes,
    place: Place,
    findings: Vec<Finding>,
    /// At the place where it parted from an earlier body. The next will likely part there or later.
    checkpoint: Option<Checkpoint>,
}

#[derive(Clone)]
struct Checkpoint {
    offset: usize,
    scanner: Scanner,
    findings: Vec<Finding>,
}

impl Checkpoint {
    fn advance(&mut self, body: &[u8], to: usize) -> Result<(), Stop> {
        for slice in body[self.offset..to].chunks(meter::SLICE) {
            (self.scanner).push(slice, |piece| collect(piece, &mut self.findings));
            meter::worked(slice.len())?;
        }
        self.offset = to;
        Ok(())
    }
}

fn collect(piece: Piece<'_>, findings: &mut Vec<Finding>) {
    if let Piece::Secret(finding, _) = piece {
        findings.push(finding.clone());
    }
}

impl FlatBody {
    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.body.len()
    }

    /// How many bytes `other` starts with that this starts with too.
    pub fn shared_with(&self, other: &[u8]) -> usize {
        const BLOCK: usize = 1024;
        let blocks = self.body.chunks_exact(BLOCK).zip(other.chunks_exact(BLOCK));
        let whole = BLOCK * blocks.take_while(|(ours, theirs)| ours == theirs).count();
        let rest = self.body[whole..].iter().zip(&other[whole..]);
        whole + rest.take_while(|(ours, theirs)| ours == theirs).count()
    }

    /// Has each secret judged, with the result of [`BodyScanner::whole_request`].
    pub fn judged(
        &self,
        inspector: &BodyScanner,
        judge: &mut dyn Judge,
    ) -> Result<Option<Vec<u8>>, Stop> {
        let cx = &mut Context {
            inspector,
            judge,
            tally: &mut Tally::default(),
        };
        read::judge(&self.body, &self.findings, &self.place, cx)?;
        Ok(cx.tally.apply(&self.body))
    }
}

impl BodyScanner {
    /// Scans a request body, unless it needs [`whole_request`](Self::whole_request). `earlier` must come
    /// from a scanner with the same engine.
    pub fn scan_flat(
        &self,
        head: &Head<'_>,
        body: &Bytes,
        earlier: Option<&FlatBody>,
    ) -> Result<Option<FlatBody>, Stop> {
        let shared = earlier.map_or(0, |earlier| earlier.shared_with(body));
        let unsearched = &body[shared.saturating_sub(LONGEST_MARK)..];
        let place = Sniff::body(head, Place::body(Length::Free)).plain_place(body);
        let is_flat =
            |_: &Place| head.codings().next().is_none() && !read::may_hold_packed(unsearched);
        let Some(place) = place.filter(is_flat) else {
            return Ok(None);
        };
        let mut scan = (earlier.and_then(|earlier| earlier.checkpoint.as_ref()))
            .filter(|checkpoint| checkpoint.offset <= shared)
            .cloned()
            .unwrap_or_else(|| Checkpoint {
                offset: 0,
                scanner: self.engine.scanner(),
                findings: Vec::new(),
            });
        scan.advance(body, shared)?;
        let checkpoint = (shared >= LEAST_SHARED).then(|| scan.clone());
        scan.advance(body, body.len())?;
        (scan.scanner).finish(|piece| collect(piece, &mut scan.findings));
        Ok(Some(FlatBody {
            body: body.clone(),
            place,
            findings: scan.findings,
            checkpoint,
        }))
    }
}
