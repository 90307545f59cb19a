//! The git commands that put back what an undo leaves: branches, tags and stashes.

use std::path::Path;

use egressd_history::RefChange;
use egressd_runtime::units::counted;
use egressd_workspace::Review;

use crate::terminal::notice;
use crate::trash::names::word;

const MAX_COMMANDS: usize = 20;

pub(super) fn tell(review: &Review) {
    if !review.is_whole() {
        return;
    }
    let (mut commands, mut overtaken, mut moves_head) = (Vec::new(), Vec::new(), false);
    let value = |text: &str| word(text.as_ref());
    let changes = review.changes.ref_changes();
    for (folder, change) in &changes {
        let git = git_in(folder, &review.workspace);
        let command = match change {
            RefChange::StashDropped { commit } => format!("stash store {}", value(commit)),
            RefChange::Overtaken { name } => {
                overtaken.push(format!("{git} reflog {}", word(name)));
                continue;
            }
            RefChange::Moved { name, old, new } => {
                moves_head |= old.is_some() && new.is_some();
                // With the value that it expects, git refuses to drop a commit made since.
                let expected = match new.as_deref() {
                    Some(new) if new.starts_with("ref: ") => String::new(),
                    new => format!(" {}", new.map_or("''".into(), value)),
                };
                let name = word(name);
                match old.as_deref().map(|old| (old, old.strip_prefix("ref: "))) {
                    Some((_, Some(branch))) => format!("symbolic-ref {name} {}", value(branch)),
                    Some((old, _)) => {
                        format!("update-ref --no-deref {name} {}{expected}", value(old))
                    }
                    None => format!("update-ref -d {name}{expected}"),
                }
            }
        };
        commands.push(format!("{git} {command}"));
    }
    if !overtaken.is_empty() {
        overtaken.truncate(MAX_COMMANDS);
        return notice(format_args!(
            "commits, branches and the index stay as they are, and have been changed since; see {}",
            overtaken.join("; ")
        ));
    }
    if commands.len() > MAX_COMMANDS {
        return notice(format_args!(
            "{} stay as they are; egressd undo --all puts them back too",
            counted(commands.len() as u64, "changed ref")
        ));
    }
    commands.extend(moves_head.then(|| "git reset".into()));
    if !commands.is_empty() {
        notice(format_args!(
            "commits, branches and the index stay as they are; to move those back too: {}",
            commands.join("; ")
        ));
    }
}

fn git_in(folder: &Path, workspace: &Path) -> String {
    match folder.parent().filter(|_| folder.ends_with(".git")) {
        Some(top) if top == workspace => "git".into(),
        Some(top) => format!("git -C {}", word(top)),
        None => format!("git --git-dir {}", word(folder)),
    }
}
