//! `egressd serve`: the proxy as a sidecar or a shared gateway.

mod fleet;
mod listeners;
mod reload;
mod revocation;
mod setup;

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Args;
use egressd_audit::{Event, Kind, Log, Verdict};
use egressd_policy::Channel;
use egressd_proxy::Proxy;
use futures_util::future::{OptionFuture, join};
use sd_notify::NotifyState;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::fleet::{Fleet, FleetFlags};
use self::listeners::Listeners;
use self::reload::{Loaded, Running, Source};
use crate::admin::{self, Health, Token};
use crate::approvals::{Approvals, Gateway};
use crate::audit::Echo;
use crate::context::{Context, PolicyFlags};
use crate::sandbox::Host;
use crate::sessions::{self, Sessions};
use crate::{proxying, recording, terminal};

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:3128";

/// How long closed connections get to record their end.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub(crate) struct Flags {
    /// Where to take HTTP, CONNECT and SOCKS5
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = admin::parse_tcp_address)]
    listen: SocketAddr,
    /// Where to take the same inside TLS
    #[arg(long, value_name = "ADDR", requires = "tls_cert", value_parser = admin::parse_tcp_address)]
    listen_tls: Option<SocketAddr>,
    /// Where to take connections that a firewall redirects
    #[arg(long, value_name = "ADDR", value_parser = admin::parse_tcp_address)]
    listen_transparent: Option<SocketAddr>,
    /// Where to serve the probes, metrics, API and live page: an address, or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = admin::DEFAULT_ADDRESS, value_parser = admin::Address::parse)]
    admin: admin::Address,
    #[command(flatten)]
    additions: PolicyFlags,
    #[command(flatten)]
    setup: setup::Flags,
    #[command(flatten)]
    sessions: sessions::Flags,
    /// The threads that carry traffic [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// How long open connections may go on after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    drain: u32,
    #[command(flatten)]
    fleet: FleetFlags,
    /// Also print each audit event on standard output, as a line of JSON
    #[arg(long)]
    audit_stdout: bool,
}

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .finish()
        // Libraries warn of each fault of a client's, who could fill the log that way.
        .with(Targets::new().with_target("egressd", Level::INFO))
        .init();
    proxying::raise_descriptor_limit();
    keep_freed_memory();

    let listeners = Listeners::open(flags)?;
    let mut source = Source::new(context, flags, listeners.is_exposed()?);
    let loaded = source.load(&[])?;
    let (mut fleet, log) = Fleet::join(
        &flags.fleet,
        &context.create_state_dir()?,
        recording::options(&loaded.policy),
    )?;
    let echo = flags
        .audit_stdout
        .then(|| Echo::start(context, log.run()))
        .transpose()?;
    let details = [("policy", loaded.policy.hash().into())];
    log.recorder().record(
        &Event::new(Kind::Start, Verdict::Allow)
            .target("serve")
            .details(&details),
    );

    let runtime = runtime(flags.threads)?;
    let served = runtime.block_on(serve(flags, source, loaded, listeners, &log, &mut fleet));
    runtime.shutdown_timeout(CLOSE_LIMIT);
    let exit = if served.is_ok() {
        0
    } else {
        crate::EXIT_BAD_INPUT
    };
    log.recorder()
        .record(&Event::new(Kind::End, Verdict::Allow).details(&[("exit", exit.into())]));
    fleet.leave(log)?;
    drop(echo);
    served.map(|()| ExitCode::SUCCESS)
}

/// glibc gives the top of its heap back to the kernel after each burst of requests, and faults it in
/// again for the next. Once a large block has been freed, it keeps up to twice as much (mallopt(3)).
fn keep_freed_memory() {
    const BLOCK_BYTES: usize = 4 << 20;
    drop(std::hint::black_box(Vec::<u8>::with_capacity(BLOCK_BYTES)));
}

fn runtime(threads: Option<NonZeroU16>) -> Result<Runtime> {
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = match threads.map_or_else(cores, |threads| threads.get().into()) {
        1 => Builder::new_current_thread().enable_all().build(),
        threads => Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build(),
    };
    runtime.context("cannot start the threads")
}

async fn serve(
    flags: &Flags,
    mut source: Source,
    loaded: Loaded,
    listeners: Listeners,
    log: &Log,
    fleet: &mut Fleet,
) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut told_to_stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let hangup = signal(SignalKind::hangup())?;

    let state = source.context.state_dir()?;
    let token = Token::of_gateway_or_unknown(&state)?;
    let recorder = log.recorder();
    let approvals = Approvals::new(recorder.clone(), &loaded.policy, &source.context)?;
    approvals.offer(Channel::Admin);
    let address = listeners.proxy_address()?;
    approvals.describe_gateway(Gateway {
        proxy: address,
        pem: loaded.setup.certificates_pem(),
    });
    let _socket = approvals.listen(&state, log.run().to_string(), || "serve".into())?;
    let proxy = Proxy::new(recorder.clone(), state.clone());
    listeners.admin.hide_from(&proxy)?;
    let grants = loaded.grants(&source);
    let site = proxy.site(approvals.attach(loaded.setup))?;
    fleet.share_quotas(&site).await?;
    let mut places = Vec::new();
    for (name, door, listener) in listeners.doors {
        places.push(format!("{name} listening on {}", listener.local_addr()?));
        proxy.protect(listener.local_addr()?);
        site.serve(listener, door)?;
    }
    let admin_address = listeners.admin.address()?;
    let host = Host {
        context: source.context.clone(),
        recorder: recorder.clone(),
        proxy: proxy.clone(),
        approvals: approvals.clone(),
        runtime: tokio::runtime::Handle::current(),
    };
    let start = |generation| Sessions::start(host, &flags.sessions, generation, &fleet.registry);
    let sessions = loaded.sessions.map(start).transpose()?;
    let health = Health::new(proxy, fleet.registry.clone())?;
    let engine = crate::engine::from_policy(&loaded.policy)?;
    let routes = health
        .routes()
        .merge(admin::live_routes(state, log.run(), approvals.desk.clone()))
        .merge(admin::approval_routes(approvals.clone(), engine));
    let routes = routes.merge(sessions.as_ref().map(sessions::routes).unwrap_or_default());
    admin::start(listeners.admin, token, routes)?;
    terminal::notice(format_args!(
        "{}, admin on {admin_address}",
        places.join(", ")
    ));
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let running = Running {
        address,
        site: &site,
        recorder,
        health: &health,
        approvals: &approvals,
        sessions: sessions.as_deref(),
    };
    tokio::select! {
        () = source.keep_reloading(hangup, grants, running) => {}
        () = told_to_stop() => {}
    }
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    health.begin_draining();
    tracing::info!(
        "draining for up to {} s; a second signal closes at once",
        flags.drain
    );
    let commands = OptionFuture::from(sessions.as_deref().map(Sessions::drain));
    tokio::select! {
        _ = timeout(Duration::from_secs(flags.drain.into()), join(site.drain(), commands)) => {}
        () = told_to_stop() => {}
    }
    if let Some(sessions) = &sessions {
        sessions.close().await;
    }
    approvals.desk.close();
    let _ = timeout(CLOSE_LIMIT, site.close()).await;
    Ok(())
}
