//! Temporary storage, under a budget that all bodies share.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Cause, Reservation, Resource, limits};

/// Where unlinked temporary files go, and how large they may be together. Clones share the budget.
#[derive(Debug, Clone)]
pub struct DiskBudget(Arc<Budget>);

#[derive(Debug)]
struct Budget {
    folder: PathBuf,
    free: AtomicU64,
    fits: Fits,
}

/// Whether so many more bytes may go to the disk of this file.
type Fits = fn(BorrowedFd<'_>, u64) -> bool;

impl DiskBudget {
    /// Allows `bytes` in `folder`, which must exist.
    pub fn new(folder: PathBuf, bytes: u64) -> Self {
        Self::sharing(folder, bytes, |_, _| true)
    }

    /// The same on a disk that others need too: `fits` is asked before each write.
    pub fn sharing(folder: PathBuf, bytes: u64, fits: Fits) -> Self {
        Self(Arc::new(Budget {
            folder,
            free: AtomicU64::new(bytes),
            fits,
        }))
    }
}

/// Bytes that can be read again. The newest are in memory, and the rest in a file with no name.
pub(crate) struct Spool {
    budget: DiskBudget,
    file: Option<File>,
    on_disk: u64,
    newest: Vec<u8>,
    memory: Reservation,
    disk: Reservation,
    descriptor: Reservation,
}

impl Spool {
    pub(crate) fn new(budget: &DiskBudget) -> Self {
        Self {
            budget: budget.clone(),
            file: None,
            on_disk: 0,
            newest: Vec::new(),
            memory: Reservation::default(),
            disk: Reservation::of(Resource::Disk),
            descriptor: Reservation::of(Resource::Descriptors),
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.on_disk + self.newest.len() as u64
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        self.newest.extend_from_slice(bytes);
        self.memory.resize(self.newest.capacity())?;
        if self.newest.len() <= limits::SPOOL_MEMORY {
            return Ok(());
        }
        let (Budget { folder, free, fits }, length, at) =
            (&*self.budget.0, self.newest.len() as u64, self.on_disk);
        self.descriptor.resize(1)?;
        self.disk.resize((at + length) as usize)?;
        free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |free| {
            free.checked_sub(length)
        })
        .map_err(|_| Cause::TEMPORARY_FILES)?;
        self.on_disk += length;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(folder).map_err(failed)?),
        };
        if !fits(file.as_fd(), length) {
            return Err(Cause::Disk(io::ErrorKind::StorageFull));
        }
        file.write_all_at(&self.newest, at).map_err(failed)?;
        self.newest.clear();
        Ok(())
    }

    /// Returns `most` bytes from `at`, or as many as there are.
    pub(crate) fn read(&self, at: u64, most: usize) -> Result<Vec<u8>, Cause> {
        let mut bytes = vec![0; self.on_disk.saturating_sub(at).min(most as u64) as usize];
        if let Some(file) = &self.file {
            file.read_exact_at(&mut bytes, at).map_err(failed)?;
        }
        let newest = self
            .newest
            .get(at.saturating_sub(self.on_disk) as usize..)
            .unwrap_or_default();
        bytes.extend_from_slice(&newest[..newest.len().min(most - bytes.len())]);
        Ok(bytes)
    }
}

fn failed(error: io::Error) -> Cause {
    Cause::Disk(error.kind())
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.budget
            .0
            .free
            .fetch_add(self.on_disk, Ordering::Relaxed);
    }
}
