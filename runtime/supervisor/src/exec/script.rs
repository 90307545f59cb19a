//! The `#!` line, read as the kernel reads it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::{Executable, Unjudged};
use crate::view::by_descriptor;

/// The kernel's BINPRM_BUF_SIZE.
const HEAD_BYTES: usize = 256;

/// The start of the file, by which the kernel tells its format.
pub(super) fn head(file: &Executable) -> Result<[u8; HEAD_BYTES], Unjudged> {
    let path = by_descriptor(&file.place);
    // A lease on the file would make an ordinary open wait.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let mut head = [0; HEAD_BYTES];
    let opened = rustix::fs::open(path, flags, Mode::empty());
    match opened.and_then(|opened| rustix::io::read(opened, &mut head)) {
        Ok(_) => Ok(head),
        // Some systems install programs that can only be executed. The sandbox did not make those.
        Err(Errno::ACCESS) if file.stat.st_uid != rustix::process::geteuid().as_raw() => Ok(head),
        Err(_) => Err(Unjudged::Opaque(
            "the file cannot be read, so it may be any script",
        )),
    }
}

/// For a file that starts with `start`: its interpreter, and that one's argument if it has one.
pub fn interpreter_of(start: &[u8]) -> Option<Vec<OsString>> {
    interpreter(&std::array::from_fn(|at| {
        start.get(at).copied().unwrap_or(0)
    }))
}

/// For a script: its interpreter, and that one's argument if it has one.
pub(super) fn interpreter(head: &[u8; HEAD_BYTES]) -> Option<Vec<OsString>> {
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let unblanked = |text: &[u8]| text.iter().position(|byte| !is_blank(byte));
    let word = |bytes: &[u8]| {
        let before_nul = bytes.split(|&byte| byte == 0).next().unwrap_or(bytes);
        OsStr::from_bytes(before_nul).to_owned()
    };
    let rest = head.strip_prefix(b"#!")?;
    let end = rest.iter().position(|&byte| byte == b'\n');
    let line = &rest[..end.unwrap_or(rest.len() - 1)];
    let line = &line[unblanked(line)?..=line.iter().rposition(|byte| !is_blank(byte))?];
    let (name, after) = line.split_at(
        (line.iter().position(|byte| is_blank(byte) || *byte == 0)).unwrap_or(line.len()),
    );
    let argument = unblanked(after).filter(|&start| start > 0);
    let words = [Some(name), argument.map(|start| &after[start..])];
    (!name.is_empty()).then(|| words.into_iter().flatten().map(word).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_is_an_interpreter_and_at_most_one_argument() {
        for (text, expected) in [
            ("#!/bin/sh\necho", &["/bin/sh"][..]),
            ("#!/bin/sh", &["/bin/sh"]),
            ("#! \t/bin/rm  -r -f \t\n", &["/bin/rm", "-r -f"]),
            ("#!/bin/sh\r\n", &["/bin/sh\r"]),
            ("#!/bin/rm\0 -r\n", &["/bin/rm"]),
            ("#!/bin/rm -r\0f\n", &["/bin/rm", "-r"]),
            ("#!  \n", &[]),
            ("#!", &[]),
            ("\x7fELF", &[]),
        ] {
            let mut head = [0; HEAD_BYTES];
            head[..text.len()].copy_from_slice(text.as_bytes());
            assert_eq!(interpreter(&head).unwrap_or_default(), expected, "{text:?}");
        }
    }
}
