//! The handler of a sandbox's file calls.
//!
//! A call that changes one of the host's files is carried out here, on this process's own copy of
//! its path, so no other thread can change what was judged. Any other is left to the kernel, where
//! Landlock would refuse such a change.

mod changes;
mod decode;
mod locate;
mod lookups;
mod opening;
mod own_rules;
mod refusals;
mod remounts;
mod rules;

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use egressd_sandbox_launch::files::Layout;
use egressd_sandbox_launch::{Backend, Brokering, Calls, Layers, Mediation, Mounts};
use egressd_supervisor::{Call, Dispatcher, Refuser, Tracer, Workers, without_capabilities};
use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use crate::{Process, Workspace};
use decode::Request;
use own_rules::OwnRules;
pub use refusals::{Refusals, RefusedWrite};
use rules::Rules;

/// Answers that wait for their interrupted calls to be made again.
const MAX_UNDELIVERED: usize = 64;
const CANNOT_KEEP: &str = "egressd: a change was refused, since the trash cannot take the file as it \
    is. Ask the user to run `egressd trash purge`, or to change filesystem.trash";

enum Answer {
    /// It is none of this handler's business.
    Pass,
    Done(Result<i64>),
    /// The flags are those that it was asked for with.
    File(OwnedFd, OFlags),
    /// A FIFO, to be opened once it has a reader.
    Fifo(OwnedFd, OFlags),
}

impl From<Result<()>> for Answer {
    fn from(outcome: Result<()>) -> Self {
        Self::Done(outcome.map(|()| 0))
    }
}

type Signature = (libc::c_long, [u64; 5]);

/// The handler for [`Calls::Files`].
pub struct Mediator {
    workspace: Arc<Workspace>,
    mounts: Mounts,
    rules: Rules,
    own_rules: OwnRules,
    mediation: Mediation,
    /// Only Landlock's rules make that needed. Without namespaces, those are the host's, and closed.
    mediates_private_folders: bool,
    /// By thread. Before Linux 5.19, a signal can end a call's wait while it is being carried out.
    undelivered: Mutex<HashMap<u32, (Signature, Answer)>>,
    devices: OnceLock<Vec<(u32, u32)>>,
    refuser: Refuser,
    /// The thread that was last given a reason, which an `rm -r` needs only once.
    last_told: Mutex<u32>,
    workers: Workers,
    refusals: Refusals,
    /// Without namespaces: the rules with the folders that stand in for private ones.
    on_host: Option<Box<Mounts>>,
}

impl Mediator {
    pub fn new(
        workspace: Arc<Workspace>,
        layout: &Layout,
        layers: &Layers,
        mediation: Mediation,
    ) -> Self {
        let mut mounts = workspace.files.lock().host.mounts.clone();
        if !mediation.has_home_layer {
            mounts.set_home_layer(None);
        }
        Self {
            workspace,
            mounts,
            rules: Rules::new(layout, mediation.has_home_layer),
            own_rules: OwnRules::default(),
            mediation,
            mediates_private_folders: mediation.has_backstop && layers.backend != Backend::Landlock,
            undelivered: Mutex::default(),
            devices: OnceLock::new(),
            refuser: Refuser::default(),
            last_told: Mutex::default(),
            workers: Workers::default(),
            refusals: Refusals::default(),
            on_host: match &layers.brokering {
                Some(Brokering::OnHost { mounts, .. }) => Some(mounts.clone()),
                _ => None,
            },
        }
    }

    /// To be called before any other handler for these calls is added.
    pub fn serve(self, dispatcher: &mut Dispatcher, tracer: Arc<Tracer>) {
        let mediator = Arc::new(self);
        if !mediator.mediation.can_mount {
            let mediator = mediator.clone();
            dispatcher.intercept(Calls::Exec, move |call| {
                match mediator.redirect_exec(&call) {
                    Some(Ok(words)) => tracer.redirect_exec(call, words),
                    Some(Err(errno)) => call.fail(errno),
                    None => return Some(call),
                }
                None
            });
        }
        dispatcher.intercept(Calls::Files, move |call| mediator.handle(call));
    }

    /// Gives back a call that is not for the host's files.
    fn handle(&self, call: Call) -> Option<Call> {
        let [a, b, c, d, e, _] = call.arguments();
        let signature = (call.number(), [a, b, c, d, e]);
        let earlier = {
            let mut undelivered = self.undelivered.lock();
            let is_retry = undelivered
                .get(&call.thread())
                .is_some_and(|(made, _)| *made == signature);
            is_retry
                .then(|| undelivered.remove(&call.thread()))
                .flatten()
        };
        let answer = match earlier.map_or_else(|| self.answer(&call), |(_, answer)| Ok(answer)) {
            Ok(answer) => answer,
            // The kernel knows best which error comes first.
            Err(_) if self.mediation.has_backstop => Answer::Pass,
            Err(errno) => Answer::Done(Err(errno)),
        };
        let thread = call.thread();
        let is_delivered = match answer {
            Answer::Pass => return Some(call),
            Answer::Fifo(place, flags) => {
                opening::await_reader(&self.workers, call, place, flags);
                return None;
            }
            Answer::Done(Err(errno)) if self.is_news(errno, thread) => {
                self.refuser.refuse_with(call, errno, CANNOT_KEEP);
                return None;
            }
            Answer::Done(outcome) => call.deliver(outcome),
            Answer::File(ref file, flags) => hand_over(call, file, flags),
        };
        let mut undelivered = self.undelivered.lock();
        if !is_delivered {
            if undelivered.len() >= MAX_UNDELIVERED {
                undelivered.clear();
            }
            // A killed caller's file must not stay open for writing.
            if Path::new(&format!("/proc/{thread}/cwd")).exists() {
                undelivered.insert(thread, (signature, answer));
            }
        }
        None
    }

    /// Whether the trash has just refused a change of this thread's for the first time.
    fn is_news(&self, errno: Errno, thread: u32) -> bool {
        let has_refused = || {
            self.workspace
                .files
                .lock()
                .host
                .recorder
                .as_mut()
                .is_some_and(|it| it.take_refusal())
        };
        matches!(errno, Errno::NOSPC | Errno::PERM)
            && has_refused()
            && std::mem::replace(&mut *self.last_told.lock(), thread) != thread
    }

    /// An error means that the call's paths could not be followed.
    fn answer(&self, call: &Call) -> Result<Answer> {
        if call.number() == libc::SYS_landlock_restrict_self {
            return Ok(self
                .own_rules
                .note(call)
                .map_or_else(|errno| Answer::Done(Err(errno)), |()| Answer::Pass));
        }
        let request = decode::decode(call)?;
        if matches!(request, Request::Lookup { .. })
            && (self.mediation.can_mount || !self.workspace.is_showing())
        {
            return Ok(Answer::Pass);
        }
        without_capabilities(|| match request {
            Request::Open(open) => self.open(call, open),
            Request::Lookup { at, follows, wants } => self.look_up(call, at, follows, wants),
            Request::Metadata => self.change_metadata(call),
            Request::MakeFolder(..) | Request::MakeNode(..) | Request::Symlink(..) => {
                self.make(call, request)
            }
            Request::Link(operands, flags) => self.link(call, operands, flags),
            Request::Remove { at, is_folder } => self.remove(call, at, is_folder),
            Request::Rename(operands, flags) => self.rename(call, operands, flags),
        })
    }

    fn mediates(&self, path: &Path) -> bool {
        self.mounts.is_mediated(path)
            && (self.mediates_private_folders
                || self.mounts.writes_through(path)
                || self.mounts.is_layered(path))
    }

    /// Whether a call on the name `path` is this handler's: a rule may cover just that one file.
    fn mediates_name(&self, path: &Path) -> bool {
        self.mediates(path)
            || path.parent().is_some_and(|folder| self.mediates(folder))
                && self.rules.may_change(path).is_err()
    }
}

fn caller(call: &Call) -> Process<'static> {
    Process {
        proc: None,
        thread: call.thread(),
    }
}

/// Makes `file` the result of an open with these flags.
fn hand_over(call: Call, file: &OwnedFd, flags: OFlags) -> bool {
    let installed = call.install(file.as_fd(), None, flags.contains(OFlags::CLOEXEC));
    call.deliver(installed.map(i64::from))
}
