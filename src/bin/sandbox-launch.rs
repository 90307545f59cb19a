//! `sandbox-launch`: the sandbox without the rest of egressd. It has no policy, no DLP and no log;
//! the command has no network at all, or every connection goes to a gateway that has those.

mod sandbox_launch {
    pub(crate) mod gateway;
}

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser};
use egressd_runtime::locations::Locations;
use egressd_runtime::notices::inert;
use egressd_runtime::sandbox::authority::Trust;
use egressd_runtime::sandbox::changes::held_line;
use egressd_sandbox_launch::environment::{Environment, Selection};
use egressd_sandbox_launch::files::{HOME_IS_READ_ONLY, Layout, Rules, real_path};
use egressd_sandbox_launch::{Backend, Calls, Command, Console, Error, Launcher, Plan, Unfiltered};
use egressd_supervisor::{Dispatcher, SocketGuard, Tracer};
use egressd_workspace::{HeldStore, Mediator, Workspace};

use sandbox_launch::gateway::Gateway;

const EXIT_FAILED: u8 = 125;

/// Runs a command in egressd's sandbox, with no network or with all of it sent to a gateway.
#[derive(Parser)]
#[command(name = "sandbox-launch", version, arg_required_else_help = true)]
struct Flags {
    /// Send every connection to this HTTP proxy, such as an `egressd serve`
    #[arg(long, value_name = "HOST:PORT", value_parser = Gateway::find)]
    gateway: Option<Gateway>,
    /// The workspace, which the command may write [default: the current folder, which is read-only
    /// if it holds the home folder]
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,
    /// Let the command write this path too
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,
    /// Keep the command from changing this path
    #[arg(long, value_name = "PATH")]
    read_only: Vec<String>,
    /// Make this path appear empty
    #[arg(long, value_name = "PATH")]
    hide: Vec<String>,
    /// Lift the built-in rule for this path
    #[arg(long, value_name = "PATH")]
    expose: Vec<String>,
    /// Pass on a variable that would be withheld
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// Use no more of Landlock than this version, to see how an older kernel behaves
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    landlock_abi: Option<u32>,
    /// Print the man page or a shell's completions, for a package
    #[arg(long, hide = true, exclusive = true, value_parser = ["man", "bash", "zsh", "fish"])]
    print: Option<String>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

fn main() -> ExitCode {
    egressd_sandbox_launch::become_launcher_if_asked();
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    egressd_sandbox_launch::use_built_in_lookups();
    let flags = match Flags::try_parse() {
        Ok(flags) => flags,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { EXIT_FAILED } else { 0 });
        }
    };
    ExitCode::from(run(flags).unwrap_or_else(|error| {
        notice(format_args!("{error:#}"));
        error.downcast_ref().map_or(EXIT_FAILED, Error::exit_code)
    }))
}

fn print(what: &str) -> std::io::Result<()> {
    let (mut command, mut text) = (Flags::command(), Vec::new());
    match what.parse::<clap_complete::Shell>() {
        Ok(shell) => clap_complete::generate(shell, &mut command, "sandbox-launch", &mut text),
        Err(_) => clap_mangen::Man::new(command).render(&mut text)?,
    }
    std::io::stdout().write_all(&text)
}

fn run(flags: Flags) -> anyhow::Result<u8> {
    if let Some(what) = &flags.print {
        return Ok(print(what).map(|()| 0)?);
    }
    let console = Console::new()?;
    let launcher = Launcher::spawn()?;
    let mut rules = Rules::default();
    rules.environment = egressd_sandbox_launch::Variables::of_process();
    (rules.write, rules.read_only) = (flags.write, flags.read_only);
    (rules.hide, rules.expose) = (flags.hide, flags.expose);
    rules.workspace_is_explicit = flags.repo.is_some();
    let layout = Layout::resolve(&flags.repo.unwrap_or_else(|| ".".into()), &rules)?;
    for rule in layout.unmatched() {
        notice(format_args!(
            "--write {rule:?} names nothing; end it in / to have the folder made"
        ));
    }
    let mut plan = Plan::default();
    plan.mounts = layout.mounts().clone();
    let locations = Locations {
        repo: None,
        policy: None,
        state: None,
        environment: rules.environment,
    };
    let state = real_path(&locations.create_state_dir()?);
    plan.mounts.set_held_store(&state);
    plan.supervised = vec![Calls::Files, Calls::Signals];
    plan.may_go_unsupervised = true;
    let certificates = flags.gateway.as_ref().and_then(Gateway::certificates);
    let trust = certificates
        .map(|pem| Trust::install(pem, &mut plan.mounts, layout.environment()))
        .transpose()?;
    (plan.backend, plan.lacks_broker) = (Backend::Namespaces, true);
    plan.terminal = console.has_terminal();
    plan.max_landlock_abi = flags.landlock_abi;
    plan.guards_sockets = SocketGuard::is_possible();
    let (mut sandbox, listeners) = launcher.prepare(&plan)?.ready()?;
    let mut dispatcher = Dispatcher::default();
    let held = (HeldStore::new(&state, layout.workspace()), "sandbox-launch");
    let workspace = Arc::new(Workspace::new(&layout, plan.mounts, held, None));
    let (layers, tracer) = (sandbox.layers(), Arc::new(Tracer::default()));
    workspace.start(layers.mediation, &listeners.dialer);
    if let Some(mediation) = layers.mediation {
        Mediator::new(workspace.clone(), &layout, layers, mediation)
            .serve(&mut dispatcher, tracer.clone());
    }
    dispatcher.handle(Calls::Signals, move |call| tracer.handle(call));
    if let Some(rules) = sandbox.layers().socket_rules.clone() {
        let guard = SocketGuard::new(rules, listeners.dialer.clone());
        dispatcher.handle(Calls::Brokered, move |call| guard.handle(call));
    }
    let listener = sandbox.take_listener();
    let _dispatching = listener.map(|calls| dispatcher.start(calls)).transpose()?;

    let gaps = sandbox.layers().gaps.iter();
    gaps.filter(|gap| {
        gap.protection != Some(egressd_sandbox_launch::Protection::Capture)
            || flags.gateway.is_some()
    })
    .for_each(notice);

    let mut selection = Selection::default();
    selection.allow = flags.env;
    let mut environment = Environment::inherit(std::env::vars_os(), &selection, |_| false);
    for (name, value) in layout.variables() {
        environment.set(name, value);
    }
    trust.inspect(|trust| trust.announce(&mut environment));
    let relays = match flags.gateway {
        Some(gateway) => {
            environment.use_proxy();
            Some(gateway.serve(listeners)?)
        }
        None => {
            drop(listeners);
            None
        }
    };
    let command = Command::new(
        flags.command,
        environment.to_vec(),
        layout.start_directory(),
    );
    let mut attached = console.start(sandbox, &command, |_| Box::new(Unfiltered))?;
    let exit = attached.wait();
    let held = workspace.finish().held;
    let written = attached.drain();
    relays.inspect(|relays| relays.finish().into_iter().for_each(notice));
    held_line(&held, layout.workspace(), "").inspect(|line| notice(inert(line)));
    written?;
    let code = exit?.code();
    if code != 0 && layout.spares_home() {
        notice(HOME_IS_READ_ONLY);
    }
    Ok(code)
}

fn notice(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "sandbox-launch: {message}");
}
