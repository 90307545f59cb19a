//! Needs as YAML: a new policy, or lines added to one with its comments kept.

use std::path::Path;

use anyhow::{Context as _, Result};

use super::needs::{Need, Needs};
use crate::audit::counted;
use crate::context::PolicyFlags;

/// The first line of a learned policy, by which `--learn` knows a file that it may replace.
pub(super) const HEADING: &str =
    "# Learned by egressd. Review it: whatever the agent reached is allowed here.";

/// A policy that extends `base`, keeps the presets and denials of `flags`, and allows what passed and no more.
pub(super) fn new_policy(
    needs: &Needs,
    base: Option<&Path>,
    flags: &PolicyFlags,
) -> Result<String> {
    let mut lines = vec![HEADING.to_owned(), "version: 1".to_owned()];
    if let Some(base) = base {
        let base = base
            .to_str()
            .context("the policy's path is not UTF-8, so no policy can extend it")?;
        lines.push(format!("extends: [{}]", scalar(base)));
    }
    if !flags.presets.is_empty() {
        lines.push(format!(
            "use: [{}]",
            scalars(&flags.presets).collect::<Vec<_>>().join(", ")
        ));
    }
    lines.push("network:".to_owned());
    if base.is_some() {
        lines.extend(["  mode: enforce".to_owned(), "  default: deny".to_owned()]);
    }
    lines.push(
        if needs.passed.is_empty() {
            "  allow: []"
        } else {
            "  allow:"
        }
        .to_owned(),
    );
    lines.extend(
        needs
            .passed
            .iter()
            .map(|(entry, need)| item("    ", entry, need)),
    );
    if !needs.refused.is_empty() {
        lines.push("    # Tried, and refused as unlisted:".to_owned());
        lines.extend(
            needs
                .refused
                .iter()
                .map(|(entry, need)| item("    # ", entry, need)),
        );
    }
    if !flags.deny.is_empty() {
        lines.push("  deny:".to_owned());
        lines.extend(scalars(&flags.deny).map(|entry| format!("    - {entry}")));
    }
    Ok(lines.join("\n") + "\n")
}

fn item(indent: &str, entry: &str, need: &Need) -> String {
    let caution = need
        .caution
        .map(|caution| format!("; {caution}"))
        .unwrap_or_default();
    format!(
        "{indent}- {:32} # {}{caution}",
        scalar(entry),
        counted(need.uses, "time")
    )
}

/// The entries of a repeated flag, where commas separate several.
fn scalars(values: &[String]) -> impl Iterator<Item = String> {
    values
        .iter()
        .flat_map(|value| value.split(','))
        .map(|entry| scalar(entry.trim()))
}

/// `text` as a YAML string. A name with a dot can be nothing else, so it needs no quotes.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.contains('.')
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c))
        && !text.ends_with(':');
    if is_plain {
        text.to_owned()
    } else {
        serde_json::Value::from(text).to_string()
    }
}

/// `policy` with what passed added to `network.allow`. `None` if its layout is too unusual.
pub(super) fn add_to_policy(policy: &str, needs: &Needs) -> Option<String> {
    if needs.passed.is_empty() {
        return Some(policy.to_owned());
    }
    let mut lines: Vec<String> = policy.lines().map(str::to_owned).collect();
    if lines.iter().any(|line| line.contains('\r')) {
        return None;
    }
    let network = find_or_add_key(&mut lines, None, "network");
    if !is_blank(lines[network].split_once(':')?.1) {
        return None;
    }
    let allow = find_or_add_key(&mut lines, Some(network), "allow");
    let line = lines[allow].clone();
    let (key, value) = line.split_once(':')?;
    let value = value.trim_start();
    if let Some(rest) = value
        .strip_prefix('[')
        .filter(|rest| !rest.starts_with(']'))
    {
        let entries: Vec<_> = needs.passed.keys().map(|entry| scalar(entry)).collect();
        lines[allow] = format!("{key}: [{}, {rest}", entries.join(", "))
            .trim_end()
            .to_owned();
    } else {
        let rest = value.strip_prefix("[]").unwrap_or(value);
        if !is_blank(rest) {
            return None;
        } else if rest != value {
            lines[allow] = format!("{key}:{rest}");
        }
        let first = lines[allow + 1..].iter().find(|line| !is_blank(line));
        let indent = match first.filter(|line| line.trim_start().starts_with('-')) {
            Some(line) => indent_of(line).to_owned(),
            None => format!("{}  ", indent_of(key)),
        };
        let items = needs
            .passed
            .iter()
            .map(|(entry, need)| item(&indent, entry, need));
        lines.splice(allow + 1..allow + 1, items);
    }
    let newline = if policy.contains("\r\n") {
        "\r\n"
    } else {
        "\n"
    };
    Some(lines.join(newline) + newline)
}

/// The line of `key` at the top level, or directly under the line `parent`.
fn find_or_add_key(lines: &mut Vec<String>, parent: Option<usize>, key: &str) -> usize {
    let start = parent.map_or(0, |parent| parent + 1);
    let mut members = (lines.iter().enumerate().skip(start))
        .filter(|(_, line)| !is_blank(line))
        .take_while(|(_, line)| parent.is_none() || !indent_of(line).is_empty())
        .peekable();
    let indent = parent.map_or("", |_| {
        members.peek().map_or("  ", |(_, line)| indent_of(line))
    });
    let label = format!("{indent}{key}:");
    let found = members
        .find(|(_, line)| line.starts_with(&label))
        .map(|(index, _)| index);
    found.unwrap_or_else(|| {
        let index = parent.map_or(lines.len(), |_| start);
        lines.insert(index, label);
        index
    })
}

fn is_blank(text: &str) -> bool {
    text.trim_start()
        .chars()
        .next()
        .is_none_or(|first| first == '#')
}

fn indent_of(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

#[cfg(test)]
mod tests {
    use egressd_policy::{Loader, Target};

    use super::*;

    fn needs(entries: &[&str]) -> Needs {
        let mut needs = Needs::default();
        needs.passed.extend(
            entries
                .iter()
                .map(|entry| (entry.to_string(), Need::default())),
        );
        needs
    }

    #[track_caller]
    fn allows(policy: &str, target: &str) -> bool {
        let policy = Loader::new()
            .file("policy.yaml", policy)
            .load()
            .expect(policy);
        policy
            .network()
            .decide(&Target::parse(target, Some(443)).unwrap())
            .permit()
            .is_ok()
    }

    #[test]
    fn names_that_yaml_would_misread_stay_names() {
        let entries = [
            "null",
            "true",
            "-.inf",
            "1e3",
            "[2001:db8::1]:22",
            "10.1.2.3:22",
            "a.example:22",
        ];
        let policy = new_policy(&needs(&entries), None, &PolicyFlags::default()).unwrap();
        assert!(
            entries.iter().all(|entry| allows(&policy, entry)),
            "{policy}"
        );
        assert!(!allows(&policy, "a.example:443"));
    }

    #[test]
    fn adding_keeps_what_a_policy_had_in_each_usual_layout() {
        for (body, had_old) in [
            ("", false),
            ("network:\n  deny: [bad.example]\n", false),
            (
                "network:\n  allow: []  # none yet\naudit: {max_age: 1d}\n",
                false,
            ),
            (
                "network: # out\n    allow_private: [10.0.0.1]\n    allow: [old.example]",
                true,
            ),
            (
                "network:\r\n  allow:\r\n  # first\r\n  - old.example\r\n",
                true,
            ),
            ("network:\n  allow: [\n    old.example,\n  ]\n", true),
        ] {
            let before = format!("# mine\nversion: 1\n{body}");
            let after = add_to_policy(&before, &needs(&["new.example", "[::1]:22"])).unwrap();
            assert!(
                allows(&after, "new.example") && allows(&after, "[::1]:22"),
                "{after}"
            );
            assert_eq!(allows(&after, "old.example"), had_old, "{after}");
            let comments = before
                .lines()
                .filter_map(|line| Some(&line[line.find('#')?..]));
            comments.for_each(|comment| assert!(after.contains(comment), "{after}"));
        }
        assert!(add_to_policy("network: {allow: []}", &needs(&["new.example"])).is_none());
    }
}
