//! What mounts would refuse. The supervisor is outside their namespace, and there may be none.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use egressd_history::{Kind, Stat};
use egressd_sandbox_launch::files::Layout;
use egressd_sandbox_launch::{Mount, Mounts};
use rustix::io::{Errno, Result};

pub(super) struct Rules {
    mounts: Mounts,
    reserved: Vec<PathBuf>,
    /// Each path with a rule of its own, and each that is pinned.
    fixed: BTreeSet<PathBuf>,
    own_files: Vec<PathBuf>,
}

impl Rules {
    pub(super) fn new(layout: &Layout, has_home_layer: bool) -> Self {
        let mut mounts = layout.mounts().clone();
        if !has_home_layer {
            mounts.set_home_layer(None);
        }
        let ruled = mounts.iter().map(|(path, _)| path).chain(mounts.pinned());
        Self {
            fixed: ruled
                .map(PathBuf::from)
                .chain(layout.reserved().iter().cloned())
                .collect(),
            reserved: layout.reserved().into(),
            own_files: layout.own_files().into(),
            mounts,
        }
    }

    /// For writing to `path`, or making it.
    pub(super) fn may_change(&self, path: &Path) -> Result<()> {
        let is_open = matches!(
            self.mounts.covering(path),
            Some((_, Mount::Write | Mount::Private | Mount::Cache { .. }))
        ) || self.mounts.layer_takes(path);
        let is_reserved = self
            .reserved
            .iter()
            .any(|reserved| path.starts_with(reserved));
        (is_open && !is_reserved).then_some(()).ok_or(Errno::ROFS)
    }

    /// For deleting or moving what is at `path`.
    pub(super) fn may_unlink(&self, path: &Path) -> Result<()> {
        let above_own = |own: &PathBuf| own != path && own.starts_with(path);
        if self.fixed.contains(path)
            || self.own_files.iter().any(above_own)
            || self
                .beneath(path)
                .any(|inner| inner.symlink_metadata().is_ok())
        {
            return Err(Errno::BUSY);
        }
        self.may_change(path)
    }

    /// For putting a link at `path`, or the folder that is at `source`: either could bring along
    /// something that may not be made there.
    pub(super) fn may_supply(&self, path: &Path, kind: Option<Kind>, source: &Path) -> Result<()> {
        let supplies = |inner: &PathBuf| match (kind, inner.strip_prefix(path)) {
            (Some(Kind::Link), _) => true,
            (Some(Kind::Folder), Ok(rest)) => rest.ancestors().any(|step| {
                Stat::find(&source.join(step)).map_or(true, |found| {
                    found.is_some_and(|it| step == rest || it.kind == Some(Kind::Link))
                })
            }),
            _ => false,
        };
        match self.beneath(path).any(supplies) {
            true => Err(Errno::ROFS),
            false => self.may_change(path),
        }
    }

    fn beneath(&self, folder: &Path) -> impl Iterator<Item = &PathBuf> {
        let after = self
            .fixed
            .range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after.take_while(move |path| path.starts_with(folder))
    }
}
