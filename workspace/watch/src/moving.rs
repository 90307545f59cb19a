//! Renaming. Rules go by path, so a move must neither take a file out from under its rules nor
//! put one where it could not have been written. For a folder, that holds for all that is in it.

use std::ffi::OsStr;
use std::path::Path;

use egressd_file_policy::Ruling;
use egressd_policy::Action;
use egressd_policy::FileOperation::{Attributes, Create, Delete, List, Read, Rename, Write};
use rustix::fs::{FileType, RenameFlags};
use rustix::io::Errno;

use crate::action::{Attempt, Operation, Stop};
use crate::backing::kind;
use crate::workspace::Workspace;

/// With more in a folder, or a part that cannot be listed, the answer is EXDEV: `mv` then copies.
const MAX_MOVED: usize = 1_000_000;

impl Workspace {
    pub(crate) fn rename(
        &self,
        attempt: &Attempt,
        (parent, name): (u64, &OsStr),
        (new_parent, new_name): (u64, &OsStr),
        flags: RenameFlags,
    ) -> Result<(), Stop> {
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL.into());
        }
        let is_exchange = flags.contains(RenameFlags::EXCHANGE);
        let _paths = self.paths.write();
        let (folder, new_folder) = (self.find(parent)?, self.find(new_parent)?);
        let (from, to) = (folder.child(name)?, new_folder.child(new_name)?);
        let moved = self.backing.stat(&folder.place, &from)?;
        let replaced = self.backing.stat(&new_folder.place, &to).ok();

        let mut ruling = self.rule_on_tree(&from, &to, kind(&moved), replaced.is_none())?;
        match replaced.as_ref().map(kind) {
            Some(kind) if is_exchange => {
                ruling = ruling.or_stricter(self.rule_on_tree(&to, &from, kind, false)?)
            }
            Some(FileType::Directory) => {
                ruling = ruling.or_stricter(self.rules.decide_served(&[Delete], &to))
            }
            _ => {}
        }
        let verb = if is_exchange { "exchange" } else { "rename" };
        self.carry_out(attempt, Operation::new(verb, &from).to(&to), ruling, || {
            let by = self.files.process(attempt.pid);
            self.files
                .rename(folder.spot(&from), new_folder.spot(&to), flags, by)?;
            let mut nodes = self.nodes.lock();
            nodes.drop_name(&moved, parent, name);
            if let Some(replaced) = &replaced {
                nodes.drop_name(replaced, new_parent, new_name);
                if is_exchange {
                    nodes.add_name(replaced, parent, name);
                }
            }
            nodes.add_name(&moved, new_parent, new_name);
            Ok(())
        })
    }

    fn rule_on_tree(
        &self,
        from: &Path,
        to: &Path,
        kind: FileType,
        is_new: bool,
    ) -> Result<Ruling<'_>, Errno> {
        let mut ruling = self.rule_on_move(from, to, kind, is_new);
        let mut folders = Vec::from_iter(kind.is_dir().then(|| (from.to_owned(), to.to_owned())));
        let mut budget = MAX_MOVED;
        let is_mixed = self.rules.may_differ_beneath(from) || self.rules.may_differ_beneath(to);
        if !is_mixed && kind.is_dir() {
            // All that is in it is ruled alike, so any name stands for them all.
            let any =
                self.rule_on_move(&from.join("-"), &to.join("-"), FileType::RegularFile, true);
            if any.action <= ruling.action {
                return Ok(ruling);
            }
        }
        while let Some((from, to)) = folders.pop().filter(|_| ruling.action != Action::Deny) {
            for entry in self.backing.list(&from).map_err(|_| Errno::XDEV)? {
                let (name, kind) = entry.map_err(|_| Errno::XDEV)?;
                budget = budget.checked_sub(1).ok_or(Errno::XDEV)?;
                let (from, to) = (from.join(&name), to.join(&name));
                ruling = ruling.or_stricter(self.rule_on_move(&from, &to, kind, true));
                folders.extend(kind.is_dir().then_some((from, to)));
            }
        }
        Ok(ruling)
    }

    /// Replacing a file counts as writing it, since that is how editors save.
    fn rule_on_move(&self, from: &Path, to: &Path, kind: FileType, is_new: bool) -> Ruling<'_> {
        let mut ruling = self.rules.decide_served(&[Rename], from);
        if is_new {
            ruling = ruling.or_stricter(self.rules.decide_served(&[Create], to));
        }
        if !kind.is_dir() {
            ruling = ruling.or_stricter(self.rules.decide_served(&[Write], to));
        }
        if kind.is_symlink() {
            ruling = ruling.or_stricter(self.rules.decide_link_at(to));
        }
        let guards: &[_] = match kind {
            FileType::Directory => &[List, Delete, Attributes],
            _ => &[Read, Write, Delete, Attributes],
        };
        for &operation in guards {
            let here = self.rules.decide_served(&[operation], from);
            if here.action > ruling.action
                && here.action > self.rules.decide_served(&[operation], to).action
            {
                ruling = here;
            }
        }
        ruling
    }
}
