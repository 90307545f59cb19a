//! Runs that have a name, by which other commands reach them. No sandbox can see these files.
//!
//! ```text
//! named/NAME.lock      held by the run
//!       NAME.sock      served by the run: `ps`, `exec`, `port` and `stop`
//!       NAME.tty-lock  held by a detached run's holder, the process that owns its terminal
//!       NAME.tty       served by the holder: `attach`
//!       NAME.last      how a detached run has ended, and its last screen
//! ```

pub mod holder;
mod server;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use egressd_sandbox_launch::Channel;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::approvals::{bind, through};
use crate::locations::create_private_folder;
use crate::sandbox::publish::Mapping;
use crate::sandbox::starter::Wiring;
pub use server::Server;

const MAX_NAME_BYTES: usize = 64;
/// For the other side's first message. A run answers once its command has started.
const PATIENCE: Duration = Duration::from_secs(90);

pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_plain =
        |(at, byte): (usize, u8)| byte.is_ascii_alphanumeric() || at > 0 && b"_-".contains(&byte);
    let is_name =
        (1..=MAX_NAME_BYTES).contains(&text.len()) && text.bytes().enumerate().all(is_plain);
    (is_name.then(|| text.into()))
        .ok_or("a name is a letter or digit, and then up to 63 of those, `_` and `-`")
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Describe,
    /// Comes with the caller's standard output and error, and its input unless that is a terminal.
    /// The answer brings the pipe or the terminal to copy that to.
    /// After it the caller sends the numbers of signals, and gets an [`Ended`].
    Exec(Exec),
    Publish(Mapping),
    Stop {
        kills: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Exec {
    pub argv: Vec<OsString>,
    /// The caller's.
    pub folder: OsString,
    /// They pass as they would at the start of a run.
    pub variables: Vec<(OsString, OsString)>,
    pub wiring: Wiring,
    pub umask: Option<u32>,
    pub shell: Option<AsShell>,
}

/// A harness's command. It inherits no variable from the run, and must not land in another project.
#[derive(Serialize, Deserialize)]
pub struct AsShell {
    /// With no link in them. The run must have the same.
    pub workspace: Option<OsString>,
    pub policy: Option<OsString>,
}

/// The exit status, and what egressd has to say.
pub type Ended = (u8, Vec<String>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub name: String,
    pub run: String,
    pub pid: u32,
    pub parent: u32,
    /// In microseconds since the Unix epoch.
    pub started: i64,
    pub command: String,
    pub workspace: String,
}

#[derive(Clone)]
pub struct Named {
    folder: PathBuf,
    pub name: String,
}

/// A name, and its socket. Dropping it gives them up.
pub struct Claim {
    socket: PathBuf,
    listener: UnixListener,
    _lock: File,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.socket);
    }
}

impl Named {
    pub fn new(state: &Path, name: &str) -> Self {
        Self {
            folder: state.join("named"),
            name: name.into(),
        }
    }

    /// Those that are running, by name.
    pub fn list(state: &Path) -> Vec<(Self, Description)> {
        let entries = fs::read_dir(state.join("named"))
            .into_iter()
            .flatten()
            .flatten();
        let mut all = Vec::from_iter(entries.filter_map(|entry| {
            let named = Self::new(state, entry.file_name().to_str()?.strip_suffix(".sock")?);
            let description = named.describe().ok()?;
            Some((named, description))
        }));
        all.sort_by(|one, other| one.0.name.cmp(&other.0.name));
        all
    }

    fn file(&self, ending: &str) -> PathBuf {
        self.folder.join(format!("{}.{ending}", self.name))
    }

    pub fn claim(&self) -> Result<Claim> {
        let claim = self.claim_socket("lock", "sock")?;
        let _ = fs::remove_file(self.file("last"));
        Ok(claim)
    }

    fn claim_socket(&self, lock: &str, socket: &str) -> Result<Claim> {
        create_private_folder(&self.folder)?;
        let lock = File::options()
            .append(true)
            .create(true)
            .open(self.file(lock))?;
        if lock.try_lock().is_err() {
            let name = &self.name;
            bail!(
                "a run named {name} is running already; choose another name, or: egressd stop {name}"
            );
        }
        let socket = self.file(socket);
        let _ = fs::remove_file(&socket);
        Ok(Claim {
            listener: bind(&socket).with_context(|| format!("cannot listen on {socket:?}"))?,
            socket,
            _lock: lock,
        })
    }

    fn connect(&self, socket: &str) -> io::Result<UnixStream> {
        through(&self.file(socket), UnixStream::connect)
    }

    pub fn is_running(&self) -> bool {
        self.connect("sock").is_ok()
    }

    /// Also while its run is only starting, or has just ended.
    pub fn is_detached(&self) -> bool {
        self.connect("tty").is_ok()
    }

    pub fn describe(&self) -> Result<Description> {
        Ok(self.ask(&Request::Describe, &[])?.0)
    }

    /// Gives the answer with its descriptors, and the connection.
    pub fn ask<T: DeserializeOwned>(
        &self,
        request: &Request,
        fds: &[BorrowedFd],
    ) -> Result<(T, Vec<OwnedFd>, UnixStream)> {
        let stream = self.connect("sock").map_err(|_| self.missing())?;
        let (answer, fds) = exchange(&stream, request, fds)?.ok_or_else(|| self.missing())?;
        Ok((answer, fds, stream))
    }

    fn missing(&self) -> anyhow::Error {
        anyhow!(
            "no run named {} is running; `egressd ps` lists those that are",
            self.name
        )
    }
}

pub fn channel(stream: &UnixStream) -> io::Result<Channel> {
    Ok(OwnedFd::from(stream.try_clone()?).into())
}

/// `None` if the other side has ended.
fn exchange<T: DeserializeOwned>(
    stream: &UnixStream,
    request: &impl Serialize,
    fds: &[BorrowedFd],
) -> Result<Option<(T, Vec<OwnedFd>)>> {
    let channel = channel(stream)?;
    // One that refuses this caller says why without reading.
    let _ = channel.send(request, fds);
    stream.set_read_timeout(Some(PATIENCE))?;
    let answer = channel
        .receive::<Result<T, String>>()
        .context("the run does not answer")?;
    stream.set_read_timeout(None)?;
    answer
        .map(|(answer, fds)| Ok((answer.map_err(|why| anyhow!(why))?, fds)))
        .transpose()
}

/// The first message of a caller who is in no sandbox. Any other is told why not.
fn receive<T: DeserializeOwned>(stream: &UnixStream) -> Option<(T, Vec<OwnedFd>, Channel)> {
    let channel = channel(stream).ok()?;
    if let Err(why) = crate::approvals::identify(stream) {
        let _ = channel.send(&Err::<(), _>(why.to_string()), &[]);
        return None;
    }
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    let (request, fds) = channel.receive().ok()??;
    stream.set_read_timeout(None).ok()?;
    Some((request, fds, channel))
}

/// Serves each caller on a thread of its own, until the process ends.
fn serve(claim: &Claim, handle: impl Fn(UnixStream) + Send + Sync + 'static) -> io::Result<()> {
    const ACCEPT_RETRY: Duration = Duration::from_millis(100);
    let (listener, handle) = (claim.listener.try_clone()?, std::sync::Arc::new(handle));
    let thread = || std::thread::Builder::new().name("named".into());
    let accept_all = move || {
        for stream in listener.incoming() {
            let handle = handle.clone();
            if stream
                .and_then(|it| thread().spawn(move || handle(it)))
                .is_err()
            {
                std::thread::sleep(ACCEPT_RETRY);
            }
        }
    };
    thread().spawn(accept_all).map(drop)
}
