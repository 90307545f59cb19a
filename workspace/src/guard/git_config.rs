//! Git's configuration files, and which settings in them run nothing and send nothing anywhere new.
//!
//! Only the plain form that git itself writes is understood. Anything else is never taken for
//! harmless, so this reader and git's cannot disagree about a file that reaches the host.

use std::collections::BTreeSet;

/// In these, `*` is the name of a branch, a remote or a submodule.
const HARMLESS: &[&str] = &[
    "branch.*.merge",
    "branch.*.rebase",
    "branch.*.description",
    "branch.*.gh-merge-base",
    "user.name",
    "user.email",
    "pull.rebase",
    "pull.ff",
    "push.default",
    "push.autosetupremote",
    "core.autocrlf",
    "core.filemode",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "extensions.worktreeconfig",
    "index.sparse",
    "gc.auto",
    "lfs.repositoryformatversion",
    "lfs.*.access",
    "lfs.*.locksverify",
    "submodule.*.active",
];
/// Harmless when they name a remote that the host has.
const NAME_A_REMOTE: &[&str] = &["branch.*.remote", "branch.*.pushremote"];
/// What `git init` and `git clone` write besides.
const OF_A_NEW_REPOSITORY: &[&str] = &[
    "core.repositoryformatversion",
    "core.bare",
    "core.logallrefupdates",
    "core.ignorecase",
    "core.symlinks",
    "core.precomposeunicode",
    "extensions.objectformat",
    "extensions.refstorage",
    "remote.*.fetch",
    "remote.*.tagopt",
    "commit.gpgsign",
    "submodule.active",
];
/// These can name a program by a path that starts at whichever checkout uses them.
const RELATIVE_TO_A_CHECKOUT: &[&str] = &[
    "core.hookspath",
    "core.fsmonitor",
    "filter.*",
    "include.*",
    "includeif.*",
    "hook.*",
];

#[derive(Clone, Default)]
pub(crate) struct Config<'t>(Vec<Line<'t>>);

#[derive(Clone)]
struct Line<'t> {
    text: &'t str,
    /// The line that opened its section.
    header: &'t str,
    /// A key in git's own spelling, and the value as it is written.
    setting: Option<(String, &'t str)>,
}

/// What is known of the repository.
pub(crate) struct Context<'a> {
    /// The sandbox has made it.
    pub(crate) is_new: bool,
    /// Judges the value of `core.worktree`.
    pub(crate) may_work_in: &'a dyn Fn(&str) -> bool,
}

impl<'t> Config<'t> {
    pub(crate) fn parse(bytes: &'t [u8]) -> Option<Self> {
        let (mut lines, mut header, mut section) = (Vec::new(), "", None);
        let is_name = |name: &str, more: &str| {
            !name.is_empty()
                && name
                    .chars()
                    .all(|it| it.is_ascii_alphanumeric() || more.contains(it))
        };
        for text in str::from_utf8(bytes)
            .ok()?
            .trim_start_matches('\u{feff}')
            .lines()
        {
            let (line, mut setting) = (text.trim_matches([' ', '\t']), None);
            if line.contains(|it: char| it.is_control() && it != '\t') {
                return None;
            } else if let Some(inner) = line.strip_prefix('[') {
                let inner = inner.strip_suffix(']')?;
                let (name, sub) = match inner.split_once(" \"") {
                    Some((name, sub)) => (
                        name,
                        format!(
                            ".{}",
                            sub.strip_suffix('"')
                                .filter(|sub| !sub.contains(['"', '\\']))?
                        ),
                    ),
                    None => (inner, String::new()),
                };
                (header, section) = (
                    text,
                    Some(is_name(name, "-.").then(|| name.to_ascii_lowercase() + &sub)?),
                );
            } else if !line.is_empty() && !line.starts_with(['#', ';']) {
                let (name, value) = line.split_once('=').unwrap_or((line, "true"));
                let (name, value) = (
                    name.trim_end_matches([' ', '\t']),
                    value.trim_start_matches([' ', '\t']),
                );
                let unescaped = value.replace("\\\\", "").replace("\\\"", "");
                if !is_name(name, "-")
                    || value.ends_with('\\')
                    || unescaped.matches('"').count() % 2 != 0
                {
                    return None;
                }
                setting = Some((
                    format!("{}.{}", section.as_ref()?, name.to_ascii_lowercase()),
                    value,
                ));
            }
            lines.push(Line {
                text,
                header,
                setting,
            });
        }
        Some(Self(lines))
    }

    fn settings(&self) -> impl Iterator<Item = (&str, &'t str)> {
        self.0.iter().filter_map(|line| {
            line.setting
                .as_ref()
                .map(|(key, value)| (key.as_str(), *value))
        })
    }

    fn values(&self, key: &str) -> Vec<&'t str> {
        self.settings()
            .filter(|(other, _)| *other == key)
            .map(|(_, value)| value)
            .collect()
    }

    /// The keys whose values differ.
    pub(crate) fn changes_from(&self, base: &Self) -> BTreeSet<String> {
        let keys: BTreeSet<_> = self
            .settings()
            .chain(base.settings())
            .map(|(key, _)| key)
            .collect();
        let differs = |key: &&str| self.values(key) != base.values(key);
        keys.into_iter().filter(differs).map(Into::into).collect()
    }

    /// Whether the host, which has `base`, may have this file's values for `key`.
    pub(crate) fn is_harmless(&self, key: &str, base: &Self, context: &Context) -> bool {
        let all = |holds: &dyn Fn(&str) -> bool| self.values(key).into_iter().all(holds);
        let is_known_remote =
            |name: &str| name == "." || !base.values(&format!("remote.{name}.url")).is_empty();
        let is_address =
            is_among(key, NAME_A_REMOTE) || is_among(key, &["remote.*.url", "submodule.*.url"]);
        is_among(key, HARMLESS)
            || is_among(key, NAME_A_REMOTE) && all(&is_known_remote)
            // What `git submodule init` and `deinit` write.
            || is_among(key, &["submodule.*.url"]) && all(&|url| is_plain_address(url) && base.values(key).is_empty())
            || key == "core.worktree" && all(context.may_work_in)
            || context.is_new && (is_among(key, OF_A_NEW_REPOSITORY) || is_address && all(&is_plain_address))
    }

    /// Whether the settings other than `keys` come in the same order, which an include makes matter.
    pub(crate) fn has_order_of(&self, base: &Self, keys: &BTreeSet<String>) -> bool {
        let stays = |(key, _): &(&str, &str)| !keys.contains(*key) && !is_among(key, HARMLESS);
        self.settings()
            .filter(stays)
            .eq(base.settings().filter(stays))
    }

    /// This file, with the values that `other` has for `keys`.
    pub(crate) fn with(&self, keys: &BTreeSet<String>, other: &Self) -> Vec<u8> {
        let is_taken = |line: &&Line| {
            line.setting
                .as_ref()
                .is_some_and(|(key, _)| keys.contains(key))
        };
        let mut lines: Vec<_> = self
            .0
            .iter()
            .filter(|line| !is_taken(line))
            .map(|line| (line.header, line.text))
            .collect();
        for line in other.0.iter().filter(is_taken) {
            let end = lines
                .iter()
                .rposition(|(header, _)| *header == line.header)
                .unwrap_or_else(|| {
                    lines.push((line.header, line.header));
                    lines.len() - 1
                });
            lines.insert(end + 1, (line.header, line.text));
        }
        lines
            .into_iter()
            .flat_map(|(_, text)| [text, "\n"])
            .collect::<String>()
            .into_bytes()
    }

    /// Whether a second checkout of this repository would bring its own programs for it to run.
    pub(crate) fn depends_on_its_checkout(&self) -> bool {
        self.settings().any(|(key, value)| {
            is_among(key, RELATIVE_TO_A_CHECKOUT)
                && !matches!(value, "true" | "false")
                && !value.starts_with(['/', '~'])
                && !value.starts_with("git-lfs ")
        })
    }
}

/// `helper::address` makes git run a program, and quotes or escapes could hide that.
fn is_plain_address(value: &str) -> bool {
    !value.contains("::") && !value.starts_with('-') && !value.contains(['"', '\\'])
}

fn is_among(key: &str, patterns: &[&str]) -> bool {
    patterns
        .iter()
        .any(|pattern| match pattern.split_once('*') {
            Some((section, name)) => key
                .strip_prefix(section)
                .is_some_and(|rest| rest.ends_with(name)),
            None => key == *pattern,
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_git_might_read_otherwise_is_not_understood() {
        for text in [
            "[user] name = a\n",
            "[user]\n name = a \\\n[core]\n",
            "[user]\n name = \"a\n",
            "[branch \"a\\\"] x\"]\n",
            "[user]\n name = a\r[core]\n",
            "name = a\n",
        ] {
            assert!(Config::parse(text.as_bytes()).is_none(), "{text:?}");
        }
    }

    #[test]
    fn a_merge_takes_only_the_named_settings() {
        let base = Config::parse(b"[core]\n\tbare = false\n[user]\n\tname = a\n").unwrap();
        let held = b"[core]\n\tbare = false\n\tPager = less\n[user]\n\tname = b\n[branch \"X\"]\n\tmerge = y\n";
        let held = Config::parse(held).unwrap();
        let mut keys = held.changes_from(&base);
        assert_eq!(
            Vec::from_iter(&keys),
            ["branch.X.merge", "core.pager", "user.name"]
        );
        keys.remove("core.pager");
        let merged = "[core]\n\tbare = false\n[user]\n\tname = b\n[branch \"X\"]\n\tmerge = y\n";
        assert_eq!(base.with(&keys, &held), merged.as_bytes());
    }
}
