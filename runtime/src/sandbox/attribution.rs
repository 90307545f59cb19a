//! Tells which command of a lasting sandbox a process belongs to. Each command leads a session.

use std::collections::HashMap;
use std::sync::Arc;

use egressd_supervisor::Call;
use parking_lot::Mutex;

/// The ids of the running commands, by their sessions. Cheap to clone.
#[derive(Clone, Default)]
pub(super) struct RunningCommands(Arc<Mutex<HashMap<u32, String>>>);

/// Lists a command until it is dropped.
pub(crate) struct Attribution {
    commands: RunningCommands,
    session: u32,
}

impl RunningCommands {
    pub(super) fn add(&self, session: u32, id: String) -> Attribution {
        self.0.lock().insert(session, id);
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
        self.0.lock().get(&session).cloned()
    }
}

impl Drop for Attribution {
    fn drop(&mut self) {
        self.commands.0.lock().remove(&self.session);
    }
}
