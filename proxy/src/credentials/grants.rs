//! Requests to a token endpoint, whose tokens are in the body: a refresh of a held login, or of a
//! token that was issued for a credential, and the request with which Google's libraries start.

use std::sync::Arc;

use egressd_policy::Credential;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderValue, Method, Response, request};
use serde_json::json;

use super::document::{field, replace_fields};
use super::{Credentials, HeldCredential, issued};
use crate::body::ProxyBody;
use crate::held_credential::Real;
use crate::inspection::Inspector;
use crate::rejection::Rejection;
use crate::{fields, limits};

/// The fields in which a token is refreshed, exchanged or revoked.
const TOKEN_FIELDS: [&str; 3] = ["refresh_token", "subject_token", "token"];
const GOOGLE_ISSUER: &str = "oauth2.googleapis.com";
const GOOGLE_CLIENT: &str = "egressd";

pub(super) struct Grant {
    /// What each marker in the body stands for, by its number.
    taken: Vec<Real>,
    /// The login that is being made, if this is its first request.
    new_login: Option<Arc<HeldCredential>>,
}

pub(super) enum Outcome {
    Send(Option<Box<Grant>>),
    Answer(Response<ProxyBody>),
}

/// Application default credentials with which Google's libraries ask the proxy for the placeholder.
pub fn google_placeholder_file(credential: &Credential) -> String {
    let file = json!({
        "type": "authorized_user",
        "client_id": GOOGLE_CLIENT,
        "client_secret": super::SECRET_PLACEHOLDER,
        "refresh_token": credential.name(),
    });
    file.to_string()
}

fn is_endpoint_of(held: &HeldCredential, head: &request::Parts, credentials: &Credentials) -> bool {
    let mut urls = held.rule.login.iter().flat_map(|login| &login.token_urls);
    urls.any(|url| {
        url.server().target() == credentials.flow.target() && url.path() == head.uri.path()
    })
}

pub(super) fn is_for_token_endpoint(head: &request::Parts, credentials: &Credentials) -> bool {
    let is_logins = |held: &&Arc<HeldCredential>| is_endpoint_of(held, head, credentials);
    let length = head.headers.get(http::header::CONTENT_LENGTH);
    let length = length.and_then(|value| value.to_str().ok()?.parse::<usize>().ok());
    head.method == Method::POST
        && credentials.resigning.is_none()
        && length.is_some_and(|length| length <= limits::GRANT_BYTES)
        && !head.headers.contains_key(CONTENT_ENCODING)
        && (issued::is_token_path(head) || credentials.held.iter().any(is_logins))
}

fn marker(number: usize) -> String {
    format!("egressd.{number}")
}

impl Grant {
    /// Puts a marker in place of each placeholder, so that the rest of the body can be scanned.
    pub(super) async fn take_from(
        head: &mut request::Parts,
        body: &mut ProxyBody,
        credentials: &Credentials<'_>,
        inspector: &Inspector<'_>,
    ) -> Result<Outcome, Rejection> {
        let mut bytes = read(std::mem::take(body), inspector).await?;
        let [client, refresh_token, kind] =
            ["client_id", "refresh_token", "grant_type"].map(|name| field(&bytes, name));
        let is_googles = |held: &&&Arc<HeldCredential>| {
            held.rule.gcp.is_some()
                && credentials.flow.target().host.as_text() == GOOGLE_ISSUER
                && (client.as_deref(), refresh_token.as_deref())
                    == (Some(GOOGLE_CLIENT), Some(held.name()))
        };
        if let Some(held) = credentials.held.iter().find(is_googles) {
            return Ok(Outcome::Answer(placeholder_as_token(held)));
        }
        // A login's tokens go only to its own endpoints, whose replies are always held.
        let (logins, others): (Vec<&Arc<_>>, Vec<_>) = (credentials.held.iter().copied())
            .filter(|held| held.rule.login.is_none() || is_endpoint_of(held, head, credentials))
            .partition(|held| held.rule.login.is_some());
        let mut taken = Vec::new();
        let mut take = |name: &str, value: &str| {
            let mut candidates = logins.iter().chain(&others);
            let real = candidates.find_map(|held| held.token_for(value));
            taken.push(real.filter(|it| it.issued.is_some() && TOKEN_FIELDS.contains(&name))?);
            Some(marker(taken.len() - 1))
        };
        if let Some(marked) = replace_fields(&bytes, &mut take) {
            fields::set_length(&mut head.headers, marked.len());
            bytes = marked.into();
        }
        *body = ProxyBody::whole(bytes);
        // A token that the client has in full belongs to a login that it keeps in some other place.
        let is_first =
            kind.is_some_and(|it| it == "authorization_code" || it.ends_with("device_code"));
        let is_its_client = |held: &&Arc<HeldCredential>| {
            let own = held
                .rule
                .login
                .as_ref()
                .and_then(|it| it.client_id.as_ref());
            is_first && (own.is_none() || own == client.as_ref())
        };
        let new_login = logins.into_iter().find(is_its_client).cloned();
        let is_ours = !taken.is_empty() || new_login.is_some();
        Ok(Outcome::Send(
            is_ours.then(|| Box::new(Self { taken, new_login })),
        ))
    }

    pub(super) fn used(&self) -> impl Iterator<Item = &Real> {
        self.taken.iter()
    }

    /// The credential to which the tokens in the reply belong.
    pub(super) fn owner(&self) -> Option<&Arc<HeldCredential>> {
        (self.taken.first().map(|real| &real.held)).or(self.new_login.as_ref())
    }

    pub(super) async fn put_into(
        &self,
        head: &mut request::Parts,
        body: ProxyBody,
        inspector: &Inspector<'_>,
    ) -> Result<ProxyBody, Rejection> {
        let (bytes, mut tokens) = (read(body, inspector).await?, Vec::new());
        for (number, real) in self.taken.iter().enumerate() {
            tokens.push((marker(number), real.secret().await?));
        }
        let mut put = |name: &str, value: &str| {
            let (_, token) = tokens.iter().find(|(marker, _)| marker == value)?;
            TOKEN_FIELDS.contains(&name).then(|| token.text().into())
        };
        let bytes = replace_fields(&bytes, &mut put).map_or(bytes, Into::into);
        fields::set_length(&mut head.headers, bytes.len());
        Ok(ProxyBody::whole(bytes))
    }
}

async fn read(body: ProxyBody, inspector: &Inspector<'_>) -> Result<bytes::Bytes, Rejection> {
    // Masks may have made it longer.
    let whole = inspector.whole_body(body, limits::GATHERED_BYTES).await?;
    whole.ok_or_else(|| Rejection::bad_request("its body is too long for a token endpoint"))
}

fn placeholder_as_token(held: &HeldCredential) -> Response<ProxyBody> {
    let token =
        json!({"access_token": held.placeholder(), "token_type": "Bearer", "expires_in": 3600});
    let mut response = Response::new(ProxyBody::whole(token.to_string().into()));
    let json = HeaderValue::from_static("application/json");
    response.headers_mut().insert(CONTENT_TYPE, json);
    response
}
