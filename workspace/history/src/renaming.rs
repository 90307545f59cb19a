//! A rename is recorded as what it does to each path, so that any one of them can be taken back.

use std::path::{Path, PathBuf};

use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::keeper::Operation;
use crate::stat::{Stat, open_folder, open_to_read};
use crate::{Actor, Cause, Recorder};

/// With more in a folder, the answer is EXDEV, on which `mv` copies.
const MAX_MOVED: usize = 1_000_000;
/// Of one rename, so many small files are copied as well. The rest are found where they went.
const MAX_PACKED: usize = 1000;

impl Recorder {
    /// Moves what is at `from` to `to`, or with `is_exchange` swaps the two.
    pub fn rename(
        &mut self,
        (from, source): (&Path, &Stat),
        (to, target): (&Path, Option<&Stat>),
        is_exchange: bool,
        actor: &dyn Actor,
        act: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut moves = self.moves(from, source, to)?;
        let target = target.filter(|target| target.kind.is_some());
        if let Some(target) = target.filter(|_| is_exchange) {
            moves.extend(self.moves(to, target, from)?);
        }
        if moves.is_empty() {
            return act();
        }
        self.catch_up();
        let keeper = &mut self.keeper;
        let mut operation = Operation::new(actor);
        let replaced = target.filter(|old| !is_exchange && !keeper.excludes(to, old.is_folder()));
        if let Some(old) = replaced {
            let before = keeper.save(&mut operation, to, old, Cause::Replaced)?;
            operation.change(to, Some(before), None);
        }
        let mut arrivals = Vec::new();
        for (index, (from, stat, to)) in moves.iter().enumerate() {
            let [is_lost, is_new] = [to, from].map(|path| keeper.excludes(path, stat.is_folder()));
            let state = match is_lost {
                // Nothing is recorded where it goes, so it is copied, as a file with a second name is.
                true => keeper.save(
                    &mut operation,
                    from,
                    &Stat { links: 2, ..*stat },
                    Cause::Deleted,
                )?,
                false => keeper.state(from, stat),
            };
            if !is_new {
                if !keeper.identify(stat).is_own {
                    operation.destroys(from);
                }
                if index < MAX_PACKED && !operation.is_noise(keeper, from) {
                    keeper.pack(stat, || open_to_read(from));
                }
                operation.change(from, Some(state.clone()), None);
            }
            arrivals.extend((!is_lost).then_some((to, state)));
        }
        for (to, state) in arrivals {
            operation.arrive(to, state);
        }
        keeper.carry_out(operation, act)?;
        replaced.inspect(|old| keeper.forget(old));
        keeper.note_moves(moves);
        Ok(())
    }

    /// Each file that moves, where it is and where it goes, unless both places are excluded.
    fn moves(
        &mut self,
        from: &Path,
        stat: &Stat,
        to: &Path,
    ) -> Result<Vec<(PathBuf, Stat, PathBuf)>> {
        let (mut ahead, mut moves) = (vec![(from.to_owned(), *stat, to.to_owned())], Vec::new());
        while let Some((from, stat, to)) = ahead.pop() {
            let mut excludes = |path| self.keeper.excludes(path, stat.is_folder());
            if stat.kind.is_none() || excludes(&from) && excludes(&to) {
                continue;
            }
            if stat.is_folder() {
                let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
                // What cannot be listed cannot be recorded.
                let folder = rustix::fs::openat(open_folder(&from)?, ".", flags, Mode::empty());
                let folder = folder.map_err(|_| Errno::ACCESS)?;
                for entry in Dir::read_from(&folder)? {
                    let entry = entry?;
                    let name: &std::ffi::OsStr =
                        std::os::unix::ffi::OsStrExt::from_bytes(entry.file_name().to_bytes());
                    if name != "."
                        && name != ".."
                        && let Ok(stat) = Stat::at(&folder, name)
                    {
                        ahead.push((from.join(name), stat, to.join(name)));
                    }
                }
            }
            moves.push((from, stat, to));
            if moves.len() + ahead.len() > MAX_MOVED {
                return Err(Errno::XDEV);
            }
        }
        Ok(moves)
    }
}
