//! `egressd mcp`: an MCP server in the sandbox, with the guard between it and its client.

use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use egressd_mcp::{Conversation, Guard, Server};
use egressd_sandbox_launch::Stream;

use crate::context::Context;
use crate::run::{self, HeadStart, Run};
use egressd_runtime::mcp::relay::Relay;
use egressd_runtime::mcp::{FileRules, PinFolder, name, secrets};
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
        return run::main(&flags.run, context, head_start);
    }
    let (console, launcher) = HeadStart::into_parts(head_start)?;
    let (mut run, sandbox) = Run::prepare(&flags.run, context, launcher, false)?;
    let conversation = converse(flags, &run, context)?;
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
            let relay = Relay::start(
                conversation,
                journal,
                server,
                to_server,
                from_server,
                strays,
            )?;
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

fn converse(flags: &Flags, run: &Run, context: &Context) -> Result<Conversation> {
    let (assembly, argv) = (&run.assembly, &flags.run.command);
    // A guessed name might slip past the very rule that was written for this server.
    ensure!(
        flags.name.is_some() || assembly.policy.mcp().servers().next().is_none(),
        "the policy has rules for certain MCP servers; say which this is, with --name"
    );
    let (name, key) = match &flags.name {
        Some(name) => (name.clone(), format!("named {}", name.to_lowercase())),
        None => {
            let name = name::guess(argv);
            let key = format!("in {} {name}", assembly.layout.workspace().display());
            (assembly.journal.redacted(&name), key)
        }
    };
    let state = context.state_dir()?;
    let screen = secrets::screen(assembly, run.host.recorder.clone(), &name, state.clone());
    let server = Server {
        name,
        key,
        files: Some(Arc::new(FileRules::new(&assembly.layout).for_server(argv))),
        is_local: true,
    };
    let (policy, pins) = (assembly.policy.clone(), Arc::new(PinFolder::new(&state)));
    let guard = Guard::new(policy, server, pins, Box::new(assembly.journal.clone()));
    Ok(Conversation::new(guard, screen))
}
