//! Makes the guard for each stdio server of one sandbox.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use egressd_audit::Recorder;
use egressd_dlp::Engine;
use egressd_mcp::{Conversation, Guard, Server};
use egressd_policy::Policy;

use super::{FileRules, PinFolder, name, secrets};
use crate::sandbox::Journal;

pub struct Guards {
    pub(crate) policy: Arc<Policy>,
    pub(crate) engine: Engine,
    pub(crate) journal: Journal,
    pub(crate) recorder: Recorder,
    pub(crate) files: FileRules,
    pub(crate) workspace: PathBuf,
    pub(crate) state: PathBuf,
}

impl Guards {
    /// `inner` is given for a server that the sandbox's command started: the rules that it brings.
    pub fn converse(
        &self,
        name: Option<&str>,
        argv: &[OsString],
        inner: Option<Policy>,
    ) -> Result<Conversation> {
        let names_servers = |policy: &Policy| policy.mcp().servers().next().is_some();
        // A guessed name might slip past the very rule that was written for this server.
        ensure!(
            name.is_some() || !(names_servers(&self.policy) || inner.iter().any(names_servers)),
            "the policy has rules for certain MCP servers; say which this is, with --name"
        );
        let workspace = self.workspace.display();
        let (name, key) = match name {
            Some(name) => (name.to_owned(), format!("named {}", name.to_lowercase())),
            None => {
                let name = name::guess(argv);
                (
                    self.journal.redacted(&name),
                    format!("in {workspace} {name}"),
                )
            }
        };
        let (policy, key) = match inner {
            // An agent can pose as any server, so it must not set the pins that hold outside.
            Some(inner) => (
                Arc::new(inner.within_mcp_rules_of(&self.policy)),
                format!("sandboxed in {workspace} {key}"),
            ),
            None => (self.policy.clone(), key),
        };
        let screen = secrets::screen(self, &name);
        let server = Server {
            name,
            key,
            files: Some(Arc::new(self.files.clone().for_server(argv))),
            is_local: true,
        };
        let pins = Arc::new(PinFolder::new(&self.state));
        let guard = Guard::new(policy, server, pins, Box::new(self.journal.clone()));
        Ok(Conversation::new(guard, screen))
    }
}
