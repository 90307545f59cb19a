//! The formats that the kernel hands to an interpreter through binfmt_misc, such as .jar files.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::Mode;

use crate::process::PLACE;

const FOLDER: &str = "/proc/sys/fs/binfmt_misc";
const FILE_SYSTEM_MAGIC: u32 = 0x4249_4e4d;

#[derive(Default)]
pub(super) struct Format {
    pub(super) interpreter: OsString,
    /// Whether the interpreter gets the caller's `argv[0]` too.
    pub(super) keeps_first_word: bool,
    /// With its dot.
    extension: Option<String>,
    offset: usize,
    magic: Vec<u8>,
    mask: Vec<u8>,
}

impl Format {
    /// Those in force, in the order in which the kernel tries them.
    pub(super) fn all() -> Vec<Self> {
        // Listing the folder at once would wait for systemd to mount it.
        let found = rustix::fs::open(FOLDER, PLACE, Mode::empty()).and_then(rustix::fs::fstatfs);
        let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
        if !found.is_ok_and(|found| found.f_type as u32 == FILE_SYSTEM_MAGIC)
            || read(&Path::new(FOLDER).join("status")) != "enabled\n"
        {
            return Vec::new();
        }
        let entries = std::fs::read_dir(FOLDER).into_iter().flatten().flatten();
        let formats = entries.filter_map(|entry| Self::parse(&read(&entry.path())));
        // An emulator only runs the program that is judged anyway.
        let is_emulator = |format: &Self| format.magic.starts_with(b"\x7fELF");
        formats.filter(|format| !is_emulator(format)).collect()
    }

    fn parse(text: &str) -> Option<Self> {
        let bytes = |hex: &str| {
            let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
            (0..hex.len()).step_by(2).map(byte).collect::<Option<_>>()
        };
        let mut format = Self::default();
        for line in text.strip_prefix("enabled\n")?.lines() {
            match line.split_once(' ') {
                Some(("interpreter", path)) => format.interpreter = path.into(),
                Some(("flags:", flags)) => format.keeps_first_word = flags.contains('P'),
                Some(("extension", extension)) => format.extension = Some(extension.into()),
                Some(("offset", offset)) => format.offset = offset.parse().ok()?,
                Some(("magic", hex)) => format.magic = bytes(hex)?,
                Some(("mask", hex)) => format.mask = bytes(hex)?,
                _ => {}
            }
        }
        (!format.interpreter.is_empty()).then_some(format)
    }

    /// `called` is the path as the caller gave it, and `head` the start of the file.
    pub(super) fn covers(&self, called: &Path, head: &[u8]) -> bool {
        if let Some(extension) = &self.extension {
            return (called.as_os_str().as_bytes()).ends_with(extension.as_bytes());
        }
        self.magic.iter().enumerate().all(|(at, wanted)| {
            let mask = self.mask.get(at).unwrap_or(&0xff);
            (head.get(self.offset + at)).is_some_and(|byte| (byte ^ wanted) & mask == 0)
        })
    }
}
