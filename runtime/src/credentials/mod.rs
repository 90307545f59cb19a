//! Fetches the real values of a policy's credentials, keeps them fresh, and makes their placeholders.
//!
//! | Module | What it does |
//! |---|---|
//! | `source`, `reading` | Get one value, from whichever source a credential names |
//! | `aws`, `oauth`, `github_app`, `stored` | Are the sources that take more than reading a text |
//! | `refresh` | Fetches a value again before it expires |
//! | `shared` | Lets a gateway's clients, sessions and reloads share one value; has the metrics |
//! | `inside`, `logins` | Give a sandbox the variables and files that hold placeholders |

mod aws;
mod github_app;
pub(crate) mod inside;
pub(crate) mod logins;
mod oauth;
mod placeholders;
mod reading;
mod refresh;
mod shared;
mod source;
mod stored;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use egressd_policy::{Credential, Network, Policy};
use egressd_proxy::{HeldCredential, LiveValue};
use egressd_sandbox_launch::Variables;
use parking_lot::Mutex;

pub(crate) use placeholders::Placeholders;
pub(crate) use shared::metrics;

use self::reading::Surroundings;
use self::source::{Source, identity};
use crate::notices;

/// The commands and token requests that are under way at one time.
const MAX_PARALLEL: usize = 64;

/// Asks each source once, however many clients use it.
pub struct Fetcher {
    placeholders: Placeholders,
    environment: Variables,
    /// Set for a single sandbox, which shares its values with no other.
    workspace: Option<PathBuf>,
    /// By a source's identity: its value if it has one, or why it failed.
    fetched: HashMap<String, Result<Option<Fetched>, String>>,
    /// What was held before a reload. With it, a source that fails stops only its own credential.
    earlier: Option<Holdings>,
    holdings: Vec<Arc<HeldCredential>>,
    failures: BTreeSet<String>,
}

#[derive(Clone)]
struct Fetched {
    live: Arc<LiveValue>,
    /// The placeholder that is like the first value. It outlasts a refresh.
    lookalike: String,
}

/// The credentials that one [`Fetcher`] has given out. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Holdings(Arc<[Arc<HeldCredential>]>);

impl Holdings {
    /// Withdraws each credential for as long as its file does not hold its value, or its key is gone.
    pub(crate) fn check_files(&self) {
        let mut seen = std::collections::HashSet::new();
        for held in (self.0.iter()).filter(|held| seen.insert(Arc::as_ptr(held.live()))) {
            let (rule, live) = (held.rule(), held.live());
            match &rule.file {
                // Opening a pipe would wait for ever.
                Some(file) if file.exists() && !file.is_file() => {}
                Some(_) => {
                    let now = source::read(rule, &Surroundings::default()).ok().flatten();
                    let is_same =
                        now.is_some_and(|it| Some(&it.secret) == live.current().as_deref());
                    live.set_withdrawn(!is_same);
                }
                None if rule.files().any(|file| !file.exists()) => live.set_withdrawn(true),
                None => {}
            }
        }
    }
}

impl Fetcher {
    /// For a gateway. A source whose value is held already, and that has not changed, is not asked again.
    pub(crate) fn new(
        placeholders: Placeholders,
        environment: &Variables,
        earlier: Option<&Holdings>,
    ) -> Self {
        Self {
            placeholders,
            environment: environment.clone(),
            workspace: None,
            fetched: HashMap::new(),
            earlier: earlier.cloned(),
            holdings: Vec::new(),
            failures: BTreeSet::new(),
        }
    }

    /// For one sandbox. It also finds the user's stored logins.
    pub(crate) fn for_sandbox(environment: &Variables, workspace: &Path) -> Self {
        Self {
            workspace: Some(workspace.into()),
            ..Self::new(Placeholders::LikeTheValue, environment, None)
        }
    }

    /// What it has given out, and why each credential that is withdrawn has no value.
    pub(crate) fn finish(self) -> (Holdings, BTreeSet<String>) {
        (Holdings(self.holdings.into()), self.failures)
    }

    /// Each of the policy's credentials with its present value. Optional ones that are not to be had
    /// are left out. The sources of the policy's clients and roles are asked too, side by side.
    pub(crate) fn fetch(&mut self, policy: &Policy) -> Result<Vec<(Arc<HeldCredential>, String)>> {
        match self.placeholders {
            Placeholders::ByName => {
                let roles = policy.roles().iter().map(|(_, role)| &**role.policy());
                self.ask_sources(policy.with_those_of_clients().chain(roles));
            }
            Placeholders::LikeTheValue => self.ask_sources([policy].into_iter()),
        }
        let mut held: Vec<(Arc<HeldCredential>, String)> = Vec::new();
        for credential in in_use(policy) {
            if credential.login.is_some() && matches!(self.placeholders, Placeholders::ByName) {
                let name = credential.name();
                notices::notice(format_args!(
                    "the login {name} is held for sessions; a gateway's clients keep their own files"
                ));
                continue;
            }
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
                Ok(Some(new)) => {
                    let is_rival = |(other, _): &(Arc<HeldCredential>, String)| {
                        other.name() == new.name() && other.placeholder() != new.placeholder()
                    };
                    ensure!(
                        !held.iter().any(is_rival) || credential.optional,
                        "the credential {} is given twice, with different sources",
                        new.name()
                    );
                    if !held.iter().any(is_rival) {
                        let value = new.live().current().map(|it| it.text().to_owned());
                        let new = Arc::new(new);
                        self.holdings.push(new.clone());
                        held.push((new, value.unwrap_or_default()));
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

    /// Asks those that have not been asked. Only the slow ones take a thread.
    fn ask_sources<'p>(&mut self, policies: impl Iterator<Item = &'p Policy>) {
        let mut slow = HashMap::new();
        for policy in policies {
            // Of two with one source, the one that may find a stored login goes first.
            let mut credentials = Vec::from_iter(in_use(policy));
            credentials.sort_by_key(|credential| credential.stored.is_none());
            for credential in credentials {
                let identity = identity(credential);
                if self.fetched.contains_key(&identity) || slow.contains_key(&identity) {
                    continue;
                }
                let source = self.source(credential, policy);
                if source.is_slow() {
                    slow.insert(identity, (source, policy.network()));
                } else {
                    let fetched = self.start(source, policy.network());
                    self.fetched.insert(identity, fetched);
                }
            }
        }
        let threads = slow.len().min(MAX_PARALLEL);
        let (waiting, done) = (Mutex::new(slow.into_iter()), Mutex::new(Vec::new()));
        let next = || waiting.lock().next();
        std::thread::scope(|scope| {
            for _ in 0..threads {
                // With no thread at all, `hold` finds the sources unasked.
                let _ = std::thread::Builder::new().spawn_scoped(scope, || {
                    while let Some((identity, (source, network))) = next() {
                        let fetched = self.start(source, network);
                        done.lock().push((identity, fetched));
                    }
                });
            }
        });
        self.fetched.extend(done.into_inner());
    }

    fn source(&self, credential: &Credential, policy: &Policy) -> Source {
        // The user's stored login is wanted only if the forge has no credential with a value.
        let has_source = |other: &&Credential| {
            !other.is_from_variable() || self.environment.text(&other.env).is_some()
        };
        let wants_stored = credential.stored.is_some()
            && credential.forge().is_some_and(|forge| {
                let mut others = policy.credentials().iter().filter(has_source);
                !others.any(|other| other.hosts.contains(&forge))
            });
        let workspace = self.workspace.as_deref();
        Source::new(credential, &self.environment, workspace, wants_stored)
    }

    fn start(&self, mut source: Source, network: &Network) -> Result<Option<Fetched>, String> {
        let name = source.credential.name().to_owned();
        let started = source
            .find_issuer(network)
            .and_then(|()| match self.workspace {
                Some(_) => refresh::start(source),
                None => shared::find_or_start(source),
            });
        started.map_err(|error| format!("cannot get the credential {name}: {error:#}"))
    }

    fn hold(&self, credential: &Credential) -> Result<Option<HeldCredential>> {
        let fetched = self.fetched.get(&identity(credential)).cloned();
        let fetched = fetched.unwrap_or_else(|| Err("cannot start a thread".into()));
        let Some(Fetched { live, lookalike }) = fetched.map_err(anyhow::Error::msg)? else {
            return Ok(None);
        };
        let placeholder = match (&credential.placeholder, self.placeholders) {
            (Some(given), _) => given.clone(),
            (None, Placeholders::LikeTheValue) => lookalike,
            (None, style) => style.make(credential, ""),
        };
        Ok(Some(HeldCredential::new(
            credential.clone(),
            live,
            placeholder,
        )?))
    }

    /// The last value may still open its account, so it stays known as a secret.
    fn hold_withdrawn(&self, credential: &Credential) -> Result<HeldCredential> {
        let wanted = identity(credential);
        let mut known = self.earlier.iter().flat_map(|earlier| earlier.0.iter());
        let last = known.find(|it| it.name() == credential.name() && identity(it.rule()) == wanted);
        let live = Arc::new(LiveValue::default());
        for value in last.iter().flat_map(|last| last.live().scrubbed()) {
            live.scrub_too(&value);
        }
        live.set_withdrawn(true);
        shared::count_as_failing(credential, &live);
        let placeholder = match (&credential.placeholder, self.placeholders, last) {
            (Some(given), ..) => given.clone(),
            (None, Placeholders::LikeTheValue, Some(last)) => last.placeholder().to_owned(),
            (None, style, _) => style.make(credential, ""),
        };
        Ok(HeldCredential::new(credential.clone(), live, placeholder)?)
    }
}

/// A GitHub App's token is narrowed on purpose, so a preset's broader one is not held beside it.
fn in_use(policy: &Policy) -> impl Iterator<Item = &Credential> {
    let all = policy.credentials();
    all.iter().filter(|credential| {
        let is_narrowed = |forge| {
            (all.iter()).any(|other| other.github_app.is_some() && other.hosts.contains(&forge))
        };
        !(credential.optional
            && credential.is_from_variable()
            && credential.forge().is_some_and(is_narrowed))
    })
}

/// What is wrong with a credential's files. No command is run, no variable is looked at, and no
/// token is asked for.
pub fn check_files(credential: &Credential) -> Result<()> {
    // Opening a pipe would wait for ever.
    let can_be_read = |file: &PathBuf| file.is_file() || file.is_dir() || !file.exists();
    if !credential.files().all(can_be_read) {
        return Ok(());
    }
    let name = credential.name();
    match source::check_files(credential) {
        Ok(true) => Ok(()),
        Ok(false) => Err(no_value(credential)),
        Err(error) => Err(anyhow!("cannot get the credential {name}: {error:#}")),
    }
}

fn no_value(credential: &Credential) -> anyhow::Error {
    let name = credential.name();
    anyhow!("the credential {name} has no value: {}", lack(credential))
}

fn lack(credential: &Credential) -> String {
    match &credential.file {
        Some(file) => format!("{} is missing or empty", file.display()),
        None if !credential.is_from_variable() => "its command printed nothing".into(),
        None if credential.aws.is_some() => {
            "set that variable and AWS_SECRET_ACCESS_KEY, or name a profile, like `aws: {profile: default}`".into()
        }
        None => "set that variable, or mark the credential `optional: true`".into(),
    }
}
