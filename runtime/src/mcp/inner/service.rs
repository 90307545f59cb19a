//! The side that runs outside the sandbox. All that it reads comes from the agent.

use std::collections::HashMap;
use std::ffi::OsString;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use egressd_mcp::Conversation;
use egressd_policy::Loader;
use parking_lot::Mutex;

use super::{Greeting, Welcome, receive, send};
use crate::mcp::relay::{Ends, Relay};
use crate::mcp::{Guards, name};

/// Tunnels at once. A server has one that lasts.
const MAX_TUNNELS: usize = 128;
/// For a greeting, and for the second tunnel.
const PATIENCE: Duration = Duration::from_secs(30);

struct Service {
    guards: Arc<Guards>,
    last_number: AtomicU64,
    waiting: Mutex<HashMap<u64, mpsc::SyncSender<UnixStream>>>,
}

/// The handler of a sandbox's tunnels. It costs nothing until there is one.
pub(crate) fn serve(guards: Arc<Guards>) -> impl Fn(UnixStream) + Send + Sync {
    let service = Arc::new(Service {
        guards,
        last_number: AtomicU64::new(0),
        waiting: Mutex::default(),
    });
    move |stream| {
        if Arc::strong_count(&service) <= MAX_TUNNELS {
            let service = service.clone();
            let thread = std::thread::Builder::new().name("mcp-inner".into());
            let _ = thread.spawn(move || service.attend(stream));
        }
    }
}

impl Service {
    fn attend(&self, stream: UnixStream) -> Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        let greeting = receive(&stream)?;
        stream.set_read_timeout(None)?;
        let conversation = match greeting {
            Greeting::Client { name, argv, rules } => self.converse(name, argv, &rules),
            Greeting::Server(number) => {
                let client = self.waiting.lock().remove(&number);
                return Ok(client.context("nobody waits")?.send(stream)?);
            }
        };
        match conversation {
            Ok(conversation) => self.relay(conversation, &stream),
            Err(cause) => Ok(send(&stream, &Welcome::Err(format!("{cause:#}")))?),
        }
    }

    fn converse(
        &self,
        name: Option<String>,
        argv: Vec<String>,
        rules: &serde_json::Value,
    ) -> Result<Conversation> {
        let name = name.map(|name| name::parse(&name)).transpose();
        let name = name.map_err(|cause| anyhow!("{cause}"))?;
        let name = name.map(|name| self.guards.journal.redacted(&name));
        // That section names no file, so reading it touches none.
        let text = serde_json::json!({"mcp": rules}).to_string();
        let inner = Loader::new().file("the server's policy", text).load()?;
        let argv: Vec<_> = argv.into_iter().map(OsString::from).collect();
        self.guards.converse(name.as_deref(), &argv, Some(inner))
    }

    fn relay(&self, conversation: Conversation, client: &UnixStream) -> Result<()> {
        let (sender, arrival) = mpsc::sync_channel(1);
        let number = self.last_number.fetch_add(1, Relaxed);
        self.waiting.lock().insert(number, sender);
        let server = send(client, &Welcome::Ok(number)).map(|()| arrival.recv_timeout(PATIENCE));
        self.waiting.lock().remove(&number);
        let ends = |stream: &UnixStream| {
            let (from, to) = (stream.try_clone()?.into(), stream.try_clone()?.into());
            std::io::Result::Ok(Ends { from, to })
        };
        let (sides, journal) = ([ends(client)?, ends(&server??)?], &self.guards.journal);
        Relay::start(conversation, journal.clone(), sides, Weak::new(), None)?
            .finish_after_output();
        Ok(client.shutdown(Shutdown::Both)?)
    }
}
