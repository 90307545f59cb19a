//! `egressd admin`: the ways into a gateway's admin side.

use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use crate::context::Context;
use crate::terminal::{notice, print_json, print_line};
use egressd_runtime::admin::token::{FILE, VARIABLE};
use egressd_runtime::admin::{DEFAULT_ADDRESS, Token, parse_tcp_address};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print the admin token of `serve`, and make it if there is none yet
    Token,
    /// Print a link that opens the live page of `serve`, logged in
    Url {
        /// Where the admin side listens
        #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = parse_tcp_address)]
        admin: SocketAddr,
    },
}

pub(crate) fn main(command: &Command, context: &Context) -> Result<ExitCode> {
    let token = token_of_gateway(&context.state_dir()?)?;
    let (name, value) = match command {
        Command::Token => ("token", token.reveal().to_owned()),
        Command::Url { admin } => ("url", token.link(*admin)),
    };
    if context.json {
        print_json(&json!({ name: value }))?;
    } else {
        print_line(value)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Says so if the token may not be that of the gateway that the user means.
fn token_of_gateway(state: &Path) -> Result<Token> {
    let (given, path) = (std::env::var_os(VARIABLE), state.join(FILE));
    let (was_there, token) = (path.exists(), Token::of_gateway(given.as_deref(), state)?);
    let file = path.display();
    if given.is_some() {
        return Ok(token);
    } else if !was_there {
        notice(format_args!(
            "made a new token in {file}, for a gateway that starts with this state folder. \
             For a running gateway's, pass its --state, or see its {VARIABLE}"
        ));
    } else if egressd_runtime::approvals::client::running_gateways(state)?.is_empty() {
        notice(format_args!(
            "no gateway is running with this state folder; this is the token in {file}"
        ));
    }
    Ok(token)
}
