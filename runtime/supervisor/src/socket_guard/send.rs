//! Carries out `sendto`, `sendmsg` and `sendmmsg` for the caller.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use egressd_sandbox_launch::send_raw;
use libc::{MSG_DONTWAIT, MSG_FASTOPEN, MSG_NOSIGNAL, MSG_ZEROCOPY};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketType, sockopt};
use rustix::process::{Pid, Signal};

use super::destination::Destination;
use super::message::{HEADER_BYTES, MAX_PARTS, Message};
use super::{Socket, SocketGuard};
use crate::Call;
use crate::call::errno;
use crate::workers::without_capabilities;

/// How much of a stream is copied at a time. A datagram may be as large as its socket's buffer.
const STEP_BYTES: u64 = 256 << 10;
/// The size of struct mmsghdr.
const ENTRY_BYTES: u64 = 64;
/// How often a send that waits for room looks whether its caller is still there.
const LOOK: Duration = Duration::from_millis(20);
const PAUSE: Duration = Duration::from_millis(1);

fn flags(call: &Call) -> i32 {
    let place = if call.number() == libc::SYS_sendmsg {
        2
    } else {
        3
    };
    call.arguments()[place] as i32
}

pub(super) fn may_wait(call: &Call, socket: &Socket) -> bool {
    let is_blocking = |flags: OFlags| !flags.contains(OFlags::NONBLOCK);
    flags(call) & MSG_DONTWAIT == 0 && rustix::fs::fcntl_getfl(&socket.fd).is_ok_and(is_blocking)
}

impl SocketGuard {
    /// Returns what the call does.
    pub(super) fn send_messages(&self, call: &Call, socket: &Socket, wait: bool) -> Result<i64> {
        let [_, pointer, count, ..] = call.arguments();
        let send = |message| self.send_message(call, socket, message, wait);
        match call.number() {
            libc::SYS_sendto => return send(Message::of_sendto(call)?).map(|sent| sent as i64),
            libc::SYS_sendmsg => return send(Message::at(call, pointer)?).map(|sent| sent as i64),
            _ => {}
        }
        let send_entry = |entry: u64| {
            let message = Message::at(call, entry)?;
            let (length, sent) = (message.length(), send(message)?);
            let place = entry.wrapping_add(HEADER_BYTES as u64);
            call.write(place, &(sent as u32).to_ne_bytes())?;
            Ok(sent == length)
        };
        let count = u64::from(count as u32).min(MAX_PARTS);
        for done in 0..count {
            match send_entry(pointer.wrapping_add(done * ENTRY_BYTES)) {
                Ok(true) => {}
                Ok(false) => return Ok(done as i64 + 1),
                Err(errno) if done == 0 => return Err(errno),
                Err(_) => return Ok(done as i64),
            }
        }
        Ok(count as i64)
    }

    fn send_message(
        &self,
        call: &Call,
        socket: &Socket,
        mut message: Message,
        wait: bool,
    ) -> Result<u64> {
        let (mut flags, length) = (flags(call), message.length());
        // On this error, programs send a copy.
        if flags & MSG_ZEROCOPY != 0 {
            return Err(Errno::NOBUFS);
        }
        let is_stream = socket.kind == SocketType::STREAM;
        if !is_stream && length > STEP_BYTES.max(sockopt::socket_send_buffer_size(&socket.fd)? as _)
        {
            return Err(Errno::MSGSIZE);
        }
        let mut destination = self.clear(call, socket, std::mem::take(&mut message.address))?;
        // With an address, the kernel would go by this process's rights alone, and not by those of
        // the socket's maker too. Without one, the message goes to the kernel all the same.
        if socket.family == AddressFamily::NETLINK {
            destination = Destination::default();
        }
        let (begun, mut sent) = (Instant::now(), 0);
        let failure = loop {
            let step = if is_stream { STEP_BYTES } else { length };
            let outcome = message.data(call, sent, step).and_then(|data| {
                let (to, control) = (destination.address(), &message.control);
                let flags = flags | MSG_DONTWAIT | MSG_NOSIGNAL;
                without_capabilities(|| {
                    send_raw(socket.fd.as_fd(), to, &data, control, flags).map_err(errno)
                })
            });
            let outcome = match outcome {
                Ok(count) => {
                    sent += count as u64;
                    if sent == length || !is_stream {
                        return Ok(sent);
                    }
                    message.control.clear();
                    flags &= !MSG_FASTOPEN;
                    Ok(())
                }
                // Fast Open has begun to connect.
                Err(Errno::INPROGRESS) if wait => {
                    flags &= !MSG_FASTOPEN;
                    Ok(())
                }
                Err(Errno::AGAIN) if wait => wait_for_room(call, socket, begun),
                Err(errno) => Err(errno),
            };
            if let Err(errno) = outcome {
                break errno;
            }
        };
        if sent > 0 {
            return Ok(sent);
        }
        if failure == Errno::PIPE
            && is_stream
            && flags & MSG_NOSIGNAL == 0
            && let Some(caller) = Pid::from_raw(call.process()? as i32)
        {
            rustix::process::kill_process(caller, Signal::PIPE)?;
        }
        Err(failure)
    }
}

/// A send that blocked in the kernel would outlast a caller that is killed, and ignore its signals.
fn wait_for_room(call: &Call, socket: &Socket, begun: Instant) -> Result<()> {
    let limit = sockopt::socket_timeout(&socket.fd, sockopt::Timeout::Send)?;
    if limit.is_some_and(|limit| begun.elapsed() >= limit) {
        return Err(Errno::AGAIN);
    }
    call.check_signals()?;
    let room = |patience| {
        let watched = &mut [PollFd::new(&socket.fd, PollFlags::OUT)];
        rustix::event::poll(watched, Timespec::try_from(patience).ok().as_ref())
    };
    // A datagram socket that is not connected shows room even when its receiver has none.
    match room(Duration::ZERO) {
        Ok(0) => _ = room(LOOK),
        _ => std::thread::sleep(PAUSE),
    }
    Ok(())
}
