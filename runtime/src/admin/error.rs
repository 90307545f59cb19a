//! Every failure is `{"error": "…"}`, and every body is read within limits.

use std::fmt::Display;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_LIMIT: Duration = Duration::from_secs(10);
const MAX_MESSAGE_BYTES: usize = 4096;

/// Why a request failed.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Problem {
    error: String,
}

#[derive(Debug)]
pub(crate) struct ApiError(StatusCode, Problem);

impl ApiError {
    pub(crate) fn new(status: StatusCode, why: impl Display) -> Self {
        let mut error = why.to_string();
        error.truncate(error.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self(status, Problem { error })
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.0
    }

    pub(crate) fn message(&self) -> &str {
        &self.1.error
    }

    pub(crate) fn bad_request(why: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub(crate) fn internal(why: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format_args!("{why:#}"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.0, Json(self.1)).into_response();
        let (name, value) = match self.0 {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer realm=\"egressd\""),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                (header::RETRY_AFTER, "1")
            }
            _ => return response,
        };
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
        response
    }
}

/// Rewrites what axum itself refuses in plain text: a bad query, path or method.
pub(super) async fn as_json(response: Response) -> Response {
    let status = response.status();
    let kind = response.headers().get(header::CONTENT_TYPE);
    if status.as_u16() < 400 || kind.is_some_and(|kind| kind == "application/json") {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let text = to_bytes(body, MAX_MESSAGE_BYTES).await.unwrap_or_default();
    let why = match String::from_utf8_lossy(&text) {
        text if text.is_empty() => status.canonical_reason().unwrap_or("").to_lowercase(),
        text => text.into_owned(),
    };
    let (own, body) = ApiError::new(status, why).into_response().into_parts();
    parts.headers.remove(header::CONTENT_LENGTH);
    parts.headers.extend(own.headers);
    Response::from_parts(parts, body)
}

/// A request's JSON object, whatever its Content-Type says.
pub(crate) struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let late = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long");
        let body = tokio::time::timeout(BODY_LIMIT, read(request.into_body()));
        let body = body.await.map_err(late)??;
        // serde would also fill a struct from an array.
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(ApiError::bad_request("the body must be a JSON object"));
        }
        serde_json::from_slice(&body)
            .map(Self)
            .map_err(|error| ApiError::bad_request(format_args!("the body is wrong: {error}")))
    }
}

async fn read(body: Body) -> Result<Vec<u8>, ApiError> {
    let (mut chunks, mut whole) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| ApiError::bad_request("the body is cut short"))?;
        if whole.len() + chunk.len() > MAX_BODY_BYTES {
            let why = format_args!("the body is over {MAX_BODY_BYTES} bytes");
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        whole.extend_from_slice(&chunk);
    }
    Ok(whole)
}
