//! `serve --sessions`: a remote harness's commands, each in a sandbox of its own.
//!
//! A [`Session`] is a workspace, a folder in it, some variables and its latest output. No process
//! of it runs between commands. [`api`] speaks agentsh's HTTP API.

mod api;
mod builtins;
mod command;
mod events;
mod job;
mod metrics;
mod output;
mod pump;
mod search;
mod session;
mod settings;
mod spare;
mod workspace;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use axum::http::StatusCode;
use egressd_approval::Notice;
use egressd_audit::{Event, Kind, Value, Verdict};
use egressd_policy::Policy;
use egressd_sandbox_launch::files::Layout;
use parking_lot::Mutex;
use prometheus::Registry;

use crate::admin::ApiError;
use crate::notices::notice;
use crate::sandbox::{Host, Options, files};
pub use api::routes;
use metrics::Metrics;
use session::Session;
pub(crate) use settings::Generation;
pub use settings::{SessionOptions, parse_duration};
use spare::Spare;
use workspace::Workspace;

/// How often timeouts are looked at.
const TICK: Duration = Duration::from_millis(250);
/// At shutdown, how long the last commands' answers have to reach their clients.
const LAST_ANSWERS: Duration = Duration::from_millis(100);

pub struct Sessions {
    host: Host,
    flags: SessionOptions,
    generation: Mutex<Arc<Generation>>,
    all: Mutex<BTreeMap<String, Arc<Session>>>,
    is_closing: AtomicBool,
    spare: Spare,
    metrics: Metrics,
}

impl Sessions {
    pub(crate) fn start(
        host: Host,
        flags: &SessionOptions,
        generation: Generation,
        registry: &Registry,
    ) -> Result<Arc<Self>> {
        host.approvals.expect_sandboxes_in(&flags.roots);
        let sessions = Arc::new(Self {
            host,
            flags: flags.clone(),
            generation: Mutex::new(Arc::new(generation)),
            all: Mutex::default(),
            is_closing: AtomicBool::new(false),
            spare: Spare::default(),
            metrics: Metrics::new(registry)?,
        });
        let weak = Arc::downgrade(&sessions);
        sessions.host.approvals.queue.listen(move |notice| {
            let (Notice::Asked(waiting) | Notice::Settled(waiting, _)) = notice;
            let session = weak
                .upgrade()
                .and_then(|all| all.find(&waiting.question.client).ok());
            session.inspect(|session| session.note_approval(notice));
        });
        tokio::spawn(sessions.clone().keep_time());
        let roots = &flags.roots;
        notice(format_args!(
            "sessions may work under {roots:?}; their commands are sandboxed and inspected as in `run`"
        ));
        Ok(sessions)
    }

    /// For the commands that start from now on.
    pub(crate) fn reload(&self, generation: Generation) {
        *self.generation.lock() = Arc::new(generation);
    }

    /// Takes no more sessions or commands, and resolves when none is running.
    pub(crate) async fn drain(&self) {
        self.is_closing.store(true, SeqCst);
        for session in self.list() {
            drop(session.turn.lock().await);
        }
    }

    /// Ends every session, and resolves when no process of theirs is left.
    pub(crate) async fn close(self: &Arc<Self>) {
        self.is_closing.store(true, SeqCst);
        let all = self.list();
        for command in all.iter().filter_map(|session| session.running()) {
            command.kill("the gateway is stopping");
        }
        let ends = all
            .iter()
            .map(|session| self.end(session, "destroyed", "the gateway is stopping"));
        futures_util::future::join_all(ends).await;
        self.spare.discard();
        if !all.is_empty() {
            tokio::time::sleep(LAST_ANSWERS).await;
        }
    }

    fn generation(&self) -> Arc<Generation> {
        self.generation.lock().clone()
    }

    fn options(&self, workspace: PathBuf) -> Options {
        Options {
            workspace,
            shared_roots: self.flags.roots.clone(),
            ..Options::default()
        }
    }

    /// The file rules that a command would have there. Nothing is made.
    fn foresee_layout(&self, policy: &Policy, workspace: &Workspace) -> Result<Layout> {
        let options = Options {
            create_nothing: true,
            ..self.options(workspace.path.clone())
        };
        files::layout(policy, &options, &self.host.locations)
    }

    /// Oldest first.
    fn list(&self) -> Vec<Arc<Session>> {
        let mut all: Vec<_> = self.all.lock().values().cloned().collect();
        all.sort_by_key(|session| session.created_at);
        all
    }

    fn find(&self, id: &str) -> Result<Arc<Session>, ApiError> {
        self.all.lock().get(id).cloned().ok_or_else(no_session)
    }

    fn check_is_open(&self) -> Result<(), ApiError> {
        let unavailable = |why: String| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why);
        if self.is_closing.load(SeqCst) {
            return Err(unavailable("the gateway is stopping".into()));
        }
        let health = self.host.recorder.health();
        health.map_err(|why| unavailable(why.to_string()))
    }

    fn create(&self, id: String, workspace: Workspace) -> Result<Arc<Session>, ApiError> {
        let mut all = self.all.lock();
        self.check_is_open()?;
        // Approvals and events go by this name.
        if all.contains_key(&id) || self.generation().clients.contains(&id) {
            let why = "a session, or a client of the policy, has this id already";
            return Err(ApiError::new(StatusCode::CONFLICT, why));
        }
        if all.len() >= self.flags.max_sessions as usize {
            let why = format!(
                "there are {} sessions already (--max-sessions); delete one",
                all.len()
            );
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, why));
        }
        let session = Arc::new(Session::new(id.clone(), workspace, &self.host.locations));
        self.host.approvals.enrol_session(&id);
        all.insert(id, session.clone());
        self.metrics.open.inc();
        drop(all);
        let path = self.redacted(&session.workspace.path.to_string_lossy());
        self.note(
            &session,
            "created",
            "",
            &[("workspace", path.as_str().into())],
        );
        Ok(session)
    }

    /// Kills its command, waits for that, and forgets it. False if another call has done so.
    async fn end(&self, session: &Session, how: &str, why: &'static str) -> bool {
        let is_first = session.close(why);
        let _turn = session.turn.lock().await;
        if is_first {
            self.host.approvals.dismiss_session(&session.id);
            self.note(session, how, why, &[]);
            session.end_feed();
            self.all.lock().remove(&session.id);
            self.metrics.open.dec();
            self.metrics.ended.with_label_values(&[how]).inc();
        }
        is_first
    }

    async fn keep_time(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TICK).await;
            let all = self.list();
            if all.is_empty() {
                self.spare.discard();
            }
            for session in all {
                if let Some(why) = session.overstays(&self.flags) {
                    let sessions = self.clone();
                    tokio::spawn(async move { sessions.end(&session, "expired", why).await });
                }
            }
        }
    }

    /// Records what happened to a session.
    fn note(&self, session: &Session, what: &str, reason: &str, details: &[(&str, Value)]) {
        let event = Event::new(Kind::Session, Verdict::Allow);
        self.record(session, &event.target(what).reason(reason).details(details));
    }

    /// For an event that no sandbox's journal sees.
    fn record(&self, session: &Session, event: &Event) {
        let event = event.client(&session.id);
        self.host.recorder.record(&event);
        session.publish(&event);
    }

    fn redacted(&self, text: &str) -> String {
        self.generation().engine.redact(text).into_owned()
    }
}

fn no_session() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "session not found")
}

/// `prefix`, a dash and a random UUID.
fn new_id(prefix: &str) -> Result<String, ApiError> {
    let bits = u128::from_be_bytes(crate::keys::random().map_err(ApiError::internal)?);
    let hex = format!(
        "{:032x}",
        bits & !(0xf << 76 | 3 << 62) | (4 << 76 | 2 << 62)
    );
    let parts = [
        prefix,
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ];
    Ok(parts.join("-"))
}

/// Microseconds since the Unix epoch, as the audit log counts.
fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
