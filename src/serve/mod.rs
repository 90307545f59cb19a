//! `egressd serve`: runs a gateway as a service, with signals and systemd's sockets.

mod flags;
mod listeners;
mod upgrade;

use std::num::NonZeroU16;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result};
use egressd_runtime::gateway::{NameServer, Options};
use egressd_runtime::{Gateway, proxying};
use sd_notify::NotifyState;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub(crate) use self::flags::{DEFAULT_ADDRESS, Flags};
use self::listeners::{Listeners, Sockets};
use self::upgrade::Predecessor;
use crate::audit::Echo;
use crate::context::Context;
use crate::terminal;

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    if upgrade::act_as_go_between()? {
        return Ok(ExitCode::SUCCESS);
    }
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .finish()
        // Libraries warn of each fault of a client's, who could fill the log that way.
        .with(Targets::new().with_target("egressd", Level::INFO))
        .init();
    proxying::raise_descriptor_limit();
    make_room_for_descriptors();
    keep_freed_memory();

    let (predecessor, inherited) = Predecessor::find()?.unzip();
    let listeners = Listeners::open(flags, inherited.map_or_else(Sockets::from_systemd, Ok)?)?;
    let (addresses, sockets) = (listeners.describe()?, listeners.copies()?);
    let admin = listeners.admin.address()?;
    let announce = move || {
        terminal::notice(addresses);
        crate::ui::tell_of_gateways_page(&admin, context);
        match predecessor {
            Some(predecessor) => predecessor.relieve(),
            None => _ = sd_notify::notify(&[NotifyState::Ready]),
        }
    };
    let options = flags.options()?;
    let options = Options {
        name_server: (listeners.name_server).map(|(datagrams, streams)| NameServer {
            datagrams,
            streams,
            answer: flags.dns_answer,
            redis: options.fleet.redis.clone(),
        }),
        listeners: listeners
            .proxy_listeners
            .into_iter()
            .map(|(_, kind, listener)| (kind, listener))
            .collect(),
        admin: Some(listeners.admin),
        ..options
    };
    let runtime = runtime(flags.threads)?;
    let served = runtime.block_on(serve(flags, context, options, sockets, announce));
    // A credential's command may still hang.
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}

/// Once a process has threads, the kernel stops it for milliseconds each time that its table of
/// descriptors doubles.
fn make_room_for_descriptors() {
    const MOST: u64 = 65_536;
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let highest = limit.unwrap_or(MOST).clamp(1, MOST) - 1;
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), highest as i32);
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
    context: &Context,
    options: Options,
    sockets: Sockets,
    announce: impl FnOnce(),
) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut told_to_stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let mut hangup = signal(SignalKind::hangup())?;
    let upgrades = signal(SignalKind::user_defined2())?;

    let mut gateway = Gateway::start((**context).clone(), options).await?;
    let echo = flags
        .audit_stdout
        .then(|| Echo::start(context, gateway.run()));
    let echo = echo.transpose()?;
    let reloader = gateway.reloader();
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            reloader.reload();
        }
    });
    announce();

    let mut successor = None;
    let serving = async {
        tokio::select! {
            () = told_to_stop() => {}
            id = upgrade::at_signal(upgrades, sockets) => successor = Some(id),
        }
    };
    gateway.follow_policy_until(serving).await;
    let (seconds, limit) = (flags.drain, Duration::from_secs(flags.drain.into()));
    let cut_short = async {
        let _ = timeout(limit, told_to_stop()).await;
    };
    if let Some(id) = successor {
        let _ = sd_notify::notify(&[NotifyState::MainPid(id)]);
        let drained = gateway.hand_over();
        tracing::info!("process {id} has taken over; draining for up to {seconds} s");
        // Revocations still reach the connections that this process has.
        let over = async {
            tokio::select! {
                _ = drained => {}
                () = cut_short => {}
            }
        };
        gateway.follow_policy_until(over).await;
    } else {
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        tracing::info!("draining for up to {seconds} s; a second signal closes at once");
        tokio::select! {
            () = gateway.drain() => {}
            () = cut_short => {}
        }
    }
    gateway.close().await?;
    drop(echo);
    Ok(())
}
