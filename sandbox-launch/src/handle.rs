//! The supervisor's side of a sandbox. Each stage is a type, and dropping any of them ends
//! everything inside.

use std::fs::File;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Stdio};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use rustix::net::SocketType;
use rustix::process::{DumpableBehavior, Resource};

use crate::container::Remains;
use crate::error::During;
use crate::inside::{LAUNCHER_NAME, ON_HOST};
use crate::listener::Listener;
use crate::poll::{self, readable};
use crate::wire::{Channel, Order, Report};
use crate::{
    Backend, Cgroups, Command, Dialer, Error, Exit, Gap, Layer, Layers, LimitHit, Listeners, Plan,
    Protection, Spawner, Usage, sys,
};

/// An exec that takes longer, as one does that waits for a person, counts as started. Signals then
/// reach it, and its failure is reported at its end.
pub(crate) const MAX_START_WAIT: Duration = Duration::from_secs(1);
const MAX_HOST_PORTS: usize = 200;

/// A launcher that is making its namespaces and waits for a plan.
pub struct Launcher {
    control: Channel,
    process: process::Child,
    descriptor_limit: Option<u64>,
    /// For a launcher in a container; `process` is then the engine.
    remains: Option<Remains>,
}

impl Launcher {
    /// Re-executes this program with an empty environment, and makes this process's memory
    /// unreadable to other processes of its user.
    pub fn spawn() -> Result<Self, Error> {
        Self::spawn_with(&[])
    }

    fn spawn_with(arguments: &[&str]) -> Result<Self, Error> {
        sys::keep_child_statuses();
        let (control, theirs) = Channel::pair().during(Layer::Launcher, "making a socket pair")?;
        let process = process::Command::new("/proc/self/exe")
            .arg0(LAUNCHER_NAME)
            .args(arguments)
            .env_clear()
            .stdin(theirs)
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .during(Layer::Launcher, "re-executing /proc/self/exe")?;
        let launcher = Self {
            control,
            process,
            descriptor_limit: rustix::process::getrlimit(Resource::Nofile).current,
            remains: None,
        };
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .during(Layer::Launcher, "protecting the supervisor's memory")?;
        Ok(launcher)
    }

    pub(crate) fn in_container(control: Channel, engine: process::Child, remains: Remains) -> Self {
        Self {
            control,
            process: engine,
            descriptor_limit: None,
            remains: Some(remains),
        }
    }

    pub(crate) fn control(&self) -> &Channel {
        &self.control
    }

    /// Hands over the plan, and does not wait for it to be carried out.
    pub fn prepare(self, plan: &Plan) -> Result<Preparing, Error> {
        if plan.host_ports.len() > MAX_HOST_PORTS {
            let detail = format!("at most {MAX_HOST_PORTS} host ports can be opened");
            return Err(Error::layer(Layer::Network, detail));
        }
        let on_host = || Plan {
            descriptor_limit: self.descriptor_limit,
            ..plan.clone()
        };
        match plan.backend {
            Backend::Landlock if plan.mounts.watched().is_some() => {
                let detail =
                    "it needs the namespaces backend; use that, or turn filesystem.watch off";
                Err(Error::layer(Layer::Watch, detail))
            }
            Backend::Auto if plan.mounts.watched().is_some() => self.send(plan),
            Backend::Namespaces | Backend::Container => self.send(plan),
            Backend::Landlock => Self::spawn_with(&[ON_HOST])?.send(&on_host()),
            Backend::Auto => {
                let fallback = on_host();
                match self.send(plan) {
                    Ok(preparing) => Ok(Preparing {
                        fallback: Some(fallback),
                        ..preparing
                    }),
                    Err(error) => Self::fall_back(&fallback, error),
                }
            }
        }
    }

    /// A launcher that has entered a user namespace cannot leave it, so a new one is started.
    fn fall_back(plan: &Plan, error: Error) -> Result<Preparing, Error> {
        let Error::Layer {
            layer: Layer::Namespaces,
            detail,
        } = error
        else {
            return Err(error);
        };
        let effect = "Landlock confines the command, with the gaps in docs/platforms.md";
        let cause = format_args!("they were refused: {detail}");
        Ok(Preparing {
            gap: Some(Gap::of(Protection::Namespaces, effect, cause)),
            ..Self::spawn_with(&[ON_HOST])?.send(plan)?
        })
    }

    fn send(self, plan: &Plan) -> Result<Preparing, Error> {
        let pair = || Channel::pair().during(Layer::Launcher, "making a socket pair");
        let ((gate, their_gate), (dialer, their_dialer)) = (pair()?, pair()?);
        if self
            .control
            .send(plan, &[their_gate.as_fd(), their_dialer.as_fd()])
            .is_err()
        {
            return Err(self.failure());
        }
        Ok(Preparing {
            launcher: self,
            gate,
            dialer,
            terminal: plan.terminal,
            fallback: None,
            gap: None,
        })
    }

    /// Why the launcher stopped answering.
    fn failure(&self) -> Error {
        let _ = self.control.send(&Order::KillAll, &[]);
        match self.control.receive() {
            Ok(Some((Report::Failed(error), _))) => error,
            _ => lost(),
        }
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        self.control.hang_up();
        match &self.remains {
            Some(remains) => remains.clear(&mut self.process),
            None => _ = self.process.wait(),
        }
    }
}

fn lost() -> Error {
    Error::layer(Layer::Launcher, "it ended unexpectedly")
}

/// A launcher that is carrying out a plan.
pub struct Preparing {
    // Dropped before the launcher, which is waited for.
    gate: Channel,
    dialer: Channel,
    launcher: Launcher,
    terminal: bool,
    /// For the next launcher, if this one gets no namespaces.
    fallback: Option<Plan>,
    /// Why the one before got none.
    gap: Option<Gap>,
}

impl Preparing {
    /// The FUSE device of the plan's [watched](crate::Mounts::watched) folder. The launcher gets no
    /// further until it is served, so this comes before [`Self::ready`].
    pub fn watch_device(&self) -> Result<OwnedFd, Error> {
        let message = self.gate.receive::<()>().ok().flatten();
        let device = message.and_then(|((), mut fds)| fds.pop());
        device.ok_or_else(|| self.launcher.failure())
    }

    /// Waits until every layer is in force.
    pub fn ready(self) -> Result<(Sandbox, Listeners), Error> {
        let Ok(Some((outcome, fds))) = self.gate.receive::<Result<Layers, Error>>() else {
            let error = self.launcher.failure();
            return match &self.fallback {
                Some(plan) => Launcher::fall_back(plan, error)?.ready(),
                None => Err(error),
            };
        };
        let mut layers = outcome?;
        layers.gaps.splice(..0, self.gap);
        let mut fds = fds.into_iter();
        let mut next = || fds.next().ok_or_else(lost);

        let listener = layers.has_listener.then(&mut next).transpose()?;
        let terminal = if self.terminal {
            Some((next()?, next()?))
        } else {
            None
        };
        let listeners = Listeners {
            proxy: next()?.into(),
            captured: next()?.into(),
            dns_udp: next()?.into(),
            dns_tcp: next()?.into(),
            host_ports: fds.map(TcpListener::from).collect(),
            dialer: Dialer(Mutex::new(self.dialer)).into(),
        };
        let running = Running {
            launcher: self.launcher,
            usage: OnceLock::new(),
            starting: None,
            hits: OnceLock::new(),
        };
        Ok((
            Sandbox {
                gate: self.gate,
                running,
                layers,
                terminal,
                listener: listener.map(Listener::new),
                cgroups: Vec::new(),
            },
            listeners,
        ))
    }
}

/// A finished sandbox that waits for its command.
pub struct Sandbox {
    gate: Channel,
    running: Running,
    layers: Layers,
    terminal: Option<(OwnedFd, OwnedFd)>,
    listener: Option<Listener>,
    cgroups: Vec<File>,
}

impl Sandbox {
    pub fn layers(&self) -> &Layers {
        &self.layers
    }

    /// The master and the slave of the terminal that the plan asked for.
    pub(crate) fn take_terminal(&mut self) -> Option<(OwnedFd, OwnedFd)> {
        self.terminal.take()
    }

    /// Where the calls that the plan has supervised arrive. It must be served before the command
    /// starts; left here, it is closed, and they all fail.
    pub fn take_listener(&mut self) -> Option<Listener> {
        self.listener.take()
    }

    /// For ending the command from another thread, even while [`start`](Self::start) waits.
    pub fn switch(&self) -> Result<Switch, Error> {
        let control = self.running.as_fd().try_clone_to_owned();
        Ok(Switch(
            control
                .during(Layer::Launcher, "copying its socket")?
                .into(),
        ))
    }

    /// Has the command start in `cgroups`, which must outlive the sandbox.
    pub fn limit(&mut self, cgroups: &Cgroups) -> Result<(), Error> {
        self.cgroups = cgroups
            .entrances()
            .during(Layer::Limits, "opening cgroup.procs")?;
        Ok(())
    }

    /// For a [lasting](Plan::is_lasting) sandbox, in place of [`start`](Self::start). What
    /// [`Running`] says of its command then holds for the sandbox as a whole, and so does `timeout`.
    pub fn keep(self, timeout: Option<Duration>) -> Result<(Running, Spawner), Error> {
        let Switch(control) = self.switch()?;
        self.running.order(&Order::Last);
        if let Some(timeout) = timeout {
            self.running.order(&Order::EndAfter(timeout));
        }
        Ok((self.running, Spawner::new(self.gate, control, self.cgroups)))
    }

    /// For a sandbox that [takes guests](Plan::takes_guests), once, before [`start`](Self::start).
    pub fn open_to_guests(&self) -> Result<Spawner, Error> {
        let Switch(control) = self.switch()?;
        let cgroups: std::io::Result<_> = self.cgroups.iter().map(File::try_clone).collect();
        let cgroups = cgroups.during(Layer::Limits, "copying cgroup.procs")?;
        let requests = crate::spawner::open(&self.gate, &())?;
        Ok(Spawner::new(requests, control, cgroups))
    }

    /// Executes the command with these as its standard input, output and error.
    pub fn start(self, command: &Command, stdio: [BorrowedFd<'_>; 3]) -> Result<Running, Error> {
        drop(self.listener);
        let is_datagram = |fd| rustix::net::sockopt::socket_type(fd) == Ok(SocketType::DGRAM);
        let is_brokered =
            self.layers.backend == Backend::Landlock || self.layers.socket_rules.is_some();
        if is_brokered && stdio.into_iter().any(is_datagram) {
            let detail =
                "a standard stream is a datagram socket, which would lead out of the sandbox";
            return Err(Error::layer(Layer::Launcher, detail));
        }
        if let Some(timeout) = command.timeout {
            self.running.order(&Order::EndAfter(timeout));
        }
        let fds: Vec<_> = stdio
            .into_iter()
            .chain(self.cgroups.iter().map(File::as_fd))
            .collect();
        self.gate
            .send(command, &fds)
            .during(Layer::Launcher, "sending the command")?;
        if let Ok([false]) = poll::ready([readable(self.gate.as_fd())], Some(MAX_START_WAIT)) {
            let mut running = self.running;
            running.starting = Some(self.gate);
            return Ok(running);
        }
        // A successful exec closes the gate.
        match self
            .gate
            .receive::<Error>()
            .during(Layer::Launcher, "starting the command")?
        {
            Some((error, _)) => Err(error),
            None => Ok(self.running),
        }
    }
}

/// Ends a sandbox's command. It does nothing once the sandbox has gone.
pub struct Switch(Channel);

impl Switch {
    /// Sends every process SIGTERM. The sandbox then lasts until they have all ended.
    pub fn terminate(&self) {
        let _ = self.0.send(&Order::TerminateAll, &[]);
    }

    /// Kills every process in the sandbox.
    pub fn kill(&self) {
        let _ = self.0.send(&Order::KillAll, &[]);
    }
}

/// What happened to a running command.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// It was suspended, as by Ctrl-Z.
    Stopped,
    /// It has ended, and so has everything that it started.
    Exited(Exit),
}

/// A sandbox whose command has started. Its descriptor is readable when an [`Event`] waits.
pub struct Running {
    launcher: Launcher,
    /// The gate, if the exec was not waited for.
    starting: Option<Channel>,
    hits: OnceLock<Vec<LimitHit>>,
    usage: OnceLock<Usage>,
}

impl Running {
    /// Signals the command, or its whole process group.
    pub fn signal(&self, number: i32, whole_group: bool) {
        self.order(&Order::Signal {
            number,
            whole_group,
        });
    }

    /// Kills every process in the sandbox.
    pub fn kill(&self) {
        self.order(&Order::KillAll);
    }

    pub fn next_event(&self) -> Result<Event, Error> {
        match self.launcher.control.receive() {
            Ok(Some((Report::Stopped, _))) => Ok(Event::Stopped),
            Ok(Some((Report::Hit(limits), _))) => {
                let _ = self.hits.set(limits);
                self.next_event()
            }
            Ok(Some((Report::Exited(exit, usage), _))) => {
                let _ = self.usage.set(usage);
                match self.starting.as_ref().map(Channel::receive) {
                    Some(Ok(Some((error, _)))) => Err(error),
                    _ => Ok(Event::Exited(exit)),
                }
            }
            Ok(Some((Report::Failed(error), _))) => Err(error),
            Ok(None) | Err(_) => Err(lost()),
        }
    }

    pub fn wait(&self) -> Result<Exit, Error> {
        loop {
            if let Event::Exited(exit) = self.next_event()? {
                return Ok(exit);
            }
        }
    }

    /// Known once the command has ended.
    pub fn usage(&self) -> Option<Usage> {
        self.usage.get().copied()
    }

    /// Once the command has ended: the limits of its container that it ran into.
    pub fn limits_hit(&self) -> &[LimitHit] {
        self.hits.get().map_or(&[], Vec::as_slice)
    }

    fn order(&self, order: &Order) {
        // If the launcher has gone, the next event says so.
        let _ = self.launcher.control.send(order, &[]);
    }
}

impl AsFd for Running {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.launcher.control.as_fd()
    }
}

/// Before it has a plan, it is readable only if the launcher has failed or ended.
impl AsFd for Launcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.control.as_fd()
    }
}
