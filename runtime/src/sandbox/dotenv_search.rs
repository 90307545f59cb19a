//! Finds the env files beneath the top of a workspace, on a thread of its own. The command starts
//! meanwhile, and whatever must be scanned first waits for the result.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use egressd_dlp::{Engine, PendingValues};
use parking_lot::{Condvar, Mutex};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::{dotenv, secrets};

/// The longest that anything waits for the search.
const MAX_TIME: Duration = Duration::from_secs(30);
const MAX_VALUES: usize = 20_000;
const MAX_VALUE_BYTES: usize = 16 << 20;
const MAX_WAITING_FOLDERS: usize = 1_000_000;
/// These hold what others wrote, and most of the files of a big tree.
const SKIPPED_FOLDERS: [&str; 5] = [
    ".git",
    ".hg",
    "node_modules",
    "site-packages",
    "__pycache__",
];
/// Marks a folder of generated files, such as Cargo's `target`.
const CACHE_TAG: &str = "CACHEDIR.TAG";

pub struct Search {
    found: Mutex<Found>,
    ended: Condvar,
    deadline: Instant,
}

#[derive(Default)]
struct Found {
    /// Each secret, and the name of a variable that has it.
    values: BTreeMap<Vec<u8>, String>,
    bytes: usize,
    has_ended: bool,
    is_cut_short: bool,
}

impl Search {
    /// Looks `depth` folders down, the shallowest first. It stops when the result is dropped.
    pub fn start(workspace: &Path, depth: usize, rules: &Engine) -> std::io::Result<Arc<Self>> {
        let search = Arc::new(Self {
            found: Mutex::default(),
            ended: Condvar::new(),
            deadline: Instant::now() + MAX_TIME,
        });
        let (weak, top, rules) = (Arc::downgrade(&search), workspace.into(), rules.clone());
        std::thread::Builder::new()
            .name("dotenv".into())
            .spawn(move || {
                let is_whole = walk(&weak, top, depth, &rules).is_some();
                weak.upgrade().inspect(|search| search.end(is_whole));
            })?;
        Ok(search)
    }

    /// Whether a limit ended the search, so that some values may be unknown.
    pub(crate) fn was_cut_short(&self) -> bool {
        self.found.lock().is_cut_short
    }

    fn end(&self, is_whole: bool) {
        let mut found = self.found.lock();
        found.has_ended = true;
        found.is_cut_short |= !is_whole;
        self.ended.notify_all();
    }

    /// `None` once there are too many.
    fn read(&self, file: &Path, rules: &Engine) -> Option<()> {
        for (name, value) in dotenv::variables_of(file) {
            for secret in secrets::secrets_of(rules, &name, value.as_bytes()) {
                let mut found = self.found.lock();
                if found.values.len() >= MAX_VALUES || found.bytes > MAX_VALUE_BYTES {
                    return None;
                }
                if !found.values.contains_key(secret) {
                    found.bytes += name.len() + secret.len();
                    found.values.insert(secret.into(), name.clone());
                }
            }
        }
        Some(())
    }
}

/// `None` if it stopped early. Links to folders are not followed.
fn walk(search: &Weak<Search>, top: PathBuf, depth: usize, rules: &Engine) -> Option<()> {
    let mut waiting = VecDeque::from([(top, 0)]);
    while let Some((folder, level)) = waiting.pop_front() {
        let search = (search.upgrade()).filter(|search| Instant::now() < search.deadline)?;
        let before = waiting.len();
        let mut is_generated = false;
        for entry in std::fs::read_dir(&folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                is_generated |= name == CACHE_TAG && level > 0;
                if dotenv::is_env_file(&name) {
                    search.read(&entry.path(), rules)?;
                }
            } else if level < depth && !SKIPPED_FOLDERS.iter().any(|skipped| name == *skipped) {
                if waiting.len() >= MAX_WAITING_FOLDERS {
                    return None;
                }
                waiting.push_back((entry.path(), level + 1));
            }
        }
        if is_generated {
            waiting.truncate(before);
        }
    }
    Some(())
}

impl PendingValues for Search {
    fn is_ready(&self) -> bool {
        self.found.lock().has_ended
    }

    fn wait(&self) -> Vec<(String, Vec<u8>)> {
        let wait = || {
            let mut found = self.found.lock();
            (self.ended).wait_while_until(&mut found, |found| !found.has_ended, self.deadline);
            found.is_cut_short |= !found.has_ended;
            (found.values.iter())
                .map(|(value, name)| (name.clone(), value.clone()))
                .collect()
        };
        // A gateway's other clients share the runtime, and must not wait too.
        let is_shared = Handle::try_current()
            .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
        match is_shared && !self.is_ready() {
            true => tokio::task::block_in_place(wait),
            false => wait(),
        }
    }
}
