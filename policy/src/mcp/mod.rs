//! The `mcp` section: which tools may be called. Deny beats ask, and ask beats allow.

mod rule;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use self::rule::Rule;
use crate::decision::{Action, Decision, Remedy};
use crate::parse::{FromYaml, Node, Reader};
pub use rule::{ToolArgument, fold_name};

#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
pub struct McpSettings {
    /// What happens to a call that no rule covers: allow, or deny if there is an `allow` list.
    #[serde(skip_serializing_if = "Option::is_none")]
    default: Option<Action>,
    /// Tools that may be called, by name or glob.
    #[yaml(read = Action::Allow.read_tool_rule)]
    #[serde(skip_serializing_if = "Option::is_none")]
    allow: Option<Vec<Arc<Rule>>>,
    /// Tools whose calls need approval.
    #[yaml(read = Action::Ask.read_tool_rule)]
    ask: Vec<Arc<Rule>>,
    /// Tools that are refused, whatever allows them. Without `args`, they are not listed either.
    #[yaml(read = Action::Deny.read_tool_rule)]
    deny: Vec<Arc<Rule>>,
    /// What happens to a call of a tool whose description or schema has changed. The default is ask.
    #[serde(skip_serializing_if = "Option::is_none")]
    on_change: Option<Action>,
    #[serde(skip)]
    is_given: bool,
    /// Another section that holds as well. The stricter of the two decides.
    #[serde(skip)]
    outer: Option<Box<Self>>,
}

impl McpSettings {
    /// Without the section, the proxy does not look for MCP.
    pub fn is_absent(&self) -> bool {
        !self.is_given
    }

    /// For a tool whose definition is no longer the one that was first seen.
    pub fn on_change(&self) -> Action {
        let outer = self.outer.as_ref().map(|outer| outer.on_change());
        self.on_change.max(outer).unwrap_or(Action::Ask)
    }

    /// The `server` of each rule that has one, as written.
    pub fn servers(&self) -> impl Iterator<Item = &str> {
        self.rules().filter_map(|rule| rule.server())
    }

    /// Whether some rule is meant for this server in particular.
    pub fn names_server(&self, server: &str) -> bool {
        self.rules()
            .any(|rule| rule.server().is_some() && rule.covers_server(server))
    }

    pub fn decide(&self, server: &str, tool: &str, arguments: &[ToolArgument]) -> Decision<'_> {
        let own = self.decide_alone(server, tool, arguments);
        match (self.outer.as_ref()).map(|outer| outer.decide(server, tool, arguments)) {
            Some(outer) if outer.action >= own.action => outer,
            _ => own,
        }
    }

    fn decide_alone(&self, server: &str, tool: &str, arguments: &[ToolArgument]) -> Decision<'_> {
        let covers =
            |rule: &&Arc<Rule>| rule.covers_tool(server, tool) && rule.covers_arguments(arguments);
        // An ask rule ignores case, which must not turn a denial by default into a question.
        let is_closed =
            || self.unlisted() == Action::Deny && !self.allowed().iter().any(|rule| covers(&rule));
        let counts = |rule: &&Arc<Rule>| {
            rule.action != Action::Ask || !rule.is_spelled_unlike(tool) || !is_closed()
        };
        let lists = [&self.deny[..], &self.ask, self.allowed()];
        let rule = lists.into_iter().find_map(|rules| {
            let covering = rules.iter().filter(covers).filter(counts);
            // The lowest id, so that order never matters.
            covering.min_by_key(|rule| &rule.id)
        });
        let action = rule.map_or(self.unlisted(), |rule| rule.action);
        let reason = match (rule.is_some(), action) {
            (true, Action::Allow) => "an allow rule covers it",
            (true, Action::Ask) => "an ask rule covers it",
            (true, Action::Deny) => "a deny rule covers it",
            (false, Action::Allow) => "no rule covers it, and the default is allow",
            (false, Action::Ask) => "no rule covers it, and the default is ask",
            (false, Action::Deny) => "no allow rule covers it",
        };
        let id = rule.map_or("mcp:default", |rule| &rule.id);
        Decision::new(action, id, reason).lifted_by(|| match rule {
            Some(rule) => Remedy::other(format!(
                "remove or narrow the mcp.deny entry for {}",
                rule.name()
            )),
            None => Remedy::other("add the tool, with these arguments, to mcp.allow"),
        })
    }

    /// Whether every call of the tool is denied, whatever its arguments.
    pub fn denies_outright(&self, server: &str, tool: &str) -> bool {
        let covers = |rule: &Arc<Rule>| rule.covers_tool(server, tool);
        (self.deny.iter()).any(|rule| covers(rule) && !rule.looks_at_arguments())
            || self.unlisted() == Action::Deny && !self.ask.iter().chain(self.allowed()).any(covers)
            || (self.outer.iter()).any(|outer| outer.denies_outright(server, tool))
    }

    /// What a remembered approval covers, when the rule with this id asks: the tool, or those of its
    /// calls that the rule picks by their arguments.
    pub fn extent_of_answer(&self, server: &str, tool: &str, id: &str) -> String {
        let outer = self.outer.iter().flat_map(|outer| &outer.ask);
        match (self.ask.iter().chain(outer)).any(|rule| rule.id == id && rule.looks_at_arguments())
        {
            true => format!("{server}/{tool} under {id}"),
            false => format!("{server}/{tool}"),
        }
    }

    fn allowed(&self) -> &[Arc<Rule>] {
        self.allow.as_deref().unwrap_or_default()
    }

    fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.deny.iter().chain(&self.ask).chain(self.allowed())
    }

    fn unlisted(&self) -> Action {
        self.default.unwrap_or(match self.allow {
            Some(_) => Action::Deny,
            None => Action::Allow,
        })
    }

    pub(crate) fn put_within(&mut self, outer: &Self) {
        match &mut self.outer {
            Some(nearer) => nearer.put_within(outer),
            None => self.outer = Some(Box::new(outer.clone())),
        }
    }

    pub(crate) fn restrict_by(&mut self, own: Self) {
        self.is_given |= own.is_given;
        self.on_change = (own.on_change.map(|own| own.max(self.on_change()))).or(self.on_change);
        self.ask.extend_from_slice(&own.ask);
        self.deny.extend_from_slice(&own.deny);
        if own.unlisted() != Action::Allow {
            self.outer = Some(own.into());
        }
    }

    /// Puts a client's section on top of the global one: lists add up, single values override.
    pub(crate) fn build_on(&mut self, global: &Self) {
        self.is_given |= global.is_given;
        self.outer.clone_from(&global.outer);
        self.default = self.default.or(global.default);
        self.on_change = self.on_change.or(global.on_change);
        self.ask.extend_from_slice(&global.ask);
        self.deny.extend_from_slice(&global.deny);
        if let Some(rules) = &global.allow {
            self.allow.get_or_insert_default().extend_from_slice(rules);
        }
    }

    /// Even an empty section makes the proxy look for MCP.
    pub(crate) fn enable_and_merge(&mut self, reader: &mut Reader, node: &Node) {
        self.is_given = true;
        self.merge(reader, node);
    }
}
