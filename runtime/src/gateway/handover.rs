//! Leaves a gateway's sockets to another process, which accepts on them already.

use std::time::Duration;

use futures_util::future::join3;

use super::Gateway;

/// Time for the admin calls and lookups that were just accepted, which no drain waits for.
const LAST_ANSWERS: Duration = Duration::from_secs(1);

impl Gateway {
    /// Stops accepting, on the admin side too, so that no probe finds this process not ready. The future
    /// resolves once its connections and commands have ended.
    #[doc(hidden)]
    pub fn hand_over(&self) -> impl Future + use<> {
        let services = &self.services;
        services.admin.as_ref().inspect(|admin| admin.abort());
        let sessions = services.sessions.clone();
        let commands = async move {
            if let Some(sessions) = sessions {
                sessions.drain().await;
            }
        };
        let connections = services.instance.drain();
        join3(connections, commands, tokio::time::sleep(LAST_ANSWERS))
    }
}
