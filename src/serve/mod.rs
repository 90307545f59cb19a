//! `egressd serve`: runs a gateway as a service, with signals and systemd's sockets.

mod flags;
mod listeners;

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
use crate::audit::Echo;
use crate::context::Context;
use crate::terminal;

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

    let listeners = Listeners::open(flags, Sockets::from_systemd()?)?;
    let addresses = listeners.describe()?;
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
    let served = runtime.block_on(serve(flags, context, options, &addresses));
    // A credential's command may still hang.
    runtime.shutdown_background();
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

async fn serve(flags: &Flags, context: &Context, options: Options, addresses: &str) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut told_to_stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let mut hangup = signal(SignalKind::hangup())?;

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
    terminal::notice(addresses);
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    gateway.follow_policy_until(told_to_stop()).await;
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    tracing::info!(
        "draining for up to {} s; a second signal closes at once",
        flags.drain
    );
    tokio::select! {
        _ = timeout(Duration::from_secs(flags.drain.into()), gateway.drain()) => {}
        () = told_to_stop() => {}
    }
    gateway.close().await?;
    drop(echo);
    Ok(())
}
