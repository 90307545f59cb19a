//! Limits for the whole process tree, through cgroups made beneath this process's own: version 2
//! where it has the controller, else version 1.

mod hierarchy;
mod systemd;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Layer};
pub(crate) use hierarchy::could_be_changed_from_within;
use hierarchy::{Hierarchies, Version};
pub(crate) use systemd::resume_if_asked;

const PREFIX: &str = "egressd-";
/// A kernel that does not account for swap lacks these.
const SWAP_FILES: [&str; 2] = ["memory.swap.max", "memory.memsw.limit_in_bytes"];
const CPU_PERIOD_MICROSECONDS: u64 = 100_000;
/// How long an empty cgroup is left whose supervisor is in another PID namespace, and out of sight.
const FOREIGN_PATIENCE: Duration = Duration::from_hours(1);

/// What the command and all that it starts may use together.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes, swap and files in private folders included.
    pub memory: Option<u64>,
    /// Processes and threads.
    pub pids: Option<u64>,
    /// 100 is one core.
    pub cpu_percent: Option<u64>,
    /// Bytes a second, read and written each, on the disk that holds this path.
    pub io: Option<(u64, PathBuf)>,
}

/// A limit that the command ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum LimitHit {
    Memory,
    Pids,
}

/// The cgroups of one sandbox. They are removed when this is dropped.
#[derive(Debug, Default)]
pub struct Cgroups {
    folders: Vec<PathBuf>,
}

fn remedy(controller: &str) -> &'static str {
    match controller {
        "io" => {
            "It needs a workspace on a disk, and the io controller, which systemd does not give to \
             users: as root, put `Delegate=cpu io memory pids` under [Service] in a drop-in for \
             user@.service, then log in again. Or remove limits.io"
        }
        _ => {
            "It needs a cgroup that this user may write: a systemd login session, a container with \
             a writable /sys/fs/cgroup, or root"
        }
    }
}

impl Cgroups {
    /// Makes the cgroups. Each error is a limit that cannot hold; the others do.
    pub fn create(limits: &Limits) -> (Self, Vec<Error>) {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let (mut cgroups, mut failures) = (Self::default(), Vec::new());
        let wanted = limits.each();
        if wanted.is_empty() {
            return (cgroups, failures);
        }
        let name = format!(
            "{PREFIX}{}-{}-{}",
            pid_namespace(),
            std::process::id(),
            SERIAL.fetch_add(1, Ordering::Relaxed)
        );
        let hierarchies = Hierarchies::of_this_process();
        let delegated = systemd::check_delegated(&hierarchies);
        for limit in wanted {
            let held = delegated.clone().and_then(|()| {
                cgroups
                    .hold(&limit, &hierarchies, &name)
                    .map_err(|cause| format!("{cause}. {}", remedy(limit.controller(Version::Two))))
            });
            if let Err(cause) = held {
                let name = limit.controller(Version::Two);
                let detail = format!("the {name} limit cannot hold: {cause}");
                failures.push(Error::layer(Layer::Limits, detail));
            }
        }
        (cgroups, failures)
    }

    /// Replaces this process with itself, with the same arguments, in a scope that systemd has
    /// delegated to it. Returns if systemd is not there, will not do it or has done it already, and
    /// if this process is a service of its own.
    pub fn restart_under_systemd() {
        let _ = systemd::restart_in_scope();
    }

    /// Which limits killed a process or refused one so far.
    pub fn hits(&self) -> Vec<LimitHit> {
        Self::hits_in(&self.folders)
    }

    /// How often each limit has done so.
    pub fn hit_counts(&self) -> [(LimitHit, u64); 3] {
        Self::counts_in(&self.folders)
    }

    pub(crate) fn hits_in(folders: &[PathBuf]) -> Vec<LimitHit> {
        let counts = Self::counts_in(folders).into_iter();
        (counts.filter_map(|(limit, count)| (count > 0).then_some(limit))).collect()
    }

    fn counts_in(folders: &[PathBuf]) -> [(LimitHit, u64); 3] {
        let counters = [
            (LimitHit::Memory, "memory.events", "oom_kill "),
            (LimitHit::Memory, "memory.oom_control", "oom_kill "),
            (LimitHit::Pids, "pids.events", "max "),
        ];
        counters.map(|(limit, file, key)| {
            let count = |folder: &PathBuf| {
                let text = fs::read_to_string(folder.join(file)).ok()?;
                (text.lines()).find_map(|line| line.strip_prefix(key)?.parse::<u64>().ok())
            };
            (limit, folders.iter().filter_map(count).sum())
        })
    }

    /// The files that a process writes to in order to join.
    pub(crate) fn entrances(&self) -> io::Result<Vec<File>> {
        let open = |folder: &PathBuf| {
            File::options()
                .write(true)
                .open(folder.join("cgroup.procs"))
        };
        self.folders.iter().map(open).collect()
    }

    fn hold(&mut self, limit: &Limit, hierarchies: &Hierarchies, name: &str) -> io::Result<()> {
        let (version, parent) = hierarchies.parent_for(|version| limit.controller(version))?;
        let folder = parent.join(name);
        if !self.folders.contains(&folder) {
            remove_abandoned(&parent);
            fs::create_dir(&folder).map_err(at(&parent))?;
            self.folders.push(folder.clone());
        }
        for (file, value) in limit.settings(version)? {
            let is_optional = SWAP_FILES.contains(&file);
            let file = folder.join(file);
            if !is_optional || file.exists() {
                fs::write(&file, value).map_err(at(&file))?;
            }
        }
        Ok(())
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for folder in &self.folders {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// Containers can share a cgroup, and have the same process ids.
fn pid_namespace() -> u64 {
    fs::metadata("/proc/self/ns/pid").map_or(0, |found| found.ino())
}

/// Removes the empty cgroups of supervisors that were killed.
fn remove_abandoned(parent: &Path) {
    let own = pid_namespace().to_string();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let mut owner = name.strip_prefix(PREFIX).unwrap_or_default().split('-');
        let is_abandoned = match (owner.next(), owner.next()) {
            (Some(namespace), Some(pid)) if namespace == own => {
                !Path::new("/proc").join(pid).exists()
            }
            (_, Some(_)) => (entry.metadata().and_then(|found| found.modified()))
                .is_ok_and(|made| made.elapsed().is_ok_and(|age| age > FOREIGN_PATIENCE)),
            _ => false,
        };
        if is_abandoned {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
}

enum Limit<'a> {
    Memory(u64),
    Pids(u64),
    Cpu(u64),
    Io(u64, &'a Path),
}

impl Limits {
    fn each(&self) -> Vec<Limit<'_>> {
        let io = self.io.as_ref().map(|(rate, path)| Limit::Io(*rate, path));
        let simple = [
            self.memory.map(Limit::Memory),
            self.pids.map(Limit::Pids),
            self.cpu_percent.map(Limit::Cpu),
        ];
        simple.into_iter().chain([io]).flatten().collect()
    }
}

impl Limit<'_> {
    fn controller(&self, version: Version) -> &'static str {
        match (self, version) {
            (Self::Memory(_), _) => "memory",
            (Self::Pids(_), _) => "pids",
            (Self::Cpu(_), _) => "cpu",
            (Self::Io(..), Version::Two) => "io",
            (Self::Io(..), Version::One) => "blkio",
        }
    }

    /// The files to write, in order.
    fn settings(&self, version: Version) -> io::Result<Vec<(&'static str, String)>> {
        let quota = |percent: u64| percent.saturating_mul(CPU_PERIOD_MICROSECONDS / 100);
        Ok(match (self, version) {
            (Self::Memory(bytes), Version::Two) => {
                vec![
                    ("memory.max", bytes.to_string()),
                    ("memory.swap.max", "0".into()),
                ]
            }
            (Self::Memory(bytes), Version::One) => vec![
                ("memory.limit_in_bytes", bytes.to_string()),
                ("memory.memsw.limit_in_bytes", bytes.to_string()),
                ("memory.swappiness", "0".into()),
            ],
            (Self::Pids(count), _) => vec![("pids.max", count.to_string())],
            (Self::Cpu(percent), Version::Two) => {
                vec![(
                    "cpu.max",
                    format!("{} {CPU_PERIOD_MICROSECONDS}", quota(*percent)),
                )]
            }
            (Self::Cpu(percent), Version::One) => vec![
                ("cpu.cfs_period_us", CPU_PERIOD_MICROSECONDS.to_string()),
                ("cpu.cfs_quota_us", quota(*percent).to_string()),
            ],
            (Self::Io(rate, path), Version::Two) => {
                vec![(
                    "io.max",
                    format!("{} rbps={rate} wbps={rate}", disk_of(path)?),
                )]
            }
            (Self::Io(rate, path), Version::One) => {
                let rule = format!("{} {rate}", disk_of(path)?);
                vec![
                    ("blkio.throttle.read_bps_device", rule.clone()),
                    ("blkio.throttle.write_bps_device", rule),
                ]
            }
        })
    }
}

/// The `major:minor` of the whole disk that holds `path`: a partition cannot be throttled.
fn disk_of(path: &Path) -> io::Result<String> {
    let device = hierarchy::block_device(path)?;
    let number = format!(
        "{}:{}",
        rustix::fs::major(device),
        rustix::fs::minor(device)
    );
    let entry = Path::new("/sys/dev/block").join(&number);
    match entry.join("partition").exists() {
        true => Ok(fs::read_to_string(entry.join("../dev"))?.trim().to_owned()),
        false => Ok(number),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_gets_its_own_files() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("cgroup.controllers"), "cpu memory pids\n").unwrap();
        fs::write(root.path().join("cgroup.subtree_control"), "cpu memory\n").unwrap();
        let table = format!(
            "30 1 0:26 / {} rw - cgroup2 cgroup2 rw\n",
            root.path().display()
        );
        let hierarchies = Hierarchies::parse("0::/\n", &table);

        let mut cgroups = Cgroups::default();
        for limit in [Limit::Memory(1 << 30), Limit::Cpu(150), Limit::Pids(64)] {
            cgroups.hold(&limit, &hierarchies, "box").unwrap();
        }
        let read = |file| fs::read_to_string(root.path().join(file)).unwrap();
        assert_eq!(read("box/memory.max"), "1073741824");
        assert_eq!(read("box/cpu.max"), "150000 100000");
        assert_eq!(read("box/pids.max"), "64");
        assert_eq!(read("cgroup.subtree_control"), "+pids");
        assert!(
            cgroups
                .hold(&Limit::Io(1, root.path()), &hierarchies, "box")
                .is_err()
        );

        assert_eq!(cgroups.hits(), []);
        fs::write(root.path().join("box/memory.events"), "oom 1\noom_kill 1\n").unwrap();
        assert_eq!(cgroups.hits(), [LimitHit::Memory]);
    }
}
