//! `egressd mcp`: an MCP server in the sandbox, with the guard between it and its client.

use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use egressd_sandbox_launch::Stream;

use crate::context::Context;
use crate::run::{self, HeadStart, Run};
use crate::terminal::notice;
use egressd_runtime::mcp::relay::{Ends, Relay};
use egressd_runtime::mcp::{inner, name};
use egressd_runtime::sandbox::output;

#[derive(Args)]
#[group(id = "guard")]
pub(crate) struct Flags {
    /// What the policy's rules, the audit log and the pins call this server [default: its
    /// program, script or package]
    #[arg(long, value_name = "NAME", value_parser = name::parse)]
    name: Option<String>,
    #[command(flatten)]
    run: run::Flags,
}

pub(crate) fn main(
    flags: &Flags,
    context: &Context,
    head_start: Option<HeadStart>,
) -> Result<ExitCode> {
    if flags.run.dry_run {
        return run::print_dry_run(&flags.run, context).map(|()| ExitCode::SUCCESS);
    }
    if egressd_sandbox_launch::is_in_a_sandbox() {
        return run_inside(flags, context).map(ExitCode::from);
    }
    let (console, launcher) = HeadStart::into_parts(head_start)?;
    let (mut run, sandbox) = Run::prepare(&flags.run, context, launcher, false)?;
    let conversation =
        (run.assembly.mcp).converse(flags.name.as_deref(), &flags.run.command, None)?;
    let (assembly, summary) = (&run.assembly, &mut run.summary);
    let ((input, to_server), (from_server, output)) = (std::io::pipe()?, std::io::pipe()?);
    let command = assembly.command(&sandbox, flags.run.command.clone());
    let errors = output::filter(assembly, Stream::Error);
    let mut attached =
        console.start_apart(sandbox, &command, [input.as_fd(), output.as_fd()], errors);
    drop((input, output));
    match &mut attached {
        Ok(attached) => {
            let (journal, server) = (assembly.journal.clone(), attached.handle());
            let strays = output::filter(assembly, Stream::Error);
            let client = Ends {
                from: std::io::stdin().as_fd().try_clone_to_owned()?,
                to: std::io::stdout().as_fd().try_clone_to_owned()?,
            };
            let (from, to) = (from_server.into(), to_server.into());
            let sides = [client, Ends { from, to }];
            let relay = Relay::start(conversation, journal, sides, server, Some(strays))?;
            let outcome = attached.wait();
            relay.finish();
            assembly.settle(outcome, attached.running(), summary);
            if let Err(cause) = attached.drain() {
                summary.fail(format_args!("cannot write the server's log: {cause}"));
            }
        }
        Err(error) => summary.not_run(error),
    }
    run.finish(&flags.run, attached.ok()).map(ExitCode::from)
}

/// The state folder and the kernel's supervision belong to the sandbox that this already is in.
fn run_inside(flags: &Flags, context: &Context) -> Result<u8> {
    // Its rules can only restrict, so the file need not be a trusted one.
    let policy = flags
        .run
        .load_policy(&context.preferring(context.policy_file()))?;
    notice(
        "this is inside a sandbox already, which the server shares: that sandbox's rules hold, and \
         of this command's flags and policy only --name and the `mcp` section",
    );
    inner::run(flags.name.as_deref(), &flags.run.command, &policy)
}
