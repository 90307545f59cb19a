//! Mounts the [`HomeLayer`].

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::stage::Stage;
use super::tree::{Place, READ_ONLY, Tree, WRITABLE};
use crate::home_layer::is_dot_path;
use crate::{HomeLayer, Mounts};

/// Further folders are seen through the overlay.
const MAX_FOLDERS: usize = 256;

/// The overlay, and the host's own folders to go on top. An overlay goes on showing a file that the
/// host has replaced, which must not happen in a project that the user is working on.
pub(super) struct LayerMounts(Vec<(PathBuf, Tree)>);

impl LayerMounts {
    /// `overlay` is its name on the stage.
    pub(super) fn take(
        layer: &HomeLayer,
        stage: &Stage,
        overlay: &Path,
        rules: &Mounts,
    ) -> io::Result<Self> {
        let mut trees = vec![(layer.home().into(), stage.copy(overlay, WRITABLE)?)];
        let folders = fs::read_dir(layer.home())?.flatten().filter(|entry| {
            !is_dot_path(entry.file_name().as_ref())
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
        });
        let paths = folders.map(|entry| entry.path());
        for path in paths
            .filter(|path| rules.is_layered(path))
            .take(MAX_FOLDERS)
        {
            let tree = Place::open(&path).and_then(|place| place.copy(READ_ONLY));
            trees.extend(tree.ok().map(|tree| (path, tree)));
        }
        Ok(Self(trees))
    }

    pub(super) fn attach(self) -> io::Result<()> {
        for (path, tree) in self.0 {
            match Place::open(&path) {
                // The host has removed it meanwhile.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                place => tree.attach(&place?)?,
            }
        }
        Ok(())
    }
}

/// An earlier command may have removed, in the layer, what a rule of this run has to stand on.
pub(super) fn explain(rules: &Mounts, path: &Path, cause: io::Error) -> io::Error {
    let is_layered = path.parent().is_some_and(|it| rules.is_layered(it));
    match rules.home_layer().filter(|_| is_layered) {
        Some(HomeLayer { store, .. }) => io::Error::other(format!(
            "{cause}. An earlier command may have changed it in its private layer; to start afresh, delete {store:?}"
        )),
        None => cause,
    }
}
