//! Choosing changes to look at, to take back or to accept.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use egressd_history::{Changes, Editor, Origin, Run, Store, Timeline, Undo};

use crate::{Accepted, HeldFile, HeldStore};

/// What an accept displaces is kept so long.
const ACCEPT_MAX_AGE: Duration = Duration::from_hours(14 * 24);

/// With none of it, the last run that changed anything.
#[derive(Default)]
pub struct Choice {
    /// The start of an id.
    pub run: Option<String>,
    /// In microseconds since the Unix epoch.
    pub since: Option<i64>,
    /// Absolute. Each stands for what lies beneath it too.
    pub paths: Vec<PathBuf>,
    /// Also the bookkeeping of git and other tools.
    pub has_noise: bool,
}

/// Why a [`Choice::run`] names no run.
#[derive(Debug)]
pub enum Unmatched {
    Unknown,
    Ambiguous,
}

pub struct Review {
    pub workspace: PathBuf,
    /// The chosen run's id, unless there are several or none.
    pub run: Option<String>,
    pub changes: Changes,
    /// The held changes that these runs made.
    pub held: Vec<HeldFile>,
    /// Those that other runs made, at the chosen paths.
    pub held_by_others: Vec<HeldFile>,
    /// What was held before these runs, and is no longer as it was.
    pub held_before: Vec<HeldFile>,
    choice: Choice,
    store: Store,
    held_store: HeldStore,
    chosen: Vec<Arc<Run>>,
    /// The undos since.
    undos: Vec<Arc<Run>>,
}

/// What an undo has done, or would do.
pub struct Undone {
    pub steps: Undo,
    pub discarded: Vec<PathBuf>,
    /// Held again, as they were before the runs.
    pub held_again: Vec<PathBuf>,
}

impl Choice {
    fn covers(&self, path: &Path) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|chosen| path.starts_with(chosen))
    }

    fn takes(&self, path: &Path, timeline: &Timeline) -> bool {
        self.covers(path)
            && (timeline.noise.is_none()
                || self.has_noise
                || self.paths.iter().any(|chosen| chosen == path))
    }
}

impl Review {
    /// `runs` are all that the store has, the oldest first. The workspace is that of the chosen
    /// run, or else the nearest one that `here`, or the first path, lies in.
    pub fn open(
        state: &Path,
        runs: Vec<Arc<Run>>,
        here: &Path,
        choice: Choice,
    ) -> io::Result<Result<Self, Unmatched>> {
        let is_used = |folder: &&Path| {
            runs.iter().any(|run| run.workspace() == *folder)
                || HeldStore::new(state, folder).exists()
        };
        let mut around = here
            .ancestors()
            .chain(choice.paths.iter().flat_map(|path| path.ancestors()));
        let mut workspace = around.find(is_used).unwrap_or(here).to_owned();
        let mut named = choice.run.clone().filter(|name| name != "last");
        if let Some(name) = &named {
            let held = HeldStore::new(state, &workspace).list();
            let ids = runs
                .iter()
                .map(|run| run.id())
                .chain(held.iter().map(|file| file.run.as_str()));
            let ids: BTreeSet<_> = ids.filter(|id| id.starts_with(name.as_str())).collect();
            let id = match ids.first() {
                Some(&id) if id == name || ids.len() == 1 => id,
                found => {
                    return Ok(Err(
                        found.map_or(Unmatched::Unknown, |_| Unmatched::Ambiguous)
                    ));
                }
            };
            workspace = runs
                .iter()
                .find(|run| run.id() == id)
                .map_or(workspace, |run| run.workspace().into());
            named = Some(id.into());
        }
        let held_store = HeldStore::new(state, &workspace);
        held_store.tidy();
        let held: Vec<_> = held_store
            .list()
            .into_iter()
            .filter(|file| choice.covers(&file.path) && file.differs())
            .collect();
        let runs: Vec<_> = runs
            .into_iter()
            .filter(|run| run.workspace() == workspace)
            .collect();
        let is_by_time = choice.run.is_none() && choice.since.is_some();
        if named.is_none() && !is_by_time {
            named = last_run(&runs, (&held_store, &held), &choice)?;
        }
        let is_chosen = |id: &str| is_by_time || named.as_deref() == Some(id);
        let (chosen, others): (Vec<_>, Vec<_>) =
            runs.into_iter().partition(|run| is_chosen(run.id()));
        let since = choice.since.unwrap_or(i64::MIN);
        let (held, held_by_others) = held
            .into_iter()
            .partition(|file| is_chosen(&file.run) && file.time >= since);
        let start = chosen.first().map_or(i64::MIN, |run| run.started());
        let later = Vec::from_iter(others.into_iter().filter(|run| run.started() > start));
        let undos = later.iter().filter(|run| run.origin() == Origin::Undo);
        Ok(Ok(Self {
            changes: Changes::read_since(&chosen, since, &later)?,
            undos: undos.cloned().collect(),
            held_before: held_before(&chosen, &held_store, named.as_deref(), &choice),
            store: Store::new(state),
            run: named,
            workspace,
            held,
            held_by_others,
            choice,
            held_store,
            chosen,
        }))
    }

    /// The chosen paths, each with its changes.
    pub fn paths(&self) -> impl Iterator<Item = (&PathBuf, &Timeline)> {
        self.changes
            .paths
            .iter()
            .filter(|(path, timeline)| self.choice.takes(path, timeline))
    }

    /// Whether a choice of paths leaves the repository out of the question.
    pub fn is_whole(&self) -> bool {
        self.choice.paths.is_empty() && !self.choice.has_noise
    }

    /// The id of the latest undo since the chosen runs.
    pub fn last_undo(&self) -> Option<&str> {
        self.undos.last().map(|run| run.id())
    }

    /// Takes the changes back, as a run with the id `id`. With none, it only says what it would do.
    pub fn undo(&self, id: Option<&str>) -> io::Result<Undone> {
        let undone: HashSet<_> = Changes::read(&self.undos)?.paths.into_keys().collect();
        let mut held_again: Vec<_> = self.held_before.iter().collect();
        let max_age = self
            .chosen
            .iter()
            .map(|run| run.max_age())
            .max()
            .unwrap_or(ACCEPT_MAX_AGE);
        let mut editor =
            id.map(|id| Editor::new(&self.store, &self.workspace, (id, Origin::Undo), max_age));
        if let Some(editor) = &mut editor {
            self.held.iter().try_for_each(|file| file.discard(editor))?;
        }
        let mut steps = Undo::plan(self.paths(), &undone);
        if let Some(editor) = &mut editor {
            steps.carry_out(editor);
            // Each round opens the next level of folders that the run had shut.
            let mut before = usize::MAX;
            while before > 0 {
                let shut = steps.take_shut();
                let paths = self.paths().filter(|(path, _)| shut.contains(*path));
                let mut more = Undo::plan(paths, &undone);
                more.carry_out(editor);
                steps.0.append(&mut more.0);
                before = if shut.len() < before { shut.len() } else { 0 };
            }
            held_again.retain(|file| self.held_store.take_back(file, editor).is_ok());
        }
        Ok(Undone {
            steps,
            discarded: self.held.iter().map(|file| file.path.clone()).collect(),
            held_again: held_again.iter().map(|file| file.path.clone()).collect(),
        })
    }

    /// Gives each chosen held file to the host, as a run with the id `id`, and says how it fared.
    pub fn accept(&self, id: &str, overwrites: bool) -> Vec<(&Path, io::Result<Accepted>)> {
        let mut editor = Editor::new(
            &self.store,
            &self.workspace,
            (id, Origin::Accept),
            ACCEPT_MAX_AGE,
        );
        let mut files: Vec<_> = self.held.iter().chain(&self.held_by_others).collect();
        files.sort_by_key(|file| &file.path);
        files
            .into_iter()
            .map(|file| (file.path.as_path(), file.accept(&mut editor, overwrites)))
            .collect()
    }
}

/// For each path, the last held change from before the choice that `runs` have ended.
fn held_before(
    runs: &[Arc<Run>],
    store: &HeldStore,
    id: Option<&str>,
    choice: &Choice,
) -> Vec<HeldFile> {
    let since = choice.since.unwrap_or(i64::MIN);
    let mut files = Vec::from_iter(runs.iter().flat_map(|run| store.discarded(run.folder())));
    files.retain(|file| {
        let is_earlier = file.time < since || id.is_some_and(|id| id != file.run);
        is_earlier && file.ended >= Some(since) && choice.covers(&file.path)
    });
    files.sort_by(|one, other| (&one.path, other.time).cmp(&(&other.path, one.time)));
    files.dedup_by(|one, other| one.path == other.path);
    files
}

/// The id of the last sandbox that left a change among those chosen.
fn last_run(
    runs: &[Arc<Run>],
    (store, held): (&HeldStore, &[HeldFile]),
    choice: &Choice,
) -> io::Result<Option<String>> {
    let last_held = held.iter().max_by_key(|file| file.time);
    for run in runs
        .iter()
        .rev()
        .filter(|run| run.origin() == Origin::Sandbox)
    {
        if last_held
            .is_some_and(|file| file.run == run.id() || file.time > run.started() && !run.is_live())
        {
            break;
        }
        let (only, id) = (std::slice::from_ref(run), Some(run.id()));
        let changes = Changes::read(only)?;
        if (changes.paths.iter())
            .any(|(path, timeline)| choice.takes(path, timeline) && !timeline.net().is_empty())
            || !held_before(only, store, id, choice).is_empty()
            || choice.paths.is_empty() && changes.dropped_refs() > 0
        {
            return Ok(Some(run.id().into()));
        }
    }
    Ok(last_held.map(|file| file.run.clone()))
}
