//! Apache Traffic Server as a forward proxy, with one thread, no cache and its access log on.

use std::fs;
use std::net::SocketAddrV4;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::harness::Bench;
use crate::process;

const START_UP: Duration = Duration::from_secs(2);
pub(crate) const ARGUMENTS: &str = "--run-root=runroot.yaml";

/// Writes its files in `folder`, and gives the text of the one that has its settings.
pub(crate) fn configure(folder: &Path, listen: SocketAddrV4) -> Result<String> {
    let own = ["sysconf", "data", "localstate", "runtime", "log", "cache"];
    let own = own
        .map(|kind| format!("{kind}dir: {}\n", folder.display()))
        .concat();
    let layout = "prefix: /usr\nexec_prefix: /usr\nbindir: /usr/bin\nsbindir: /usr/sbin\nincludedir: /usr/include\n\
                  libdir: /usr/lib/trafficserver\nlibexecdir: /usr/lib/trafficserver/modules\n";
    let line = "%<cqtq> %<ttms> %<chi> %<pssc> %<psql> %<cqhm> %<cquc>";
    let logging = format!(
        "logging: {{formats: [{{name: usual, format: '{line}'}}], logs: [{{filename: access, format: usual, mode: ascii}}]}}"
    );
    let callers = "ip_allow: [{apply: in, ip_addrs: 127.0.0.1, action: allow, methods: ALL}]";
    for (name, text) in [
        ("runroot.yaml", format!("{layout}{own}")),
        ("logging.yaml", logging),
        ("ip_allow.yaml", callers.into()),
        ("remap.config", String::new()),
        ("storage.config", String::new()),
        ("plugin.config", String::new()),
    ] {
        fs::write(folder.join(name), text)?;
    }
    std::os::unix::fs::symlink("config", folder.join("records.config"))?;
    let settings = [
        &format!(
            "http.server_ports STRING {}:ip-in={}",
            listen.port(),
            listen.ip()
        ),
        "admin.user_id STRING #-1",
        "crash_log_helper STRING NULL",
        "body_factory.template_sets_dir STRING /etc/trafficserver/body_factory",
        "url_remap.remap_required INT 0",
        "reverse_proxy.enabled INT 0",
        "http.cache.http INT 0",
        "http.connect_ports STRING 80 443",
        "hostdb.host_file.path STRING /etc/hosts",
        "exec_thread.autoconfig INT 0",
        "exec_thread.limit INT 1",
        "accept_threads INT 0",
    ];
    Ok(settings
        .map(|it| format!("CONFIG proxy.config.{it}\n"))
        .concat())
}

/// It listens before it has read the hosts file, and gives its network thread every core, whatever it was
/// started on.
pub(crate) fn settle(bench: &Bench, folder: &Path) -> Result<()> {
    std::thread::sleep(START_UP);
    let pid = fs::read_to_string(folder.join("server.lock"))?;
    let core = bench.own_core().to_string();
    process::run(Command::new("taskset").args(["-apc", &core, pid.trim()])).map(drop)
}
