//! Turns a format's verdicts on MCP tools into an `mcp` section.
//!
//! A format names a few servers and tools, and treats all others alike. So a table with one more
//! row and column, for "any other", holds every verdict that it can give.

use std::collections::BTreeSet;

use egressd_policy::syntax::Node;

use crate::Action;
use crate::draft::{Draft, quoted};
use crate::notes::{Kind, Notes};

const MAX_CELLS: usize = 20_000;

/// A server and a tool. None stands for any that the original does not name.
pub(crate) type Call<'n> = (Option<&'n str>, Option<&'n str>);

/// `decide` gives the original's verdict, and the rule that it comes from.
pub(crate) fn convert<'n>(
    (servers, tools): (BTreeSet<&'n str>, BTreeSet<&'n str>),
    mut decide: impl FnMut(Call<'n>, &mut Notes) -> (Action, &'n Node<'n>),
    draft: &mut Draft,
    notes: &mut Notes,
) {
    let (default, origin) = decide((None, None), notes);
    if (servers.len() + 1) * (tools.len() + 1) > MAX_CELLS {
        let message = format_args!("MCP servers times tools are at most {MAX_CELLS}");
        return notes.add(Kind::Mistake, origin, message);
    }
    let with_other = |names: BTreeSet<&'n str>| -> Vec<_> {
        let named = names.into_iter().filter(|name| !name.is_empty());
        [None].into_iter().chain(named.map(Some)).collect()
    };
    let (servers, tools) = (with_other(servers), with_other(tools));
    let mut entries = Entries::default();
    // Each entry comes after all those that are wider, and sets right what they leave.
    for call in (servers.iter()).flat_map(|&server| tools.iter().map(move |&tool| (server, tool))) {
        let (wanted, rule) = decide(call, notes);
        let covering = entries.strictest(call);
        if covering.unwrap_or(default) == wanted {
            continue;
        }
        let Some(entry) = spell(call, wanted).filter(|_| covering < Some(wanted)) else {
            let message = "this exception for an MCP tool cannot be written, so it does not hold";
            notes.add(Kind::Narrowed, rule, message);
            continue;
        };
        entries.add(call, wanted);
        draft.set(&["mcp", "default"], default.as_str());
        let label = notes.label(rule, "a rule");
        draft.push_yaml(&["mcp", wanted.as_str()], &label, entry);
    }
    if default > Action::Allow {
        draft.set(&["mcp", "default"], default.as_str());
    }
}

/// What has been written, read as the policy will read it: in any case, but for an allowed tool.
#[derive(Default)]
struct Entries(BTreeSet<(Option<String>, Option<String>, Action)>);

impl Entries {
    fn key((server, tool): Call, action: Action) -> (Option<String>, Option<String>, Action) {
        let tool = tool.map(|name| match action {
            Action::Allow => name.to_owned(),
            _ => egressd_policy::fold_name(name),
        });
        (server.map(egressd_policy::fold_name), tool, action)
    }

    fn add(&mut self, call: Call, action: Action) {
        self.0.insert(Self::key(call, action));
    }

    fn strictest(&self, (server, tool): Call) -> Option<Action> {
        let wider = [(server, tool), (server, None), (None, tool)];
        let is_there =
            |&action: &Action| (wider.iter()).any(|&it| self.0.contains(&Self::key(it, action)));
        [Action::Deny, Action::Ask, Action::Allow]
            .into_iter()
            .find(is_there)
    }
}

/// None if a name cannot be written exactly, and the entry would allow.
fn spell((server, tool): Call, action: Action) -> Option<String> {
    let glob = |name: &str| {
        let is_plain = |letter: char| letter.is_alphanumeric() || "-_".contains(letter);
        let is_exact = name.chars().all(|letter| is_plain(letter) || letter == '.');
        match is_exact && !name.ends_with('.') {
            true => Some(quoted(name)),
            false if action == Action::Allow => None,
            false => {
                let pieces: Vec<_> = name.split(|letter| !is_plain(letter)).collect();
                let mut glob = pieces.join("*").chars().collect::<Vec<_>>();
                glob.dedup_by(|next, last| (*last, *next) == ('*', '*'));
                Some(quoted(&String::from_iter(glob)))
            }
        }
    };
    let name = tool.map_or(Some(quoted("*")), glob)?;
    Some(match server {
        Some(server) => format!("{{name: {name}, server: {}}}", glob(server)?),
        None => name,
    })
}
