//! Which project policies the user has approved. A cloned repository must not grant itself rights.
//!
//! `trusted/` in the state folder has a file for each policy, named by the hash of its path. It
//! holds two lines: the hash of the policy's own content, and that of all the files it is made from.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};
use egressd_policy::Policy;
use sha2::{Digest, Sha256};

use crate::locations::{self, Locations};

/// Approves `content` as the policy at `file`, replacing any earlier approval.
pub fn grant(locations: &Locations, file: &Path, content: &[u8]) -> Result<Policy> {
    // What presets allow is the user's own configuration, and no part of the approval.
    let (policy, state) = (
        locations.compile_alone(file, content)?,
        &locations.state_dir()?,
    );
    let approval = format!(
        "{}\n{}\n",
        hex::encode(Sha256::digest(content)),
        files_digest(&policy)?
    );
    locations::create_private_folder(&state.join("trusted"))?;
    let record = record_path(state, file)?;
    fs::write(&record, approval).with_context(|| format!("cannot write {}", record.display()))?;
    Ok(policy)
}

/// Compiles the policy only if `content` is approved, and gives it only if the files that went
/// into that very policy are too.
pub(crate) fn require(
    state: &Path,
    file: &Path,
    content: &[u8],
    compile: impl FnOnce() -> Result<Policy>,
) -> Result<Policy> {
    let refusal = |why| {
        let argument = match file.is_absolute() {
            true => format!(
                " {}",
                crate::sandbox::summary::quoted(&file.to_string_lossy())
            ),
            false => String::new(),
        };
        anyhow!(
            "{} {why}. Read it, then run `egressd policy trust{argument}`; or name a policy with --policy FILE",
            Path::new(".").join(file).display()
        )
    };
    let approval =
        fs::read_to_string(record_path(state, file)?).map_err(|_| refusal("is not trusted yet"))?;
    let mut approved = approval.lines();
    if approved.next() != Some(&hex::encode(Sha256::digest(content))) {
        return Err(refusal("has changed since it was trusted"));
    }
    let policy = compile()?;
    if approved.next() != Some(&files_digest(&policy)?) {
        return Err(refusal(
            "includes a file that has changed since it was trusted",
        ));
    }
    Ok(policy)
}

fn record_path(state: &Path, file: &Path) -> Result<PathBuf> {
    // The folder is resolved, but not the file: a link to a trusted policy is not trusted itself.
    let absolute = std::path::absolute(file)?;
    let folder = absolute.parent().unwrap_or(&absolute).canonicalize()?;
    let path = folder.join(file.file_name().unwrap_or_default());
    Ok(state.join("trusted").join(hex::encode(Sha256::digest(
        path.as_os_str().as_encoded_bytes(),
    ))))
}

fn files_digest(policy: &Policy) -> Result<String> {
    let mut digest = Sha256::new_with_prefix(policy.files_hash());
    for included in policy.network().extra_ca() {
        digest.update(Sha256::digest(locations::read_policy_file(included)?));
    }
    Ok(hex::encode(digest.finalize()))
}
