//! Starts programs, and reads what they cost.

use std::fs::{self, File};
use std::net::SocketAddrV4;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, killpg};
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;

const START_LIMIT: Duration = Duration::from_secs(30);
/// A server counts as idle once it uses under `IDLE_CPU` in `IDLE_WINDOW`.
const IDLE_WINDOW: Duration = Duration::from_millis(200);
const IDLE_CPU: Duration = Duration::from_millis(2);
const IDLE_WINDOWS_LIMIT: usize = 100;

/// A program that ran to its end with status 0.
pub(crate) struct Finished {
    pub(crate) stdout: String,
    pub(crate) wall: Duration,
    /// User and system time, with that of the descendants that it waited for.
    pub(crate) cpu: Duration,
}

pub(crate) fn run(command: &mut Command) -> Result<Finished> {
    let (cpu_before, start) = (children_cpu()?, Instant::now());
    let output = command.output().with_context(|| format!("{command:?}"))?;
    let (wall, cpu) = (start.elapsed(), children_cpu()? - cpu_before);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?}: {}\n{stderr}",
        output.status
    );
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    Ok(Finished { stdout, wall, cpu })
}

fn children_cpu() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let time = usage.user_time() + usage.system_time();
    Ok(Duration::from_secs(time.tv_sec() as u64) + Duration::from_micros(time.tv_usec() as u64))
}

/// A running server. Dropping it kills its process group.
pub(crate) struct Server {
    child: Child,
    log: PathBuf,
}

impl Server {
    /// Starts `command` in `folder`, with its output in a file there, and waits until it listens.
    pub(crate) fn start(mut command: Command, folder: &Path, at: SocketAddrV4) -> Result<Self> {
        let log = folder.join("output.log");
        let output = File::create(&log)?;
        let child = (command.current_dir(folder).process_group(0))
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .with_context(|| format!("{command:?}"))?;
        let mut server = Self { child, log };
        let start = Instant::now();
        while crate::client::connect_blocking(at).is_err() {
            if server.child.try_wait()?.is_some() || start.elapsed() > START_LIMIT {
                bail!("{command:?} did not start:\n{}", server.last_words());
            }
            sleep(Duration::from_millis(10));
        }
        Ok(server)
    }

    pub(crate) fn last_words(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        log[log.floor_char_boundary(log.len().saturating_sub(2000))..].to_owned()
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// User and system time of all its threads so far.
    fn cpu(&self) -> Result<Duration> {
        Ok(clock_gettime(clock_getcpuclockid(self.pid())?)?.into())
    }

    /// Its CPU time once it is idle, so that work put off, such as writing a log, counts.
    pub(crate) fn cpu_when_idle(&self) -> Result<Duration> {
        for _ in 0..IDLE_WINDOWS_LIMIT {
            let before = self.cpu()?;
            sleep(IDLE_WINDOW);
            let after = self.cpu()?;
            if after - before < IDLE_CPU {
                return Ok(after);
            }
        }
        bail!("it kept using CPU after the load had ended")
    }

    pub(crate) fn resident_kib(&self) -> Result<f64> {
        self.status_kib("VmRSS:")
    }

    pub(crate) fn peak_resident_kib(&self) -> Result<f64> {
        self.status_kib("VmHWM:")
    }

    fn status_kib(&self, key: &str) -> Result<f64> {
        let memory = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let line = memory.lines().find_map(|line| line.strip_prefix(key));
        let figure = line.and_then(|line| line.split_whitespace().next());
        Ok(figure.with_context(|| format!("no {key}"))?.parse()?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
