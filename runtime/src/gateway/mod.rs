//! The proxy as a sidecar or a shared gateway, with its audit log, admin side and sessions.

mod authorities;
mod builder;
mod fleet;
mod handover;
mod names;
mod reload;
mod revocation;
mod setup;

use std::ffi::OsString;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use egressd_audit::{Event, Kind, Log, Recorder, RunId, Verdict};
use egressd_policy::Channel;
use egressd_proxy::{ListenerKind, Proxy, ProxyInstance};
use futures_util::future::{OptionFuture, join};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

pub use self::builder::GatewayBuilder;
use self::fleet::Fleet;
pub use self::fleet::{FleetOptions, replica_name};
pub use self::names::NameServer;
use self::reload::{Loaded, Running, Source};
use self::revocation::Grants;
pub use self::setup::{KeyFiles, ProxyOptions};
use crate::Error;
use crate::admin::{self, Health, Page, Process, Token};
use crate::approvals::{Approvals, GatewayInfo, Socket};
use crate::control::{self, Control};
use crate::locations::{Additions, Locations};
use crate::recording;
use crate::sandbox::Host;
use crate::sessions::{self, SessionOptions, Sessions};

/// How long closed connections get to record their end.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);
/// What the log's last event records for a gateway that could not start.
const EXIT_NOT_STARTED: u8 = 2;

#[derive(Default)]
pub struct Options {
    pub listeners: Vec<(ListenerKind, TcpListener)>,
    pub name_server: Option<NameServer>,
    pub admin: Option<admin::Listener>,
    /// With none, the token is kept in the state folder.
    pub admin_token: Option<OsString>,
    pub additions: Additions,
    /// A policy that is compared with the one in force, and decides nothing.
    pub shadow: Option<PathBuf>,
    pub proxy: ProxyOptions,
    pub sessions: SessionOptions,
    pub fleet: FleetOptions,
}

/// A gateway that is serving. [`close`](Self::close) it, so that its log gets a signed end.
pub struct Gateway {
    services: Services,
    source: Source,
    grants: Grants,
    reloads: Arc<Notify>,
    log: Log,
    fleet: Fleet,
}

struct Services {
    address: SocketAddr,
    instance: ProxyInstance,
    health: Arc<Health>,
    approvals: Approvals,
    control: Arc<Control>,
    sessions: Option<Arc<Sessions>>,
    admin: Option<JoinHandle<()>>,
    _approval_socket: Socket,
    _names: Option<egressd_fleet::NameKeeper>,
}

/// Asks a gateway to read its policy again, though no file has changed.
#[derive(Clone)]
pub struct Reloader(Arc<Notify>);

impl Reloader {
    /// It takes effect while the gateway [follows its policy](Gateway::follow_policy_until).
    pub fn reload(&self) {
        self.0.notify_one();
    }
}

impl Gateway {
    #[doc(hidden)]
    pub async fn start(locations: Locations, mut options: Options) -> Result<Self> {
        let mut source = Source::new(&locations, &options, options.is_exposed()?);
        let needs_shared_ca = authorities::would_make_own(&options)?;
        let fleet = std::mem::take(&mut options.fleet);
        let open = move || -> Result<_> {
            let loaded = source.load(&[])?;
            if needs_shared_ca {
                authorities::refuse_own(&loaded.policy)?;
            }
            let state = locations.create_state_dir()?;
            let (fleet, log) = Fleet::join(fleet, &state, recording::options(&loaded.policy))?;
            Ok((source, loaded, fleet, log))
        };
        let (source, loaded, mut fleet, log) = spawn_blocking(open).await??;
        let details = [("policy", loaded.policy.hash().into())];
        let start = Event::new(Kind::Start, Verdict::Allow).target("serve");
        log.recorder().record(&start.details(&details));

        let grants = loaded.grants(&source);
        let (recorder, run) = (log.recorder().clone(), log.run());
        match Services::start(
            &source.locations,
            options,
            loaded,
            recorder,
            run,
            &mut fleet,
        )
        .await
        {
            Ok(services) => Ok(Self {
                services,
                source,
                grants,
                reloads: Arc::default(),
                log,
                fleet,
            }),
            Err(error) => end_log(log, fleet, EXIT_NOT_STARTED).await.and(Err(error)),
        }
    }

    /// Where a client on this machine reaches the proxy.
    pub fn address(&self) -> SocketAddr {
        self.services.address
    }

    #[doc(hidden)]
    pub fn run(&self) -> RunId {
        self.log.run()
    }

    /// Returns a handle with which a signal handler or another task can ask for a reload.
    pub fn reloader(&self) -> Reloader {
        Reloader(self.reloads.clone())
    }

    /// Brings each change to the policy's files into force, revocations included, until `stop`
    /// resolves. Traffic is served whether or not this is awaited.
    pub async fn follow_policy_until(&mut self, stop: impl Future) {
        let services = &self.services;
        let running = Running {
            address: services.address,
            instance: &services.instance,
            recorder: self.log.recorder(),
            health: &services.health,
            approvals: &services.approvals,
            control: &services.control,
            sessions: services.sessions.as_ref(),
        };
        tokio::select! {
            () = self.source.keep_reloading(&self.reloads, &mut self.grants, running) => {}
            _ = stop => {}
        }
    }

    /// Stops accepting, and resolves once the open connections and commands have ended by themselves.
    pub async fn drain(&self) {
        let services = &self.services;
        services.health.begin_draining();
        let commands = OptionFuture::from(services.sessions.as_deref().map(Sessions::drain));
        join(services.instance.drain(), commands).await;
    }

    /// Ends every connection, and signs the end of the log.
    pub async fn close(self) -> Result<(), Error> {
        let services = self.services;
        if let Some(sessions) = &services.sessions {
            sessions.close().await;
        }
        services.approvals.queue.close();
        let _ = timeout(CLOSE_LIMIT, services.instance.close()).await;
        services.control.close().await;
        services.admin.inspect(|admin| admin.abort());
        (end_log(self.log, self.fleet, 0).await).map_err(Error::classify)
    }
}

async fn end_log(log: Log, fleet: Fleet, exit: u8) -> Result<()> {
    let details = [("exit", exit.into())];
    let end = Event::new(Kind::End, Verdict::Allow);
    log.recorder().record(&end.details(&details));
    spawn_blocking(move || fleet.leave(log)).await?
}

impl Services {
    async fn start(
        locations: &Locations,
        options: Options,
        loaded: Loaded,
        recorder: Recorder,
        run: RunId,
        fleet: &mut Fleet,
    ) -> Result<Self> {
        let state = locations.state_dir()?;
        let token = Token::of_gateway_or_unknown(options.admin_token.as_deref(), &state)?;
        let approvals = Approvals::new(recorder.clone(), &loaded.policy, locations)?;
        let address = options.proxy_address()?;
        approvals.describe_gateway(GatewayInfo {
            proxy: address,
            pem: loaded.setup.certificates_pem(),
        });
        let approval_socket = approvals.listen(&state, run.to_string(), || "serve".into())?;
        let proxy = Proxy::new(recorder.clone(), state.clone());
        if let Some(admin) = &options.admin {
            admin.hide_from(&proxy)?;
            approvals.offer(Channel::Admin);
        }
        let instance = proxy.instance(approvals.attach(loaded.setup))?;
        let parts = control::Parts {
            state: &state,
            postgres: fleet.postgres.clone(),
            replica: fleet.name.clone(),
            directory: instance.directory(),
            approvals: approvals.clone(),
            recorder: recorder.clone(),
            metrics: &fleet.registry,
        };
        let control = Control::start(parts, &loaded.policy, loaded.issuers).await?;
        if fleet.postgres.is_some() {
            authorities::watch(&control, approvals.clone(), &state, fleet)?;
        }
        fleet.share_quotas(&instance).await?;
        for (kind, listener) in options.listeners {
            proxy.protect(listener.local_addr()?);
            instance.serve(listener, kind)?;
        }
        let start = |server: NameServer| server.start(&proxy, &instance, &state);
        let names = options.name_server.map(start).transpose()?;
        let host = Host {
            locations: locations.clone(),
            recorder: recorder.clone(),
            proxy: proxy.clone(),
            approvals: approvals.clone(),
            runtime: tokio::runtime::Handle::current(),
        };
        let start =
            |generation| Sessions::start(host, &options.sessions, generation, &fleet.registry);
        let sessions = loaded.sessions.map(start).transpose()?;
        let health = Health::new(proxy, control.clone(), fleet.registry.clone())?;
        let engine = crate::engine::from_policy(&loaded.policy)?;
        let process = Process {
            recorder,
            approvals: approvals.clone(),
        };
        let parts = (control.clone(), health.clone());
        let page = Page::of_gateway(locations, fleet.postgres.clone(), process, parts)?;
        let routes = health
            .routes()
            .merge(page.routes())
            .merge(admin::client_routes(control.clone()))
            .merge(admin::approval_routes(approvals.clone(), engine))
            .merge(sessions.as_ref().map(sessions::routes).unwrap_or_default());
        let admin = options.admin.map(|listener| {
            admin::start(listener, token, sessions.clone().map(|it| it as _), routes)
        });
        Ok(Self {
            address,
            instance,
            health,
            approvals,
            control,
            sessions,
            admin: admin.transpose()?,
            _approval_socket: approval_socket,
            _names: names,
        })
    }
}

impl Options {
    fn proxy_address(&self) -> Result<SocketAddr> {
        let plain = self
            .listeners
            .iter()
            .find(|(kind, _)| *kind == ListenerKind::Proxy);
        let mut address = plain.context("there is no proxy port")?.1.local_addr()?;
        match address {
            _ if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        Ok(address)
    }

    /// Whether other machines can reach the proxy.
    fn is_exposed(&self) -> Result<bool> {
        for (_, listener) in &self.listeners {
            if !listener.local_addr()?.ip().to_canonical().is_loopback() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
