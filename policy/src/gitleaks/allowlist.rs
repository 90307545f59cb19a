//! gitleaks allowlists, as far as they hold for traffic, which has no paths and no commits.

use super::table::{items, warn_of_others};
use super::translated;
use crate::parse::{Node, Reader, SpannedText};

const KEYS: &[&str] = &[
    "description",
    "condition",
    "commits",
    "paths",
    "regexes",
    "regexTarget",
    "stopwords",
    "targetRules",
];

#[derive(Clone, Default)]
pub(super) struct Allowlist {
    pub(super) secrets: Vec<SpannedText>,
    pub(super) matches: Vec<SpannedText>,
    /// The ids of the rules that it is for; none means all.
    pub(super) rules: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Secret,
    Match,
    Line,
}

/// The allowlists of a rule or a file, in the old form and the new.
pub(super) fn read_all(table: &Node, reader: &mut Reader) -> Vec<Allowlist> {
    let lists = [items(table, "allowlist"), items(table, "allowlists")];
    lists
        .concat()
        .into_iter()
        .filter_map(|list| read(list, reader))
        .collect()
}

fn read(table: &Node, reader: &mut Reader) -> Option<Allowlist> {
    const CONDITIONS: &[(&str, bool)] = &[
        ("or", false),
        ("||", false),
        ("", false),
        ("and", true),
        ("&&", true),
    ];
    const TARGETS: &[(&str, Target)] = &[
        ("secret", Target::Secret),
        ("", Target::Secret),
        ("match", Target::Match),
        ("line", Target::Line),
    ];
    warn_of_others(table, KEYS, reader);
    let needs_all = table
        .get("condition")
        .map_or(Some(false), |word| reader.choice(word, CONDITIONS))?;
    let target = table
        .get("regexTarget")
        .map_or(Some(Target::Secret), |word| reader.choice(word, TARGETS))?;
    let [paths, commits, mut regexes, stopwords, rules] =
        ["paths", "commits", "regexes", "stopwords", "targetRules"].map(|key| items(table, key));
    let location = paths.first().or(commits.first());
    if let Some(location) = location {
        reader.warn(
            location,
            "paths and commits exempt nothing here: traffic has neither",
            "",
        );
    }
    if let (Target::Line, Some(first)) = (target, regexes.first()) {
        reader.warn(
            first,
            "regexes on the line exempt nothing here: the agent writes the line",
            "match the secret itself",
        );
    }
    if needs_all && !regexes.is_empty() && !stopwords.is_empty() {
        reader.warn(
            table,
            "regexes AND stopwords exempt nothing here",
            "make one regex of them",
        );
        return None;
    }
    if needs_all && location.is_some() {
        return None;
    }
    regexes.retain(|_| target != Target::Line);
    let mut list = Allowlist::default();
    let patterns = if target == Target::Match {
        &mut list.matches
    } else {
        &mut list.secrets
    };
    patterns.extend(
        regexes
            .iter()
            .filter_map(|regex| translated(regex, None, reader)),
    );
    let words = stopwords
        .iter()
        .filter_map(|word| word.as_text())
        .filter(|word| !word.is_empty());
    let words: Vec<_> = words.map(regex_syntax::escape).collect();
    if !words.is_empty() {
        list.secrets.push(SpannedText {
            text: format!("(?i){}", words.join("|")),
            span: reader.span(table),
        });
    }
    list.rules = rules
        .iter()
        .filter_map(|id| id.as_text())
        .map(str::to_owned)
        .collect();
    Some(list)
}
