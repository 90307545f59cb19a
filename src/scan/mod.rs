//! `egressd scan`: finds secrets in files, folders and standard input.

mod inputs;
mod report;

use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::Result;
use clap::Args;
use egressd_dlp::{Engine, Piece, Scanner};

use crate::context::Context;
use egressd_runtime::engine;
use egressd_runtime::locations::Additions;
use inputs::Input;
pub(crate) use report::Description;
use report::{Located, Report};

const READ_SIZE: usize = 64 * 1024;

#[derive(Args)]
#[command(
    after_help = "Exits with 1 if there are findings, and with 2 if something could not be read."
)]
pub(crate) struct Flags {
    /// Files and folders; `-` is standard input [default: standard input if it is a pipe or a
    /// file, else the current folder]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// How many files to scan at once [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

pub(crate) fn main(flags: Flags, context: &Context) -> Result<ExitCode> {
    let engine = engine::from_policy(&context.load_policy(&Additions::default())?)?;
    let report = Report::new(context.json);
    let inputs = inputs::list(flags.paths, |path, error| report.unreadable(path, error));
    report.expect(inputs.len());
    let threads = flags
        .threads
        .or(thread::available_parallelism().ok())
        .map_or(1, usize::from);
    let next = AtomicUsize::new(0);
    let work = || scan_in_turn(&engine, &inputs, &next, &report);
    thread::scope(|scope| {
        // If the system refuses a thread, the others do its share.
        for _ in 1..threads.min(inputs.len()) {
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    report.conclude()
}

/// Takes inputs until none is left, or nobody reads the report any more.
fn scan_in_turn(engine: &Engine, inputs: &[Input], next: &AtomicUsize, report: &Report) {
    let (mut scanner, mut chunk) = (engine.scanner(), vec![0; READ_SIZE]);
    while report.is_open() {
        let number = next.fetch_add(1, Ordering::Relaxed);
        let Some(input) = inputs.get(number) else {
            break;
        };
        if let Err(error) = scan_one(&mut scanner, &mut chunk, input, number, report) {
            report.unreadable(input.path(), &error);
        }
        report.finished(number);
    }
}

fn scan_one(
    scanner: &mut Scanner,
    chunk: &mut [u8],
    input: &Input,
    number: usize,
    report: &Report,
) -> io::Result<()> {
    let mut file = input.open()?;
    let (mut line, mut column) = (1, 1);
    let mut note = |piece: Piece<'_>| {
        let (Piece::Clean(bytes) | Piece::Secret(_, bytes)) = piece;
        if let Piece::Secret(finding, _) = piece {
            let path = input.path().to_string_lossy();
            report.found(
                number,
                &Located {
                    path,
                    line,
                    column,
                    finding: Description::of(finding),
                },
            );
        }
        line += memchr::memchr_iter(b'\n', bytes).count();
        column = memchr::memrchr(b'\n', bytes)
            .map_or(column + bytes.len(), |newline| bytes.len() - newline);
    };
    let outcome = loop {
        match file.read(chunk) {
            Ok(read) if read == 0 || !report.is_open() => break Ok(()),
            Ok(read) => {
                scanner.push(&chunk[..read], &mut note);
                report.read(read);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => break Err(error),
        }
    };
    scanner.finish(&mut note);
    outcome
}
