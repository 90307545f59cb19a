//! Limits under a real systemd, which runs as PID 1 of a namespace.

use std::fs;
use std::path::Path;

use crate::kit::{self, Cmd, Process, World};

const LIMIT: &str = "limits: {memory: 48MiB}";
/// Waits for the test's word, and then takes more than the limit.
const HOG: &str = "echo > started; read word < go\n\
    python3 -c 'b\"x\" * 100_000_000'; echo $? > status";

pub(crate) struct Systemd<'w> {
    pub(crate) world: &'w World,
    boot: Option<Process>,
    pid: String,
}

pub(crate) fn with_systemd(body: impl FnOnce(&Systemd)) {
    kit::sealed_as_root(|world| {
        let policy = world.policy(LIMIT);
        let trial = world.sandboxed(["--policy", &policy], "true").run();
        if !world.has_real_root() || trial.code != 0 {
            return kit::skip("booting systemd needs real root, and cgroups that it may write");
        }
        world.write("/run/units/idle.target", "[Unit]\n");
        let script = world.write("/run/boot.sh", include_str!("boot_systemd.sh"));
        let name = format!("test-{}", kit::random_text(8));
        let boot = world.cmd("sh").arg(script).arg(name).spawn();
        let children = format!("/proc/{0}/task/{0}/children", boot.pid());
        let mut systemd = Systemd {
            world,
            boot: Some(boot),
            pid: String::new(),
        };
        kit::wait_until("systemd listens", || {
            let boot = systemd.boot.as_mut().unwrap();
            assert!(boot.is_running(), "{}", boot.stderr());
            Path::new("/run/systemd/private").exists()
        });
        systemd.pid = fs::read_to_string(children).unwrap().trim().into();
        systemd.sh("systemctl start idle.target").ok();
        body(&systemd);
    });
}

impl Systemd<'_> {
    pub(crate) fn sh(&self, script: &str) -> Cmd {
        let enter = ["-t", &self.pid, "-m", "-p", "-C", "sh", "-c", script];
        self.world.cmd("nsenter").args(enter)
    }

    /// Starts `script` as job.service, with what it says in the file `said`.
    fn start(&self, settings: &str, script: &str) {
        let (world, folder) = (self.world, self.world.workspace.display());
        world.write("/run/job.sh", format!("exec 2> said\n{script}"));
        let unit = format!(
            "[Unit]\nDefaultDependencies=no\n[Service]\nExecStart=/bin/sh /run/job.sh\n\
             ExecStopPost=/bin/sh -c 'echo $$SERVICE_RESULT $$EXIT_STATUS > ended'\n\
             WorkingDirectory={folder}\nStandardOutput=null\nMemoryAccounting=yes\n\
             Environment=HOME={} PATH=/srv/bin:/usr/bin:/bin EGRESSD_POLICY={}\n{settings}\n",
            world.home.display(),
            world.policy(LIMIT),
        );
        world.write("/run/units/job.service", unit);
        self.sh("systemctl daemon-reload && systemctl start job")
            .ok();
    }

    fn has_written(&self, file: &str) -> bool {
        fs::read_to_string(self.world.path(file)).is_ok_and(|text| text.ends_with('\n'))
    }

    /// The service's result and exit status.
    fn wait(&self) -> String {
        kit::wait_until("the service ends", || self.has_written("ended"));
        self.world.read("ended").trim().into()
    }

    /// Runs [`HOG`] with a reload in the middle.
    fn reload_under_hog(&self, settings: &str, script: &str) -> String {
        self.world.write("hog", HOG);
        self.world.sh("mkfifo go").ok();
        self.start(settings, script);
        kit::wait_until("the command starts, or the service ends", || {
            self.has_written("started") || self.has_written("ended")
        });
        if self.has_written("started") {
            self.sh("systemctl daemon-reload").ok();
            self.world.sh("echo > go").ok();
        }
        self.wait()
    }
}

impl Drop for Systemd<'_> {
    fn drop(&mut self) {
        drop(self.boot.take());
        let remove = "while read -r folder; do
            [ ! -e \"$folder\" ] || find \"$folder\" -depth -type d -delete || exit
        done < /run/cgroups";
        kit::wait_until("its cgroups are empty", || {
            self.world.sh(remove).run().code == 0
        });
    }
}

#[test]
fn a_service_without_delegation_is_refused_with_the_remedy() {
    with_systemd(|systemd| {
        let ended = systemd.reload_under_hog("", "exec egressd run -- sh hog");
        let status = fs::read_to_string(systemd.world.path("status"));
        assert_eq!(ended, "exit-code 125", "the hog's status: {status:?}");
        let said = systemd.world.read("said");
        assert!(said.contains("job.service. Set Delegate=yes"), "{said}");
    });
}

#[test]
fn limits_outlast_a_reload_and_an_oom_kill_spares_the_unit() {
    for (settings, script) in [
        ("Delegate=yes", "exec egressd run -- sh hog"),
        // It shares the unit with the shell, and moves to a scope.
        ("", "egressd run -- sh hog; exit $?"),
    ] {
        with_systemd(|systemd| {
            let ended = systemd.reload_under_hog(settings, script);
            assert_eq!(ended, "success 0", "{}", systemd.world.read("said"));
            assert_eq!(systemd.world.read("status"), "137\n");
        });
    }
}

/// Expands its arguments as systemd-run does from version 258, and hands them to the real one.
const NEWER_SYSTEMD_RUN: &str = r#"#!/usr/bin/python3
import os, re, sys
open("/run/seen", "a").write(repr(sys.argv))
value = lambda found: os.environ.get(found[1], "") if found[1] else "$"
os.execv("/run/systemd-run", [re.sub(r"\$\$|\$\{(\w+)\}", value, word) for word in sys.argv])
"#;

#[test]
fn the_command_line_arrives_as_typed_and_systemd_never_sees_it() {
    with_systemd(|systemd| {
        let world = systemd.world;
        fs::copy("/usr/bin/systemd-run", "/run/systemd-run").unwrap();
        world.write_with_mode("/run/newer", NEWER_SYSTEMD_RUN, 0o755);
        // Its cgroup is read-only, as that of an ordinary user's login is.
        let script = r#"
            own=$(findmnt -rn -t cgroup -O memory -o TARGET | grep . || echo /sys/fs/cgroup)/system.slice/job.service
            mount -o bind,ro "$own" "$own"
            mount --bind /run/newer /usr/bin/systemd-run
            ln -s /srv/bin/egressd /run/bash
            echo 'echo "$1" > by-link' > script
            egressd -c 'printf "%s|" "${MY_API_TOKEN}" "$@" > got; ls /proc/self/fd > fds' sh '$$' '' '%n' &&
                /run/bash script '${HOME}'"#;
        let secret = kit::random_text(24);
        systemd.start(&format!("Environment=MY_API_TOKEN={secret}"), script);
        let ended = systemd.wait();
        assert_eq!(world.read("got"), "|$$||%n|");
        assert_eq!(ended, "success 0", "{}", world.read("said"));
        assert_eq!(world.read("by-link"), "${HOME}\n");
        assert_eq!(world.read("fds"), "0\n1\n2\n3\n");
        let seen = world.read("/run/seen");
        assert!(
            seen.contains("--scope") && !seen.contains("printf"),
            "{seen}"
        );
    });
}
