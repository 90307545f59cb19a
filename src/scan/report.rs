//! What a scan prints. Findings come in the order of the inputs, however many threads find them.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use egressd_dlp::{Decoding, Finding, Fingerprint};
use egressd_runtime::units::counted;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::{Condvar, Mutex};
use serde::Serialize;

use super::content::{Event, Found};
use super::inputs::Input;
use super::sarif;
use crate::{EXIT_BAD_INPUT, EXIT_NEGATIVE, terminal};

/// As many digits as people read of a commit's id.
const SHORT_ID: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Text,
    Json,
    Sarif,
}

/// A finding as JSON. It never holds the secret.
#[derive(Serialize)]
pub(crate) struct Description<'a> {
    pub(super) rule: &'a str,
    pub(super) fingerprint: String,
    pub(super) offset: u64,
    pub(super) length: u64,
    decodings: Vec<&'static str>,
    confidence: &'static str,
}

impl<'a> Description<'a> {
    pub(crate) fn of(finding: &'a Finding) -> Self {
        Self {
            rule: finding.rule().id(),
            fingerprint: finding.fingerprint().to_string(),
            offset: finding.range().start,
            length: finding.range().end - finding.range().start,
            decodings: finding.decodings().map(Decoding::name).collect(),
            confidence: finding.confidence().name(),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Located<'a> {
    pub(super) path: Cow<'a, str>,
    pub(super) line: usize,
    /// In bytes, from 1.
    pub(super) column: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) inside: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) commit: Option<&'a str>,
    #[serde(flatten)]
    pub(super) finding: Description<'a>,
}

impl fmt::Display for Located<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            path,
            line,
            column,
            inside,
            commit,
            finding,
        } = self;
        if let Some(commit) = commit {
            write!(f, "{commit:.SHORT_ID$}:")?;
        }
        write!(f, "{path}:{line}:{column}: {}", finding.rule)?;
        if !finding.decodings.is_empty() {
            write!(f, " ({})", finding.decodings.join(", "))?;
        }
        match inside {
            Some("") => write!(f, " (packed)")?,
            Some(names) => write!(f, " (in {names})")?,
            None => {}
        }
        write!(f, " {}", finding.fingerprint)
    }
}

pub(super) struct Report {
    format: Format,
    /// These are counted, and not shown.
    baseline: HashSet<Fingerprint>,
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
    baselined: u64,
    /// Archives that were not opened, and history that is missing.
    gaps: u64,
    /// Each secret once, with where it was first found.
    secrets: Vec<(Fingerprint, String)>,
    seen: HashSet<Fingerprint>,
    sarif: sarif::Log,
    /// The first input that is not finished. Only it may print.
    turn: usize,
    finished_early: BTreeSet<usize>,
    write_error: Option<io::Error>,
}

impl Report {
    pub(super) fn new(format: Format, baseline: HashSet<Fingerprint>) -> Self {
        let style = ProgressStyle::with_template("[{bar:24}] {pos}/{len} files, {msg} MB");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            format,
            baseline,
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

    /// Takes what the input of this `number` gave. False once nobody reads the report any more.
    pub(super) fn take(&self, number: usize, input: &Input, event: Event) -> bool {
        match event {
            Event::Read(bytes) => self.read(bytes),
            Event::Found(found) if self.baseline.contains(&found.finding.fingerprint()) => {
                self.state.lock().baselined += 1;
            }
            Event::Found(found) => self.found(number, input, &found),
            Event::Unopened(what) => {
                let text = format!("cannot unpack all of {}: {what}", input.path().display());
                (self.progress).suspend(|| terminal::notice(terminal::inert(&text)));
                self.note_gap(text);
            }
        }
        self.is_open()
    }

    pub(super) fn note_gap(&self, text: String) {
        let state = &mut *self.state.lock();
        state.gaps += 1;
        state.sarif.notify("warning", &text);
    }

    fn read(&self, bytes: usize) {
        let state = &mut *self.state.lock();
        state.bytes += bytes as u64;
        self.progress
            .set_message((state.bytes / 1_000_000).to_string());
    }

    /// Waits until the inputs before `number` are finished, so that findings need no buffer.
    fn found(&self, number: usize, input: &Input, found: &Found) {
        let located = Located {
            path: input.path().to_string_lossy(),
            line: found.position.line,
            column: found.position.column,
            inside: found.inside.as_deref(),
            commit: match input {
                Input::Git(object) => object.commit.as_deref(),
                _ => None,
            },
            finding: Description::of(&found.finding),
        };
        let mut state = self.state.lock();
        self.turn_passed
            .wait_while(&mut state, |state| state.turn < number);
        state.findings += 1;
        if state.seen.insert(found.finding.fingerprint()) {
            let place = format!("{} in {}", located.finding.rule, located.path);
            state.secrets.push((found.finding.fingerprint(), place));
        }
        let written = match self.format {
            Format::Text => self.progress.suspend(|| terminal::print_line(&located)),
            Format::Json => self.progress.suspend(|| terminal::print_json(&located)),
            Format::Sarif => {
                return (state.sarif).add(input.path(), &located, found.position.character);
            }
        };
        state.write_error = state.write_error.take().or(written.err());
    }

    pub(super) fn unreadable(&self, path: &Path, error: &io::Error) {
        let text = format!("cannot read {}: {error}", path.display());
        let state = &mut *self.state.lock();
        state.unreadable += 1;
        state.sarif.notify("error", &text);
        (self.progress).suspend(|| terminal::notice(terminal::inert(&text)));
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

    fn end(self) -> Result<State> {
        self.progress.finish_and_clear();
        let mut state = self.state.into_inner();
        match state.write_error.take() {
            Some(error) => Err(error).context("cannot write to standard output"),
            None => Ok(state),
        }
    }

    /// Each secret with its rule and file, and whether every input was read.
    pub(super) fn into_secrets(self) -> Result<(Vec<(Fingerprint, String)>, bool)> {
        let state = self.end()?;
        Ok((state.secrets, state.unreadable == 0))
    }

    pub(super) fn conclude(self, is_strict: bool) -> Result<ExitCode> {
        let format = self.format;
        let state = self.end()?;
        let has_failed = state.unreadable > 0 || is_strict && state.gaps > 0;
        if format == Format::Sarif {
            terminal::print_json(&state.sarif.finish(!has_failed))
                .context("cannot write to standard output")?;
        }
        let mut summary = format!(
            "{} in {} ({:.1} MB)",
            counted(state.findings, "finding"),
            counted(state.files as u64, "file"),
            state.bytes as f64 / 1e6
        );
        for (count, noun, fate) in [
            (state.unreadable as u64, "path", "could not be read"),
            (state.gaps, "part", "could not be opened"),
            (state.baselined, "finding", "in the baseline"),
        ] {
            summary.extend((count > 0).then(|| format!("; {} {fate}", counted(count, noun))));
        }
        terminal::notice(summary);
        if let Some((fingerprint, _)) = state.secrets.first() {
            terminal::notice(format_args!(
                "to let a test key pass, run `egressd exempt {fingerprint}`; `egressd baseline` accepts all that is committed"
            ));
        }
        Ok(ExitCode::from(match (has_failed, state.findings) {
            (true, _) => EXIT_BAD_INPUT,
            (false, 1..) => EXIT_NEGATIVE,
            (false, 0) => 0,
        }))
    }
}
