//! Keeps a project's rules from opening what the user's own have closed.

use super::Rules;
use super::builder::Builder;
use super::targets::{List, Target};

impl Builder<'_> {
    /// Takes out each such grant. `built_in` are rules that nobody wrote.
    pub(super) fn overrule(&mut self, targets: &mut Vec<Target>, rules: &Rules, built_in: &[&str]) {
        if rules.own_limits.is_empty() && !rules.has_own_read_list && !rules.has_own_private_home {
            return;
        }
        let is_in = |list: &[String], target: &Target| list.iter().any(|rule| rule == target.rule);
        let paths_of = |wanted: &dyn Fn(&Target) -> bool| -> Vec<_> {
            let found = targets.iter().filter(|target| wanted(target));
            found.map(|target| target.path.real.clone()).collect()
        };
        let [hidden, read_only] = [List::Hide, List::ReadOnly].map(|list| {
            paths_of(&|target| target.list == list && is_in(&rules.own_limits, target))
        });
        let readable =
            paths_of(&|target| target.list != List::Hide && is_in(&rules.own_grants, target));
        let workspace = self.around.workspace;
        targets.retain_mut(|target| {
            let path = &target.path.real;
            let is_inside = path.starts_with(workspace);
            // A workspace that lies in a closed folder is open all the same.
            let closes = |limit: &std::path::PathBuf| {
                path.starts_with(limit)
                    && !(is_inside && workspace.starts_with(limit) && workspace != limit)
            };
            let entry = self
                .around
                .home
                .and_then(|home| path.strip_prefix(home).ok());
            let is_private = rules.has_own_private_home
                && entry
                    .is_some_and(|entry| !entry.as_os_str().as_encoded_bytes().starts_with(b"."));
            let is_unlisted = (rules.has_own_read_list || is_private)
                && !is_inside
                && !readable.iter().any(|open| path.starts_with(open));
            let is_closed = match target.list {
                List::Hide | List::Guarded => false,
                List::Write => is_unlisted || hidden.iter().chain(&read_only).any(closes),
                _ => is_unlisted || hidden.iter().any(closes),
            };
            let stays =
                !is_closed || is_in(&rules.own_grants, target) || built_in.contains(&target.rule);
            if !stays && target.list == List::ReadOnly {
                // It still protects, but like a wildcard it shows nothing.
                target.by_wildcard = true;
                return true;
            }
            let is_news = !self.layout.overruled.iter().any(|rule| rule == target.rule);
            if !stays && is_news && target.path.exists {
                self.layout.overruled.push(target.rule.into());
            }
            stays
        });
    }
}
