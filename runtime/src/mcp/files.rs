//! The sandbox's file rules, applied to the paths in a call.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use egressd_file_policy::FilePolicy;
use egressd_mcp::{Access, Files};
use egressd_policy::{Denial, FileOperation, Remedy, without_dots};
use egressd_sandbox_launch::files::{Layout, real_path};

/// The kernel opens no longer path.
const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone)]
pub struct FileRules {
    rules: Arc<FilePolicy>,
    /// Where relative paths start.
    base: PathBuf,
    home: Option<PathBuf>,
}

impl FileRules {
    pub fn new(layout: &Layout) -> Self {
        Self {
            rules: Arc::new(FilePolicy::mounted(layout)),
            base: layout.start_directory(),
            home: layout.environment().home().map(Into::into),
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
        match path.strip_prefix("~").ok().zip(self.home.as_ref()) {
            Some((rest, home)) => home.join(rest),
            None => self.base.join(path),
        }
    }
}

impl Files for FileRules {
    fn check(&self, written: &str, access: Access) -> Result<(), Denial> {
        let path = self.absolute(written);
        // `/api/users` is more likely part of a URL than a file in a folder that is not there.
        let top: PathBuf = without_dots(&path).components().take(2).collect();
        let access = if top.exists() {
            access
        } else {
            Access::Mention
        };
        // Node and Python take out `..` before they follow links.
        let mut readings = vec![without_dots(&path), path];
        readings.dedup();
        for reading in readings
            .iter()
            .filter(|it| it.as_os_str().len() < MAX_PATH_BYTES)
        {
            let path = real_path(reading);
            let is_hidden = self.rules.is_hidden_by_rule(&path);
            let (operation, verb, list) = match access {
                Access::Mention if !is_hidden => continue,
                Access::Write if !is_hidden && self.rules.is_guarded(&path) => {
                    (FileOperation::Write, "change", "expose")
                }
                Access::Write if !is_hidden => (FileOperation::Write, "change", "write"),
                _ => (FileOperation::Read, "use", "expose"),
            };
            let decision = self.rules.decide(&[operation], &path);
            if !decision.is_allowed() {
                let reason = format!("it may not {verb} {}: {}", path.display(), decision.reason);
                let remedy = || Remedy::other(format!("list that path under filesystem.{list}"));
                return Err(
                    Denial::deny(format!("file:{}", decision.rule), reason).lifted_by(remedy)
                );
            }
        }
        Ok(())
    }
}
