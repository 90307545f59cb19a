//! What is on disk. Every later release must read it: fixtures/trash has a sample of each version.
//!
//! ```text
//! trash/RUN.WORKSPACE.EXPIRY/   WORKSPACE is a hash, and EXPIRY the first second to look at its age
//!   journal                     JSON lines: a header, then entries, and notes that one has gone
//!   files/NUMBER                each entry but a folder: the file or link itself
//!   size                        the bytes that count against the cap, once the run has ended
//! ```
//!
//! A file is stored before its entry is written, and both before the delete. A record starts with
//! its newline, so one that was cut short does not spoil the next. A run holds a lock on its journal.

use std::path::{Component, PathBuf};

use serde::{Deserialize, Serialize};

use crate::stat::Time;

pub(crate) const VERSION: u32 = 1;
pub(crate) const JOURNAL: &str = "journal";
pub(crate) const FILES: &str = "files";
pub(crate) const SIZE: &str = "size";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) version: u32,
    pub(crate) run: String,
    #[serde(with = "spelling")]
    pub(crate) workspace: PathBuf,
    /// In microseconds since the Unix epoch.
    pub(crate) started: i64,
    /// In seconds.
    pub(crate) max_age: u64,
}

/// One thing in the trash.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub(crate) number: u64,
    /// Where in the workspace it was when the run began.
    #[serde(with = "spelling")]
    pub path: PathBuf,
    /// Where it was last, if it had been moved. Else empty.
    #[serde(default, with = "spelling", skip_serializing_if = "is_empty")]
    pub moved_to: PathBuf,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noise: Option<Noise>,
    /// In microseconds since the Unix epoch.
    pub time: i64,
    pub size: u64,
    pub mode: u32,
    pub(crate) owner: (u32, u32),
    pub(crate) modified: Time,
    pub(crate) accessed: Time,
    /// The bytes that count against the cap.
    pub(crate) cost: u64,
}

/// Says that an entry was restored, purged or taken back.
#[derive(Serialize, Deserialize)]
pub(crate) struct Gone {
    pub(crate) gone: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    Link,
    Folder,
    Fifo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Deleted,
    /// By a rename.
    Replaced,
    /// By a restore.
    Displaced,
}

/// Why an entry is listed and restored only on request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Noise {
    /// Git removed it from its own folder. A stale ref or index would harm the repository.
    Git,
    /// It was written during the run, and its file system cannot tell whether it is older.
    Unsure,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Link => "link",
            Self::Folder => "folder",
            Self::Fifo => "fifo",
        }
    }
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deleted => "deleted",
            Self::Replaced => "replaced",
            Self::Displaced => "displaced",
        }
    }
}

impl Noise {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Git => "git",
            Self::Unsure => "unsure",
        }
    }
}

impl Entry {
    pub(crate) fn stays_in_workspace(&self) -> bool {
        let mut components = self.path.components().chain(self.moved_to.components());
        !is_empty(&self.path) && components.all(|part| matches!(part, Component::Normal(_)))
    }
}

fn is_empty(path: &std::path::Path) -> bool {
    path.as_os_str().is_empty()
}

pub(crate) fn record(value: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = Vec::with_capacity(320);
    line.push(b'\n');
    serde_json::to_writer(&mut line, value)?;
    Ok(line)
}

/// A path as text: `%` and each byte that is not UTF-8 become `%XX`.
mod spelling {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
        let mut text = String::new();
        for chunk in path.as_os_str().as_bytes().utf8_chunks() {
            text += &chunk.valid().replace('%', "%25");
            text.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
        }
        out.serialize_str(&text)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<PathBuf, D::Error> {
        let text = String::deserialize(input)?;
        let mut pieces = text.split('%');
        let mut bytes = Vec::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            let byte = piece
                .get(..2)
                .and_then(|digits| u8::from_str_radix(digits, 16).ok());
            bytes.push(byte.ok_or_else(|| D::Error::custom("a stray %"))?);
            bytes.extend(piece[2..].bytes());
        }
        Ok(OsString::from_vec(bytes).into())
    }
}
