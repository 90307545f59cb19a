//! The admin side of `serve` and of `run --ui`: probes, metrics, the API and the live page.
//!
//! Each feature supplies an [`OpenApiRouter`]. The [`gate`] runs before every route, so a handler runs only
//! for a [`Caller`] who may use it.

mod approvals;
mod clients;
mod connections;
mod description;
mod error;
mod gate;
mod health;
mod listener;
mod live;
mod page;
pub mod token;

use std::sync::Arc;

use anyhow::Result;
use axum::http::StatusCode;
use axum::middleware;
use tokio::task::JoinHandle;
use utoipa_axum::router::OpenApiRouter;

pub use approvals::routes as approval_routes;
pub(crate) use clients::routes as client_routes;
pub(crate) use connections::Line;
pub(crate) use error::{ApiError, JsonBody, Problem};
pub(crate) use gate::Caller;
pub use gate::ScopedTokens;
pub(crate) use health::Health;
pub use listener::{Address, DEFAULT_ADDRESS, Listener, parse_tcp_address};
pub use live::{Page, Process};
pub use token::Token;

/// Serves `routes`, and their description, until the task is aborted or the runtime ends.
pub fn start(
    listener: Listener,
    token: Token,
    scoped: Option<Arc<dyn ScopedTokens>>,
    routes: OpenApiRouter,
) -> Result<JoinHandle<()>> {
    let routes = description::publish(routes)?
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such route"));
    // The gate wraps the whole router, so that nobody without the token learns which routes exist.
    let gated = axum::Router::new()
        .fallback_service(routes)
        .layer(middleware::from_fn_with_state(
            Arc::new(gate::Keys { token, scoped }),
            gate::pass,
        ));
    Ok(tokio::spawn(connections::accept_all(
        listener.into_async()?,
        gated,
    )))
}
