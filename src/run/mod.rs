//! `egressd run`: a command in a sandbox whose only way out is the proxy in this process.

mod dry_run;
mod flags;
mod ui;

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use egressd_audit::Log;
use egressd_sandbox_launch::{Console, Launcher, Sandbox, TtyGuard};
use tokio::runtime::Runtime;

use crate::context::Context;
use crate::terminal::notice;
pub(crate) use dry_run::print as print_dry_run;
use egressd_runtime::admin::Page;
use egressd_runtime::approvals::Socket;
use egressd_runtime::learn::Learning;
use egressd_runtime::named::{Named, Server};
use egressd_runtime::sandbox::summary::{Summary, SummaryFile};
use egressd_runtime::sandbox::{
    Assembly, Draft, Host, Label, Options, Secrets, limits, output, publish,
};
pub(crate) use flags::{AllFlags, Flags};

/// A launcher that loads while the command line is being parsed.
pub(crate) struct HeadStart {
    console: Console,
    launcher: Launcher,
}

impl HeadStart {
    /// After a failure the same steps are taken again later, and report it.
    pub(crate) fn take() -> Option<Self> {
        if egressd_sandbox_launch::is_in_a_sandbox() {
            return None;
        }
        // First, so that the launcher inherits the blocked signals.
        let console = Console::new().ok()?;
        Some(Self {
            console,
            launcher: Launcher::spawn().ok()?,
        })
    }

    pub(crate) fn into_parts(taken: Option<Self>) -> Result<(Console, Option<Launcher>)> {
        Ok(match taken {
            Some(Self { console, launcher }) => (console, Some(launcher)),
            None => (Console::new()?, None),
        })
    }
}

pub(crate) fn main(
    all: AllFlags,
    context: &Context,
    head_start: Option<HeadStart>,
) -> Result<ExitCode> {
    let (name, mut flags) = (all.name.as_deref(), all.shared);
    flags.takes_guests = name.is_some();
    match name {
        _ if flags.dry_run => print_dry_run(&flags, context).map(|()| ExitCode::SUCCESS),
        Some(name) if all.detach => crate::named::detach::main(name, context),
        _ => run(&flags, name, context, head_start).map(ExitCode::from),
    }
}

fn run(
    flags: &Flags,
    name: Option<&str>,
    context: &Context,
    head_start: Option<HeadStart>,
) -> Result<u8> {
    let (console, launcher) = HeadStart::into_parts(head_start)?;
    let claim = |name| Named::new(&context.state_dir()?, name).claim();
    let claim = name.map(claim).transpose()?;
    let (mut run, sandbox) = Run::prepare(flags, context, launcher, console.has_terminal())?;
    run.host.approvals.ask_on_terminal();
    let (assembly, summary) = (&run.assembly, &mut run.summary);
    egressd_runtime::mcp::tell_what_is_unseen(&assembly.policy);
    let id = (run.log.run().to_string(), run.host.locations.policy_file());
    let server = name.map(|name| Server::prepare(name, id, &flags.command, assembly, &sandbox));
    let server = server.transpose()?;
    let command = assembly.command(&sandbox, flags.command.clone());
    let mut attached = console.start(sandbox, &command, |stream| output::filter(assembly, stream));
    match &mut attached {
        Ok(attached) => {
            if let Some((server, claim)) = server.as_ref().zip(claim.as_ref()) {
                server.serve(claim);
            }
            assembly.settle(attached.wait(), attached.running(), summary);
            server.inspect(|server| server.close());
            if let Err(cause) = attached.drain() {
                summary.fail(format_args!("cannot write the command's output: {cause}"));
            }
        }
        Err(error) => summary.not_run(error),
    }
    run.finish(flags, attached.ok())
}

/// A process's only sandbox, with its own audit log and proxy.
pub(crate) struct Run {
    pub(crate) assembly: Assembly,
    pub(crate) summary: Summary,
    pub(crate) host: Host,
    runtime: Runtime,
    log: Log,
    socket: Socket,
    learning: Option<Learning>,
    summary_file: Option<SummaryFile>,
    page: Option<Arc<Page>>,
}

impl Run {
    /// The launcher, the audit log and this thread each prepare their part at the same time.
    /// It may replace this process with itself under systemd, so call it before reading any input.
    pub(crate) fn prepare(
        flags: &Flags,
        context: &Context,
        launcher: Option<Launcher>,
        has_terminal: bool,
    ) -> Result<(Self, Sandbox)> {
        let context = &context.in_repo(flags.repo.clone());
        let is_native = flags.container.image.is_none();
        let launcher = is_native
            .then(|| launcher.map_or_else(Launcher::spawn, Ok))
            .transpose()?;
        let policy = Arc::new(flags.load_policy(context)?);
        let learning = flags.learning(context)?;
        let options = flags.options(&policy, context)?;
        let hold = || limits::hold(policy.limits(), &options.workspace, context);
        let cgroups = is_native.then(hold).transpose()?.unwrap_or_default();
        let options = Options {
            has_terminal,
            published: publish::bind(&flags.publish)?,
            ..options
        };
        let ui = (flags.ui.map(|port| ui::Ui::bind(port, &options.host_ports))).transpose()?;
        let summary_file = flags
            .summary
            .as_deref()
            .map(|path| SummaryFile::create(path, &options.workspace))
            .transpose()?;
        let mut recording = egressd_runtime::recording::options(&policy);
        recording.keeps_own_events = true;
        let opening = Log::begin(&context.state_dir()?, recording)?;

        let workspace = options.workspace.clone();
        let draft = Draft::begin(launcher, policy.clone(), options, cgroups, context)?;
        let secrets = Secrets::fetch(&policy, &context.environment, &workspace)?;
        let (host, runtime) = Host::start(opening.recorder().clone(), &policy, context)?;
        // Started now, while this thread would only wait for the launcher.
        let what = Arc::new(OnceLock::new());
        let socket = host
            .approvals
            .listen(&context.state_dir()?, opening.run().to_string(), {
                let what = what.clone();
                move || what.get().cloned().unwrap_or_default()
            })?;
        let (mut assembly, sandbox) = draft.finish(&host, &secrets, Label::default())?;
        if let Some(opener) = assembly.take_port_opener() {
            host.approvals.open_ports_with(opener);
        }
        sandbox.layers().warnings().for_each(notice);
        let log = opening.finish()?;
        let page = ui
            .map(|ui| ui.serve(&host, assembly.engine.clone()))
            .transpose()?;
        let line = assembly.journal.command_line(&flags.command);
        let _ = what.set(format!(
            "{line} in {}",
            assembly.layout.workspace().display()
        ));
        let run = Self {
            socket,
            assembly,
            summary: Summary::new(log.run().to_string(), &flags.fail_on),
            host,
            runtime,
            log,
            learning,
            summary_file,
            page,
        };
        Ok((run, sandbox))
    }

    /// Closes the log, tells the user what was refused, and gives the exit status. `started`
    /// holds the command, if it ran: its launcher ends meanwhile, and is waited for last.
    pub(crate) fn finish(mut self, flags: &Flags, started: Option<impl Sized>) -> Result<u8> {
        let (assembly, summary) = (&mut self.assembly, &mut self.summary);
        self.host.approvals.queue.close();
        TtyGuard::recall();
        drop(self.socket);
        assembly.close(summary);
        self.runtime.shutdown_background();
        if let Some(program) = flags.command.first() {
            summary.explain_failure(program.as_ref(), assembly);
        }
        summary.explain_inherited_proxy(&assembly.policy, &assembly.layout);
        assembly.journal.end(summary.exit());
        let run = self.log.run();
        if let Err(cause) = self.log.close() {
            summary.fail(format_args!(
                "the audit log is incomplete: {:#}",
                anyhow::Error::from(cause)
            ));
        }
        if let lost @ 1.. = self.host.recorder.stats().lost {
            notice(format_args!(
                "the audit log could not be written; events lost: {lost}"
            ));
        }
        let learned = (self.learning)
            .filter(|_| started.is_some())
            .map(|learning| learning.finish(run));
        if let Some(Err(cause)) = &learned {
            summary.fail(format_args!("{cause:#}"));
        }
        summary.is_brief = flags.as_shell;
        summary.tell(&assembly.engine);
        learned.into_iter().flatten().for_each(notice);
        if let Some(file) = self.summary_file {
            file.write(summary, &assembly.engine)?;
        }
        if let Some(page) = self.page {
            notice(format_args!(
                "to see this run's page again: {}",
                page.reopening()
            ));
            page.end();
        }
        Ok(summary.exit())
    }
}
