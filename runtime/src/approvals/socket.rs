//! The socket by which `egressd approve` reaches this process. It lies in the state folder, which
//! only its owner can enter and no sandbox can see.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use egressd_approval::Reply;
use egressd_policy::Channel;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Approvals;
use super::caller::identify;
use super::wire::{self, Listed, Request, Ruling, Status};
use crate::locations::create_private_folder;
use crate::notices::{masked, notice};

const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub(super) fn folder(state: &Path) -> PathBuf {
    state.join("running")
}

/// A socket's path has at most 107 bytes, so it is spelled through a descriptor of its folder.
pub(crate) fn through<T>(
    socket: &Path,
    act: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let folder = File::open(socket.with_file_name(""))?;
    let short = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
    act(short.join(socket.file_name().unwrap_or_default()))
}

/// Removes the socket of a process that was killed.
pub(super) fn remove_if_dead(socket: &Path) {
    // A live stream socket turns a datagram away as of the wrong type, and its process is not disturbed.
    let is_dead = || {
        let probed = through(socket, |path| UnixDatagram::unbound()?.connect(path));
        probed.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    };
    if is_dead() {
        // The file appears a moment before its socket does.
        std::thread::sleep(Duration::from_millis(5));
        if is_dead() {
            let _ = std::fs::remove_file(socket);
        }
    }
}

/// Dropping it removes the socket.
pub struct Socket(Arc<Mutex<Option<PathBuf>>>);

impl Socket {
    /// Also ends its thread, for a process that goes on.
    pub(crate) fn close(self) {
        if let Some(path) = self.0.lock().take() {
            let _ = through(&path, UnixStream::connect);
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some(path) = self.0.lock().take() {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Approvals {
    /// `what` tells a person which process this is. The socket is made on a thread of its own, so
    /// that no command's start waits for it.
    pub fn listen(
        &self,
        state: &Path,
        run: String,
        what: impl Fn() -> String + Send + 'static,
    ) -> Result<Socket> {
        let path = Arc::new(Mutex::new(Some(super::client::socket_of(state, &run))));
        let (approvals, socket) = (self.clone(), Socket(path.clone()));
        let folder = folder(state);
        self.offer(Channel::Approve);
        std::thread::Builder::new()
            .name("approve".into())
            .spawn(move || {
                let bound = path.lock().as_deref().map(bind);
                match bound {
                    Some(Ok(listener)) => {
                        let others = std::fs::read_dir(folder).into_iter().flatten().flatten();
                        others.for_each(|other| remove_if_dead(&other.path()));
                        let callers = listener.incoming().take_while(|_| path.lock().is_some());
                        approvals.serve(callers, &run, &what);
                    }
                    Some(Err(cause)) => {
                        approvals.change(|current| {
                            current.available.retain(|way| *way != Channel::Approve)
                        });
                        notice(format_args!(
                            "`egressd approve` cannot reach this process: {cause:#}"
                        ));
                    }
                    None => {}
                }
            })?;
        Ok(socket)
    }

    fn serve(
        &self,
        callers: impl Iterator<Item = io::Result<UnixStream>>,
        run: &str,
        what: &dyn Fn() -> String,
    ) {
        for stream in callers {
            let Ok(stream) = stream else {
                std::thread::sleep(ACCEPT_RETRY);
                continue;
            };
            let outcome = identify(&stream).and_then(|by| match wire::receive(&stream)? {
                Request::List => Ok(json!(Status {
                    gateway: self.gateway(),
                    is_shared: self.is_shared(),
                    run: run.to_owned(),
                    what: what(),
                    waiting: self.waiting().iter().map(Listed::from).collect(),
                })),
                Request::Answer { id, ruling } => {
                    let waiting = self.answer(&id, &self.reply(&ruling, &by)?)?;
                    Ok(json!(Listed::from(&waiting)))
                }
                Request::Host {
                    entry,
                    client,
                    ruling,
                } => {
                    let reply = self.reply(&ruling, &by)?;
                    self.rule_on_host(&entry, client.as_deref(), &reply)
                        .map(Value::from)
                }
            });
            let _ = wire::send(&stream, &outcome.map_err(|error| format!("{error:#}")));
        }
    }

    fn reply(&self, ruling: &Ruling, by: &str) -> Result<Reply> {
        self.accepts(Channel::Approve).map_err(|why| anyhow!(why))?;
        let reply = Reply::new(ruling.is_allowed, ruling.scope, by).until(ruling.until);
        Ok(reply.note(&masked(&ruling.note)))
    }
}

pub(crate) fn bind(path: &Path) -> Result<UnixListener> {
    create_private_folder(&path.with_file_name(""))?;
    Ok(through(path, UnixListener::bind)?)
}
