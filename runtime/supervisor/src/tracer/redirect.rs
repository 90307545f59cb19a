//! Turns the exec of a script into that of its interpreter, as the kernel would if it saw the script.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use egressd_sandbox_launch::trace::Interrupted;

use super::RESTART;
use crate::process::INTERRUPTED;

/// A function may use so much beneath its stack pointer.
const RED_ZONE_BYTES: u64 = 128;
/// The new list goes on the caller's stack, which after a vfork may be small.
const MAX_ARGUMENTS: usize = 2048;

pub(super) fn amend(thread: u32, call: &mut Interrupted, words: &[OsString]) {
    let restart = -i64::from(RESTART.raw_os_error());
    // If a handler has come first, the exec is made again after it, and redirected then.
    if call.number != libc::SYS_execve
        || ![restart, -i64::from(INTERRUPTED.raw_os_error())].contains(&call.result)
    {
        return;
    }
    match write_arguments(thread, call, words) {
        Ok(addresses) => {
            call.arguments[..2].copy_from_slice(&addresses);
            call.result = restart;
        }
        Err(_) => call.result = -i64::from(libc::E2BIG),
    }
}

/// Gives the addresses of the first word, and of the list.
fn write_arguments(thread: u32, call: &Interrupted, words: &[OsString]) -> io::Result<[u64; 2]> {
    let memory = File::options()
        .read(true)
        .write(true)
        .open(format!("/proc/{thread}/mem"))?;
    let mut given = Vec::new();
    while call.arguments[1] != 0 && given.last() != Some(&0) {
        let mut pointer = [0; 8];
        memory.read_exact_at(
            &mut pointer,
            call.arguments[1].wrapping_add(8 * given.len() as u64),
        )?;
        given.push(u64::from_ne_bytes(pointer));
        if given.len() > MAX_ARGUMENTS {
            return Err(io::ErrorKind::ArgumentListTooLong.into());
        }
    }
    let text: Vec<u8> = (words.iter())
        .flat_map(|word| word.as_encoded_bytes().iter().copied().chain([0]))
        .collect();
    let first = call.stack.wrapping_sub(RED_ZONE_BYTES + text.len() as u64) & !15;
    let starts = words.iter().scan(first, |next, word| {
        Some(std::mem::replace(
            next,
            next.wrapping_add(word.len() as u64 + 1),
        ))
    });
    let rest = given
        .into_iter()
        .skip(1)
        .take_while(|&pointer| pointer != 0);
    let list: Vec<u8> = starts
        .chain(rest)
        .chain([0])
        .flat_map(u64::to_ne_bytes)
        .collect();
    let start = first.wrapping_sub(list.len() as u64);
    memory.write_all_at(&[list, text].concat(), start)?;
    Ok([first, start])
}
