//! The installation key's signed statement that some runs were still going when the log had a certain head.
//! It lets an archive's verifier tell a live replica from a log whose end was cut off.

use std::path::Path;

use super::seal::take;
use crate::chain::{Head, RunId, Signature};
use crate::error::Error;
use crate::keys::{PublicKey, SigningKey};
use crate::queue::wall_clock;

const VERSION: u8 = 1;
const LABEL: &[u8] = b"egressd pulse 1\0";
/// For how long, in microseconds, a pulse is believed. It allows for clocks that differ.
const LIFE: u64 = 30_000_000;

#[derive(Debug)]
pub(super) struct Pulse {
    time: i64,
    pub(super) head: Head,
    runs: Vec<RunId>,
}

impl Pulse {
    pub(super) fn signed(state: &Path, head: Head) -> Result<Vec<u8>, Error> {
        let runs: Vec<_> = crate::running(state).iter().map(|run| run.0).collect();
        let numbers = [wall_clock(), head.id].map(i64::to_be_bytes);
        let content = [numbers.as_flattened(), &head.hash, runs.as_flattened()].concat();
        let signature = SigningKey::of_installation(state)?.sign(&[LABEL, &content].concat());
        Ok([&[VERSION][..], &signature, &content].concat())
    }

    /// None unless `key` has signed it.
    pub(super) fn read(bytes: &[u8], key: &PublicKey) -> Option<Self> {
        let rest = &mut bytes.strip_prefix(&[VERSION])?;
        let signature: Signature = take(rest)?;
        if !key.signed(&[LABEL, rest].concat(), &signature) {
            return None;
        }
        let [time, id] = [take(rest)?, take(rest)?].map(i64::from_be_bytes);
        let hash = take(rest)?;
        Some(Self {
            time,
            head: Head { id, hash },
            runs: rest.as_chunks().0.iter().copied().map(RunId).collect(),
        })
    }

    /// The runs that it names, if it is recent.
    pub(super) fn running(&self) -> &[RunId] {
        match self.time.abs_diff(wall_clock()) <= LIFE {
            true => &self.runs,
            false => &[],
        }
    }
}
