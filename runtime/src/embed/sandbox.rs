//! A sandbox that takes any number of commands, and the thread that sees it from start to end.

use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use anyhow::{Context as _, Result, anyhow};
use egressd_sandbox_launch::{self as launch, Exit, Layers, Running, Spawner, Switch};
use parking_lot::{Mutex, RwLock};
use rustix::process::Signal;
use tokio::sync::oneshot;

use super::runtime::Shared;
use super::{Child, Command, Runtime, SandboxBuilder, new_id, start_thread, unblocked};
use crate::Error;
use crate::approvals::Socket;
use crate::sandbox::summary::Summary;
use crate::sandbox::{Assembly, Host};

/// A place in which commands run under one policy. Its /tmp, its network and what its commands
/// leave running last until it is [closed](Self::close) or dropped.
pub struct Sandbox {
    id: String,
    /// None once the sandbox has ended.
    live: Weak<RwLock<Option<Live>>>,
    /// Dropping it ends the sandbox.
    keep_alive: oneshot::Sender<()>,
    closed: oneshot::Receiver<Result<()>>,
}

/// What it takes to start a command.
pub(super) struct Live {
    pub(super) assembly: Assembly,
    pub(super) spawner: Spawner,
    pub(super) layers: Layers,
    /// The threads that will record the ends of commands.
    pub(super) waiters: Mutex<Vec<JoinHandle<()>>>,
}

impl Sandbox {
    pub(super) async fn start(builder: SandboxBuilder, runtime: &Runtime) -> Result<Self, Error> {
        let id = new_id("sandbox").map_err(Error::classify)?;
        let (shared, name) = (runtime.shared.clone(), id.clone());
        let mut is_closing = runtime.is_closing.subscribe();
        let (keep_alive, dropped) = oneshot::channel();
        let ((tell_started, started), (tell_closed, closed)) =
            (oneshot::channel(), oneshot::channel());
        let own = move || {
            let (owner, switch) = match Owner::start(builder, &shared, name) {
                Ok(started) => started,
                Err(error) => return drop(tell_started.send(Err(error))),
            };
            let _ = tell_started.send(Ok(Arc::downgrade(&owner.live)));
            let _holds_up_the_runtime = is_closing.clone();
            let switch = KillOnDrop(switch);
            let killer = shared.tokio.spawn(async move {
                let _switch = switch;
                tokio::select! {
                    _ = dropped => {}
                    _ = is_closing.wait_for(|is_closing| *is_closing) => {}
                }
            });
            let _ = tell_closed.send(owner.see_to_the_end());
            killer.abort();
        };
        start_thread("sandbox", own).map_err(|cause| Error::Setup(cause.into()))?;
        Ok(Self {
            id,
            live: flatten(started.await)?,
            keep_alive,
            closed,
        })
    }

    /// The `client` of its events, and its name for `egressd approve` and `egressd trash`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Starts a command, beside any that are running.
    pub async fn spawn(&self, command: Command) -> Result<Child, Error> {
        let live = self.live.clone();
        unblocked(move || {
            let live = live.upgrade().ok_or(launch::Error::Ended)?;
            let live = live.read();
            Child::start(live.as_ref().ok_or(launch::Error::Ended)?, command)
        })
        .await
    }

    /// Kills all that runs in it, and then checks the workspace as `egressd run` does at its end.
    /// Dropping it does the same in the background.
    pub async fn close(self) -> Result<(), Error> {
        drop(self.keep_alive);
        flatten(self.closed.await)
    }
}

fn flatten<T>(received: Result<Result<T>, oneshot::error::RecvError>) -> Result<T, Error> {
    let outcome = received.unwrap_or_else(|_| Err(anyhow!("the sandbox's thread failed")));
    outcome.map_err(Error::classify)
}

/// Held by a task, so the sandbox also ends with the tokio runtime that serves its network.
struct KillOnDrop(Switch);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill();
    }
}

struct Owner {
    running: Running,
    live: Arc<RwLock<Option<Live>>>,
    host: Host,
    socket: Socket,
}

impl Owner {
    fn start(builder: SandboxBuilder, shared: &Shared, id: String) -> Result<(Self, Switch)> {
        let (host, assembly, sandbox) = builder.assemble(shared, &id)?;
        let (layers, switch) = (sandbox.layers().clone(), sandbox.switch()?);
        let (running, spawner) = sandbox.keep(assembly.policy.limits().timeout)?;
        let what = format!("a sandbox in {}", assembly.layout.workspace().display());
        let socket = (host.approvals).listen(&shared.state, id, move || what.clone())?;
        let live = Live {
            assembly,
            spawner,
            layers,
            waiters: Mutex::default(),
        };
        let owner = Self {
            running,
            live: Arc::new(RwLock::new(Some(live))),
            host,
            socket,
        };
        Ok((owner, switch))
    }

    fn wait(&self) -> Result<Exit, launch::Error> {
        loop {
            match self.running.next_event()? {
                launch::Event::Exited(exit) => return Ok(exit),
                // A command has stopped the process that starts the others.
                _ => self.running.signal(Signal::CONT.as_raw(), false),
            }
        }
    }

    fn see_to_the_end(self) -> Result<()> {
        let outcome = self.wait();
        let mut live = self.live.write().take().context("it ended twice")?;
        let mut summary = Summary::default();
        live.assembly.settle(outcome, &self.running, &mut summary);
        self.host.approvals.queue.close();
        self.socket.close();
        drop(self.running);
        for waiter in live.waiters.into_inner() {
            let _ = waiter.join();
        }
        live.assembly.close(&mut summary);
        summary.tell(&live.assembly.engine);
        summary.failure().map_or(Ok(()), |why| Err(anyhow!(why)))
    }
}
