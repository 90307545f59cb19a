//! The content of a git object, which is on disk if it is large.

use std::borrow::Cow;

use crate::spool::Spool;
use crate::{Cause, DiskBudget, Reservation, Stop, limits, meter};

pub(super) enum Content {
    Memory(Vec<u8>, Reservation),
    Disk(Box<Spool>),
}

impl Default for Content {
    fn default() -> Self {
        Self::Memory(Vec::new(), Reservation::default())
    }
}

impl Content {
    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes, _) => bytes.len() as u64,
            Self::Disk(spool) => spool.len(),
        }
    }

    pub(super) fn append(&mut self, more: &[u8], disk: &DiskBudget) -> Result<(), Cause> {
        match self {
            Self::Memory(bytes, memory) if bytes.len() + more.len() <= limits::GIT_OBJECT => {
                memory.resize(bytes.len() + more.len())?;
                bytes.extend_from_slice(more);
                Ok(())
            }
            Self::Memory(bytes, _) => {
                let mut spool = Spool::new(disk);
                for piece in bytes.chunks(limits::STEP).chain([more]) {
                    spool.append(piece)?;
                }
                *self = Self::Disk(Box::new(spool));
                Ok(())
            }
            Self::Disk(spool) => spool.append(more),
        }
    }

    /// Gives `sink` the `length` bytes at `from`, a piece at a time.
    pub(super) fn copy(
        &self,
        from: u64,
        length: u64,
        mut sink: impl FnMut(&[u8]) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let end = from + length;
        if end > self.len() {
            return Err(super::MALFORMED.into());
        }
        (from..end).step_by(meter::SLICE).try_for_each(|at| {
            let length = (end - at).min(meter::SLICE as u64) as usize;
            meter::worked(length)?;
            sink(&match self {
                Self::Memory(bytes, _) => Cow::Borrowed(&bytes[at as usize..][..length]),
                Self::Disk(spool) => Cow::Owned(spool.read(at, length)?),
            })
        })
    }
}
