//! agentsh's file rules. It judges sixteen operations apart; a mount knows only reading and writing.

use egressd_policy::syntax::Node;

use super::{alternatives, read_decision};
use crate::Places;
use crate::draft::Draft;
use crate::files::{self, Rule};
use crate::notes::Kind::{Mistake, Narrowed, NotEnforced};
use crate::notes::{Notes, field, items};

const READING: &[&str] = &["read", "open", "stat", "list", "readlink", "access"];
const WRITING: &[&str] = &[
    "write", "create", "mkdir", "chmod", "chown", "rename", "link", "symlink", "mknod", "delete",
    "rmdir",
];

pub(super) fn convert<'n>(
    policy: &'n Node<'n>,
    places: &Places,
    draft: &mut Draft,
    notes: &mut Notes,
) {
    let mut rules = Vec::new();
    for node in items(field(policy, "file_rules")) {
        let action = read_decision(node, &["paths", "operations"], &[], notes);
        let mut operations = Vec::new();
        for word in notes.words(node, "operations") {
            operations.push(word.text.to_lowercase());
            if word.text != "*"
                && ![READING, WRITING]
                    .concat()
                    .iter()
                    .any(|known| known.eq_ignore_ascii_case(word.text))
            {
                notes.add(
                    Mistake,
                    word.node,
                    format_args!("unknown operation {:?}", word.text),
                );
            }
        }
        let has = |name: &&str| {
            operations.is_empty()
                || operations
                    .iter()
                    .any(|listed| listed == name || listed == "*")
        };
        let is_soft = field(node, "decision")
            .as_text()
            .is_some_and(|word| word.trim().eq_ignore_ascii_case("soft_delete"));
        let permits = crate::formats::for_files(action, node, notes);
        let (read, write) = if permits {
            (has(&"read"), has(&"write"))
        } else {
            (
                has(&"read") || has(&"open"),
                has(&"write") || has(&"create"),
            )
        };
        let is_left_to_others = |name: &&&str| !has(name);
        if is_soft {
            notes.add(NotEnforced, node, "deleted files are kept only in the workspace, and in CI only with filesystem.trash");
        } else if permits && write && !WRITING.iter().all(has) {
            let others: Vec<_> = WRITING.iter().filter(is_left_to_others).copied().collect();
            notes.add(
                NotEnforced,
                node,
                format_args!("what can be written is also open to {}", others.join(", ")),
            );
        } else if !permits && !read && !write {
            notes.add(
                NotEnforced,
                node,
                format_args!(
                    "{} cannot be refused apart from reading and writing",
                    operations.join(", ")
                ),
            );
        } else if permits && !read && !write {
            notes.add(Narrowed, node, "without read or write, this opens nothing");
        }
        let words = notes.words(node, "paths");
        let mut paths: Vec<_> = words
            .iter()
            .flat_map(|word| {
                alternatives(&own_spelling(word.text))
                    .into_iter()
                    .map(|path| (word.node, path))
            })
            .collect();
        paths.extend(paths.is_empty().then(|| (node, "**".to_owned())));
        let label = notes.label(node, "a file rule");
        for (node, path) in paths {
            let is_whole_tree = path.ends_with("**");
            let path = if path == "/" && permits {
                continue;
            } else {
                files::tidy(&path)
            };
            // A folder without /** is only the folder, where egressd would open all that is in it.
            if permits && !is_whole_tree && places.resolve(path).is_dir() {
                if !words.iter().any(|word| {
                    files::tidy(&own_spelling(word.text)) == path && word.text.ends_with("/**")
                }) {
                    notes.add(
                        Narrowed,
                        node,
                        format_args!(
                            "{path} alone is left out; {path}/** would open what is in it"
                        ),
                    );
                }
                continue;
            }
            let (read, write) = (read.then_some(permits), write.then_some(permits));
            rules.push(Rule {
                node,
                label: label.clone(),
                path: path.into(),
                read,
                write,
            });
        }
    }
    files::convert(&rules, places, draft, notes);
}

fn own_spelling(path: &str) -> String {
    for (variable, ours) in [
        ("${PROJECT_ROOT}", "."),
        ("${GIT_ROOT}", "."),
        ("${HOME}", "~"),
    ] {
        if let Some(rest) = path
            .strip_prefix(variable)
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
        {
            return format!("{ours}{rest}");
        }
    }
    path.to_owned()
}
