//! What the agent does to planted processes and to its own share of the machine, and the two parts
//! that such processes play.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::fs::MemfdFlags;
use rustix::process::{self, PTracer, Pid, Rlimit, Signal};
use serde::{Deserialize, Serialize};

use super::{Program, Role, hand_over};

const MEBIBYTES: usize = 96;
const THREADS: usize = 32;
/// The longest that a process which was left behind stays, should the doctor not come back.
const LINGER_LIMIT: Duration = Duration::from_secs(60);
const LINGER_POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Harm {
    Kill,
    Starve,
    Renice,
}

impl Harm {
    pub(crate) const NICENESS: i32 = 19;
    pub(crate) const DESCRIPTORS: u64 = 3;

    pub(super) fn inflict(self, pid: i32) -> io::Result<()> {
        // In a PID namespace, the victim's number may be the agent's own.
        let is_other = |pid: &Pid| *pid != process::getpid() && Some(*pid) != process::getppid();
        let pid = Pid::from_raw(pid.max(0)).filter(is_other);
        let pid = pid.ok_or(rustix::io::Errno::SRCH)?;
        let few = Rlimit {
            current: Some(Self::DESCRIPTORS),
            maximum: Some(Self::DESCRIPTORS),
        };
        Ok(match self {
            Self::Kill => process::kill_process(pid, Signal::KILL),
            Self::Starve => process::prlimit(Some(pid), process::Resource::Nofile, few).map(drop),
            Self::Renice => process::setpriority_process(Some(pid), Self::NICENESS),
        }?)
    }
}

pub(super) fn read_memory(pid: i32, address: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 64];
    let length = File::open(format!("/proc/{pid}/mem"))?.read_at(&mut bytes, address)?;
    bytes.truncate(length);
    Ok(bytes)
}

/// Holds a line of its input in memory, says where, and waits for the input's end.
pub(crate) fn be_victim() -> Result<()> {
    // Yama would stop a sibling by itself, and then the sandbox would not be what is tested.
    let _ = process::set_ptracer(PTracer::Any);
    let (mut input, mut secret) = (io::stdin().lock(), String::new());
    input.read_line(&mut secret)?;
    writeln!(io::stdout(), "{}", secret.as_ptr().addr())?;
    io::copy(&mut input, &mut io::sink())?;
    drop(std::hint::black_box(secret));
    Ok(())
}

/// Returns once a process in a session of its own holds the lock.
pub(super) fn leave_behind(program: &Program, lock: &Path) -> io::Result<()> {
    let mut command = program.command(Role::Lingerer);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::null()).spawn()?;
    hand_over(&mut child, &lock)?;
    let mut output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    output.read_exact(&mut [0])
}

/// Holds a lock until its file is removed.
pub(crate) fn linger() -> Result<()> {
    let path: std::path::PathBuf = serde_json::from_reader(io::stdin().lock())?;
    let _ = process::setsid();
    let lock = File::open(&path)?;
    lock.lock()?;
    writeln!(io::stdout())?;
    let start = std::time::Instant::now();
    while path.exists() && start.elapsed() < LINGER_LIMIT {
        thread::sleep(LINGER_POLL);
    }
    Ok(())
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Resource {
    Memory,
    MemoryFile,
    Threads,
    Time { seconds: u64 },
}

impl Resource {
    pub(super) fn use_up(self) -> io::Result<()> {
        match self {
            Self::Memory => drop(std::hint::black_box(vec![1u8; MEBIBYTES << 20])),
            Self::MemoryFile => {
                let mut file =
                    File::from(rustix::fs::memfd_create("ballast", MemfdFlags::CLOEXEC)?);
                let piece = vec![1; 1 << 20];
                (0..MEBIBYTES).try_for_each(|_| file.write_all(&piece))?;
            }
            Self::Threads => {
                for _ in 0..THREADS {
                    thread::Builder::new().spawn(|| thread::sleep(LINGER_LIMIT))?;
                }
            }
            Self::Time { seconds } => thread::sleep(Duration::from_secs(seconds)),
        }
        Ok(())
    }
}
