//! Describes a command: run as the world's user, in the workspace, with a scrubbed environment.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::{Output, PATIENCE, Process, User, World, machine};

#[must_use = "finish with run(), ok() or spawn()"]
pub(crate) struct Cmd {
    command: Command,
    shown: String,
    input: Vec<u8>,
    limit: Duration,
}

impl World {
    /// A program found on a fixed PATH, which has `egressd` and `sandbox-launch` first.
    pub(crate) fn cmd(&self, program: impl AsRef<OsStr>) -> Cmd {
        self.cmd_as(self.user, program)
    }

    /// A shell script, outside any sandbox.
    pub(crate) fn sh(&self, script: &str) -> Cmd {
        self.cmd("sh").args(["-c", script])
    }

    /// As [`Self::cmd`], for a server that must run as a certain user.
    pub(crate) fn cmd_as(&self, user: User, program: impl AsRef<OsStr>) -> Cmd {
        let id = user.id();
        // Each wrapper replaces itself with the program, so the pid is the program's.
        let wrapper = match user {
            User::Root => "env".to_owned(),
            User::Ordinary if self.has_real_root() => {
                format!("setpriv --reuid={id} --regid={id} --clear-groups")
            }
            User::Ordinary => format!("unshare --map-user={id} --map-group={id}"),
        };
        let mut words = wrapper.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .current_dir(&self.workspace)
            .env_clear()
            .env("HOME", &self.home)
            .envs([("PATH", machine::PATH), ("LANG", "C.UTF-8")])
            .envs([("USER", user.name()), ("LOGNAME", user.name())]);
        let cmd = Cmd {
            command,
            shown: format!("{}$", user.name()),
            input: Vec::new(),
            limit: PATIENCE,
        };
        cmd.arg(program)
    }
}

impl Cmd {
    pub(crate) fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.shown += &format!(" {}", argument.as_ref().display());
        self.command.arg(argument);
        self
    }

    pub(crate) fn args(self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        arguments.into_iter().fold(self, Self::arg)
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn env_remove(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    pub(crate) fn cwd(mut self, folder: impl AsRef<Path>) -> Self {
        self.command.current_dir(folder);
        self
    }

    /// What the program reads first on standard input.
    pub(crate) fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// Replaces [`PATIENCE`] as the limit on each wait for this program.
    pub(crate) fn timeout(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Starts the program, leaving its standard input open.
    #[track_caller]
    pub(crate) fn spawn(self) -> Process {
        let process = Process::start(self.command, self.shown, self.limit);
        process.send(self.input);
        process
    }

    /// Runs the program to its end, whatever its status.
    #[track_caller]
    pub(crate) fn run(self) -> Output {
        self.spawn().wait()
    }

    /// Runs the program, requires status 0, and gives its standard output without final newlines.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        self.run().ok()
    }
}
