//! What is on disk. Every later release must read it: fixtures/trash has a sample of each version.
//!
//! ```text
//! trash/RUN.WORKSPACE.EXPIRY/   WORKSPACE is a hash, and EXPIRY the first second to look at its age
//!   journal                     JSON lines: a header, and then records of the types below
//!   files/NUMBER                each entry but a folder: the file or link itself
//!   pack                        small versions of files, end to end
//!   size                        the bytes that count against the cap, once the run has ended
//! ```
//!
//! Content is stored before its record is written, and both before the change. A record starts with
//! its newline, so one that was cut short does not spoil the next. A run holds a lock on its journal.
//! Paths are relative to the workspace, or else absolute. Version 1 has only entries and `Gone`.

use std::path::{Component, PathBuf};

use serde::{Deserialize, Serialize};

use crate::stat::Time;

pub(crate) const VERSION: u32 = 2;
pub(crate) const JOURNAL: &str = "journal";
pub(crate) const FILES: &str = "files";
pub(crate) const PACK: &str = "pack";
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
    #[serde(default)]
    pub(crate) origin: Origin,
}

/// Who made a run's changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    #[default]
    Sandbox,
    Undo,
    Accept,
    Restore,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum Record {
    Change(Change),
    Entry(Entry),
    Stamp(Stamp),
    Gone(Gone),
}

/// What became of one path. The records of one operation share their number.
#[derive(Serialize, Deserialize)]
pub(crate) struct Change {
    pub(crate) change: u64,
    #[serde(with = "spelling")]
    pub(crate) path: PathBuf,
    /// In microseconds since the Unix epoch.
    pub(crate) time: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) before: Option<State>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) after: Option<State>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) noise: Option<Noise>,
}

/// What is at a path.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct State {
    #[serde(rename = "type")]
    pub(crate) kind: Kind,
    pub(crate) mode: u32,
    /// Within a run, files of one version have the same content.
    pub(crate) version: u64,
    /// Unknown while the file is open for writing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<Key>,
    /// Of a symbolic link.
    #[serde(default, with = "spelling", skip_serializing_if = "is_empty")]
    pub(crate) target: PathBuf,
}

/// Tells a file's content without reading it: its inode, its size, and when it was last written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Key(pub(crate) u64, pub(crate) u64, pub(crate) Time);

/// What has been learnt of a version since its change was written.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) stamp: u64,
    pub(crate) key: Key,
    /// Where its content starts in the pack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) packed: Option<u64>,
}

/// One thing in the trash.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub(crate) number: u64,
    /// Where it was when the run began.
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
    /// The [`State::version`] that it holds.
    #[serde(default)]
    pub(crate) version: u64,
}

/// Says that an entry was restored or purged, or that an operation failed.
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
    /// In place.
    Overwritten,
    /// By a restore, an undo or an accept.
    Displaced,
}

/// Why a change or an entry is shown and taken back only on request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Noise {
    /// It is git's own work in its folder. A stale ref or index would harm the repository.
    Git,
    /// In version 1: it was written during the run, and its file system could not tell its age.
    Unsure,
    /// The run itself had written it.
    Own,
    /// A tool's record of its own work, outside the workspace: a log, a transcript, a login.
    State,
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
            Self::Overwritten => "overwritten",
            Self::Displaced => "displaced",
        }
    }
}

impl Noise {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Git => "git",
            Self::Unsure => "unsure",
            Self::Own => "own",
            Self::State => "state",
        }
    }
}

/// Whether a journal's path leads straight to its file.
pub(crate) fn is_plain(path: &std::path::Path) -> bool {
    let is_step = |part| matches!(part, Component::Normal(_) | Component::RootDir);
    path.file_name().is_some() && path.components().all(is_step)
}

impl Entry {
    pub(crate) fn has_plain_paths(&self) -> bool {
        is_plain(&self.path) && (is_empty(&self.moved_to) || is_plain(&self.moved_to))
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
pub mod spelling {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
        let mut text = String::new();
        for chunk in path.as_os_str().as_bytes().utf8_chunks() {
            text += &chunk.valid().replace('%', "%25");
            text.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
        }
        out.serialize_str(&text)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<PathBuf, D::Error> {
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
