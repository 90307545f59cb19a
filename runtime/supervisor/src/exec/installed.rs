//! The names that a file goes by, and which of them the sandbox could not have given it.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use egressd_policy::{CommandRules, Program};
use egressd_sandbox_launch::{Mount, Mounts};
use rustix::fs::Stat;

use super::{Executable, name_of};

type Identity = (u64, u64);

pub(super) struct Installed {
    mounts: Mounts,
    /// The command may mount, and so show any file at any path.
    pub(super) is_nested: bool,
    search_path: OsString,
    /// Those of `search_path`, with their links followed.
    folders: OnceLock<Vec<PathBuf>>,
    /// Where the programs that rules name are installed.
    named: OnceLock<HashMap<Identity, Vec<PathBuf>>>,
}

impl Installed {
    pub(super) fn new(mounts: Mounts, search_path: &OsStr) -> Self {
        Self {
            mounts,
            is_nested: false,
            search_path: search_path.to_owned(),
            folders: OnceLock::new(),
            named: OnceLock::new(),
        }
    }

    pub(super) fn describe(
        &self,
        rules: &CommandRules,
        file: &Executable,
        arguments: &[OsString],
    ) -> Program {
        let mut program = Program::with_arguments(arguments.to_vec());
        let is_mounted_there =
            |path: &Path| self.is_nested && !self.is_writable(path) && !is_same(path, &file.stat);
        for link in &file.links {
            match is_mounted_there(link) {
                true => program.other_names.push(name_of(link)),
                false => self.add_path(&mut program, link.clone()),
            }
        }
        let is_moved = is_mounted_there(&file.path);
        let own = name_of(&file.path);
        let mut versions = Vec::new();
        // A rule for python3 is also about the python3.12 that it stands for.
        for name in rules.names().filter(|name| is_variant(&own, name)) {
            if !versions
                .iter()
                .chain(&program.installed_names)
                .any(|known| known == name)
                && let Some(path) = self.place_of(name, &file.stat)
            {
                versions.push(name.to_owned());
                program.paths.push(path);
            }
        }
        // Installed hard links are left alone: they are how one file serves as many programs.
        let may_have_aliases = file.stat.st_nlink > 1 || self.is_nested;
        if is_moved || (may_have_aliases && self.is_writable(&file.path)) {
            let named = self.named(rules).get(&identity(&file.stat));
            let paths = named.into_iter().flatten().cloned().chain(rules.paths());
            for path in paths.filter(|path| is_same(path, &file.stat)) {
                self.add_path(&mut program, path);
            }
        }
        if file.stat.st_nlink == 0 || is_moved {
            // A file in memory, or a deleted one, is at no path; nor is one that a mount has moved.
            program.other_names.push(own);
        } else {
            self.add_path(&mut program, file.path.clone());
        }
        program.installed_names.extend(versions);
        program
    }

    pub(super) fn add_path(&self, program: &mut Program, path: PathBuf) {
        let is_on_path = || {
            self.folders()
                .iter()
                .any(|folder| Some(&**folder) == path.parent())
        };
        // pkill is a link to pgrep, and must not pass for it.
        let name = name_of(&path);
        let is_akin =
            |first: &String| *first == name || is_variant(first, &name) || is_variant(&name, first);
        let is_installed = !self.is_writable(&path) || is_on_path();
        match is_installed && program.installed_names.first().is_none_or(is_akin) {
            true => program.installed_names.push(name),
            false => program.other_names.push(name),
        }
        program.paths.push(path);
    }

    /// Each file that PATH has under `name` and that can be executed.
    pub(super) fn search(&self, name: &Path) -> impl Iterator<Item = PathBuf> {
        let is_program = |path: &PathBuf| {
            path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
        };
        let paths = self.folders().iter().map(move |folder| folder.join(name));
        paths.filter(is_program)
    }

    /// Where on PATH `name` is this very file.
    pub(super) fn place_of(&self, name: &str, file: &Stat) -> Option<PathBuf> {
        let mut paths = self.folders().iter().map(|folder| folder.join(name));
        paths.find(|path| is_same(path, file))
    }

    fn is_writable(&self, path: &Path) -> bool {
        use Mount::{Cache, Device, Private, Write};
        let mount = self.mounts.covering(path).map(|(_, mount)| mount);
        matches!(mount, Some(Write | Private | Device | Cache { .. }))
    }

    fn folders(&self) -> &[PathBuf] {
        self.folders.get_or_init(|| {
            let mut folders = Vec::new();
            let absolute =
                std::env::split_paths(&self.search_path).filter(|path| path.is_absolute());
            for folder in absolute.map(|folder| folder.canonicalize().unwrap_or(folder)) {
                if !folders.contains(&folder) {
                    folders.push(folder);
                }
            }
            folders
        })
    }

    fn named(&self, rules: &CommandRules) -> &HashMap<Identity, Vec<PathBuf>> {
        self.named.get_or_init(|| {
            let mut named = HashMap::<_, Vec<_>>::new();
            for name in rules.names() {
                for path in self.folders().iter().map(|folder| folder.join(name)) {
                    // A symbolic link among them may be one name of a program with many.
                    let is_own =
                        |real: PathBuf| real.ends_with(name) || is_variant(&name_of(&real), name);
                    if let Ok(file) = rustix::fs::stat(&path)
                        && path.canonicalize().is_ok_and(is_own)
                    {
                        named.entry(identity(&file)).or_default().push(path);
                    }
                }
            }
            named
        })
    }
}

fn identity(file: &Stat) -> Identity {
    (file.st_dev, file.st_ino)
}

fn is_same(path: &Path, file: &Stat) -> bool {
    rustix::fs::stat(path).is_ok_and(|found| identity(&found) == identity(file))
}

/// Whether `own` is `name` with a version, a flavour or a target around it.
fn is_variant(own: &str, name: &str) -> bool {
    own.len() > name.len()
        && own.match_indices(name).any(|(start, _)| {
            let (before, after) = (&own[..start], &own[start + name.len()..]);
            (before.is_empty() || before.ends_with('-')) && !after.starts_with(char::is_alphabetic)
        })
}

#[cfg(test)]
mod tests {
    use super::is_variant;

    #[test]
    fn a_variant_has_the_name_as_a_whole_word() {
        for (own, name, expected) in [
            ("python3.12", "python3", true),
            ("python3.12", "python", true),
            ("nc.openbsd", "nc", true),
            ("x86_64-linux-gnu-gcc-12", "gcc", true),
            ("sha256sum", "su", false),
            ("dash", "sh", false),
            ("su", "su", false),
        ] {
            assert_eq!(is_variant(own, name), expected, "{own}");
        }
    }
}
