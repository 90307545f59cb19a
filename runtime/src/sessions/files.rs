//! A harness's own reads and changes in a session's workspace. They obey the sandbox's file rules,
//! see what its commands see, and are part of its history.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::http::StatusCode;
use egressd_audit::{Event, Kind, Verdict};
use egressd_history::{self as history, Stat, open_folder, open_to_read};
use egressd_policy::FileOperation;
use egressd_workspace::{Creation, New, Spot, at};
use rustix::fs::{Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::io::Errno;
use serde::Serialize;
use utoipa::ToSchema;

use super::sandbox::SessionSandbox;
use super::session::Session;
use super::{Sessions, new_id};
use crate::admin::ApiError;
use crate::units::exact_moment;

/// In one listing.
const MAX_ENTRIES: usize = 100_000;
/// Of folders in folders, in one delete.
const MAX_DEPTH: usize = 256;
const RULE: &str = "files-api";
const UMASK: u32 = 0o022;

type Result<T> = std::result::Result<T, Failure>;

pub(super) struct Failure(ApiError);

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        let status = match errno {
            Errno::XDEV | Errno::LOOP => {
                let why = "the path leads out of the workspace, or round in a circle";
                return Self(ApiError::new(StatusCode::FORBIDDEN, why));
            }
            Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::INVAL => {
                StatusCode::NOT_FOUND
            }
            Errno::ACCESS | Errno::PERM | Errno::ROFS | Errno::BUSY => StatusCode::FORBIDDEN,
            Errno::ISDIR | Errno::NOTEMPTY | Errno::EXIST | Errno::NXIO => StatusCode::CONFLICT,
            Errno::NOSPC | Errno::DQUOT | Errno::FBIG => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(ApiError::new(status, io::Error::from(errno)))
    }
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Errno::from_io_error(&cause).unwrap_or(Errno::IO).into()
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Listing {
    /// By name.
    entries: Vec<FileEntry>,
    /// Whether the folder has more than 100,000.
    truncated: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct FileEntry {
    name: String,
    /// `file`, `folder`, `link`, `fifo` or `other`.
    kind: &'static str,
    size: u64,
    mode: u32,
    #[schema(format = DateTime)]
    modified: String,
}

/// Everything here blocks, dropping it too.
pub(super) struct Files {
    sessions: Arc<Sessions>,
    pub(super) session: Arc<Session>,
    sandbox: Arc<SessionSandbox>,
    caller: String,
}

/// A file that is being written under another name. Dropping it removes that.
pub(super) struct Upload {
    pub(super) files: Files,
    pub(super) file: File,
    /// It gets this name last, where the file system lets a file have none.
    draft: PathBuf,
    path: PathBuf,
}

impl Files {
    pub(super) fn open(
        sessions: Arc<Sessions>,
        id: &str,
        caller: String,
    ) -> std::result::Result<Self, ApiError> {
        let session = sessions.find(id)?;
        sessions.check_is_open()?;
        session.touch();
        Ok(Self {
            sandbox: sessions.sandbox_for_call(&session)?,
            sessions,
            session,
            caller,
        })
    }

    /// `asked` is relative to the workspace, or is a path as the API shows it.
    fn locate(&self, asked: &str, operation: FileOperation) -> Result<PathBuf> {
        let workspace = &self.session.workspace;
        let path = workspace.real(&workspace.path, asked);
        match path.starts_with(&workspace.path) {
            true => self.check(operation, &path).map(|()| path),
            false => Err(Errno::XDEV.into()),
        }
    }

    /// Follows the links that stay in the workspace, and gives a path that has none.
    fn follow(&self, path: &Path) -> rustix::io::Result<PathBuf> {
        let top = &self.session.workspace.path;
        let inner = Path::new(".").join(path.strip_prefix(top).map_err(|_| Errno::XDEV)?);
        let (flags, within) = (
            OFlags::PATH | OFlags::CLOEXEC,
            ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS,
        );
        let place = rustix::fs::openat2(open_folder(top)?, inner, flags, Mode::empty(), within)?;
        let real = egressd_supervisor::path_of(&place)?;
        real.starts_with(top).then_some(real).ok_or(Errno::XDEV)
    }

    /// The same for all but the last name.
    fn follow_above(&self, path: &Path) -> rustix::io::Result<PathBuf> {
        let parts = path.parent().zip(path.file_name());
        let (above, name) = parts
            .filter(|_| path != self.session.workspace.path)
            .ok_or(Errno::ISDIR)?;
        Ok(self.follow(above)?.join(name))
    }

    fn is_allowed(&self, operation: FileOperation, path: &Path) -> bool {
        let rules = &self.sandbox.rules;
        // Its change is held, as a command's would be.
        operation.changes() && rules.is_guarded(path)
            || rules.decide(&[operation], path).is_allowed()
    }

    fn check(&self, operation: FileOperation, path: &Path) -> Result<()> {
        if self.is_allowed(operation, path) {
            return Ok(());
        }
        let decision = self.sandbox.rules.decide(&[operation], path);
        let rule = self.sessions.redacted(&decision.rule);
        let event = Event::new(Kind::File, Verdict::Deny).rule(&rule);
        self.record(event.reason(&decision.reason), operation, path, None);
        let why = format_args!("the policy refuses it: {} ({rule})", decision.reason);
        Err(Failure(ApiError::new(StatusCode::FORBIDDEN, why)))
    }

    fn record(&self, event: Event, operation: FileOperation, path: &Path, size: Option<u64>) {
        let target = self.sessions.redacted(&path.to_string_lossy());
        let details = [
            ("operation", operation.as_str().into()),
            ("by", self.caller.as_str().into()),
            ("size", size.into()),
        ];
        let event = event.target(&target).details(&details);
        self.sessions.record(&self.session, &event);
    }

    fn record_done(&self, operation: FileOperation, path: &Path, size: Option<u64>) {
        let event = Event::new(Kind::File, Verdict::Allow).rule(RULE);
        self.record(event, operation, path, size);
    }

    fn as_seen(&self, path: &Path) -> PathBuf {
        self.sandbox.files.stand_in(path).unwrap_or(path.into())
    }

    /// Once the sandbox has ended, nothing would record a change.
    fn change<T>(&self, work: impl FnOnce() -> rustix::io::Result<T>) -> Result<T> {
        let why = "the session's sandbox has ended meanwhile";
        let outcome = self.sandbox.with(|_| work());
        Ok(outcome.ok_or_else(|| Failure(ApiError::new(StatusCode::CONFLICT, why)))??)
    }

    /// Gives the file with its size.
    pub(super) fn read(&self, asked: &str) -> Result<(File, u64)> {
        let path = self.follow(&self.locate(asked, FileOperation::Read)?)?;
        self.check(FileOperation::Read, &path)?;
        let seen = self.as_seen(&path);
        let found = Stat::find(&seen)?.ok_or(Errno::NOENT)?;
        if found.is_folder() {
            return Err(Errno::ISDIR.into());
        }
        let file = found
            .is_file()
            .then(|| open_to_read(&seen))
            .ok_or(Errno::NXIO)??;
        let size = Stat::of(&file)?.size;
        self.record_done(FileOperation::Read, &path, Some(size));
        Ok((file, size))
    }

    fn names_in(folder: &Path) -> Result<impl Iterator<Item = PathBuf>> {
        let entries = std::fs::read_dir(egressd_supervisor::by_descriptor(&open_folder(folder)?))?;
        Ok(entries
            .flatten()
            .map(|entry| folder.join(entry.file_name())))
    }

    pub(super) fn list(&self, asked: &str) -> Result<Listing> {
        let folder = &self.follow(&self.locate(asked, FileOperation::List)?)?;
        self.check(FileOperation::List, folder)?;
        let entry = |path: PathBuf| {
            let found = Stat::find(&self.as_seen(&path)).ok()??;
            Some(FileEntry {
                name: path.file_name()?.to_string_lossy().into(),
                kind: found.kind.map_or("other", history::Kind::as_str),
                size: found.size,
                mode: found.mode,
                modified: exact_moment(found.modified.0.saturating_mul(1_000_000)),
            })
        };
        let mut names =
            Self::names_in(folder)?.filter(|path| self.is_allowed(FileOperation::Read, path));
        let mut entries = Vec::from_iter(names.by_ref().take(MAX_ENTRIES).filter_map(entry));
        entries.sort_by(|one, other| one.name.cmp(&other.name));
        self.record_done(FileOperation::List, folder, None);
        let truncated = names.next().is_some();
        Ok(Listing { entries, truncated })
    }

    fn make_folders(&self, path: &Path) -> Result<()> {
        let missing = path.ancestors().skip(1);
        let missing = Vec::from_iter(missing.take_while(|it| self.follow(it) == Err(Errno::NOENT)));
        for folder in missing.into_iter().rev() {
            let folder = self.follow_above(folder)?;
            self.check(FileOperation::Create, &folder)?;
            let (files, new) = (
                &self.sandbox.files,
                New::Folder(Creation {
                    mode: 0o777,
                    umask: UMASK,
                }),
            );
            self.change(
                || match at(&folder, |spot| files.make(spot, &new, files.process(0))) {
                    Err(Errno::EXIST) => Ok(()),
                    outcome => outcome,
                },
            )?;
        }
        Ok(())
    }

    /// Without a `mode`, the file keeps that of the one it replaces.
    pub(super) fn begin_upload(self, asked: &str, mode: Option<u32>) -> Result<Upload> {
        let path = self.locate(asked, FileOperation::Write)?;
        self.make_folders(&path)?;
        let path = match self.follow(&path) {
            Err(Errno::NOENT) => self.follow_above(&path),
            found => found,
        }?;
        let old = Stat::find(&self.as_seen(&path))?;
        if old.is_some_and(|old| old.is_folder()) || asked.ends_with('/') {
            return Err(Errno::ISDIR.into());
        }
        self.check(
            old.map_or(FileOperation::Create, |_| FileOperation::Write),
            &path,
        )?;
        let kept = old.filter(Stat::is_file).map(|old| old.mode & 0o777);
        let (mode, umask) = (mode.or(kept).unwrap_or(0o666 & !UMASK), 0);
        let draft = path.with_file_name(new_id(".egressd-upload").map_err(Failure)?);
        let (files, creation) = (&self.sandbox.files, Creation { mode, umask });
        let open = |spot: Spot| {
            let open =
                |spot, how| files.open(spot, OFlags::WRONLY | how, creation, files.process(0));
            let (name, path) = (".".as_ref(), draft.parent().unwrap_or(&draft));
            match open(Spot { name, path, ..spot }, OFlags::TMPFILE) {
                Err(Errno::OPNOTSUPP) => open(spot, OFlags::CREATE | OFlags::EXCL),
                outcome => outcome,
            }
        };
        let file: OwnedFd = self.change(|| at(&draft, open))?;
        Ok(Upload {
            files: self,
            file: file.into(),
            draft,
            path,
        })
    }

    pub(super) fn delete(&self, asked: &str, is_recursive: bool) -> Result<()> {
        let path = self.follow_above(&self.locate(asked, FileOperation::Delete)?)?;
        self.remove(&path, if is_recursive { MAX_DEPTH } else { 0 })?;
        self.record_done(FileOperation::Delete, &path, None);
        Ok(())
    }

    fn remove(&self, path: &Path, depth: usize) -> Result<()> {
        self.check(FileOperation::Delete, path)?;
        let is_folder = Stat::find(path)?.ok_or(Errno::NOENT)?.is_folder();
        if is_folder && depth > 0 {
            Self::names_in(path)?.try_for_each(|inner| self.remove(&inner, depth - 1))?;
        }
        self.unlink(path, is_folder)
    }

    fn unlink(&self, path: &Path, is_folder: bool) -> Result<()> {
        let files = &self.sandbox.files;
        self.change(|| at(path, |spot| files.remove(spot, is_folder, files.process(0))))
    }
}

impl Upload {
    pub(super) fn finish(self) -> Result<()> {
        let (files, found) = (&self.files.sandbox.files, Stat::of(&self.file)?);
        if found.links == 0 {
            let nameless = (self.file.as_fd(), Path::new(""));
            (self.files)
                .change(|| at(&self.draft, |to| files.link(nameless, to, files.process(0))))?;
        }
        let rename = |from: Spot| {
            at(&self.path, |to| {
                files.rename(from, to, RenameFlags::empty(), files.process(0))
            })
        };
        self.files.change(|| at(&self.draft, rename))?;
        (self.files).record_done(FileOperation::Write, &self.path, Some(found.size));
        let sandbox = self.files.sandbox.clone();
        drop(self);
        sandbox.placeholders.mend_closed();
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        // If the history cannot take it, it goes unrecorded: it was never a file of the workspace.
        if self.files.unlink(&self.draft, false).is_err() {
            let _ = at(&self.draft, |it| {
                rustix::fs::unlinkat(it.folder, it.name, rustix::fs::AtFlags::empty())
            });
        }
    }
}
