//! agentsh's HTTP API. A body that does not fit its schema gets 400, and an unknown key is such.

mod answer;
mod changes;
mod events;
mod exec;
mod files;
mod pages;
mod policy_test;
mod ports;
mod pty;
mod sessions;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::response::sse::Event;
use serde::Serialize;
use utoipa::openapi::schema::{Object, ObjectBuilder, SchemaType, Type};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Sessions;
use super::session::{Variables, is_variable_name};
use crate::admin::ApiError;

type All = State<Arc<Sessions>>;

pub fn routes(all: &Arc<Sessions>) -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(sessions::create_session, sessions::list_sessions))
        .routes(routes!(
            sessions::get_session,
            sessions::patch_session,
            sessions::delete_session
        ))
        .routes(routes!(exec::exec))
        .routes(routes!(exec::exec_streamed))
        .routes(routes!(exec::kill_command))
        .routes(routes!(pages::command_output))
        .routes(routes!(events::session_events))
        .routes(routes!(events::session_history))
        .routes(routes!(events::search_events))
        .routes(routes!(policy_test::test_policy))
        .routes(routes!(files::list_files))
        .routes(routes!(
            files::get_file,
            files::put_file,
            files::delete_file
        ))
        .routes(routes!(changes::session_diff))
        .routes(routes!(changes::session_undo))
        .routes(routes!(ports::publish_port))
        // OpenAPI cannot describe a WebSocket.
        .route(
            "/api/v1/sessions/{id}/pty",
            axum::routing::get(pty::upgrade),
        )
        .with_state(all.clone())
}

fn server_event(name: Option<&str>, data: &impl Serialize) -> Event {
    let event = name.into_iter().fold(Event::default(), Event::event);
    event.data(serde_json::to_string(data).unwrap_or_default())
}

fn text_schema(pattern: &str) -> ObjectBuilder {
    ObjectBuilder::new()
        .schema_type(Type::String)
        .pattern(Some(pattern))
}

const NAME_PATTERN: &str = "^[A-Za-z0-9_.-]+$";
const NO_NUL_PATTERN: &str = r"^[^\x00]*$";

fn variables_schema() -> Object {
    ObjectBuilder::new()
        .schema_type(SchemaType::from_iter([Type::Object, Type::Null]))
        .description(Some(
            "Variables. Those that the sandbox sets itself are refused.",
        ))
        .property_names(Some(text_schema(NAME_PATTERN)))
        .additional_properties(Some(text_schema(NO_NUL_PATTERN)))
        .build()
}

fn variables(
    set: Option<BTreeMap<String, String>>,
    unset: Option<Vec<String>>,
) -> Result<Variables, ApiError> {
    let set = set
        .into_iter()
        .flatten()
        .map(|(name, value)| (name, Some(value)));
    let all: Vec<_> = set
        .chain(unset.into_iter().flatten().map(|name| (name, None)))
        .collect();
    if !all.iter().all(|(name, _)| is_variable_name(name)) {
        return Err(ApiError::bad_request(
            "a variable's name has only letters, digits, `_`, `.` and `-`",
        ));
    }
    refuse_nul("env", all.iter().flat_map(|(_, value)| value))?;
    Ok(all.into_iter().collect())
}

fn refuse_nul<'t>(key: &str, texts: impl IntoIterator<Item = &'t String>) -> Result<(), ApiError> {
    match texts.into_iter().any(|text| text.contains('\0')) {
        true => Err(ApiError::bad_request(format_args!(
            "`{key}` cannot hold a NUL"
        ))),
        false => Ok(()),
    }
}

/// For work that waits on files.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(ApiError::internal)?
}
