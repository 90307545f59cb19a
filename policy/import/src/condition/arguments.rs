//! What a condition says about a command's arguments, as regexes for `args0`, in which each
//! argument ends in a NUL.

use cel::IdedExpr;
use cel::common::ast::{Expr, operators};
use egressd_policy::syntax::translate_go_regex;

use super::Condition;
use super::tree::{event_field, literals, number, text};
use crate::Fit;
use crate::commands::{Bounds, every};

const ANY: &str = r"[^\x00]*";
const END: &str = r"\x00";
/// A test of a later argument is taken to be unknown.
const MAX_POSITION: i64 = 32;

impl Condition {
    pub(crate) fn for_command(&self, name: &str) -> Bounds {
        self.bounds(&self.tree, name)
    }

    fn bounds(&self, part: &IdedExpr, name: &str) -> Bounds {
        let call = match (self.for_name(part, name), &part.expr) {
            (Fit::Yes, _) => return Bounds::all(),
            (Fit::No, _) => return Bounds::default(),
            (_, Expr::Call(call)) => call,
            _ => return of_any_argument(part, name).unwrap_or_else(unknown),
        };
        match (call.func_name.as_str(), &call.args[..]) {
            (operators::LOGICAL_OR, sides) => {
                either(sides.iter().map(|side| self.bounds(side, name)))
            }
            // A test that fails, as of an argument that is not there, is not true when negated.
            (operators::LOGICAL_NOT, [inner]) => Bounds {
                but_not: self.bounds(inner, name).at_least,
                ..unknown()
            },
            _ => self.all_of(part, name),
        }
    }

    fn for_name(&self, part: &IdedExpr, name: &str) -> Fit {
        self.run_part(part, "shell.exec", &[("cmd", Some(name.into()))])
    }

    /// Tests of different positions make one regex. Of any others, one stands for all.
    fn all_of(&self, part: &IdedExpr, name: &str) -> Bounds {
        let (mut positions, mut others) = (Vec::<Option<Word>>::new(), Vec::new());
        let mut ahead = vec![part];
        while let Some(side) = ahead.pop() {
            if let Expr::Call(call) = &side.expr
                && call.func_name == operators::LOGICAL_AND
            {
                ahead.extend(&call.args);
            } else if let Some((position, word)) = of_a_position(side) {
                positions.resize_with(positions.len().max(position), || None);
                match (&mut positions[position - 1], word) {
                    (Some(_), Some(_)) => others.push(unknown()),
                    (place, word) => *place = place.take().or(word),
                }
            } else if std::ptr::eq(side, part) {
                others.push(unknown());
            } else {
                others.extend(Some(self.bounds(side, name)).filter(|bounds| !bounds.is_all()));
            }
        }
        if !positions.is_empty() {
            let words = positions
                .iter()
                .map(|word| word.as_ref().map_or(ANY, |word| &word.regex));
            let regex = format!("^{}{END}", words.collect::<Vec<_>>().join(END));
            let is_exact = positions.iter().flatten().all(|word| word.is_exact);
            others.push(Word { regex, is_exact }.bounds());
        }
        if others.len() < 2 {
            return others.pop().unwrap_or_else(Bounds::all);
        }
        let narrowest = others
            .iter()
            .map(|side| &side.at_most)
            .min_by_key(|regexes| {
                let is_vague = |regex: &String| regex.replace(ANY, "").replace(END, "").len() < 2;
                (
                    !regexes.is_empty(),
                    regexes.iter().any(String::is_empty),
                    regexes.iter().any(is_vague),
                )
            });
        Bounds {
            at_most: narrowest.cloned().unwrap_or_else(every),
            but_not: others
                .iter()
                .flat_map(|side| side.but_not.clone())
                .collect(),
            at_least: Vec::new(),
        }
    }
}

fn unknown() -> Bounds {
    Bounds::within(every())
}

fn either(sides: impl Iterator<Item = Bounds>) -> Bounds {
    let possible = sides.filter(|side| !side.at_most.is_empty());
    let joined = possible.reduce(|one, other| Bounds {
        at_most: [one.at_most, other.at_most].concat(),
        but_not: Vec::new(),
        at_least: [one.at_least, other.at_least].concat(),
    });
    joined.unwrap_or_default()
}

/// A regex, which if it is not exact matches more than its test does.
struct Word {
    regex: String,
    is_exact: bool,
}

impl Word {
    fn bounds(self) -> Bounds {
        match self.is_exact {
            true => Bounds::exactly(vec![self.regex]),
            false => Bounds::within(vec![self.regex]),
        }
    }
}

/// For a test of `event.argv[N]`, or one that only says that it is there: N, and the test.
fn of_a_position(part: &IdedExpr) -> Option<(usize, Option<Word>)> {
    let (function, subject, other) = operation(part)?;
    let Expr::Call(inner) = &subject.expr else {
        return None;
    };
    let whole_number = |part| number(literals(part)?.first()?);
    let operands: Vec<_> = inner
        .target
        .as_deref()
        .into_iter()
        .chain(&inner.args)
        .collect();
    let (position, word) = match (
        inner.func_name.as_str(),
        &operands[1.min(operands.len())..],
        function,
    ) {
        _ if event_field(operands.first()?) != Some("argv") => return None,
        ("size", [], operators::GREATER) => (whole_number(other)?, None),
        ("size", [], operators::GREATER_EQUALS) => (whole_number(other)?.checked_sub(1)?, None),
        (operators::INDEX, [index], _) => (whole_number(index)?, Some(word(function, other)?)),
        _ => return None,
    };
    (1..=MAX_POSITION)
        .contains(&position)
        .then_some((position as usize, word))
}

/// For `event.argv.exists(a, TEST)`.
fn of_any_argument(part: &IdedExpr, name: &str) -> Option<Bounds> {
    let Expr::Comprehension(each) = &part.expr else {
        return None;
    };
    let (operators::LOGICAL_OR, _, test) = operation(&each.loop_step)? else {
        return None;
    };
    let mut ahead = vec![test];
    let mut sides = Vec::new();
    while let Some(test) = ahead.pop() {
        let (function, subject, other) = operation(test)?;
        if function == operators::LOGICAL_OR {
            ahead.extend([other, subject]);
            continue;
        }
        let is_each = matches!(&subject.expr, Expr::Ident(variable) if *variable == each.iter_var);
        let Word { regex, is_exact } = word(function, other).filter(|_| is_each)?;
        let regex = format!("(^|{END}){regex}{END}");
        // Their list starts with the command itself.
        let fits_name = regex::Regex::new(&regex)
            .ok()?
            .is_match(&format!("{name}\0"));
        sides.push(match fits_name {
            true => unknown(),
            false => Word { regex, is_exact }.bounds(),
        });
    }
    (event_field(&each.iter_range) == Some("argv")).then(|| either(sides.into_iter()))
}

/// A function or an operator, and its two operands.
fn operation(part: &IdedExpr) -> Option<(&str, &IdedExpr, &IdedExpr)> {
    let Expr::Call(call) = &part.expr else {
        return None;
    };
    match (call.target.as_deref(), &call.args[..]) {
        (Some(left), [right]) | (None, [left, right]) => Some((&call.func_name, left, right)),
        _ => None,
    }
}

/// A regex for one whole argument that passes a test.
fn word(function: &str, operand: &IdedExpr) -> Option<Word> {
    let texts: Vec<_> = literals(operand)?
        .into_iter()
        .map(text)
        .collect::<Option<_>>()?;
    let is_list = matches!(operand.expr, Expr::List(_));
    if texts.is_empty() || is_list != (function == operators::IN) || texts.concat().contains('\0') {
        return None;
    }
    let escaped: Vec<_> = texts
        .iter()
        .map(|text| regex::escape(text).replace(r"\-", "-"))
        .collect();
    let (regex, is_exact) = match (function, &escaped[0]) {
        (operators::IN, _) => (format!("({})", escaped.join("|")), true),
        (operators::EQUALS, text) => (text.clone(), true),
        ("startsWith", text) => (format!("{text}{ANY}"), true),
        ("endsWith", text) => (format!("{ANY}{text}"), true),
        ("contains", text) => (format!("{ANY}{text}{ANY}"), true),
        // It may match across the end of an argument.
        ("matches", _) => (within_a_word(texts[0])?, false),
        _ => return None,
    };
    Some(Word { regex, is_exact })
}

fn within_a_word(pattern: &str) -> Option<String> {
    let is_simple = !pattern.contains('|');
    let (before, pattern) = match pattern.strip_prefix('^').filter(|_| is_simple) {
        Some(rest) => ("", rest),
        None => (ANY, pattern),
    };
    let (pattern, after) = match pattern.strip_suffix('$').filter(|_| is_simple) {
        Some(rest) => (rest, ""),
        None => (pattern, ANY),
    };
    let rest = pattern.replace(r"\[", "").replace("[^", "");
    if ["^", "$", r"\A", r"\z", r"\Q"]
        .iter()
        .any(|anchor| rest.contains(anchor))
    {
        return None;
    }
    Some(format!(
        "{before}(?:{}){after}",
        translate_go_regex(pattern).ok()?
    ))
}
