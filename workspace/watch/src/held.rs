//! Makes an operation wait for a person, and no other with it.
//!
//! No thread waits: the reply is kept until the answer comes. But while the kernel waits for a
//! create, a delete or a rename, it has the folder locked against every other process. So such a
//! request is turned back with ESTALE, on which the kernel drops its locks and starts the system call
//! again. On its new way down the path it asks for the folder's attributes, holding no lock, and that
//! request is the one that waits. Then the operation comes a second time, and finds its answer.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use egressd_approval::Answer;
use parking_lot::Mutex;
use rustix::io::Errno;

use crate::action::{Asked, Attempt, Operation, Stop};
use crate::workspace::Workspace;

const MAX_WAITING: usize = 4096;
/// A call that was turned back and has not come again by then is taken to have ended.
const MAX_DETOUR: Duration = Duration::from_secs(5);

/// The thread that makes a request, and the request's number.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub(crate) pid: u32,
    pub(crate) request: u64,
}

type Resume<T> = Box<dyn FnOnce(&Server, Result<T, Errno>) + Send>;
type Job = Box<dyn FnOnce() + Send>;

enum Parked {
    Operation(Resume<Operation>),
    Attributes(Resume<()>),
}

struct Wait {
    /// The request that led to the question.
    origin: u64,
    asked: Asked,
    /// The folder whose attributes the kernel must ask for.
    folder: Option<u64>,
    answer: Option<Answer>,
    parked: Option<(u64, Parked)>,
    touched: Instant,
}

impl Wait {
    fn is_current(&self) -> bool {
        self.parked.is_some() || self.is_on_its_way()
    }

    fn is_on_its_way(&self) -> bool {
        self.parked.is_none() && self.touched.elapsed() < MAX_DETOUR
    }
}

pub(crate) struct Server {
    pub(crate) workspace: Workspace,
    /// By thread: each is in one system call at a time.
    waits: Mutex<HashMap<u32, Wait>>,
    /// The thread that brings an answer has the supervisor's capabilities, and must not be held up.
    jobs: Sender<Job>,
}

impl Server {
    pub(crate) fn start(workspace: Workspace) -> io::Result<Self> {
        let (jobs, queue) = channel::<Job>();
        let thread = std::thread::Builder::new().name("watch-answers".into());
        thread.spawn(move || queue.into_iter().for_each(|job| job()))?;
        Ok(Self {
            workspace,
            waits: Mutex::default(),
            jobs,
        })
    }

    /// Tries `operation`, and again from the start if it had to be approved. `folder` is the one that
    /// the kernel has locked for it, where the kernel would start the call again.
    pub(crate) fn perform<T>(
        self: &Arc<Self>,
        caller: Caller,
        folder: Option<u64>,
        operation: impl Fn(&Workspace, &Attempt) -> Result<T, Stop> + Send + 'static,
        done: impl FnOnce(Result<T, Errno>) + Send + 'static,
    ) {
        let pid = caller.pid;
        let asked = match operation(
            &self.workspace,
            &Attempt {
                pid,
                approved: None,
            },
        ) {
            Ok(value) => return done(Ok(value)),
            Err(Stop::Error(error)) => return done(Err(error)),
            Err(Stop::Ask(asked)) => asked,
        };
        let resume: Resume<Operation> = Box::new(move |server, approval| {
            done(approval.and_then(|action| {
                let attempt = Attempt {
                    pid,
                    approved: Some(action),
                };
                operation(&server.workspace, &attempt).map_err(|stop| match stop {
                    Stop::Error(error) => error,
                    // The file was moved meanwhile, so this is not what was approved.
                    Stop::Ask(_) => Errno::ACCESS,
                })
            }));
        });
        self.hold(caller, folder, asked, resume);
    }

    fn hold(
        self: &Arc<Self>,
        caller: Caller,
        folder: Option<u64>,
        asked: Asked,
        resume: Resume<Operation>,
    ) {
        let mut waits = self.waits.lock();
        waits.retain(|_, wait| wait.is_current());
        let has_come_again = waits
            .get(&caller.pid)
            .is_some_and(|wait| wait.asked == asked && wait.parked.is_none());
        if !has_come_again {
            // Callers outside the sandbox all have the number 0.
            let is_busy = waits
                .get(&caller.pid)
                .is_some_and(|wait| wait.parked.is_some());
            if is_busy || waits.len() >= MAX_WAITING {
                drop(waits);
                self.workspace.record_refusal(
                    &asked,
                    "it needs approval, and too many operations are waiting",
                );
                return resume(self, Err(Errno::ACCESS));
            }
            let wait = Wait {
                origin: caller.request,
                asked: asked.clone(),
                folder,
                answer: None,
                parked: None,
                touched: Instant::now(),
            };
            waits.insert(caller.pid, wait);
            drop(waits);
            self.ask(caller, &asked);
            waits = self.waits.lock();
        }
        let wait = waits
            .get_mut(&caller.pid)
            .filter(|wait| wait.asked == asked && wait.parked.is_none());
        let outcome = match (wait, folder) {
            (None, _) => Err(Errno::ACCESS),
            (
                Some(Wait {
                    answer: Some(answer),
                    ..
                }),
                _,
            ) => {
                let outcome = answer
                    .is_allowed
                    .then_some(asked.action)
                    .ok_or(Errno::ACCESS);
                waits.remove(&caller.pid);
                outcome
            }
            (Some(_), Some(folder)) if !has_come_again => {
                self.workspace.expire_attributes(folder);
                Err(Errno::STALE)
            }
            (Some(wait), _) => {
                return wait.parked = Some((caller.request, Parked::Operation(resume)));
            }
        };
        drop(waits);
        resume(self, outcome);
    }

    fn ask(self: &Arc<Self>, caller: Caller, asked: &Asked) {
        let server = Arc::downgrade(self);
        let is_waiting = move || server.upgrade().is_some_and(|server| server.holds(caller));
        let question = self.workspace.question(asked).asked_while(is_waiting);
        let server = Arc::downgrade(self);
        let resume = move |answer| {
            server
                .upgrade()
                .iter()
                .for_each(|server| server.answered(caller, &answer))
        };
        self.workspace.witness.ask_then(question, Box::new(resume));
    }

    /// Whether the call that began with this request still waits.
    fn holds(&self, caller: Caller) -> bool {
        let is_its = |wait: &Wait| wait.origin == caller.request && wait.is_current();
        self.waits.lock().get(&caller.pid).is_some_and(is_its)
    }

    fn answered(self: &Arc<Self>, caller: Caller, answer: &Answer) {
        let mut waits = self.waits.lock();
        let Some(wait) = waits
            .get_mut(&caller.pid)
            .filter(|wait| wait.origin == caller.request)
        else {
            return;
        };
        if !answer.is_allowed {
            self.workspace.record_refusal(&wait.asked, &answer.reason);
        }
        (wait.answer, wait.touched) = (Some(answer.clone()), Instant::now());
        let server = self.clone();
        let job: Job = match wait.parked.take() {
            None => return,
            Some((_, Parked::Attributes(resume))) => Box::new(move || resume(&server, Ok(()))),
            Some((_, Parked::Operation(resume))) => {
                let outcome = answer
                    .is_allowed
                    .then(|| wait.asked.action.clone())
                    .ok_or(Errno::ACCESS);
                waits.remove(&caller.pid);
                Box::new(move || resume(&server, outcome))
            }
        };
        let _ = self.jobs.send(job);
    }

    /// Runs `reply`, which answers a request for attributes: now, or once the question is answered
    /// for which the caller was turned back.
    pub(crate) fn when_free(
        &self,
        caller: Caller,
        reply: impl FnOnce(&Self, Result<(), Errno>) + Send + 'static,
    ) {
        let mut waits = self.waits.lock();
        match waits.get_mut(&caller.pid) {
            Some(wait)
                if wait.folder.is_some() && wait.answer.is_none() && wait.is_on_its_way() =>
            {
                wait.parked = Some((caller.request, Parked::Attributes(Box::new(reply))));
            }
            _ => {
                drop(waits);
                reply(self, Ok(()));
            }
        }
    }

    /// Whether the kernel must not keep this node's attributes, since a call is on its way to them.
    pub(crate) fn is_awaited(&self, id: u64) -> bool {
        (self.waits.lock().values()).any(|wait| wait.folder == Some(id) && wait.is_on_its_way())
    }

    /// The kernel tells of a signal once. Were it ignored, the process could not even be killed.
    pub(crate) fn interrupt(&self, request: u64) {
        let is_meant = |wait: &Wait| {
            wait.parked
                .as_ref()
                .is_some_and(|(parked, _)| *parked == request)
        };
        let wait = self
            .waits
            .lock()
            .extract_if(|_, wait| is_meant(wait))
            .next();
        match wait.and_then(|(_, wait)| wait.parked) {
            Some((_, Parked::Operation(resume))) => resume(self, Err(Errno::INTR)),
            Some((_, Parked::Attributes(resume))) => resume(self, Err(Errno::INTR)),
            None => {}
        }
    }
}
