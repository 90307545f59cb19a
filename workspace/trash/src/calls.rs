//! The handler of a sandbox's unlink, rmdir and rename calls.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use egressd_sandbox_launch::SYS_RENAMEAT;
use egressd_supervisor::{Call, Entry, Refuser};
use libc::AT_REMOVEDIR;
use rustix::fs::RenameFlags;
use rustix::io::Errno;

use crate::Trash;
use crate::keeper::Halt;
use crate::trash::{Change, Spot};
use crate::writer::Pace;

/// How long the last delete of a series waits for its audit event.
const REVIEW_INTERVAL: Duration = Duration::from_millis(200);
const CANNOT_KEEP: &str = "egressd: a delete was refused, since the trash cannot take the file. \
    Ask the user to run `egressd trash purge`, or to change filesystem.trash";

/// A descriptor of the caller's, and the address of a path that starts there.
type Operand = (i32, u64);

enum Request {
    Delete { path: Operand, is_rmdir: bool },
    Rename([Operand; 2], RenameFlags),
}

impl Trash {
    /// The handler for the group `Calls::Delete`.
    pub fn handler(self: &Arc<Self>) -> impl FnMut(Call) + Send + use<> {
        let mut handler = Handler {
            shared: Arc::new(Shared {
                trash: self.clone(),
                queued: AtomicUsize::new(0),
                refuser: Refuser::default(),
                last_told: AtomicU32::new(0),
            }),
            worker: None,
        };
        move |call| handler.handle(call)
    }
}

/// What the dispatcher's thread and the worker both use.
struct Shared {
    trash: Arc<Trash>,
    /// Calls that the worker has not answered yet.
    queued: AtomicUsize,
    refuser: Refuser,
    /// The thread that was last given a reason, which an `rm -r` needs only once.
    last_told: AtomicU32,
}

impl Shared {
    /// Answers `call`, and says whether a review is due. Hands it back if it needs more patience.
    fn answer(&self, call: Call, pace: Pace) -> Result<bool, Call> {
        let outcome = match self.examine(&call, pace) {
            Ok(outcome) => outcome,
            // The kernel finds the same, and knows which error comes first.
            Err(
                Errno::NOENT
                | Errno::NOTDIR
                | Errno::LOOP
                | Errno::NAMETOOLONG
                | Errno::BADF
                | Errno::FAULT
                | Errno::INVAL
                | Errno::SRCH,
            ) => Ok(false),
            // In a user namespace of its own, the caller might get further than this process.
            Err(Errno::ACCESS) => Err(Halt::Refuse(Errno::ACCESS)),
            // Its memory is closed to this process.
            Err(Errno::PERM) => {
                self.trash.note_unseen(Errno::PERM);
                Ok(false)
            }
            Err(error) => Err(Halt::Refuse(error)),
        };
        match outcome {
            Ok(_) => call.proceed(),
            Err(Halt::Refuse(errno)) => call.fail(errno),
            Err(Halt::CannotKeep(errno)) => {
                match self.last_told.swap(call.thread(), Ordering::Relaxed) == call.thread() {
                    true => call.fail(errno),
                    false => self.refuser.refuse_with(call, errno, CANNOT_KEEP),
                }
            }
            Err(Halt::Slow) => return Err(call),
        }
        Ok(outcome.unwrap_or(false))
    }

    fn examine(&self, call: &Call, pace: Pace) -> Result<Result<bool, Halt>, Errno> {
        let mut memory = call.memory();
        let mut find = |(from, address): Operand| call.find_entry(from, &memory.path(address)?);
        let prepare = |change: Change| self.trash.prepare(change, call.thread(), pace);
        Ok(match decode(call).ok_or(Errno::INVAL)? {
            Request::Delete { path, is_rmdir } => prepare(Change::Delete {
                spot: spot(&find(path)?),
                is_rmdir,
            }),
            Request::Rename([from, to], flags) => prepare(Change::Rename(
                [spot(&find(from)?), spot(&find(to)?)],
                flags,
            )),
        })
    }
}

fn decode(call: &Call) -> Option<Request> {
    let [a, b, c, d, e, _] = call.arguments();
    let delete = |path, is_rmdir| Request::Delete { path, is_rmdir };
    let (first, second) = ((a as i32, b), (c as i32, d));
    Some(match call.number() {
        libc::SYS_unlinkat if c as i32 & !AT_REMOVEDIR == 0 => delete(first, c as i32 != 0),
        SYS_RENAMEAT => Request::Rename([first, second], RenameFlags::empty()),
        libc::SYS_renameat2 => {
            Request::Rename([first, second], RenameFlags::from_bits_retain(e as u32))
        }
        #[cfg(target_arch = "x86_64")]
        number @ (libc::SYS_unlink | libc::SYS_rmdir) => {
            delete((libc::AT_FDCWD, a), number == libc::SYS_rmdir)
        }
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename => Request::Rename(
            [(libc::AT_FDCWD, a), (libc::AT_FDCWD, b)],
            RenameFlags::empty(),
        ),
        _ => return None,
    })
}

fn spot(entry: &Entry) -> Spot<'_> {
    Spot {
        folder: entry.folder.as_fd(),
        name: &entry.name,
        has_trailing_slash: entry.has_trailing_slash,
    }
}

/// Answers on the dispatcher's thread. A long copy goes to a worker, and later deletes queue behind
/// it, one for each waiting thread, so that the sandbox's other calls are not held up.
struct Handler {
    shared: Arc<Shared>,
    worker: Option<(Sender<Call>, JoinHandle<()>)>,
}

impl Handler {
    fn handle(&mut self, call: Call) {
        let outcome = match self.shared.queued.load(Ordering::Acquire) {
            0 => self.shared.answer(call, Pace::Hurried),
            _ => Err(call),
        };
        if !matches!(outcome, Ok(false)) && self.worker.is_none() {
            let (sender, calls) = mpsc::channel();
            let shared = self.shared.clone();
            let thread = std::thread::Builder::new().name("trash".into());
            let thread = thread.spawn(move || work(&shared, &calls));
            self.worker = thread.ok().map(|thread| (sender, thread));
        }
        match (outcome, &self.worker) {
            (Ok(_), _) => {}
            (Err(call), Some((worker, _))) => {
                self.shared.queued.fetch_add(1, Ordering::AcqRel);
                let _ = worker.send(call);
            }
            (Err(call), None) => _ = self.shared.answer(call, Pace::Patient),
        }
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.worker.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn work(shared: &Shared, calls: &Receiver<Call>) {
    loop {
        match calls.recv_timeout(REVIEW_INTERVAL) {
            Ok(call) => {
                let _ = shared.answer(call, Pace::Patient);
                shared.queued.fetch_sub(1, Ordering::AcqRel);
            }
            Err(RecvTimeoutError::Timeout) => shared.trash.review(),
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
