//! Renames. No file that the sandbox may have open is ever moved to a guarded path: its content is.

use std::ops::Bound;
use std::path::{Path, PathBuf};

use egressd_history::{Kind, Stat};
use rustix::fs::RenameFlags;
use rustix::io::{Errno, Result};

use super::{Blob, Guard};
use crate::host::{self, Host, errno};
use crate::{Process, Spot};

/// With more to look through in a folder, the answer is EXDEV, on which `mv` copies.
const MAX_SEARCHED: usize = 100_000;
/// So it is with more than this in the guarded files that move.
const MAX_MOVED_BYTES: usize = 512 << 20;

impl Guard {
    /// The caller has ruled out the errors that follow from the two files' kinds.
    pub(crate) fn rename(
        &mut self,
        host: &mut Host,
        (from, source): (Spot, &Stat),
        (to, target): (Spot, Option<&Stat>),
        flags: RenameFlags,
        by: Process,
    ) -> Result<()> {
        let leaves = self.has(host, from.path, source);
        let arrives =
            self.takes(host, to.path, source.kind == Some(Kind::Link)) && !source.is_folder();
        let replaces = target.is_some_and(|target| self.has(host, to.path, target));
        let is_near = |guard: &Self, path: &Path| {
            guard.paths.is_near(path) || !guard.shown_beneath(path).is_empty()
        };
        let moves_folder =
            source.is_folder() && (is_near(self, from.path) || is_near(self, to.path));
        if flags == RenameFlags::EXCHANGE {
            let comes_back =
                target.is_some_and(|target| target.is_folder() || target.kind == Some(Kind::Link));
            // As on a file system that cannot swap.
            if leaves
                || arrives
                || replaces
                || moves_folder
                || comes_back && (is_near(self, from.path) || is_near(self, to.path))
            {
                return Err(Errno::INVAL);
            }
        } else if moves_folder {
            return self.move_folder(host, (from, source), (to, target), flags, by);
        } else if leaves || arrives || replaces {
            self.check_own_file(from.path, by, Errno::BUSY)?;
            self.put(
                host,
                to.path,
                &self.read(from.path)?.ok_or(Errno::NOENT)?,
                by,
            )?;
            return match leaves {
                true => self.remove(host, from.path, by),
                false => host.remove(from, source, &by),
            };
        }
        host.rename((from, source), (to, target), flags, &by)
    }

    fn shown_beneath(&self, folder: &Path) -> Vec<PathBuf> {
        let after = self
            .shown
            .range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after
            .map(|(path, _)| path)
            .take_while(|path| path.starts_with(folder))
            .cloned()
            .collect()
    }

    /// Takes out what would arrive at a guarded path, moves the rest, and puts each in by itself.
    fn move_folder(
        &mut self,
        host: &mut Host,
        (from, source): (Spot, &Stat),
        (to, target): (Spot, Option<&Stat>),
        flags: RenameFlags,
        by: Process,
    ) -> Result<()> {
        let inner = |path: &Path| path.strip_prefix(from.path).unwrap_or(path).to_owned();
        let mut arrivals = Vec::new();
        if self.paths.is_near(from.path) || self.paths.is_near(to.path) {
            arrivals = self.search(host, from.path, to.path)?;
        }
        let held = self.shown_beneath(from.path);
        let mut cargo: Vec<(PathBuf, Blob)> = Vec::new();
        for path in &arrivals {
            cargo.extend(Blob::read(path)?.map(|blob| (inner(path), blob)));
            if cargo
                .iter()
                .map(|(_, blob)| blob.bytes.len())
                .sum::<usize>()
                > MAX_MOVED_BYTES
            {
                return Err(Errno::XDEV);
            }
        }
        for path in &held {
            cargo.extend(self.read(path)?.map(|blob| (inner(path), blob)));
        }
        held.iter().for_each(|path| self.drop_stand_in(host, path));
        let take_out = |path: &PathBuf| {
            host::at(path, |spot| {
                spot.look()?
                    .map_or(Ok(()), |found| host.remove(spot, &found, &by))
            })
        };
        let moved = arrivals
            .iter()
            .try_for_each(take_out)
            .and_then(|()| host.rename((from, source), (to, target), flags, &by));
        let top = if moved.is_ok() { to.path } else { from.path };
        let put = cargo
            .iter()
            .map(|(path, blob)| self.put(host, &top.join(path), blob, by));
        put.fold(moved, Result::and)
    }

    /// The files in `from` that would be guarded in `to`. Notes those that are guarded where they are.
    fn search(&mut self, host: &Host, from: &Path, to: &Path) -> Result<Vec<PathBuf>> {
        let (mut ahead, mut arrivals, mut budget) = (
            vec![(from.to_owned(), to.to_owned())],
            Vec::new(),
            MAX_SEARCHED,
        );
        while let Some((from, to)) = ahead.pop() {
            for entry in from.read_dir().map_err(errno)? {
                budget = budget.checked_sub(1).ok_or(Errno::XDEV)?;
                let entry = entry.map_err(errno)?;
                let (kind, from, to) = (
                    entry.file_type().map_err(errno)?,
                    entry.path(),
                    to.join(entry.file_name()),
                );
                if kind.is_dir() {
                    ahead.extend(
                        (self.paths.is_near(&from) || self.paths.is_near(&to))
                            .then_some((from, to)),
                    );
                    continue;
                }
                if self.role(host, &from, kind.is_symlink()).is_some() {
                    self.remember(&from);
                }
                arrivals.extend(self.role(host, &to, kind.is_symlink()).map(|_| from));
            }
        }
        Ok(arrivals)
    }
}
