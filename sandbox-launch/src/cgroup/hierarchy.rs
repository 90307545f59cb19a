//! Finds this process's own cgroup for each controller, and makes it ready to have children.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::at;

/// Where the supervisor moves to: a version 2 cgroup that limits children can hold no process.
const SUPERVISOR_LEAF: &str = "egressd.supervisor";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    One,
    Two,
}

/// This process's cgroups, each with the version 1 controllers that it has.
pub(super) struct Hierarchies(Vec<(String, PathBuf)>);

impl Hierarchies {
    pub(super) fn of_this_process() -> Self {
        Self::parse(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"))
    }

    pub(super) fn parse(membership: &str, mount_table: &str) -> Self {
        let locate = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let folder = mount_table
                .lines()
                .rev()
                .filter_map(MountEntry::parse)
                .find_map(|mount| {
                    let has =
                        |controller| mount.options.split(',').any(|option| option == controller);
                    let fits = match controllers {
                        "" => mount.kind == "cgroup2",
                        _ => mount.kind == "cgroup" && controllers.split(',').all(has),
                    };
                    let beneath = Path::new(path)
                        .strip_prefix(mount.root)
                        .ok()
                        .filter(|_| fits)?;
                    Some(Path::new(mount.point).join(beneath))
                })?;
            let folder = if folder.ends_with(SUPERVISOR_LEAF) {
                folder.parent()?.into()
            } else {
                folder
            };
            Some((controllers.to_owned(), folder))
        };
        Self(membership.lines().filter_map(locate).collect())
    }

    /// The cgroup by which systemd would tell which unit this process is in.
    pub(super) fn of_systemd(&self) -> Option<&Path> {
        let with = |wanted| self.0.iter().find(|(controllers, _)| controllers == wanted);
        let (_, folder) = with("name=systemd").or_else(|| with(""))?;
        Some(folder)
    }

    /// The cgroup beneath which a new one has the controller.
    pub(super) fn parent_for(
        &self,
        controller: impl Fn(Version) -> &'static str,
    ) -> io::Result<(Version, PathBuf)> {
        for (controllers, folder) in &self.0 {
            if controllers
                .split(',')
                .any(|name| name == controller(Version::One))
            {
                return Ok((Version::One, folder.clone()));
            }
            if controllers.is_empty()
                && lists(folder, "cgroup.controllers", controller(Version::Two))
            {
                hand_down(folder, controller(Version::Two))?;
                return Ok((Version::Two, folder.clone()));
            }
        }
        Err(io::Error::other(
            "this process's cgroup has no such controller",
        ))
    }
}

/// Whether a command that mounted the cgroups it is in could lift its limits, or stop its neighbours.
/// It cannot where they belong to someone else, or where the kernel shields a namespace's top cgroup.
pub(crate) fn could_be_changed_from_within() -> bool {
    let (membership, table) = (read("/proc/self/cgroup"), read("/proc/self/mountinfo"));
    let is_shielded = (table.lines().filter_map(MountEntry::parse)).any(|mount| {
        mount.kind == "cgroup2" && mount.options.split(',').any(|it| it == "nsdelegate")
    });
    let Hierarchies(found) = Hierarchies::parse(&membership, &table);
    let is_safe = |line: &str| {
        let controllers = line.split(':').nth(1).unwrap_or_default();
        let folder = found.iter().find(|(named, _)| named == controllers);
        // The test must not depend on whether this mount is read-only.
        let is_foreign = |folder: std::fs::Metadata| {
            folder.uid() != rustix::process::geteuid().as_raw() && folder.mode() & 0o022 == 0
        };
        (controllers.is_empty() && is_shielded)
            || folder.is_some_and(|(_, folder)| folder.metadata().is_ok_and(is_foreign))
    };
    membership.is_empty() || !membership.lines().all(is_safe)
}

fn hand_down(folder: &Path, controller: &str) -> io::Result<()> {
    if lists(folder, "cgroup.subtree_control", controller) {
        return Ok(());
    }
    // Only the root, which has no type, may have both processes and limited children.
    if folder.join("cgroup.type").exists() {
        step_aside(folder)?;
    }
    fs::write(
        folder.join("cgroup.subtree_control"),
        format!("+{controller}"),
    )
    .map_err(at(folder))
}

/// Moves this process and its launchers into a leaf, if nobody else is in the cgroup.
fn step_aside(folder: &Path) -> io::Result<()> {
    if is_shared(folder) {
        return Err(io::Error::other(format!(
            "{} is shared with other programs",
            folder.display()
        )));
    }
    let leaf = folder.join(SUPERVISOR_LEAF);
    fs::create_dir_all(&leaf).map_err(at(folder))?;
    // A launcher forks twice, and may be doing so now.
    for _ in 0..3 {
        for pid in read(folder.join("cgroup.procs"))
            .lines()
            .filter(|pid| is_ours(pid))
        {
            fs::write(leaf.join("cgroup.procs"), pid).map_err(at(&leaf))?;
        }
    }
    Ok(())
}

/// Whether the cgroup has a process other than this one and its launchers.
pub(super) fn is_shared(folder: &Path) -> bool {
    !read(folder.join("cgroup.procs")).lines().all(is_ours)
}

fn is_ours(pid: &str) -> bool {
    let parent = |pid: &String| {
        let status = read(format!("/proc/{pid}/status"));
        status
            .lines()
            .find_map(|line| Some(line.strip_prefix("PPid:")?.trim().to_owned()))
    };
    let own = std::process::id().to_string();
    std::iter::successors(Some(pid.to_owned()), parent)
        .take(4)
        .any(|pid| pid == own)
}

/// The device number of the block device that holds `path`.
pub(super) fn block_device(path: &Path) -> io::Result<u64> {
    let device = path.metadata()?.dev();
    if rustix::fs::major(device) != 0 {
        return Ok(device);
    }
    // Btrfs and its like have a number of their own, and name the disk as the mount's source.
    let table = read("/proc/self/mountinfo");
    let covering = table
        .lines()
        .filter_map(MountEntry::parse)
        .filter(|mount| path.starts_with(mount.point));
    let source = covering
        .max_by_key(|mount| mount.point.len())
        .and_then(|mount| fs::metadata(mount.source).ok());
    let disk = source
        .filter(|source| source.file_type().is_block_device())
        .map(|source| source.rdev());
    disk.ok_or_else(|| io::Error::other(format!("{} is not on a disk", path.display())))
}

struct MountEntry<'a> {
    root: &'a str,
    point: &'a str,
    kind: &'a str,
    source: &'a str,
    options: &'a str,
}

impl<'a> MountEntry<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let (mut mount, mut file_system) = (mount.split(' ').skip(3), file_system.split(' '));
        Some(Self {
            root: mount.next()?,
            point: mount.next()?,
            kind: file_system.next()?,
            source: file_system.next()?,
            options: file_system.next()?,
        })
    }
}

fn lists(folder: &Path, file: &str, controller: &str) -> bool {
    read(folder.join(file))
        .split_whitespace()
        .any(|name| name == controller)
}

fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_sees_its_cgroup_as_the_mount_root() {
        let table = "1 0 0:1 /ctr/7 /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
                     2 0 0:2 / /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids\n";
        let found =
            Hierarchies::parse("4:cpu,cpuacct:/ctr/7/job\n3:pids:/a:b\n2:memory:/\n", table);
        let parent = |name| found.parent_for(|_| name).map(|(_, folder)| folder).ok();
        assert_eq!(parent("cpu"), Some("/sys/fs/cgroup/cpu,cpuacct/job".into()));
        assert_eq!(parent("pids"), Some("/sys/fs/cgroup/pids/a:b".into()));
        assert_eq!(parent("memory"), None);
    }

    #[test]
    fn only_a_cgroup_of_our_own_is_rearranged() {
        let folder = tempfile::tempdir().unwrap();
        let (members, own) = (folder.path().join("cgroup.procs"), std::process::id());
        fs::write(
            &members,
            format!("{own}\n{}\n", std::os::unix::process::parent_id()),
        )
        .unwrap();
        assert!(
            step_aside(folder.path())
                .unwrap_err()
                .to_string()
                .contains("shared")
        );

        fs::write(&members, format!("{own}\n")).unwrap();
        step_aside(folder.path()).unwrap();
        assert_eq!(
            read(folder.path().join(SUPERVISOR_LEAF).join("cgroup.procs")),
            own.to_string()
        );
    }
}
