//! Listing folders. Offsets are the host's own, so a listing of any size needs one small buffer.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use egressd_policy::FileOperation::List;
use rustix::fs::{FileType, OFlags, RawDir, SeekFrom};
use rustix::io::Errno;

use crate::action::{Attempt, Operation, Stop};
use crate::backing;
use crate::handles::Handle;
use crate::workspace::{Entry, Workspace};

/// About what one reply holds, since the rest is read again for the next.
const BUFFER_BYTES: usize = 4096;

pub(crate) struct Listed<'l> {
    pub(crate) name: &'l OsStr,
    /// Where the listing goes on after this name.
    pub(crate) next: u64,
    pub(crate) number: u64,
    pub(crate) kind: FileType,
    /// If attributes were asked for, and could be had.
    pub(crate) entry: Option<&'l Entry>,
}

impl Workspace {
    pub(crate) fn open_folder(&self, attempt: &Attempt, id: u64) -> Result<u64, Stop> {
        let _paths = self.paths.read();
        let found = self.find(id)?;
        if !found.is_mask {
            let ruling = self.rules.decide_served(&[List], &found.path);
            self.admit(attempt, &Operation::new("list", &found.path), &ruling)?;
        }
        self.handles.check_room()?;
        let has_names = !found.is_mask || self.rules.is_passage(&found.path);
        let file = has_names.then(|| found.place.reopen(OFlags::RDONLY | OFlags::DIRECTORY));
        let handle = Handle {
            file: file.transpose()?,
            path: found.path,
            is_writable: false,
        };
        Ok(self.add_handle(id, handle))
    }

    /// Hands names to `add` until it says that the reply is full.
    pub(crate) fn list(
        &self,
        (id, handle): (u64, u64),
        offset: u64,
        with_attributes: bool,
        mut add: impl FnMut(Listed) -> bool,
    ) -> Result<(), Errno> {
        let handle = self.handles.get(handle)?;
        let Some(file) = &handle.file else {
            return Ok(());
        };
        let _paths = self.paths.read();
        // The C library takes ENOENT for the end of a folder that has been deleted.
        let folder = self.find(id).map_err(|error| {
            if error == Errno::STALE {
                Errno::NOENT
            } else {
                error
            }
        })?;
        rustix::fs::seek(file, SeekFrom::Start(offset))?;
        let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
        let mut names = RawDir::new(file, &mut buffer);
        while let Some(named) = names.next() {
            let named = named?;
            let name = OsStr::from_bytes(named.file_name().to_bytes());
            let path = folder.child(name).ok();
            if folder.is_mask
                && path
                    .as_ref()
                    .is_some_and(|path| !self.rules.is_passage(path))
            {
                continue;
            }
            let mut kind = named.file_type();
            let needs_stat = with_attributes || kind == FileType::Unknown;
            let stat = path
                .as_ref()
                .filter(|_| needs_stat)
                .and_then(|path| self.backing.stat(&folder.place, path).ok());
            kind = stat.as_ref().map_or(kind, backing::kind);
            match &path {
                None => kind = FileType::Directory,
                Some(path) if !kind.is_dir() && !kind.is_file() && self.rules.hides(path) => {
                    kind = FileType::RegularFile
                }
                Some(_) => {}
            }
            let entry = (path.zip(stat).filter(|_| with_attributes))
                .map(|(path, stat)| self.enter(id, &path, stat, false));
            let listed = Listed {
                name,
                next: named.next_entry_cookie(),
                number: named.ino(),
                kind,
                entry: entry.as_ref(),
            };
            if add(listed) {
                entry
                    .iter()
                    .for_each(|entry| self.nodes.lock().forget(entry.id, 1));
                break;
            }
        }
        Ok(())
    }
}
