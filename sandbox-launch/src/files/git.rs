//! Finds the workspace's git folders, and the files in them that decide what git runs.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::builder::Builder;
use super::git_index;
use super::resolve::read_small_file;

/// How many folders are looked at for submodules.
const MAX_MODULE_FOLDERS: usize = 1000;
const MAX_HOOKS: usize = 200;

/// A working tree and its repository.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checkout {
    pub top: PathBuf,
    pub git_folder: PathBuf,
    /// Where the commits and branches are: elsewhere, for a linked worktree.
    pub common_folder: PathBuf,
}

impl Checkout {
    pub(super) fn around(workspace: &Path) -> Self {
        let found = (workspace.ancestors()).find_map(|top| Some((top, git_folder_of(top)?)));
        let (top, git_folder) = found.unwrap_or((workspace, workspace.join(".git")));
        Self {
            top: top.into(),
            common_folder: common_folder(&git_folder),
            git_folder,
        }
    }
}

pub(super) struct Repository {
    /// `.git`, be it a folder, a file or nothing yet.
    entry: PathBuf,
    /// The git folder that a `.git` file names.
    named: Option<PathBuf>,
    /// For a linked worktree or a submodule, the git folder that lies elsewhere.
    shared: Option<PathBuf>,
}

impl Repository {
    pub(super) fn find(workspace: &Path) -> Self {
        let entry = workspace.join(".git");
        let named = read_small_file(&entry)
            .and_then(|text| follow(workspace, text.strip_prefix(b"gitdir:")?));
        let shared = named
            .as_ref()
            .and_then(|named| shared_folder(workspace, &entry, named));
        Self {
            entry,
            named,
            shared,
        }
    }

    pub(super) fn shared_folder(&self) -> Option<&Path> {
        self.shared.as_deref()
    }

    pub(super) fn guard(&self, builder: &mut Builder) {
        if self.entry.is_file() {
            guard(builder, &self.entry);
        }
        let main = self
            .shared
            .as_ref()
            .or(self.named.as_ref())
            .unwrap_or(&self.entry);
        if main.is_file() {
            return;
        }
        guard_git_folder(builder, main, builder.around.workspace);
        for worktree in subfolders(&main.join("worktrees")) {
            guard(builder, &worktree.join("commondir"));
            guard(builder, &worktree.join("config.worktree"));
            // A checkout that is out of sight looks deleted, and `git worktree prune` would drop it.
            let checkout =
                read_small_file(&worktree.join("gitdir")).and_then(|text| follow(&worktree, &text));
            let mounts = &mut builder.layout.mounts;
            if checkout.is_some_and(|entry| {
                !entry
                    .parent()
                    .is_some_and(|folder| mounts.writes_through(folder))
            }) {
                for name in ["gitdir", "HEAD", "index"] {
                    mounts.pin(worktree.join(name));
                }
            }
        }
        // A submodule's name may have slashes in it, and it may have submodules of its own.
        let mut pending = subfolders(&main.join("modules"));
        if let Some(own) = self.named.as_ref().filter(|own| *own != main) {
            pending.extend(subfolders(&own.join("modules")));
        }
        for _ in 0..MAX_MODULE_FOLDERS {
            let Some(folder) = pending.pop() else { break };
            if !folder.join("HEAD").exists() {
                pending.extend(subfolders(&folder));
                continue;
            }
            let checkout = checkout_of(&folder).unwrap_or_else(|| folder.clone());
            if checkout.join(".git").is_file() {
                guard(builder, &checkout.join(".git"));
            }
            guard_git_folder(builder, &folder, &checkout);
            pending.extend(subfolders(&folder.join("modules")));
        }
    }
}

/// Guards the submodules that the indexes list, wherever their git folders are.
pub(super) fn guard_gitlinks(builder: &mut Builder) {
    let Checkout {
        top, git_folder, ..
    } = builder.layout.checkout.clone();
    let (mut pending, mut seen) = (vec![(top, git_folder)], BTreeSet::new());
    while let Some((checkout, folder)) = pending.pop() {
        for gitlink in git_index::gitlinks(&folder, &common_folder(&folder)).unwrap_or_default() {
            let inner = builder.resolve(&checkout.join(gitlink)).real;
            let is_new = seen.len() < MAX_MODULE_FOLDERS && seen.insert(inner.clone());
            let Some(folder) = git_folder_of(&inner).filter(|_| is_new) else {
                continue;
            };
            let is_guarded = builder.layout.git_folders.contains(&folder);
            if inner.join(".git") != folder {
                guard(builder, &inner.join(".git"));
            }
            if !is_guarded && builder.layout.mounts.writes_through(&folder) {
                guard_git_folder(builder, &folder, &inner);
                let mut modules = subfolders(&folder.join("modules"));
                modules.retain(|module| module.join("HEAD").exists());
                for module in modules {
                    let checkout = checkout_of(&module).unwrap_or_else(|| module.clone());
                    guard_git_folder(builder, &module, &checkout);
                }
            }
            pending.push((inner, folder));
        }
    }
}

/// Where the `.git` in `checkout` leads.
fn git_folder_of(checkout: &Path) -> Option<PathBuf> {
    let entry = checkout.join(".git");
    if entry.metadata().ok()?.is_dir() {
        return fs::canonicalize(entry).ok();
    }
    follow_exactly(
        checkout,
        read_small_file(&entry)?.strip_prefix(b"gitdir: ")?,
    )
}

/// Where a git folder has its settings and hooks: elsewhere, for a linked worktree. If that cannot
/// be told, the answer is a path that no rule trusts.
fn common_folder(folder: &Path) -> PathBuf {
    let file = folder.join("commondir");
    match file.symlink_metadata() {
        Ok(_) => (read_small_file(&file).and_then(|text| follow_exactly(folder, &text)))
            .unwrap_or_default(),
        Err(_) => folder.to_owned(),
    }
}

/// Git drops only the line's end, so `a` and `a ` are two folders.
fn follow_exactly(from: &Path, mut text: &[u8]) -> Option<PathBuf> {
    while let [rest @ .., b'\n' | b'\r'] = text {
        text = rest;
    }
    fs::canonicalize(from.join(OsStr::from_bytes(text))).ok()
}

/// A `.git` file is the repository's own word, so it counts only if the folder that it names points
/// back at this workspace.
fn shared_folder(workspace: &Path, entry: &Path, own: &Path) -> Option<PathBuf> {
    let shared = match read_small_file(&own.join("gitdir")) {
        Some(back) if follow(own, &back)? == entry && own.parent()?.ends_with("worktrees") => {
            own.parent()?.parent()?
        }
        _ if checkout_of(own)? == workspace => own,
        _ => return None,
    };
    // The way back proves nothing if the workspace holds it, unless all of the folder is there.
    let is_forged =
        own.starts_with(workspace) && (shared == workspace || !shared.starts_with(workspace));
    (!is_forged && shared.join("HEAD").is_file()).then(|| shared.to_owned())
}

fn follow(from: &Path, text: &[u8]) -> Option<PathBuf> {
    fs::canonicalize(from.join(OsStr::from_bytes(text.trim_ascii()))).ok()
}

fn checkout_of(git_folder: &Path) -> Option<PathBuf> {
    let config = read_small_file(&git_folder.join("config"))?;
    fs::canonicalize(git_folder.join(values(&config, "core", "worktree").pop()?)).ok()
}

fn guard_git_folder(builder: &mut Builder, folder: &Path, checkout: &Path) {
    let real = builder.resolve(folder).real;
    builder.layout.git_folders.insert(real);
    for name in ["commondir", "config.worktree"] {
        guard(builder, &folder.join(name));
    }
    let config = builder.resolve(&folder.join("config"));
    let content = read_small_file(&config.real);
    let home = builder.around.home;
    let paths = |config: &[u8], section, key, from: &Path| -> Vec<PathBuf> {
        let path = |value: String| match (value.strip_prefix("~/"), home) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => from.join(value),
        };
        values(config, section, key).into_iter().map(path).collect()
    };
    for included in paths(
        content.as_deref().unwrap_or_default(),
        "include",
        "path",
        folder,
    ) {
        guard(builder, &included);
    }
    let users = home.iter().flat_map(|home| {
        [".gitconfig", ".config/git/config"].map(|name| read_small_file(&home.join(name)))
    });
    let elsewhere = users
        .chain([content.clone()])
        .flatten()
        .flat_map(|config| paths(&config, "core", "hookspath", checkout));
    for hooks in elsewhere.chain([folder.join("hooks")]).collect::<Vec<_>>() {
        guard_hooks(builder, &hooks);
    }
    builder.guard(&config);
}

/// A hook is often a link to a script in the checkout.
fn guard_hooks(builder: &mut Builder, folder: &Path) {
    guard(builder, folder);
    if builder.is_exposed(&builder.resolve(folder)) {
        return;
    }
    for hook in fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .take(MAX_HOOKS)
    {
        if hook.file_type().is_ok_and(|kind| kind.is_symlink()) {
            guard(builder, &hook.path());
        }
    }
}

fn guard(builder: &mut Builder, path: &Path) {
    builder.guard(&builder.resolve(path));
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders
        .take(MAX_MODULE_FOLDERS)
        .map(|entry| entry.path())
        .collect()
}

/// The values of `key` in sections whose name starts with `section`, laid out as git writes them.
/// Starting git for this would take longer than the whole launch.
fn values(config: &[u8], section: &str, key: &str) -> Vec<String> {
    let mut is_inside = false;
    let mut found = Vec::new();
    for line in String::from_utf8_lossy(config).lines() {
        let mut line = line.trim_start_matches('\u{feff}').trim();
        if let Some((header, rest)) = line
            .strip_prefix('[')
            .and_then(|line| line.rsplit_once(']'))
        {
            is_inside = header.to_ascii_lowercase().starts_with(section);
            line = rest;
        }
        let Some((name, value)) = line.split_once('=').filter(|_| is_inside) else {
            continue;
        };
        let value = match value.trim().strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => value.split(['#', ';']).next().map(str::trim),
        };
        if name.trim().eq_ignore_ascii_case(key) {
            found.extend(value.filter(|value| !value.is_empty()).map(str::to_owned));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_found_as_people_write_them() {
        let config = b"[core]\r\n\thooksPath = tools/hooks ; ours\r\n[alias]\npath = no\n\
            [includeIf \"onbranch:x\"]\n path=\"../a #1\"\n[Include] path = b\n";
        assert_eq!(values(config, "core", "hookspath"), ["tools/hooks"]);
        assert_eq!(values(config, "include", "path"), ["../a #1", "b"]);
    }
}
