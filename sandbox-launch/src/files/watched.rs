//! What the server of a watched workspace needs from a layout, to hold its rules without mounts.

use std::path::PathBuf;

use super::pattern::Surroundings;
use super::resolve::resolve;
use super::{Layout, braces};
use crate::Error;

/// Where a rule applies. Paths are absolute, and lead through no symbolic link but their last name.
#[derive(Clone, Debug)]
pub enum Reach {
    Path(PathBuf),
    /// It has no slash inside braces, and no escapes with a backslash.
    Glob(String),
}

impl Layout {
    /// Fills in a rule as the layout's own are filled in.
    pub fn reach(&self, rule: &str) -> Result<Vec<Reach>, Error> {
        let around = Surroundings {
            workspace: &self.workspace,
            home: self.home.as_deref(),
            variables: &self.environment,
        };
        let mut reach = Vec::new();
        for written in braces::write_out(rule).map_err(|why| Error::rule(rule, why))? {
            let pattern = around
                .expand(&written)
                .map_err(|why| Error::rule(rule, why))?;
            let path = resolve(&pattern.literal, &[&self.workspace]);
            if pattern.glob.is_none() || path.exists {
                let is_last = |link: &&PathBuf| link.file_name() == pattern.literal.file_name();
                reach.extend(path.links.iter().filter(is_last).cloned().map(Reach::Path));
                reach.push(Reach::Path(path.real));
            }
            if let Some((base, glob)) = pattern.glob {
                let base = resolve(&base, &[&self.workspace]).real;
                let not_text = || Error::rule(rule, "this glob needs a folder whose name is UTF-8");
                let base =
                    globset::escape(base.to_str().ok_or_else(not_text)?.trim_end_matches('/'));
                reach.push(Reach::Glob(format!("{base}/{glob}")));
            }
        }
        Ok(reach)
    }
}
