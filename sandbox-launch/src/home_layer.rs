//! A private, lasting layer over the home folder, for what any tool keeps there. It lies beneath all
//! rules, and Landlock grants only sockets in it: the supervisor makes each other change.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Mounts;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HomeLayer {
    pub(crate) home: OsString,
    /// As for [`Mount::Cache`](crate::Mount::Cache), with which it shares an overlay.
    pub(crate) store: OsString,
}

impl HomeLayer {
    pub fn home(&self) -> &Path {
        self.home.as_ref()
    }
}

impl Mounts {
    /// Whether `path` lies in the home folder's layer, with no rule on top.
    pub fn is_layered(&self, path: &Path) -> bool {
        (self.home_layer()).is_some_and(|layer| path.starts_with(layer.home()))
            && self.covering(path).is_none()
    }

    /// Whether a change at `path` goes to the layer. Whoever changes a document, another project or a
    /// file of settings means the host's, and had better be refused than seem to succeed.
    pub fn layer_takes(&self, path: &Path) -> bool {
        let layer = self.home_layer().filter(|_| self.is_layered(path));
        let Some(inner) = layer.and_then(|layer| path.strip_prefix(layer.home()).ok()) else {
            return false;
        };
        let is_among_settings = inner.starts_with(".config") || inner.iter().count() == 1;
        is_dot_path(inner)
            && !(is_among_settings && path.symlink_metadata().is_ok_and(|found| !found.is_dir()))
    }
}

pub(crate) fn is_dot_path(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b".")
}
