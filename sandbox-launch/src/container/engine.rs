//! The command lines of Podman and Docker. No variable and no argument of the command is on them.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::binds::Bind;
use super::{Container, LAUNCHER_FLAG, PRIVATE};
use crate::error::During;
use crate::{Error, Layer, Mounts};

const ENGINES: [&str; 2] = ["podman", "docker"];
const FOR_BOTH: &[&str] = &[
    "--rm",
    "--network=none",
    "--read-only",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    // SELinux would refuse the workspace and the socket, unless they were relabelled for good.
    "--security-opt=label=disable",
    // The launcher must be PID 1, whatever the engine's own settings say.
    "--init=false",
    "--ipc=private",
    "--no-healthcheck",
    "--log-driver=none",
    // For the name server.
    "--sysctl=net.ipv4.ip_unprivileged_port_start=0",
    // The image may have no such folder, and the engine would then refuse it.
    "--workdir=/",
    // The image's libraries are not for the host's loader.
    "--env=LD_PRELOAD=",
    "--env=LD_AUDIT=",
];
/// Podman would hand on the host's proxy, with its password.
const FOR_PODMAN: &[&str] = &["--http-proxy=false", "--env-host=false", "--pid=private"];

pub(super) struct Engine {
    program: PathBuf,
}

impl Engine {
    /// Passes over the folders of the PATH that a sandbox may have written.
    pub(super) fn find(chosen: Option<&OsStr>, mounts: &Mounts) -> Result<Self, Error> {
        let names = chosen.map_or(ENGINES.map(OsStr::new).into(), |name| vec![name]);
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut candidates = (names.iter())
            .flat_map(|name| std::env::split_paths(&path).map(move |folder| folder.join(name)));
        let is_usable =
            |path: &PathBuf| path.is_absolute() && path.is_file() && !is_untrusted(path, mounts);
        let program = candidates.find(is_usable).ok_or_else(|| {
            let names = names.join(OsStr::new(" or "));
            let detail = format!(
                "there is no {} on the PATH, outside the workspace",
                names.display()
            );
            Error::layer(Layer::Container, detail)
        })?;
        Ok(Self { program })
    }

    /// In a process group of its own, so that Ctrl-C is the supervisor's to pass on.
    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir("/").process_group(0);
        command.stdin(Stdio::null());
        command
    }

    fn says(&self, arguments: &[&str], word: &str) -> bool {
        let output = self.command().args(arguments).output();
        output.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains(word))
    }

    /// The arguments that make the command this user, as the host sees it.
    fn user_arguments(&self) -> Vec<String> {
        let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
        let mut arguments = vec![format!("--user={}:{}", uid.as_raw(), gid.as_raw())];
        // `docker` may be Podman under another name.
        if self.program.ends_with("podman") || self.says(&["--version"], "podman") {
            arguments.extend(FOR_PODMAN.iter().map(|&flag| flag.into()));
            arguments.extend((!uid.is_root()).then(|| "--userns=keep-id".into()));
        } else if self.says(&["info", "--format={{.SecurityOptions}}"], "name=rootless") {
            arguments = vec!["--user=0:0".into()];
        }
        arguments
    }

    /// Its errors, and the progress of a pull, go to this process's standard error.
    pub(super) fn run(
        &self,
        name: &str,
        container: &Container,
        binds: &[Bind],
        launcher: &[OsString],
    ) -> Result<Child, Error> {
        let Container { image, limits, .. } = container;
        if !image.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            let detail = format!("{image:?} is not the name of an image");
            return Err(Error::layer(Layer::Container, detail));
        }
        let mut command = self.command();
        command.args(["run", "--name", name]).args(FOR_BOTH);
        command.args(self.user_arguments());
        let is_free = |folder: &&str| Path::new(folder) != container.workspace;
        for folder in PRIVATE.into_iter().filter(is_free) {
            command.arg(format!("--tmpfs={folder}:rw,exec,nosuid,nodev,mode=1777"));
        }
        for bind in binds {
            command.arg(bind.argument()?);
        }
        if let Some(bytes) = limits.memory {
            command.args(["--memory", "--memory-swap"].map(|flag| format!("{flag}={bytes}")));
        }
        command.args(limits.pids.map(|pids| format!("--pids-limit={pids}")));
        if let Some(percent) = limits.cpu_percent {
            let quota = percent.saturating_mul(1000);
            command.args(["--cpu-period=100000".into(), format!("--cpu-quota={quota}")]);
        }
        let (entry, arguments) = launcher.split_at(1);
        command.arg("--entrypoint").args(entry).arg(image);
        command.args(arguments).arg(LAUNCHER_FLAG);
        let started = command.stdout(Stdio::null()).spawn();
        started.during(Layer::Container, self.program.display())
    }

    pub(super) fn remove(&self, name: &str) -> io::Result<Child> {
        let mut command = self.command();
        command.args(["rm", "--force", "--volumes", name]);
        command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    }
}

/// Whether the sandbox can write `path`, or a link on the way to it.
fn is_untrusted(path: &Path, mounts: &Mounts) -> bool {
    let mut real = path.ancestors().filter_map(|path| path.canonicalize().ok());
    real.any(|real| mounts.writes_through(&real))
}
