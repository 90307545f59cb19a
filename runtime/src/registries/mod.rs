//! Finds the registries that a package manager is set up to use, for the preset of its name.
//!
//! Only the user's and the system's configuration counts. An agent can write in the workspace, so
//! no file and no program there is used.

mod apt;
mod ask;
mod cargo;
mod go;
mod gradle;
mod maven;
mod npm;
mod pip;
mod ruby;
mod uv;

use std::io::Read;
use std::path::{Path, PathBuf};

use egressd_policy::{Registries, Target};
use egressd_sandbox_launch::Variables;

use crate::locations::Locations;

/// The most that is read of a tool's configuration file.
const MAX_CONFIG_BYTES: u64 = 1 << 20;
/// A path with more symbolic links than this is not gone by.
const MAX_LINKS: usize = 40;

/// One look-up, and what it has found so far.
pub struct Search {
    /// Folders whose files are not the user's word.
    workspaces: Vec<PathBuf>,
    /// Where the tools' answers are remembered.
    state: Option<PathBuf>,
    environment: Variables,
    found: Registries,
}

impl Search {
    /// The current folder and its project count as workspaces too.
    pub fn new(workspace: Option<&Path>, locations: &Locations) -> Self {
        let project = locations.workspace().ok();
        let folders = [Path::new(".")]
            .into_iter()
            .chain(workspace)
            .chain(project.as_deref());
        let real = folders.filter_map(|folder| folder.canonicalize().ok());
        Self {
            // A service starts in /, which is nobody's workspace.
            workspaces: real.filter(|folder| folder.parent().is_some()).collect(),
            state: locations.state_dir().ok(),
            environment: locations.environment.clone(),
            found: Registries::default(),
        }
    }

    pub(crate) fn registries_of(mut self, tool: &str) -> Registries {
        match tool {
            "npm" => npm::find(&mut self),
            "pip" => pip::find(&mut self),
            "cargo" => cargo::find(&mut self),
            "go" => go::find(&mut self),
            "uv" => uv::find(&mut self),
            "maven" => maven::find(&mut self),
            "gradle" => gradle::find(&mut self),
            "ruby" => ruby::find(&mut self),
            _ => apt::find(&mut self),
        }
        if self.found.targets.is_empty() {
            self.tell(format!(
                "the {tool} preset allows no host: {tool} has no registry set, and could not be \
                 asked for its default. Name the hosts with --allow HOST"
            ));
        }
        self.found.targets.sort();
        self.found.targets.dedup();
        self.found
    }

    fn tell(&mut self, notice: String) {
        self.found.notices.push(notice);
    }

    fn allow(&mut self, url: &str) {
        self.found.targets.extend(target_of(url));
    }

    /// Whether the path passes through a workspace, by its name or by any link on the way.
    fn is_in_workspace(&self, path: &Path) -> bool {
        let is_inside = |real: PathBuf| {
            self.workspaces
                .iter()
                .any(|folder| real.starts_with(folder))
        };
        let mut spellings = vec![path.to_owned()];
        for _ in 0..MAX_LINKS {
            let Some(spelling) = spellings.pop() else {
                return false;
            };
            for part in spelling.ancestors() {
                if spelling.is_relative() || part.canonicalize().is_ok_and(is_inside) {
                    return true;
                }
                if let (Ok(target), Some(Ok(folder))) =
                    (part.read_link(), part.parent().map(Path::canonicalize))
                {
                    spellings.push(folder.join(target));
                }
            }
        }
        true
    }

    /// The text of a configuration file; empty if there is none to go by.
    fn read(&mut self, path: &Path) -> String {
        if !path.is_file() {
            return String::new();
        }
        if self.is_in_workspace(path) {
            let path = path.display();
            self.tell(format!(
                "{path} is in the workspace, so presets take no host from it; use --allow HOST"
            ));
            return String::new();
        }
        let mut content = Vec::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(MAX_CONFIG_BYTES).read_to_end(&mut content));
        if let Err(error) = read {
            self.tell(format!(
                "cannot read {} for its registries: {error}",
                path.display()
            ));
        }
        String::from_utf8_lossy(&content)
            .trim_start_matches('\u{FEFF}')
            .to_owned()
    }

    /// The first program of this name on the PATH, outside the workspace.
    pub fn program(&self, name: &str) -> Option<PathBuf> {
        let is_runnable = |path: &PathBuf| {
            path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
        };
        let mut candidates = self
            .environment
            .paths("PATH")
            .map(|folder| folder.join(name));
        candidates.find(|path| is_runnable(path) && !self.is_in_workspace(path))
    }

    /// The PATH, less the workspace's folders.
    pub(crate) fn trusted_path(&self) -> Option<std::ffi::OsString> {
        let folders = self.environment.paths("PATH");
        std::env::join_paths(folders.filter(|folder| !self.is_in_workspace(folder))).ok()
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.environment.text(name).map(str::to_owned)
    }

    fn variables(&self) -> impl Iterator<Item = (&str, String)> {
        (self.environment.iter())
            .filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?.into())))
    }

    /// The path in a variable, or else the usual one in the home folder.
    fn named_or(&self, variable: &str, usual: &str) -> Option<PathBuf> {
        (self.variable(variable).map(PathBuf::from)).or_else(|| self.in_home(usual))
    }

    fn in_home(&self, path: &str) -> Option<PathBuf> {
        Some(self.environment.home()?.join(path))
    }
}

/// The files of a folder, in the order of their names.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.sort();
    files
}

/// The web addresses in a text, each up to a quote, a bracket, a comma or a space.
fn urls_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'(),<>".contains(c));
    words.filter(|word| word.starts_with("http://") || word.starts_with("https://"))
}

/// `text` without what lies between each `open` and its `close`.
fn without_spans(text: &str, open: &str, close: &str) -> String {
    let (mut kept, mut rest) = (String::new(), text);
    while let Some((before, inside)) = rest.split_once(open) {
        kept += before;
        rest = inside.split_once(close).map_or("", |(_, after)| after);
    }
    kept + rest
}

/// The host and port of a URL, without its user and password. A local path has none.
pub(crate) fn target_of(url: &str) -> Option<Target> {
    let (scheme, rest) = url.trim().split_once("://")?;
    let port = match scheme.rsplit('+').next()?.to_ascii_lowercase().as_str() {
        "https" => 443,
        "http" => 80,
        "ssh" => 22,
        "git" => 9418,
        _ => return None,
    };
    let authority = rest.split(['/', '?', '#']).next()?;
    Target::parse(authority.rsplit('@').next()?, Some(port)).ok()
}
