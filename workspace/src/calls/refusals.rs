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

    /// Gives them, and starts afresh.
    pub fn take(&self) -> Vec<(PathBuf, RefusedWrite)> {
        std::mem::take(&mut *self.0.lock()).into_iter().collect()
    }
}

impl Mediator {
    pub fn refusals(&self) -> Refusals {
        self.refusals.clone()
    }

    fn is_closed(&self, path: &Path) -> bool {
        let is_kernels = ["/dev", "/proc", "/sys"]
            .iter()
            .any(|top| path.starts_with(top) && !path.starts_with("/dev/shm"));
        let is_open = || match &self.on_host {
            Some(rules) if !self.mounts.writes_through(path) => rules.writes_through(path),
            _ => self.rules.may_change(path).is_ok(),
        };
        path.is_absolute() && !is_kernels && !is_open()
    }

    /// [`Self::mediates_name`], for a call that would make this `change` if it is let.
    pub(super) fn takes(&self, path: &Path, change: Option<RefusedWrite>) -> bool {
        if let Some(what) = change.filter(|_| self.is_closed(path)) {
            let mut paths = self.refusals.0.lock();
            if paths.len() < MAX_PATHS {
                paths.entry(path.into()).or_insert(what);
            }
        }
        self.mediates_name(path)
    }
}
