//! The pins in the state folder: one file for each server, shared by all processes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use egressd_mcp::limits::PINNED_BYTES;
use egressd_mcp::{PinStore, Pins};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::locations::create_private_folder;

const MAX_SERVERS: usize = 4096;
/// The files that are kept in memory.
const MAX_CACHED: usize = 32;

/// Tells that a file has been replaced: its inode, size and time of change.
type Stamp = (u64, u64, i64, i64);

pub struct PinFolder {
    folder: PathBuf,
    cache: Mutex<HashMap<PathBuf, (Stamp, Arc<Pins>)>>,
}

impl PinFolder {
    pub fn new(state: &Path) -> Self {
        Self {
            folder: state.join("mcp"),
            cache: Mutex::default(),
        }
    }

    /// A URL may hold a secret, so only a hash of the key is kept.
    fn file(&self, key: &str) -> PathBuf {
        let hash = Sha256::digest(key);
        let name = hex::encode(&hash[..12]);
        self.folder.join(name + ".json")
    }
}

impl PinStore for PinFolder {
    fn load(&self, key: &str) -> io::Result<Arc<Pins>> {
        let path = self.file(key);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Arc::default()),
            other => other?,
        };
        let found = file.metadata()?;
        let stamp = (found.ino(), found.len(), found.ctime(), found.ctime_nsec());
        if let Some((_, pins)) = (self.cache.lock().get(&path)).filter(|(old, _)| *old == stamp) {
            return Ok(pins.clone());
        }
        let mut bytes = Vec::new();
        file.take(PINNED_BYTES as u64).read_to_end(&mut bytes)?;
        let (pins, mut cache) = (Arc::new(Pins::decode(&bytes)?), self.cache.lock());
        if cache.len() == MAX_CACHED {
            cache.clear();
        }
        cache.insert(path, (stamp, pins.clone()));
        Ok(pins)
    }

    fn change(&self, key: &str, change: &mut dyn FnMut(&mut Pins)) -> io::Result<()> {
        create_private_folder(&self.folder).map_err(io::Error::other)?;
        let folder = File::open(&self.folder)?;
        folder.lock()?;
        let (path, old) = (self.file(key), self.load(key)?);
        let mut new = Pins::clone(&old);
        change(&mut new);
        if new == *old {
            return Ok(());
        }
        if !path.exists() && fs::read_dir(&self.folder)?.count() >= MAX_SERVERS {
            return Err(io::Error::other("too many servers have pins"));
        }
        crate::keys::draft(&path, &new.encode()?, 0o600)?.persist(path)?;
        Ok(())
    }

    fn location(&self, key: &str) -> String {
        self.file(key).display().to_string()
    }
}
