//! What has been granted beside the policy, and taking it back. It works on the store, so it needs no
//! gateway to be running.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use egressd_fleet::records::{Change, Store};
use egressd_policy::Channel;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{Owner, Page, unblocked};
use crate::admin::{ApiError, Caller, JsonBody, Problem};
use crate::approvals::standing::{self, StandingAnswer};
use crate::control::Failure;
use crate::control::clients::{self, Client};
use crate::control::stops::{self, Extent, Stop};

/// Of each list.
const SHOWN: usize = 200;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Whose {
    /// Only what bears on this client or session.
    #[serde(default)]
    client: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Revocation {
    /// A standing answer's `id`.
    Answer(String),
    Client(String),
    Stop(Extent),
}

fn unavailable(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why)
}

fn gone() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "it has ended meanwhile")
}

fn some(mut all: Vec<impl Serialize>) -> Value {
    let count = all.len();
    all.truncate(SHOWN);
    json!({"items": all, "count": count})
}

impl Page {
    fn store(&self) -> Store {
        Store::new(&self.state, self.archive.clone())
    }

    fn access(&self, wanted: &str) -> Result<Value, ApiError> {
        let mut store = self.store();
        let mut records = |kind| match &self.owner {
            Owner::Gateway(_, control, _) => Ok(control.records.all(kind, |it| Some(it.clone()))),
            _ => store.live(kind).map_err(unavailable),
        };
        let bears =
            |client: Option<&str>| wanted.is_empty() || client.is_none_or(|it| it == wanted);
        let answers = match self.process() {
            Some(process) => Some(process.approvals.standing()),
            None if self.archive.is_none() => None,
            None => {
                let stored = standing::KINDS
                    .map(&mut records)
                    .into_iter()
                    .collect::<Result<Vec<_>, _>>()?;
                Some(
                    stored
                        .iter()
                        .flatten()
                        .filter_map(StandingAnswer::stored_as)
                        .collect(),
                )
            }
        };
        let answers = answers.map(|mut all| {
            all.retain(|it| bears(it.client.as_deref()));
            all.sort_by(|one, other| {
                (&one.client, &one.subject, &one.id).cmp(&(
                    &other.client,
                    &other.subject,
                    &other.id,
                ))
            });
            all.dedup_by(|one, other| one.id == other.id);
            some(all)
        });
        if matches!(self.owner, Owner::Run(..)) {
            return Ok(json!({"answers": answers, "clients": null, "stops": null}));
        }
        let (clients, stops) = (records(clients::KIND)?, records(stops::KIND)?);
        let clients = clients
            .iter()
            .filter(|it| bears(Some(&it.name)))
            .filter_map(Client::of);
        let stops = stops
            .iter()
            .map(Stop::of)
            .filter(|it| bears(it.extent.client.as_deref()));
        Ok(
            json!({"answers": answers, "clients": some(clients.collect()), "stops": some(stops.collect())}),
        )
    }

    fn revoke(&self, what: Revocation, by: &str) -> Result<(), ApiError> {
        match (what, self.process()) {
            (Revocation::Answer(id), Some(process)) => {
                let approvals = &process.approvals;
                let answer = approvals
                    .standing()
                    .into_iter()
                    .find(|it| it.id == id)
                    .ok_or_else(gone)?;
                // To lift a refusal is to answer anew.
                if !answer.is_allowed {
                    (approvals.accepts(Channel::Admin))
                        .map_err(|why| ApiError::new(StatusCode::FORBIDDEN, why))?;
                }
                approvals.revoke_answer(&answer, by).map_err(|why| {
                    unavailable(format_args!("it is revoked at this replica, and at the others once the store answers: {why}"))
                })
            }
            (Revocation::Answer(id), None) => {
                let mut store = self.store();
                let mut changes = Vec::new();
                for kind in standing::KINDS {
                    let records = store.live(kind).map_err(unavailable)?;
                    changes.extend(
                        records
                            .iter()
                            .filter_map(|it| standing::ending(it, &id, by)),
                    );
                }
                self.write(changes)
            }
            (Revocation::Client(name), _) => {
                egressd_policy::check_client_name(&name).map_err(|_| gone())?;
                self.write(clients::removal(&name, by))
            }
            (Revocation::Stop(extent), _) => {
                self.write(vec![extent.resume(by).map_err(ApiError::bad_request)?])
            }
        }
    }

    fn write(&self, changes: Vec<Change>) -> Result<(), ApiError> {
        match &self.owner {
            _ if changes.is_empty() => Err(gone()),
            Owner::Run(..) => Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "a run's page does not reach a gateway's clients",
            )),
            Owner::Gateway(_, control, _) => match control.records.write_blocking(changes) {
                Err(Failure::Conflict(_)) => Err(gone()),
                written => written.map_err(unavailable),
            },
            Owner::Nobody(_) => {
                let outcomes = self.store().write(&[&changes]).map_err(unavailable)?;
                outcomes
                    .into_iter()
                    .try_for_each(|outcome| outcome.map_err(|_| gone()))
            }
        }
    }
}

/// The standing answers, the clients that were made at run time, and the stops.
#[utoipa::path(get, path = "/api/v1/live/access", tag = "live page", params(Whose),
    responses((status = 200, description = "Its shape may change with any release", body = Object)))]
pub(super) async fn live_access(
    State(page): State<Arc<Page>>,
    Query(whose): Query<Whose>,
) -> Result<Json<Value>, ApiError> {
    unblocked(move || page.access(&whose.client).map(Json)).await
}

/// Ends one of them, on every replica.
#[utoipa::path(post, path = "/api/v1/live/access", tag = "live page", request_body = Revocation,
    responses(
        (status = 204, description = "It has ended"),
        (status = 404, description = "There is none", body = Problem),
    ))]
pub(super) async fn live_revoke(
    State(page): State<Arc<Page>>,
    caller: Caller,
    JsonBody(what): JsonBody<Revocation>,
) -> Result<StatusCode, ApiError> {
    unblocked(move || page.revoke(what, &caller.to_string())).await?;
    Ok(StatusCode::NO_CONTENT)
}
