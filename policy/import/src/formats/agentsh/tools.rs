//! `mcp_rules`: a call must pass the list of servers, and then the list of tools.

use egressd_policy::syntax::Node;

use crate::Action;
use crate::draft::Draft;
use crate::notes::Kind::{Narrowed, NotEnforced, Unreachable};
use crate::notes::{Notes, field, is_on, is_set, items};
use crate::tools::{self, Call};

const KEYS: &[&str] = &[
    "enforce_policy",
    "server_policy",
    "allowed_servers",
    "denied_servers",
    "tool_policy",
    "allowed_tools",
    "denied_tools",
    "version_pinning",
    "cross_server",
];

/// The list of servers or of tools that is in force.
struct List<'n> {
    mode: &'n Node<'n>,
    allows: bool,
    /// Here None stands for `*`.
    entries: Vec<(Call<'n>, &'n Node<'n>)>,
}

pub(super) fn convert<'n>(section: &'n Node<'n>, draft: &mut Draft, notes: &mut Notes) {
    notes.keys(section, KEYS, &[]);
    let lists = ["server", "tool"].map(|kind| List::read(section, kind, notes));
    if is_on(field(section, "enforce_policy")) {
        let calls = || {
            lists
                .iter()
                .flat_map(|list| &list.entries)
                .map(|(call, _)| *call)
        };
        let servers = calls().filter_map(|(server, _)| server).collect();
        let tools = calls().filter_map(|(_, tool)| tool).collect();
        let decide = |call, _: &mut Notes| {
            let [by_server, by_tool] = lists.each_ref().map(|list| list.decide(call));
            if by_server.0 > by_tool.0 || lists[1].entries.is_empty() && by_server.0 == by_tool.0 {
                by_server
            } else {
                by_tool
            }
        };
        tools::convert((servers, tools), decide, draft, notes);
    } else if lists
        .iter()
        .any(|list| list.allows || !list.entries.is_empty())
    {
        notes.add(
            Unreachable,
            section,
            "without enforce_policy, these lists do not apply",
        );
    }
    let pinning = field(section, "version_pinning");
    notes.keys(pinning, &["enabled", "on_change", "auto_trust_first"], &[]);
    if is_on(field(pinning, "enabled")) {
        let changes = [("block", "deny"), ("alert", "allow"), ("allow", "allow")];
        let given = is_set(field(pinning, "on_change"));
        let action = given.then(|| notes.choice(pinning, "on_change", &changes));
        draft.set(&["mcp", "on_change"], action.flatten().unwrap_or("deny"));
        if !is_on(field(pinning, "auto_trust_first")) {
            notes.add(
                NotEnforced,
                pinning,
                "a tool's first definition is always trusted",
            );
        }
    }
    let across = field(section, "cross_server");
    if is_set(across) && across.get("enabled").is_none_or(is_on) {
        notes.add(NotEnforced, across, "the setting `cross_server`");
    }
}

impl<'n> List<'n> {
    fn read(section: &'n Node<'n>, kind: &str, notes: &mut Notes) -> Self {
        let key = format!("{kind}_policy");
        let modes = [
            ("allowlist", "allowed"),
            ("denylist", "denied"),
            ("none", ""),
        ];
        let chosen = is_set(field(section, &key)).then(|| notes.choice(section, &key, &modes));
        let chosen = chosen.flatten().unwrap_or_default();
        let mut list = Self {
            mode: section.get(&key).unwrap_or(section),
            allows: chosen == "allowed",
            entries: Vec::new(),
        };
        for adjective in ["allowed", "denied"] {
            for entry in items(field(section, &format!("{adjective}_{kind}s"))) {
                match adjective == chosen {
                    true => list.add(entry, kind == "tool", notes),
                    false => notes.add(
                        Unreachable,
                        entry,
                        format_args!("`{key}` chooses another list"),
                    ),
                }
            }
        }
        list
    }

    fn add(&mut self, entry: &'n Node<'n>, is_tool: bool, notes: &mut Notes) {
        let keys: &[&str] = match is_tool {
            true => &["server", "tool", "content_hash"],
            false => &["id"],
        };
        notes.keys(entry, keys, &[]);
        let mut name = |key: &str| {
            let word = notes.required(entry, key);
            word.map(|word| word.text).filter(|&name| name != "*")
        };
        let call = (name(keys[0]), is_tool.then(|| name("tool")).flatten());
        if is_set(field(entry, "content_hash")) {
            let outcome = if self.allows {
                "allows nothing"
            } else {
                "always holds"
            };
            let message = format_args!("content_hash cannot be checked, so this entry {outcome}");
            notes.add(Narrowed, entry, message);
            if self.allows {
                return;
            }
        }
        self.entries.push((call, entry));
    }

    fn decide(&self, call: Call) -> (Action, &'n Node<'n>) {
        let fits = |listed: Option<&str>, name: Option<&str>| {
            listed.is_none_or(|listed| name.is_some_and(|name| name.eq_ignore_ascii_case(listed)))
        };
        let entry = (self.entries.iter()).find(|(it, _)| fits(it.0, call.0) && fits(it.1, call.1));
        let action = match entry.is_some() == self.allows {
            true => Action::Allow,
            false => Action::Deny,
        };
        (action, entry.map_or(self.mode, |&(_, node)| node))
    }
}
