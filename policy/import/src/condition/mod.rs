//! AgentVault's CEL conditions, judged ahead of time.
//!
//! A condition is run with as much of the event as is known. CEL's logic gives an answer wherever
//! the rest does not matter.

mod arguments;
mod tree;

use std::collections::HashMap;
use std::ops::RangeInclusive;

use cel::common::ast::{Expr, LiteralValue, operators};
use cel::parser::Parser;
use cel::{Context, IdedExpr, Value};

use self::tree::{event_field, literals, number, text, walk};
use crate::Fit;
use crate::network::Hosts;

const MAX_SOURCE_BYTES: usize = 4096;
/// The parser and the interpreter recurse once for each operator or bracket of a chain.
const MAX_OPERATORS: usize = 200;
const MAX_NESTING: u16 = 24;
const STACK_BYTES: usize = 64 << 20;
const COMPARISONS: &[&str] = &[
    operators::EQUALS,
    operators::NOT_EQUALS,
    operators::LESS,
    operators::LESS_EQUALS,
    operators::GREATER,
    operators::GREATER_EQUALS,
    operators::IN,
];

pub(crate) struct Condition {
    tree: IdedExpr,
    cost: usize,
    /// Whether it can be run on part of an event.
    is_runnable: bool,
}

/// Runs `work` on a stack that the deepest condition within the limits fits on.
pub(crate) fn with_room<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, work)
            .ok()?
            .join()
            .ok()
    })
}

impl Condition {
    pub(crate) fn parse(source: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES
            || source.matches(|c| "([{.!?+-*/%<>".contains(c)).count() > MAX_OPERATORS
        {
            return Err(format!(
                "a condition has at most {MAX_SOURCE_BYTES} bytes and {MAX_OPERATORS} operators"
            ));
        }
        let tree = Parser::new()
            .max_recursion_depth(MAX_NESTING)
            .parse(source)
            .map_err(|error| {
                format!(
                    "this is not valid CEL: {}",
                    error.to_string().lines().next().unwrap_or_default()
                )
            })?;
        let parts = walk(&tree);
        let is_loop = |part: &&IdedExpr| matches!(part.expr, Expr::Comprehension(_));
        // Loops in loops could run for ever, and a test of the whole event would miss what is unknown.
        let nests_loops = parts
            .iter()
            .copied()
            .filter(is_loop)
            .any(|outer| walk(outer)[1..].iter().any(is_loop));
        let events = parts
            .iter()
            .filter(|part| matches!(&part.expr, Expr::Ident(name) if name == "event"))
            .count();
        let fields = parts
            .iter()
            .filter(|part| event_field(part).is_some())
            .count();
        Ok(Self {
            cost: parts.len(),
            is_runnable: !nests_loops && events == fields,
            tree,
        })
    }

    /// A measure of the work of one judgement.
    pub(crate) fn cost(&self) -> usize {
        self.cost
    }

    /// The uses of a field that compare it with literals, and whether there are no others.
    fn compared(&self, field: &str) -> (Vec<(&str, &LiteralValue)>, bool) {
        let (parts, mut found, mut uses) = (walk(&self.tree), Vec::new(), 0);
        for part in &parts {
            let Expr::Call(call) = &part.expr else {
                continue;
            };
            let operands: Vec<_> = call
                .target
                .as_deref()
                .into_iter()
                .chain(&call.args)
                .collect();
            let literals = match operands[..] {
                [left, right] if event_field(left) == Some(field) => literals(right),
                [left, right] if event_field(right) == Some(field) && call.target.is_none() => {
                    literals(left)
                }
                _ => None,
            };
            let name = call.func_name.as_str();
            let is_sharp = |literal: &&LiteralValue| match (field, literal) {
                ("port", LiteralValue::Int(_)) => COMPARISONS.contains(&name),
                (_, LiteralValue::String(text)) if name == "endsWith" => text.starts_with('.'),
                (_, LiteralValue::String(_)) => {
                    [operators::EQUALS, operators::NOT_EQUALS, operators::IN].contains(&name)
                }
                _ => false,
            };
            if let Some(literals) = literals.filter(|literals| literals.iter().all(is_sharp)) {
                found.extend(literals.into_iter().map(|literal| (name, literal)));
                uses += 1;
            }
        }
        (
            found,
            uses == parts
                .iter()
                .filter(|part| event_field(part) == Some(field))
                .count(),
        )
    }

    pub(crate) fn hosts(&self) -> Vec<Hosts> {
        let set = |(how, literal): (&str, &LiteralValue)| {
            let star = if how == "endsWith" { "*" } else { "" };
            Hosts::parse(&format!("{star}{}", text(literal)?)).ok()
        };
        self.compared("host")
            .0
            .into_iter()
            .filter_map(set)
            .collect()
    }

    pub(crate) fn ports(&self) -> Vec<u16> {
        let port = |(_, literal): (&str, &LiteralValue)| u16::try_from(number(literal)?).ok();
        self.compared("port")
            .0
            .into_iter()
            .filter_map(port)
            .collect()
    }

    /// The texts that it compares a field with.
    pub(crate) fn names(&self, field: &str) -> Vec<&str> {
        self.compared(field)
            .0
            .into_iter()
            .filter_map(|(_, literal)| text(literal))
            .collect()
    }

    /// Where a field is only compared with literals, one sample stands for all that lies between them.
    pub(crate) fn for_connection(&self, hosts: &Hosts, ports: &RangeInclusive<u16>) -> Fit {
        let (literals, is_sharp) = self.compared("host");
        let sample = match hosts {
            Hosts::Below(name) | Hosts::FarBelow(name) => format!("?.{name}"),
            _ => "?".to_owned(),
        };
        let is_sharp = is_sharp && literals.len() == self.hosts().len();
        let host = hosts.single().or(is_sharp.then_some(sample));
        let port =
            (ports.len() == 1 || self.compared("port").1).then_some(i64::from(*ports.start()));
        let known = [
            ("host", host.map(Value::from)),
            ("port", port.map(Value::from)),
        ];
        self.run("net.egress", &known)
    }

    /// For an event of which only the action, and perhaps one more field, is known.
    pub(crate) fn for_event(&self, action: &str, field: &'static str, value: Option<&str>) -> Fit {
        self.run(action, &[(field, value.map(Value::from))])
    }

    /// For an MCP call. None stands for a name that the condition does not compare with.
    pub(crate) fn for_call(&self, action: &str, server: Option<&str>, tool: Option<&str>) -> Fit {
        let known = [("server", server), ("tool", tool)].map(|(field, name)| {
            let (uses, is_sharp) = self.compared(field);
            let is_sharp = is_sharp && uses.iter().all(|(how, _)| *how != "endsWith");
            (field, name.or(is_sharp.then_some("\0")).map(Value::from))
        });
        self.run(action, &known)
    }

    /// Whether the host and port settle it, in a way that host entries can express.
    pub(crate) fn is_exact_for_connections(&self) -> bool {
        let is_known = |field| matches!(field, "action" | "host" | "port");
        self.is_runnable
            && walk(&self.tree)
                .into_iter()
                .filter_map(event_field)
                .all(is_known)
            && self.compared("host").1
            && self.compared("port").1
    }

    fn run(&self, action: &str, known: &[(&'static str, Option<Value>)]) -> Fit {
        self.run_part(&self.tree, action, known)
    }

    fn run_part(
        &self,
        part: &IdedExpr,
        action: &str,
        known: &[(&'static str, Option<Value>)],
    ) -> Fit {
        let mut event = HashMap::from([("action", Value::from(action))]);
        event.extend(
            known
                .iter()
                .filter_map(|(field, value)| Some((*field, value.clone()?))),
        );
        let mut context = Context::default();
        context.add_variable_from_value("event", event);
        match self.is_runnable.then(|| Value::resolve(part, &context)) {
            Some(Ok(Value::Bool(truth))) => truth.into(),
            _ => Fit::Maybe,
        }
    }
}
