//! Loading the gateway's policy, and loading it again on SIGHUP or when its files change.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use egressd_audit::{Event, Kind, Recorder, Verdict};
use egressd_policy::{AuditSettings, Loader, Mistakes, Policy};
use egressd_proxy::{Setup, Site};
use tokio::signal::unix::Signal;

use super::{Flags, setup};
use crate::admin::Health;
use crate::approvals::Approvals;
use crate::context::{Context, PolicyFlags};
use crate::sessions::{self, Generation, Sessions};
use crate::terminal;

/// Polling follows links, so it sees Kubernetes swap a volume, and it works on any filesystem.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

const RETRY_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Loaded {
    pub(super) policy: Arc<Policy>,
    pub(super) setup: Setup,
    pub(super) sessions: Option<Generation>,
}

/// Where the policy comes from.
#[derive(Clone)]
pub(super) struct Source {
    pub(super) context: Context,
    additions: PolicyFlags,
    flags: setup::Flags,
    sessions: sessions::Flags,
    is_exposed: bool,
    file: Option<PathBuf>,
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
    pub(super) fn new(context: &Context, flags: &Flags, is_exposed: bool) -> Self {
        let file = context.policy_file();
        let watched = file.iter().map(|path| (path.clone(), None)).collect();
        Self {
            context: context.clone(),
            additions: flags.additions.clone(),
            flags: flags.setup.clone(),
            sessions: flags.sessions.clone(),
            is_exposed,
            file,
            watched,
            audit: None,
        }
    }

    pub(super) fn load(&mut self) -> Result<Loaded> {
        // Before reading, so that a change during the read is noticed.
        self.watched
            .iter_mut()
            .for_each(|(path, seen)| *seen = stamp(path));
        ensure!(
            self.context.policy_file() == self.file,
            "the policy file has gone, or another has taken its place"
        );
        let policy = self
            .context
            .load_policy_with(Loader::new().for_gateway(), &self.additions)?;
        let in_force = self.audit.get_or_insert_with(|| policy.audit().clone());
        ensure!(
            in_force == policy.audit(),
            "a change to the `audit` section needs a restart"
        );
        for path in policy
            .included_files()
            .iter()
            .chain(&self.flags.files(&policy))
        {
            if !self.watched.iter().any(|(watched, _)| watched == path) {
                self.watched.push((path.clone(), stamp(path)));
            }
        }
        let policy = Arc::new(policy);
        let setup = self.flags.setup(&policy, self.is_exposed, &self.context)?;
        let sessions = self.sessions.load(&self.context, &self.additions)?;
        for section in policy.sandbox_sections().filter(|_| sessions.is_none()) {
            terminal::notice(format_args!(
                "the policy's `{section}` is for `egressd run`; a gateway cannot enforce it"
            ));
        }
        Ok(Loaded {
            policy,
            setup,
            sessions,
        })
    }

    pub(super) async fn keep_reloading(
        &mut self,
        mut hangup: Signal,
        site: &Site,
        recorder: &Recorder,
        health: &Health,
        approvals: &Approvals,
        sessions: Option<&Sessions>,
    ) {
        let mut mistakes = None;
        loop {
            tokio::select! {
                _ = hangup.recv() => {}
                () = self.changed() => {}
                // The mistake may be in a file that only the refused policy names, and is not watched.
                () = tokio::time::sleep(RETRY_INTERVAL), if mistakes.is_some() => {
                    let again = self.load_aside().await.err().map(|error| error.to_string());
                    if again == mistakes {
                        continue;
                    }
                }
            }
            let loaded = self.load_aside().await.and_then(
                |Loaded {
                     policy,
                     setup,
                     sessions: generation,
                 }| {
                    let bring_into_force = approvals.prepare_reload(&policy)?;
                    site.reload(approvals.attach(setup))?;
                    bring_into_force();
                    if let Some((sessions, generation)) = sessions.zip(generation) {
                        sessions.reload(generation);
                    }
                    Ok(policy)
                },
            );
            mistakes = loaded
                .as_ref()
                .err()
                .filter(|error| error.is::<Mistakes>())
                .map(ToString::to_string);
            health.count_reload(loaded.is_ok());
            match loaded {
                Ok(policy) => {
                    let details = [("policy", policy.hash().into())];
                    recorder.record(
                        &Event::new(Kind::Policy, Verdict::Allow)
                            .target("reload")
                            .details(&details),
                    );
                    tracing::info!("reloaded the policy; its hash is {}", policy.hash());
                }
                Err(error) => {
                    let reason = "the new policy cannot be used, so the old one stays in force";
                    recorder.record(
                        &Event::new(Kind::Policy, Verdict::Deny)
                            .target("reload")
                            .reason(reason),
                    );
                    terminal::report_error(&error);
                    tracing::error!("{reason}");
                }
            }
        }
    }

    /// A long list takes a second to compile, which traffic must not wait for.
    async fn load_aside(&mut self) -> Result<Loaded> {
        let mut source = self.clone();
        let (loaded, source) = tokio::task::spawn_blocking(move || (source.load(), source)).await?;
        *self = source;
        loaded
    }

    /// Resolves once a file has changed and then stayed the same, so that none is read half written.
    async fn changed(&self) {
        let loaded: Vec<_> = self.watched.iter().map(|(_, seen)| *seen).collect();
        let mut before = loaded.clone();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let now: Vec<_> = self.watched.iter().map(|(path, _)| stamp(path)).collect();
            if now != loaded && now == before {
                return;
            }
            before = now;
        }
    }
}
