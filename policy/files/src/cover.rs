//! The paths that some written rules name.

use std::path::{Path, PathBuf};

use egressd_sandbox_launch::Error;
use egressd_sandbox_launch::files::{Layout, Reach};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

#[derive(Default)]
pub(crate) struct Cover {
    paths: Vec<PathBuf>,
    named: GlobSet,
    beneath: GlobSet,
    /// The folders that a glob names on the way to its matches.
    on_the_way: GlobSet,
}

impl Cover {
    pub(crate) fn new(rule: &str, reach: Vec<Reach>) -> Result<Self, Error> {
        let (mut paths, mut globs) = (Vec::new(), Vec::new());
        for reach in reach {
            match reach {
                Reach::Path(path) => paths.push(path),
                Reach::Glob(glob) => globs.push(glob),
            }
        }
        let folders = globs.iter().flat_map(|glob| {
            let ends = glob.match_indices('/').map(|(at, _)| &glob[..at]);
            // The last test skips a slash that stands between brackets.
            ends.filter(|end| !end.is_empty() && !end.ends_with("**") && parse(end).is_ok())
        });
        let compile = |globs: &mut dyn Iterator<Item = String>| {
            let mut set = GlobSetBuilder::new();
            for glob in globs {
                set.add(parse(&glob)?);
            }
            set.build()
        };
        let invalid = |error: globset::Error| Error::rule(rule, error.kind());
        Ok(Self {
            paths,
            named: compile(&mut globs.iter().cloned()).map_err(invalid)?,
            beneath: compile(&mut globs.iter().map(|glob| format!("{glob}/**")))
                .map_err(invalid)?,
            on_the_way: compile(&mut folders.map(str::to_owned)).map_err(invalid)?,
        })
    }

    pub(crate) fn everything() -> Self {
        Self {
            paths: vec!["/".into()],
            ..Self::default()
        }
    }

    /// Only the globs of `rules`: the layout has their plain paths already.
    pub(crate) fn of_globs(layout: &Layout, rules: &[String]) -> Result<Self, Error> {
        let mut reach = Vec::new();
        for rule in rules {
            reach.extend(layout.reach(rule)?);
        }
        reach.retain(|reach| matches!(reach, Reach::Glob(_)));
        Self::new(&rules.join(" "), reach)
    }

    pub(crate) fn has_globs(&self) -> bool {
        !self.named.is_empty()
    }

    /// Whether a glob matches exactly this path.
    pub(crate) fn matches(&self, path: &Path) -> bool {
        self.has_globs() && self.named.is_match(path)
    }

    /// Whether `path` is named, or lies in a folder that is.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        self.paths.iter().any(|named| path.starts_with(named))
            || self.matches(path)
            || (self.has_globs() && self.beneath.is_match(path))
    }

    /// Whether a symbolic link at `path` would decide what is found at a named path.
    pub(crate) fn lies_beyond(&self, path: &Path) -> bool {
        self.paths.iter().any(|named| named.starts_with(path))
            || (self.has_globs() && self.on_the_way.is_match(path))
    }
}

fn parse(glob: &str) -> Result<globset::Glob, globset::Error> {
    GlobBuilder::new(glob)
        .literal_separator(true)
        .backslash_escape(false)
        .build()
}
