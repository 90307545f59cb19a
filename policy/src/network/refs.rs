//! Rules on git refs: which refs a push may create, update or delete.
//!
//! They hold for a host as a whole, on every port, since a second way in would make them pointless.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::path::Interpretations;
use super::pattern::HostPattern;
use super::rule::{List, Rule};
use super::section::Network;
use crate::decision::{Action, Decision, Denial, Remedy};
use crate::host::Host;
use crate::parse::{FromYaml, Invalid};
use crate::target::Target;

/// Those of SSH and of git's own protocol.
pub(super) const UNREADABLE_PORTS: [u16; 2] = [22, 9418];
/// Forges serve SSH on port 443 under these labels, as in ssh.github.com and altssh.gitlab.com.
const SSH_LABELS: [&str; 2] = ["ssh.", "altssh."];
const WEB_LABEL: &str = "www.";
/// A name is quoted in refusals, and a person who is asked must be shown all of it.
const MAX_NAME_BYTES: usize = 1000;

/// What a push does to a ref.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RefChange {
    Create,
    Update,
    Delete,
}

impl RefChange {
    pub const ALL: [Self; 3] = [Self::Create, Self::Update, Self::Delete];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// One command of a push.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefUpdate {
    name: Vec<u8>,
    pub change: RefChange,
}

impl RefUpdate {
    /// None unless `name` is the full name of a ref, as `git check-ref-format` accepts it. A server might
    /// take any other name for a different ref than the rules do.
    pub fn new(name: &[u8], change: RefChange) -> Option<Self> {
        is_full_name(name).then(|| Self {
            name: name.to_vec(),
            change,
        })
    }

    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// What a person is asked about: `push to example.com:443/app.git: update refs/heads/main`.
    pub fn subject<'u>(
        target: &Target,
        path: &str,
        updates: impl IntoIterator<Item = &'u Self>,
    ) -> String {
        let repository = path.strip_suffix("/git-receive-pack").unwrap_or(path);
        let updates: Vec<_> = updates.into_iter().map(Self::to_string).collect();
        format!("push to {target}{repository}: {}", updates.join(", "))
    }
}

impl fmt::Display for RefUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = String::from_utf8_lossy(&self.name);
        write!(f, "{} {name}", self.change.as_str())
    }
}

fn is_full_name(name: &[u8]) -> bool {
    let is_part =
        |part: &[u8]| !part.is_empty() && !part.starts_with(b".") && !part.ends_with(b".lock");
    let is_forbidden = |byte: &u8| byte.is_ascii_control() || b" ~^:?*[\\".contains(byte);
    name.starts_with(b"refs/")
        && name.len() <= MAX_NAME_BYTES
        && name.split(|&byte| byte == b'/').all(is_part)
        && !name.iter().any(is_forbidden)
        && !name.windows(2).any(|pair| matches!(pair, b".." | b"@{"))
        && !name.ends_with(b".")
}

/// Reads an entry of `refs`. A short name is refused, since `v*` could mean branches or tags.
pub(super) fn ref_pattern(text: &str) -> Result<String, Invalid> {
    if !text.is_empty() && text.bytes().all(|byte| byte == b'*') {
        return Ok("refs/*".into());
    }
    let is_valid = |pattern: &str| {
        is_full_name(pattern.replace('*', "x").as_bytes()) && !pattern.contains(['{', ','])
    };
    match text {
        _ if is_valid(text) => Ok(text.to_owned()),
        _ if !text.starts_with("refs/") && is_valid(&format!("refs/{text}")) => Err(Invalid::new(
            "a ref is written with its full name",
            format!("write refs/heads/{text} for a branch, or refs/tags/{text} for a tag"),
        )),
        _ => Err(Invalid::not(
            text,
            "the name of a ref, in which only * is a wildcard",
            "refs/heads/agent/*",
        )),
    }
}

/// As in a refspec, `*` stands for any text, slashes included.
pub(super) fn fits(pattern: &[u8], name: &[u8]) -> bool {
    let mut parts = pattern.split(|&byte| byte == b'*');
    let Some(mut rest) = name.strip_prefix(parts.next().unwrap_or_default()) else {
        return false;
    };
    let Some(last) = parts.next_back() else {
        return rest.is_empty();
    };
    for part in parts.filter(|part| !part.is_empty()) {
        match rest.windows(part.len()).position(|window| window == part) {
            Some(at) => rest = &rest[at + part.len()..],
            None => return false,
        }
    }
    rest.ends_with(last)
}

/// The rules that decide the commands of one push.
pub struct PushRules<'n> {
    /// Those that cover the repository, the most specific first.
    covering: Vec<&'n Rule>,
    /// An allow rule with refs for this host. With one, only what such rules list may be pushed.
    limit: Option<&'n Rule>,
    any: &'n Rule,
}

impl Network {
    /// The rules for a push to `path` at `target`. None if the host has no rule on refs.
    pub fn push_rules(&self, target: &Target, method: &str, path: &str) -> Option<PushRules<'_>> {
        let all = self.ref_rules(target);
        let sent = Interpretations::of(path);
        let respelled = sent.with_repository_spellings();
        let covers = |rule: &&Rule| match rule.list {
            List::Allow => rule.covers(target) && rule.covers_request(method, &sent),
            _ => rule.covers_request(method, &respelled),
        };
        let covering: Vec<_> = all.iter().copied().filter(covers).collect();
        Some(PushRules {
            any: all.first()?,
            limit: (covering.iter().chain(&all).copied()).find(|rule| rule.list == List::Allow),
            covering,
        })
    }

    pub(super) fn has_ref_rules(&self) -> bool {
        *self.has_ref_rules.get_or_init(|| {
            let lists = [&self.allow, &self.ask, &self.deny];
            (lists.iter().flat_map(|list| list.entries())).any(|rule| rule.refs().is_some())
        })
    }

    /// The rules on refs for the host of `target`, or for the host of which it is another name.
    pub(super) fn ref_rules(&self, target: &Target) -> Vec<&Rule> {
        if !self.layers().any(Self::has_ref_rules) {
            return Vec::new();
        }
        let name = target.host.as_text();
        let main_name = (SSH_LABELS.iter().chain([&WEB_LABEL]))
            .find_map(|label| Host::parse(name.strip_prefix(label)?).ok());
        let mut rules = Vec::new();
        for host in [&target.host].into_iter().chain(&main_name) {
            for list in [List::Allow, List::Ask, List::Deny] {
                let found = self.listed(list, host);
                rules.extend(
                    found.filter(|(_, rule)| rule.refs().is_some() && !rule.excepts(target)),
                );
            }
        }
        rules.sort_by_key(|&(rank, rule)| (rank, &rule.id));
        rules.into_iter().map(|(_, rule)| rule).collect()
    }
}

/// The denial of a target that takes pushes in a protocol that cannot be read, if it is one.
pub(super) fn unreadable_route(target: &Target, rule: &Rule) -> Option<Denial> {
    let name = target.host.as_text();
    let is_ssh_host = SSH_LABELS.iter().any(|label| name.starts_with(label))
        && rule.pattern.host != HostPattern::exactly(&target.host);
    (is_ssh_host || UNREADABLE_PORTS.contains(&target.port)).then(|| {
        let reason = "its host has a rule on git refs, which cannot be checked over SSH or git://";
        Denial::deny(rule.id.to_string(), reason)
            .lifted_by(|| Remedy::other("use the repository's https:// URL"))
    })
}

impl<'n> PushRules<'n> {
    /// The id of a rule to name when a push cannot be checked.
    pub fn rule(&self) -> &'n Arc<str> {
        &self.limit.unwrap_or(self.any).id
    }

    /// None if no rule is about this command, so that it passes as its request did.
    pub fn decide(&self, update: &RefUpdate) -> Option<Decision<'n>> {
        let find = |list| {
            let mut rules = self.covering.iter().copied();
            rules.find(|rule| rule.list == list && rule.covers_update(update))
        };
        if let Some(rule) = find(List::Deny) {
            let reason = format!("it would {update}, and a deny rule covers that");
            let remedy = || Remedy::NarrowDenyRule(rule.pattern.to_string());
            return Some(Decision::deny(&*rule.id, reason).lifted_by(remedy));
        }
        if let Some(rule) = find(List::Ask) {
            let reason = "it waits until a person answers";
            return Some(Decision::new(Action::Ask, &*rule.id, reason));
        }
        if let Some(rule) = find(List::Allow) {
            let reason = "an allow rule covers it";
            return Some(Decision::new(Action::Allow, &*rule.id, reason));
        }
        let limit = self.limit?;
        let allowing = self.covering.iter().filter(|rule| rule.list == List::Allow);
        let listing = allowing.filter(|rule| rule.refs().is_some_and(|refs| !refs.is_empty()));
        let listed: Vec<_> = listing.map(|rule| rule.describe_refs()).collect();
        let reason = match listed.is_empty() {
            true => format!("it would {update}, and no ref may be pushed to this repository"),
            false => format!(
                "it would {update}, and only {} may be pushed",
                listed.join(", ")
            ),
        };
        let remedy = || Remedy::other(format!("add it to the refs for {}", limit.pattern));
        Some(Decision::deny(&*limit.id, reason).lifted_by(remedy))
    }
}
