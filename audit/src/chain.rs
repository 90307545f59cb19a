//! What is hashed and what is signed. Every message starts with its own label, and all its fields
//! have a fixed size, so no message can pass for another.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};

use crate::keys::PublicKey;

pub(crate) type Hash = [u8; 32];
pub(crate) type Signature = [u8; 64];

/// Names one `run` or one `serve` process. Each has a chain and a key of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RunId(pub(crate) [u8; 8]);

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", u64::from_be_bytes(self.0))
    }
}

/// One short value that pins the whole log up to an event. Written `ID:HASH`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub(crate) id: i64,
    pub(crate) hash: Hash,
}

impl Head {
    /// The id of the last event that this head covers.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// The next head, after appending `run`'s events up to `id`, whose chain hash is `chain`.
    pub(crate) fn then(&self, run: RunId, id: i64, chain: &Hash) -> Self {
        let hash = digest(&[
            b"egressd head 1\0",
            &self.hash,
            &run.0,
            &id.to_be_bytes(),
            chain,
        ]);
        Self { id, hash }
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.id, hex::encode(self.hash))
    }
}

impl FromStr for Head {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (id, hash) = text.trim().split_once(':')?;
            let id = id.parse().ok().filter(|id| *id >= 0)?;
            Some(Self {
                id,
                hash: hex::FromHex::from_hex(hash).ok()?,
            })
        };
        parse().ok_or("a head is an event id, a colon and 64 hex digits")
    }
}

fn digest(parts: &[&[u8]]) -> Hash {
    let mut hasher = Sha256::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize().into()
}

/// The hash that a run's chain starts from.
pub(crate) fn origin(run: RunId) -> Hash {
    digest(&[b"egressd chain 1\0", &run.0])
}

/// The chain's hash after one more event.
pub(crate) fn extend(chain: &Hash, body: &[u8]) -> Hash {
    digest(&[b"\x01", chain, body])
}

/// The part of the chain's hash that is stored beside each event. It only locates damage; the
/// signatures cover whole hashes.
pub(crate) fn link(chain: &Hash) -> i64 {
    i64::from_be_bytes(std::array::from_fn(|index| chain[index]))
}

/// What the installation key signs to vouch for a run's key.
pub(crate) fn certificate(run: RunId, key: &PublicKey) -> Vec<u8> {
    [b"egressd run key 1\0".as_slice(), &run.0, &key.0].concat()
}

/// Consecutive events of one run: the unit of signing, indexing and retention.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) run: RunId,
    /// The log's head before the first event.
    pub(crate) after: Head,
    pub(crate) first_seq: i64,
    pub(crate) events: i64,
    pub(crate) earliest: i64,
    pub(crate) latest: i64,
    pub(crate) chain_before: Hash,
    pub(crate) chain: Hash,
    /// Whether the run ended with this span.
    pub(crate) closed: bool,
}

impl Span {
    pub(crate) fn first_id(&self) -> i64 {
        self.after.id.saturating_add(1)
    }

    pub(crate) fn last_id(&self) -> i64 {
        self.after.id.saturating_add(self.events)
    }

    /// The sequence number, within its run, of the event `id`.
    pub(crate) fn seq_of(&self, id: i64) -> i64 {
        (self.first_seq).saturating_add(id.saturating_sub(self.first_id()))
    }

    pub(crate) fn next_seq(&self) -> i64 {
        self.first_seq.saturating_add(self.events)
    }

    pub(crate) fn head(&self) -> Head {
        self.after.then(self.run, self.last_id(), &self.chain)
    }

    /// What the run's key signs.
    pub(crate) fn message(&self) -> Vec<u8> {
        let numbers = [
            self.first_id(),
            self.first_seq,
            self.events,
            self.earliest,
            self.latest,
        ];
        [
            b"egressd span 1\0".as_slice(),
            &self.run.0,
            numbers.map(i64::to_be_bytes).as_flattened(),
            &self.after.hash,
            &self.chain_before,
            &self.chain,
            &[self.closed.into()],
        ]
        .concat()
    }
}

/// Records that retention removed every event up to `head`, at `time`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    pub(crate) head: Head,
    pub(crate) time: i64,
}

impl Cut {
    /// What the installation key signs.
    pub(crate) fn message(&self) -> Vec<u8> {
        let numbers = [self.head.id, self.time].map(i64::to_be_bytes);
        [
            b"egressd cut 1\0".as_slice(),
            numbers.as_flattened(),
            &self.head.hash,
        ]
        .concat()
    }
}
