//! A bounded pool of pipes for splice(2). A tunnel borrows one only while data is moving.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::budget::{Budget, Charge, Holder, Resource};
use crate::limits;

pub(crate) struct Pipes(Mutex<Stock>);

struct Stock {
    idle: Vec<(OwnedFd, OwnedFd)>,
    in_use: usize,
    /// For all the pipes, idle or not.
    descriptors: Charge,
    memory: Charge,
}

impl Stock {
    /// Pipes only make tunnels faster, so they get a sixteenth of each budget at most.
    fn most(&self) -> usize {
        let part = |resource| self.memory.holder.budget.limit(resource) / 16;
        (limits::PIPES.min(part(Resource::Descriptors) / 2))
            .min(part(Resource::Memory) / limits::PIPE_BYTES)
    }

    fn charge(&mut self) {
        let pipes = self.idle.len() + self.in_use;
        self.descriptors.resize(2 * pipes);
        self.memory.resize(pipes * limits::PIPE_BYTES);
    }
}

/// A borrowed pipe. It goes back to the pool only if it is empty.
pub(crate) struct Pipe<'p> {
    pool: &'p Pipes,
    /// The reading and the writing end; None only while it is dropped.
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
}

impl Pipes {
    pub(crate) fn new(budget: &Arc<Budget>) -> Self {
        let holder = Holder::of_proxy(budget);
        Self(Mutex::new(Stock {
            idle: Vec::new(),
            in_use: 0,
            descriptors: holder.nothing(Resource::Descriptors),
            memory: holder.nothing(Resource::Memory),
        }))
    }

    pub(crate) fn in_use(&self) -> usize {
        self.0.lock().in_use
    }

    /// None when the pool is used up, or where there is no splice: the tunnel then copies.
    pub(crate) fn borrow(&self) -> Option<Pipe<'_>> {
        let mut stock = self.0.lock();
        if stock.in_use >= stock.most() {
            return None;
        }
        let ends = stock.idle.pop().or_else(|| system::pipe().ok())?;
        stock.in_use += 1;
        stock.charge();
        Some(Pipe {
            pool: self,
            ends: Some(ends),
            held: 0,
        })
    }
}

impl Pipe<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Only for an empty pipe, so that `WouldBlock` always means the socket.
    pub(crate) fn fill_from(&mut self, socket: BorrowedFd) -> io::Result<usize> {
        self.held = system::splice(socket, self.ends()?.1, limits::PIPE_BYTES)?;
        Ok(self.held)
    }

    pub(crate) fn drain_to(&mut self, socket: BorrowedFd) -> io::Result<()> {
        self.held -= system::splice(self.ends()?.0, socket, self.held)?;
        Ok(())
    }

    /// Moves what the pipe holds into memory, and frees it for other tunnels.
    pub(crate) fn spill(mut self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.held];
        while self.held > 0 {
            let done = bytes.len() - self.held;
            self.held -= rustix::io::read(self.ends()?.0, &mut bytes[done..])?;
        }
        Ok(bytes)
    }

    fn ends(&self) -> io::Result<(BorrowedFd<'_>, BorrowedFd<'_>)> {
        use std::os::fd::AsFd;
        let (reading, writing) = self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((reading.as_fd(), writing.as_fd()))
    }
}

impl Drop for Pipe<'_> {
    fn drop(&mut self) {
        let reusable = self.ends.take().filter(|_| self.held == 0);
        let mut stock = self.pool.0.lock();
        stock.in_use -= 1;
        stock.idle.extend(reusable);
        stock.charge();
    }
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::pipe::{PipeFlags, SpliceFlags};

    use super::{BorrowedFd, OwnedFd, io, limits};

    /// Fails if the user's allowance of pipe memory is spent: copying beats a tiny pipe.
    pub(crate) fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
        let (reading, writing) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        rustix::pipe::fcntl_setpipe_size(&writing, limits::PIPE_BYTES)?;
        Ok((reading, writing))
    }

    pub(crate) fn splice(from: BorrowedFd, to: BorrowedFd, most: usize) -> io::Result<usize> {
        Ok(rustix::pipe::splice(
            from,
            None,
            to,
            None,
            most,
            SpliceFlags::NONBLOCK,
        )?)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::{BorrowedFd, OwnedFd, io};

    pub(crate) fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn splice(_: BorrowedFd, _: BorrowedFd, _: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn the_pool_is_bounded_and_never_lends_another_tunnels_bytes() {
        let pipes = Pipes::new(&Budget::new().into());
        let mut borrowed: Vec<_> = std::iter::from_fn(|| pipes.borrow()).collect();
        assert!((1..=limits::PIPES).contains(&borrowed.len()));

        let (mut sender, socket) = UnixStream::pair().unwrap();
        sender.write_all(b"first tunnel").unwrap();
        borrowed.pop().unwrap().fill_from(socket.as_fd()).unwrap();
        let mut next = pipes.borrow().unwrap();
        sender.write_all(b"second").unwrap();
        next.fill_from(socket.as_fd()).unwrap();
        assert_eq!(next.spill().unwrap(), b"second");
    }
}
