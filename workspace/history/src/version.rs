//! What was at a path at some time, with its content if that can still be had.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::Kind;
use crate::format::Key;
use crate::keeper::MAX_PACKED_BYTES;
use crate::stat::{Stat, open_to_read};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Content {
    Missing,
    Target(PathBuf),
    /// A file of the store's, with its own owner, times and attributes.
    Kept(PathBuf),
    /// Where it starts in a pack.
    Packed(PathBuf, u64),
    /// A file that is in use.
    Live(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Version {
    pub kind: Kind,
    pub mode: u32,
    /// Its run, and its number there.
    pub(crate) id: Option<(usize, u64)>,
    /// Of a file, unless it was never seen closed.
    pub(crate) key: Option<Key>,
    pub(crate) content: Content,
}

impl Version {
    /// What is at `path` now. A socket or a device counts as a FIFO: it has no content either.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let Some(stat) = Stat::find(path)? else {
            return Ok(None);
        };
        let kind = stat.kind.unwrap_or(Kind::Fifo);
        Ok(Some(Self {
            kind,
            mode: stat.mode,
            id: None,
            key: stat.is_file().then(|| stat.key()),
            content: match kind {
                Kind::File => Content::Live(path.into()),
                Kind::Link => Content::Target(path.read_link()?),
                _ => Content::Missing,
            },
        }))
    }

    pub fn size(&self) -> u64 {
        self.key.map_or(0, |key| key.1)
    }

    /// Whether it can be put back.
    pub fn is_kept(&self) -> bool {
        self.kind != Kind::File || self.content != Content::Missing
    }

    pub(crate) fn open(&self) -> io::Result<io::Take<File>> {
        let (path, start) = match &self.content {
            Content::Kept(path) | Content::Live(path) => (path, 0),
            Content::Packed(path, start) => (path, *start),
            _ => return Err(io::Error::other("its content was not kept")),
        };
        let mut file = open_to_read(path)?;
        file.seek(SeekFrom::Start(start))?;
        Ok(file.take(self.size()))
    }

    /// A file's bytes, or a link's target.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match &self.content {
            Content::Target(target) => bytes.extend(target.as_os_str().as_encoded_bytes()),
            _ => _ = self.open()?.read_to_end(&mut bytes)?,
        }
        Ok(bytes)
    }

    /// Whether the two have the same kind and content, whatever their modes.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        if self.kind != Kind::File || other.kind != Kind::File {
            return (self.kind, &self.content) == (other.kind, &other.content);
        }
        if self.id.is_some() && self.id == other.id {
            return true;
        }
        let Some((one, two)) = self.key.zip(other.key).filter(|(one, two)| one.1 == two.1) else {
            return false;
        };
        // Times are coarse on some file systems, so small files are read even if theirs agree.
        let has_same_time = one.2 == two.2;
        has_same_time && one.1 > MAX_PACKED_BYTES
            || self.has_bytes_of(other).unwrap_or(has_same_time)
    }

    fn has_bytes_of(&self, other: &Self) -> io::Result<bool> {
        let (mut files, mut left) = ([self.open()?, other.open()?], self.size());
        let length = left.min(64 << 10) as usize;
        let mut blocks = [vec![0; length], vec![0; length]];
        while left > 0 {
            let length = left.min(length as u64) as usize;
            for (file, block) in files.iter_mut().zip(&mut blocks) {
                file.read_exact(&mut block[..length])?;
            }
            if blocks[0][..length] != blocks[1][..length] {
                return Ok(false);
            }
            left -= length as u64;
        }
        Ok(true)
    }
}

pub(crate) fn are_alike(one: Option<&Version>, other: Option<&Version>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => one.is_like(other),
        (one, other) => one.is_none() && other.is_none(),
    }
}

/// Alike, and with one mode.
pub(crate) fn are_equal(one: Option<&Version>, other: Option<&Version>) -> bool {
    let mode =
        |version: Option<&Version>| version.filter(|it| it.kind != Kind::Link).map(|it| it.mode);
    mode(one) == mode(other) && are_alike(one, other)
}
