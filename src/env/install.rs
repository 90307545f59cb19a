//! `egressd env --install`: makes every user and service of this machine trust a gateway.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};

use super::{exports, publish};
use crate::terminal::notice;

/// Where the files that the variables name go by default.
pub(super) const FOLDER: &str = "/etc/egressd-trust";
/// Where a system takes further roots, and the command that adds them to its stores: Debian and Alpine,
/// Fedora, SUSE, and Arch.
const ANCHORS: [(&str, &str); 4] = [
    ("/usr/local/share/ca-certificates", "update-ca-certificates"),
    ("/etc/pki/ca-trust/source/anchors", "update-ca-trust"),
    ("/etc/pki/trust/anchors", "update-ca-certificates"),
    (
        "/etc/ca-certificates/trust-source/anchors",
        "update-ca-trust",
    ),
];
const ANCHOR_PREFIX: &str = "egressd-gateway-";
/// PAM reads it for ssh, su, sudo and cron.
const ENVIRONMENT: &str = "/etc/environment";
const PROFILE: &str = "/etc/profile.d/egressd.sh";
const SERVICES: &str = "/etc/systemd/system.conf.d/egressd.conf";
const BEGIN: &str = "# Begin of what `egressd env --install` writes\n";
const END: &str = "# End of what `egressd env --install` writes\n";

/// Puts `roots` in the system's stores, in place of those of an earlier gateway.
pub(super) fn add_to_system(roots: &[String]) -> Result<()> {
    let system = ANCHORS
        .iter()
        .find(|(folder, _)| Path::new(folder).is_dir());
    let Some(&(folder, update)) = system else {
        notice("this system has no folder for further roots, so only the variables name the CA");
        return Ok(());
    };
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        if (entry.file_name().as_encoded_bytes()).starts_with(ANCHOR_PREFIX.as_bytes()) {
            std::fs::remove_file(entry.path()).with_context(|| cannot_write(&entry.path()))?;
        }
    }
    // Debian takes one certificate a file, and tells Java only of a file with a new name.
    for root in roots {
        let name = format!("{ANCHOR_PREFIX}{}.crt", super::short_hash(&[root]));
        write(&Path::new(folder).join(name), root)?;
    }
    // Its usual folder is not on every PATH, and standard output is for `eval`.
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/usr/bin";
    let mut command = Command::new(update);
    let ran = command.env("PATH", path).stdin(Stdio::null()).output();
    let ran = ran.with_context(|| format!("cannot run {update}"))?;
    let complaint = String::from_utf8_lossy(&ran.stderr);
    ensure!(
        ran.status.success(),
        "{update} failed: {}",
        complaint.trim()
    );
    Ok(())
}

/// For the programs that bring roots of their own, such as Node and Python's `requests`.
pub(super) fn set_for_everyone(variables: &BTreeMap<String, String>) -> Result<()> {
    let is_plain = |c: char| !c.is_control() && !"\"'\\#$%".contains(c);
    for (name, value) in variables {
        ensure!(
            value.chars().all(is_plain),
            "{name} cannot be written to {ENVIRONMENT}; pass a --dir without spaces, quotes, #, $ or %"
        );
    }
    let lines = |line: fn(&str, &str) -> String| -> String {
        let lines = variables.iter().map(|(name, value)| line(name, value));
        [BEGIN.to_owned(), lines.collect(), END.to_owned()].concat()
    };
    let earlier = match std::fs::read_to_string(ENVIRONMENT) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read.with_context(|| format!("cannot read {ENVIRONMENT}"))?,
    };
    let own = lines(|name, value| format!("{name}=\"{value}\"\n"));
    write(ENVIRONMENT.as_ref(), &(without_own_lines(&earlier) + &own))?;
    write(
        PROFILE.as_ref(),
        &[BEGIN, &exports(variables), END].concat(),
    )?;
    if Path::new("/etc/systemd").is_dir() {
        let own = lines(|name, value| format!("DefaultEnvironment=\"{name}={value}\"\n"));
        write(SERVICES.as_ref(), &format!("[Manager]\n{own}"))?;
    }
    if Path::new("/run/systemd/system").is_dir() {
        let reloaded = Command::new("systemctl").arg("daemon-reload").output();
        if !reloaded.is_ok_and(|ran| ran.status.success()) {
            notice("services get the variables after `systemctl daemon-reload`, which has failed");
        }
    }
    notice("new logins and services now trust the gateway; for this shell, eval what is printed");
    Ok(())
}

/// The options that the machine itself sets in `variable`, which are to be kept.
pub(super) fn machines_own(variable: &str) -> Option<String> {
    let text = without_own_lines(&std::fs::read_to_string(ENVIRONMENT).ok()?);
    let value = (text.lines().rev()).find_map(|line| {
        let line = line.trim();
        let line = line.strip_prefix("export ").unwrap_or(line);
        line.strip_prefix(variable)?.strip_prefix('=')
    });
    Some(value?.trim_matches(['"', '\'']).to_owned())
}

fn without_own_lines(text: &str) -> String {
    let around =
        (text.split_once(BEGIN)).and_then(|(before, rest)| Some([before, rest.split_once(END)?.1]));
    let mut kept = around.map_or_else(|| text.to_owned(), |parts| parts.concat());
    if !kept.is_empty() && !kept.ends_with('\n') {
        kept.push('\n');
    }
    kept
}

/// A link is followed, so that a file that is managed elsewhere stays linked.
fn write(path: &Path, content: &str) -> Result<()> {
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    publish(&target, content.as_bytes()).with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {} (--install needs root)", path.display())
}
