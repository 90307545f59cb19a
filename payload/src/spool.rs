//! Temporary storage, under a budget that all bodies share.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// Where unlinked temporary files go, and how large they may be together. Clones share the budget.
#[derive(Debug, Clone)]
pub struct DiskBudget(Arc<Budget>);

#[derive(Debug)]
struct Budget {
    folder: PathBuf,
    free: AtomicU64,
}

impl DiskBudget {
    /// Allows `bytes` in `folder`, which must exist.
    pub fn new(folder: PathBuf, bytes: u64) -> Self {
        Self(Arc::new(Budget {
            folder,
            free: AtomicU64::new(bytes),
        }))
    }
}
