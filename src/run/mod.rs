//! `egressd run`: a command in a sandbox whose only way out is the proxy in this process.

mod access;
mod authority;
mod dotenv;
mod dry_run;
mod environment;
mod files;
mod flags;
mod java_store;
mod limits;
mod network;
mod output;
mod publish;
mod record;
mod secrets;
mod summary;
mod tally;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use egressd_audit::Log;
use egressd_sandbox_launch::files::Layout;
use egressd_sandbox_launch::{Command, Console, Launcher, Plan};

use crate::context::Context;
use crate::credentials::{Fetcher, Placeholders};
use crate::proxying;
use crate::terminal::notice;
pub(crate) use access::access;
use authority::RunAuthority;
pub(crate) use flags::Flags;
use network::Network;
use record::Journal;
use summary::{Summary, SummaryFile};

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    if flags.dry_run {
        return dry_run::print(flags, context).map(|()| ExitCode::SUCCESS);
    }
    run(flags, context).map(ExitCode::from)
}

/// The launcher, the audit log and this thread each prepare their part at the same time, and the
/// command starts when all three are ready.
fn run(flags: &Flags, context: &Context) -> Result<u8> {
    let console = Console::new()?;
    let launcher = Launcher::spawn()?;
    let policy = Arc::new(flags.load_policy(context)?);
    let learning = flags.learning(context)?;
    let workspace = flags.workspace()?;
    let cgroups = limits::hold(policy.limits(), &workspace, context)?;
    let published = publish::bind(&flags.publish)?;
    let summary_file = flags
        .summary
        .as_deref()
        .map(|path| SummaryFile::create(path, &workspace))
        .transpose()?;
    let opening = Log::begin(&context.state_dir()?, crate::recording::options(&policy))?;

    let layout = Layout::resolve(&workspace, &files::rules(&policy, flags, context)?)?;
    let mut plan = Plan::default();
    plan.mounts = layout.mounts().clone();
    plan.host_ports = flags.host_ports();
    plan.terminal = console.has_terminal();
    let authority = (!policy.network().inspects_nothing())
        .then(|| RunAuthority::install(&mut plan.mounts))
        .transpose()?;
    let preparing = launcher.prepare(&plan)?;

    let rules = crate::engine::from_policy(&policy)?;
    let credentials = Fetcher::new(Placeholders::LikeTheValue).fetch(policy.credentials())?;
    let environment = environment::build(policy.env(), &layout, &rules, |environment| {
        authority
            .iter()
            .for_each(|authority| authority.announce(environment));
        credentials
            .iter()
            .for_each(|(held, _)| environment.set(held.name(), held.placeholder()));
    });
    let for_traffic = secrets::add_known_values(&rules, &environment, &workspace);
    let engine = secrets::for_output(&for_traffic, &credentials);
    let journal = Journal::new(opening.recorder().clone(), engine.clone());
    let mut setup = proxying::setup(
        policy.clone(),
        for_traffic,
        Some(workspace.clone()),
        context,
    )?
    .credentials(credentials.into_iter().map(|(held, _)| held).collect())
    .observe(journal.observer());
    if let Some(RunAuthority { authority, .. }) = authority {
        setup = setup.authority(authority).inspect_by_default();
    }
    let mut network = Network::new(opening.recorder().clone(), setup, context.state_dir()?)?;

    let (mut sandbox, doors) = preparing.ready()?;
    sandbox.limit(&cgroups)?;
    sandbox.layers().warnings().for_each(notice);
    network
        .serve(doors, published)
        .context("cannot serve the sandbox's network")?;
    let log = opening.finish()?;
    journal.start(&flags.command, policy.hash(), sandbox.layers(), &workspace);

    let mut command = Command::new(
        flags.command.clone(),
        environment.to_vec(),
        layout.start_directory(),
    );
    command.timeout = policy.limits().timeout;
    let action = policy.dlp().output;
    let mut attached = console.start(sandbox, &command, |stream| {
        output::filter(action, stream, &engine, &journal)
    });

    let mut summary = Summary::new(log.run().to_string());
    match &mut attached {
        Ok(attached) => {
            summary.ended(attached.wait(), cgroups.hits());
            let aftermath = layout.settle(attached.running());
            journal.aftermath(&aftermath);
            summary.left(aftermath);
            if let Err(cause) = attached.drain() {
                summary.fail(format_args!("cannot write the command's output: {cause}"));
            }
        }
        Err(error) => summary.not_run(error),
    }
    network.close();
    summary.judge(journal.tally(), &flags.fail_on);
    if let Some(program) = flags.command.first() {
        summary.explain_failure(program.as_ref(), &layout);
    }
    journal.end(summary.exit());
    let (run, recorder) = (log.run(), log.recorder().clone());
    if let Err(cause) = log.close() {
        summary.fail(format_args!(
            "the audit log is incomplete: {:#}",
            anyhow::Error::from(cause)
        ));
    }
    if let lost @ 1.. = recorder.stats().lost {
        notice(format_args!(
            "the audit log could not be written; events lost: {lost}"
        ));
    }
    let learned = learning
        .filter(|_| attached.is_ok())
        .map(|learning| learning.finish(run));
    if let Some(Err(cause)) = &learned {
        summary.fail(format_args!("{cause:#}"));
    }
    summary.tell(&engine);
    learned.into_iter().flatten().for_each(notice);
    if let Some(file) = summary_file {
        file.write(&summary, &engine)?;
    }
    Ok(summary.exit())
}
