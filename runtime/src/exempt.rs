//! Exempts findings by adding them to `dlp.exempt` in the policy that is in force.
//!
//! A run reads its policy once. So the state folder, which no sandbox sees, also lists the latest
//! fingerprints that were exempted, and a run looks at the policy again before it refuses one of them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use egressd_dlp::Fingerprint;
use egressd_policy::Exemption;

use crate::approvals::PolicyFile;
use crate::locations::{self, Additions, Locations};
use crate::policy_edit::{Item, scalar};
use crate::sandbox::summary::quoted;

const RECENT_FILE: &str = "exempted";
/// How many of the latest exemptions reach the runs in progress.
const MAX_RECENT: usize = 4096;

/// A finding that may pass.
pub struct Entry {
    pub fingerprint: Fingerprint,
    /// Where it may go. With none, it is no longer a finding at all.
    pub hosts: Vec<String>,
    /// For an entry of a baseline, the repositories to which it may be pushed.
    pub repositories: Option<Vec<String>>,
    /// One line that tells a reader of the policy what it is.
    pub comment: String,
}

/// What [`add`] did.
pub struct Added {
    pub file: PathBuf,
    /// How many entries were new.
    pub count: usize,
}

/// Adds the entries that the policy lacks. If no policy file is in force, the user's own is made.
/// A policy that was trusted stays trusted, and one that needs trust and lacks it is refused.
pub fn add(locations: &Locations, entries: &[Entry]) -> Result<Added> {
    let policy = locations.load_policy(&Additions::default())?;
    let is_covered =
        |entry: &Entry| {
            policy.dlp().exempt.iter().any(|old| {
                old.hosts.is_none() && old.rule.is_none() && names(old, entry.fingerprint)
            })
        };
    let mut seen = BTreeSet::new();
    let items: Vec<_> = (entries.iter())
        .filter(|entry| !is_covered(entry) && seen.insert((entry.fingerprint, &entry.hosts)))
        .map(item)
        .collect();
    let file = match locations.policy_file() {
        Some(file) => file,
        None => create_own_policy(locations)?,
    };
    if !items.is_empty() {
        PolicyFile::in_force(locations).add_items(&["dlp", "exempt"], &items)?;
    }
    note_recent(locations, entries)
        .context("the policy has the entries, but runs in progress do not")?;
    Ok(Added {
        file,
        count: items.len(),
    })
}

fn names(exemption: &Exemption, fingerprint: Fingerprint) -> bool {
    (exemption.fingerprint.as_ref()).is_some_and(|text| text.as_str().parse() == Ok(fingerprint))
}

fn item(entry: &Entry) -> Item {
    let list = |key, items: &[String]| {
        let items: Vec<_> = items.iter().map(|item| scalar(item)).collect();
        format!(", {key}: [{}]", items.join(", "))
    };
    let places = match &entry.repositories {
        Some(repositories) => list("repositories", repositories),
        None if entry.hosts.is_empty() => String::new(),
        None => list("hosts", &entry.hosts),
    };
    // A comment may quote a file's name, which must not start a line of its own.
    let is_unsafe = |c: char| !c.is_alphanumeric() && !matches!(c, ' '..='~');
    Item {
        value: format!("{{fingerprint: \"{}\"{places}}}", entry.fingerprint),
        comment: entry.comment.replace(is_unsafe, "?"),
    }
}

fn create_own_policy(locations: &Locations) -> Result<PathBuf> {
    let folder = (locations.xdg_folder("XDG_CONFIG_HOME", ".config"))
        .context("there is no home folder to keep a policy in; pass --policy FILE")?;
    locations::create_private_folder(&folder)?;
    let file = folder.join("policy.yaml");
    File::create_new(&file).with_context(|| format!("cannot create {}", file.display()))?;
    Ok(file)
}

fn note_recent(locations: &Locations, entries: &[Entry]) -> Result<()> {
    let state = locations.create_state_dir()?;
    let folder = File::open(&state)?;
    folder.lock()?;
    let old = fs::read_to_string(state.join(RECENT_FILE)).unwrap_or_default();
    let new = entries.iter().map(|entry| entry.fingerprint.to_string());
    let lines: Vec<_> = (new.chain(old.lines().map(Into::into)))
        .take(MAX_RECENT)
        .collect();
    let mut file = tempfile::NamedTempFile::new_in(&state)?;
    file.write_all(lines.join("\n").as_bytes())?;
    file.persist(state.join(RECENT_FILE))?;
    Ok(())
}

/// The policy's entries for `fingerprint` as they are now, if the user has lately exempted it.
pub(crate) fn recent(locations: &Locations, fingerprint: Fingerprint) -> Option<Vec<Exemption>> {
    let listed = fs::read_to_string(locations.state_dir().ok()?.join(RECENT_FILE)).ok()?;
    listed.find(&fingerprint.to_string())?;
    let policy = locations.load_policy(&Additions::default()).ok()?;
    let entries = policy.dlp().exempt.iter();
    Some(
        entries
            .filter(|it| names(it, fingerprint))
            .cloned()
            .collect(),
    )
}

/// `egressd exempt`, with the flags that lead it to the same policy and state from any folder.
pub(crate) fn command(locations: &Locations) -> String {
    let flags = [("policy", &locations.policy), ("state", &locations.state)];
    let flags = flags.into_iter().filter_map(|(flag, path)| {
        let path = std::path::absolute(path.as_ref()?).ok()?;
        Some(format!(" --{flag} {}", quoted(&path.to_string_lossy())))
    });
    format!("egressd exempt{}", flags.collect::<String>())
}
