//! What a condition leaves open about a command's arguments, as a regex that matches at least as much.

use cel::IdedExpr;
use cel::common::ast::{Expr, operators};
use egressd_policy::syntax::translate_go_regex;

use super::Condition;
use super::tree::{event_field, literals, number, text};
use crate::Fit;
use crate::commands::Arguments;

impl Condition {
    pub(super) fn arguments(&self, part: &IdedExpr, name: &str) -> Arguments {
        match (
            self.run(part, "shell.exec", &[("cmd", Some(name.into()))]),
            &part.expr,
        ) {
            (Fit::Yes, _) => Arguments::Any,
            (Fit::No, _) => Arguments::Matching(Vec::new()),
            (_, Expr::Call(call)) if call.func_name == operators::LOGICAL_OR => {
                let mut regexes = Vec::new();
                for side in &call.args {
                    let Arguments::Matching(more) = self.arguments(side, name) else {
                        return Arguments::Unknown;
                    };
                    regexes.extend(more);
                }
                Arguments::Matching(regexes)
            }
            // Whatever meets all sides meets any one of them.
            (_, Expr::Call(call)) if call.func_name == operators::LOGICAL_AND => {
                let mut sides = call.args.iter().map(|side| self.arguments(side, name));
                sides
                    .find(|side| matches!(side, Arguments::Matching(_)))
                    .unwrap_or(Arguments::Unknown)
            }
            _ => argument_regex(part, name)
                .map_or(Arguments::Unknown, |regex| Arguments::Matching(vec![regex])),
        }
    }
}

/// For `event.argv[N] == ...` and `event.argv.exists(a, ...)`, with the tests that `test_regex` knows.
fn argument_regex(part: &IdedExpr, name: &str) -> Option<String> {
    if let Expr::Comprehension(each) = &part.expr {
        let Expr::Call(step) = &each.loop_step.expr else {
            return None;
        };
        let is_exists = step.func_name == operators::LOGICAL_OR
            && event_field(&each.iter_range) == Some("argv");
        let (subject, regex) = test_regex(step.args.get(1).filter(|_| is_exists)?)?;
        let regex = format!("(^| ){regex}");
        // argv starts with the command itself, which egressd's `args` leaves out.
        let fits_name = regex::Regex::new(&regex).is_ok_and(|regex| regex.is_match(name));
        return (subject.expr == Expr::Ident(each.iter_var.clone()) && !fits_name).then_some(regex);
    }
    let (subject, regex) = test_regex(part)?;
    let Expr::Call(index) = &subject.expr else {
        return None;
    };
    let [list, position] = &index.args[..] else {
        return None;
    };
    let position = number(literals(position)?.first()?)?;
    let is_argument =
        index.func_name == operators::INDEX && event_field(list) == Some("argv") && position > 0;
    is_argument.then(|| format!("{}{regex}", if position == 1 { "^" } else { " " }))
}

/// What a test of one text is about, and a regex for the text from its start.
fn test_regex(part: &IdedExpr) -> Option<(&IdedExpr, String)> {
    let Expr::Call(call) = &part.expr else {
        return None;
    };
    let operands: Vec<_> = call
        .target
        .as_deref()
        .into_iter()
        .chain(&call.args)
        .collect();
    let [subject, other] = operands[..] else {
        return None;
    };
    let texts: Vec<_> = literals(other)?
        .into_iter()
        .map(text)
        .collect::<Option<_>>()?;
    let escaped = |text: &&str| regex::escape(text).replace("\\-", "-");
    let words = match &texts[..] {
        [one] => escaped(one),
        _ => format!(
            "({})",
            texts.iter().map(escaped).collect::<Vec<_>>().join("|")
        ),
    };
    let regex = match call.func_name.as_str() {
        operators::EQUALS | operators::IN => format!("{words}( |$)"),
        "startsWith" => words,
        "endsWith" => format!("(?s:.*){words}( |$)"),
        "contains" => format!("(?s:.*){words}"),
        "matches"
            if !texts.first()?.contains(['^', '$'])
                && !texts[0].contains("\\A")
                && !texts[0].contains("\\z") =>
        {
            format!("(?s:.*)(?:{})", translate_go_regex(texts[0], None).ok()?)
        }
        _ => return None,
    };
    Some((subject, regex))
}
