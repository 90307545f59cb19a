//! Finding and ending a sandbox's processes where no PID namespace holds them. The caller is a
//! subreaper, so none of them can leave its tree.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions};

use crate::sys;

/// Between rounds in which nothing had died yet.
const PAUSE: Duration = Duration::from_micros(200);
/// For one round. What lies beyond comes closer as its ancestors die.
const MAX_PROCESSES: usize = 100_000;

pub(in crate::inside) fn signal_all(signal: i32) {
    let mut ahead = children(std::process::id() as i32);
    for _ in 0..MAX_PROCESSES {
        let Some(process) = ahead.pop() else { break };
        ahead.extend(children(process));
        let _ = sys::kill(process, signal);
    }
}

/// Returns once this process has no child left.
pub(in crate::inside) fn end_all() {
    let every_kind = WaitOptions::from_bits_retain(libc::__WALL as u32) | WaitOptions::NOHANG;
    let own_group = rustix::process::getpgrp();
    loop {
        match rustix::process::wait(every_kind) {
            Ok(Some(_)) => continue,
            Ok(None) => {}
            Err(_) => return,
        }
        // A signal to a group also reaches a child that is just being forked. The keeper's session,
        // and those made beneath it, have no process of the host's in any group.
        for child in children(std::process::id() as i32) {
            if let Ok(group) = rustix::process::getpgid(Pid::from_raw(child))
                && group != own_group
                && group != Pid::INIT
            {
                let _ = sys::kill(-group.as_raw_nonzero().get(), libc::SIGKILL);
            }
        }
        signal_all(libc::SIGKILL);
        std::thread::sleep(PAUSE);
    }
}

fn children(parent: i32) -> Vec<i32> {
    // Without CONFIG_PROC_CHILDREN, every process must be asked for its parent.
    if !fs::exists("/proc/thread-self/children").unwrap_or(false) {
        let is_child = |process: &i32| parent_of(*process) == Some(parent);
        return numbers_in("/proc").filter(is_child).collect();
    }
    let mut found = Vec::new();
    for thread in numbers_in(&format!("/proc/{parent}/task")) {
        let list = fs::read_to_string(format!("/proc/{parent}/task/{thread}/children"));
        let list = list.unwrap_or_default();
        found.extend(list.split_whitespace().flat_map(str::parse::<i32>));
    }
    found.retain(|&child| child > 1);
    found
}

fn numbers_in(folder: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn parent_of(process: i32) -> Option<i32> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The name before it is the process's own choice.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
    fields.nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_is_found_either_way() {
        let mut child = std::process::Command::new("sleep")
            .arg("60")
            .spawn()
            .unwrap();
        let (own, id) = (std::process::id() as i32, child.id() as i32);
        let found = (children(own).contains(&id), parent_of(id));
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(found, (true, Some(own)));
    }
}
