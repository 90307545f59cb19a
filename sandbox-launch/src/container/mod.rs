//! A sandbox whose walls are a container's.
//!
//! The engine is given this very program as the container's first process, with the host's loader
//! and libraries beside it, so nothing is asked of the image. That process connects to a Unix socket
//! and is a launcher like any other from then on: it makes the proxy's sockets and passes them out,
//! and gets the command, its variables and its streams back. The engine sees none of those.

mod binds;
mod engine;
mod own_program;
mod stage;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::process::DumpableBehavior;
use serde::{Deserialize, Serialize};

use crate::error::During;
use crate::poll::{self, readable};
use crate::sys::Signals;
use crate::wire::Channel;
use crate::{Backend, Error, Gap, Launcher, Layer, Limits, Plan};
use engine::Engine;
use own_program::OwnProgram;
use stage::Stage;

/// The first argument by which this program knows that it is a container's first process.
pub(crate) const LAUNCHER_FLAG: &str = "--egressd-container-launcher";
/// The stage's folder, as the container sees it.
pub(crate) const STAGE: &str = "/.egressd/stage";
pub(crate) const SOCKET: &str = "launcher.sock";
/// Empty, private and in memory.
pub(crate) const PRIVATE: [&str; 3] = ["/tmp", "/var/tmp", "/run"];
pub(crate) const HOME: &str = "/run/home";

/// Long enough to pull an image.
const START_LIMIT: Duration = Duration::from_mins(15);
const END_LIMIT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(5);

/// A container to start.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Container {
    pub image: String,
    /// A name on the PATH, or a path. By default `podman`, or else `docker`.
    pub engine: Option<OsString>,
    /// The one folder of the host's that is mounted, at the same path.
    pub workspace: PathBuf,
    /// A folder that no sandbox can reach, for the files that the container is given.
    pub state: PathBuf,
    /// Files that stand outside the workspace in the container, whatever the image has there.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub limits: Limits,
}

/// A container whose launcher waits for the plan.
#[non_exhaustive]
pub struct Started {
    pub launcher: Launcher,
    /// The limits that the engine has not put in force.
    pub unheld_limits: Vec<Error>,
}

/// The launcher's first message: the limits that it finds itself under.
#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub(crate) memory: Option<u64>,
    pub(crate) pids: Option<u64>,
    pub(crate) cpu_percent: Option<u64>,
}

/// The answer to it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Briefing {
    pub(crate) gaps: Vec<Gap>,
    /// The mounts that restrict the workspace.
    pub(crate) guards: Vec<PathBuf>,
}

impl Container {
    /// How a command in the container runs this program: a path, and its first arguments.
    pub fn own_program() -> Result<Vec<OsString>, Error> {
        Ok(OwnProgram::find()?.argv)
    }

    /// Starts the container, and cuts `plan` down to what holds in it. Takes SIGINT, SIGTERM and
    /// SIGHUP as a reason to give up.
    pub fn start(&self, plan: &mut Plan) -> Result<Started, Error> {
        if plan.mounts.watched().is_some() {
            let detail = "a container cannot have one; turn filesystem.watch off";
            return Err(Error::layer(Layer::Watch, detail));
        }
        crate::sys::keep_child_statuses();
        let engine = Engine::find(self.engine.as_deref(), &plan.mounts)?;
        let program = OwnProgram::find()?;
        let stage = Stage::create(&self.state).during(Layer::Container, "making its files")?;
        let listener = (stage.listen(SOCKET)).during(Layer::Container, "making a socket")?;
        let mut gaps = Vec::new();
        let view = binds::View::of(self, &mut plan.mounts, &stage, &mut gaps)?;
        let binds = [&program.binds[..], &view.binds].concat();
        let mut process = engine.run(stage.name(), self, &binds, &program.argv)?;
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .during(Layer::Launcher, "protecting the supervisor's memory")?;

        let remains = Remains { engine, stage };
        let socket = accept(&listener, &mut process).inspect_err(|_| {
            let _ = process.kill();
            remains.clear(&mut process);
        })?;
        let peer = rustix::net::sockopt::socket_peercred(&socket).ok();
        let control = Channel::from(std::os::fd::OwnedFd::from(socket));
        let launcher = Launcher::in_container(control, process, remains);
        if peer.is_some_and(|peer| peer.uid != rustix::process::geteuid()) {
            let detail = "the engine maps your user to another, who could not use the workspace; \
                with Docker, turn userns-remap off";
            return Err(Error::layer(Layer::Container, detail));
        }
        let greeting = launcher.control().receive::<Greeting>();
        let Ok(Some((greeting, _))) = greeting else {
            return Err(Error::layer(Layer::Container, "its launcher said nothing"));
        };
        if !peer.is_some_and(|peer| can_read(peer.pid.as_raw_pid())) {
            gaps.push(go_unsupervised(plan)?);
            // Only mounts can guard files now, and those are made when a container starts.
            if plan.mounts.guarded().next().is_some() {
                plan.mounts.freeze_guarded();
                drop(launcher);
                return self.start(plan);
            }
        }
        plan.mounts = view.inside;
        plan.backend = Backend::Container;
        let briefing = Briefing {
            gaps,
            guards: view.guards,
        };
        (launcher.control().send(&briefing, &[])).during(Layer::Container, "briefing it")?;
        Ok(Started {
            launcher,
            unheld_limits: unheld(&self.limits, &greeting),
        })
    }
}

fn can_read(pid: i32) -> bool {
    File::open(format!("/proc/{pid}/mem")).is_ok()
}

fn go_unsupervised(plan: &mut Plan) -> Result<Gap, Error> {
    let cause = "egressd may not read the memory of a daemon's processes; use Podman, or set the \
        sysctl kernel.yama.ptrace_scope to 0";
    if !plan.supervised.is_empty() && !plan.may_go_unsupervised {
        let detail = format!("the policy's command rules or trash cannot hold: {cause}");
        return Err(Error::layer(Layer::Container, detail));
    }
    plan.supervised.clear();
    (plan.lacks_broker, plan.guards_sockets) = (true, false);
    Ok(Gap::new("supervisor", crate::layers::UNSUPERVISED, cause))
}

fn accept(listener: &UnixListener, engine: &mut Child) -> Result<UnixStream, Error> {
    let failed = |detail: &dyn std::fmt::Display| Err(Error::layer(Layer::Container, detail));
    let signals = Signals::catch(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP]);
    let signals = signals.during(Layer::Container, "catching signals")?;
    let start = Instant::now();
    while start.elapsed() < START_LIMIT {
        let watched = [readable(listener.as_fd()), readable(signals.as_fd())];
        match poll::ready(watched, Some(POLL * 10)).during(Layer::Container, "waiting")? {
            [_, true] => return failed(&"interrupted while it started"),
            [true, _] => return Ok(listener.accept().during(Layer::Container, "accepting")?.0),
            _ => {}
        }
        if let Ok(Some(status)) = engine.try_wait() {
            return failed(&format_args!(
                "the engine ended ({status}) before the container called back; see its message, \
                 and docs/container.md"
            ));
        }
    }
    failed(&"it did not start within 15 minutes")
}

/// An engine that cannot apply a limit may say so and go on.
fn unheld(wanted: &Limits, found: &Greeting) -> Vec<Error> {
    let limits = [
        ("memory", wanted.memory, found.memory),
        ("pids", wanted.pids, found.pids),
        ("cpu", wanted.cpu_percent, found.cpu_percent),
        ("io", wanted.io.as_ref().map(|(rate, _)| *rate), None),
    ];
    let unheld = limits.into_iter().filter(|(_, wanted, found)| {
        wanted.is_some_and(|wanted| found.is_none_or(|found| found > wanted))
    });
    let explain = |(name, ..): (&str, _, _)| {
        let cause = match name {
            "io" => "there is none for a container",
            _ => "the engine did not apply it, as a rootless one cannot without cgroup v2",
        };
        let detail = format_args!("the {name} limit cannot hold: {cause}");
        Error::layer(Layer::Limits, detail)
    };
    unheld.map(explain).collect()
}

/// What must be cleared away when the launcher has gone.
pub(crate) struct Remains {
    engine: Engine,
    stage: Stage,
}

impl Remains {
    /// The engine removes the container by itself, unless something went wrong.
    pub(crate) fn clear(&self, engine: &mut Child) {
        if !ends_well(engine)
            && let Ok(mut removal) = self.engine.remove(self.stage.name())
        {
            ends_well(&mut removal);
        }
    }
}

fn ends_well(process: &mut Child) -> bool {
    let start = Instant::now();
    while matches!(process.try_wait(), Ok(None)) && start.elapsed() < END_LIMIT {
        std::thread::sleep(POLL);
    }
    let _ = process.kill();
    process.wait().is_ok_and(|status| status.success())
}
