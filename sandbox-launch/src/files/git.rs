//! Finds the workspace's git folders, and the files in them that decide what git runs.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::builder::Builder;
use super::nested;
use super::resolve::read_small_file;
use crate::Mount;

/// How many folders are looked at for submodules.
const MAX_MODULE_FOLDERS: usize = 1000;
const MAX_HOOKS: usize = 200;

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

    pub(super) fn protect(&self, builder: &mut Builder) {
        if self.entry.is_file() {
            protect(builder, &self.entry);
        }
        let main = self
            .shared
            .as_ref()
            .or(self.named.as_ref())
            .unwrap_or(&self.entry);
        if main.is_file() {
            return;
        }
        protect_git_folder(builder, main, builder.around.workspace);
        for worktree in subfolders(&main.join("worktrees")) {
            protect(builder, &worktree.join("commondir"));
            protect(builder, &worktree.join("config.worktree"));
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
        let mut pending = modules_in(builder, &main.join("modules"));
        if let Some(own) = self.named.as_ref().filter(|own| *own != main) {
            pending.extend(modules_in(builder, &own.join("modules")));
        }
        for _ in 0..MAX_MODULE_FOLDERS {
            let Some(folder) = pending.pop() else { break };
            if !folder.join("HEAD").exists() {
                pending.extend(modules_in(builder, &folder));
                continue;
            }
            let checkout = checkout_of(&folder).unwrap_or_else(|| folder.clone());
            if checkout.join(".git").is_file() {
                protect(builder, &checkout.join(".git"));
            }
            protect_git_folder(builder, &folder, &checkout);
            pending.extend(modules_in(builder, &folder.join("modules")));
        }
    }
}

/// Guards the submodules that the indexes list, wherever their git folders are.
pub(super) fn protect_gitlinks(builder: &mut Builder) {
    let mut pending = nested::tops(builder.around.workspace);
    while let Some((checkout, folder)) = pending.pop() {
        for gitlink in builder.layout.repositories.read_index(&folder) {
            let inner = builder.resolve(&checkout.join(gitlink)).real;
            let known = &mut builder.layout.repositories;
            let is_new =
                known.checkouts.len() < MAX_MODULE_FOLDERS && !known.checkouts.contains_key(&inner);
            let Some(folder) = git_folder_of(&inner).filter(|_| is_new) else {
                continue;
            };
            known.checkouts.insert(inner.clone(), folder.clone());
            let is_guarded = known.folders.contains(&folder);
            if inner.join(".git") != folder {
                protect(builder, &inner.join(".git"));
            }
            if !is_guarded && builder.layout.mounts.writes_through(&folder) {
                protect_git_folder(builder, &folder, &inner);
                let mut modules = modules_in(builder, &folder.join("modules"));
                modules.retain(|module| module.join("HEAD").exists());
                for module in modules {
                    let checkout = checkout_of(&module).unwrap_or_else(|| module.clone());
                    protect_git_folder(builder, &module, &checkout);
                }
            }
            pending.push((inner, folder));
        }
    }
}

/// Where the `.git` in `checkout` leads.
pub(super) fn git_folder_of(checkout: &Path) -> Option<PathBuf> {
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
pub(super) fn common_folder(folder: &Path) -> PathBuf {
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

/// The folders in one that holds submodules' git folders. Its links are noted as the host's own.
fn modules_in(builder: &mut Builder, folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let paths = entries.take(MAX_MODULE_FOLDERS).map(|entry| entry.path());
    let mut folders = Vec::new();
    for path in paths.chain([folder.to_owned()]) {
        match path.read_link() {
            Ok(target) => _ = builder.layout.repositories.links.insert(path, target),
            Err(_) if path != folder && path.is_dir() => folders.push(path),
            Err(_) => {}
        }
    }
    folders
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

pub(super) fn checkout_of(git_folder: &Path) -> Option<PathBuf> {
    let config = read_small_file(&git_folder.join("config"))?;
    fs::canonicalize(git_folder.join(values(&config, "core", "worktree").pop()?)).ok()
}

fn protect_git_folder(builder: &mut Builder, folder: &Path, checkout: &Path) {
    let real = builder.resolve(folder).real;
    builder.layout.repositories.folders.insert(real);
    for name in ["commondir", "config.worktree"] {
        protect(builder, &folder.join(name));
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
        protect(builder, &included);
    }
    let users = home.iter().flat_map(|home| {
        [".gitconfig", ".config/git/config"].map(|name| read_small_file(&home.join(name)))
    });
    let elsewhere = users
        .chain([content.clone()])
        .flatten()
        .flat_map(|config| paths(&config, "core", "hookspath", checkout));
    for hooks in elsewhere.chain([folder.join("hooks")]).collect::<Vec<_>>() {
        protect_hooks(builder, &hooks);
    }
    if builder.is_exposed(&config) {
        return;
    }
    let is_writable = builder.layout.mounts.writes_through(&config.real);
    builder.protect(&config);
    if let Some(content) = content.filter(|_| is_writable && config.links.is_empty()) {
        builder.layout.mounts.set(&config.real, Mount::Draft);
        builder.layout.git_configs.push((config.real, content));
    }
}

/// A hook is often a link to a script in the checkout.
fn protect_hooks(builder: &mut Builder, folder: &Path) {
    protect(builder, folder);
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
            protect(builder, &hook.path());
        }
    }
}

fn protect(builder: &mut Builder, path: &Path) {
    let path = builder.resolve(path);
    if !builder.is_exposed(&path) {
        builder.protect(&path);
    }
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
