//! Tells whether this process is in a sandbox already.

use std::fs;

use crate::inside::LAUNCHER_NAME;

const MAX_ANCESTORS: usize = 256;

/// Whether this process can gain no privileges and descends from a launcher. The environment has
/// no say in it: whoever could set a variable for a command could then skip its sandbox.
pub fn is_in_a_sandbox() -> bool {
    let parent_of = |pid: &i32| {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        parent.trim().parse().ok().filter(|parent| *parent != 0)
    };
    let is_launcher = |pid| {
        let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        words.split(|&byte| byte == 0).next() == Some(LAUNCHER_NAME.as_bytes())
    };
    let parent = rustix::process::getppid().map(|pid| pid.as_raw_nonzero().get());
    let ancestors = std::iter::successors(parent, parent_of);
    rustix::thread::no_new_privs() == Ok(true) && ancestors.take(MAX_ANCESTORS).any(is_launcher)
}
