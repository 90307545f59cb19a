//! Gets along with systemd, which rewrites every cgroup that it has not delegated: at a reload it
//! takes the limits of those beneath a unit away, and it stops the unit when one has an OOM kill.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{MemfdFlags, Mode, OFlags};

use super::hierarchy::{self, Hierarchies};
use crate::sys;

/// PATH has no say, since it may name a folder that an earlier sandbox could write.
const TOOL_FOLDERS: [&str; 3] = ["/usr/bin", "/bin", "/run/current-system/sw/bin"];
const ALREADY_TRIED: &str = "EGRESSD_IN_SCOPE";
/// The first argument by which this program knows that systemd-run has started it.
const RESUME_FLAG: &str = "--egressd-resume";

/// The innermost unit that this process is in.
#[derive(Debug, PartialEq)]
struct Unit<'a> {
    name: &'a str,
    /// The id of the user whose manager runs it, unless the system's does.
    user: Option<&'a str>,
}

impl<'a> Unit<'a> {
    fn of(cgroup: &'a Path) -> Option<Self> {
        let names = cgroup.iter().rev().filter_map(OsStr::to_str);
        let mut units = names.filter(|name| name.ends_with(".service") || name.ends_with(".scope"));
        let name = units.next()?;
        Some(Self {
            // systemd puts this before a name that could be taken for a controller's file.
            name: name.strip_prefix('_').unwrap_or(name),
            user: units.find_map(|name| name.strip_prefix("user@")?.strip_suffix(".service")),
        })
    }

    fn is_delegated(&self) -> bool {
        let Some(mut show) = tool("systemctl").map(Command::new) else {
            return false;
        };
        show.env_clear().stdin(Stdio::null());
        if let Some(user) = self.user {
            show.arg("--user")
                .env("XDG_RUNTIME_DIR", format!("/run/user/{user}"));
        }
        show.args(["show", "--property=Delegate", "--", self.name]);
        show.output()
            .is_ok_and(|shown| shown.stdout.trim_ascii() == b"Delegate=yes")
    }
}

fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn tool(name: &str) -> Option<PathBuf> {
    let mut paths = TOOL_FOLDERS.iter().map(|at| Path::new(at).join(name));
    paths.find(|path| path.exists())
}

/// Fails, with the remedy, where systemd would undo a cgroup beneath this process's own.
pub(super) fn check_delegated(hierarchies: &Hierarchies) -> Result<(), String> {
    let Some(cgroup) = hierarchies.of_systemd().filter(|_| is_running()) else {
        return Ok(());
    };
    let is_writable = || rustix::fs::access(cgroup, rustix::fs::Access::WRITE_OK).is_ok();
    match Unit::of(cgroup) {
        // The system's manager gives a user a cgroup only to delegate it. Asking would need D-Bus.
        Some(Unit { user: None, .. }) if !is_root() && is_writable() => Ok(()),
        Some(unit) if unit.is_delegated() => Ok(()),
        Some(Unit { name, .. }) if name.ends_with(".service") => Err(format!(
            "systemd has not delegated the cgroup of {name}. Set Delegate=yes in that unit"
        )),
        _ => Err(
            "systemd has not delegated this process's cgroup. Start it with \
            `systemd-run --scope --property=Delegate=yes`, and `--user` unless you are root"
                .into(),
        ),
    }
}

/// A service that is only this program must stay in its unit, or it would leave the unit's own
/// limits and address rules behind.
fn is_a_service() -> bool {
    Hierarchies::of_this_process()
        .of_systemd()
        .is_some_and(|cgroup| {
            Unit::of(cgroup).is_some_and(|unit| unit.name.ends_with(".service"))
                && !hierarchy::is_shared(cgroup)
        })
}

pub(super) fn restart_in_scope() -> io::Result<()> {
    let is_of_use = std::env::var_os(ALREADY_TRIED).is_none() && is_running() && !is_a_service();
    let Some(systemd_run) = tool("systemd-run").filter(|_| is_of_use) else {
        return Ok(());
    };
    // systemd-run logs its command line, and from version 258 expands variables in it. So it is
    // given only the numbers of two descriptors, which it passes on: this program, and its words.
    let program = rustix::fs::open("/proc/self/exe", OFlags::PATH, Mode::empty())?;
    let mut words = File::from(rustix::fs::memfd_create("words", MemfdFlags::empty())?);
    let descriptors = [program.as_raw_fd(), words.as_raw_fd()];
    let in_scope = || {
        let mut command = Command::new(&systemd_run);
        command.args((!is_root()).then_some("--user"));
        command.args(["--scope", "--quiet", "--collect", "--description=egressd"]);
        command.args(["--property=Delegate=yes", "--"]);
        command.arg(format!("/proc/self/fd/{}", descriptors[0]));
        command.arg(RESUME_FLAG);
        command.args(descriptors.map(|fd| fd.to_string()));
        command.env(ALREADY_TRIED, "1");
        command
    };
    // A refusal after the exec could not be told from the command's own failure, so a trial with
    // no words comes first.
    if !in_scope().stdin(Stdio::null()).output()?.status.success() {
        return Ok(());
    }
    for word in std::env::args_os() {
        words.write_all(&[word.as_bytes(), b"\0"].concat())?;
    }
    Err(in_scope().exec())
}

/// In the scope, replaces this process with itself as it was first started.
pub(crate) fn resume_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|word| word != RESUME_FLAG) {
        return;
    }
    let mut resume = || -> io::Result<()> {
        let mut descriptor = || {
            let fd = arguments.next().and_then(|fd| fd.to_str()?.parse().ok());
            let fd = fd.ok_or(io::ErrorKind::InvalidInput)?;
            sys::close_on_exec(fd).map(|()| fd)
        };
        let (_program, words) = (descriptor()?, descriptor()?);
        let words = std::fs::read(format!("/proc/self/fd/{words}"))?;
        let Some(words) = words.strip_suffix(b"\0") else {
            return Ok(());
        };
        let mut words = words.split(|&byte| byte == 0).map(OsStr::from_bytes);
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0(words.next().unwrap_or_default());
        Err(command.args(words).exec())
    };
    if let Err(cause) = resume() {
        eprintln!("egressd: cannot start again in systemd's scope: {cause}");
        sys::exit(125)
    }
    sys::exit(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_unit_and_its_manager_are_found() {
        let users = "/sys/fs/cgroup/user.slice/user-7.slice";
        for (cgroup, name, user) in [
            ("/system.slice/a.service/payload".into(), "a.service", None),
            ("/system.slice/_cpu.service".into(), "cpu.service", None),
            (format!("{users}/session-2.scope"), "session-2.scope", None),
            (
                format!("{users}/user@7.service/app.slice/b.scope"),
                "b.scope",
                Some("7"),
            ),
        ] {
            assert_eq!(Unit::of(cgroup.as_ref()), Some(Unit { name, user }));
        }
        assert_eq!(Unit::of(users.as_ref()), None);
    }
}
