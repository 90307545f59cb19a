//! Fetches the real values of a policy's credentials, and makes their placeholders.

mod stored;

use std::collections::{BTreeSet, HashMap};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use egressd_policy::Credential;
use egressd_proxy::HeldCredential;
use egressd_sandbox_launch::Variables;
use sha2::{Digest, Sha256};

use crate::keys;
use crate::notices;

const MAX_VALUE_BYTES: u64 = 16 << 10;
/// Long enough to unlock a password manager.
const COMMAND_LIMIT: Duration = Duration::from_secs(60);
const MIN_RANDOM_CHARACTERS: usize = 24;

/// How a placeholder is made where the policy gives none.
#[derive(Clone, Copy)]
pub(crate) enum Placeholders {
    /// With the vendor's prefix and the value's length, for tools that check the shape. It is the
    /// same in every run, since agents store it, and owes nothing else to the value.
    LikeTheValue,
    /// From the name alone, so that every replica takes the same one.
    ByName,
}

/// A credential's variable, file and command.
type Source = (String, Option<PathBuf>, Vec<String>);

/// Asks each source once, however many clients use it.
pub struct Fetcher {
    placeholders: Placeholders,
    environment: Variables,
    /// The value and its placeholder if the source has one, or why it failed.
    fetched: HashMap<Source, Result<Option<(String, String)>, String>>,
    /// What was held before a reload. With it, a source that fails stops only its own credential.
    earlier: Option<Holdings>,
    holdings: Vec<Holding>,
    failures: BTreeSet<String>,
}

/// The credentials that one [`Fetcher`] has given out. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Holdings(Arc<[Holding]>);

struct Holding {
    source: Source,
    held: Arc<HeldCredential>,
    value: String,
}

impl Holdings {
    /// Withdraws each credential for as long as its file does not hold its value.
    pub(crate) fn check_files(&self) {
        let mut contents = HashMap::new();
        for holding in self.0.iter() {
            if let (_, Some(file), _) = &holding.source {
                // Opening a pipe would wait for ever.
                if file.is_file() || !file.exists() {
                    let now = (contents.entry(file)).or_insert_with(|| {
                        read(&holding.source, &Variables::default()).ok().flatten()
                    });
                    (holding.held).set_withdrawn(now.as_ref() != Some(&holding.value));
                }
            }
        }
    }
}

impl Fetcher {
    pub(crate) fn new(
        placeholders: Placeholders,
        environment: &Variables,
        earlier: Option<&Holdings>,
    ) -> Self {
        Self {
            placeholders,
            environment: environment.clone(),
            fetched: HashMap::new(),
            earlier: earlier.cloned(),
            holdings: Vec::new(),
            failures: BTreeSet::new(),
        }
    }

    /// What it has given out, and why each credential that is withdrawn has no value.
    pub(crate) fn finish(self) -> (Holdings, BTreeSet<String>) {
        (Holdings(self.holdings.into()), self.failures)
    }

    /// Finds the user's stored login for each of `credentials` that asks for it, unless its forge has
    /// a credential with a value already. No program in `workspace` is asked.
    pub(crate) fn find_stored(&mut self, credentials: &[Credential], workspace: &Path) {
        let has_source = |other: &Credential| {
            other.file.is_some()
                || !other.command.is_empty()
                || self.environment.text(&other.env).is_some()
        };
        for credential in credentials {
            if let (Some(store), Some(forge)) = (credential.stored, credential.forge())
                && !(credentials.iter()).any(|it| it.hosts.contains(&forge) && has_source(it))
                && let Some(value) = stored::find(store, &forge.host, &self.environment, workspace)
            {
                let source = source_of(credential);
                let placeholder = self.placeholders.make(&source, &value);
                self.fetched.insert(source, Ok(Some((value, placeholder))));
            }
        }
    }

    /// Each credential with its real value. Optional ones that are not to be had are left out.
    pub(crate) fn fetch(
        &mut self,
        credentials: &[Credential],
    ) -> Result<Vec<(Arc<HeldCredential>, String)>> {
        let mut held: Vec<(Arc<HeldCredential>, String)> = Vec::new();
        for credential in credentials {
            let outcome = match self.hold(credential) {
                Ok(None) if !credential.optional => Err(no_value(credential)),
                outcome => outcome,
            };
            let outcome = match outcome {
                Err(error) if !credential.optional && self.earlier.is_some() => {
                    self.failures.insert(format!("{error:#}"));
                    self.hold_withdrawn(credential).map(Some)
                }
                outcome => outcome,
            };
            match outcome {
                Ok(Some((new, value))) => {
                    let is_rival = |(other, _): &(Arc<HeldCredential>, String)| {
                        other.name() == new.name() && other.placeholder() != new.placeholder()
                    };
                    ensure!(
                        !held.iter().any(is_rival) || credential.optional,
                        "the credential {} is given twice, with different sources",
                        new.name()
                    );
                    if !held.iter().any(is_rival) {
                        let new = Arc::new(new);
                        self.holdings.push(Holding {
                            source: source_of(credential),
                            held: new.clone(),
                            value: value.clone(),
                        });
                        held.push((new, value));
                    }
                }
                Ok(None) => {}
                Err(error) if credential.optional => {
                    notices::notice(format_args!("{error:#}; going on without it"))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(held)
    }

    fn hold(&mut self, credential: &Credential) -> Result<Option<(HeldCredential, String)>> {
        let placeholders = self.placeholders;
        let fetch = |source: &Source| {
            let with_placeholder = |value: String| {
                let placeholder = placeholders.make(source, &value);
                (value, placeholder)
            };
            read(source, &self.environment)
                .map(|value| value.map(with_placeholder))
                .map_err(|error| format!("cannot get the credential {}: {error:#}", credential.env))
        };
        let fetched = self.fetched.entry(source_of(credential));
        let fetched = fetched.or_insert_with_key(fetch).clone();
        let Some((value, generated)) = fetched.map_err(anyhow::Error::msg)? else {
            return Ok(None);
        };
        let placeholder = credential.placeholder.clone().unwrap_or(generated);
        Ok(Some((
            HeldCredential::new(credential.clone(), value.clone(), placeholder)?,
            value,
        )))
    }

    /// The last value may still open its account, so it stays known as a secret. Where there was
    /// none, a random one that nobody can send takes its place.
    fn hold_withdrawn(&self, credential: &Credential) -> Result<(HeldCredential, String)> {
        let source = source_of(credential);
        let mut known =
            (self.holdings.iter()).chain(self.earlier.iter().flat_map(|earlier| earlier.0.iter()));
        let last = known.find(|holding| holding.source == source);
        let value = match last {
            Some(last) => last.value.clone(),
            None => hex::encode(keys::random::<24>()?),
        };
        let placeholder = match (&credential.placeholder, self.placeholders, last) {
            (Some(given), ..) => given.clone(),
            (None, Placeholders::LikeTheValue, Some(last)) => last.held.placeholder().to_owned(),
            (None, placeholders, _) => placeholders.make(&source, &value),
        };
        let held = HeldCredential::new(credential.clone(), value.clone(), placeholder)?;
        held.set_withdrawn(true);
        Ok((held, value))
    }
}

fn source_of(credential: &Credential) -> Source {
    (
        credential.env.clone(),
        credential.file.clone(),
        credential.command.clone(),
    )
}

/// What is wrong with a credential's file. No command is run, and no variable is looked at.
pub fn check_file(credential: &Credential) -> Result<()> {
    // Opening a pipe would wait for ever.
    let can_be_read = |file: &PathBuf| file.is_file() || file.is_dir() || !file.exists();
    if !credential.file.as_ref().is_some_and(can_be_read) {
        return Ok(());
    }
    Fetcher::new(Placeholders::ByName, &Variables::default(), None)
        .fetch(std::slice::from_ref(credential))?;
    Ok(())
}

fn no_value(credential: &Credential) -> anyhow::Error {
    let name = &credential.env;
    anyhow!("the credential {name} has no value: {}", lack(credential))
}

fn lack(credential: &Credential) -> String {
    match &credential.file {
        Some(file) => format!("{} is missing or empty", file.display()),
        None if credential.command.is_empty() => {
            "set that variable, or mark the credential `optional: true`".into()
        }
        None => "its command printed nothing".into(),
    }
}

fn read((variable, file, command): &Source, environment: &Variables) -> Result<Option<String>> {
    let bytes = match (file, command.split_first()) {
        (Some(file), _) if !file.try_exists()? => Vec::new(),
        (Some(file), _) => read_limited(std::fs::File::open(file)?)?,
        (None, Some((program, arguments))) => {
            run(Command::new(program).args(arguments), "", COMMAND_LIMIT)?
        }
        (None, None) => (environment.get(variable).unwrap_or_default())
            .as_encoded_bytes()
            .into(),
    };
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
fn run(command: &mut Command, input: &str, limit: Duration) -> Result<Vec<u8>> {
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

impl Placeholders {
    fn make(self, source: &Source, value: &str) -> String {
        const LETTERS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
        let (name, file, command) = source;
        let file = file.as_ref().map(|file| file.to_string_lossy());
        let (seed, prefix): ([u8; 32], _) = match self {
            Self::LikeTheValue => (
                Sha256::digest(serde_json::json!([name, file, command]).to_string()).into(),
                egressd_dlp::Rule::vendor_prefix(value.as_bytes()).unwrap_or_default(),
            ),
            Self::ByName => (Sha256::digest(name).into(), "egressd-"),
        };
        let (length, alphabet) = match (self, value.get(prefix.len()..).unwrap_or_default()) {
            (Self::ByName, _) => (MIN_RANDOM_CHARACTERS, &LETTERS[..16]),
            (_, body) if body.bytes().all(|byte| LETTERS[..16].contains(&byte)) => {
                (body.len(), &LETTERS[..16])
            }
            (_, body) => (body.len(), LETTERS),
        };
        let bytes =
            std::iter::successors(Some(seed), |block| Some(Sha256::digest(block).into())).flatten();
        let body = bytes.map(|byte| char::from(alphabet[usize::from(byte) % alphabet.len()]));
        let body = body.take(length.max(MIN_RANDOM_CHARACTERS));
        prefix.chars().chain(body).collect()
    }
}
