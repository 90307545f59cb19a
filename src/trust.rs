//! Which project policies the user has approved. A cloned repository must not grant itself rights.
//!
//! `trusted/` in the state folder has a file for each policy, named by the hash of its path. It
//! holds the hash of the content that was approved, the files that the policy names included.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use egressd_policy::Loader;
use sha2::{Digest, Sha256};

use crate::context::{self, PolicyFlags};

/// Approves `content` as the policy at `file`, replacing any earlier approval.
pub(crate) fn grant(state: &Path, file: &Path, content: &[u8]) -> Result<()> {
    let digest = content_digest(file, content)?;
    context::create_private_folder(&state.join("trusted"))?;
    let record = record_path(state, file)?;
    fs::write(&record, digest).with_context(|| format!("cannot write {}", record.display()))
}

pub(crate) fn require(state: &Path, file: &Path, content: &[u8]) -> Result<()> {
    let why = match fs::read_to_string(record_path(state, file)?) {
        Ok(approved) if approved == content_digest(file, content)? => return Ok(()),
        Ok(_) => "has changed since it was trusted",
        Err(_) => "is not trusted yet",
    };
    bail!(
        "./{} {why}. Read it, then run `egressd policy trust`; or name a policy with --policy FILE",
        file.display()
    )
}

fn record_path(state: &Path, file: &Path) -> Result<PathBuf> {
    // The folder is resolved, but not the file: a link to a trusted policy is not trusted itself.
    let absolute = std::path::absolute(file)?;
    let folder = absolute.parent().unwrap_or(&absolute).canonicalize()?;
    let path = folder.join(file.file_name().unwrap_or_default());
    Ok(state
        .join("trusted")
        .join(hex(Sha256::digest(path.as_os_str().as_encoded_bytes()))))
}

fn content_digest(file: &Path, content: &[u8]) -> Result<String> {
    let policy = context::compile(Loader::new().file(file, content), &PolicyFlags::default())?;
    let mut digest = Sha256::new_with_prefix(Sha256::digest(content));
    for included in policy.network().extra_ca() {
        digest.update(Sha256::digest(context::read_policy_file(included)?));
    }
    Ok(hex(digest.finalize()))
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
