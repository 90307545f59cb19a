//! Calls that name another process: signals, limits and priorities. The id is in a register, so the
//! kernel acts on the one that was checked.

use rustix::fs::CWD;
use rustix::io::{Errno, Result};

use super::Answer;
use crate::Call;
use crate::process::Status;

/// A process that has more ancestors in the sandbox counts as the host's.
const MAX_DEPTH: usize = 1024;
const EVERYONE: i32 = -1;

pub(super) fn check(call: &Call, keeper: u32) -> Result<Answer> {
    let [first, second, third, ..] = call.arguments().map(|argument| argument as i32);
    let (target, may_be_group) = match call.number() {
        libc::SYS_kill => (first, true),
        libc::SYS_fcntl => (third, true),
        libc::SYS_setpriority | libc::SYS_ioprio_set => (second, false),
        _ => (first, false),
    };
    let id = target.unsigned_abs();
    let is_allowed = match target {
        0 => true,
        1.. => id == call.thread() || is_inside(id, keeper)?,
        // A group never spans sessions, and the sandbox shares none with the host.
        _ => may_be_group && target != EVERYONE && is_inside(member_of(id)?, keeper)?,
    };
    is_allowed.then_some(Answer::Proceed).ok_or(Errno::PERM)
}

fn field(process: u32, name: &str) -> Option<u32> {
    let status = Status::read(CWD, &format!("/proc/{process}/status"));
    status.ok()?.id(name, 0)
}

fn is_inside(process: u32, keeper: u32) -> Result<bool> {
    let mut current = process;
    for _ in 0..MAX_DEPTH {
        current = match field(current, "PPid") {
            Some(parent) if parent == keeper => return Ok(true),
            Some(0) => break,
            Some(parent) => parent,
            None if current == process => return Err(Errno::SRCH),
            // An ancestor has just ended, so the process has another line of them now.
            None => process,
        };
    }
    Ok(false)
}

fn member_of(group: u32) -> Result<u32> {
    let is_member = |process: &u32| field(*process, "NSpgid") == Some(group);
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let leader_first = std::iter::once(group).chain(all).find(is_member);
    leader_first.ok_or(Errno::SRCH)
}
