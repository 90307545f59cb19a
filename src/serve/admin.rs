//! The admin port: health, readiness and metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use egressd_proxy::Proxy;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus::{IntCounterVec, IntGauge, Opts, Registry, TextEncoder};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const MAX_CONNECTIONS: usize = 128;
const HEAD_LIMIT: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub(super) struct Admin {
    proxy: Proxy,
    is_draining: AtomicBool,
    /// The metrics of the gateway around the proxy.
    registry: Registry,
    reloads: IntCounterVec,
    policy_is_stale: IntGauge,
}

impl Admin {
    pub(super) fn start(
        listener: std::net::TcpListener,
        proxy: Proxy,
        registry: Registry,
    ) -> Result<Arc<Self>> {
        let reloads = IntCounterVec::new(
            Opts::new("egressd_reloads_total", "Reloads of the policy"),
            &["result"],
        )?;
        for result in ["applied", "refused"] {
            reloads.with_label_values(&[result]);
        }
        let policy_is_stale = IntGauge::new(
            "egressd_policy_stale",
            "1 while the last reload was refused",
        )?;
        registry.register(Box::new(reloads.clone()))?;
        registry.register(Box::new(policy_is_stale.clone()))?;
        let admin = Arc::new(Self {
            proxy,
            is_draining: AtomicBool::new(false),
            registry,
            reloads,
            policy_is_stale,
        });
        let routes = Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .with_state(admin.clone());
        listener.set_nonblocking(true)?;
        tokio::spawn(accept_all(TcpListener::from_std(listener)?, routes));
        Ok(admin)
    }

    pub(super) fn begin_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    pub(super) fn count_reload(&self, was_applied: bool) {
        self.reloads
            .with_label_values(&[if was_applied { "applied" } else { "refused" }])
            .inc();
        self.policy_is_stale.set((!was_applied).into());
    }
}

async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, String) {
    match admin.proxy.readiness() {
        _ if admin.is_draining.load(Relaxed) => {
            (StatusCode::SERVICE_UNAVAILABLE, "draining\n".into())
        }
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let own = TextEncoder::new()
        .encode_to_string(&admin.registry.gather())
        .unwrap_or_default();
    (
        [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        admin.proxy.metrics() + &own,
    )
}

async fn accept_all(listener: TcpListener, routes: Router) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        // One request a connection, so that idle ones cannot crowd out a health check.
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_LIMIT)
            .keep_alive(false)
            .serve_connection(
                TokioIo::new(stream),
                TowerToHyperService::new(routes.clone()),
            );
        tokio::spawn(async move {
            let _ = connection.await;
            drop(place);
        });
    }
}
