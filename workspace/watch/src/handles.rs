//! The files and folders that the command has open. Each costs the supervisor a descriptor.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use rustix::io::{Errno, Result};
use rustix::process::{Resource, getrlimit};

const MAX_OPEN: u64 = 16_384;
/// The rest of the supervisor's descriptors are for the proxy, the log and other sandboxes.
const SHARE_OF_DESCRIPTORS: u64 = 4;

pub(crate) struct Handle {
    /// None for a mask.
    pub(crate) file: Option<OwnedFd>,
    /// Where it was when it was opened.
    pub(crate) path: PathBuf,
    pub(crate) is_writable: bool,
}

impl Handle {
    pub(crate) fn file(&self) -> Result<&OwnedFd> {
        self.file.as_ref().ok_or(Errno::BADF)
    }
}

pub(crate) struct Handles {
    open: RwLock<HashMap<u64, Arc<Handle>>>,
    count: AtomicU64,
    limit: usize,
}

impl Handles {
    pub(crate) fn new() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            open: RwLock::default(),
            count: AtomicU64::new(1),
            limit: (descriptors / SHARE_OF_DESCRIPTORS).min(MAX_OPEN) as usize,
        }
    }

    /// Asked before a file is opened or made, so that a refusal changes nothing.
    pub(crate) fn check_room(&self) -> Result<()> {
        (self.open.read().len() < self.limit)
            .then_some(())
            .ok_or(Errno::NFILE)
    }

    pub(crate) fn add(&self, handle: Arc<Handle>) -> u64 {
        let id = self.count.fetch_add(1, Ordering::Relaxed);
        self.open.write().insert(id, handle);
        id
    }

    pub(crate) fn get(&self, id: u64) -> Result<Arc<Handle>> {
        self.open.read().get(&id).cloned().ok_or(Errno::BADF)
    }

    pub(crate) fn remove(&self, id: u64) {
        // Closing may be slow, and must not hold the lock.
        let handle = self.open.write().remove(&id);
        drop(handle);
    }
}
