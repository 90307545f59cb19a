//! Tells which command of a lasting sandbox a process belongs to. Each command leads a session.

use std::sync::Arc;

use egressd_supervisor::Call;
use parking_lot::Mutex;

/// The ids of the running commands, with their sessions, the oldest first. Cheap to clone.
#[derive(Clone, Default)]
pub(super) struct RunningCommands(Arc<Mutex<Vec<(u32, String)>>>);

/// Lists a command until it is dropped.
pub(crate) struct Attribution {
    commands: RunningCommands,
    session: u32,
}

impl RunningCommands {
    pub(super) fn add(&self, session: u32, id: String) -> Attribution {
        self.0.lock().push((session, id));
        Attribution {
            commands: self.clone(),
            session,
        }
    }

    pub(super) fn behind(&self, call: &Call) -> Option<String> {
        if self.0.lock().is_empty() {
            return None;
        }
        let session = call.session()?;
        let commands = self.0.lock();
        let found = commands.iter().find(|(own, _)| *own == session);
        found.map(|(_, id)| id.clone())
    }

    pub(super) fn newest(&self) -> Option<String> {
        self.0.lock().last().map(|(_, id)| id.clone())
    }
}

impl Drop for Attribution {
    fn drop(&mut self) {
        self.commands
            .0
            .lock()
            .retain(|(session, _)| *session != self.session);
    }
}
