//! A nested sandbox can show any folder at any path, so a path there says nothing by itself.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use egressd_history::Stat;
use egressd_supervisor::{Call, path_of};
use rustix::io::{Errno, Result};

use super::Mediator;
use super::changes::is_read_only;

/// Stands for any place that is none of the host's writable ones.
const ELSEWHERE: &str = "/proc/elsewhere";
const TMPFS: u32 = 0x0102_1994;
const OVERLAYFS: u32 = 0x794C_7630;

/// A line of a mount table.
struct Mounted {
    id: u64,
    device: Vec<u8>,
    /// Which folder of its file system it shows, and where.
    root: PathBuf,
    at: PathBuf,
}

fn mount_table(process: &str) -> Vec<Mounted> {
    let table = std::fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default();
    let parse = |line: &[u8]| {
        let [id, _, device, root, at, ..] =
            line.split(|&byte| byte == b' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Mounted {
            id: str::from_utf8(id).ok()?.parse().ok()?,
            device: device.into(),
            root: unescape(root)?,
            at: unescape(at)?,
        })
    };
    table
        .split(|&byte| byte == b'\n')
        .filter_map(parse)
        .collect()
}

/// A space, a tab, a newline and a backslash each come as `\` and three octal digits.
fn unescape(field: &[u8]) -> Option<PathBuf> {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(3)?;
        bytes.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        bytes.extend(rest);
    }
    Some(OsString::from_vec(bytes).into())
}

impl Mediator {
    /// The path that the sandbox's own mounts give to an open file.
    pub(super) fn path_of(&self, call: &Call, file: &OwnedFd) -> Result<PathBuf> {
        let path = path_of(file)?;
        // Landlock forbids mounting.
        if self.mediation.has_backstop || path.is_relative() {
            return Ok(path);
        }
        let found = Stat::of(file)?;
        let is_at = |path: &Path| {
            let stand_in = self.workspace.stand_in(path);
            let mut places = stand_in.as_deref().into_iter().chain([path]);
            places.any(|place| {
                Stat::find(place).is_ok_and(|there| there.is_some_and(|it| it.id == found.id))
            })
        };
        let is_hosts = self.mounts.writes_through(&path);
        if is_at(&path) || found.links == 0 {
            return Ok(path);
        }
        // A nested sandbox's own home folder is not the layer.
        let is_beside_layer = self.mounts.is_layered(&path) && !is_on_an_overlay(file);
        let elsewhere = if is_hosts || is_beside_layer {
            ELSEWHERE.into()
        } else {
            path.clone()
        };
        if !self.devices().contains(&found.id.device()) && !is_on_a_disk(file) {
            return Ok(elsewhere);
        }
        let seen = mount_table(&call.thread().to_string());
        let mount = seen.iter().find(|mount| mount.id == found.mount);
        let inner = mount.and_then(|mount| {
            Some((
                &mount.device,
                mount.root.join(path.strip_prefix(&mount.at).ok()?),
            ))
        });
        let places = inner.into_iter().flat_map(|(device, inner)| {
            let ours = mount_table("self")
                .into_iter()
                .filter(move |mount| mount.device == *device);
            ours.filter_map(move |mount| {
                Some(
                    mount
                        .at
                        .iter()
                        .chain(inner.strip_prefix(&mount.root).ok()?)
                        .collect::<PathBuf>(),
                )
            })
        });
        match places
            .filter(|place| is_at(place))
            .max_by_key(|place| self.mounts.writes_through(place))
        {
            Some(place) if self.mounts.writes_through(&place) => Ok(place),
            Some(_) => Ok(elsewhere),
            None if is_read_only(file) || !found.is_folder() => Ok(elsewhere),
            None => Err(Errno::ROFS),
        }
    }

    /// Those of the host's writable folders.
    fn devices(&self) -> &[(u32, u32)] {
        self.devices.get_or_init(|| {
            let writable = self
                .mounts
                .iter()
                .filter(|(path, _)| self.mounts.writes_through(path));
            writable
                .filter_map(|(path, _)| Some(Stat::find(path).ok()??.id.device()))
                .collect()
        })
    }
}

/// False for the file systems that a sandbox can make for itself.
fn is_on_a_disk(file: &OwnedFd) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|found| {
        found.f_blocks > 0 && ![TMPFS, OVERLAYFS].contains(&(found.f_type as u32))
    })
}

fn is_on_an_overlay(file: &OwnedFd) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|found| found.f_type as u32 == OVERLAYFS)
}
