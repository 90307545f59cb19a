//! `serve --sessions`: lasting sandboxes in which a remote harness runs commands.
//!
//! A [`Session`] is a workspace, a folder in it, some variables, its latest output and a sandbox,
//! which starts when it is first needed. [`api`] speaks agentsh's HTTP API.

mod api;
mod builtins;
mod command;
mod events;
mod files;
mod job;
mod metrics;
mod output;
mod sandbox;
mod search;
mod session;
mod settings;
mod store;
mod workspace;

use std::collections::BTreeMap;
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
use sha2::{Digest, Sha256};

use crate::admin::{ApiError, ScopedTokens};
use crate::notices::notice;
use crate::sandbox::{Host, Options};
pub use api::routes;
use metrics::Metrics;
use session::Session;
pub(crate) use settings::Generation;
pub use settings::{SessionOptions, parse_duration};
use store::{Store, Terms};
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
    store: Store,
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
            store: Store::new(&host.locations.state_dir()?),
            host,
            flags: flags.clone(),
            generation: Mutex::new(Arc::new(generation)),
            all: Mutex::default(),
            is_closing: AtomicBool::new(false),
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
        sessions.reopen();
        tokio::spawn(sessions.clone().keep_time());
        let roots = &flags.roots;
        notice(format_args!(
            "sessions may work under {roots:?}; their commands are sandboxed and inspected as in `run`"
        ));
        Ok(sessions)
    }

    /// Brings back the sessions that were open when the gateway last stopped.
    fn reopen(&self) {
        for session in self.store.load(&self.flags.roots, &self.host.locations) {
            // One whose terms no longer hold comes back too, and says so at each command.
            let session = self.enter(&mut self.all.lock(), session);
            self.note_lost_sandbox(&session, "the gateway has restarted");
        }
    }

    pub(crate) fn reload(self: &Arc<Self>, generation: Generation) {
        *self.generation.lock() = Arc::new(generation);
        let sessions = self.clone();
        tokio::task::spawn_blocking(move || {
            for session in sessions.list() {
                sessions.check_sandbox(&session, &mut session.sandboxes.lock());
            }
        });
    }

    /// Takes no more sessions or commands, and resolves when none is running.
    pub(crate) async fn drain(&self) {
        self.is_closing.store(true, SeqCst);
        for session in self.list() {
            session.idle().await;
        }
    }

    /// Resolves when no process of any session is left. The sessions stay in the store.
    pub(crate) async fn close(self: &Arc<Self>) {
        const WHY: &str = "the gateway is stopping";
        self.is_closing.store(true, SeqCst);
        let all = self.list();
        for command in all.iter().flat_map(|session| session.running()) {
            command.kill(WHY);
        }
        let ends = all.iter().map(|session| session.halt(WHY));
        futures_util::future::join_all(ends).await;
        all.iter().for_each(|session| session.end_feed());
        if !all.is_empty() {
            tokio::time::sleep(LAST_ANSWERS).await;
        }
    }

    fn generation(&self) -> Arc<Generation> {
        self.generation.lock().clone()
    }

    fn options(&self, workspace: &Workspace, terms: &Terms) -> Options {
        let roots = self.flags.roots.iter().chain(&terms.foreign_home);
        Options {
            workspace: workspace.path.clone(),
            shared_roots: roots.cloned().collect(),
            hidden: self.generation().credential_files.clone(),
            root_link: workspace.link_name().map(Into::into),
            is_lasting: true,
            ..Options::default()
        }
    }

    /// The file rules that a command would have there. Nothing is made.
    fn foresee_layout(
        &self,
        policy: &Policy,
        workspace: &Workspace,
        terms: &Terms,
    ) -> Result<Layout> {
        let options = Options {
            create_nothing: true,
            ..self.options(workspace, terms)
        };
        crate::sandbox::files::layout(policy, &options, &self.host.locations)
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

    fn create(&self, session: Session) -> Result<Arc<Session>, ApiError> {
        let id = &session.id;
        let mut all = self.all.lock();
        self.check_is_open()?;
        // Approvals and events go by this name.
        if all.contains_key(id) || self.generation().clients.contains(id) {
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
        self.store.save(&session).map_err(ApiError::internal)?;
        let session = self.enter(&mut all, session);
        drop(all);
        let path = self.redacted(&session.workspace.path.to_string_lossy());
        let hosts = self.redacted(&session.terms.allow.join(","));
        let details = [
            ("workspace", path.as_str().into()),
            ("role", session.terms.role.as_deref().into()),
            ("allow", Some(&*hosts).filter(|it| !it.is_empty()).into()),
        ];
        self.note(&session, "created", "", &details);
        Ok(session)
    }

    fn enter(&self, all: &mut BTreeMap<String, Arc<Session>>, session: Session) -> Arc<Session> {
        let (session, approvals) = (Arc::new(session), &self.host.approvals);
        approvals.enrol_session(&session.id);
        for entry in &session.terms.allow {
            // No sandbox starts unless the role grants them all, and so unless they are valid.
            let _ = approvals.open_to_session(&session.id, entry);
        }
        all.insert(session.id.clone(), session.clone());
        self.metrics.open.inc();
        session
    }

    /// Kills its processes, waits for that, and forgets it. False if another call has done so.
    async fn end(&self, session: &Arc<Session>, how: &str, why: &'static str) -> bool {
        let is_first = session.halt(why).await;
        if is_first {
            self.store.remove(&session.id);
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
            for session in self.list() {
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

/// A session's own token opens the routes beneath it.
impl ScopedTokens for Sessions {
    fn holder(&self, path: &str, token: &[u8]) -> Option<String> {
        let id = path.strip_prefix("/api/v1/sessions/")?.split('/').next()?;
        let session = self.find(id).ok()?;
        // Only hashes are compared, so timing tells nothing of the token.
        (*session.terms.token_sha256.as_ref()? == token_hash(token))
            .then(|| format!("the token of the session {id}"))
    }
}

fn token_hash(token: &[u8]) -> String {
    hex::encode(Sha256::digest(token))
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
