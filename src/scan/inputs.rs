//! Which files a scan reads.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};
use walkdir::WalkDir;

use super::git::Object;

pub(super) enum Input {
    Stdin,
    /// Named on the command line, so read whatever it is: a link, a pipe or a device.
    Named(PathBuf),
    /// A regular file in a folder.
    Found(PathBuf),
    Git(Object),
}

impl Input {
    pub(super) fn path(&self) -> &Path {
        match self {
            Self::Stdin => Path::new("-"),
            Self::Named(path) | Self::Found(path) => path,
            Self::Git(object) => &object.path,
        }
    }

    /// A folder's `.git` stays packed, so that a scan of the files does not become one of their history.
    pub(super) fn may_unpack(&self) -> bool {
        !matches!(self, Self::Found(path) if path.iter().any(|name| name == ".git"))
    }

    pub(super) fn open(&self) -> io::Result<File> {
        match self {
            Self::Stdin => Ok(io::stdin().as_fd().try_clone_to_owned()?.into()),
            Self::Named(path) => File::open(path),
            Self::Git(_) => Err(io::ErrorKind::Unsupported.into()),
            // It may have become a link or a pipe since it was listed.
            Self::Found(path) => {
                let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
                Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
            }
        }
    }
}

/// The inputs in the order given, with each folder's files sorted by name. Hidden and ignored files
/// are included, since that is where secrets are kept.
pub(super) fn list(mut paths: Vec<PathBuf>, unreadable: impl Fn(&Path, &io::Error)) -> Vec<Input> {
    if paths.is_empty() {
        paths.push(if stdin_has_data() { "-" } else { "." }.into());
    }
    let mut inputs = Vec::new();
    for path in paths {
        if path == Path::new("-") {
            inputs.push(Input::Stdin);
        } else if path.is_dir() {
            walk(&path, &mut inputs, &unreadable);
        } else {
            inputs.push(Input::Named(path));
        }
    }
    inputs
}

/// False for a terminal, and for the /dev/null that CI gives: scanning that would pass anything.
fn stdin_has_data() -> bool {
    rustix::fs::fstat(io::stdin())
        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) != FileType::CharacterDevice)
}

fn walk(top: &Path, inputs: &mut Vec<Input>, unreadable: &impl Fn(&Path, &io::Error)) {
    for entry in WalkDir::new(top).sort_by_file_name() {
        match entry {
            Ok(file) if file.file_type().is_file() => inputs.push(Input::Found(file.into_path())),
            Ok(_) => {}
            // The only other error is a loop of links, and links are not followed.
            Err(error) => {
                if let Some(cause) = error.io_error() {
                    unreadable(error.path().unwrap_or(top), cause);
                }
            }
        }
    }
}
