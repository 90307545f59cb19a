//! The sandbox's file rules, applied to the paths in a call.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use egressd_mcp::{Access, Files, Refusal};
use egressd_sandbox_launch::files::{Layout, real_path};

use crate::access::PathRules;

/// The kernel opens no longer path.
const MAX_PATH_BYTES: usize = 4096;

pub struct FileRules {
    rules: PathRules,
    /// Where relative paths start.
    base: PathBuf,
}

impl FileRules {
    pub fn new(layout: &Layout) -> Self {
        Self {
            rules: PathRules::of(layout),
            base: layout.start_directory(),
        }
    }

    /// A server that is given folders takes relative paths to start at the first.
    pub fn for_server(mut self, argv: &[OsString]) -> Self {
        let is_path = |word: &&OsString| word.as_encoded_bytes().contains(&b'/');
        let words = argv.iter().skip(1).filter(is_path);
        let folder = words
            .map(|word| self.base.join(word))
            .find(|path| path.is_dir());
        self.base = folder.unwrap_or(self.base);
        self
    }

    fn absolute(&self, path: &str) -> PathBuf {
        // A server in C would stop at a NUL.
        let path = Path::new(path.split('\0').next().unwrap_or_default());
        match path.strip_prefix("~").ok().zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => self.base.join(path),
        }
    }
}

/// Takes out each `..` with the name before it, as Node and Python do before they follow links.
fn tidied(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = tidy.pop(),
            other => tidy.push(other),
        }
    }
    tidy
}

impl Files for FileRules {
    fn check(&self, written: &str, access: Access) -> Result<(), Refusal> {
        let path = self.absolute(written);
        // `/api/users` is more likely part of a URL than a file in a folder that is not there.
        let top: PathBuf = tidied(&path).components().take(2).collect();
        let access = if top.exists() {
            access
        } else {
            Access::Mention
        };
        let mut readings = vec![tidied(&path), path];
        readings.dedup();
        for reading in readings
            .iter()
            .filter(|it| it.as_os_str().len() < MAX_PATH_BYTES)
        {
            let ruling = self
                .rules
                .judge(real_path(reading), access == Access::Write);
            if ruling.verdict == "allow" || access == Access::Mention && !ruling.is_hidden {
                continue;
            }
            let (verb, list) = match access {
                Access::Write if !ruling.is_hidden => ("change", "filesystem.write"),
                _ => ("use", "filesystem.expose"),
            };
            let (path, why) = (ruling.path.display(), ruling.reason);
            let refusal = Refusal::new(
                format_args!("file:{}", ruling.rule),
                format_args!("it may not {verb} {path}: {why}"),
            );
            return Err(refusal.remedy(Some(format!("list that path under {list}"))));
        }
        Ok(())
    }
}
