//! agentsh's file rules. It judges sixteen operations apart; a mount knows only reading and writing.

use egressd_policy::syntax::Node;

use super::{Action, alternatives, read_decision};
use crate::Places;
use crate::draft::Draft;
use crate::files::{self, Rule};
use crate::notes::Kind::{Mistake, Narrowed, NotEnforced, Unreachable};
use crate::notes::{Notes, field, items};

const READING: &[&str] = &["read", "open", "stat", "list", "readlink", "access"];
const WRITING: &[&str] = &[
    "write", "create", "mkdir", "chmod", "chown", "rename", "link", "symlink", "mknod", "delete",
    "rmdir",
];

/// The operations of `filesystem.watch`, each with those of agentsh that it stands for.
const WATCHED: &[(&str, &[&str])] = &[
    ("read", &["read", "open"]),
    ("list", &["list"]),
    ("write", &["write"]),
    ("create", &["create", "mkdir", "link", "symlink", "mknod"]),
    ("delete", &["delete", "rmdir"]),
    ("rename", &["rename"]),
    ("attributes", &["chmod", "chown"]),
];

pub(super) fn convert<'n>(
    policy: &'n Node<'n>,
    places: &Places,
    draft: &mut Draft,
    notes: &mut Notes,
) {
    let (mut rules, mut readable_unlisted) = (Vec::new(), Vec::new());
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
        let permits = action == Action::Allow;
        let (read, write) = if permits {
            (has(&"read"), has(&"write"))
        } else {
            (
                has(&"read") || has(&"open"),
                has(&"write") || has(&"create"),
            )
        };
        if action == Action::Ask && (read || write) {
            let message = format_args!(
                "file access that needed approval is denied; {}",
                remedy(action, &has)
            );
            notes.add(Narrowed, node, message);
        }
        if permits && read && !has(&"list") {
            readable_unlisted.push(node);
        } else if !permits && read && has(&"list") {
            for earlier in readable_unlisted.drain(..) {
                let message =
                    "what can be read can also be listed, even where a later rule refuses that";
                notes.add(NotEnforced, earlier, message);
            }
        }
        let is_left_to_others = |name: &&&str| !has(name);
        // What a refusal names, and neither hiding nor a read-only mount refuses with it.
        let open: Vec<&str> = (READING.iter().chain(WRITING.iter().filter(|_| !write)))
            .filter(|name| !read && has(name))
            .copied()
            .collect();
        if is_soft {
            draft.set(&["filesystem", "trash"], "on");
            let message = "the trash keeps only files of the workspace that are older than the run, \
                           and no build output";
            notes.add(NotEnforced, node, message);
        } else if permits && write && !WRITING.iter().all(has) {
            let others: Vec<_> = WRITING.iter().filter(is_left_to_others).copied().collect();
            notes.add(
                NotEnforced,
                node,
                format_args!("what can be written is also open to {}", others.join(", ")),
            );
        } else if !permits && !open.is_empty() {
            let outcome = if action == Action::Ask {
                "needs no approval"
            } else {
                "is not refused"
            };
            let remedy = remedy(action, &|name| open.contains(name));
            notes.add(
                NotEnforced,
                node,
                format_args!(
                    "{} {outcome} apart from reading and writing; {remedy}",
                    open.join(", ")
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
        if paths.is_empty() && permits {
            notes.add(
                Unreachable,
                node,
                "without `paths`, this rule covers no file",
            );
        } else if paths.is_empty() {
            notes.add(
                Narrowed,
                node,
                "without `paths`, this rule is taken to cover every file",
            );
            paths.push((node, "**".to_owned()));
        }
        let label = notes.label(node, "a file rule");
        for &(node, ref path) in &paths {
            if permits && files::is_folder_alone((node, path), &paths, places, notes) {
                continue;
            }
            let (read, write) = (read.then_some(permits), write.then_some(permits));
            rules.push(Rule {
                node,
                label: label.clone(),
                path: files::tidy(path).into(),
                read,
                write,
            });
        }
    }
    files::convert(&rules, places, draft, notes);
}

/// The rule that would do the same. It is not written, since the policy would then need /dev/fuse.
fn remedy(action: Action, has: &dyn Fn(&&str) -> bool) -> String {
    let ours = WATCHED.iter().filter(|(_, theirs)| theirs.iter().any(has));
    let ours: Vec<_> = ours.map(|(ours, _)| *ours).collect();
    let list = if action == Action::Ask { "ask" } else { "deny" };
    match ours.is_empty() {
        true => "only `hide` keeps a file's details from view".into(),
        false => format!(
            "in the workspace, filesystem.watch.{list} can do it, with operations: [{}]",
            ours.join(", ")
        ),
    }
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
