//! The system calls that no safe crate offers. All of the project's `unsafe` is here.
#![allow(unsafe_code)]

pub(crate) mod notify;
pub(crate) mod sockets;
pub(crate) mod status;
pub mod trace;
pub(crate) mod trials;

use std::io;
use std::mem::{MaybeUninit, size_of};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr;

use rustix::mount::MountAttrFlags;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

fn check(result: impl Into<libc::c_long>) -> io::Result<libc::c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Keeps a static glibc to the sources of names that it has built in. It would load the host's modules for
/// the others, and those may crash with another version of it.
#[cfg(target_env = "gnu")]
pub fn use_built_in_lookups() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            sources: *const libc::c_char,
        ) -> libc::c_int;
    }
    for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both strings end in a zero, and last for ever.
        unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
    }
}

/// Proof that this process is the freshly executed launcher, which starts no thread.
pub(crate) struct Alone(());

impl Alone {
    /// To be called first thing in `main`. Closes every inherited descriptor but the standard three.
    pub(crate) fn claim() -> io::Result<Self> {
        // The kernel refuses to unshare the address space of a process that has other threads.
        // SAFETY: with one thread this changes nothing, and with more it fails.
        if let Err(refusal) = check(unsafe { libc::unshare(libc::CLONE_VM) })
            // A container may refuse the call whatever it asks for.
            && std::fs::read_dir("/proc/self/task")?.count() != 1
        {
            return Err(refusal);
        }
        // SAFETY: nothing in this process owns a descriptor yet.
        check(unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) })?;
        Ok(Self(()))
    }

    /// Returns the child's id in the parent, and `None` in the child.
    pub(crate) fn fork(&self) -> io::Result<Option<Pid>> {
        // SAFETY: there is no other thread whose locks the child could inherit.
        let pid = check(unsafe { libc::fork() })?;
        Ok(Pid::from_raw(pid as i32))
    }

    /// Like [`Self::fork`], but the new process is a child of this one's parent.
    pub(crate) fn fork_sibling(&self) -> io::Result<Option<Pid>> {
        let flags = libc::c_long::from(libc::CLONE_PARENT | libc::SIGCHLD);
        let none: libc::c_long = 0;
        // SAFETY: with no new stack this is a fork, and there is no other thread. The C library
        // keeps the old thread id, which only threads would need; the child starts none.
        let pid = check(unsafe { libc::syscall(libc::SYS_clone, flags, none, none, none, none) })?;
        Ok(Pid::from_raw(pid as i32))
    }

    /// Leaves only the standard three and `kept`. The caller must never return to the others' owners.
    pub(crate) fn close_all_but(&self, kept: BorrowedFd<'_>) -> io::Result<()> {
        let kept = kept.as_raw_fd().unsigned_abs();
        for (first, last) in [(3, kept.saturating_sub(1)), (kept + 1, libc::c_uint::MAX)] {
            if first <= last {
                // SAFETY: the owners are neither used nor dropped again.
                check(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })?;
            }
        }
        Ok(())
    }

    pub(crate) fn unshare(&self, namespaces: UnshareFlags) -> io::Result<()> {
        // SAFETY: the hazard is a descriptor table that threads no longer share; there is one thread.
        Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
    }
}

/// Ends the process without running the exit handlers that a fork has copied.
pub(crate) fn exit(code: u8) -> ! {
    // SAFETY: _exit has no preconditions.
    unsafe { libc::_exit(code.into()) }
}

/// Keeps an inherited descriptor from the next program.
pub fn close_on_exec(fd: i32) -> io::Result<()> {
    // SAFETY: this touches no memory, and closes nothing while this program runs.
    check(unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) }).map(drop)
}

/// Sets flags on a mount and on every mount beneath it.
pub(crate) fn restrict_mounts(mount: impl AsFd, flags: MountAttrFlags) -> io::Result<()> {
    mount_setattr(mount.as_fd(), flags, MountAttrFlags::empty())
}

pub(crate) fn make_writable(mount: impl AsFd) -> io::Result<()> {
    mount_setattr(
        mount.as_fd(),
        MountAttrFlags::empty(),
        MountAttrFlags::MOUNT_ATTR_RDONLY,
    )
}

fn mount_setattr(
    mount: BorrowedFd<'_>,
    set: MountAttrFlags,
    clear: MountAttrFlags,
) -> io::Result<()> {
    // struct mount_attr, whose last two fields are a propagation type and a user namespace.
    let attributes: [u64; 4] = [set.bits().into(), clear.bits().into(), 0, 0];
    // SAFETY: both pointers are valid for the call, and the size is that of the structure.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
            attributes.as_ptr(),
            size_of_val(&attributes),
        )
    })
    .map(drop)
}

pub(crate) fn landlock_abi() -> io::Result<u32> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: this flag wants a null pointer and a size of zero.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            ptr::null::<u8>(),
            0usize,
            ASK_VERSION,
        )
    };
    check(version).map(|version| version as u32)
}

/// Puts the calling thread, and no other, under a Landlock ruleset.
pub fn restrict_thread(ruleset: BorrowedFd<'_>) -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the call touches no memory.
    check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
        .map(drop)
}

pub(crate) fn install_seccomp(program: &[libc::sock_filter]) -> io::Result<()> {
    set_filter(program, 0).map(drop)
}

fn set_filter(program: &[libc::sock_filter], flags: libc::c_ulong) -> io::Result<libc::c_long> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog {
        len,
        filter: program.as_ptr().cast_mut(),
    };
    // SAFETY: the kernel only reads the program, which outlives the call.
    check(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        )
    })
}

/// Keeps a socket to the loopback interface. Only CAP_NET_RAW can undo it.
pub fn bind_to_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    const LOOPBACK_INDEX: libc::c_int = 1;
    const SO_BINDTOIFINDEX: libc::c_int = 62;
    let (index, size) = (&LOOPBACK_INDEX, size_of::<libc::c_int>() as libc::socklen_t);
    let (socket, value) = (socket.as_raw_fd(), ptr::from_ref(index).cast());
    // SAFETY: the pointer is valid for `size` bytes.
    check(unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, SO_BINDTOIFINDEX, value, size) })
        .map(drop)
}

/// Sends a signal by number, real-time ones too. A negative id names a process group.
pub(crate) fn kill(id: i32, signal: i32) -> io::Result<()> {
    // SAFETY: kill touches no memory.
    check(unsafe { libc::kill(id, signal) }).map(drop)
}

fn signal_set(signals: &[i32]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: sigemptyset initialises the set, and sigaddset refuses a bad number.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

fn change_mask(how: i32, signals: &[i32]) {
    // SAFETY: the set is initialised, and the old mask is not asked for.
    unsafe { libc::pthread_sigmask(how, &signal_set(signals), ptr::null_mut()) };
}

pub(crate) fn block_signals(signals: &[i32]) {
    change_mask(libc::SIG_BLOCK, signals);
}

pub(crate) fn unblock_signals(signals: &[i32]) {
    change_mask(libc::SIG_UNBLOCK, signals);
}

pub(crate) fn unblock_all_signals() {
    change_mask(libc::SIG_SETMASK, &[]);
}

/// Undoes an inherited "ignore", under which the kernel discards children's exit statuses.
/// A handler stays, since the program may wait for children of its own.
pub(crate) fn keep_child_statuses() {
    // SAFETY: all zeroes is a valid `sigaction`, and the default action runs no code of ours.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGCHLD, ptr::null(), &raw mut current);
        if current.sa_sigaction == libc::SIG_IGN {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        }
    }
}

/// Undoes every inherited "ignore", such as that of SIGINT in a shell's background job.
pub(crate) fn heed_all_signals() {
    for number in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(number, libc::SIG_DFL) };
    }
}

/// What the children that have been waited for, and theirs, have used.
pub(crate) fn usage_of_children() -> crate::Usage {
    // SAFETY: all zeroes is a valid `rusage`, and the call writes only to it.
    let used = unsafe {
        let mut used = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut used);
        used
    };
    usage(&used)
}

/// A child that has ended or stopped, if there is one, with what it and its own have used.
pub(crate) fn reap() -> Option<(Pid, ExitStatus, crate::Usage)> {
    let (mut status, options) = (0, libc::WNOHANG | libc::WUNTRACED);
    // SAFETY: all zeroes is a valid `rusage`, and the call writes only to it and the status.
    let (pid, used) = unsafe {
        let mut used = std::mem::zeroed();
        let pid = libc::wait4(-1, &raw mut status, options, &raw mut used);
        (pid, used)
    };
    let pid = Pid::from_raw(pid.max(0))?;
    Some((pid, ExitStatus::from_raw(status), usage(&used)))
}

/// Whether anyone has open for writing the file that `file` reads. `None` if that cannot be told.
pub fn has_writer(file: BorrowedFd<'_>) -> Option<bool> {
    const F_SETSIG: i32 = 10;
    // SAFETY: these commands take a number, and touch no memory.
    let set = |what, value: i32| check(unsafe { libc::fcntl(file.as_raw_fd(), what, value) });
    // A writer that comes meanwhile is announced by a signal, and this one is ignored by default.
    match set(F_SETSIG, libc::SIGURG).and_then(|_| set(libc::F_SETLEASE, libc::F_RDLCK)) {
        Ok(_) => set(libc::F_SETLEASE, libc::F_UNLCK).ok().map(|_| false),
        Err(cause) => (cause.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}

fn usage(used: &libc::rusage) -> crate::Usage {
    let time = |time: libc::timeval| {
        std::time::Duration::from_micros((time.tv_sec * 1_000_000 + time.tv_usec).unsigned_abs())
    };
    crate::Usage {
        user: time(used.ru_utime),
        system: time(used.ru_stime),
        peak_kib: used.ru_maxrss.unsigned_abs(),
    }
}

/// Signals, read from a descriptor instead of handled.
pub(crate) struct Signals(OwnedFd);

impl Signals {
    /// Blocks `signals` in this thread and in those it starts from now on.
    pub(crate) fn catch(signals: &[i32]) -> io::Result<Self> {
        block_signals(signals);
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the set is initialised.
        let fd = check(unsafe { libc::signalfd(-1, &signal_set(signals), flags) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as i32) }))
    }

    /// The number of a pending signal.
    pub(crate) fn take(&self) -> Option<i32> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record).ok()?;
        record.first_chunk().copied().map(i32::from_ne_bytes)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
