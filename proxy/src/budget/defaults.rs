//! The budgets that follow from the limits of the process and the machine.

use std::fs::read_to_string;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

use crate::limits;

/// The descriptor limit, less what probes, the audit log and sessions need.
pub(super) fn descriptors() -> usize {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let reserved = (limit / 8).max(limits::RESERVED_DESCRIPTORS).min(limit / 2);
    (limit - reserved).min(u32::MAX.into()) as usize
}

/// Half of the cgroup's limit, which is there for this process. Without one, a part of the machine.
pub(super) fn memory() -> usize {
    let read = |path| read_to_string(path).unwrap_or_default();
    let machine = machine_bytes(&read("/proc/meminfo"));
    let cgroup = cgroup_bytes(&read("/proc/self/cgroup"), Path::new("/sys/fs/cgroup"));
    let (least, most) = limits::DEFAULT_MEMORY_BYTES;
    let bytes = match cgroup.filter(|&cgroup| machine.is_none_or(|machine| cgroup < machine)) {
        Some(cgroup) => (cgroup / 2).max(limits::LEAST_MEMORY_BYTES),
        None => (machine.unwrap_or_default() / 8).clamp(least, most),
    };
    bytes.try_into().unwrap_or(usize::MAX)
}

fn machine_bytes(meminfo: &str) -> Option<u64> {
    let line = meminfo
        .lines()
        .find_map(|it| it.strip_prefix("MemTotal:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// The lowest limit on the process's cgroup and those above it, in either version of cgroups.
fn cgroup_bytes(membership: &str, mount: &Path) -> Option<u64> {
    let hierarchies = membership.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        match controllers {
            "" => Some((mount.to_owned(), path, "memory.max")),
            "memory" => Some((mount.join("memory"), path, "memory.limit_in_bytes")),
            _ => None,
        }
    });
    let files = hierarchies.flat_map(|(root, path, file)| {
        (Path::new(path).ancestors()).map(move |group| root.join(group).join(file))
    });
    files
        .filter_map(|file| read_to_string(file).ok()?.trim().parse().ok())
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/memory.max", "3000\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/c/memory.max", "5000\n"),
            ("other/memory.max", "1\n"),
            ("memory/memory.limit_in_bytes", "7000\n"),
        ] {
            let file = mount.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, limit).unwrap();
        }
        let limit = |membership| cgroup_bytes(membership, mount.path());
        assert_eq!(limit("0::/a/b/c\n"), Some(3000));
        assert_eq!(limit("0::/\n"), None);
        // In a container, the group that is named is mounted as the root.
        assert_eq!(limit("5:cpu:/other\n4:memory:/docker/1f\n"), Some(7000));
    }
}
