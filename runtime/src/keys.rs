//! The keys in the state folder. Each is made at its first use, for its owner alone.

use std::fs::Permissions;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use egressd_proxy::Authority;
use tempfile::NamedTempFile;

use crate::locations::create_private_folder;

const CA_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);

pub fn new_authority() -> Result<Authority> {
    Ok(Authority::generate("egressd gateway", CA_LIFETIME)?)
}

/// The file with a gateway's own CA, its certificate and its private key, and whether it is new.
pub fn authority_file(state: &Path) -> Result<(PathBuf, bool)> {
    let path = state.join("ca.key");
    let is_new = !path.try_exists()?;
    if is_new {
        let authority = new_authority()?;
        let both = authority.certificates_pem() + &authority.key_pem()?;
        create_private_folder(state)?;
        create_once(&path, both.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok((path, is_new))
}

/// The key that makes `tokenize` write the same placeholder for a secret after a restart.
pub(crate) fn placeholder_key(state: &Path) -> Result<[u8; 32]> {
    let path = state.join("placeholder.key");
    if !path.try_exists()? {
        let fresh = random()?;
        create_private_folder(state)?;
        match create_once(&path, &fresh) {
            // Whether a full disk stops egressd is for `audit.on_full` to say.
            Err(error) if error.kind() == ErrorKind::StorageFull => return Ok(fresh),
            other => other.with_context(|| format!("cannot write {}", path.display()))?,
        }
    }
    let key = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    key.try_into().ok().with_context(|| {
        format!(
            "{} is damaged; delete it to have a new one made",
            path.display()
        )
    })
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).context("the system has no randomness")?;
    Ok(bytes)
}

/// The file appears whole or not at all. Of several processes, the first wins.
pub(crate) fn create_once(path: &Path, content: &[u8]) -> io::Result<()> {
    match draft(path, content, 0o600)?.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

/// A complete file beside `path`, ready to be given that name.
pub fn draft(path: &Path, content: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(content)?;
    file.as_file()
        .set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    Ok(file)
}

pub(crate) fn is_disk_full(error: &anyhow::Error) -> bool {
    (error.downcast_ref()).is_some_and(|cause: &io::Error| cause.kind() == ErrorKind::StorageFull)
}
