//! What is not worth keeping, since a build or an install makes it again.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

use crate::Settings;

/// At any depth. Names that people also give to source, such as `build` and `dist`, are not here.
const FOLDERS: &[&str] = &[
    "node_modules",
    "__pycache__",
    ".venv",
    ".tox",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".gradle",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".parcel-cache",
    "CMakeFiles",
];
const EXTENSIONS: &[&str] = &["o", "pyc"];
/// Build output at the top of the workspace, and further down if it has cargo's tag.
const TARGET: &str = "target";
const CACHE_TAG: &str = "CACHEDIR.TAG";
const MAX_TARGETS: usize = 10_000;

pub(crate) struct Exclusions {
    workspace: PathBuf,
    exclude: GlobSet,
    keep: GlobSet,
    /// Whether each was tagged at first sight, since the tag may be the first file to be deleted.
    targets: HashMap<PathBuf, bool>,
}

impl Exclusions {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            workspace: settings.workspace.clone(),
            // Patterns that are too large to compile err on the side of keeping.
            exclude: compile(&settings.exclude).unwrap_or_default(),
            keep: (compile(&settings.keep).or_else(|| compile(&[".".into()]))).unwrap_or_default(),
            targets: HashMap::new(),
        }
    }

    /// `path` is relative to the workspace, if it lies in it.
    pub(crate) fn covers(&mut self, path: &Path, is_folder: bool) -> bool {
        let matches = |set: &GlobSet| {
            let mut levels = path.ancestors().filter(|level| level.parent().is_some());
            !set.is_empty() && levels.any(|level| set.is_match(level))
        };
        if matches(&self.keep) {
            return false;
        }
        let extension = path.extension().filter(|_| !is_folder);
        matches(&self.exclude)
            || extension.is_some_and(|found| EXTENSIONS.iter().any(|&listed| found == listed))
            || (path.ancestors().skip(usize::from(!is_folder))).any(|folder| self.is_output(folder))
    }

    fn is_output(&mut self, folder: &Path) -> bool {
        let name = folder.file_name().unwrap_or_default();
        let is_listed = FOLDERS.iter().any(|&listed| name == listed);
        // In git's folder, such a name is a branch's.
        if !(is_listed || name == TARGET) || folder.iter().any(|part| part == ".git") {
            return false;
        }
        if is_listed || folder.as_os_str() == TARGET {
            return true;
        }
        if let Some(&is_tagged) = self.targets.get(folder) {
            return is_tagged;
        }
        let tag = self.workspace.join(folder).join(CACHE_TAG);
        let is_tagged = tag.symlink_metadata().is_ok();
        if self.targets.len() < MAX_TARGETS {
            self.targets.insert(folder.into(), is_tagged);
        }
        is_tagged
    }
}

/// By the last name of an absolute `path`, and no policy.
pub fn is_build_output(path: &Path) -> bool {
    let is_among = |found: Option<&OsStr>, list: &[&str]| {
        found.is_some_and(|found| list.iter().any(|&listed| found == listed))
    };
    is_among(path.file_name(), FOLDERS)
        || is_among(path.extension(), EXTENSIONS)
        || path.ends_with(TARGET) && path.join(CACHE_TAG).exists()
}

fn compile(patterns: &[String]) -> Option<GlobSet> {
    let mut set = GlobSet::builder();
    for pattern in patterns {
        let parts = pattern.split('/').filter(|part| !matches!(*part, "" | "."));
        let plain = parts.collect::<Vec<_>>().join("/");
        let glob = GlobBuilder::new(if plain.is_empty() { "*" } else { &plain })
            .literal_separator(true)
            .build();
        set.add(glob.ok()?);
    }
    set.build().ok()
}
