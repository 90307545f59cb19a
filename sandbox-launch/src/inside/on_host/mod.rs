//! The backend for hosts that grant no namespaces. The launcher is again three processes.
//!
//! 1. The outer one makes the sandbox's own folder. Last of all it ends what is left, and removes it.
//! 2. The keeper does the work of PID 1, and inherits the orphans.
//! 3. Its child gives up everything and becomes the command.

mod calls;
pub(super) mod descendants;
mod grants;
mod stand_ins;

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::process::{DumpableBehavior, Resource, Rlimit, WaitOptions};

use super::command::{self, Confinement};
use super::init::{self, Scope};
use super::network::Network;
use super::{landlock, mediation, receive_plan, seccomp, terminal};
use crate::error::During;
use crate::sys::{self, Alone, Signals};
use crate::wire::Channel;
use crate::{
    Backend, Brokering, Error, Exit, Gap, Layer, Layers, Mediation, Mount, Mounts, Plan, Protection,
};
use stand_ins::{OwnFolder, StandIns};

/// How many paths a warning names.
const MAX_NAMED: usize = 6;

pub(super) fn launch(alone: &Alone, control: &Channel) -> Result<Exit, Error> {
    // Unlike PID 1, these processes are not spared the signals of a terminal.
    sys::block_signals(&(1..=libc::SIGRTMAX()).collect::<Vec<_>>());
    adopt_orphans()?;
    let folder = OwnFolder::create().during(Layer::Launcher, "making a temporary folder")?;
    let forked = alone.fork().inspect_err(|_| folder.remove());
    if let Some(keeper) = forked.during(Layer::Launcher, "starting the first process")? {
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitpid(Some(keeper), WaitOptions::empty())
        });
        descendants::end_all();
        folder.remove();
        sys::exit(0)
    }
    adopt_orphans()?;
    rustix::process::setsid().during(Layer::Launcher, "detaching the first process")?;
    keep(alone, control, &folder)
}

fn adopt_orphans() -> Result<(), Error> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
        .and_then(|()| rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable))
        .during(Layer::Launcher, "adopting orphans")
}

fn keep(alone: &Alone, control: &Channel, folder: &OwnFolder) -> Result<Exit, Error> {
    let (mut plan, [gate, dialer]) = receive_plan(control)?;
    plan.mounts.add_private_folders();
    let mut gaps = Vec::new();
    let landlock_abi = landlock::abi(plan.max_landlock_abi, &mut gaps, |cause| {
        let effect = "the command can read and change all that you can, and so get past the proxy";
        unconfined(&plan, Gap::of(Protection::Landlock, effect, cause))
    })?;
    let has_broker = match seccomp::try_listener(alone) {
        Ok(()) => true,
        Err(cause) => {
            let effect = "the command has the host's network, its processes and its files' modes \
                within reach, and other users can use its proxy";
            gaps.push(unconfined(
                &plan,
                Gap::of(Protection::Broker, effect, cause),
            )?);
            false
        }
    };
    let closed_memory = closed_memory().filter(|_| has_broker);
    let wanted = Mediation {
        can_mount: false,
        has_backstop: landlock_abi > 0,
        has_home_layer: false,
    };
    let mediation = mediation::choose(&mut plan, wanted, || has_broker && closed_memory.is_none());
    if landlock_abi > 0 {
        check_rules(&plan, mediation.is_some(), &mut gaps)?;
    }
    gaps.extend(super::nested::needs_namespaces(&plan));
    gaps.extend(closed_memory);

    let mut network = Network::on_host()?;
    let stand_ins = StandIns::create(folder, &plan.mounts)?;
    let terminal = plan.terminal.then(terminal::open).transpose()?;
    let keeper = std::process::id();

    let children = Signals::catch(&[libc::SIGCHLD]).during(Layer::Launcher, "catching SIGCHLD")?;
    let Some(pid) = alone
        .fork()
        .during(Layer::Launcher, "starting the command's process")?
    else {
        restore_descriptor_limit(plan.descriptor_limit);
        let mounts = stand_ins.rules();
        let slave = terminal.as_ref().map(|[_, slave]| slave.as_fd());
        let layers = Layers {
            backend: Backend::Landlock,
            landlock_abi,
            gaps,
            is_nested: false,
            mediation,
            has_listener: false,
            socket_rules: None,
            brokering: has_broker.then(|| Brokering::OnHost {
                keeper,
                mounts: mounts.clone().into(),
            }),
        };
        let own_proxy = (!has_broker).then(|| network.proxy_port());
        // The sandbox's own folders are not among the plan's writable ones.
        let is_mediated = |path: &Path| mediation.is_some() && plan.mounts.writes_through(path);
        let mut rules = calls::rules(keeper, landlock_abi, has_broker);
        rules.extend(mediation.into_iter().flat_map(mediation::rules));
        let confinement = Confinement {
            restrict_files: &|| {
                grants::restrict(&mounts, &is_mediated, slave, landlock_abi, has_broker)
            },
            rules,
            supervised: &plan.supervised,
            may_go_unsupervised: plan.may_go_unsupervised,
            adapt: &|command| stand_ins.adapt(command, own_proxy),
            lasting: plan.is_lasting.then_some(alone),
            guests: plan.takes_guests.then_some(alone),
        };
        let mut fds: Vec<_> = terminal.iter().flatten().map(OwnedFd::as_fd).collect();
        fds.extend(network.listeners());
        command::run(&gate.into(), &confinement, slave, layers, &fds)
    };
    drop((gate, terminal));
    network.close_listeners();
    init::supervise(pid, control, dialer.into(), &children, Scope::Host)
}

/// A gap in a boundary stops the launch, unless the plan accepts it.
pub(super) fn unconfined(plan: &Plan, gap: Gap) -> Result<Gap, Error> {
    match plan.allow_unconfined {
        true => Ok(gap),
        false => Err(Error::Unconfined(gap.to_string())),
    }
}

/// Landlock only ever adds rights on the way down, so it holds no rule inside a writable folder.
/// The supervisor holds those that are about changes.
fn check_rules(plan: &Plan, is_mediated: bool, gaps: &mut Vec<Gap>) -> Result<(), Error> {
    let mounts = &plan.mounts;
    let mut unheld = |effect, cause| {
        gaps.push(unconfined(plan, Gap::new("mounts", effect, cause))?);
        Ok::<_, Error>(())
    };
    if let Some(path) = mounts.vital().find(|path| mounts.lies_in_writable(path)) {
        let effect = format!("{path:?} cannot be hidden, since it lies in a writable folder");
        unheld(
            effect,
            "keep egressd's state (--state) and credentials outside the workspace",
        )?;
    }
    if let Some(paths) = named(mounts, |mount| {
        matches!(mount, Mount::Hide | Mount::File(_))
    }) {
        let cause = "hiding a path inside a writable folder needs user namespaces; move it out of \
            that folder, or see `egressd doctor`";
        unheld(format!("the command can read {paths}"), cause)?;
    }
    if let Some(paths) = named(mounts, |mount| !is_mediated && *mount == Mount::ReadOnly) {
        let cause = "a rule inside a writable folder needs user namespaces, or a supervisor";
        unheld(format!("the command can change {paths}"), cause)?;
    }
    Ok(())
}

/// The paths inside writable folders that have such a rule. A hidden one may appear later.
fn named(mounts: &Mounts, is_meant: impl Fn(&Mount) -> bool) -> Option<String> {
    let is_unheld = |path: &Path, mount: &Mount| {
        mounts.lies_in_writable(path) && (*mount == Mount::Hide || path.symlink_metadata().is_ok())
    };
    let mut paths = mounts
        .iter()
        .filter(|(path, mount)| is_meant(mount) && is_unheld(path, mount))
        .map(|(path, _)| format!("{path:?}"));
    let first: Vec<_> = paths.by_ref().take(MAX_NAMED).collect();
    (!first.is_empty()).then(|| match paths.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    })
}

/// Each call whose arguments the supervisor cannot read is denied.
fn closed_memory() -> Option<Gap> {
    let highest_open = 1 + u8::from(rustix::process::geteuid().is_root());
    (!mediation::is_memory_open(highest_open)).then(|| {
        Gap::new(
            "access to its memory",
            "the command can make no connection, and change no file's mode",
            "Yama forbids it: set the sysctl kernel.yama.ptrace_scope to 1",
        )
    })
}

/// The supervisor may have raised its own before it started this launcher.
fn restore_descriptor_limit(current: Option<u64>) {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    if current.is_some() {
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}
