//! Who answers, and whether they are outside every sandbox.

use std::io;
use std::os::unix::net::UnixStream;

use anyhow::{Result, ensure};

/// Identifies the caller. The checks are a second line of defence, against a sandbox that has another state
/// folder and runs on a kernel whose Landlock does not guard sockets.
pub(crate) fn identify(stream: &UnixStream) -> Result<String> {
    let peer = rustix::net::sockopt::socket_peercred(stream)?;
    ensure!(
        peer.uid == rustix::process::geteuid() || peer.uid.is_root(),
        "only the user who started egressd may answer it"
    );
    ensure!(
        namespace_depth(&peer.pid.as_raw_nonzero().to_string())? == namespace_depth("self")?,
        "a process in a sandbox cannot answer"
    );
    Ok(format!(
        "{}, with egressd approve",
        user_named(peer.uid.as_raw())
    ))
}

/// In how many PID namespaces a process has an id, if the kernel says. `process` may be `self`.
pub(crate) fn namespace_depth(process: &str) -> io::Result<Option<usize>> {
    let status = std::fs::read(format!("/proc/{process}/status"))?;
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    Ok(ids.map(|ids| ids.split_whitespace().count()))
}

/// The user with this id, as the audit log names whoever answered.
pub fn user_named(uid: u32) -> String {
    let users = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let name = users.lines().find_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        (fields.nth(1)?.parse() == Ok(uid)).then_some(name)
    });
    name.map_or_else(
        || format!("uid {uid}"),
        |name| format!("{name} (uid {uid})"),
    )
}
