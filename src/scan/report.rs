//! What a scan prints. Findings come in the order of the inputs, however many threads find them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use egressd_dlp::{Decoding, Finding};
use egressd_runtime::units::counted;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::{Condvar, Mutex};
use serde::Serialize;

use crate::{EXIT_BAD_INPUT, EXIT_NEGATIVE, terminal};

/// A finding as JSON. It never holds the secret.
#[derive(Serialize)]
pub(crate) struct Description<'a> {
    rule: &'a str,
    fingerprint: String,
    offset: u64,
    length: u64,
    decodings: Vec<&'static str>,
}

impl<'a> Description<'a> {
    pub(crate) fn of(finding: &'a Finding) -> Self {
        Self {
            rule: finding.rule().id(),
            fingerprint: finding.fingerprint().to_string(),
            offset: finding.range().start,
            length: finding.range().end - finding.range().start,
            decodings: finding.decodings().map(Decoding::name).collect(),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Located<'a> {
    pub(super) path: Cow<'a, str>,
    pub(super) line: usize,
    /// In bytes, from 1.
    pub(super) column: usize,
    #[serde(flatten)]
    pub(super) finding: Description<'a>,
}

impl fmt::Display for Located<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            path,
            line,
            column,
            finding,
        } = self;
        write!(f, "{path}:{line}:{column}: {}", finding.rule)?;
        if !finding.decodings.is_empty() {
            write!(f, " ({})", finding.decodings.join(", "))?;
        }
        write!(f, " {}", finding.fingerprint)
    }
}

pub(super) struct Report {
    json: bool,
    state: Mutex<State>,
    turn_passed: Condvar,
    /// Drawn on standard error, when that is a terminal.
    progress: ProgressBar,
}

#[derive(Default)]
struct State {
    files: usize,
    bytes: u64,
    findings: u64,
    unreadable: usize,
    first_fingerprint: Option<String>,
    /// The first input that is not finished. Only it may print.
    turn: usize,
    finished_early: BTreeSet<usize>,
    write_error: Option<io::Error>,
}

impl Report {
    pub(super) fn new(json: bool) -> Self {
        let style = ProgressStyle::with_template("[{bar:24}] {pos}/{len} files, {msg} MB");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            json,
            state: Mutex::default(),
            turn_passed: Condvar::new(),
            progress: ProgressBar::no_length().with_style(style),
        }
    }

    pub(super) fn expect(&self, files: usize) {
        self.state.lock().files = files;
        self.progress.set_length(files as u64);
    }

    pub(super) fn is_open(&self) -> bool {
        self.state.lock().write_error.is_none()
    }

    pub(super) fn read(&self, bytes: usize) {
        let state = &mut *self.state.lock();
        state.bytes += bytes as u64;
        self.progress
            .set_message((state.bytes / 1_000_000).to_string());
    }

    /// Waits until the inputs before `number` are finished, so that findings need no buffer.
    pub(super) fn found(&self, number: usize, found: &Located<'_>) {
        let mut state = self.state.lock();
        self.turn_passed
            .wait_while(&mut state, |state| state.turn < number);
        state.findings += 1;
        state
            .first_fingerprint
            .get_or_insert_with(|| found.finding.fingerprint.clone());
        let written = self.progress.suspend(|| match self.json {
            true => terminal::print_json(found),
            false => terminal::print_line(found),
        });
        state.write_error = state.write_error.take().or(written.err());
    }

    pub(super) fn unreadable(&self, path: &Path, error: &io::Error) {
        self.state.lock().unreadable += 1;
        let path = path.to_string_lossy();
        let path = terminal::inert(&path);
        (self.progress).suspend(|| terminal::notice(format_args!("cannot read {path}: {error}")));
    }

    pub(super) fn finished(&self, number: usize) {
        let state = &mut *self.state.lock();
        state.finished_early.insert(number);
        while state.finished_early.remove(&state.turn) {
            state.turn += 1;
        }
        self.progress.inc(1);
        self.turn_passed.notify_all();
    }

    pub(super) fn conclude(&self) -> Result<ExitCode> {
        let mut state = self.state.lock();
        self.progress.finish_and_clear();
        if let Some(error) = state.write_error.take() {
            return Err(error).context("cannot write to standard output");
        }
        let (findings, files) = (
            counted(state.findings, "finding"),
            counted(state.files as u64, "file"),
        );
        let gap = match state.unreadable {
            0 => String::new(),
            count => format!("; {} could not be read", counted(count as u64, "path")),
        };
        terminal::notice(format_args!(
            "{findings} in {files} ({:.1} MB){gap}",
            state.bytes as f64 / 1e6
        ));
        if let Some(fingerprint) = &state.first_fingerprint {
            terminal::notice(format_args!(
                "to let a test key pass, add its fingerprint to the policy: dlp: {{exempt: [{{fingerprint: \"{fingerprint}\"}}]}}"
            ));
        }
        Ok(ExitCode::from(match (state.unreadable, state.findings) {
            (1.., _) => EXIT_BAD_INPUT,
            (0, 1..) => EXIT_NEGATIVE,
            (0, 0) => 0,
        }))
    }
}
