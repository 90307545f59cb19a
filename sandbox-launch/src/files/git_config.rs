//! Which of a command's git settings the host may have. The command edits a copy of `.git/config`,
//! so that `git push -u` works; afterwards the settings that run nothing and send nothing anywhere
//! new are carried back. Git itself reads and writes the files, so that both see the same in them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::MemfdFlags;

use crate::Mounts;

/// Each costs a run of git.
const MAX_CARRIED: usize = 200;

const CARRIED: &[&str] = &[
    "branch.*.merge",
    "branch.*.rebase",
    "branch.*.description",
    "user.name",
    "user.email",
    "pull.rebase",
    "pull.ff",
    "push.default",
    "push.autosetupremote",
    "core.autocrlf",
    "core.filemode",
    "lfs.repositoryformatversion",
    "submodule.*.active",
];
/// Carried only when they name a remote that the host already has.
const NAME_A_REMOTE: &[&str] = &["branch.*.remote", "branch.*.pushremote"];
/// What `git init` and `git clone` write besides.
const OF_A_NEW_REPOSITORY: &[&str] = &[
    "core.repositoryformatversion",
    "core.bare",
    "core.logallrefupdates",
    "core.ignorecase",
    "core.symlinks",
    "extensions.objectformat",
    "extensions.refstorage",
    "remote.*.fetch",
    "remote.*.tagopt",
    "commit.gpgsign",
    "submodule.active",
];

type Settings = BTreeMap<String, Vec<String>>;

pub(super) struct Git<'m>(&'m Mounts);

impl<'m> Git<'m> {
    pub(super) fn new(mounts: &'m Mounts) -> Self {
        Self(mounts)
    }

    /// Applies to the file at `path` the harmless differences between two versions of it, and
    /// returns the names of the others.
    pub(super) fn carry_back(
        &self,
        path: &Path,
        before: &[u8],
        after: &[u8],
    ) -> io::Result<Vec<String>> {
        let (before, after) = (self.parse(before)?, self.parse(after)?);
        let is_known_remote =
            |name: &String| name == "." || before.contains_key(&format!("remote.{name}.url"));
        let keys: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let mut dropped = Vec::new();
        for (index, key) in keys
            .into_iter()
            .filter(|&key| before.get(key) != after.get(key))
            .enumerate()
        {
            let values = after.get(key).map(Vec::as_slice).unwrap_or_default();
            let is_harmless = is_among(key, CARRIED)
                || (is_among(key, NAME_A_REMOTE) && values.iter().all(is_known_remote))
                // What `git submodule init` writes.
                || (is_among(key, &["submodule.*.url"])
                    && !before.contains_key(key)
                    && values.iter().all(is_plain_address));
            if !(is_harmless && index < MAX_CARRIED && self.write(path, key, values)?) {
                dropped.push(key.clone());
            }
        }
        Ok(dropped)
    }

    /// Whether the configuration of a repository that the command made runs nothing.
    /// `may_work_in` judges the value of `core.worktree`.
    pub(super) fn is_inert(&self, config: &[u8], may_work_in: &dyn Fn(&str) -> bool) -> bool {
        self.parse(config).is_ok_and(|settings| {
            (settings.iter()).all(|(key, values)| runs_nothing(key, values, may_work_in))
        })
    }

    /// Writes to `path` those settings of `config` that run nothing, so that the repository works on.
    pub(super) fn write_inert(
        &self,
        path: &Path,
        config: &[u8],
        may_work_in: &dyn Fn(&str) -> bool,
    ) {
        let settings = self.parse(config).unwrap_or_default();
        let inert =
            (settings.iter()).filter(|(key, values)| runs_nothing(key, values, may_work_in));
        for (key, values) in inert.take(MAX_CARRIED) {
            let _ = self.write(path, key, values);
        }
    }

    fn parse(&self, config: &[u8]) -> io::Result<Settings> {
        let mut input = File::from(rustix::fs::memfd_create("config", MemfdFlags::CLOEXEC)?);
        input.write_all(config)?;
        input.rewind()?;
        let output = self
            .config(Path::new("-"))?
            .args(["--no-includes", "--null", "--list"])
            .stdin(input)
            .output()?;
        if !output.status.success() {
            return Err(io::Error::other("git cannot read the file"));
        }
        let mut settings = Settings::new();
        for entry in String::from_utf8_lossy(&output.stdout).split_terminator('\0') {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            settings.entry(key.into()).or_default().push(value.into());
        }
        Ok(settings)
    }

    fn write(&self, path: &Path, key: &str, values: &[String]) -> io::Result<bool> {
        let mut git = self.config(path)?;
        match values {
            [] => git.args(["--unset-all", "--", key]),
            [value] => git.args(["--replace-all", "--", key, value]),
            _ => return Ok(false),
        };
        Ok(git.output().is_ok_and(|output| output.status.success()))
    }

    fn config(&self, file: &Path) -> io::Result<Command> {
        let mut git = Command::new(
            self.program()
                .ok_or_else(|| io::Error::other("git was not found"))?,
        );
        git.arg("config")
            .arg("--file")
            .arg(file)
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::null());
        Ok(git)
    }

    /// PATH often has a folder of the workspace in it, where the command may have left a `git`.
    fn program(&self) -> Option<PathBuf> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let system = ["/usr/bin", "/usr/local/bin"].map(PathBuf::from);
        let mut folders = system
            .into_iter()
            .chain(std::env::split_paths(&path))
            .filter(|folder| folder.is_absolute());
        folders.find_map(|folder| {
            let git = super::resolve::resolve(&folder.join("git"), &[]);
            let is_trusted = !git
                .links
                .iter()
                .chain([&git.real])
                .any(|path| self.0.writes_through(path));
            (is_trusted && git.real.is_file()).then_some(git.real)
        })
    }
}

fn runs_nothing(key: &str, values: &[String], may_work_in: &dyn Fn(&str) -> bool) -> bool {
    let is_address =
        is_among(key, NAME_A_REMOTE) || is_among(key, &["remote.*.url", "submodule.*.url"]);
    is_among(key, CARRIED)
        || is_among(key, OF_A_NEW_REPOSITORY)
        || (is_address && values.iter().all(is_plain_address))
        || (key == "core.worktree" && values.iter().all(|value| may_work_in(value)))
}

/// `helper::address` makes git run a program.
fn is_plain_address(value: impl AsRef<str>) -> bool {
    let value = value.as_ref();
    !value.contains("::") && !value.starts_with('-')
}

/// In `patterns`, `*` is the name of a branch or a remote.
fn is_among(key: &str, patterns: &[&str]) -> bool {
    patterns
        .iter()
        .any(|pattern| match pattern.split_once('*') {
            Some((section, name)) => key
                .strip_prefix(section)
                .is_some_and(|rest| rest.ends_with(name)),
            None => key == *pattern,
        })
}
