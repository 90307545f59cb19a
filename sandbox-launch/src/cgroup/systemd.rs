//! Gets a cgroup from systemd, where the one that this process was started in is not its own.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// Never looked up on PATH, which may name a folder that an earlier sandbox could write.
const SYSTEMD_RUN: [&str; 3] = [
    "/usr/bin/systemd-run",
    "/bin/systemd-run",
    "/run/current-system/sw/bin/systemd-run",
];
const ALREADY_TRIED: &str = "EGRESSD_IN_SCOPE";

pub(super) fn restart_in_scope() {
    let Some(program) = SYSTEMD_RUN
        .into_iter()
        .find(|path| Path::new(path).exists())
    else {
        return;
    };
    let Ok(this_program) = std::env::current_exe() else {
        return;
    };
    if std::env::var_os(ALREADY_TRIED).is_some() || !Path::new("/run/systemd/system").is_dir() {
        return;
    }
    let in_scope = || {
        let mut command = Command::new(program);
        command.args((!rustix::process::geteuid().is_root()).then_some("--user"));
        command.args([
            "--scope",
            "--quiet",
            "--collect",
            "--property=Delegate=yes",
            "--",
        ]);
        command
    };
    // A refusal after the exec could not be told from the command's own failure.
    let mut trial = in_scope();
    trial.arg(program).arg("--version").stdin(Stdio::null());
    if trial.output().is_ok_and(|output| output.status.success()) {
        let arguments = std::env::args_os().skip(1);
        let _ = in_scope()
            .arg(this_program)
            .args(arguments)
            .env(ALREADY_TRIED, "1")
            .exec();
    }
}
