//! `egressd admin`: the ways into a gateway's admin side.

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::{DEFAULT_ADDRESS, Token, parse_tcp_address};
use crate::context::Context;
use crate::terminal::{print_json, print_line};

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
    let token = Token::of_gateway_for_user(&context.state_dir()?)?;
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
