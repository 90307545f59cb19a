//! The command line of `serve`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use egressd_fleet::otlp;
use egressd_runtime::admin;
use egressd_runtime::gateway::{FleetOptions, KeyFiles, Options, ProxyOptions};
use egressd_runtime::sessions::{SessionOptions, parse_duration};
use ipnet::IpNet;

use crate::ca;
use crate::context::PolicyFlags;
use crate::stores::{PostgresFlags, RedisFlags};

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:3128";

#[derive(Args)]
pub(crate) struct Flags {
    /// Where to take HTTP, CONNECT and SOCKS5
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = admin::parse_tcp_address)]
    pub(super) listen: SocketAddr,
    /// Where to take the same inside TLS
    #[arg(long, value_name = "ADDR", requires = "tls_cert", value_parser = admin::parse_tcp_address)]
    pub(super) listen_tls: Option<SocketAddr>,
    /// Where to take connections that a firewall redirects
    #[arg(long, value_name = "ADDR", value_parser = admin::parse_tcp_address)]
    pub(super) listen_transparent: Option<SocketAddr>,
    /// Where to answer the DNS queries of VMs and pods, over UDP and TCP; only SRV and TXT of allowed hosts are passed on
    #[arg(long, value_name = "ADDR", value_parser = admin::parse_tcp_address)]
    pub(super) listen_dns: Option<SocketAddr>,
    /// Give every name this address, whose ports 80 and 443 lead to --listen-transparent
    #[arg(long, value_name = "ADDR")]
    pub(super) dns_answer: Option<Ipv4Addr>,
    /// Where to serve the probes, metrics, API and live page: an address, or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = admin::DEFAULT_ADDRESS, value_parser = admin::Address::parse)]
    pub(super) admin: admin::Address,
    #[command(flatten)]
    additions: PolicyFlags,
    /// A candidate policy. It decides nothing, but each connection or request that its network rules
    /// would decide otherwise is recorded
    #[arg(long, value_name = "FILE")]
    shadow: Option<PathBuf>,
    #[command(flatten)]
    setup: ProxyFlags,
    #[command(flatten)]
    sessions: SessionFlags,
    /// The threads that carry traffic [default: one for each core]
    #[arg(long, value_name = "N")]
    pub(super) threads: Option<NonZeroU16>,
    /// The memory that traffic may hold [default: half of the cgroup's limit, or an eighth of the
    /// machine's memory, from 256MiB to 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory_budget: Option<u64>,
    /// How long open connections may go on after SIGTERM or an upgrade
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    pub(super) drain: u32,
    #[command(flatten)]
    fleet: FleetFlags,
    /// Also print each audit event on standard output, as a line of JSON
    #[arg(long)]
    pub(super) audit_stdout: bool,
    /// Also export each audit event to this OpenTelemetry collector, such as http://HOST:4318
    /// [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[allow(rustdoc::bare_urls, reason = "it is for --help")]
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
}

// The flags whose files are read again at every reload. A doc comment would describe `serve`.
#[derive(Args, Clone)]
#[group(id = "setup")]
struct ProxyFlags {
    #[command(flatten)]
    authority: ca::Flags,
    /// The certificate chain of --listen-tls, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The CA whose certificates identify clients there
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    client_ca: Option<PathBuf>,
    /// Its revocation lists, in PEM
    #[arg(long, value_name = "FILE", requires = "client_ca")]
    client_crl: Option<PathBuf>,
    /// Balancers, whose connections start with a PROXY header
    #[arg(long, value_name = "RANGE", value_delimiter = ',', value_parser = parse_range)]
    proxy_protocol_from: Vec<IpNet>,
    /// Listen beyond loopback although the policy has no `clients` or `roles`
    #[arg(long)]
    allow_anyone: bool,
}

fn parse_memory(text: &str) -> Result<u64, &'static str> {
    let bytes = egressd_policy::parse_size(text);
    (bytes.filter(|&bytes| bytes >= egressd_proxy::Proxy::LEAST_MEMORY_BUDGET))
        .ok_or("write it like 512MiB or 2GiB; the least is 32MiB")
}

fn parse_range(text: &str) -> Result<IpNet, &'static str> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "write it like 10.1.2.0/24")
}

#[derive(Args, Clone)]
#[group(id = "session_flags")]
struct SessionFlags {
    /// Run a remote harness's commands, each in a sandbox, in workspaces under ROOT
    #[arg(long = "sessions", value_name = "ROOT", value_parser = parse_root)]
    roots: Vec<PathBuf>,
    /// How many sessions there may be at once
    #[arg(long, value_name = "N", default_value_t = 100, requires = "roots", value_parser = clap::value_parser!(u32).range(1..))]
    max_sessions: u32,
    /// How long a session may go unused
    #[arg(long, value_name = "TIME", default_value = "30m", requires = "roots", value_parser = parse_limit)]
    session_idle: Duration,
    /// How long a session may last in all
    #[arg(long, value_name = "TIME", default_value = "24h", requires = "roots", value_parser = parse_limit)]
    session_timeout: Duration,
}

fn parse_root(text: &str) -> Result<PathBuf, String> {
    let root = Path::new(text)
        .canonicalize()
        .map_err(|cause| cause.to_string())?;
    match root.is_dir() && root.parent().is_some() {
        true => Ok(root),
        false => Err("it must be a folder other than /".into()),
    }
}

fn parse_limit(text: &str) -> Result<Duration, &'static str> {
    let limit = parse_duration(text).filter(|limit| !limit.is_zero());
    limit.ok_or("write it like 90s, 30m or 1h30m")
}

#[derive(Args)]
#[command(next_help_heading = "Options of a fleet")]
struct FleetFlags {
    #[command(flatten)]
    postgres: PostgresFlags,
    #[command(flatten)]
    redis: RedisFlags,
    /// How many replicas share the quotas, until Redis has told [default: 1]
    #[arg(long, value_name = "N")]
    replicas: Option<NonZeroU16>,
    /// This replica's name in events and metrics [default: the machine's]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    replica_name: Option<String>,
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_plain =
        (1..=255).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_plain
        .then(|| text.into())
        .ok_or("write it like a host name")
}

impl Flags {
    pub(super) fn has_certificate(&self) -> bool {
        self.setup.tls_cert.is_some()
    }

    pub(super) fn options(&self) -> Result<Options> {
        let (proxy, sessions) = (self.setup.clone(), self.sessions.clone());
        let tls = proxy.tls_cert.zip(proxy.tls_key);
        let redis = self.fleet.redis.endpoint()?;
        ensure!(
            redis.is_some() || self.fleet.replicas.is_none(),
            "--replicas needs --redis or --redis-file"
        );
        Ok(Options {
            additions: self.additions.to_additions(),
            shadow: self.shadow.clone(),
            proxy: ProxyOptions {
                authority: proxy.authority.files(),
                tls: tls.map(|(certificate, key)| KeyFiles { certificate, key }),
                client_ca: proxy.client_ca,
                client_crl: proxy.client_crl,
                proxy_protocol_from: proxy.proxy_protocol_from,
                allow_anyone: proxy.allow_anyone,
                memory_budget: self.memory_budget,
            },
            sessions: SessionOptions {
                roots: sessions.roots,
                max_sessions: sessions.max_sessions,
                session_idle: sessions.session_idle,
                session_timeout: sessions.session_timeout,
            },
            fleet: FleetOptions {
                archive: self.fleet.postgres.endpoint()?,
                redis,
                otlp: otlp::Settings::read(self.otlp.as_deref(), |name| std::env::var(name).ok())?,
                replicas: self.fleet.replicas,
                name: self.fleet.replica_name.clone(),
            },
            admin_token: std::env::var_os(admin::token::VARIABLE),
            ..Options::default()
        })
    }
}
