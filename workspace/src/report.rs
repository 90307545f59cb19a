//! A review and an undo, file by file, as the command line and the session API give them.

use std::io;
use std::path::Path;

use egressd_history::{Kind, LineCounts, Step, Verdict, Version, write_patch};

use crate::{Review, Undone};

pub struct FileChange<'r> {
    pub path: &'r Path,
    /// What each change had before and after.
    versions: Vec<[Option<Version>; 2]>,
    /// Why the host does not have it.
    pub held: Option<&'static str>,
}

fn is_file(version: &Option<Version>) -> bool {
    version.as_ref().is_some_and(|it| it.kind != Kind::Folder)
}

impl FileChange<'_> {
    /// `created`, `changed` or `deleted`.
    pub fn word(&self) -> &'static str {
        match (self.versions.first(), self.versions.last()) {
            (_, Some([_, after])) if !is_file(after) => "deleted",
            (Some([before, _]), _) if !is_file(before) => "created",
            _ => "changed",
        }
    }

    /// With the file called `name`. There are no counts unless it is text.
    pub fn patch(&self, name: &Path) -> io::Result<(Vec<u8>, Option<LineCounts>)> {
        self.masked_patch(name, &|content| content)
    }

    /// The same, of what `mask` makes of each version's content.
    pub fn masked_patch(
        &self,
        name: &Path,
        mask: &dyn Fn(Vec<u8>) -> Vec<u8>,
    ) -> io::Result<(Vec<u8>, Option<LineCounts>)> {
        let (mut patch, mut counts) = (Vec::new(), Some(LineCounts::default()));
        for [before, after] in &self.versions {
            let more = write_patch(&mut patch, name, before.as_ref(), after.as_ref(), mask)?;
            counts = counts.zip(more).map(|(counts, more)| counts + more);
        }
        Ok((patch, counts))
    }
}

impl Review {
    /// Held files come last. `with_others` adds those that other runs left.
    pub fn files(&self, with_others: bool) -> io::Result<Vec<FileChange<'_>>> {
        let shown = self.paths();
        let shown =
            shown.filter(|(_, timeline)| timeline.noise.is_some() || !timeline.is_gits_own());
        let mut files = Vec::from_iter(shown.map(|(path, timeline)| {
            let versions = (timeline.net().into_iter()).map(|edit| [edit.before, edit.after]);
            FileChange {
                path,
                versions: versions.filter(|sides| sides.iter().any(is_file)).collect(),
                held: None,
            }
        }));
        files.retain(|file| !file.versions.is_empty());
        let others = self.held_by_others.iter().filter(|_| with_others);
        for file in self.held.iter().chain(others) {
            let held = match file.is_outdated() {
                true => "held, and you have changed the file since",
                false => "held",
            };
            files.push(FileChange {
                path: &file.path,
                versions: vec![file.versions()?],
                held: Some(held),
            });
        }
        // Where the host has the file too, its own change is listed already.
        for file in &self.held_before {
            if files.iter().all(|listed| listed.path != file.path) {
                let [_, content] = file.versions()?;
                files.push(FileChange {
                    path: &file.path,
                    versions: vec![[content, Version::at(&file.path)?]],
                    held: None,
                });
            }
        }
        Ok(files)
    }
}

pub struct UndoRow<'u> {
    pub path: &'u Path,
    /// `restored`, `removed`, `conflict`, `failed`, `discarded` or `held`.
    pub outcome: &'static str,
    pub remark: Option<String>,
}

impl Undone {
    /// Without the folders that came or went.
    pub fn rows(&self) -> Vec<UndoRow<'_>> {
        let is_worth_a_row = |step: &&Step| {
            let mut sides = step.found.iter().chain(step.goal().flatten());
            step.goal().is_none() || sides.any(|side| side.kind != Kind::Folder)
        };
        let steps = self.steps.0.iter().filter(is_worth_a_row);
        (steps.map(|step| (&step.path, describe(step))))
            .chain(
                self.discarded
                    .iter()
                    .map(|path| (path, ("discarded", None))),
            )
            .chain(self.held_again.iter().map(|path| (path, ("held", None))))
            .map(|(path, (outcome, remark))| UndoRow {
                path,
                outcome,
                remark,
            })
            .collect()
    }
}

fn describe(step: &Step) -> (&'static str, Option<String>) {
    match &step.verdict {
        Verdict::Back(None) | Verdict::BackToEdit(None) => ("removed", None),
        Verdict::Back(_) => ("restored", None),
        Verdict::BackToEdit(_) => (
            "restored",
            Some("back to your last edit, which may hold earlier changes of the run".into()),
        ),
        Verdict::Conflict => (
            "conflict",
            Some("conflict: it has been changed since, so it is left alone".into()),
        ),
        Verdict::Failed(cause) => ("failed", Some(format!("not taken back: {cause}"))),
    }
}
