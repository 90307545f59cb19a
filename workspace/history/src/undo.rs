//! Works out what each path goes back to, and puts it there.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use crate::version::{Content, Version, are_alike, are_equal};
use crate::{Editor, Kind, Timeline};

#[derive(Debug)]
pub enum Verdict {
    /// It goes back to what it was, which may be nothing.
    Back(Option<Version>),
    /// It goes back to what someone else made of it between two of these changes.
    BackToEdit(Option<Version>),
    /// Someone else has changed it since, so it is left alone.
    Conflict,
    Failed(io::Error),
}

#[derive(Debug)]
pub struct Step {
    pub path: PathBuf,
    /// What is there before the undo.
    pub found: Option<Version>,
    pub verdict: Verdict,
    /// Of a folder that was renamed: where it was.
    origin: Option<PathBuf>,
}

impl Step {
    /// What is to be there, if the step is to be taken.
    pub fn goal(&self) -> Option<Option<&Version>> {
        match &self.verdict {
            Verdict::Back(goal) | Verdict::BackToEdit(goal) => Some(goal.as_ref()),
            _ => None,
        }
    }
}

/// Each folder comes before what is in it.
pub struct Undo(pub Vec<Step>);

impl Undo {
    /// `undone` are the paths that an undo has changed since.
    pub fn plan<'c>(
        paths: impl IntoIterator<Item = (&'c PathBuf, &'c Timeline)>,
        undone: &HashSet<PathBuf>,
    ) -> Self {
        let (mut steps, mut folders) = (Vec::new(), HashMap::new());
        let folder_id = |it: Option<&Version>| it.filter(|it| it.kind == Kind::Folder)?.id;
        for (path, timeline) in paths {
            let Some(step) = plan(path, timeline, undone.contains(path)) else {
                continue;
            };
            let last = timeline.edits.last().and_then(|edit| edit.after.as_ref());
            folders.extend(folder_id(last).map(|id| (id, steps.len())));
            steps.push(step);
        }
        for at in 0..steps.len() {
            let now = folder_id(steps[at].goal().flatten()).and_then(|id| folders.get(&id));
            if let Some(&now) = now.filter(|&&now| now != at) {
                steps[now].origin = Some(steps[at].path.clone());
            }
        }
        // Half of a repository is of no use to anyone.
        let in_conflict = steps
            .iter()
            .filter(|step| matches!(step.verdict, Verdict::Conflict));
        let in_use: HashSet<_> = in_conflict
            .filter_map(|step| git_folder(&step.path).map(Path::to_owned))
            .collect();
        let is_spared =
            |step: &Step| git_folder(&step.path).is_some_and(|git| in_use.contains(git));
        steps.retain(|step| !is_spared(step) || matches!(step.verdict, Verdict::Conflict));
        Self(steps)
    }

    /// Takes out the paths that could not be looked at, since a folder above them was shut.
    pub fn take_shut(&mut self) -> HashSet<PathBuf> {
        let is_shut = |step: &mut Step| {
            let is_denied = |cause: &io::Error| cause.kind() == io::ErrorKind::PermissionDenied;
            step.found.is_none() && matches!(&step.verdict, Verdict::Failed(it) if is_denied(it))
        };
        let shut = self.0.extract_if(.., is_shut);
        shut.map(|step| step.path).collect()
    }

    /// Each step that fails gets the verdict that says so.
    pub fn carry_out(&mut self, editor: &mut Editor) {
        let is_folder =
            |version: Option<&Version>| version.is_some_and(|it| it.kind == Kind::Folder);
        let mut modes = BTreeMap::new();
        // A mode may shut a folder, so each is open while it is worked in.
        for step in self
            .0
            .iter()
            .filter(|step| step.goal().is_some() && is_folder(step.found.as_ref()))
        {
            let mode = step.found.as_ref().map_or(0, |found| found.mode);
            if mode & 0o700 != 0o700 && editor.set_mode(&step.path, mode | 0o700).is_ok() {
                modes.insert(step.path.clone(), mode);
            }
        }
        // A file that was moved has its content at another of these paths.
        let sources = self.0.iter().filter_map(|step| step.goal().flatten());
        sources
            .filter(|goal| matches!(goal.content, Content::Live(_)))
            .for_each(|goal| editor.hold(goal));
        let take =
            |step: &mut Step, work: &mut dyn FnMut(&Step, Option<&Version>) -> io::Result<()>| {
                if let Some(Err(cause)) = step.goal().map(|goal| work(step, goal)) {
                    step.verdict = Verdict::Failed(cause);
                }
            };
        for step in self.0.iter_mut().rev() {
            take(step, &mut |step, goal| match (step.found.as_ref(), goal) {
                (Some(found), goal)
                    if goal.is_none() || is_folder(goal) != is_folder(Some(found)) =>
                {
                    match editor.remove(&step.path) {
                        // It holds the user's files, or build output.
                        Err(error)
                            if goal.is_none()
                                && error.kind() == io::ErrorKind::DirectoryNotEmpty =>
                        {
                            Ok(())
                        }
                        outcome => outcome.map(|()| _ = modes.remove(&step.path)),
                    }
                }
                _ => Ok(()),
            });
        }
        for step in &mut self.0 {
            take(step, &mut |step, goal| match goal {
                Some(goal) if goal.kind == Kind::Folder => {
                    modes.insert(step.path.clone(), goal.mode);
                    editor.make_folder(&step.path)
                }
                Some(goal) if are_alike(step.found.as_ref(), Some(goal)) => {
                    editor.set_mode(&step.path, goal.mode)
                }
                Some(goal) => editor.put(&step.path, goal),
                None => Ok(()),
            });
        }
        // Build output has no history, but belongs with its folder.
        for step in self.0.iter().rev() {
            if let (Some(None), Some(origin)) = (step.goal(), &step.origin)
                && editor.move_build_output(&step.path, origin).is_ok()
            {
                let _ = editor.remove(&step.path);
            }
        }
        for step in self.0.iter_mut().rev() {
            if let Some(&mode) = modes.get(&step.path) {
                take(step, &mut |step, _| editor.set_mode(&step.path, mode));
            }
        }
    }
}

fn git_folder(path: &Path) -> Option<&Path> {
    path.ancestors().find(|above| above.ends_with(".git"))
}

/// `None` if it is as it should be.
fn plan(path: &Path, timeline: &Timeline, was_undone: bool) -> Option<Step> {
    let step = |found, verdict| {
        Some(Step {
            path: path.into(),
            found,
            verdict,
            origin: None,
        })
    };
    // Behind a symbolic link that stands for a folder, the path is not there.
    let is_reachable = path
        .parent()
        .is_some_and(|folder| !matches!(crate::open_folder(folder), Err(rustix::io::Errno::LOOP)));
    let found = match is_reachable.then(|| Version::at(path)).transpose() {
        Ok(found) => found.flatten(),
        Err(cause) => return step(None, Verdict::Failed(cause)),
    };
    let first = timeline.edits.first()?.before.as_ref();
    // A mere `git status` rewrites the index. Real work in a new repository shows in its refs.
    if first.is_none() && found.is_some() && path.ends_with("index") && timeline.is_gits_own() {
        return step(found, Verdict::Back(None));
    }
    let (mut goal, mut own_mode, mut is_whole) = (found.clone(), None, true);
    for edit in timeline.edits.iter().rev() {
        if are_alike(goal.as_ref(), edit.after.as_ref()) {
            // A mode that someone else has set since stays.
            let modes = goal
                .as_ref()
                .zip(edit.after.as_ref())
                .map(|(now, then)| (now.mode, then.mode));
            if let Some((now, _)) = modes.filter(|(now, then)| now != then && edit.before.is_some())
            {
                own_mode.get_or_insert(now);
            }
            goal.clone_from(&edit.before);
        // Unless it is known why, a file that is not there is one that the user has deleted.
        } else if !(are_alike(goal.as_ref(), edit.before.as_ref())
            && (goal.is_some() || edit.is_in_doubt || was_undone))
        {
            is_whole = are_alike(goal.as_ref(), first);
            break;
        }
    }
    if let Some((goal, mode)) = goal
        .as_mut()
        .zip(own_mode)
        .filter(|(goal, _)| found.as_ref().is_some_and(|it| it.kind == goal.kind))
    {
        goal.mode = mode;
    }
    if are_equal(goal.as_ref(), found.as_ref()) {
        let is_left = !is_whole && !was_undone && !timeline.net().is_empty();
        return is_left.then(|| step(found, Verdict::Conflict))?;
    }
    if goal
        .as_ref()
        .is_some_and(|goal| !goal.is_kept() && !are_alike(Some(goal), found.as_ref()))
    {
        return step(
            found,
            Verdict::Failed(io::Error::other("its earlier content is no longer kept")),
        );
    }
    step(
        found,
        if is_whole {
            Verdict::Back(goal)
        } else {
            Verdict::BackToEdit(goal)
        },
    )
}
