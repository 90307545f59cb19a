//! AgentVault's verdicts on MCP calls. It judges nine tools as file events, and the rest as `mcp.tool`.

use std::collections::BTreeSet;

use egressd_policy::syntax::Node;

use super::{EFFECTS, Original, Rule};
use crate::draft::Draft;
use crate::notes::Kind::{Narrowed, NoEquivalent};
use crate::notes::{Notes, field, is_set, items};
use crate::tools::{self, Call};
use crate::{Action, Fit};

const FILE_TOOLS: &[(&str, &str)] = &[
    ("read_file", "fs.read"),
    ("read_text_file", "fs.read"),
    ("list_directory", "fs.read"),
    ("write_file", "fs.write"),
    ("edit_file", "fs.write"),
    ("create_directory", "fs.write"),
    ("delete_file", "fs.delete"),
    ("remove_directory", "fs.delete"),
    ("move_file", "fs.delete"),
];

impl<'n> Original<'n> {
    pub(super) fn convert_tools(&self, draft: &mut Draft, notes: &mut Notes) {
        let mut own = Vec::new();
        for server in items(field(self.document, "mcp_servers")) {
            notes.keys(
                server,
                &["name", "tool_policies"],
                &[(NoEquivalent, &["command"])],
            );
            let name = notes.required(server, "name").map(|word| word.text);
            for entry in items(field(server, "tool_policies")) {
                notes.keys(entry, &["tool", "effect"], &[]);
                let tool = notes.required(entry, "tool").map(|word| word.text);
                let action = notes
                    .choice(entry, "effect", EFFECTS)
                    .unwrap_or(Action::Deny);
                own.extend(tool.map(|tool| ((name, Some(tool)), action, entry)));
            }
        }
        let mut servers: BTreeSet<_> = own.iter().filter_map(|(call, ..)| call.0).collect();
        let mut tools: BTreeSet<_> = own.iter().filter_map(|(call, ..)| call.1).collect();
        tools.extend(FILE_TOOLS.iter().map(|&(tool, _)| tool));
        for rule in &self.rules {
            tools.extend(
                notes
                    .words(rule.selectors, "tool")
                    .iter()
                    .map(|word| word.text),
            );
            if let Some(condition) = &rule.condition {
                servers.extend(condition.names("server"));
                tools.extend(condition.names("tool"));
            }
        }
        let decide = |call, notes: &mut Notes| {
            let entry = own.iter().find(|(listed, ..)| *listed == call);
            entry.map_or_else(
                || self.decide(call, notes),
                |&(_, action, node)| (action, node),
            )
        };
        tools::convert((servers, tools), decide, draft, notes);
    }

    /// The strictest verdict that some such call could get.
    fn decide(&self, call: Call, notes: &mut Notes) -> (Action, &'n Node<'n>) {
        let file_tool = FILE_TOOLS.iter().find(|(tool, _)| call.1 == Some(tool));
        let event = file_tool.map_or("mcp.tool", |&(_, event)| event);
        let (mut last, mut possible) = ((self.default, self.defaults), Vec::new());
        let mut reopens_paths = false;
        for rule in &self.rules {
            let mut fit = rule.fit_call(event, call);
            if is_set(field(rule.selectors, "path")) {
                let is_allowing = rule.action == Action::Allow;
                let closes = |events: &[&str]| {
                    !is_allowing && !reopens_paths && events.iter().all(|it| rule.fit(it) > Fit::No)
                };
                // Where the file rules tell one path from another, the tool need not be refused.
                fit = match event {
                    "fs.read" | "fs.write" if is_allowing => fit,
                    "fs.read" | "fs.write" => Fit::No,
                    "fs.delete" if closes(&["fs.write"]) => Fit::No,
                    "mcp.tool" if closes(&["fs.read", "fs.write"]) => Fit::No,
                    _ => fit.min(Fit::Maybe),
                };
                reopens_paths |= is_allowing && rule.fit(event) == Fit::No;
            }
            match fit {
                Fit::No => {}
                Fit::Maybe => possible.push((rule.action, rule.node)),
                Fit::Yes => {
                    last = (rule.action, rule.node);
                    break;
                }
            }
        }
        for (_, node) in possible.iter().filter(|(action, _)| *action != last.0) {
            let message = "where this cannot be told from an MCP tool's name and server, the stricter outcome holds";
            notes.add(Narrowed, node, message);
        }
        (possible.into_iter()).fold(last, |most, it| if it.0 > most.0 { it } else { most })
    }
}

impl Rule<'_> {
    /// How far it covers a call, its paths aside.
    fn fit_call(&self, event: &str, (server, tool): Call) -> Fit {
        let listed = items(field(self.selectors, "tool"));
        let is_it = |node: &&Node| tool.is_some() && node.as_text().map(str::trim) == tool;
        if !self.events.contains(&event) || !listed.is_empty() && !listed.iter().any(is_it) {
            return Fit::No;
        }
        let condition = self.condition.as_ref();
        condition.map_or(Fit::Yes, |condition| {
            condition.for_call(event, server, tool)
        })
    }
}
