//! What of a guarded file's new content the host may have.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use egressd_file_policy::{GuardedPaths, Role};
use egressd_sandbox_launch::Mounts;
use egressd_sandbox_launch::files::{read_small_file, real_path};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Blob;
use super::commits::Commits;
use super::git_config::{Config, Context};

/// A larger git configuration or `.claude.json` is not looked into.
const MAX_PARSED_BYTES: [usize; 2] = [256 << 10, 64 << 20];
/// In `.claude.json`, these start programs, or let Claude Code start them unasked.
const CLAUDE_PROGRAM_KEYS: &[&str] = &[
    "mcpServers",
    "enabledMcpjsonServers",
    "enableAllProjectMcpServers",
    "allowedTools",
    "apiKeyHelper",
    "env",
    "hooks",
    "statusLine",
];

pub(crate) struct Judge {
    pub(crate) commits: Commits,
    workspace: PathBuf,
    /// Fingerprints of the versions that the host has been seen to have.
    seen: Option<HashSet<String>>,
    /// Lists those of the workspace's files for later runs, since a branch may come back.
    seen_list: PathBuf,
    /// Whether each git configuration was the sandbox's to begin with.
    is_new: std::collections::HashMap<PathBuf, bool>,
}

fn fingerprint(path: &Path, blob: &Blob, is_executable: bool) -> String {
    let kind = [0, u8::from(blob.mode.is_none()), u8::from(is_executable)];
    let hash = Sha256::new()
        .chain_update(path.as_os_str().as_bytes())
        .chain_update(kind);
    hex::encode(hash.chain_update(&blob.bytes).finalize())
}

pub(crate) fn git_config(blob: Option<&Blob>) -> Option<Config<'_>> {
    let is_readable = |blob: &Blob| blob.mode.is_some() && blob.bytes.len() <= MAX_PARSED_BYTES[0];
    blob.map_or(Some(Config::default()), |blob| {
        is_readable(blob).then(|| Config::parse(&blob.bytes))?
    })
}

impl Judge {
    pub(crate) fn new(commits: Commits, workspace: &Path, seen_list: PathBuf) -> Self {
        Self {
            commits,
            workspace: workspace.into(),
            seen: None,
            seen_list,
            is_new: Default::default(),
        }
    }

    fn seen(&mut self) -> &mut HashSet<String> {
        let list = &self.seen_list;
        self.seen.get_or_insert_with(|| {
            fs::read_to_string(list)
                .unwrap_or_default()
                .lines()
                .map(Into::into)
                .collect()
        })
    }

    /// Notes what the host has at `path`.
    pub(crate) fn note(&mut self, path: &Path, role: Role, found: Option<&Blob>) {
        self.is_new.entry(path.into()).or_insert(found.is_none());
        let Some(print) = found.map(|blob| fingerprint(path, blob, blob.is_executable())) else {
            return;
        };
        if self.seen().insert(print.clone())
            && role == Role::Plain
            && path.starts_with(&self.workspace)
        {
            let _ = self.seen_list.parent().map(fs::create_dir_all);
            let list = File::options()
                .append(true)
                .create(true)
                .open(&self.seen_list);
            let _ = list.and_then(|mut list| list.write_all(format!("{print}\n").as_bytes()));
        }
    }

    /// All of `blob`, or the host's `base` with some of its settings, or nothing.
    pub(crate) fn good_part(
        &mut self,
        (path, role): (&Path, Role),
        base: Option<&Blob>,
        blob: &Blob,
        (paths, mounts): (&GuardedPaths, &Mounts),
    ) -> Option<Blob> {
        // Any user of the host could then put code there.
        if blob.mode.is_some_and(|mode| mode & 0o002 != 0)
            && blob.mode != base.and_then(|base| base.mode)
        {
            return None;
        }
        let was_seen = [blob.is_executable(), true]
            .into_iter()
            .any(|bit| self.seen().contains(&fingerprint(path, blob, bit)));
        let is_good = was_seen
            || match role {
                Role::Plain => self.commits.has(path, blob, mounts),
                _ if blob.mode.is_none() => false,
                Role::InGitFolder => false,
                Role::GitConfig | Role::CommonDir
                    if is_a_ref(&blob.bytes)
                        && base.is_none_or(|base| is_a_ref(&base.bytes))
                        && path.iter().any(|name| name == "refs") =>
                {
                    true
                }
                Role::GitConfig => return self.good_settings(path, base, blob),
                Role::GitFile => names_a_guarded_folder(path, &blob.bytes, paths),
                Role::CommonDir => {
                    blob.bytes == b"../..\n"
                        && path
                            .ancestors()
                            .nth(2)
                            .is_some_and(|above| above.ends_with("worktrees"))
                }
                Role::ClaudeState => programs(Some(blob))
                    .zip(programs(base))
                    .is_some_and(|(new, old)| new.is_subset(&old)),
            };
        is_good.then(|| blob.clone())
    }

    fn good_settings(&self, path: &Path, base: Option<&Blob>, blob: &Blob) -> Option<Blob> {
        let (old, new) = (git_config(base)?, git_config(Some(blob))?);
        let folder = path.parent()?;
        let may_work_in = |value: &str| {
            let checkout = real_path(&folder.join(value));
            let is_in_git = checkout.iter().any(|name| name == ".git");
            folder.iter().any(|name| name == "modules")
                && !value.contains(['"', '\\', '#', ';'])
                && checkout.starts_with(&self.workspace)
                && checkout != self.workspace
                && !is_in_git
        };
        let context = Context {
            // A worktree's own settings are laid over those of a repository that is not new.
            is_new: self.is_new.get(path) == Some(&true) && path.ends_with("config"),
            may_work_in: &may_work_in,
        };
        let (harmless, others): (BTreeSet<_>, _) = (new.changes_from(&old).into_iter())
            .partition(|key| new.is_harmless(key, &old, &context));
        if others.is_empty() && new.has_order_of(&old, &harmless) {
            return Some(blob.clone());
        }
        (!harmless.is_empty()).then(|| Blob {
            mode: base.unwrap_or(blob).mode,
            bytes: old.with(&harmless, &new),
        })
    }
}

/// A submodule's branch may be called `config`. As a configuration, git cannot read that file.
fn is_a_ref(bytes: &[u8]) -> bool {
    let starts_with_an_id = |line: &[u8]| {
        line.iter()
            .take_while(|byte| byte.is_ascii_hexdigit())
            .count()
            >= 40
    };
    !bytes.is_empty()
        && bytes
            .split_inclusive(|&byte| byte == b'\n')
            .all(starts_with_an_id)
}

/// Whether the `.git` file at `path` leads to a submodule's or a worktree's git folder whose files
/// are guarded, wherever the file is moved, and whose settings run nothing of this checkout's.
fn names_a_guarded_folder(path: &Path, text: &[u8], paths: &GuardedPaths) -> bool {
    let named = text
        .strip_prefix(b"gitdir: ")
        .and_then(|text| text.strip_suffix(b"\n"));
    let Some(named) = named
        .filter(|text| !text.iter().any(u8::is_ascii_control))
        .map(|text| Path::new(OsStr::from_bytes(text)))
    else {
        return false;
    };
    let steps: PathBuf = named
        .components()
        .skip_while(|step| *step == Component::ParentDir)
        .collect();
    let is_guarded = |folder: &Path| {
        paths.role(&folder.join("config"), false) == Some(Role::GitConfig)
            && folder
                .iter()
                .any(|name| name == "modules" || name == "worktrees")
    };
    let folder = real_path(&path.with_file_name(named));
    let shared = folder
        .parent()
        .filter(|above| above.ends_with("worktrees"))
        .and_then(Path::parent);
    let is_independent = |folder: &Path| match read_small_file(&folder.join("config")) {
        Some(text) => Config::parse(&text).is_some_and(|config| !config.depends_on_its_checkout()),
        None => true,
    };
    !steps.components().any(|step| step == Component::ParentDir)
        && is_guarded(&steps)
        && is_guarded(&folder)
        && shared.into_iter().chain([&*folder]).all(is_independent)
}

/// Each setting in a `.claude.json` that could start a program, with where it stands.
fn programs(blob: Option<&Blob>) -> Option<BTreeSet<String>> {
    let Some(blob) = blob else {
        return Some(BTreeSet::new());
    };
    let top: Value = serde_json::from_slice(
        blob.bytes
            .get(..)
            .filter(|bytes| bytes.len() <= MAX_PARSED_BYTES[1])?,
    )
    .ok()?;
    let projects = top
        .get("projects")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    let mut found = BTreeSet::new();
    for (place, settings) in projects
        .map(|(name, value)| (name.as_str(), value))
        .chain([("", &top)])
    {
        for (key, value) in CLAUDE_PROGRAM_KEYS
            .iter()
            .filter_map(|&key| Some((key, settings.get(key)?)))
        {
            let text = value.to_string();
            found.extend(
                (!["{}", "[]", "false", "null"].contains(&text.as_str()))
                    .then(|| format!("{place:?} {key} {text}")),
            );
        }
    }
    top.is_object().then_some(found)
}
