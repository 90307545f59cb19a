//! Reads a secret's text from a variable, a file or a command.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use egressd_policy::SecretSource;
use egressd_sandbox_launch::Variables;

const MAX_VALUE_BYTES: u64 = 16 << 10;
/// Long enough to unlock a password manager.
const COMMAND_LIMIT: Duration = Duration::from_secs(60);

/// What a source is read in. Each method gives None for a text that is missing or blank.
#[derive(Clone, Default)]
pub(super) struct Surroundings {
    pub(super) variables: Variables,
    /// Where programs are looked for, if not on egressd's own PATH.
    pub(super) path: Option<OsString>,
}

impl Surroundings {
    pub(super) fn variable(&self, name: &str) -> Result<Option<String>> {
        text(
            self.variables
                .get(name)
                .unwrap_or_default()
                .as_encoded_bytes()
                .into(),
        )
    }

    pub(super) fn command(&self, words: &[impl AsRef<str>]) -> Result<Option<String>> {
        let (program, arguments) = words.split_first().context("its command is empty")?;
        let mut command = Command::new(program.as_ref());
        command.args(arguments.iter().map(AsRef::as_ref));
        command.envs(self.path.iter().map(|path| ("PATH", path)));
        text(run(&mut command, "", COMMAND_LIMIT)?)
    }

    /// `what` names it in an error.
    pub(super) fn secret(&self, source: &SecretSource, what: &str) -> Result<String> {
        let (found, place) = match (&source.env, &source.file) {
            (Some(name), _) => (self.variable(name), format!("${name}")),
            (_, Some(path)) => (file(path), path.display().to_string()),
            _ => (self.command(&source.command), "its command's output".into()),
        };
        let found = found.with_context(|| format!("cannot read its {what}"))?;
        found.with_context(|| format!("its {what}, {place}, is missing or empty"))
    }
}

pub(super) fn file(path: &Path) -> Result<Option<String>> {
    match path.try_exists()? {
        true => text(read_limited(std::fs::File::open(path)?)?),
        false => Ok(None),
    }
}

pub(super) fn key_file(path: &Path) -> Result<String> {
    let found = file(path).with_context(|| format!("cannot read {}", path.display()))?;
    found.with_context(|| format!("{} is missing or empty", path.display()))
}

fn text(bytes: Vec<u8>) -> Result<Option<String>> {
    let text = String::from_utf8(bytes)
        .ok()
        .context("it is not UTF-8 text")?;
    Ok(Some(text.trim_start_matches('\u{FEFF}').trim().to_owned())
        .filter(|value| !value.is_empty()))
}

fn read_limited(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_VALUE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_VALUE_BYTES,
        "it is longer than {MAX_VALUE_BYTES} bytes"
    );
    Ok(bytes)
}

/// Runs outside any sandbox, so not in the workspace, where an agent may have left a program or
/// its settings. Its standard error is dropped, since that may quote the secret.
pub(super) fn run(command: &mut Command, input: &str, limit: Duration) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    command
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    // It is far shorter than a pipe, and need not be read.
    let _ = (child.stdin.take()).map(|mut pipe| pipe.write_all(input.as_bytes()));
    let (done, finished) = mpsc::channel();
    let output = child.stdout.take().context("it has no output")?;
    std::thread::Builder::new().spawn(move || done.send(read_limited(output)))?;
    let deadline = std::time::Instant::now() + limit;
    let printed = finished.recv_timeout(limit);
    while matches!(printed, Ok(Ok(_)))
        && child.try_wait()?.is_none()
        && std::time::Instant::now() < deadline
    {
        std::thread::sleep(Duration::from_millis(1));
    }
    let _ = child.kill();
    let status = child.wait()?;
    let printed = printed
        .ok()
        .with_context(|| format!("{program} took over {} s", limit.as_secs()))??;
    ensure!(
        status.success(),
        "{program} failed ({status}); run it yourself to see why"
    );
    Ok(printed)
}
