//! Takes each of the kernel's requests to its operation. What is left out, the kernel does itself:
//! locks, access checks, and copying between files.

mod replies;
mod values;

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use egressd_workspace::New;
use fuser::{
    BsdFileFlags, FileHandle, Filesystem, FopenFlags, Generation, INodeNo, InitFlags, KernelConfig,
    LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory,
    ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr,
    Request, RequestId, TimeOrNow, WriteFlags,
};
use rustix::fs::{FileType, OFlags, Timestamps, XattrFlags};

use crate::attributes::Change;
use crate::entries::creation;
use crate::folders::Listed;
use crate::held::{Caller, Server};
use replies::{KEPT, errno};

const MAX_WRITE_BYTES: u32 = 1 << 20;
/// Reading ahead and closing, which no process waits for.
const MAX_BACKGROUND_REQUESTS: u16 = 64;

pub(crate) struct Protocol(pub(crate) Arc<Server>);

fn caller(request: &Request) -> Caller {
    Caller {
        pid: request.pid(),
        request: request.request_id().0,
    }
}

fn open_flags(flags: i32) -> OFlags {
    OFlags::from_bits_retain(flags as u32)
}

fn kept(server: &Server, id: u64) -> Duration {
    if server.is_awaited(id) {
        Duration::ZERO
    } else {
        KEPT
    }
}

impl Protocol {
    fn make(&self, request: &Request, parent: INodeNo, name: &OsStr, new: New, reply: ReplyEntry) {
        let name = name.to_owned();
        // `bind` is the one call that the kernel would not start again.
        let is_socket =
            matches!(new, New::Node(node) if FileType::from_raw_mode(node.mode).is_socket());
        self.0.perform(
            caller(request),
            (!is_socket).then_some(parent.0),
            move |workspace, attempt| workspace.make(attempt, parent.0, &name, &new),
            |outcome| replies::entry(reply, outcome, KEPT),
        );
    }

    fn delete(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        is_folder: bool,
        reply: ReplyEmpty,
    ) {
        let name = name.to_owned();
        self.0.perform(
            caller(request),
            Some(parent.0),
            move |workspace, attempt| workspace.delete(attempt, parent.0, &name, is_folder),
            |outcome| replies::empty(reply, outcome),
        );
    }

    fn set_xattr(
        &self,
        request: &Request,
        id: INodeNo,
        name: &OsStr,
        value: Option<(Vec<u8>, XattrFlags)>,
        reply: ReplyEmpty,
    ) {
        let name = name.to_owned();
        self.0.perform(
            caller(request),
            None,
            move |workspace, attempt| {
                let value = value.as_ref().map(|(value, flags)| (&value[..], *flags));
                workspace.set_xattr(attempt, id.0, &name, value)
            },
            |outcome| replies::empty(reply, outcome),
        );
    }
}

impl Filesystem for Protocol {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let wanted = InitFlags::FUSE_AUTO_INVAL_DATA
            | InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_READDIRPLUS_AUTO
            | InitFlags::FUSE_PARALLEL_DIROPS
            // Saves a request before each write. The host's kernel clears the setuid bit.
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2;
        // Each of these only makes it faster.
        let _ = config.add_capabilities(wanted & config.capabilities());
        let _ = config.set_max_write(MAX_WRITE_BYTES);
        let _ = config.set_max_background(MAX_BACKGROUND_REQUESTS);
        Ok(())
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), fuser::Errno> {
        self.0.interrupt(request.0);
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match self.0.workspace.look_up(parent.0, name).transpose() {
            Some(outcome) => {
                let kept = outcome
                    .as_ref()
                    .map_or(KEPT, |entry| kept(&self.0, entry.id));
                replies::entry(reply, outcome, kept);
            }
            // With the number 0, the kernel remembers that there is nothing.
            None => reply.entry(
                &KEPT,
                &values::blank(0, FileType::RegularFile),
                Generation(0),
            ),
        }
    }

    fn forget(&self, _: &Request, id: INodeNo, lookups: u64) {
        self.0.workspace.nodes.lock().forget(id.0, lookups);
    }

    fn getattr(&self, request: &Request, id: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.0.when_free(caller(request), move |server, waited| {
            let outcome = waited.and_then(|()| server.workspace.attributes(id.0));
            replies::attr(reply, outcome, kept(server, id.0));
        });
    }

    /// The only owner that can be named in the sandbox is the one that each file appears to have.
    fn setattr(
        &self,
        request: &Request,
        id: INodeNo,
        mode: Option<u32>,
        user: Option<u32>,
        group: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        // Truncating sets the time by itself.
        let has_times = size.is_none() && (accessed.is_some() || modified.is_some());
        let times = has_times.then(|| Timestamps {
            last_access: values::timespec(accessed),
            last_modification: values::timespec(modified),
        });
        let names_owner = user.or(group).is_some();
        let change = Change {
            mode,
            times,
            size,
            names_owner,
        };
        self.0.perform(
            caller(request),
            None,
            move |workspace, attempt| workspace.change(attempt, id.0, &change),
            |outcome| replies::attr(reply, outcome, KEPT),
        );
    }

    fn readlink(&self, _: &Request, id: INodeNo, reply: ReplyData) {
        replies::data(reply, self.0.workspace.read_link(id.0));
    }

    fn mknod(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(request, parent, name, New::Node(creation(mode)), reply);
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(request, parent, name, New::Folder(creation(mode)), reply);
    }

    fn symlink(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(
            request,
            parent,
            name,
            New::SymbolicLink(target.into()),
            reply,
        );
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.delete(request, parent, name, false, reply);
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.delete(request, parent, name, true, reply);
    }

    fn rename(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let (name, new_name) = (name.to_owned(), new_name.to_owned());
        let flags = rustix::fs::RenameFlags::from_bits_retain(flags.bits());
        self.0.perform(
            caller(request),
            Some(parent.0),
            move |workspace, attempt| {
                workspace.rename(attempt, (parent.0, &name), (new_parent.0, &new_name), flags)
            },
            |outcome| replies::empty(reply, outcome),
        );
    }

    fn link(
        &self,
        request: &Request,
        id: INodeNo,
        parent: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
    ) {
        let name = name.to_owned();
        self.0.perform(
            caller(request),
            Some(parent.0),
            move |workspace, attempt| workspace.link(attempt, id.0, parent.0, &name),
            |outcome| replies::entry(reply, outcome, KEPT),
        );
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let name = name.to_owned();
        self.0.perform(
            caller(request),
            Some(parent.0),
            move |workspace, attempt| {
                workspace.create(attempt, parent.0, &name, mode, open_flags(flags))
            },
            |outcome| replies::created(reply, outcome),
        );
    }

    fn open(&self, request: &Request, id: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        self.0.perform(
            caller(request),
            None,
            move |workspace, attempt| workspace.open_file(attempt, id.0, open_flags(flags.0)),
            |outcome| replies::opened(reply, outcome),
        );
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        replies::data(
            reply,
            self.0.workspace.read(handle.0, offset, size as usize),
        );
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let is_mapped_page = how.contains(WriteFlags::FUSE_WRITE_CACHE);
        let appends = open_flags(flags.0).contains(OFlags::APPEND) && !is_mapped_page;
        match self.0.workspace.write(handle.0, offset, data, appends) {
            Ok(count) => reply.written(count as u32),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn fallocate(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        replies::empty(
            reply,
            self.0
                .workspace
                .allocate(handle.0, offset, length, mode as u32),
        );
    }

    fn fsync(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        is_data_only: bool,
        reply: ReplyEmpty,
    ) {
        replies::empty(reply, self.0.workspace.sync(handle.0, is_data_only));
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.0.workspace.handles.remove(handle.0);
        reply.ok();
    }

    fn opendir(&self, request: &Request, id: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        self.0.perform(
            caller(request),
            None,
            move |workspace, attempt| workspace.open_folder(attempt, id.0),
            |outcome| match outcome {
                Ok(handle) => reply.opened(FileHandle(handle), FopenFlags::empty()),
                Err(error) => reply.error(errno(error)),
            },
        );
    }

    fn readdir(
        &self,
        _: &Request,
        id: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let add = |listed: Listed| replies::add_name(&mut reply, &listed);
        let outcome = self.0.workspace.list((id.0, handle.0), offset, false, add);
        match outcome {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn readdirplus(
        &self,
        _: &Request,
        id: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let mut has_counted = false;
        let add = |listed: Listed| {
            has_counted |= listed.entry.is_some();
            let kept = listed.entry.map_or(KEPT, |entry| kept(&self.0, entry.id));
            replies::add_entry(&mut reply, &listed, kept)
        };
        let outcome = self.0.workspace.list((id.0, handle.0), offset, true, add);
        match outcome {
            Err(error) if !has_counted => reply.error(errno(error)),
            _ => reply.ok(),
        }
    }

    fn fsyncdir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        is_data_only: bool,
        reply: ReplyEmpty,
    ) {
        replies::empty(reply, self.0.workspace.sync(handle.0, is_data_only));
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.0.workspace.handles.remove(handle.0);
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        replies::disk(
            reply,
            rustix::fs::fstatvfs(&self.0.workspace.backing.root.fd),
        );
    }

    fn setxattr(
        &self,
        request: &Request,
        id: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let value = (value.to_owned(), XattrFlags::from_bits_retain(flags as u32));
        self.set_xattr(request, id, name, Some(value), reply);
    }

    fn removexattr(&self, request: &Request, id: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.set_xattr(request, id, name, None, reply);
    }

    fn getxattr(&self, _: &Request, id: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        replies::xattr(reply, self.0.workspace.xattr(id.0, name), room);
    }

    fn listxattr(&self, _: &Request, id: INodeNo, room: u32, reply: ReplyXattr) {
        replies::xattr(reply, self.0.workspace.xattr_names(id.0), room);
    }
}
