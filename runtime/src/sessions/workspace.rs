//! A session's folder, and the paths in it as its client writes them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use axum::http::StatusCode;
use egressd_history::open_folder;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::admin::ApiError;

/// What the API calls the workspace. In the sandbox, a link of that name leads there.
pub(super) const VIRTUAL_ROOT: &str = "/workspace";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Workspace {
    /// Under a root, with no symbolic link in it.
    pub(super) path: PathBuf,
    /// What the client is shown in place of `path`.
    pub(super) shown: PathBuf,
}

impl Workspace {
    /// A relative path starts at the first root.
    pub(super) fn find(asked: &str, roots: &[PathBuf], real_paths: bool) -> Result<Self, ApiError> {
        let asked = roots
            .first()
            .map_or_else(|| asked.into(), |root| root.join(asked));
        // What lies outside gets one answer, whether or not it exists.
        let (found, path) = (asked.ancestors())
            .find_map(|above| Some((above, above.canonicalize().ok()?)))
            .filter(|(_, path)| roots.iter().any(|root| path.starts_with(root)))
            .ok_or_else(|| {
                let why = format_args!("the workspace must be under one of {roots:?} (--sessions)");
                ApiError::new(StatusCode::FORBIDDEN, why)
            })?;
        if found != asked || !path.is_dir() || path.to_str().is_none() {
            let why = "the workspace must be a folder that exists";
            return Err(ApiError::new(StatusCode::NOT_FOUND, why));
        }
        Ok(Self {
            shown: if real_paths {
                path.clone()
            } else {
                VIRTUAL_ROOT.into()
            },
            path,
        })
    }

    /// Makes the folders that are missing of `asked`, if it is under a root.
    pub(super) fn make(asked: &str, roots: &[PathBuf]) {
        let asked = roots
            .first()
            .map_or_else(|| asked.into(), |root| root.join(asked));
        let asked = egressd_policy::without_dots(&asked);
        let make = |root: &PathBuf| {
            let mut folder = open_folder(root).ok()?;
            // No link is followed, since a session may have put it there.
            for name in asked.strip_prefix(root).ok()? {
                let _ = rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777));
                let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                folder = rustix::fs::openat(&folder, name, flags, Mode::empty()).ok()?;
            }
            Some(())
        };
        roots.iter().find_map(make);
    }

    /// In the sandbox's root folder.
    pub(super) fn link_name(&self) -> Option<&OsStr> {
        self.shown.file_name().filter(|_| self.shown != self.path)
    }

    /// The real path for one that is real, virtual, or relative to `from`.
    pub(super) fn real(&self, from: &Path, written: &str) -> PathBuf {
        let plain = egressd_policy::without_dots(&from.join(written));
        match plain.strip_prefix(&self.shown) {
            Ok(rest) if !plain.starts_with(&self.path) => {
                self.path.join(rest).components().collect()
            }
            _ => plain,
        }
    }

    /// The same, for a folder that must be in the workspace.
    pub(super) fn folder(&self, from: &Path, written: &str) -> Result<PathBuf, String> {
        let path = self.real(from, written);
        let is_inside = |real: PathBuf| real.starts_with(&self.path) && real.is_dir();
        match path.starts_with(&self.path) && path.canonicalize().is_ok_and(is_inside) {
            true => Ok(path),
            false => Err(format!(
                "{:?} is not a folder under {}",
                self.show(&path),
                self.shown.display()
            )),
        }
    }

    pub(super) fn show(&self, real: &Path) -> String {
        let shown = real
            .strip_prefix(&self.path)
            .map(|rest| self.shown.join(rest));
        let shown: PathBuf = shown.as_deref().unwrap_or(real).components().collect();
        shown.to_string_lossy().into_owned()
    }
}
