//! Making, listing and removing clients while a gateway runs, and stopping traffic.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use egressd_fleet::records::{Change, Conflict};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{ApiError, Caller, JsonBody, Problem};
use crate::control::clients::{self, Client, NewClient, Terms};
use crate::control::stops::{self, Extent, Stop};
use crate::control::{Control, Failure};

const DEFAULT_PAGE: usize = 1000;
const MAX_PAGE: usize = 10_000;

pub(crate) fn routes(control: Arc<Control>) -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_clients, add_client))
        .routes(routes!(get_client, remove_client))
        .routes(routes!(list_stops, add_stop, lift_stop))
        .with_state(control)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ClientQuery {
    /// Only the clients with this role.
    role: Option<String>,
    /// The last name of the page before.
    after: Option<String>,
    /// At most this many: 1,000 by default, and never over 10,000.
    limit: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewStop {
    /// A client of any kind, or a session.
    client: Option<String>,
    /// A host, as `--deny` takes it.
    host: Option<String>,
    /// All traffic.
    #[serde(default)]
    all: bool,
    /// A remark for the audit log.
    #[serde(default)]
    note: String,
}

async fn write(
    control: &Control,
    changes: Vec<Change>,
    explain: impl FnOnce(&Conflict) -> String,
) -> Result<(), ApiError> {
    control
        .records
        .write(changes)
        .await
        .map_err(|failure| match &failure {
            Failure::Conflict(it @ Conflict::Missing) => {
                ApiError::new(StatusCode::NOT_FOUND, explain(it))
            }
            Failure::Conflict(it) => ApiError::new(StatusCode::CONFLICT, explain(it)),
            Failure::Down(_) => ApiError::new(StatusCode::SERVICE_UNAVAILABLE, failure),
        })
}

fn bad_request(error: anyhow::Error) -> ApiError {
    ApiError::bad_request(format_args!("{error:#}"))
}

/// So that a replica shows what was just written through another. While the store is down, it shows what
/// it has in force.
async fn refresh(control: &Control) {
    if control.records.is_up() {
        let _ = control.records.refresh().await;
    }
}

/// The clients that were made at run time, by name.
#[utoipa::path(get, path = "/api/v1/clients", tag = "clients", params(ClientQuery),
    responses((status = 200, description = "One page", body = Vec<Client>)))]
async fn list_clients(
    State(control): State<Arc<Control>>,
    Query(query): Query<ClientQuery>,
) -> Json<Vec<Client>> {
    refresh(&control).await;
    let has_role = |client: &Client| query.role.as_ref().is_none_or(|role| *role == client.role);
    let (after, most) = (
        query.after.as_deref().unwrap_or(""),
        query.limit.unwrap_or(DEFAULT_PAGE),
    );
    let read = |record: &_| Client::of(record).filter(has_role);
    Json(
        control
            .records
            .list(clients::KIND, after, most.min(MAX_PAGE), read),
    )
}

/// Makes a client. It can be used at once, on any replica.
#[utoipa::path(post, path = "/api/v1/clients", tag = "clients", request_body = NewClient,
    responses(
        (status = 201, description = "The client, with its token", body = Client),
        (status = 409, description = "Another client has its name or its source", body = Problem),
    ))]
async fn add_client(
    State(control): State<Arc<Control>>,
    caller: Caller,
    JsonBody(new): JsonBody<NewClient>,
) -> Result<(StatusCode, Json<Client>), ApiError> {
    let policy = control.policy();
    let is_taken = |name: &str| policy.clients().named(name).is_some();
    let prepared = new.prepare(
        &Terms {
            policy: &policy,
            is_taken: &is_taken,
        },
        &caller.to_string(),
    );
    let (client, changes) = prepared.map_err(bad_request)?;
    write(&control, changes, |it| {
        clients::describe_conflict(&client.name, it)
    })
    .await?;
    Ok((StatusCode::CREATED, Json(client)))
}

/// One client.
#[utoipa::path(get, path = "/api/v1/clients/{*name}", tag = "clients", params(("name" = String, Path)),
    responses(
        (status = 200, description = "The client", body = Client),
        (status = 404, description = "There is none", body = Problem),
    ))]
async fn get_client(
    State(control): State<Arc<Control>>,
    Path(name): Path<String>,
) -> Result<Json<Client>, ApiError> {
    refresh(&control).await;
    let client = control
        .records
        .get(clients::KIND, &name)
        .as_ref()
        .and_then(Client::of);
    let why = || clients::describe_conflict(&name, &Conflict::Missing);
    client
        .map(Json)
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, why()))
}

/// Revokes a client, and cuts its connections on every replica.
#[utoipa::path(delete, path = "/api/v1/clients/{*name}", tag = "clients", params(("name" = String, Path)),
    responses(
        (status = 204, description = "It is revoked"),
        (status = 404, description = "There is none", body = Problem),
    ))]
async fn remove_client(
    State(control): State<Arc<Control>>,
    Path(name): Path<String>,
    caller: Caller,
) -> Result<StatusCode, ApiError> {
    let explain = |conflict: &Conflict| clients::describe_conflict(&name, conflict);
    let missing = |_| ApiError::new(StatusCode::NOT_FOUND, explain(&Conflict::Missing));
    egressd_policy::check_client_name(&name).map_err(missing)?;
    write(
        &control,
        clients::removal(&name, &caller.to_string()),
        explain,
    )
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The stops in force.
#[utoipa::path(get, path = "/api/v1/stops", tag = "clients",
    responses((status = 200, description = "Each stop", body = Vec<Stop>)))]
async fn list_stops(State(control): State<Arc<Control>>) -> Json<Vec<Stop>> {
    refresh(&control).await;
    Json(
        control
            .records
            .all(stops::KIND, |record| Some(Stop::of(record))),
    )
}

/// Stops one client, one host or all traffic, and cuts those connections on every replica.
#[utoipa::path(post, path = "/api/v1/stops", tag = "clients", request_body = NewStop,
    responses((status = 201, description = "The stop is in force", body = Stop)))]
async fn add_stop(
    State(control): State<Arc<Control>>,
    caller: Caller,
    JsonBody(NewStop {
        client,
        host,
        all,
        note,
    }): JsonBody<NewStop>,
) -> Result<(StatusCode, Json<Stop>), ApiError> {
    let made = Extent { client, host, all }.stop(&note, &caller.to_string());
    let (stop, change) = made.map_err(bad_request)?;
    write(&control, vec![change], |_| String::new()).await?;
    Ok((StatusCode::CREATED, Json(stop)))
}

/// Lifts a stop.
#[utoipa::path(delete, path = "/api/v1/stops", tag = "clients", params(Extent),
    responses(
        (status = 204, description = "It is lifted"),
        (status = 404, description = "There is no such stop", body = Problem),
    ))]
async fn lift_stop(
    State(control): State<Arc<Control>>,
    Query(extent): Query<Extent>,
    caller: Caller,
) -> Result<StatusCode, ApiError> {
    let change = extent.resume(&caller.to_string()).map_err(bad_request)?;
    write(&control, vec![change], |_| "there is no such stop".into()).await?;
    Ok(StatusCode::NO_CONTENT)
}
