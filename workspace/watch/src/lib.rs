//! Serves a sandbox's workspace through FUSE, judging and recording each operation.
//!
//! The kernel names files by number. `nodes` turns a number into a path, the file policy decides on it,
//! and `backing` opens exactly that path, beneath the workspace and through no link. `entries`,
//! `contents`, `attributes` and `folders` are the operations, `held` makes one wait for a person, and
//! `protocol` speaks to the kernel.

mod action;
mod attributes;
mod backing;
mod contents;
mod entries;
mod folders;
mod handles;
mod held;
mod moving;
mod nodes;
mod protocol;
mod workspace;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;

use egressd_approval::{Answer, Question};
use egressd_audit::Event;
use egressd_file_policy::FilePolicy;
use egressd_workspace::Workspace as Files;
use fuser::{Config, Session, SessionACL};
use rustix::thread::CapabilitySet;

use held::Server;
use workspace::Workspace;

const MIN_THREADS: usize = 2;
const MAX_THREADS: usize = 8;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "cannot watch the workspace: its file system ignores case, so another spelling would get \
         round each rule; move the workspace, or turn filesystem.watch off"
    )]
    IgnoresCase,
    #[error("cannot watch the workspace: {0}")]
    Io(#[from] io::Error),
}

/// Where the server's events and questions go. No method may block.
pub trait Witness: Send + Sync + 'static {
    /// The text with its secrets masked.
    fn redacted(&self, text: &str) -> String;
    /// While this is false, what would have to be recorded is refused.
    fn can_record(&self) -> bool;
    fn record(&self, event: &Event, remedy: Option<&str>);
    fn ask_then(&self, question: Question, resume: Box<dyn FnOnce(Answer) + Send>);
}

/// Starts to serve `device`. The threads end by themselves when the sandbox's mounts have gone. If
/// they fail, the device closes, and the workspace answers everything with an error.
pub fn serve(
    device: OwnedFd,
    rules: FilePolicy,
    files: Arc<Files>,
    witness: impl Witness,
) -> Result<(), Error> {
    let workspace = Workspace::open(rules, files, Box::new(witness))?;
    let (started, start) = std::sync::mpsc::sync_channel(1);
    thread::Builder::new().name("watch".into()).spawn(move || {
        match connect(device, workspace) {
            Ok(session) => {
                let _ = started.send(Ok(()));
                let _ = session.run();
            }
            Err(error) => _ = started.send(Err(error)),
        }
    })?;
    Ok(start.recv().map_err(io::Error::other)??)
}

fn connect(device: OwnedFd, workspace: Workspace) -> io::Result<Session<protocol::Protocol>> {
    // Root has no capabilities in the sandbox, so it gets none through the server. They belong to a
    // thread, and each of the server's starts from this one.
    let mut capabilities = rustix::thread::capabilities(None)?;
    capabilities.effective = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, capabilities)?;

    let server = Arc::new(Server::start(workspace)?);
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut config = Config::default();
    config.n_threads = Some(cores.clamp(MIN_THREADS, MAX_THREADS));
    let protocol = protocol::Protocol(server.clone());
    // The kernel itself admits only the user who mounted it.
    let session = Session::from_fd(protocol, device, SessionACL::All, config)?;
    server.workspace.connect(session.notifier());
    Ok(session)
}
