//! Notes the writes that the file rules refuse, so that a failed run can name them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Mediator;

/// Later paths are not noted.
const MAX_PATHS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusedWrite {
    /// A change to a file that is there.
    Content,
    NewFolder,
    /// Making, moving or removing a name.
    Entry,
}

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct Refusals(Arc<Mutex<BTreeMap<PathBuf, RefusedWrite>>>);

impl Refusals {
    pub fn to_vec(&self) -> Vec<(PathBuf, RefusedWrite)> {
        self.0.lock().clone().into_iter().collect()
    }
}

impl Mediator {
    pub fn refusals(&self) -> Refusals {
        self.refusals.clone()
    }

    /// For a change that has been refused, or is left to the kernel.
    pub(super) fn note_if_closed(&self, path: &Path, what: RefusedWrite) {
        let is_kernels = || {
            ["/dev", "/proc", "/sys"]
                .iter()
                .any(|top| path.starts_with(top))
        };
        if path.is_absolute() && self.rules.may_change(path).is_err() && !is_kernels() {
            let mut paths = self.refusals.0.lock();
            if paths.len() < MAX_PATHS {
                paths.entry(path.into()).or_insert(what);
            }
        }
    }

    /// [`Self::mediates_name`], for a call that would make this `change` if it is let.
    pub(super) fn takes(&self, path: &Path, change: Option<RefusedWrite>) -> bool {
        let is_mediated = self.mediates_name(path);
        if let Some(what) = change.filter(|_| !is_mediated) {
            self.note_if_closed(path, what);
        }
        is_mediated
    }
}
