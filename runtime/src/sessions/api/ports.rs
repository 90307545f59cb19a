//! Letting the harness call a server that runs in a session.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{All, aside};
use crate::admin::{ApiError, Caller, JsonBody, Problem};
use crate::sandbox::Assembly;
use crate::sandbox::publish::Mapping;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PortRequest {
    /// On the sandbox's localhost.
    #[schema(value_type = u16, minimum = 1, maximum = 65535)]
    // To JSON Schema, 80.0 is an integer too.
    port: f64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct PublishedPort {
    port: u16,
    /// A free one of the gateway's 127.0.0.1.
    host_port: u16,
}

/// Publishes a port on the gateway's 127.0.0.1, for as long as the session's processes last.
#[utoipa::path(post, path = "/api/v1/sessions/{id}/ports", tag = "sessions",
    params(("id" = String, Path)), request_body = PortRequest,
    responses(
        (status = 200, description = "Where it is", body = PublishedPort),
        (status = 404, description = "There is no such session", body = Problem),
        (status = 409, description = "It cannot be published", body = Problem),
    ))]
pub(super) async fn publish_port(
    State(all): All,
    Path(id): Path<String>,
    caller: Caller,
    JsonBody(request): JsonBody<PortRequest>,
) -> Result<Json<PublishedPort>, ApiError> {
    let port = request.port as u16;
    if port == 0 || f64::from(port) != request.port {
        return Err(ApiError::bad_request("`port` is from 1 to 65535"));
    }
    let session = all.find(&id)?;
    all.check_is_open()?;
    aside(move || {
        let conflict = |why: String| ApiError::new(StatusCode::CONFLICT, why);
        let publisher = all
            .sandbox_for_call(&session)?
            .with(Assembly::publisher)
            .flatten();
        let publisher = publisher.ok_or_else(|| conflict("the sandbox has ended".into()))?;
        let host_port = publisher.publish(Mapping {
            host: 0,
            inside: port,
        });
        let host_port = host_port.map_err(|why| conflict(format!("{why:#}")))?;
        let by = caller.to_string();
        let details = [
            ("port", u64::from(port).into()),
            ("host_port", u64::from(host_port).into()),
            ("by", by.as_str().into()),
        ];
        all.note(&session, "port_published", "", &details);
        Ok(Json(PublishedPort { port, host_port }))
    })
    .await
}
