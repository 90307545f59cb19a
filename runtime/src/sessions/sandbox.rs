//! A session's sandbox: when it starts, when another must take its place, and the thread that sees
//! it to its end.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Once, Weak};
use std::thread::JoinHandle;

use anyhow::{Context as _, Result, anyhow, ensure};
use axum::http::StatusCode;
use egressd_file_policy::FilePolicy;
use egressd_sandbox_launch::{self as launch, Launcher, Running, Switch};
use egressd_workspace::Workspace;
use parking_lot::{Mutex, RwLock};
use rustix::process::Signal;

use super::session::Session;
use super::settings::{Profile, hold_limits};
use super::{Generation, Sessions};
use crate::admin::ApiError;
use crate::sandbox::starter::Starter;
use crate::sandbox::summary::Summary;
use crate::sandbox::{Assembly, Draft, Label, Placeholders};

/// Dropping it ends it, and waits for that.
pub(super) struct SessionSandbox {
    pub(super) starter: Starter,
    pub(super) placeholders: Arc<Placeholders>,
    pub(super) files: Arc<Workspace>,
    pub(super) rules: FilePolicy,
    pub(super) profile: Profile,
    /// The requests' variables that the journal has looked at for secrets, by their hashes.
    pub(super) given: Mutex<std::collections::HashSet<String>>,
    /// `None` once it has ended.
    assembly: Arc<RwLock<Option<Assembly>>>,
    generation: Mutex<Arc<Generation>>,
    workspace_identity: Option<(u64, u64)>,
    switch: Switch,
    watcher: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
pub(super) struct Sandboxes {
    current: Option<Arc<SessionSandbox>>,
    /// Each lasts while a command that began in it runs.
    retired: Vec<Weak<SessionSandbox>>,
}

impl Sandboxes {
    pub(super) fn end_all(&mut self) {
        let retired = self.retired.drain(..).filter_map(|it| it.upgrade());
        (self.current.take().into_iter().chain(retired)).for_each(|sandbox| sandbox.end());
    }
}

fn identity(folder: &Path) -> Option<(u64, u64)> {
    let found = folder.symlink_metadata().ok()?;
    Some((found.dev(), found.ino()))
}

impl Sessions {
    /// Starts one if there is none. It blocks.
    pub(super) fn sandbox_of(&self, session: &Arc<Session>) -> Result<Arc<SessionSandbox>> {
        let mut sandboxes = session.sandboxes.lock();
        ensure!(!session.is_closed(), "the session has ended");
        self.check_sandbox(session, &mut sandboxes);
        if let Some(sandbox) = &sandboxes.current {
            return Ok(sandbox.clone());
        }
        let sandbox = Arc::new(SessionSandbox::start(self, session)?);
        Ok(sandboxes.current.insert(sandbox).clone())
    }

    /// The same, for a call that is no command.
    pub(super) fn sandbox_for_call(
        &self,
        session: &Arc<Session>,
    ) -> Result<Arc<SessionSandbox>, ApiError> {
        self.sandbox_of(session)
            .map_err(|why| ApiError::new(StatusCode::CONFLICT, self.redacted(&format!("{why:#}"))))
    }

    /// Lets go of the current one if it can serve no longer.
    pub(super) fn check_sandbox(&self, session: &Session, sandboxes: &mut Sandboxes) {
        let Some(sandbox) = &sandboxes.current else {
            return;
        };
        let why = if sandbox.with(|_| ()).is_none() {
            "its sandbox was killed"
        } else if identity(&session.workspace.path) != sandbox.workspace_identity {
            "its workspace has been replaced"
        } else if !sandbox.follow(self.generation(), session) {
            "the policy has changed in more than its network rules"
        } else {
            return;
        };
        sandboxes.retired.retain(|it| it.strong_count() > 0);
        sandboxes.retired.push(Arc::downgrade(sandbox));
        sandboxes.current = None;
        self.note_lost_sandbox(session, why);
    }

    pub(super) fn note_lost_sandbox(&self, session: &Session, why: &'static str) {
        session.lose_processes(why);
        self.note(session, "processes_ended", why, &[]);
    }
}

impl SessionSandbox {
    fn start(sessions: &Sessions, session: &Arc<Session>) -> Result<Self> {
        let (generation, host) = (sessions.generation(), &sessions.host);
        let profile = generation
            .profile(&session.terms)
            .map_err(|why| anyhow!(why))?;
        let (policy, mut options) = (
            &profile.policy,
            sessions.options(&session.workspace, &session.terms),
        );
        options.environment = Some(generation.environment.clone());
        let workspace_identity = identity(&options.workspace);
        let (cgroups, _) = hold_limits(policy, &options.workspace)?;
        let draft = Draft::begin(
            Launcher::spawn()?,
            policy.clone(),
            options,
            cgroups,
            &host.locations,
        )?;
        let listening = Arc::downgrade(session);
        let label = Label {
            client: session.id.clone(),
            command_id: None,
            guesses_command: true,
            observers: vec![Arc::new(move |event| {
                _ = listening.upgrade().map(|it| it.publish(event))
            })],
        };
        let (assembly, sandbox) = draft.finish(host, &profile.secrets, label)?;
        let (layers, switch) = (sandbox.layers().clone(), sandbox.switch()?);
        static WARNED: Once = Once::new();
        WARNED.call_once(|| layers.warnings().for_each(|line| tracing::warn!("{line}")));
        let (running, spawner) = sandbox.keep(None)?;
        let key = crate::keys::placeholder_key(&host.locations.state_dir()?)?;
        let this = Self {
            starter: Starter::new(&assembly, spawner, layers),
            placeholders: Placeholders::start(&assembly, &key, session.lost_processes().is_some())?,
            files: assembly.workspace().clone(),
            rules: FilePolicy::new(&assembly.layout, policy.filesystem())?,
            given: Mutex::default(),
            assembly: Arc::new(RwLock::new(Some(assembly))),
            generation: Mutex::new(generation),
            watcher: Mutex::default(),
            workspace_identity,
            profile,
            switch,
        };
        let (assembly, thread) = (this.assembly.clone(), std::thread::Builder::new());
        let watcher = (thread.name("session".into())).spawn(move || watch(running, &assembly));
        *this.watcher.lock() = Some(watcher.context("cannot start a thread")?);
        Ok(this)
    }

    /// `None` once it has ended. It does not end meanwhile.
    pub(super) fn with<T>(&self, work: impl FnOnce(&Assembly) -> T) -> Option<T> {
        self.assembly.read().as_ref().map(work)
    }

    /// Takes on `new`, unless that needs another sandbox.
    fn follow(&self, new: Arc<Generation>, session: &Session) -> bool {
        let mut generation = self.generation.lock();
        let takes = |profile: Profile| {
            let reload =
                |it: &Assembly| it.reload_network(&profile.policy, &profile.secrets).is_ok();
            profile.shape == self.profile.shape && self.with(reload) == Some(true)
        };
        let follows =
            Arc::ptr_eq(&generation, &new) || new.profile(&session.terms).is_ok_and(takes);
        *generation = new;
        follows
    }

    fn end(&self) {
        self.switch.kill();
        let mut watcher = self.watcher.lock();
        let _ = watcher.take().map(JoinHandle::join);
    }
}

impl Drop for SessionSandbox {
    fn drop(&mut self) {
        self.end();
    }
}

fn watch(running: Running, assembly: &RwLock<Option<Assembly>>) {
    let outcome = loop {
        match running.next_event() {
            Ok(launch::Event::Exited(exit)) => break Ok(exit),
            // A command has stopped the process that starts the others.
            Ok(_) => running.signal(Signal::CONT.as_raw(), false),
            Err(error) => break Err(error),
        }
    };
    let taken = assembly.write().take();
    if let Some(mut assembly) = taken {
        let mut summary = Summary::default();
        assembly.settle(outcome, &running, &mut summary);
        drop(running);
        assembly.close(&mut summary);
    }
}
