//! The routes that need no token: health, readiness and metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use egressd_proxy::Proxy;
use parking_lot::Mutex;
use prometheus::{IntCounterVec, IntGauge, Opts, Registry, TextEncoder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::control::Control;

pub(crate) struct Health {
    proxy: Proxy,
    control: Arc<Control>,
    is_draining: AtomicBool,
    /// The metrics of the gateway around the proxy.
    registry: Registry,
    reloads: IntCounterVec,
    policy_is_stale: IntGauge,
    /// In words, with its cause.
    staleness: Mutex<Option<String>>,
}

impl Health {
    pub(crate) fn new(
        proxy: Proxy,
        control: Arc<Control>,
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
        Ok(Arc::new(Self {
            proxy,
            control,
            is_draining: AtomicBool::new(false),
            registry,
            reloads,
            policy_is_stale,
            staleness: Mutex::default(),
        }))
    }

    pub(crate) fn routes(self: &Arc<Self>) -> OpenApiRouter {
        OpenApiRouter::new()
            .routes(routes!(healthz))
            .routes(routes!(health))
            .routes(routes!(readyz))
            .routes(routes!(ready))
            .routes(routes!(metrics))
            .with_state(self.clone())
    }

    pub(crate) fn begin_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    pub(crate) fn count_reload(&self, was_applied: bool, staleness: Option<String>) {
        self.reloads
            .with_label_values(&[if was_applied { "applied" } else { "refused" }])
            .inc();
        self.policy_is_stale.set(staleness.is_some().into());
        *self.staleness.lock() = staleness;
    }

    /// What of the policy's files is not in force, and why.
    pub(super) fn staleness(&self) -> Option<String> {
        self.staleness.lock().clone()
    }
}

/// Whether the process is alive.
#[utoipa::path(get, path = "/healthz", tag = "probes",
    responses((status = 200, description = "ok", body = String)))]
async fn healthz() -> &'static str {
    "ok\n"
}

/// The same as /healthz, under agentsh's name.
#[utoipa::path(get, path = "/health", tag = "probes",
    responses((status = 200, description = "ok", body = String)))]
async fn health() -> &'static str {
    healthz().await
}

/// Whether new connections are taken.
#[utoipa::path(get, path = "/readyz", tag = "probes", responses(
    (status = 200, description = "ready", body = String),
    (status = 503, description = "Why not", body = String),
))]
async fn readyz(State(gateway): State<Arc<Health>>) -> (StatusCode, String) {
    match gateway.proxy.readiness() {
        _ if gateway.is_draining.load(Relaxed) => {
            (StatusCode::SERVICE_UNAVAILABLE, "draining\n".into())
        }
        _ if !gateway.control.is_ready() => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the store of clients has not been read yet\n".into(),
        ),
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}

/// The same as /readyz, under agentsh's name.
#[utoipa::path(get, path = "/ready", tag = "probes", responses(
    (status = 200, description = "ready", body = String),
    (status = 503, description = "Why not", body = String),
))]
async fn ready(gateway: State<Arc<Health>>) -> (StatusCode, String) {
    readyz(gateway).await
}

/// The metrics.
#[utoipa::path(get, path = "/metrics", tag = "probes",
    responses((status = 200, description = "Prometheus's text format", body = String)))]
async fn metrics(State(gateway): State<Arc<Health>>) -> impl IntoResponse {
    let own = TextEncoder::new()
        .encode_to_string(&gateway.registry.gather())
        .unwrap_or_default();
    (
        [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        gateway.proxy.metrics() + &own + &crate::credentials::metrics(),
    )
}
