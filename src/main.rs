//! The `egressd` command: one module for each verb.

mod admin;
mod approve;
mod audit;
mod ca;
mod changes;
mod cli;
mod client;
mod context;
mod doctor;
mod env;
mod exempt;
mod manual;
mod mcp;
mod named;
mod policy;
mod redact;
mod run;
mod sandbox_flags;
mod scan;
mod serve;
mod shell;
mod stores;
mod terminal;
mod trash;
mod ui;

use std::process::ExitCode;

use clap::Parser;

use cli::{Cli, Verb};
use egressd_runtime::sandbox::summary::EXIT_RUN_FAILED;

/// The exit status for a refusal, a finding or a tampered log.
const EXIT_NEGATIVE: u8 = 1;
/// The exit status for bad usage or input.
const EXIT_BAD_INPUT: u8 = 2;

fn main() -> ExitCode {
    egressd_sandbox_launch::become_launcher_if_asked();
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    egressd_sandbox_launch::use_built_in_lookups();
    egressd_runtime::print_notices_with(terminal::print_error_lines);
    let words: Vec<_> = std::env::args_os().collect();
    let words = match shell::as_run(&words) {
        Ok(run) => run.unwrap_or(words),
        Err(error) => {
            terminal::report_error(&error);
            return ExitCode::from(EXIT_RUN_FAILED);
        }
    };
    let failure = if cli::runs_a_command(&words) {
        EXIT_RUN_FAILED
    } else {
        EXIT_BAD_INPUT
    };
    let head_start = cli::starts_a_launcher(&words)
        .then(run::HeadStart::take)
        .flatten();
    let Cli { global, verb } = match Cli::try_parse_from(words) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { failure } else { 0 });
        }
    };
    let context = context::Context::from(global);
    let outcome = match verb {
        Verb::Run(flags) => run::main(flags, &context, head_start),
        Verb::Named(command) => named::main(command, &context),
        Verb::Serve(flags) => serve::main(&flags, &context),
        Verb::Mcp(flags) => mcp::main(&flags, &context, head_start),
        Verb::Redact(flags) => redact::main(flags, &context),
        Verb::Scan(flags) => scan::main(flags, &context),
        Verb::Baseline(flags) => scan::baseline::main(&flags, &context),
        Verb::Exempt(flags) => exempt::main(&flags, &context),
        Verb::Doctor(flags) => doctor::main(flags, &context),
        Verb::Manual(command) => manual::main(&command),
        Verb::Ca(flags) => ca::main(&flags, &context),
        Verb::Env(flags) => env::main(&flags, &context),
        Verb::Ui(flags) => ui::main(&flags, &context),
        Verb::Admin(command) => admin::main(&command, &context),
        Verb::Approve(command) => approve::main(command, &context),
        Verb::Client(command) => client::main(command, &context),
        Verb::Audit(command) => audit::main(command, &context),
        Verb::Trash(command) => trash::main(&command, &context),
        Verb::Diff(flags) => changes::diff::main(&flags, &context),
        Verb::Undo(flags) => changes::undo::main(&flags, &context),
        Verb::Accept(flags) => changes::accept::main(&flags, &context),
        Verb::Policy(command) => policy::main(command, &context),
    };
    outcome.unwrap_or_else(|error| {
        terminal::report_error(&error);
        ExitCode::from(failure)
    })
}

fn exit_code(is_positive: bool) -> ExitCode {
    ExitCode::from(if is_positive { 0 } else { EXIT_NEGATIVE })
}
