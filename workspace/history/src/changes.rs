//! Reads journals back, as what happened to each path.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::format::{FILES, JOURNAL, Key, PACK, SIZE, State};
use crate::run::{self, Run, file_name};
use crate::stat::{Stat, micros};
use crate::version::{Content, Version, are_alike, are_equal};
use crate::{Kind, Noise};

/// A run shows that it is alive more often than this, while it has a file open.
const LAST_WRITE_MICROS: i64 = 400_000;

/// One change to one path.
#[derive(Clone, Debug)]
pub struct Edit {
    /// In microseconds since the Unix epoch.
    pub time: i64,
    pub before: Option<Version>,
    pub after: Option<Version>,
    noise: Option<Noise>,
    /// Its run was killed, or is at work, so it may not have been carried out.
    pub(crate) is_in_doubt: bool,
    /// Until when its run could write.
    alive_until: i64,
}

/// The changes to one path, the oldest first.
#[derive(Default)]
pub struct Timeline {
    pub(crate) edits: Vec<Edit>,
    /// Why none of them is shown unless it is asked for.
    pub noise: Option<Noise>,
}

impl Timeline {
    /// Whether all of it is git's work in its own folder, be that a new one.
    pub fn is_gits_own(&self) -> bool {
        self.edits.iter().all(|edit| edit.noise == Some(Noise::Git))
    }

    /// The net changes. A new one begins wherever someone else changed the file in between.
    pub fn net(&self) -> Vec<Edit> {
        let mut net: Vec<Edit> = Vec::new();
        for edit in &self.edits {
            match net.last_mut() {
                Some(last)
                    if are_equal(last.after.as_ref(), edit.before.as_ref())
                        || is_same(last, edit) =>
                {
                    (last.after, last.time) = (edit.after.clone(), edit.time);
                }
                _ => net.push(edit.clone()),
            }
        }
        net.retain(|edit| !are_equal(edit.before.as_ref(), edit.after.as_ref()));
        net
    }
}

/// A new file's mode is only foreseen: a default access list can give it another.
fn is_same(earlier: &Edit, later: &Edit) -> bool {
    earlier.before.is_none() && are_alike(earlier.after.as_ref(), later.before.as_ref())
}

/// Of files, links and FIFOs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// New ones too.
    pub changed: u64,
    pub deleted: u64,
}

/// What some runs did, by absolute path.
#[derive(Default)]
pub struct Changes {
    pub paths: BTreeMap<PathBuf, Timeline>,
    /// Records that could not be read.
    pub damaged: usize,
}

impl Changes {
    pub fn read(runs: &[impl Borrow<Run>]) -> io::Result<Self> {
        Self::read_since(runs, i64::MIN, &[])
    }

    /// Only the changes from `since` on, in microseconds since the Unix epoch. A file that was only
    /// moved has no copy, but one of the `later` runs may have kept it.
    pub fn read_since(
        runs: &[impl Borrow<Run>],
        since: i64,
        later: &[Arc<Run>],
    ) -> io::Result<Self> {
        let (mut changes, mut by_key) = (Self::default(), HashMap::new());
        for (index, run) in runs.iter().enumerate() {
            changes.add(index, run.borrow(), &mut by_key)?;
        }
        changes.find_contents(by_key);
        for run in later {
            let mut edits = changes.paths.values().flat_map(|timeline| &timeline.edits);
            if !edits.any(|edit| edit.before.as_ref().is_some_and(|it| !it.is_kept())) {
                break;
            }
            let mut by_key = HashMap::new();
            Self::default().add(0, run, &mut by_key)?;
            changes.find_contents(by_key);
        }
        changes.paths.retain(|_, timeline| {
            timeline.edits.retain(|edit| edit.time >= since);
            let is_noise = timeline.edits.iter().all(|edit| edit.noise.is_some());
            timeline.noise = timeline
                .edits
                .first()
                .and_then(|edit| edit.noise)
                .filter(|_| is_noise);
            !timeline.edits.is_empty()
        });
        changes.promote_repositories();
        Ok(changes)
    }

    fn add(
        &mut self,
        index: usize,
        run: &Run,
        by_key: &mut HashMap<Key, Content>,
    ) -> io::Result<()> {
        let (folder, journal) = (run.folder(), run::read(run.folder())?);
        self.damaged += journal.damaged;
        let (mut keys, mut contents) = (HashMap::new(), HashMap::new());
        for stamp in &journal.stamps {
            // A file that was packed while it was open may have grown since.
            if keys
                .insert(stamp.stamp, stamp.key)
                .is_some_and(|old| old.1 != stamp.key.1)
            {
                contents.remove(&stamp.stamp);
            }
            contents.extend(
                stamp
                    .packed
                    .map(|start| (stamp.stamp, Content::Packed(folder.join(PACK), start))),
            );
        }
        for entry in journal
            .entries
            .iter()
            .filter(|entry| entry.kind == Kind::File)
        {
            let kept = folder.join(FILES).join(file_name(entry.number));
            contents.insert(entry.version, Content::Kept(kept));
            keys.entry(entry.version)
                .or_insert(Key(0, entry.size, entry.modified));
        }
        let mut version = |state: State| {
            let stamped = keys.get(&state.version).copied();
            let key = stamped.filter(|key| key.0 != 0).or(state.key).or(stamped);
            let content = match state.kind {
                Kind::Link => Content::Target(state.target),
                _ => contents
                    .get(&state.version)
                    .cloned()
                    .unwrap_or(Content::Missing),
            };
            by_key.extend(
                key.filter(|_| content != Content::Missing)
                    .map(|key| (key, content.clone())),
            );
            Version {
                kind: state.kind,
                mode: state.mode,
                id: Some((index, state.version)),
                key,
                content,
            }
        };
        let is_live = run.is_live();
        let has_ended_well = !is_live && folder.join(SIZE).exists();
        let last_sign = Stat::find(&folder.join(JOURNAL))?.map_or(0, |stat| micros(stat.modified));
        let last = journal.changes.last().map(|change| change.change);
        for change in journal.changes {
            let timeline = self
                .paths
                .entry(run.workspace().join(change.path))
                .or_default();
            let edit = Edit {
                time: change.time,
                before: change.before.map(&mut version),
                after: change.after.map(&mut version),
                noise: change.noise,
                is_in_doubt: !has_ended_well && Some(change.change) == last,
                alive_until: if is_live {
                    i64::MAX
                } else {
                    last_sign + LAST_WRITE_MICROS
                },
            };
            // Runs can overlap. Within one, the journal's order holds even if the clock was set back.
            let run_of = |edit: &Edit| {
                edit.before
                    .as_ref()
                    .or(edit.after.as_ref())?
                    .id
                    .map(|id| id.0)
            };
            let is_earlier = |other: &Edit| other.time <= edit.time || run_of(other) == Some(index);
            let at = timeline
                .edits
                .iter()
                .rposition(is_earlier)
                .map_or(0, |at| at + 1);
            timeline.edits.insert(at, edit);
        }
        Ok(())
    }

    /// What was only moved, or is as the run left it, has its content where it is now.
    fn find_contents(&mut self, mut by_key: HashMap<Key, Content>) {
        let mut late_keys = HashMap::new();
        for (path, timeline) in &self.paths {
            let Some(last) = timeline.edits.last() else {
                continue;
            };
            let sides = [&last.after, &last.before];
            for version in sides
                .into_iter()
                .flatten()
                .filter(|version| !version.is_kept())
            {
                let Some(stat) = Stat::find(path).ok().flatten().filter(Stat::is_file) else {
                    continue;
                };
                let is_after = last
                    .after
                    .as_ref()
                    .is_some_and(|after| after.id == version.id);
                if version.key.is_none() && is_after && micros(stat.changed) <= last.alive_until {
                    late_keys.insert(version.id, stat.key());
                }
                by_key
                    .entry(stat.key())
                    .or_insert_with(|| Content::Live(path.clone()));
            }
        }
        let edits = self
            .paths
            .values_mut()
            .flat_map(|timeline| &mut timeline.edits);
        for version in edits
            .flat_map(|edit| [&mut edit.before, &mut edit.after])
            .flatten()
        {
            if !version.is_kept() {
                version.key = version.key.or_else(|| late_keys.get(&version.id).copied());
                let found = version.key.and_then(|key| by_key.get(&key));
                version.content = found.cloned().unwrap_or(Content::Missing);
            }
        }
    }

    /// What git did in its folder is needed after all if a whole repository, submodule or worktree
    /// came or went.
    fn promote_repositories(&mut self) {
        let came_or_went = |timeline: &Timeline| {
            let mut edits = timeline.edits.iter();
            edits.any(|edit| edit.before.is_none() || edit.after.is_none())
        };
        let (mut whole, mut has_git_file) = (HashSet::new(), false);
        for (path, timeline) in self.paths.iter().filter(|(_, it)| came_or_went(it)) {
            let Some(above) = path.parent() else { continue };
            let is_module = || above.ancestors().any(|it| it.ends_with(".git/modules"));
            if path.ends_with("objects") && (above.ends_with(".git") || is_module()) {
                whole.insert(above.to_owned());
            } else if above.ends_with(".git/worktrees") {
                whole.insert(path.clone());
            } else if path.ends_with(".git") {
                let mut sides = (timeline.edits.iter()).flat_map(|it| [&it.before, &it.after]);
                has_git_file |= sides.any(|it| it.as_ref().is_some_and(|it| it.kind == Kind::File));
            }
        }
        for (path, timeline) in &mut self.paths {
            // A submodule is also a few lines of the settings.
            let is_needed = || {
                has_git_file && path.ends_with("config")
                    || !whole.is_empty() && path.ancestors().any(|git| whole.contains(git))
            };
            if timeline.noise == Some(Noise::Git) && is_needed() {
                timeline.noise = None;
            }
        }
    }

    /// Whether nothing differs for them but git's own work.
    pub(crate) fn is_empty(&self) -> bool {
        self.paths
            .values()
            .all(|timeline| timeline.noise == Some(Noise::Git) || timeline.net().is_empty())
    }

    /// A repository's own files do not count.
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for timeline in self
            .paths
            .values()
            .filter(|it| it.noise.is_none() && !it.is_gits_own())
        {
            let is_counted = |version: &Option<Version>| {
                version.as_ref().is_some_and(|it| it.kind != Kind::Folder)
            };
            match timeline.net().last() {
                Some(edit) if is_counted(&edit.after) => counts.changed += 1,
                Some(edit) if is_counted(&edit.before) => counts.deleted += 1,
                _ => {}
            }
        }
        counts
    }
}
