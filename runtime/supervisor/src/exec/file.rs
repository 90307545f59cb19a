//! The file that an exec names.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, Stat};
use rustix::io::Errno;

use crate::process::PLACE;
use crate::view::{Found, MAX_LINKS, path_of};

/// A regular file.
pub(super) struct Executable {
    pub(super) place: OwnedFd,
    pub(super) stat: Stat,
    pub(super) links: Vec<PathBuf>,
    pub(super) path: PathBuf,
}

impl Executable {
    pub(super) fn check(found: Found) -> rustix::io::Result<Self> {
        let file = Self::read(found)?;
        match file.stat.st_mode & 0o111 {
            0 => Err(Errno::ACCESS),
            _ => Ok(file),
        }
    }

    /// The dynamic loader needs no permission to execute.
    pub(super) fn read(found: Found) -> rustix::io::Result<Self> {
        let stat = rustix::fs::fstat(&found.file)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            return Err(Errno::ACCESS);
        }
        let mut path = path_of(&found.file)?.into_os_string().into_vec();
        if let Some(before) = path.strip_suffix(b" (deleted)") {
            path.truncate(before.len());
        }
        Ok(Self {
            place: found.file,
            stat,
            links: found.links,
            path: OsString::from_vec(path).into(),
        })
    }
}

/// As [`Call::find`](crate::Call::find), in this process's own view.
pub(super) fn find_here(path: &Path) -> rustix::io::Result<Found> {
    // Once it has opened, the links are known to end.
    let mut found = Found::new(rustix::fs::open(path, PLACE, Mode::empty())?);
    let mut path = path.to_owned();
    while let Ok(target) = path.read_link()
        && let (Some(Ok(folder)), Some(name)) =
            (path.parent().map(Path::canonicalize), path.file_name())
        && found.links.len() < MAX_LINKS
    {
        found.links.push(folder.join(name));
        path = folder.join(target);
    }
    Ok(found)
}
