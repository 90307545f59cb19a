//! Loading the gateway's policy, and loading it again when it is asked for or when its files change.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use egressd_audit::{Event, Kind, Recorder, Verdict};
use egressd_policy::{AuditSettings, Diagnostics, Loader, Policy};
use egressd_proxy::{ProxyInstance, Setup};
use tokio::sync::Notify;

use super::revocation::{Grants, Revoker};
use super::{Options, setup};
use crate::admin::Health;
use crate::approvals::{Approvals, GatewayInfo};
use crate::control::Control;
use crate::credentials::{Fetcher, Holdings, Placeholders};
use crate::issuers::Trusted;
use crate::locations::{Additions, Locations};
use crate::notices;
use crate::sessions::{self, Generation, Sessions};

/// Polling follows links, so it sees Kubernetes swap a volume, and it works on any filesystem.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// If a load takes longer than this, revocations go ahead without it.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);

/// A fault may lie in a command, or in a file that only the refused policy names, so the load is retried.
/// The pause before each try doubles, from the first of these durations up to the second.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(60));

pub(super) struct Loaded {
    pub(super) policy: Arc<Policy>,
    pub(super) setup: Setup,
    pub(super) issuers: Trusted,
    pub(super) sessions: Option<Generation>,
    /// The credentials of the gateway's clients, and those of its sessions.
    credentials: Vec<Holdings>,
    /// Why each credential that is withdrawn has no value.
    failures: BTreeSet<String>,
    read_at: Instant,
}

impl Loaded {
    pub(super) fn grants(&self, source: &Source) -> Grants {
        Grants {
            locations: source.locations.clone(),
            file: source.file.clone(),
            flags: source.flags.clone(),
            policy: self.policy.clone(),
            credentials: self.credentials.clone(),
        }
    }
}

/// What a reload changes.
pub(super) struct Running<'r> {
    pub(super) address: SocketAddr,
    pub(super) instance: &'r ProxyInstance,
    pub(super) recorder: &'r Recorder,
    pub(super) health: &'r Health,
    pub(super) approvals: &'r Approvals,
    pub(super) control: &'r Control,
    pub(super) sessions: Option<&'r Arc<Sessions>>,
}

/// Where the policy comes from.
#[derive(Clone)]
pub(super) struct Source {
    pub(super) locations: Locations,
    additions: Additions,
    flags: setup::ProxyOptions,
    sessions: sessions::SessionOptions,
    is_exposed: bool,
    file: Option<PathBuf>,
    shadow: Option<PathBuf>,
    /// The policy and the files it names, each as it was when last read.
    watched: Vec<(PathBuf, Stamp)>,
    audit: Option<AuditSettings>,
}

type Stamp = Option<[i128; 5]>;

fn stamp(path: &PathBuf) -> Stamp {
    let file = std::fs::metadata(path).ok()?;
    Some([
        file.dev().into(),
        file.ino().into(),
        file.len().into(),
        file.ctime().into(),
        file.ctime_nsec().into(),
    ])
}

impl Source {
    pub(super) fn new(locations: &Locations, options: &Options, is_exposed: bool) -> Self {
        let file = locations.policy_file();
        let watched = file
            .iter()
            .chain(&options.shadow)
            .map(|path| (path.clone(), None))
            .collect();
        Self {
            locations: locations.clone(),
            additions: options.additions.clone(),
            flags: options.proxy.clone(),
            sessions: options.sessions.clone(),
            is_exposed,
            file,
            shadow: options.shadow.clone(),
            watched,
            audit: None,
        }
    }

    /// At the start every credential must have a value. At a reload, which is given the `earlier`
    /// ones, a credential without one is withdrawn.
    pub(super) fn load(&mut self, earlier: &[Holdings]) -> Result<Loaded> {
        let read_at = Instant::now();
        // The files are noted before they are read, so that a change during the read is noticed.
        self.watched
            .iter_mut()
            .for_each(|(path, seen)| *seen = stamp(path));
        ensure!(
            self.locations.policy_file() == self.file,
            "the policy file has gone, or another has taken its place"
        );
        let policy = self
            .locations
            .load_policy_with(Loader::new().for_gateway(), &self.additions)?;
        let candidate = self.load_candidate()?;
        let in_force = self.audit.get_or_insert_with(|| policy.audit().clone());
        ensure!(
            in_force == policy.audit(),
            "a change to the `audit` section needs a restart"
        );
        for path in policy
            .included_files()
            .iter()
            .chain(candidate.iter().flat_map(Policy::included_files))
            .chain(&self.flags.files(&policy))
        {
            if !self.watched.iter().any(|(watched, _)| watched == path) {
                self.watched.push((path.clone(), stamp(path)));
            }
        }
        let policy = Arc::new(policy);
        let environment = &self.locations.environment;
        let issuers = Trusted::of(&policy, environment)?;
        let mut for_clients = Fetcher::new(Placeholders::ByName, environment, earlier.first());
        let mut for_sessions =
            Fetcher::new(Placeholders::LikeTheValue, environment, earlier.last());
        let setup =
            (self.flags).setup(&policy, self.is_exposed, &mut for_clients, &self.locations)?;
        let sessions = (self.sessions).load(&self.locations, &self.additions, &mut for_sessions)?;
        for section in policy.sandbox_sections().filter(|_| sessions.is_none()) {
            notices::notice(format_args!(
                "the policy's `{section}` is for `egressd run`; a gateway cannot enforce it"
            ));
        }
        let (credentials, failures): (_, Vec<_>) = [for_clients, for_sessions]
            .map(Fetcher::finish)
            .into_iter()
            .unzip();
        Ok(Loaded {
            policy,
            setup: setup.shadow(candidate),
            issuers,
            sessions,
            credentials,
            failures: failures.into_iter().flatten().collect(),
            read_at,
        })
    }

    /// A fault in the candidate stops the start. Later it must not hold up the real policy.
    fn load_candidate(&self) -> Result<Option<Policy>> {
        let Some(file) = &self.shadow else {
            return Ok(None);
        };
        let locations = Locations {
            policy: Some(file.clone()),
            ..self.locations.clone()
        };
        match locations.load_policy_with(Loader::new().for_gateway(), &self.additions) {
            Ok(candidate) => {
                let hash = candidate.hash();
                tracing::info!(
                    "comparing network rules, and no others, with the candidate policy {hash}"
                );
                Ok(Some(candidate))
            }
            Err(error) if self.audit.is_none() => Err(error),
            Err(error) => {
                notices::report_error(&error);
                tracing::error!("the candidate policy cannot be used, so nothing is compared");
                Ok(None)
            }
        }
    }

    pub(super) async fn keep_reloading(
        &mut self,
        asked: &Notify,
        grants: &mut Grants,
        running: Running<'_>,
    ) {
        let mut revoker = Revoker::new(running.instance, running.approvals, running.recorder);
        // What was wrong at the last try, if anything.
        let (mut faults, mut pause) = (None, RETRY_PAUSES.0);
        loop {
            let is_retry = tokio::select! {
                () = asked.notified() => false,
                () = self.changed() => false,
                () = tokio::time::sleep(pause), if faults.is_some() => true,
            };
            let loaded = self.load_aside(grants, &mut revoker).await;
            // Trying again runs the credentials' commands, unless the policy has mistakes.
            pause = match &loaded {
                Err(error) if error.is::<Diagnostics>() => RETRY_PAUSES.0,
                _ if is_retry => (pause * 2).min(RETRY_PAUSES.1),
                _ => RETRY_PAUSES.0,
            };
            let applied = loaded.and_then(|loaded| {
                let next = loaded.grants(self);
                let failures = running.apply(loaded)?;
                *grants = next;
                Ok(failures)
            });
            // The files may have changed again while they were being loaded.
            if applied.is_ok() && self.stamps() == self.loaded_stamps() {
                revoker.stand_down();
            } else {
                revoker.follow_files(grants).await;
            }
            let found = match &applied {
                Ok(failures) if failures.is_empty() => None,
                Ok(failures) => Some(format!("{} {failures:?}", grants.policy.hash())),
                Err(error) => Some(format!("{error:#}")),
            };
            if !is_retry || found != faults {
                running.report(&grants.policy, applied);
            }
            faults = found;
        }
    }

    /// A long list takes a second to compile and a credential's command may hang, which neither
    /// traffic nor a revocation must wait for.
    async fn load_aside(&mut self, grants: &Grants, revoker: &mut Revoker<'_>) -> Result<Loaded> {
        let (mut source, earlier) = (self.clone(), grants.credentials.clone());
        let loading = tokio::task::spawn_blocking(move || (source.load(&earlier), source));
        let mut loading = std::pin::pin!(loading);
        let mut before = self.stamps();
        loop {
            if let Ok(done) = tokio::time::timeout(LOAD_PATIENCE, &mut loading).await {
                let (loaded, source) = done?;
                *self = source;
                return loaded;
            }
            let now = self.stamps();
            if now == before {
                revoker.follow_files(grants).await;
            }
            before = now;
        }
    }

    fn stamps(&self) -> Vec<Stamp> {
        self.watched.iter().map(|(path, _)| stamp(path)).collect()
    }

    fn loaded_stamps(&self) -> Vec<Stamp> {
        self.watched.iter().map(|(_, seen)| *seen).collect()
    }

    /// Resolves once a file has changed and then stayed the same, so that none is read half written.
    async fn changed(&self) {
        let loaded = self.loaded_stamps();
        let mut before = loaded.clone();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let now = self.stamps();
            if now != loaded && now == before {
                return;
            }
            before = now;
        }
    }
}

impl Running<'_> {
    /// Says why each credential that is withdrawn has no value.
    fn apply(&self, loaded: Loaded) -> Result<BTreeSet<String>> {
        let bring_into_force = (self.approvals).prepare_reload(&loaded.policy, loaded.read_at)?;
        let (proxy, pem) = (self.address, loaded.setup.certificates_pem());
        self.instance.reload(self.approvals.attach(loaded.setup))?;
        bring_into_force();
        self.control.follow_policy(&loaded.policy, loaded.issuers);
        self.approvals.describe_gateway(GatewayInfo { proxy, pem });
        if let Some((sessions, generation)) = self.sessions.zip(loaded.sessions) {
            sessions.reload(generation);
        }
        Ok(loaded.failures)
    }

    fn report(&self, in_force: &Policy, applied: Result<BTreeSet<String>>) {
        match applied {
            Ok(failures) => {
                let causes = notices::masked(&Vec::from_iter(failures.iter().cloned()).join("\n"));
                let staleness =
                    format!("Requests that use these credentials are refused:\n{causes}");
                (self.health).count_reload(true, (!failures.is_empty()).then_some(staleness));
                let details = [("policy", in_force.hash().into())];
                let event = Event::new(Kind::Policy, Verdict::Allow).target("reload");
                self.recorder.record(&event.details(&details));
                for failure in failures {
                    let failure = notices::inert(&failure);
                    tracing::error!("{failure}; requests that use it are refused");
                }
                tracing::info!("reloaded the policy; its hash is {}", in_force.hash());
            }
            Err(error) => {
                let reason = "the new policy cannot be used, so the old one stays in force";
                let event = Event::new(Kind::Policy, Verdict::Deny).target("reload");
                let cause = notices::masked(&format!("{error:#}"));
                let staleness = format!(
                    "The new policy cannot be used, so the old one stays in force:\n{cause}"
                );
                self.health.count_reload(false, Some(staleness));
                // The rest quotes the file, which is not for the log to keep.
                let details = [("error", cause.lines().next().into())];
                self.recorder
                    .record(&event.reason(reason).details(&details));
                notices::report_error(&error);
                tracing::error!("{reason}, for the clients that are still listed");
            }
        }
    }
}
