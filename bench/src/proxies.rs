//! The proxies under measurement: each on one core, with a one-host allow list and its log on.

use std::fmt;
use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use crate::client::{self, Route};
use crate::harness::Bench;
use crate::load::{FlatOut, SAMPLE, WARM_UP};
use crate::nginx::{ADDRESS, HOST};
use crate::pki::{self, Pki};
use crate::process::{self, Server};
use crate::traffic_server;

const LISTEN: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 3128);
pub(crate) const ADMIN: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9128);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Proxy {
    Egressd,
    Squid,
    TrafficServer,
    /// A fixed relay with no CONNECT and no policy: it stands for the limit.
    Haproxy,
}

pub(crate) const PROXIES: &[Proxy] = &[Proxy::Egressd, Proxy::Squid, Proxy::Haproxy];
/// The contenders for the work that Traffic Server is set up for here, which inspects nothing.
pub(crate) const FORWARDING: &[Proxy] = &[
    Proxy::Egressd,
    Proxy::TrafficServer,
    Proxy::Squid,
    Proxy::Haproxy,
];

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Egressd => "egressd",
            Self::Squid => "Squid",
            Self::TrafficServer => "Traffic Server",
            Self::Haproxy => "HAProxy",
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Job<'a> {
    /// Forward plain HTTP to port 80.
    Forward,
    /// Relay bytes to port 80.
    Tunnel,
    /// Open TLS to port 443 and encrypt again. `dlp` is that section of egressd's policy.
    Inspect { pki: &'a Pki, dlp: &'a str },
}

pub(crate) struct Running {
    pub(crate) server: Server,
    pub(crate) route: Route,
    proxy: Proxy,
    folder: PathBuf,
}

impl Proxy {
    /// Starts a fresh process with fresh state.
    pub(crate) fn start(self, bench: &Bench, job: Job<'_>) -> Result<Running> {
        let folder = bench.folder("proxy")?;
        let (program, config, arguments) = match self {
            Self::Egressd => ("egressd", egressd_policy(job), serve_arguments()),
            Self::Squid => ("squid", squid_config(job, &folder)?, "-N -f config".into()),
            Self::TrafficServer => (
                "traffic_server",
                traffic_server::configure(&folder, LISTEN)?,
                traffic_server::ARGUMENTS.into(),
            ),
            Self::Haproxy => ("haproxy", haproxy_config(job), "-db -f config".into()),
        };
        fs::write(folder.join("config"), config)?;
        let mut command = bench.on_own_core(program);
        command.args(arguments.split(' '));
        let server = Server::start(command, &folder, LISTEN)?;
        if self == Self::TrafficServer {
            traffic_server::settle(bench, &folder)?;
        }
        let tls = match job {
            // Trusting egressd's authority alone proves that it did inspect.
            Job::Inspect { .. } if self == Self::Egressd => Some(egressd_ca(&folder)?),
            Job::Inspect { pki, .. } => Some(pki.ca.clone()),
            Job::Forward | Job::Tunnel => None,
        };
        let route = Route {
            first_hop: LISTEN,
            connect_port: match job {
                _ if self == Self::Haproxy => None,
                Job::Forward => None,
                Job::Tunnel => Some(80),
                Job::Inspect { .. } => Some(443),
            },
            tls: tls.as_deref().map(pki::connector).transpose()?,
        };
        Ok(Running {
            server,
            route,
            proxy: self,
            folder,
        })
    }
}

impl Running {
    /// CPU seconds of the proxy per unit, for `load` that returns how many units it completed.
    pub(crate) fn cpu_per_unit(&self, load: impl FnOnce() -> Result<f64>) -> Result<f64> {
        let before = self.server.cpu_when_idle()?;
        let units = load().map_err(|error| anyhow!("{error:#}\n{}", self.server.last_words()))?;
        ensure!(units > 0.0, "no work was done");
        Ok((self.server.cpu_when_idle()? - before).as_secs_f64() / units)
    }

    pub(crate) fn admin_token(&self) -> Result<String> {
        Ok(egressd_says(&self.folder, &["admin", "token"])?
            .trim()
            .to_owned())
    }

    /// CPU µs for each of the requests of `clients`, after a warm-up.
    pub(crate) fn cost_of_a_request(&self, mut clients: FlatOut) -> Result<f64> {
        let mut done = clients.burst(WARM_UP)?;
        let seconds = self.cpu_per_unit(|| {
            let measured = clients.burst(SAMPLE)?;
            done += measured;
            Ok(measured as f64)
        })?;
        self.check_recorded(done)?;
        Ok(seconds * 1e6)
    }

    /// Fails unless egressd counted at least `decisions`, and wrote as many audit events.
    pub(crate) fn check_recorded(&self, decisions: u64) -> Result<()> {
        if self.proxy != Proxy::Egressd {
            return Ok(());
        }
        let counted = metric(r#"egressd_decisions_total{verdict="allow"}"#)?;
        ensure!(counted >= decisions, "counted {counted} of {decisions}");
        let log = egressd_says(&self.folder, &["audit", "log", "--json", "--run", "last"])?;
        let written = log.lines().count() as u64;
        ensure!(written >= decisions, "logged {written} of {decisions}");
        Ok(())
    }
}

/// The whole response to a GET on the running egressd's admin port.
pub(crate) fn admin_get(path: &str, token: &str) -> Result<String> {
    let mut admin = client::connect_blocking(ADMIN)?;
    let request = format!("GET {path} HTTP/1.0\r\nHost: {ADMIN}\r\nX-API-Key: {token}\r\n\r\n");
    admin.write_all(request.as_bytes())?;
    let mut response = String::new();
    admin.read_to_string(&mut response)?;
    Ok(response)
}

/// One series of the running egressd, as /metrics spells it.
pub(crate) fn metric(series: &str) -> Result<u64> {
    let metrics = admin_get("/metrics", "")?;
    let value = (metrics.lines()).find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    Ok(value
        .with_context(|| format!("no {series} in /metrics"))?
        .parse()?)
}

fn serve_arguments() -> String {
    format!("serve --policy config --state state --threads 1 --listen {LISTEN} --admin {ADMIN}")
}

/// A fresh egressd with a policy and flags of the workload's own.
pub(crate) fn start_egressd(bench: &Bench, policy: &str, flags: &str) -> Result<Running> {
    start_egressd_on(bench, policy, flags, None)
}

/// The same, perhaps with a state folder that has been used before.
pub(crate) fn start_egressd_on(
    bench: &Bench,
    policy: &str,
    flags: &str,
    state: Option<&Path>,
) -> Result<Running> {
    let folder = bench.folder("proxy")?;
    if let Some(state) = state {
        std::os::unix::fs::symlink(state, folder.join("state"))?;
    }
    fs::write(folder.join("config"), policy)?;
    let mut command = bench.on_own_core("egressd");
    command
        .args(serve_arguments().split(' '))
        .args(flags.split_whitespace());
    Ok(Running {
        server: Server::start(command, &folder, LISTEN)?,
        route: Route {
            first_hop: LISTEN,
            connect_port: None,
            tls: None,
        },
        proxy: Proxy::Egressd,
        folder,
    })
}

fn egressd_says(folder: &Path, verb: &[&str]) -> Result<String> {
    let mut command = Command::new("egressd");
    command.args(verb).args(["--state", "state"]);
    Ok(process::run(command.current_dir(folder))?.stdout)
}

fn egressd_ca(folder: &Path) -> Result<PathBuf> {
    let path = folder.join("ca.pem");
    fs::write(&path, egressd_says(folder, &["ca"])?)?;
    Ok(path)
}

fn egressd_policy(job: Job<'_>) -> String {
    let mut policy = format!("version: 1\nnetwork:\n  allow: [{HOST}]\n");
    if let Job::Inspect { pki, dlp } = job {
        let ca = pki.ca.display();
        policy += &format!("  extra_ca: [{ca}]\ndlp: {dlp}\n");
    } else {
        // The peers relay a tunnel unread too.
        policy += &format!("  passthrough: [{HOST}]\n");
    }
    policy
}

/// What every Squid here is told, whatever its job.
pub(crate) fn squid_basics(folder: &Path) -> String {
    let folder = folder.display();
    format!(
        "cache deny all\naccess_log stdio:{folder}/access.log\ncache_log /dev/stderr\n\
         pid_filename none\nnetdb_filename none\npinger_enable off\nvisible_hostname bench\n\
         dns_nameservers 127.0.0.1\nmax_filedescriptors 16384\n"
    )
}

fn squid_config(job: Job<'_>, folder: &Path) -> Result<String> {
    let mut config = squid_basics(folder)
        + &format!("acl ok dstdomain -n {HOST}\nhttp_access allow ok\nhttp_access deny all\n")
        + &format!("http_port {LISTEN}");
    if let Job::Inspect { pki, .. } = job {
        let signer = "/usr/lib/squid/security_file_certgen";
        let store = folder.join("certificates");
        process::run(
            Command::new(signer)
                .args(["-c", "-s"])
                .arg(&store)
                .args(["-M", "4MB"]),
        )?;
        config += &format!(
            " ssl-bump generate-host-certificates=on tls-cert={}\n\
             sslcrtd_program {signer} -s {} -M 4MB\nsslcrtd_children 1 startup=1\n\
             tls_outgoing_options cafile={}\n\
             acl first at_step SslBump1\nssl_bump peek first\nssl_bump bump all",
            pki.ca_with_key.display(),
            store.display(),
            pki.ca.display()
        );
    }
    Ok(config + "\n")
}

fn haproxy_config(job: Job<'_>) -> String {
    let http = "mode http\n option httplog";
    let (mode, bind, server) = match job {
        Job::Forward => (http, String::new(), "80".to_owned()),
        Job::Tunnel => (
            "mode tcp\n option tcplog\n option splice-request\n option splice-response",
            String::new(),
            "80".to_owned(),
        ),
        Job::Inspect { pki, .. } => (
            http,
            format!("ssl crt {}", pki.origin_with_key.display()),
            format!("443 ssl verify required ca-file {}", pki.ca.display()),
        ),
    };
    format!(
        "global\n nbthread 1\n maxconn 6000\n log stdout format raw local0\n\
         listen relay\n log global\n {mode}\n maxconn 6000\n\
         timeout connect 10s\n timeout client 5m\n timeout server 5m\n\
         bind {LISTEN} {bind}\n server origin {ADDRESS}:{server}\n"
    )
}
