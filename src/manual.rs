//! Man pages and shell completions, made from the command line itself.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;

use crate::cli::Cli;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a shell's completions
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Write the man pages, one for each command, into a folder
    Man {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

pub(crate) fn main(command: &Command) -> Result<ExitCode> {
    match command {
        Command::Completions { shell } => {
            // The generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "egressd", &mut script);
            std::io::stdout().write_all(&script)?;
        }
        Command::Man { folder } => std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
            .with_context(|| format!("cannot write into {}", folder.display()))?,
    }
    Ok(ExitCode::SUCCESS)
}
