//! The signed statements that travel with events, and their bytes.

use crate::chain::{self, Cut, Head, RunId, Signature, Span};
use crate::index::Stretch;
use crate::keys::PublicKey;

const VERSION: u8 = 1;

/// A run's signature over consecutive events, with the certificate of the run's key. While its
/// run is going, a later seal with the same first id may replace it.
#[derive(Clone, Copy, Debug)]
pub struct Seal {
    pub(super) span: Span,
    pub(super) signature: Signature,
    pub(super) key: PublicKey,
    pub(super) certificate: Signature,
}

impl Seal {
    pub fn run(&self) -> RunId {
        self.span.run
    }

    pub fn first_id(&self) -> i64 {
        self.span.first_id()
    }

    pub fn last_id(&self) -> i64 {
        self.span.last_id()
    }

    /// The time of its oldest event, in microseconds since the Unix epoch.
    pub fn earliest(&self) -> i64 {
        self.span.earliest
    }

    pub fn latest(&self) -> i64 {
        self.span.latest
    }

    pub fn begins_run(&self) -> bool {
        self.span.first_seq == 1
    }

    pub fn stretch(&self) -> Stretch {
        Stretch::of(&self.span)
    }

    pub(super) fn is_certified_by(&self, installation: &PublicKey) -> bool {
        installation.signed(
            &chain::certificate(self.run(), &self.key),
            &self.certificate,
        )
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let span = &self.span;
        let numbers = [
            span.after.id,
            span.first_seq,
            span.events,
            span.earliest,
            span.latest,
        ];
        [
            [VERSION, span.closed.into()].as_slice(),
            numbers.map(i64::to_be_bytes).as_flattened(),
            &span.run.0,
            &span.after.hash,
            &span.chain_before,
            &span.chain,
            &self.signature,
            &self.key.0,
            &self.certificate,
        ]
        .concat()
    }

    pub fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        let rest = &mut bytes;
        let [VERSION, closed @ 0..=1] = take(rest)? else {
            return None;
        };
        let mut number = || take(rest).map(i64::from_be_bytes);
        let [id, first_seq, events, earliest, latest] =
            [number()?, number()?, number()?, number()?, number()?];
        let seal = Self {
            span: Span {
                run: RunId(take(rest)?),
                after: Head {
                    id,
                    hash: take(rest)?,
                },
                first_seq,
                events,
                earliest,
                latest,
                chain_before: take(rest)?,
                chain: take(rest)?,
                closed: closed == 1,
            },
            signature: take(rest)?,
            key: PublicKey(take(rest)?),
            certificate: take(rest)?,
        };
        rest.is_empty().then_some(seal)
    }
}

/// The installation key's signed statement that retention removed events which the archive lacks.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub(super) cut: Cut,
    pub(super) signature: Signature,
}

impl Gap {
    /// The last event that was removed.
    pub fn last_id(&self) -> i64 {
        self.cut.head.id
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let numbers = [self.cut.head.id, self.cut.time].map(i64::to_be_bytes);
        [
            [VERSION].as_slice(),
            numbers.as_flattened(),
            &self.cut.head.hash,
            &self.signature,
        ]
        .concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let rest = &mut bytes.strip_prefix(&[VERSION])?;
        let [id, time] = [take(rest)?, take(rest)?].map(i64::from_be_bytes);
        let head = Head {
            id,
            hash: take(rest)?,
        };
        let (cut, signature) = (Cut { head, time }, take(rest)?);
        rest.is_empty().then_some(Self { cut, signature })
    }
}

pub(super) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
