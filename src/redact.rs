//! `egressd redact`: standard input to standard output, with secrets masked.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Args;
use egressd_dlp::Mask;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::context::Context;
use crate::scan::Description;
use crate::terminal;
use egressd_runtime::engine;
use egressd_runtime::locations::Additions;

const READ_SIZE: usize = 64 * 1024;
/// How long input may pause before a terminal is shown what is held back.
const IDLE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

#[derive(Args)]
#[command(after_help = "With --json, each finding is also described on standard error.")]
pub(crate) struct Flags {
    /// Write one `*` for each byte of a secret, instead of [REDACTED:rule-id]
    #[arg(long)]
    same_length: bool,
}

pub(crate) fn main(flags: Flags, context: &Context) -> Result<ExitCode> {
    let engine = engine::from_policy(&context.load_policy(&Additions::default())?)?;
    let mut redactor = engine.redactor(if flags.same_length {
        Mask::EqualLength
    } else {
        Mask::Label
    });
    // Unbuffered: the standard handles would hide waiting input, and hold back an unfinished line.
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // Only a person needs an unfinished word at once; a file gets the same bytes however they came.
    let is_watched = output.is_terminal();
    if !is_watched {
        redactor = redactor.keeping_length_in_binary();
    }
    let (mut chunk, mut masked) = (vec![0; READ_SIZE], Vec::new());
    loop {
        let may_show = is_watched && redactor.is_holding() && !redactor.holds_possible_password();
        let (findings, ended) = if may_show && is_idle(&input) {
            (redactor.release(&mut masked), false)
        } else {
            match input.read(&mut chunk) {
                Ok(0) => (redactor.finish(&mut masked), true),
                Ok(read) => (redactor.push(&chunk[..read], &mut masked), false),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error).context("cannot read standard input"),
            }
        };
        output
            .write_all(&masked)
            .context("cannot write to standard output")?;
        masked.clear();
        for finding in findings.iter().filter(|_| context.json) {
            terminal::notice_lines(&serde_json::to_string(&Description::of(finding))?);
        }
        if ended {
            return Ok(ExitCode::SUCCESS);
        }
    }
}

fn is_idle(input: &File) -> bool {
    poll(&mut [PollFd::new(input, PollFlags::IN)], Some(&IDLE)) == Ok(0)
}
