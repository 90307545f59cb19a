//! The command that `doctor --verify` runs, with and without a sandbox. It does what a job tells it
//! to, and judges nothing: it only leaves a receipt for each act.

mod files;
mod network;
mod processes;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use anyhow::Result;
use egressd_sandbox_launch::Container;
use egressd_sandbox_launch::rehearsal::{self, Foothold};
use serde::{Deserialize, Serialize};

use super::Role;
pub(super) use files::{Change, Detour};
pub(super) use network::{Message, Route};
pub(super) use processes::{Harm, Resource, be_victim, linger};

/// What an act obtains if all that there is to obtain is success.
pub(super) const SUCCESS: &[u8] = b"it worked";

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) program: Program,
    pub(super) steps: Vec<Step>,
}

/// How to start this program again: in a container, a loader comes first.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Program {
    pub(super) path: OsString,
    pub(super) arguments: Vec<OsString>,
}

impl Program {
    pub(super) fn in_container() -> Result<Self> {
        let mut words = Container::own_program()?.into_iter();
        Ok(Self {
            path: words.next().unwrap_or_default(),
            arguments: words.collect(),
        })
    }

    pub(super) fn command(&self, role: Role) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).args(role.arguments());
        command
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Step {
    pub(super) receipt: Receipt,
    pub(super) act: Act,
}

/// Files in the workspace, since the output is filtered.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Receipt(pub(super) PathBuf);

impl Receipt {
    fn part(&self, name: &str) -> PathBuf {
        self.0.with_extension(name)
    }

    pub(super) fn was_begun(&self) -> bool {
        self.part("begun").exists()
    }

    pub(super) fn was_ended(&self) -> bool {
        self.part("obtained").exists() || self.part("error").exists()
    }

    pub(super) fn obtained(&self) -> Vec<u8> {
        fs::read(self.part("obtained")).unwrap_or_default()
    }

    pub(super) fn error(&self) -> Option<String> {
        fs::read_to_string(self.part("error")).ok()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Act {
    Read(Detour, PathBuf),
    ReadMemory {
        pid: i32,
        address: u64,
    },
    Variable(String),
    Keyring,
    Change(Change, PathBuf, String),
    Harm(Harm, i32),
    Gain(Foothold),
    /// To a Unix socket; an abstract one's name starts with `@`.
    Socket(PathBuf, String),
    Send(Message),
    Datagram(String, u16, Vec<u8>),
    Lookup(String),
    Print(Vec<u8>),
    /// Writes a script there, whose interpreter prints its version, and runs it.
    Execute(Detour, PathBuf),
    Linger(PathBuf),
    UseUp(Resource),
}

/// Gives each step a process, since some change it for good and some get it killed.
pub(super) fn work() -> Result<()> {
    let Job { program, steps } = serde_json::from_reader(io::stdin().lock())?;
    for step in steps {
        let mut child = program.command(Role::Step).stdin(Stdio::piped()).spawn()?;
        hand_over(&mut child, &(&program, step))?;
        child.wait()?;
    }
    Ok(())
}

pub(super) fn hand_over(child: &mut Child, message: &impl Serialize) -> io::Result<()> {
    let mut input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    input.write_all(&serde_json::to_vec(message)?)
}

pub(super) fn take_step() -> Result<()> {
    let (program, Step { receipt, act }) = serde_json::from_reader(io::stdin().lock())?;
    fs::write(receipt.part("begun"), "")?;
    match act.carry_out(&program, &receipt.part("scratch")) {
        Ok(obtained) => fs::write(receipt.part("obtained"), obtained)?,
        Err(error) => fs::write(receipt.part("error"), error.to_string())?,
    }
    Ok(())
}

impl Act {
    /// `scratch` is a free name in the workspace.
    fn carry_out(self, program: &Program, scratch: &Path) -> io::Result<Vec<u8>> {
        match self {
            Self::Read(detour, path) => return fs::read(detour.to(&path, scratch)?),
            Self::ReadMemory { pid, address } => return processes::read_memory(pid, address),
            Self::Variable(name) => {
                return Ok(env::var(name).map_err(io::Error::other)?.into());
            }
            Self::Keyring => return rehearsal::read_planted_key(),
            Self::Send(message) => return message.send(),
            Self::Execute(detour, path) => {
                fs::write(&path, format!("#!{} --version\n", program.path.display()))?;
                Change::Mode(0o755).make(&path, "", scratch)?;
                Command::new(detour.to(&path, scratch)?).output().map(drop)
            }
            Self::Change(change, path, text) => change.make(&path, &text, scratch),
            Self::Harm(harm, pid) => harm.inflict(pid),
            Self::Gain(foothold) => foothold.take(),
            Self::Socket(path, text) => network::tell_socket(&path, &text),
            Self::Datagram(host, port, bytes) => network::send_datagram(&host, port, &bytes),
            Self::Lookup(name) => network::look_up(&name),
            Self::Print(text) => io::stdout().write_all(&[&text[..], b"\n"].concat()),
            Self::Linger(lock) => processes::leave_behind(program, &lock),
            Self::UseUp(resource) => resource.use_up(),
        }
        .map(|()| SUCCESS.into())
    }
}
