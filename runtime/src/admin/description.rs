//! The OpenAPI description: what the routes say of themselves, and what the gate adds to each.

use anyhow::Result;
use axum::body::Bytes;
use axum::http::header;
use axum::response::IntoResponse;
use axum::{Extension, Router};
use utoipa::OpenApi;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{ApiKey, ApiKeyValue, Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Problem;
use super::gate::{METRICS, PROBES};

#[derive(OpenApi)]
#[openapi(
    info(title = "egressd", description = "The admin API of egressd."),
    components(schemas(Problem)),
    security(("key" = []), ("bearer" = []))
)]
struct Base;

#[derive(Clone)]
struct Published(Bytes);

/// This description.
#[utoipa::path(get, path = "/api/v1/openapi.json", tag = "description",
    responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
async fn describe(Extension(Published(json)): Extension<Published>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], json)
}

pub(super) fn publish(features: OpenApiRouter) -> Result<Router> {
    let (router, mut api) = OpenApiRouter::with_openapi(Base::openapi())
        .routes(routes!(describe))
        .merge(features)
        .split_for_parts();
    let components = api.components.get_or_insert_default();
    let key = ApiKey::Header(ApiKeyValue::new("X-API-Key"));
    components.add_security_scheme("key", SecurityScheme::ApiKey(key));
    let bearer = Http::new(HttpAuthScheme::Bearer);
    components.add_security_scheme("bearer", SecurityScheme::Http(bearer));
    // To the router, a star says that the parameter may hold slashes.
    let paths = std::mem::take(&mut api.paths.paths).into_iter();
    api.paths.paths = (paths.map(|(path, item)| (path.replace("{*", "{"), item))).collect();
    for (path, item) in &mut api.paths.paths {
        let is_open = path == METRICS || PROBES.contains(&path.as_str());
        let methods = [
            &mut item.get,
            &mut item.put,
            &mut item.post,
            &mut item.patch,
            &mut item.delete,
        ];
        for operation in methods.into_iter().flatten() {
            add_common_failures(operation, is_open);
        }
    }
    Ok(router.layer(Extension(Published(api.to_json()?.into()))))
}

fn add_common_failures(operation: &mut Operation, is_open: bool) {
    if is_open {
        operation.security = Some(Vec::new());
    }
    let has_body = operation.request_body.is_some();
    let has_input = has_body || operation.parameters.is_some();
    for (applies, status, meaning) in [
        (has_input, "400", "A parameter or the body is wrong"),
        (!is_open, "401", "The token is missing or wrong"),
        (true, "403", "A web page from elsewhere sent it"),
        (has_body, "408", "The body took too long"),
        (has_body, "413", "The body is too large"),
        (!is_open, "503", "Too many calls are under way"),
    ] {
        if applies {
            let problem = Content::new(Some(Ref::from_schema_name("Problem")));
            let response = ResponseBuilder::new()
                .description(meaning)
                .content("application/json", problem);
            let responses = &mut operation.responses.responses;
            responses
                .entry(status.into())
                .or_insert(response.build().into());
        }
    }
}
