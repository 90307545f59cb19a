//! The launcher: what runs in the re-executed program. It is three processes.
//!
//! 1. The outer one makes the user and PID namespaces, then the network, and waits.
//! 2. Its child is PID 1. It makes the mounts meanwhile, joins the network, and then reaps and
//!    forwards signals. It keeps its capabilities, to put back a mount that the host knocks off.
//! 3. Its child gives up everything (Landlock, capabilities, seccomp) and becomes the command.
//!    In a lasting sandbox it becomes the [`spawner`] of commands.
//!
//! Where there are no namespaces, [`on_host`] takes over.

mod command;
mod commands;
mod container;
mod filter;
mod fuse;
mod home_layer;
mod init;
mod landlock;
mod mediation;
mod mounts;
mod namespaces;
mod nested;
pub(crate) mod netlink;
pub(crate) mod network;
mod nftables;
mod on_host;
mod root;
mod seccomp;
mod socket_guard;
mod spawner;
mod stage;
pub(crate) mod system_files;
mod terminal;
mod tree;

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{DumpableBehavior, Signal, WaitOptions};

use crate::error::During;
use crate::layers::SOCKET_ABI;
use crate::sys::{self, Alone, Signals};
use crate::wire::{Channel, Report};
use crate::{
    Backend, Brokering, Error, Exit, Gap, Layer, Layers, Mediation, Plan, Protection, SocketRules,
};
use filter::{Action, Rule};
use network::Network;
use root::RootLink;

/// The `argv[0]` by which the re-executed program knows its part.
pub(crate) const LAUNCHER_NAME: &str = "egressd-launcher";
/// Its one argument, if it is to make no namespaces.
pub(crate) const ON_HOST: &str = "on-host";

static HAS_HOOK: AtomicBool = AtomicBool::new(false);

/// Whether this program has called [`become_launcher_if_asked`]. If not, a launcher would run its `main`.
pub fn can_become_launcher() -> bool {
    HAS_HOOK.load(Ordering::Relaxed)
}

/// Never returns if this process was started as a sandbox's launcher.
/// Call it first in `main`, before any thread starts or any file is opened.
pub fn become_launcher_if_asked() {
    HAS_HOOK.store(true, Ordering::Relaxed);
    crate::cgroup::resume_if_asked();
    if (std::env::args_os().nth(1)).is_some_and(|word| word == crate::container::LAUNCHER_FLAG) {
        container::main();
    }
    if std::env::args_os()
        .next()
        .is_none_or(|name| name != LAUNCHER_NAME)
    {
        return;
    }
    let alone = Alone::claim().during(Layer::Launcher, "closing descriptors (needs Linux 5.13)");
    let Ok(control) = std::io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map(Channel::from)
    else {
        sys::exit(125)
    };
    let report = match alone.and_then(|alone| launch(&alone, &control)) {
        Ok(exit) => Report::Exited(exit, sys::usage_of_children()),
        Err(error) => Report::Failed(error),
    };
    let _ = control.send(&report, &[]);
    sys::exit(0)
}

fn launch(alone: &Alone, control: &Channel) -> Result<Exit, Error> {
    if std::env::args_os()
        .nth(1)
        .is_some_and(|word| word == ON_HOST)
    {
        return on_host::launch(alone, control);
    }
    namespaces::enter_user_and_pid(alone)?;
    let (maker, joiner) = Channel::pair().during(Layer::Launcher, "making a socket pair")?;
    if let Some(init) = alone
        .fork()
        .during(Layer::Namespaces, "starting the first process")?
    {
        drop(maker);
        Network::offer(alone, &joiner.into());
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitpid(Some(init), WaitOptions::empty())
        });
        sys::exit(0)
    }
    drop(joiner);
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .and_then(|()| rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable))
        .and_then(|()| rustix::process::setsid())
        .during(Layer::Launcher, "detaching the first process")?;
    namespaces::enter_mount_and_ipc(alone)?;

    let (mut plan, [gate, dialer]) = receive_plan(control)?;
    let mut gaps = Vec::new();
    let landlock_abi = landlock::abi(plan.max_landlock_abi, &mut gaps, |cause| {
        if plan.mounts.readable().is_some() {
            let gap = Gap::of(Protection::Landlock, "`filesystem.read` cannot hold", cause);
            return on_host::unconfined(&plan, gap);
        }
        let effect =
            "the mounts alone guard the files, and the host's named pipes are within reach";
        Ok(Gap::of(Protection::Landlock, effect, cause))
    })?;
    system_files::add(&mut plan.mounts, &plan.proxied_names);
    // A trial costs a process. On a kernel that has Landlock, only a filter can withhold a listener.
    let can_listen =
        || (landlock_abi > 0 && seccomp::is_unfiltered()) || seccomp::try_listener(alone).is_ok();
    let can_guard = || plan.guards_sockets && can_listen();
    let nesting = nested::Nesting::plan(&plan, can_guard, &mut gaps);
    let needs_guard = landlock_abi < SOCKET_ABI || nesting.is_some();
    let has_guard = needs_guard && can_guard();
    if needs_guard && !has_guard {
        // This process is still in the host's network.
        let host_sockets = std::fs::File::open("/proc/self/net/unix");
        system_files::hide_host_sockets(
            &mut plan.mounts,
            &system_files::read_socket_table(host_sockets)?,
        );
    }
    let wanted = Mediation {
        can_mount: true,
        has_backstop: landlock_abi > 0 && nesting.is_none(),
        has_home_layer: false,
    };
    // The supervisor has every capability in the sandbox's user namespace.
    let mediation = mediation::choose(&mut plan, wanted, || {
        mediation::is_memory_open(2) && can_listen()
    });
    let add_link =
        |(name, to): &(OsString, OsString)| RootLink::add(name, to.as_ref(), &plan.mounts);
    let root_link = plan.root_link.as_ref().map(add_link).transpose();
    let root_link = root_link
        .during(Layer::Mounts, "making the root folder")?
        .flatten();
    let gate = Channel::from(gate);
    let watched = plan.mounts.watched().map(|_| fuse::create(&gate));
    let view = mounts::View::build(plan.mounts, watched.transpose()?, nesting.is_some())?;
    let mediation = mediation.map(|mediation| Mediation {
        has_home_layer: view.mounts().home_layer().is_some(),
        ..mediation
    });
    let terminal = plan.terminal.then(terminal::open).transpose()?;
    if nesting.is_some() && view.proc_gap.is_none() && rustix::process::geteuid().is_root() {
        nested::open_process_folders()?;
    }
    let initial_devices = nesting.as_ref().map(|_| nested::mounted_devices());
    let initial_devices = initial_devices.transpose()?;

    let mut network = Network::join(&maker)?;
    drop(maker);
    network.open_host_ports(&plan.host_ports)?;
    let mut brokering = None;
    if let Some(cause) = network.capture_failure() {
        if !plan.lacks_broker && seccomp::try_listener(alone).is_ok() {
            brokering = Some(Brokering::Capture);
        } else {
            let effect = "programs that ignore HTTP_PROXY will have no network";
            gaps.push(Gap::of(Protection::Capture, effect, cause));
        }
    }

    let children = Signals::catch(&[libc::SIGCHLD]).during(Layer::Launcher, "catching SIGCHLD")?;
    let Some(pid) = alone
        .fork()
        .during(Layer::Launcher, "starting the command's process")?
    else {
        let capture = brokering
            .iter()
            .map(|_| Rule::new(libc::SYS_connect, [], Action::Broker));
        let guard = has_guard.then(socket_guard::calls);
        let confinement = command::Confinement {
            restrict_files: &|| match nesting {
                Some(_) => landlock::restrict_scopes(landlock_abi),
                None => landlock::restrict(view.mounts(), landlock_abi, mediation.is_some()),
            },
            rules: (nesting.iter().flat_map(nested::Nesting::calls))
                .chain(capture)
                .chain(guard.into_iter().flatten())
                .chain(mediation.into_iter().flat_map(mediation::rules))
                .collect(),
            supervised: &plan.supervised,
            may_go_unsupervised: plan.may_go_unsupervised,
            adapt: &|command| root_link.iter().for_each(|link| link.adapt(command)),
            lasting: plan.is_lasting.then_some(alone),
            guests: plan.takes_guests.then_some(alone),
        };
        gaps.extend(view.proc_gap.clone());
        let layers = Layers {
            backend: Backend::Namespaces,
            landlock_abi,
            gaps,
            brokering,
            socket_rules: has_guard.then(|| SocketRules {
                initial_devices,
                ..socket_guard::rules(view.mounts())
            }),
            is_nested: nesting.is_some(),
            mediation,
            has_listener: false,
        };
        let mut fds: Vec<_> = terminal.iter().flatten().map(OwnedFd::as_fd).collect();
        fds.extend(network.listeners());
        let slave = terminal.as_ref().map(|[_, slave]| slave.as_fd());
        command::run(&gate, &confinement, slave, layers, &fds)
    };
    // The terminal must hang up, and the listeners close, when the supervisor lets go of them.
    drop((gate, terminal));
    network.close_listeners();
    init::supervise(
        pid,
        control,
        dialer.into(),
        &children,
        init::Scope::Namespaces(&view),
    )
}

fn receive_plan(control: &Channel) -> Result<(Plan, [OwnedFd; 2]), Error> {
    let message = control
        .receive()
        .during(Layer::Launcher, "reading the plan")?;
    let plan = message.and_then(|(plan, fds)| Some((plan, fds.try_into().ok()?)));
    plan.ok_or_else(|| Error::layer(Layer::Launcher, "no plan came"))
}
