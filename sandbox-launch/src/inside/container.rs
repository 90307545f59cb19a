//! The launcher as a container's first process. The engine has made the namespaces and the mounts;
//! this checks that it did, and adds the rest.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use rustix::process::DumpableBehavior;

use super::command::{self, Confinement};
use super::filter::{Action, Rule};
use super::init::{self, Scope};
use super::network::Network;
use super::tree::Place;
use super::{landlock, mediation, receive_plan, seccomp, socket_guard, terminal};
use crate::container::{Briefing, Greeting, HOME, SOCKET, STAGE};
use crate::error::During;
use crate::layers::SOCKET_ABI;
use crate::sys::{self, Alone, Signals};
use crate::wire::{Channel, Report};
use crate::{
    Backend, Brokering, Cgroups, Command, Error, Exit, Gap, Layer, Layers, Mediation, Protection,
};

const CGROUPS: &str = "/sys/fs/cgroup";
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(super) fn main() -> ! {
    let called = Alone::claim().and_then(|alone| {
        let socket = UnixStream::connect(Path::new(STAGE).join(SOCKET))?;
        Ok((alone, Channel::from(OwnedFd::from(socket))))
    });
    let (alone, control) = called.unwrap_or_else(|cause| {
        eprintln!("egressd: the container cannot call back: {cause}");
        sys::exit(125)
    });
    let report = launch(&alone, &control).map_or_else(Report::Failed, |exit| {
        Report::Exited(exit, sys::usage_of_children())
    });
    let _ = control.send(&report, &[]);
    sys::exit(0)
}

fn launch(alone: &Alone, control: &Channel) -> Result<Exit, Error> {
    let briefing = control
        .send(&limits_in_force(), &[])
        .and_then(|()| control.receive())
        .during(Layer::Container, "greeting the supervisor")?;
    let Some((briefing, _)): Option<(Briefing, _)> = briefing else {
        return Err(Error::layer(Layer::Container, "no briefing came"));
    };
    let (mut plan, [gate, dialer]) = receive_plan(control)?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .during(Layer::Launcher, "protecting the first process")?;
    // The engine has usually done this already.
    let _ = rustix::process::setsid();
    check_walls()?;
    let guards = Guards::check(briefing.guards)?;
    fs::create_dir_all(HOME).during(Layer::Container, "making a home folder")?;

    let mut network = Network::listeners_only()?;
    network.open_host_ports(&plan.host_ports)?;
    let mut gaps = briefing.gaps;
    gaps.extend(super::nested::needs_namespaces(&plan));
    let landlock_abi = landlock::abi(plan.max_landlock_abi, &mut gaps, |cause| {
        let effect = "the engine's mounts alone guard the files";
        Ok(Gap::of(Protection::Landlock, effect, cause))
    })?;
    let listener = match plan.lacks_broker {
        false => seccomp::try_listener(alone),
        true => Err("it needs the supervisor".into()),
    };
    let has_guard = landlock_abi < SOCKET_ABI && plan.guards_sockets && listener.is_ok();
    let wanted = Mediation {
        can_mount: false,
        has_backstop: landlock_abi > 0,
        has_home_layer: false,
    };
    if let (Err(cause), Some(_)) = (&listener, plan.mounts.guarded().next()) {
        let gap = Gap::new("supervisor", "the command can change guarded files", cause);
        gaps.push(super::on_host::unconfined(&plan, gap)?);
    }
    let mediation = mediation::choose(&mut plan, wanted, || listener.is_ok());
    let brokering = listener.is_ok().then_some(Brokering::Capture);
    let effect = "programs that ignore HTTP_PROXY will have no network";
    gaps.extend(
        listener
            .err()
            .map(|cause| Gap::of(Protection::Capture, effect, cause)),
    );
    let terminal = plan.terminal.then(terminal::open).transpose()?;

    let children = Signals::catch(&[libc::SIGCHLD]).during(Layer::Launcher, "catching SIGCHLD")?;
    let Some(pid) = alone
        .fork()
        .during(Layer::Launcher, "starting the command's process")?
    else {
        let capture = |_| Rule::new(libc::SYS_connect, [], Action::Broker);
        let mut rules: Vec<_> = brokering.iter().map(capture).collect();
        rules.extend(has_guard.then(socket_guard::calls).into_iter().flatten());
        rules.extend(mediation.into_iter().flat_map(mediation::rules));
        if has_guard || mediation.is_some() {
            // The supervisor may own no user namespace here.
            rules.push(Rule::stay_dumpable());
        }
        let confinement = Confinement {
            restrict_files: &|| landlock::restrict(&plan.mounts, landlock_abi, mediation.is_some()),
            rules,
            supervised: &plan.supervised,
            may_go_unsupervised: plan.may_go_unsupervised,
            adapt: &add_image_variables,
            lasting: plan.is_lasting.then_some(alone),
            guests: plan.takes_guests.then_some(alone),
        };
        let layers = Layers {
            backend: Backend::Container,
            landlock_abi,
            gaps,
            brokering,
            socket_rules: has_guard.then(|| socket_guard::rules(&plan.mounts)),
            is_nested: false,
            mediation,
            has_listener: false,
        };
        let mut fds: Vec<_> = terminal.iter().flatten().map(OwnedFd::as_fd).collect();
        fds.extend(network.listeners());
        let slave = terminal.as_ref().map(|[_, slave]| slave.as_fd());
        command::run(&gate.into(), &confinement, slave, layers, &fds)
    };
    drop((gate, terminal));
    network.close_listeners();
    let scope = Scope::Container(&guards);
    let outcome = init::supervise(pid, control, dialer.into(), &children, scope);
    let cgroups = ["", "memory", "pids"].map(|name| Path::new(CGROUPS).join(name));
    let _ = control.send(&Report::Hit(Cgroups::hits_in(&cgroups)), &[]);
    outcome
}

/// An engine's own settings, or a wrapper around it, can override what it was asked for.
fn check_walls() -> Result<(), Error> {
    let routes = ["/proc/net/route", "/proc/net/ipv6_route"].map(fs::read_to_string);
    let mut routes = routes.iter().flatten().flat_map(|table| table.lines());
    let leads_out = |line: &str| {
        !line.starts_with("Iface") && !line.split_whitespace().any(|word| word == "lo")
    };
    let capabilities = rustix::thread::capabilities(None);
    let missing = if !rustix::process::getpid().is_init() {
        "a PID namespace of its own"
    } else if routes.any(leads_out) {
        "no network"
    } else if !is_read_only(Path::new("/")) {
        "a read-only root"
    } else if !capabilities.is_ok_and(|sets| sets.permitted.is_empty()) {
        "no capabilities"
    } else {
        return Ok(());
    };
    let detail = format_args!("the engine was asked for {missing}, and did otherwise");
    Err(Error::layer(Layer::Container, detail))
}

fn is_read_only(path: &Path) -> bool {
    rustix::fs::statvfs(path).is_ok_and(|found| found.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// The mounts that restrict the workspace. With no capability, one that comes off stays off.
pub(super) struct Guards {
    paths: Vec<PathBuf>,
    mount_table: File,
}

impl Guards {
    fn check(paths: Vec<PathBuf>) -> Result<Self, Error> {
        let mount_table = File::open("/proc/self/mountinfo").during(Layer::Mounts, "mountinfo")?;
        let guards = Self { paths, mount_table };
        guards.first_missing().map_or(Ok(()), |path| {
            Err(Error::rule(path.display(), "the engine did not mount it"))
        })?;
        Ok(guards)
    }

    fn first_missing(&self) -> Option<&PathBuf> {
        let holds = |path: &Path| match Place::open(path).and_then(|place| place.is_mounted_on()) {
            Ok(is_mounted_on) => is_mounted_on && is_read_only(path),
            // The command cannot reach it either, and may have closed the way itself.
            Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
        };
        self.paths.iter().find(|path| !holds(path))
    }

    /// Has priority data whenever a mount comes or goes.
    pub(super) fn changes(&self) -> BorrowedFd<'_> {
        self.mount_table.as_fd()
    }

    pub(super) fn hold(&self) -> Result<(), Error> {
        let why = "the host replaced or removed it, and in a container its rule cannot be put \
            back; the command was ended";
        (self.first_missing()).map_or(Ok(()), |path| Err(Error::rule(path.display(), why)))
    }
}

/// This process has the image's variables, and what the engine adds.
fn add_image_variables(command: &mut Command) {
    let is_the_images = |(name, value): &(OsString, OsString)| {
        let name = name.to_string_lossy().to_ascii_uppercase();
        // Docker adds the host's proxies, with their passwords.
        name != "HOME" && !name.ends_with("_PROXY") && !value.is_empty()
    };
    let defaults = [("HOME", HOME), ("PATH", USUAL_PATH)];
    let defaults = defaults.map(|(name, value)| (name.into(), value.into()));
    for (name, value) in std::env::vars_os().filter(is_the_images).chain(defaults) {
        if command.env.iter().all(|(given, _)| *given != name) {
            command.env.push((name, value));
        }
    }
}

/// From the files of cgroup version 2, or else of version 1.
fn limits_in_force() -> Greeting {
    let read = |files: [&str; 2]| {
        let text = |file| fs::read_to_string(Path::new(CGROUPS).join(file)).ok();
        let text = files.into_iter().find_map(text)?;
        text.split_whitespace().next()?.parse::<u64>().ok()
    };
    Greeting {
        memory: read(["memory.max", "memory/memory.limit_in_bytes"]),
        pids: read(["pids.max", "pids/pids.max"]),
        // Of the period that the engine is given, 100 ms.
        cpu_percent: read(["cpu.max", "cpu/cpu.cfs_quota_us"]).map(|quota| quota / 1000),
    }
}
