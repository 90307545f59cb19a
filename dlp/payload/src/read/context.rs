//! What all the readers of one body share: the judge, the edits and the allowance for unpacking.

use std::collections::VecDeque;
use std::ops::Range;

use egressd_dlp::{Engine, Finding, Fingerprint, Mask};

use super::Place;
use crate::{BodyScanner, Cause, Judge, Placement, Ruling, Setting, Stop, limits, meter};

/// How many passed secrets are remembered, so as not to ask about each copy.
const MAX_PASSED: usize = 256;
/// The cost of each piece of a rebuilt object beside its bytes, since it may need a read from disk.
const PIECE_COST: u64 = 256;

/// Bytes of the body to replace.
pub(crate) struct Edit {
    pub(crate) range: Range<u64>,
    pub(crate) with: Vec<u8>,
}

pub(crate) struct Tally {
    /// In order, and not overlapping.
    pub(crate) edits: VecDeque<Edit>,
    /// How many more bytes may be unpacked.
    allowance: u64,
    /// How many more bytes may be rebuilt from git's deltas.
    rebuildable: u64,
    passed: Vec<Fingerprint>,
    /// The judge has refused something unreadable, so the readers around it do not ask again.
    pub(super) refused: bool,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            edits: VecDeque::new(),
            allowance: limits::EXPANSION_FLOOR,
            rebuildable: limits::REBUILT_FLOOR,
            passed: Vec::new(),
            refused: false,
        }
    }
}

impl Tally {
    /// Counts bytes of the body itself.
    pub(crate) fn earn(&mut self, bytes: usize) {
        self.allow(bytes as u64 * limits::EXPANSION_RATIO);
        self.rebuildable = (self.rebuildable).saturating_add(bytes as u64 * limits::REBUILT_RATIO);
    }

    fn allow(&mut self, bytes: u64) {
        self.allowance = (self.allowance + bytes).min(limits::EXPANSION_SAVED);
    }

    /// Charges unpacked bytes, or work of the same cost, against the expansion limit.
    pub(crate) fn spend(&mut self, bytes: usize) -> Result<(), Stop> {
        self.allowance = self
            .allowance
            .checked_sub(bytes as u64)
            .ok_or(Cause::EXPANSION)?;
        Ok(())
    }

    /// Counts one piece of a git object that was rebuilt.
    pub(crate) fn rebuild(&mut self, bytes: usize) -> Result<(), Stop> {
        self.rebuildable = (self.rebuildable)
            .checked_sub(bytes as u64 + PIECE_COST)
            .ok_or(Cause::REBUILDING)?;
        self.allow(bytes as u64 * limits::REBUILT_EXPANSION);
        Ok(meter::worked(bytes + PIECE_COST as usize)?)
    }

    /// Returns `body` with the edits made, if there are any.
    pub(crate) fn apply(&mut self, body: &[u8]) -> Option<Vec<u8>> {
        self.edits.front()?;
        let (mut out, mut copied) = (Vec::with_capacity(body.len()), 0);
        for edit in self.edits.drain(..) {
            out.extend_from_slice(&body[copied..edit.range.start as usize]);
            out.extend(edit.with);
            copied = edit.range.end as usize;
        }
        out.extend_from_slice(&body[copied..]);
        Some(out)
    }
}

pub(crate) struct Context<'a> {
    pub(crate) inspector: &'a BodyScanner,
    pub(crate) judge: &'a mut dyn Judge,
    pub(crate) tally: &'a mut Tally,
}

impl<'a> Context<'a> {
    pub(crate) fn engine(&self) -> &'a Engine {
        &self.inspector.engine
    }

    /// Asks the judge about a secret, and returns what to write in its place.
    pub(crate) fn rule(
        &mut self,
        finding: &Finding,
        source: &[u8],
        placement: &Placement,
    ) -> Result<Option<Vec<u8>>, Stop> {
        let is_packed = placement.setting == Setting::Packed;
        if is_packed && self.tally.passed.contains(&finding.fingerprint()) {
            return Ok(None);
        }
        match self.judge.judge(finding, source, placement) {
            Ruling::Pass => {
                // A guess may have passed for where it stood, and may share its fingerprint.
                let is_settled = is_packed && finding.confidence() == egressd_dlp::Confidence::High;
                if is_settled && self.tally.passed.len() < MAX_PASSED {
                    self.tally.passed.push(finding.fingerprint());
                }
                Ok(None)
            }
            Ruling::Replace(with)
                if placement.can_resize()
                    || placement.can_rewrite() && with.len() == source.len() =>
            {
                Ok(Some(with))
            }
            Ruling::Replace(_) if placement.can_rewrite() => {
                let mut mask = Vec::with_capacity(source.len());
                Mask::EqualLength.write(finding, source, &mut mask);
                Ok(Some(mask))
            }
            Ruling::Replace(_) | Ruling::Block => Err(Stop::Blocked),
        }
    }

    /// Asks for `length` bytes at `start` in the body to be replaced.
    pub(crate) fn edit(&mut self, start: u64, length: usize, with: Vec<u8>) {
        self.tally.edits.push_back(Edit {
            range: start..start + length as u64,
            with,
        });
    }

    /// Succeeds if `stop` reports unreadable data, and either `place` or the judge tolerates that.
    pub(crate) fn tolerate(&mut self, stop: Stop, place: &Place) -> Result<(), Stop> {
        match stop {
            Stop::Unreadable(what) if what.cause == Cause::Abandoned => Err(what.into()),
            Stop::Unreadable(what) if place.is_lenient && !what.cause.is_exhaustion() => Ok(()),
            Stop::Unreadable(mut what) if !self.tally.refused => {
                what.location = place.location(self.engine());
                self.tally.refused = !self.judge.tolerates(&what);
                if self.tally.refused {
                    Err(what.into())
                } else {
                    Ok(())
                }
            }
            _ => Err(stop),
        }
    }
}
