//! What to run in a sandbox.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// A program for [`Sandbox::spawn`](crate::Sandbox::spawn). It has no `Debug`, since its
/// arguments may hold secrets.
#[derive(Clone)]
#[must_use]
pub struct Command {
    pub(super) argv: Vec<OsString>,
    pub(super) folder: PathBuf,
    pub(super) terminal: Option<(u16, u16)>,
    pub(super) timeout: Option<Duration>,
}

impl Command {
    /// A name with no slash is looked up on the sandbox's PATH.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self {
            argv: vec![program.into()],
            folder: PathBuf::new(),
            terminal: None,
            timeout: None,
        }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.argv.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// A relative path starts at the workspace.
    pub fn current_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = folder.into();
        self
    }

    /// Gives it a terminal of its own, in place of pipes.
    pub fn terminal(mut self, rows: u16, columns: u16) -> Self {
        self.terminal = Some((rows, columns));
        self
    }

    /// After this long its process group gets SIGTERM, and two seconds later SIGKILL.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }
}
