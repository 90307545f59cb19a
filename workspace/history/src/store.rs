//! The history of one state folder: finding its runs, and removing those that are too old.

use std::fs;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::format::Header;
use crate::run::{self, Run};
use crate::stat::now;

const MAX_ID_BYTES: usize = 64;
/// A run's folder that has no journal after this long will never get one.
const SETTLING_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
}

/// A run's folder, and what its name says.
struct Listed {
    folder: PathBuf,
    workspace: String,
    expiry: i64,
}

impl Store {
    /// Touches nothing.
    pub fn new(state: &Path) -> Self {
        Self {
            folder: state.join("trash"),
        }
    }

    /// The oldest first. `unreadable` is told of each that cannot be opened.
    pub fn runs(&self, mut unreadable: impl FnMut(&Path, io::Error)) -> io::Result<Vec<Arc<Run>>> {
        let mut runs = Vec::new();
        for Listed { folder, .. } in self.list()? {
            match Run::open(folder.clone()) {
                Ok(run) => runs.push(Arc::new(run)),
                // It is being made or removed.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(_) if run::is_locked(&folder) => {}
                Err(error) => unreadable(&folder, error),
            }
        }
        runs.sort_by_key(|run| run.started());
        Ok(runs)
    }

    /// Removes all that the run or session with exactly this id put in the trash.
    pub fn purge_run(&self, id: &str) -> io::Result<()> {
        let runs = self.runs(|_, _| {})?;
        (runs.iter().filter(|run| run.id() == id)).try_for_each(|run| run.purge())
    }

    /// Removes the runs that cannot be opened, but not those of a later release.
    pub fn purge_damaged(&self) -> io::Result<()> {
        let mut damaged = Vec::new();
        self.runs(|folder, error| {
            damaged.extend((error.kind() == io::ErrorKind::InvalidData).then(|| folder.to_owned()));
        })?;
        damaged.iter().try_for_each(|folder| run::remove(folder))
    }

    /// Removes each run that has passed the age that its own policy gave it. Unless there is one,
    /// this only lists one folder.
    pub fn expire(&self) {
        let listed = self.list().unwrap_or_default().into_iter();
        for Listed { folder, .. } in listed.filter(|listed| listed.expiry <= now().0) {
            let is_expired = match Run::open(folder.clone()) {
                Ok(run) => run.is_expired(),
                Err(error) => error.kind() != io::ErrorKind::Unsupported && has_settled(&folder),
            };
            if is_expired && !run::is_locked(&folder) {
                let _ = run::remove(&folder);
            }
        }
    }

    /// The runs of one workspace, which share a cap, the oldest first.
    pub fn runs_in(&self, workspace: &Path) -> Vec<Run> {
        let (listed, tag) = (self.list().unwrap_or_default(), tag(workspace));
        let mut runs: Vec<_> = (listed.into_iter())
            .filter(|listed| listed.workspace == tag)
            .filter_map(|listed| Run::open(listed.folder).ok())
            .filter(|run| run.workspace() == workspace)
            .collect();
        runs.sort_by_key(Run::started);
        runs
    }

    /// Makes the folder of a new run, for its owner alone.
    pub(crate) fn create(&self, header: &Header) -> io::Result<PathBuf> {
        let mut builder = fs::DirBuilder::new();
        builder.mode(0o700).recursive(true).create(&self.folder)?;
        builder.recursive(false);
        let id = header.run.chars().filter(char::is_ascii_alphanumeric);
        let id: String = id.take(MAX_ID_BYTES).collect();
        let tag = tag(&header.workspace);
        let mut expiry = now().0.saturating_add_unsigned(header.max_age);
        loop {
            let folder = self.folder.join(format!("{id}.{tag}.{expiry}"));
            match builder.create(&folder) {
                // Another command of the same session. An early look at the age does no harm.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => expiry -= 1,
                outcome => return outcome.and_then(|()| folder.canonicalize()),
            }
        }
    }

    fn list(&self) -> io::Result<Vec<Listed>> {
        // Content is opened through no symbolic link.
        let entries = match self.folder.canonicalize().and_then(fs::read_dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let [_, workspace, expiry] = name.split('.').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Listed {
                folder: entry.path(),
                workspace: workspace.into(),
                expiry: expiry.parse().ok()?,
            })
        };
        Ok(entries.flatten().filter_map(parse).collect())
    }
}

fn has_settled(folder: &Path) -> bool {
    let changed = fs::metadata(folder).and_then(|folder| folder.modified());
    changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age >= SETTLING_TIME))
}

/// A short name for a path, for use as a folder's.
pub fn tag(workspace: &Path) -> String {
    let hash = Sha256::digest(workspace.as_os_str().as_encoded_bytes());
    hex::encode(&hash[..8])
}
