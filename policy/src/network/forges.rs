//! The warnings of `policy check` for a rule on refs: what else that is allowed could change a ref.

use std::collections::HashSet;

use super::pattern::HostPattern;
use super::refs::UNREADABLE_PORTS;
use super::rule::{List, Rule};
use super::section::{Mode, Network, Unlisted};
use super::verdict::Verdict;
use crate::parse::RawDiagnostic;
use crate::target::Target;

/// Requests that move a ref. `_` is a segment of the caller's choice.
type Calls = &'static [(&'static str, &'static str)];

const GITHUB: Calls = &[
    ("PATCH", "/repos/_/_/git/refs/heads/main"),
    ("DELETE", "/repos/_/_/git/refs/heads/main"),
    ("POST", "/repos/_/_/git/refs"),
    ("PUT", "/repos/_/_/contents/_"),
    ("POST", "/repos/_/_/merges"),
    ("PUT", "/repos/_/_/pulls/_/merge"),
    ("POST", "/repos/_/_/releases"),
    ("POST", "/graphql"),
];
const GITLAB: Calls = &[
    ("POST", "/api/v4/projects/_/repository/commits"),
    ("POST", "/api/v4/projects/_/repository/tags"),
    ("PUT", "/api/v4/projects/_/repository/files/_"),
    ("PUT", "/api/v4/projects/_/merge_requests/_/merge"),
    ("POST", "/api/graphql"),
];
const BITBUCKET: Calls = &[
    ("POST", "/2.0/repositories/_/_/src"),
    ("POST", "/2.0/repositories/_/_/refs/tags"),
    ("POST", "/2.0/repositories/_/_/pullrequests/_/merge"),
];
const AZURE: Calls = &[
    ("POST", "/_/_/_apis/git/repositories/_/pushes"),
    ("POST", "/_/_/_apis/git/repositories/_/refs"),
];
/// GitLab, GitHub Enterprise Server, and Gitea or Forgejo.
const SELF_HOSTED: Calls = &[
    ("POST", "/api/v4/projects/_/repository/commits"),
    ("PATCH", "/api/v3/repos/_/_/git/refs/heads/main"),
    ("PUT", "/api/v1/repos/_/_/contents/_"),
    ("POST", "/api/graphql"),
];

/// A forge's git host, its API's host, the calls, and the paths that hold all of them.
const FORGES: &[(&str, &str, Calls, &str)] = &[
    ("github.com", "api.github.com", GITHUB, "/**"),
    ("gitlab.com", "gitlab.com", GITLAB, "/api/**"),
    ("bitbucket.org", "api.bitbucket.org", BITBUCKET, "/**"),
    ("dev.azure.com", "dev.azure.com", AZURE, "/**/_apis/**"),
];

impl Network {
    pub(super) fn review_ref_rules(&self) -> Vec<RawDiagnostic> {
        let lists = [&self.allow, &self.ask, &self.deny];
        let rules = lists.into_iter().flat_map(|list| list.entries());
        let (mut warnings, mut seen) = (Vec::new(), HashSet::new());
        for rule in rules.filter(|rule| rule.refs().is_some()) {
            let findings = self
                .open_apis(rule)
                .into_iter()
                .chain(self.other_names(rule));
            let new = findings.filter(|(message, _)| seen.insert(message.clone()));
            warnings.extend(new.map(|(message, fix)| rule.span.diagnostic(message, fix)));
        }
        warnings
    }

    /// Why an allow rule for SSH or git:// has no effect, if it has none.
    pub(super) fn closed_by_ref_rule(&self, rule: &Rule) -> Option<String> {
        let ports = rule.pattern.ports.as_ref()?;
        let port = Some(*ports.start())
            .filter(|port| port == ports.end() && UNREADABLE_PORTS.contains(port))?;
        let host = rule.pattern.host.only_host()?;
        let closer = *self.ref_rules(&Target { host, port }).first()?;
        Some(format!(
            "this rule can never apply: {} is a rule on refs, which closes SSH and git://",
            closer.id
        ))
    }

    fn open_apis(&self, rule: &Rule) -> Vec<(String, String)> {
        let known = FORGES.iter().filter_map(|&(git, api, calls, paths)| {
            let (git, api) = (Target::parse(git, Some(443)), Target::parse(api, Some(443)));
            let git = git.ok().filter(|git| !rule.excepts(git))?;
            let applies = rule.pattern.host.encloses(&HostPattern::exactly(&git.host));
            applies.then_some((api.ok()?, calls, paths))
        });
        let mut apis: Vec<_> = known.collect();
        if let Some(host) = rule.pattern.host.only_host().filter(|_| apis.is_empty()) {
            let port = rule.pattern.ports.as_ref().map_or(443, |it| *it.start());
            apis.push((Target { host, port }, SELF_HOSTED, "/api/**"));
        }
        let finding = |(api, calls, paths): (Target, Calls, &str)| {
            let (method, path) = self.allowed_call(&api, calls)?;
            let host = api.allow_entry();
            Some((
                format!("an API can change refs without a push: {method} {host}{path} is allowed"),
                format!(
                    "put {{host: \"{host}\", methods: [POST, PUT, PATCH, DELETE], paths: [\"{paths}\"]}} \
                     under `ask` or `deny`, or protect the refs at the server"
                ),
            ))
        };
        apis.into_iter().filter_map(finding).collect()
    }

    /// Tries each call with the names that the allow rules have in their paths, and with others.
    fn allowed_call(&self, api: &Target, calls: Calls) -> Option<(&'static str, String)> {
        let rules = self.matching(List::Allow, &api.host);
        let written = rules.flat_map(|(_, rule)| rule.written_paths());
        let mut samples = written.map(String::as_str).chain([""]);
        samples.find_map(|sample| {
            calls.iter().find_map(|&(method, template)| {
                let path = fill(template, sample);
                let verdict = self.decide_request(api, method, &path);
                matches!(verdict, Verdict::Allow(_)).then_some((method, path))
            })
        })
    }

    fn other_names(&self, rule: &Rule) -> Option<(String, String)> {
        let is_wide = |rule: &Rule| match &rule.pattern.host {
            HostPattern::Any => true,
            HostPattern::Range(_) => !rule.pattern.is_one_address(),
            _ => false,
        };
        let mut allowing = self.layers().flat_map(|layer| layer.allow.entries());
        let is_open =
            self.default == Unlisted::Allow || self.mode == Mode::Report || allowing.any(is_wide);
        (is_open && rule.pattern.host != HostPattern::Any).then(|| {
            (
                "a push could reach this host by its address or another name, which are allowed too"
                    .to_owned(),
                "allow only named hosts, or protect the refs at the server".to_owned(),
            )
        })
    }
}

/// Puts the segment of `sample` at the same place, or else `x`, for each `_` of `template`.
fn fill(template: &str, sample: &str) -> String {
    let samples = sample.split('/').chain(std::iter::repeat("x"));
    let segments = template.split('/').zip(samples).map(|pair| match pair {
        ("_", given) => given.replace("**", "x").replace('*', "x"),
        (fixed, _) => fixed.to_owned(),
    });
    segments.collect::<Vec<_>>().join("/")
}
