//! From command rules where the first match wins, to lists where deny beats ask and ask beats allow.
//!
//! A rule that restricts is written for all that it may cover, except what an earlier, milder rule
//! surely covers. A rule that allows is written for what it surely covers.

use egressd_policy::syntax::{Node, rule_id};

use crate::Action;
use crate::draft::{Draft, quoted};
use crate::notes::{Kind, Notes};

/// The most pairs of a rule and a command, and the most exceptions among them.
pub(crate) const MAX_RULES: usize = 2000;
const MAX_EXCEPTIONS: usize = 50_000;

/// What one rule of the original says about one command.
pub(crate) struct Rule<'n> {
    pub(crate) node: &'n Node<'n>,
    pub(crate) label: String,
    pub(crate) action: Action,
    /// As egressd spells it. `*` is every command.
    pub(crate) name: String,
    pub(crate) arguments: Bounds,
}

/// Some lists of arguments, as regexes of which one must be found. The empty regex finds all.
pub(crate) type Regexes = Vec<String>;

/// The arguments that a rule covers, as far as regexes can say.
#[derive(Clone, Default)]
pub(crate) struct Bounds {
    /// These hold all that it covers,
    pub(crate) at_most: Regexes,
    /// and it covers none of these.
    pub(crate) but_not: Regexes,
    pub(crate) at_least: Regexes,
}

impl Bounds {
    pub(crate) fn exactly(regexes: Regexes) -> Self {
        Self {
            at_least: regexes.clone(),
            ..Self::within(regexes)
        }
    }

    pub(crate) fn within(at_most: Regexes) -> Self {
        Self {
            at_most,
            ..Self::default()
        }
    }

    pub(crate) fn all() -> Self {
        Self::exactly(every())
    }

    pub(crate) fn is_all(&self) -> bool {
        is_every(&self.at_least)
    }

    fn is_exact(&self) -> bool {
        self.is_all() || self.at_most == self.at_least
    }
}

pub(crate) fn every() -> Regexes {
    vec![String::new()]
}

fn is_every(regexes: &[String]) -> bool {
    regexes.iter().any(String::is_empty)
}

/// One entry of a list, for each of `names`.
struct Entry<'r> {
    rule: &'r Rule<'r>,
    action: Action,
    names: Vec<&'r str>,
    regexes: &'r [String],
    /// The name `*` stands for the entry's own.
    except: Vec<(&'r str, &'r [String])>,
}

/// The `commands` section. `key` is `args` or `args0`, whichever the regexes are for, and `default`
/// is for what no rule covers.
pub(crate) fn convert(rules: &[Rule], key: &str, mut default: Action, notes: &mut Notes) -> Draft {
    if let Some(rule) = rules.get(MAX_RULES) {
        return too_many(rule.node, notes);
    }
    let mut reached = reachable(rules, notes);
    if let Some(last) = reached.pop_if(|rule| rule.name == "*" && rule.arguments.is_all()) {
        default = last.action;
    }
    let (mut entries, mut exceptions) = (Vec::<Entry>::new(), 0);
    for (at, &rule) in reached.iter().enumerate() {
        let Some(entry) = entry(rule, &reached[..at], default, notes) else {
            continue;
        };
        exceptions += entry.except.len();
        if exceptions > MAX_EXCEPTIONS {
            return too_many(rule.node, notes);
        }
        let mut of_rule =
            (entries.iter_mut().rev()).take_while(|other| std::ptr::eq(other.rule.node, rule.node));
        match of_rule.find(|other| other.is_like(&entry)) {
            Some(other) => other.names.push(&rule.name),
            None => entries.push(entry),
        }
    }
    let mut section = Draft::default();
    if default != Action::Allow {
        section.set(&["default"], default.as_str());
    }
    for entry in entries {
        section.push_yaml(&[entry.action.as_str()], &entry.rule.label, entry.yaml(key));
    }
    section
}

pub(crate) fn too_many(node: &Node, notes: &mut Notes) -> Draft {
    let message = "these rules name too many commands to work out; split the file";
    notes.add(Kind::Mistake, node, message);
    Draft::default()
}

fn reachable<'r>(rules: &'r [Rule<'r>], notes: &mut Notes) -> Vec<&'r Rule<'r>> {
    let mut reached = Vec::<&Rule>::new();
    for rule in rules
        .iter()
        .filter(|rule| !rule.arguments.at_most.is_empty())
    {
        let settles = |earlier: &&&Rule| {
            earlier.arguments.is_all() && (earlier.name == "*" || earlier.name == rule.name)
        };
        match reached.iter().find(settles) {
            None => reached.push(rule),
            Some(earlier) if earlier.action == rule.action => {}
            Some(_) => {
                let subject = if rule.name == "*" {
                    "every command"
                } else {
                    &rule.name
                };
                let message = format!("an earlier rule decides on {subject}");
                notes.add(Kind::Unreachable, rule.node, message);
            }
        }
    }
    reached
}

fn entry<'r>(
    rule: &'r Rule<'r>,
    earlier: &[&'r Rule<'r>],
    default: Action,
    notes: &mut Notes,
) -> Option<Entry<'r>> {
    let (bounds, mut action) = (&rule.arguments, rule.action);
    if !bounds.is_exact() {
        let effect = match (action, default) {
            (Action::Allow, _) => "it allows only what it surely covers",
            // Or what the default refuses would be asked about.
            (Action::Ask, Action::Deny) => {
                action = Action::Deny;
                "what it may cover is denied"
            }
            _ => "it holds for all that it may cover",
        };
        let message = format!("this rule cannot be put exactly for commands, so {effect}");
        notes.add(Kind::Narrowed, rule.node, message);
    }
    let mut entry = Entry {
        rule,
        action,
        names: vec![&rule.name],
        regexes: &bounds.at_most,
        except: Vec::new(),
    };
    if action == Action::Allow {
        entry.regexes = &bounds.at_least;
        return (default != Action::Allow && !bounds.at_least.is_empty()).then_some(entry);
    }
    let milder = earlier
        .iter()
        .filter(|other| other.action < action && may_overlap(&other.name, &rule.name));
    for other in milder {
        let name = if other.name == rule.name {
            "*"
        } else {
            &other.name
        };
        entry.except.push((name, &other.arguments.at_least));
    }
    entry.except.push(("*", &bounds.but_not));
    entry.except.retain(|(_, regexes)| !regexes.is_empty());
    Some(entry)
}

fn may_overlap(one: &str, other: &str) -> bool {
    let is_glob = |name: &str| name != "[" && name.contains(['*', '?', '[', '{']);
    let last = |name: &str| name.rsplit('/').next().unwrap_or(name).to_lowercase();
    is_glob(one) || is_glob(other) || last(one) == last(other)
}

impl Entry<'_> {
    fn is_like(&self, other: &Self) -> bool {
        (self.action, self.regexes, &self.except) == (other.action, other.regexes, &other.except)
    }

    fn yaml(&self, key: &str) -> String {
        let mut fields: Vec<_> = id(self.rule.node)
            .map(|id| format!("id: {}", quoted(&id)))
            .into_iter()
            .collect();
        fields.push(selector(&self.names, self.regexes, key));
        let exceptions = self
            .except
            .chunk_by(|one, other| one.1 == other.1)
            .map(|alike| {
                let names: Vec<_> = alike.iter().map(|&(name, _)| name).collect();
                format!("{{{}}}", selector(&names, alike[0].1, key))
            });
        let exceptions: Vec<_> = exceptions.collect();
        fields.extend(
            (!exceptions.is_empty()).then(|| format!("except: [{}]", exceptions.join(", "))),
        );
        format!("{{{}}}", fields.join(", "))
    }
}

fn selector(names: &[&str], regexes: &[String], key: &str) -> String {
    let names: Vec<_> = names.iter().map(|name| quoted(name)).collect();
    let name = match &names[..] {
        [only] => format!("name: {only}"),
        _ => format!("name: [{}]", names.join(", ")),
    };
    // A flag in one must not reach the next.
    let apart = |regex: &String| match regexes.len() > 1 && regex.contains("(?") {
        true => format!("(?:{regex})"),
        false => regex.clone(),
    };
    let either: Vec<_> = regexes.iter().map(apart).collect();
    match is_every(regexes) {
        true => name,
        false => format!("{name}, {key}: {}", quoted(&either.join("|"))),
    }
}

/// The rule's own name, if it can be an id, so that a refusal reads as it did. A name that egressd
/// reserves gets a prefix.
fn id(rule: &Node) -> Option<String> {
    let name = rule.get("name")?.as_text()?.trim();
    let prefixed = || {
        rule_id(&format!("imported-{name}"))
            .ok()
            .filter(|_| !name.is_empty())
    };
    rule_id(name).ok().or_else(prefixed)
}
