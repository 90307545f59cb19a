//! Asks a package manager for its built-in default, and remembers the answer.
//!
//! The tool runs in /, with a bare environment. It is asked again only when its file changes or
//! the answer is a week old, since starting it takes far longer than starting a sandbox.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use super::{Search, target_of};

const PATIENCE: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: u64 = 1 << 20;
const REMEMBERED_FOR: Duration = Duration::from_secs(7 * 86_400);

/// What version managers need in order to find the real tool.
const KEPT_VARIABLES: &[&str] = &[
    "HOME",
    "RUSTUP_HOME",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "VOLTA_HOME",
    "ASDF_DATA_DIR",
    "MISE_DATA_DIR",
    "RBENV_ROOT",
    "JAVA_HOME",
];

pub(super) struct Question {
    pub(super) program: &'static str,
    /// Adds arguments and variables. The path is that of an empty folder.
    pub(super) prepare: fn(&mut Command, &Path),
    /// The URLs in what the tool printed.
    pub(super) urls: fn(&str) -> Vec<String>,
}

impl Search {
    /// The URLs that the tool names; none if it is missing or fails.
    pub(super) fn ask(&self, question: &Question) -> Vec<String> {
        let program = self.program(question.program);
        program.map_or(Vec::new(), |program| self.ask_at(&program, question))
    }

    /// The same, of a copy of the tool that lies outside the workspace.
    pub(super) fn ask_at(&self, program: &Path, question: &Question) -> Vec<String> {
        let stamp = program
            .metadata()
            .map(|file| (file.ino(), file.mtime(), file.size()));
        let heading = format!("1 {program:?} {:?}\n", stamp.ok());
        let folder = self.state.as_ref().map(|state| state.join("registries"));
        let record = folder.as_ref().map(|folder| folder.join(question.program));
        if let Some(urls) = record.as_ref().and_then(|record| recall(record, &heading)) {
            return urls;
        }
        let mut urls = (question.urls)(&self.run(program, question).unwrap_or_default());
        urls.retain(|url| target_of(url).is_some());
        if let (Some(folder), Some(record), false) = (folder, record, urls.is_empty())
            && crate::locations::create_private_folder(&folder).is_ok()
        {
            // Failing to remember only costs time.
            let _ = fs::write(record, format!("{heading}{}\n\n", urls.join("\n")));
        }
        urls
    }

    fn run(&self, program: &Path, question: &Question) -> Option<String> {
        let scratch = tempfile::tempdir().ok()?;
        let kept = KEPT_VARIABLES
            .iter()
            .filter_map(|&name| Some((name, self.environment.get(name)?)));
        let kept = kept.filter(|(name, value)| {
            *name == "PYENV_VERSION" || !self.is_in_workspace(Path::new(value))
        });
        let (output, input) = std::io::pipe().ok()?;
        let mut command = Command::new(program);
        command.current_dir("/").process_group(0);
        command
            .env_clear()
            .env("HOME", scratch.path())
            .envs(kept)
            .env("PATH", self.trusted_path()?);
        command
            .stdin(Stdio::null())
            .stdout(input.try_clone().ok()?)
            .stderr(input);
        (question.prepare)(&mut command, scratch.path());
        let mut child = command.spawn().ok()?;
        drop(command);
        let (sender, receiver) = mpsc::channel();
        let reading = std::thread::Builder::new().spawn(move || {
            let mut answer = Vec::new();
            let _ = output.take(MAX_ANSWER_BYTES).read_to_end(&mut answer);
            let _ = sender.send(answer);
        });
        let answer = receiver.recv_timeout(PATIENCE).ok();
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        let _ = child.wait();
        if let (Ok(thread), Some(_)) = (reading, &answer) {
            let _ = thread.join();
        }
        Some(String::from_utf8_lossy(&answer?).into_owned())
    }
}

/// A record ends with an empty line, so that one still being written is not taken for whole.
fn recall(record: &Path, heading: &str) -> Option<Vec<String>> {
    let age = record.metadata().ok()?.modified().ok()?.elapsed().ok()?;
    let text = fs::read_to_string(record)
        .ok()
        .filter(|_| age < REMEMBERED_FOR)?;
    let urls = text.strip_prefix(heading)?.strip_suffix("\n\n")?;
    Some(urls.lines().map(str::to_owned).collect())
}

/// For a tool that prints a URL a line.
pub(super) fn url_lines(answer: &str) -> Vec<String> {
    answer
        .lines()
        .filter(|line| line.starts_with("http"))
        .map(str::to_owned)
        .collect()
}
