//! `egressd ui`: the page on stored history, with no run or gateway behind it.

use std::io::IsTerminal;
use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use egressd_audit::Reader;
use egressd_fleet::archive::Archive;
use egressd_runtime::admin::token::VARIABLE;
use egressd_runtime::admin::{self, Address, Listener, Page, Token, parse_tcp_address};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::context::Context;
use crate::stores::PostgresFlags;
use crate::terminal::{notice, print_json, print_line};

#[derive(Args)]
#[command(after_help = "Prints a link that logs in, and serves the page until it is interrupted.")]
pub(crate) struct Flags {
    /// Open on this run: the start of its id, or `last`
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Where to listen [default: a free port on 127.0.0.1]
    #[arg(long, value_name = "ADDR", default_value = "0", hide_default_value = true, value_parser = parse_tcp_address)]
    listen: SocketAddr,
    #[command(flatten)]
    archive: PostgresFlags,
}

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let (state, archive) = (context.state_dir()?, flags.archive.endpoint()?);
    let run = match (
        archive.as_ref().map(Archive::open).transpose()?,
        flags.run.as_deref(),
    ) {
        (Some(archive), Some("last")) => archive.last_run()?,
        (Some(archive), Some(prefix)) => Some(archive.find_run(prefix)?),
        (None, Some("last")) => Reader::open(&state)?.last_run()?,
        (None, Some(prefix)) => Some(Reader::open(&state)?.find_run(prefix)?),
        (Some(_), None) => None,
        (None, None) => {
            // The usual folder may be yet to be made, but one that was named is more likely mistyped.
            ensure!(
                context.state.is_none() || state.is_dir(),
                "there is no state folder {}",
                state.display()
            );
            None
        }
    };
    let token = match std::env::var_os(VARIABLE) {
        Some(given) => Token::of_gateway(Some(&given), &state)?,
        None => Token::fresh()?,
    };
    let listener = TcpListener::bind(flags.listen)
        .with_context(|| format!("cannot listen on {}", flags.listen))?;
    let link = token.link(listener.local_addr()?);
    let page = Page::stored(context, archive, run.map(|run| run.to_string()))?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        admin::start(Listener::Tcp(listener), token, None, page.routes())?;
        match context.json {
            true => print_json(&json!({"url": link}))?,
            false => print_line(link)?,
        }
        notice("open that link in a browser; Ctrl-C ends the page");
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        // An undo that is under way is finished as the runtime is dropped.
        Ok(ExitCode::SUCCESS)
    })
}

/// Only a terminal gets the link that logs in. Anywhere else, a gateway's messages are a log.
pub(crate) fn tell_of_gateways_page(admin: &Address, context: &Context) {
    let Address::Tcp(address) = admin else { return };
    let token = || Token::of_gateway(std::env::var_os(VARIABLE).as_deref(), &context.state_dir()?);
    match std::io::stderr().is_terminal().then(token) {
        Some(Ok(token)) => notice(format_args!("the page is at {}", token.link(*address))),
        _ => notice(format_args!(
            "the page is at http://{address}/; `egressd admin url` prints a link that logs in"
        )),
    }
}
