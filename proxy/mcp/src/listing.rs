//! What a client is shown of a server's tools: none that is denied outright, and no definition but
//! the approved one.

use std::borrow::Cow;
use std::collections::HashSet;

use egressd_audit::Verdict;
use egressd_policy::Action;
use serde_json::Value;

use crate::guard::is_name;
use crate::json::Json;
use crate::message::on_one_line;
use crate::pins::{PINNED, Pins, differences};
use crate::{Guard, Message, Refusal};

struct Tool<'t> {
    name: Cow<'t, str>,
    raw: &'t str,
    definition: Value,
}

impl Guard {
    /// A server's message as the client may see it, on one line. A list of tools is known by its
    /// shape, so it does not matter under which id, or on which stream, it comes.
    /// A refusal has been recorded.
    pub fn show<'t>(&self, message: &Message<'t>) -> Result<Cow<'t, str>, Refusal> {
        self.passed_to_client(message);
        let list = (message.json.get("result")).and_then(|result| result.get("tools"));
        let Some((list, entries)) = list.and_then(|list| Some((list, list.items()?))) else {
            return Ok(message.text());
        };
        let (rules, mut names) = (self.policy.mcp(), HashSet::new());
        let mut tools: Vec<_> = entries.iter().filter_map(Tool::read).collect();
        tools.retain(|tool| names.insert(tool.name.clone()));
        if tools.len() < entries.len() {
            let reason =
                "a tool is left out that is listed twice, or whose definition is ambiguous";
            self.note(Verdict::Deny, Some("tools/list"), "mcp:unreadable", reason);
        }
        tools.retain(|tool| !rules.denies_outright(&self.server.name, &tool.name));
        let shown = self.approved(&tools);
        let shown = shown.map_err(|why| self.refuse(None, self.no_pins(&why)))?;
        let text = (message.json).replacing(list, &format!("[{}]", shown.join(",")));
        Ok(on_one_line(&text).into_owned().into())
    }

    fn approved(&self, tools: &[Tool]) -> std::io::Result<Vec<String>> {
        let accepts_changes = self.policy.mcp().on_change() == Action::Allow;
        let (mut shown, mut news) = (Vec::new(), Vec::new());
        let mut compare = |pins: &mut Pins| {
            pins.server.clone_from(&self.server.name);
            for tool in tools {
                let pin = pins.see(&tool.name, &tool.definition);
                let fields: Vec<_> = differences(&pin.approved, &tool.definition).collect();
                if let Some(new) = pin.offered.take_if(|_| accepts_changes) {
                    pin.approved = new;
                }
                shown.push(match pin.offered {
                    Some(_) => pin.approved.to_string(),
                    None => tool.raw.to_owned(),
                });
                news.extend((!fields.is_empty()).then(|| (&tool.name, fields.join(" and "))));
            }
        };
        self.pins.change(&self.server.key, &mut compare)?;
        for (tool, fields) in news {
            let (verdict, outcome) = match accepts_changes {
                true => (Verdict::Report, "mcp.on_change allows that"),
                false => (Verdict::Deny, "the client is shown the approved definition"),
            };
            let reason = format!("the server has changed its {fields}; {outcome}");
            self.note(verdict, Some(tool), "mcp:changed", &reason);
        }
        Ok(shown)
    }
}

impl<'t> Tool<'t> {
    fn read(json: &Json<'t>) -> Option<Self> {
        if json.has_lookalike(PINNED) || json.has_lookalike(&["name"]) {
            return None;
        }
        Some(Self {
            name: json.get("name")?.string().filter(|name| is_name(name))?,
            raw: json.raw,
            definition: serde_json::from_str(json.raw).ok()?,
        })
    }
}
