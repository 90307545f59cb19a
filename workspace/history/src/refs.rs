//! What a run did to git's refs, which an undo leaves to git. They are read from the journal, so
//! no program runs in a repository that a sandbox has had.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::{Changes, Kind, Noise, Version};

pub(crate) const PACKED: &str = "packed-refs";
const STASHES: &str = "logs/refs/stash";
const KINDS: [&str; 2] = ["refs/heads", "refs/tags"];
/// Refs in a larger file are not looked at.
const MAX_BYTES: u64 = 64 << 20;

/// A value is a commit's id, or `ref: NAME`. `None` stands for a ref that is not there.
#[derive(Debug)]
pub enum RefChange {
    Moved {
        name: PathBuf,
        old: Option<String>,
        new: Option<String>,
    },
    /// Someone else has moved it since.
    Overtaken {
        name: PathBuf,
    },
    StashDropped {
        commit: String,
    },
}

/// `Err` if the version is no longer to be had.
fn text(version: Option<&Version>) -> Result<Option<String>, ()> {
    let read = |version: &Version| match version.size() <= MAX_BYTES {
        true => version.read().map_err(drop),
        false => Err(()),
    };
    let bytes = version.filter(|it| it.kind == Kind::File).map(read);
    Ok((bytes.transpose()?).map(|bytes| String::from_utf8_lossy(bytes.trim_ascii()).into()))
}

fn text_at(path: &Path) -> Option<String> {
    text(Version::at(path).ok()?.as_ref()).ok()?
}

fn packed(text: Option<&str>) -> BTreeMap<PathBuf, String> {
    let lines = text.unwrap_or_default().lines();
    (lines.filter_map(|line| line.split_once(' ')))
        .filter(|(_, name)| KINDS.iter().any(|kind| Path::new(name).starts_with(kind)))
        .map(|(commit, name)| (name.into(), commit.into()))
        .collect()
}

/// The git folder that `path` is a ref of, or a list of refs of.
fn git_folder(path: &Path) -> Option<&Path> {
    let loose = (path.ancestors().skip(1))
        .filter(|above| KINDS.iter().any(|kind| above.ends_with(kind)))
        .last();
    let folder = match loose {
        Some(kind) => kind.ancestors().nth(2),
        None => [PACKED, STASHES, "HEAD"]
            .into_iter()
            .find(|name| path.ends_with(name) && !path.iter().any(|part| part == "remotes"))
            .and_then(|name| path.ancestors().nth(name.split('/').count())),
    };
    folder.filter(|folder| !folder.ends_with("logs"))
}

impl Changes {
    /// Each with its git folder.
    pub fn ref_changes(&self) -> Vec<(&Path, RefChange)> {
        let mut touched: BTreeMap<&Path, BTreeSet<PathBuf>> = BTreeMap::new();
        for (path, _) in (self.paths.iter()).filter(|(_, it)| it.noise == Some(Noise::Git)) {
            if let Some(folder) = git_folder(path) {
                let name = path.strip_prefix(folder).unwrap_or(path);
                touched.entry(folder).or_default().insert(name.into());
            }
        }
        let changes = touched.into_iter().flat_map(|(folder, names)| {
            let changes = self.changes_in(folder, names).into_iter();
            changes.map(move |change| (folder, change))
        });
        changes.collect()
    }

    /// How many branches, tags and stashes have gone.
    pub fn dropped_refs(&self) -> usize {
        let is_drop = |(_, change): &(&Path, RefChange)| {
            matches!(
                change,
                RefChange::Moved { new: None, .. } | RefChange::StashDropped { .. }
            )
        };
        self.ref_changes().into_iter().filter(is_drop).count()
    }

    /// What a file held before the runs, and after.
    fn texts(&self, path: &Path) -> [Result<Option<String>, ()>; 2] {
        match self.paths.get(path).map(|timeline| &timeline.edits[..]) {
            Some(edits @ [first, ..]) => [
                text(first.before.as_ref()),
                text(edits.last().and_then(|last| last.after.as_ref())),
            ],
            _ => [Ok(text_at(path)), Ok(text_at(path))],
        }
    }

    fn changes_in(&self, folder: &Path, mut names: BTreeSet<PathBuf>) -> Vec<RefChange> {
        let now = packed(text_at(&folder.join(PACKED)).as_deref());
        let [was, became] = self.texts(&folder.join(PACKED)).map(|text| match text {
            Ok(text) => packed(text.as_deref()),
            Err(()) => now.clone(),
        });
        let differs = |name: &&PathBuf| was.get(*name) != became.get(*name);
        names.extend(was.keys().chain(became.keys()).filter(differs).cloned());
        names.remove(Path::new(PACKED));
        let mut changes = Vec::new();
        if names.remove(Path::new(STASHES)) {
            let [old, _] = self.texts(&folder.join(STASHES));
            let (old, now) = (old.ok().flatten(), text_at(&folder.join(STASHES)));
            let commits = |log: Option<String>| -> Vec<String> {
                let log = log.unwrap_or_default();
                let commits = log.lines().filter_map(|line| line.split(' ').nth(1));
                commits.map(Into::into).collect()
            };
            let left = commits(now);
            let dropped = commits(old).into_iter().filter(|it| !left.contains(it));
            changes.extend(dropped.map(|commit| RefChange::StashDropped { commit }));
        }
        changes.extend(names.into_iter().filter_map(|name| {
            let [old, new] = self.texts(&folder.join(&name));
            let old = old.ok()?.or_else(|| was.get(&name).cloned());
            let present = text_at(&folder.join(&name)).or_else(|| now.get(&name).cloned());
            let new = new.map(|new| new.or_else(|| became.get(&name).cloned()));
            match new {
                _ if old == present => None,
                Ok(new) if new == old => None,
                Ok(new) if new == present => Some(RefChange::Moved { name, old, new }),
                _ => Some(RefChange::Overtaken { name }),
            }
        }));
        changes
    }
}
