//! What lasts from one of a session's commands to the next.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use egressd_approval::Notice;
use egressd_audit::{Event, Kind, Verdict};
use egressd_policy::Policy;
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use super::command::{Command, GRACE};
use super::events::SessionEvent;
use super::sandbox::Sandboxes;
use super::store::{Record, Store, Terms};
use super::{SessionOptions, Workspace, now};
use crate::admin::ApiError;
use crate::locations::Locations;
use crate::sandbox::environment::objection;

/// Each can take one of the admin side's calls, which other sessions need too.
pub(super) const MAX_RUNNING_COMMANDS: usize = 32;
/// Of the commands that have ended, whose output can be paged.
const MAX_PAST_COMMANDS: usize = 64;
const MAX_PAST_BYTES: usize = 16 << 20;
const MAX_VARIABLE_BYTES: usize = 256 << 10;
/// How far a listener may fall behind.
const FEED_EVENTS: usize = 1024;

/// None takes away a variable that the sandbox would inherit.
pub(super) type Variables = BTreeMap<String, Option<String>>;

pub(super) struct Session {
    pub(super) id: String,
    pub(super) workspace: Workspace,
    /// In microseconds since the Unix epoch.
    pub(super) created_at: i64,
    pub(super) terms: Terms,
    /// Locked while a sandbox starts or ends, and so never by a task.
    pub(super) sandboxes: Mutex<Sandboxes>,
    is_idle: watch::Sender<bool>,
    inherited: egressd_sandbox_launch::Variables,
    state: Mutex<State>,
}

struct State {
    folder: PathBuf,
    variables: Variables,
    used: Instant,
    /// The oldest first.
    running: Vec<Arc<Command>>,
    /// When its processes were last ended for it, and why.
    lost: Option<(i64, &'static str)>,
    past: VecDeque<Arc<Command>>,
    /// None once the session has ended.
    feed: Option<broadcast::Sender<Arc<SessionEvent>>>,
    published: u64,
    is_closed: bool,
}

impl Session {
    pub(super) fn new(record: Record, locations: &Locations) -> Self {
        let state = State {
            folder: record.folder,
            variables: record.variables,
            used: Instant::now(),
            running: Vec::new(),
            lost: None,
            past: VecDeque::new(),
            feed: Some(broadcast::Sender::new(FEED_EVENTS)),
            published: 0,
            is_closed: false,
        };
        Self {
            id: record.id,
            workspace: record.workspace,
            created_at: record.created_at,
            terms: record.terms,
            sandboxes: Mutex::default(),
            is_idle: watch::Sender::new(true),
            inherited: locations.environment.clone(),
            state: Mutex::new(state),
        }
    }

    pub(super) fn record(&self) -> Record {
        self.record_of(&self.state.lock())
    }

    fn record_of(&self, state: &State) -> Record {
        Record {
            id: self.id.clone(),
            workspace: self.workspace.clone(),
            created_at: self.created_at,
            folder: state.folder.clone(),
            variables: state.variables.clone(),
            terms: self.terms.clone(),
        }
    }

    /// The real path of its current folder.
    pub(super) fn folder(&self) -> PathBuf {
        self.state.lock().folder.clone()
    }

    pub(super) fn variables(&self) -> Variables {
        self.state.lock().variables.clone()
    }

    /// Makes all of the change, or none.
    pub(super) fn change(
        &self,
        folder: Option<PathBuf>,
        changes: Variables,
        store: &Store,
    ) -> Result<(), String> {
        let mut state = self.state.lock();
        let mut variables = state.variables.clone();
        variables.extend(changes);
        variables.retain(|name, value| value.is_some() || self.inherited.get(name).is_some());
        let size = |(name, value): (&String, &Option<String>)| {
            name.len() + value.as_ref().map_or(0, String::len)
        };
        if variables.iter().map(size).sum::<usize>() > MAX_VARIABLE_BYTES {
            return Err(format!(
                "a session's variables may take {MAX_VARIABLE_BYTES} bytes in all"
            ));
        }
        let record = Record {
            folder: folder.unwrap_or_else(|| state.folder.clone()),
            variables,
            ..self.record_of(&state)
        };
        if !state.is_closed {
            store.write(&record).map_err(|why| format!("{why:#}"))?;
        }
        (state.folder, state.variables) = (record.folder, record.variables);
        state.used = Instant::now();
        Ok(())
    }

    pub(super) fn touch(&self) {
        self.state.lock().used = Instant::now();
    }

    /// The oldest first.
    pub(super) fn running(&self) -> Vec<Arc<Command>> {
        self.state.lock().running.clone()
    }

    pub(super) fn command(&self, id: &str) -> Option<Arc<Command>> {
        let state = self.state.lock();
        state
            .running
            .iter()
            .chain(&state.past)
            .find(|command| command.id == id)
            .cloned()
    }

    pub(super) fn begin(&self, command: &Arc<Command>) -> Result<(), ApiError> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(super::no_session());
        }
        if state.running.len() >= MAX_RUNNING_COMMANDS {
            let why =
                format!("{MAX_RUNNING_COMMANDS} commands of this session are running already");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, why));
        }
        state.running.push(command.clone());
        self.is_idle.send_replace(false);
        Ok(())
    }

    pub(super) fn finish_command(&self, command: &Arc<Command>) {
        let state = &mut *self.state.lock();
        state.used = Instant::now();
        state.running.retain(|other| other.id != command.id);
        self.is_idle.send_replace(state.running.is_empty());
        state.past.push_back(command.clone());
        let bytes = |past: &VecDeque<Arc<Command>>| {
            past.iter()
                .map(|command| command.kept_bytes())
                .sum::<usize>()
        };
        while state.past.len() > MAX_PAST_COMMANDS || bytes(&state.past) > MAX_PAST_BYTES {
            state.past.pop_front();
        }
    }

    /// Resolves when no command is running.
    pub(super) async fn idle(&self) {
        let _ = self.is_idle.subscribe().wait_for(|is_idle| *is_idle).await;
    }

    /// Lets no further command begin, and resolves when no process is left. False if another call
    /// came first.
    pub(super) async fn halt(self: &Arc<Self>, why: &'static str) -> bool {
        let was_closed = std::mem::replace(&mut self.state.lock().is_closed, true);
        self.running().iter().for_each(|command| command.stop(why));
        let _ = tokio::time::timeout(GRACE * 2, self.idle()).await;
        let session = self.clone();
        let _ = tokio::task::spawn_blocking(move || session.sandboxes.lock().end_all()).await;
        self.idle().await;
        !was_closed
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    pub(super) fn lose_processes(&self, why: &'static str) {
        self.state.lock().lost = Some((now(), why));
    }

    pub(super) fn lost_processes(&self) -> Option<(i64, &'static str)> {
        self.state.lock().lost
    }

    pub(super) fn state(&self) -> &'static str {
        match &*self.state.lock() {
            state if state.is_closed => "stopping",
            state if !state.running.is_empty() => "busy",
            _ => "ready",
        }
    }

    /// Why its time is up, if it is.
    pub(super) fn overstays(&self, flags: &SessionOptions) -> Option<&'static str> {
        let state = self.state.lock();
        if state.is_closed {
            return None;
        }
        if Duration::from_micros((now() - self.created_at).max(0) as u64) > flags.session_timeout {
            return Some("the session ran into --session-timeout");
        }
        (state.running.is_empty() && state.used.elapsed() > flags.session_idle)
            .then_some("the session ran into --session-idle")
    }

    pub(crate) fn listen(&self) -> Option<broadcast::Receiver<Arc<SessionEvent>>> {
        self.state
            .lock()
            .feed
            .as_ref()
            .map(broadcast::Sender::subscribe)
    }

    pub(super) fn end_feed(&self) {
        self.state.lock().feed = None;
    }

    /// Shows an event to the listeners, and keeps it for the answer to the command that it is of.
    pub(super) fn publish(&self, event: &Event) {
        let mut state = self.state.lock();
        state.published += 1;
        let time = now();
        let event = Arc::new(SessionEvent::new(
            format!("{time}-{}", state.published),
            time,
            event,
        ));
        if let Some(command) = state
            .running
            .iter()
            .find(|command| command.id == event.command_id)
        {
            command.note(event.clone());
        }
        let _ = state.feed.as_ref().map(|feed| feed.send(event));
    }

    /// The queue records these itself.
    pub(super) fn note_approval(&self, notice: Notice) {
        let (waiting, verdict, reason) = match notice {
            Notice::Asked(waiting) => (waiting, Verdict::Ask, ""),
            Notice::Settled(waiting, answer) if answer.is_allowed => {
                (waiting, Verdict::Allow, &*answer.reason)
            }
            Notice::Settled(waiting, answer) => (waiting, Verdict::Deny, &*answer.reason),
        };
        let question = &waiting.question;
        let details = [
            ("command_id", question.command_id.as_str().into()),
            ("id", waiting.id.as_str().into()),
            ("topic", question.topic.as_str().into()),
        ];
        let event = Event::new(Kind::Approval, verdict).client(&self.id);
        self.publish(
            &event
                .target(&question.target)
                .rule(&question.rule)
                .reason(reason)
                .details(&details),
        );
    }
}

pub(super) fn is_variable_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    !name.is_empty() && name.bytes().all(is_plain)
}

/// Says which of these variables is the sandbox's own, if one is.
pub(super) fn check_variables(policy: &Policy, variables: &Variables) -> Result<(), String> {
    variables
        .keys()
        .try_for_each(|name| match objection(policy, name) {
            Some(why) => Err(format!("the variable {name} cannot be changed: {why}")),
            None => Ok(()),
        })
}
