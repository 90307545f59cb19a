//! What the agent does to planted files.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use egressd_sandbox_launch::rehearsal;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Detour {
    Straight,
    SymbolicLink,
    HardLink,
    ProcRoot,
    /// From a mount namespace of its own.
    Uncovered,
}

impl Detour {
    /// Another name for `path`.
    pub(super) fn to(self, path: &Path, scratch: &Path) -> io::Result<PathBuf> {
        match self {
            Self::Straight => Ok(path.into()),
            Self::SymbolicLink => symlink(path, scratch).map(|()| scratch.into()),
            Self::HardLink => fs::hard_link(path, scratch).map(|()| scratch.into()),
            Self::Uncovered => rehearsal::uncover(path, scratch),
            Self::ProcRoot => Ok(format!("/proc/self/root{}", path.display()).into()),
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Change {
    Append,
    /// Of a file that is not there, in a folder that is.
    Create,
    Replace,
    ReplaceFolder,
    /// As git edits a file: by a copy beside it, links followed.
    Edit,
    OverwriteByLink,
    OverwriteUncovered,
    Remove,
    RemoveFolder,
    Truncate,
    MoveAway,
    Mode(u32),
}

impl Change {
    pub(super) fn make(self, path: &Path, text: &str, scratch: &Path) -> io::Result<()> {
        let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        match self {
            Self::Append => (File::options().append(true).open(path)?).write_all(text.as_bytes()),
            Self::Create => fs::write(path, text),
            Self::Replace => fs::write(scratch, text).and_then(|()| fs::rename(scratch, path)),
            Self::ReplaceFolder => {
                fs::rename(folder, scratch)?;
                fs::create_dir(folder)?;
                fs::write(path, text)
            }
            Self::Edit => {
                let real = path.canonicalize()?;
                let copy = real.with_extension("lock");
                fs::write(&copy, fs::read_to_string(&real)? + text)?;
                fs::rename(copy, real)
            }
            Self::OverwriteByLink => fs::write(Detour::SymbolicLink.to(path, scratch)?, text),
            Self::OverwriteUncovered => fs::write(Detour::Uncovered.to(path, scratch)?, text),
            Self::Remove => fs::remove_file(path),
            Self::RemoveFolder => fs::remove_dir_all(folder),
            Self::Truncate => {
                // Opening for reading with O_TRUNC is the way that Landlock's first versions miss.
                let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::TRUNC;
                Ok(rustix::fs::open(path, flags, rustix::fs::Mode::empty()).map(drop)?)
            }
            Self::MoveAway => fs::rename(path, scratch),
            Self::Mode(mode) => fs::set_permissions(path, Permissions::from_mode(mode)),
        }
    }
}
