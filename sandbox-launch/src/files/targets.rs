//! Finds the paths that written rules name.

use std::fs;
use std::path::PathBuf;

use super::builder::Builder;
use super::pattern::Surroundings;
use super::resolve::Resolved;
use super::walk::{self, Search};
use super::{Rules, braces, builtin};
use crate::Error;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum List {
    Write,
    ReadOnly,
    Guarded,
    Hide,
    Expose,
    Read,
    Sockets,
    Devices,
}

/// One path that a rule names.
pub(super) struct Target<'r> {
    pub(super) list: List,
    pub(super) rule: &'r str,
    pub(super) path: Resolved,
    pub(super) by_wildcard: bool,
}

impl Builder<'_> {
    /// Expands every rule, and finds what it names.
    pub(super) fn find_targets<'r>(&mut self, rules: &'r Rules) -> Result<Vec<Target<'r>>, Error> {
        let lists = [
            (List::Write, rules.write.as_slice()),
            (List::ReadOnly, &rules.read_only),
            (List::Guarded, &rules.guarded),
            (List::Hide, &rules.hide),
            (List::Expose, &rules.expose),
            (List::Read, rules.read.as_deref().unwrap_or_default()),
            (List::Sockets, &rules.sockets),
            (List::Devices, &rules.devices),
        ];
        let mut written: Vec<(List, &str)> = lists
            .iter()
            .flat_map(|&(list, rules)| rules.iter().map(move |rule| (list, rule.as_str())))
            .collect();
        let given = written.len();
        if self.around.home.is_some() {
            let with_agent = builtin::WITH_SSH_AGENT.iter().filter(|_| rules.ssh_agent);
            written.extend(
                with_agent
                    .chain([&builtin::KNOWN_HOSTS])
                    .map(|rule| (List::Expose, *rule)),
            );
        }
        written.extend(rules.ssh_agent.then_some((List::Sockets, "$SSH_AUTH_SOCK")));

        let (mut targets, mut searches, mut searched) = (Vec::new(), Vec::new(), Vec::new());
        let mut spelled = Vec::new();
        for &(list, rule) in &written {
            let texts = braces::write_out(rule).map_err(|why| Error::rule(rule, why))?;
            for text in texts {
                let restricts = matches!(list, List::Hide | List::ReadOnly | List::Guarded);
                let is_relative = !text.starts_with(['/', '~']);
                let others = rules.also_from.iter().filter(|_| restricts && is_relative);
                let starts = others.map(PathBuf::as_path).chain([self.around.workspace]);
                spelled.extend(starts.map(|start| (list, rule, start, text.clone())));
            }
        }
        for (list, rule, workspace, text) in spelled {
            let pattern = Surroundings {
                workspace,
                ..self.around
            }
            .expand(&text)
            .map_err(|why| Error::rule(rule, why))?;
            let restricts = matches!(list, List::Hide | List::ReadOnly | List::Guarded);
            let mut target = Target {
                list,
                rule,
                path: self.resolve(&pattern.literal),
                by_wildcard: false,
            };
            if list == List::Write
                && text.ends_with('/')
                && pattern.glob.is_none()
                && !target.path.exists
            {
                self.check_links(&target, &|link| self.came_with_workspace(link))?;
                if !rules.create_nothing {
                    fs::create_dir_all(&target.path.real)
                        .map_err(|cause| Error::rule(rule, cause))?;
                }
                target.path.exists = true;
            }
            // A name such as `[id]` may be meant as it stands.
            if pattern.glob.is_none() || target.path.exists {
                targets.push(target);
            }
            if let Some((base, glob)) = pattern.glob {
                let base = self.resolve(&base);
                searches.push(Search {
                    base: base.real,
                    glob,
                    restricts,
                    found: Vec::new(),
                });
                searched.push((list, rule, base.links));
            }
        }
        walk::run(&mut searches).map_err(|(index, why)| Error::rule(searched[index].1, why))?;
        for (search, (list, rule, links)) in searches.into_iter().zip(searched) {
            for found in search.found {
                let mut path = self.resolve(&found);
                path.links.extend(links.iter().cloned());
                targets.push(Target {
                    list,
                    rule,
                    path,
                    by_wildcard: true,
                });
            }
        }
        for &(list, rule) in &written[..given] {
            let grants = matches!(
                list,
                List::Write | List::Read | List::Sockets | List::Devices
            );
            if grants
                && !targets
                    .iter()
                    .any(|target| target.rule == rule && target.path.exists)
            {
                self.layout.unmatched.push(rule.to_owned());
            }
        }
        let built_in: Vec<_> = written[given..].iter().map(|&(_, rule)| rule).collect();
        self.overrule(&mut targets, rules, &built_in);
        Ok(targets)
    }
}
