//! The blocks' files. Any process may add or remove one at any time, and a failure costs only speed.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::block::Block;
use super::catalog::Extent;
use crate::{keys, leaves_room_for_log};

const TIDY_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Folder {
    path: PathBuf,
    tidied: Option<Instant>,
}

impl Folder {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, tidied: None }
    }

    pub(super) fn has(&self, extent: &Extent) -> bool {
        self.path.join(extent.name()).exists()
    }

    pub(super) fn get(&self, extent: &Extent) -> Option<Block> {
        Block::parse(fs::read(self.path.join(extent.name())).ok()?)
    }

    /// Says whether it is stored. Whoever reads it half written finds its checksum wrong.
    pub(super) fn put(&self, extent: &Extent, bytes: &[u8]) -> bool {
        let write = || {
            (DirBuilder::new().recursive(true).mode(0o700)).create(&self.path)?;
            if !leaves_room_for_log(File::open(&self.path)?.as_fd(), bytes.len() as u64) {
                return Err(io::ErrorKind::StorageFull.into());
            }
            let path = self.path.join(extent.name());
            (keys::private_file().truncate(true).open(path)?).write_all(bytes)
        };
        write().is_ok()
    }

    /// Now and then, removes the files of blocks that have grown or are gone.
    pub(super) fn tidy<'e>(&mut self, extents: impl Iterator<Item = &'e Extent>) {
        if (self.tidied).is_some_and(|then| then.elapsed() < TIDY_INTERVAL) {
            return;
        }
        self.tidied = Some(Instant::now());
        let wanted: HashSet<_> = extents.map(Extent::name).collect();
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            if !wanted.contains(&*entry.file_name().to_string_lossy()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
