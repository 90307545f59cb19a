//! A sandbox's own events. Each goes to the audit log and, like the proxy's, to the observers and
//! into the tally.

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use egressd_approval::{Answer, ApprovalQueue, Question};
use egressd_audit::{Event, Kind, Recorder, Unavailable, Verdict};
use egressd_dlp::{Engine, Finding};
use egressd_policy::DlpAction;
use egressd_proxy::Setup;
use egressd_sandbox_launch::{Layers, Stream};
use egressd_supervisor::Call;
use parking_lot::RwLock;

use super::Host;
use super::attribution::{Attribution, RunningCommands};
use super::command_line::command_line;
use super::summary::UNREAD_ENV_FILES;
use super::tally::{TERMINAL, Tally};

const SSH_PORT: u16 = 22;

type Observer = Arc<dyn Fn(&Event) + Send + Sync>;

/// Whose a sandbox's events are, where a process has several.
#[derive(Clone, Default)]
pub struct Label {
    /// The events' `client`.
    pub client: String,
    /// Their detail `command_id`.
    pub(crate) command_id: Option<String>,
    /// Whether an event that no process can be named for goes to the newest running command.
    pub(crate) guesses_command: bool,
    /// Each is handed every event, the proxy's too, and must not block.
    pub(crate) observers: Vec<Observer>,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Journal {
    recorder: Recorder,
    queue: ApprovalQueue,
    engine: Arc<RwLock<Engine>>,
    /// Until the command's own exec has been recorded.
    is_launching: Arc<AtomicBool>,
    label: Arc<Label>,
    tally: Arc<Mutex<Tally>>,
    /// Further tallies, which count what is refused while their commands run.
    followers: Arc<Mutex<Vec<Weak<Mutex<Tally>>>>>,
    commands: RunningCommands,
    served: Arc<ServedHosts>,
}

/// The hosts and ports that have had a request, for which a client has accepted the run's
/// certificate. Two may share a flag, which
/// keeps a lock off each request's path and at worst costs a hint.
struct ServedHosts([AtomicBool; 1024]);

impl ServedHosts {
    fn flag(&self, host: &str, port: u16) -> &AtomicBool {
        let hash = host.bytes().fold(usize::from(port), |hash, byte| {
            hash.wrapping_mul(31) ^ usize::from(byte)
        });
        &self.0[hash % self.0.len()]
    }
}

impl Journal {
    pub(super) fn new(host: &Host, engine: Engine, label: Label) -> Self {
        Self {
            recorder: host.recorder.clone(),
            queue: host.approvals.queue.clone(),
            engine: Arc::new(RwLock::new(engine)),
            is_launching: Arc::new(true.into()),
            label: Arc::new(label),
            tally: Arc::default(),
            followers: Arc::default(),
            commands: RunningCommands::default(),
            served: Arc::new(ServedHosts([const { AtomicBool::new(false) }; _])),
        }
    }

    /// For one of a lasting sandbox's commands.
    pub(crate) fn for_command(&self, id: &str) -> Self {
        self.labelled(Some(id.into()))
    }

    fn labelled(&self, command_id: Option<String>) -> Self {
        let label = Label {
            command_id,
            guesses_command: false,
            ..Label::clone(&self.label)
        };
        Self {
            label: Arc::new(label),
            ..self.clone()
        }
    }

    /// The same, with a tally of its own.
    pub(super) fn apart(self) -> Self {
        Self {
            tally: Arc::default(),
            ..self
        }
    }

    /// For a journal that is [apart](Self::apart): counts what the whole sandbox is refused too.
    pub(crate) fn follow_refusals(&self) {
        let mut followers = lock(&self.followers);
        followers.retain(|it| it.strong_count() > 0);
        followers.push(Arc::downgrade(&self.tally));
    }

    fn count(&self, event: &Event, remedy: Option<&str>, allow_entry: Option<&str>) {
        self.lock().add(event, remedy, allow_entry);
        if event.kind != Kind::Dlp || !event.host.is_empty() {
            let followers = Vec::from_iter(lock(&self.followers).iter().filter_map(Weak::upgrade));
            (followers.iter()).for_each(|it| lock(it).add(event, remedy, allow_entry));
        }
    }

    fn command_id(&self) -> Option<String> {
        match self.label.guesses_command {
            true => self.commands.newest(),
            false => self.label.command_id.clone(),
        }
    }

    /// For what the sandbox writes: it knows the sandbox's own secrets.
    pub(crate) fn output_engine(&self) -> Engine {
        self.engine.read().clone()
    }

    /// Has the engine learn of more secrets.
    pub(crate) fn teach(&self, add: impl FnOnce(Engine) -> Engine) {
        let mut engine = self.engine.write();
        *engine = add(engine.clone());
    }

    /// Counts the processes of `session` as those of this journal's command.
    pub(crate) fn attribute(&self, session: u32) -> Option<Attribution> {
        Some(self.commands.add(session, self.label.command_id.clone()?))
    }

    /// The journal of the command that made `call`, if that is known.
    pub(super) fn for_caller(&self, call: &Call) -> Self {
        match self.commands.behind(call) {
            None if !self.label.guesses_command => self.clone(),
            id => self.labelled(id),
        }
    }

    /// Labels an event, records it, tells the observers, and counts it for the summary if it is a
    /// denial or a finding. Its text must be [`redacted`](Self::redacted) already. It never waits.
    pub fn record(&self, event: &Event, remedy: Option<&str>) {
        match remedy.map(|remedy| self.redacted(remedy)) {
            Some(remedy) => {
                let details = [event.details, &[("remedy", remedy.as_str().into())]].concat();
                self.write(&event.details(&details));
            }
            None => self.write(event),
        }
        if event.verdict == Verdict::Deny || event.kind == Kind::Dlp {
            self.count(event, remedy, None);
        }
    }

    pub(crate) fn write(&self, event: &Event) {
        let id = self.command_id();
        let labelled = id
            .as_deref()
            .map(|id| [&[("command_id", id.into())], event.details].concat());
        let details = labelled.as_deref().unwrap_or(event.details);
        let event = event.client(&self.label.client).details(details);
        self.recorder.record(&event);
        if event.kind != Kind::Start {
            self.is_launching.store(false, Relaxed);
        }
        self.notify(&event);
    }

    fn notify(&self, event: &Event) {
        for observer in &self.label.observers {
            observer(event);
        }
    }

    /// Empty unless the sandbox is a session's.
    pub(super) fn client(&self) -> &str {
        &self.label.client
    }

    pub fn redacted(&self, text: &str) -> String {
        self.engine().redact(text).into_owned()
    }

    /// The launch does not wait for the search for env files: the command has read nothing yet.
    fn engine(&self) -> Engine {
        match self.is_launching.load(Relaxed) {
            true => self.engine.read().without_waiting(),
            false => self.output_engine(),
        }
    }

    /// Puts a question to a person in this sandbox's name; see [`ApprovalQueue::ask_then`].
    pub(crate) fn ask_then(
        &self,
        question: Question,
        resume: impl FnOnce(Answer) + Send + 'static,
    ) {
        self.queue.ask_then(
            question
                .client(&self.label.client)
                .command_id(self.command_id().as_deref()),
            resume,
        );
    }

    /// Has the proxy, which records its events itself, label them and show them to this journal.
    pub(super) fn follow(&self, setup: Setup) -> Setup {
        let (journal, labeller) = (self.clone(), self.clone());
        let setup = setup.label(&self.label.client, move || labeller.command_id());
        setup.observe(move |observed| {
            let event = observed.event;
            journal.notify(event);
            if event.port == SSH_PORT && event.verdict != Verdict::Deny {
                journal.lock().used_ssh = true;
            }
            if !event.target.is_empty() {
                journal
                    .served
                    .flag(event.host, event.port)
                    .store(true, Relaxed);
            }
            if event.error().is_some() {
                journal.lock().had_errors = true;
            }
            if event.verdict != Verdict::Allow && !event.is_closing() || observed.remedy.is_some() {
                journal.count(event, observed.remedy, observed.allow_entry);
            }
        })
    }

    pub(crate) fn tally(&self) -> Tally {
        let mut tally: Tally = std::mem::take(&mut self.lock());
        tally.drop_guesses(|it| self.served.flag(&it.host, it.port).load(Relaxed));
        tally
    }

    /// The words as one line for a shell, with no secret in it.
    pub fn command_line(&self, command: &[OsString]) -> String {
        command_line(&self.engine(), command)
    }

    /// An error while the log cannot take an event, and a new action must be refused.
    pub(super) fn health(&self) -> Result<(), Unavailable> {
        self.recorder.health()
    }

    pub(crate) fn start(
        &self,
        command: &[OsString],
        policy: &str,
        layers: &Layers,
        workspace: &Path,
    ) {
        let command = self.command_line(command);
        let (layers, workspace) = (layers.names().join(","), workspace.to_string_lossy());
        let details = [
            ("policy", policy.into()),
            ("layers", layers.as_str().into()),
            ("workspace", (*workspace).into()),
        ];
        self.write(
            &Event::new(Kind::Start, Verdict::Allow)
                .target(&command)
                .details(&details),
        );
    }

    pub fn end(&self, exit: u8) {
        self.write(&Event::new(Kind::End, Verdict::Allow).details(&[("exit", exit.into())]));
    }

    pub(crate) fn output_finding(&self, finding: &Finding, action: DlpAction, stream: Stream) {
        let verdict = match action {
            DlpAction::Block => Verdict::Deny,
            DlpAction::Redact => Verdict::Redact,
            DlpAction::Report | DlpAction::Off => Verdict::Report,
        };
        let place = match stream {
            Stream::Terminal => TERMINAL,
            Stream::Error => "stderr",
            _ => "stdout",
        };
        let fingerprint = finding.fingerprint().to_string();
        let details = [
            ("fingerprint", fingerprint.as_str().into()),
            ("name", finding.known_name().into()),
        ];
        let event = Event::new(Kind::Dlp, verdict)
            .target(place)
            .rule(finding.rule().id());
        let event = event
            .reason("a secret in the command's output")
            .details(&details);
        self.record(&event, None);
    }

    pub(super) fn note_program(&self, file: &Path) {
        self.lock().add_program(file);
    }

    pub(super) fn needed_nesting(&self, program: &'static str) {
        self.lock().needed_nesting = Some(program);
    }

    pub(super) fn masked_binary_output(&self) {
        self.lock().masked_binary = true;
    }

    pub(super) fn unread_env_files(&self) {
        let event = Event::new(Kind::File, Verdict::Report).rule("env-files");
        self.write(&event.reason(UNREAD_ENV_FILES));
        self.lock().has_unread_env_files = true;
    }

    fn lock(&self) -> MutexGuard<'_, Tally> {
        lock(&self.tally)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
