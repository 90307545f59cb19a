//! What lasts from one of a session's commands to the next.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use egressd_approval::Notice;
use egressd_audit::{Event, Kind, Verdict};
use egressd_policy::Policy;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::command::Command;
use super::events::SessionEvent;
use super::{SessionOptions, Workspace, now};
use crate::locations::Locations;
use crate::sandbox::environment::objection;

/// Each takes one of the admin side's calls, which other sessions need too.
const MAX_WAITING_COMMANDS: usize = 32;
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
    /// Held from before a command starts until its sandbox has gone. Others wait in order.
    pub(super) turn: Arc<tokio::sync::Mutex<()>>,
    /// A place for each command that waits for its turn.
    pub(super) queue: tokio::sync::Semaphore,
    inherited: egressd_sandbox_launch::Variables,
    born: Instant,
    state: Mutex<State>,
}

struct State {
    folder: PathBuf,
    variables: Variables,
    used: Instant,
    running: Option<Arc<Command>>,
    past: VecDeque<Arc<Command>>,
    /// None once the session has ended.
    feed: Option<broadcast::Sender<Arc<SessionEvent>>>,
    published: u64,
    is_closed: bool,
}

impl Session {
    pub(super) fn new(id: String, workspace: Workspace, locations: &Locations) -> Self {
        let state = State {
            folder: workspace.path.clone(),
            variables: Variables::new(),
            used: Instant::now(),
            running: None,
            past: VecDeque::new(),
            feed: Some(broadcast::Sender::new(FEED_EVENTS)),
            published: 0,
            is_closed: false,
        };
        Self {
            id,
            workspace,
            created_at: now(),
            turn: Arc::default(),
            queue: tokio::sync::Semaphore::new(MAX_WAITING_COMMANDS),
            inherited: locations.environment.clone(),
            born: Instant::now(),
            state: Mutex::new(state),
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
    pub(super) fn change(&self, folder: Option<PathBuf>, changes: Variables) -> Result<(), String> {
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
        state.variables = variables;
        state.used = Instant::now();
        if let Some(folder) = folder {
            state.folder = folder;
        }
        Ok(())
    }

    pub(super) fn running(&self) -> Option<Arc<Command>> {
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

    /// False if the session has been closed.
    pub(super) fn begin(&self, command: &Arc<Command>) -> bool {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.running = Some(command.clone());
        }
        !state.is_closed
    }

    pub(super) fn finish_command(&self) {
        let state = &mut *self.state.lock();
        state.used = Instant::now();
        state.past.extend(state.running.take());
        let bytes = |past: &VecDeque<Arc<Command>>| {
            past.iter()
                .map(|command| command.kept_bytes())
                .sum::<usize>()
        };
        while state.past.len() > MAX_PAST_COMMANDS || bytes(&state.past) > MAX_PAST_BYTES {
            state.past.pop_front();
        }
    }

    /// Lets no further command begin, and stops the one that runs. False if it was closed already.
    pub(super) fn close(&self, why: &'static str) -> bool {
        let was_closed = std::mem::replace(&mut self.state.lock().is_closed, true);
        self.running().inspect(|command| command.stop(why));
        !was_closed
    }

    pub(super) fn state(&self) -> &'static str {
        match &*self.state.lock() {
            state if state.is_closed => "stopping",
            state if state.running.is_some() => "busy",
            _ => "ready",
        }
    }

    /// Why its time is up, if it is.
    pub(super) fn overstays(&self, flags: &SessionOptions) -> Option<&'static str> {
        let state = self.state.lock();
        if state.is_closed {
            return None;
        }
        if self.born.elapsed() > flags.session_timeout {
            return Some("the session ran into --session-timeout");
        }
        (state.running.is_none() && state.used.elapsed() > flags.session_idle)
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
        let id = format!("{}-{}", self.created_at, state.published);
        let event = Arc::new(SessionEvent::new(id, now(), event));
        if let Some(command) = state
            .running
            .as_ref()
            .filter(|command| command.id == event.command_id)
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
