//! Writes the needed entries as YAML: a new policy, or lines added to one with its comments kept.

use std::path::Path;

use anyhow::{Context as _, Result};

use super::needs::{Need, Needs};
use crate::locations::Additions;
use crate::policy_edit::{Item, add_items, scalar};
use crate::units::counted;

/// The first line of a learned policy, by which `--learn` knows a file that it may replace.
pub(crate) const HEADING: &str =
    "# Learned by egressd. Review it: whatever the agent reached is allowed here.";

/// A policy that extends `base`, keeps the presets and denials of `flags`, and allows only what passed.
pub fn new_policy(needs: &Needs, base: Option<&Path>, flags: &Additions) -> Result<String> {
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
            .map(|(entry, need)| item(entry, need).line("    ")),
    );
    if !needs.refused.is_empty() {
        lines.push("    # Tried, and refused as unlisted:".to_owned());
        lines.extend(
            needs
                .refused
                .iter()
                .map(|(entry, need)| item(entry, need).line("    # ")),
        );
    }
    if !flags.deny.is_empty() {
        lines.push("  deny:".to_owned());
        lines.extend(scalars(&flags.deny).map(|entry| format!("    - {entry}")));
    }
    Ok(lines.join("\n") + "\n")
}

fn item(entry: &str, need: &Need) -> Item {
    let caution = need
        .caution
        .map(|caution| format!("; {caution}"))
        .unwrap_or_default();
    Item {
        value: scalar(entry),
        comment: counted(need.uses, "time") + &caution,
    }
}

/// The entries of a repeated flag, where commas separate several.
fn scalars(values: &[String]) -> impl Iterator<Item = String> {
    values
        .iter()
        .flat_map(|value| value.split(','))
        .map(|entry| scalar(entry.trim()))
}

/// `policy` with what passed added to `network.allow`. `None` if its layout is too unusual.
pub(crate) fn add_to_policy(policy: &str, needs: &Needs) -> Option<String> {
    if needs.passed.is_empty() {
        return Some(policy.to_owned());
    }
    let items: Vec<_> = needs
        .passed
        .iter()
        .map(|(entry, need)| item(entry, need))
        .collect();
    add_items(policy, &["network", "allow"], &items)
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
        let policy = new_policy(&needs(&entries), None, &Additions::default()).unwrap();
        assert!(
            entries.iter().all(|entry| allows(&policy, entry)),
            "{policy}"
        );
        assert!(!allows(&policy, "a.example:443"));
    }
}
