//! Gets a GitHub App's installation tokens, narrowed to some repositories and permissions.

use anyhow::{Context as _, Result, bail};
use egressd_policy::{EndpointUrl, GitHubAppSource};
use egressd_proxy::Secret;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::{Method, Request};
use jsonwebtoken::EncodingKey;
use serde_json::json;

use super::source::{Issuer, Obtained, time_until};
use super::{oauth, reading};

pub(super) fn api_url(app: &GitHubAppSource) -> Option<EndpointUrl> {
    (app.api_url.clone()).or_else(|| EndpointUrl::parse("https://api.github.com"))
}

pub(super) fn key(app: &GitHubAppSource) -> Result<EncodingKey> {
    let key = oauth::rsa_key(&reading::key_file(&app.key_file)?);
    key.with_context(|| app.key_file.display().to_string())
}

pub(super) fn mint(app: &GitHubAppSource, issuer: &Issuer) -> Result<Obtained> {
    // GitHub takes a JWT for ten minutes at most, and its clock may be behind.
    let now = jiff::Timestamp::now().as_second();
    let claims = json!({"iss": app.app_id, "iat": now - 60, "exp": now + 300});
    let login = format!("Bearer {}", oauth::sign(&key(app)?, None, &claims)?);
    let ask = |method: Method, path: String, body: String| {
        let path = format!("{}{path}", issuer.url.path().trim_end_matches('/'));
        let request = (Request::builder().method(method).uri(path))
            .header(AUTHORIZATION, &login)
            .header(CONTENT_TYPE, "application/json");
        issuer.ask(request, body)
    };
    let get = |path| ask(Method::GET, path, String::new());
    let installation = match (app.installation_id, app.owners().next()) {
        (Some(id), _) => Some(id),
        (None, Some((owner, name))) => {
            let found = get(format!("/repos/{owner}/{name}/installation"));
            found.with_context(|| format!("cannot find the app on {owner}/{name}"))?["id"].as_u64()
        }
        (None, None) => match get("/app/installations".into())?
            .as_array()
            .map(Vec::as_slice)
        {
            Some([only]) => only["id"].as_u64(),
            Some([]) => bail!("the app is not installed anywhere"),
            _ => bail!(
                "the app has several installations; write its repositories as owner/name, or add `installation_id`"
            ),
        },
    };
    let installation = installation.context("the reply names no installation")?;

    let mut narrowing = json!({});
    if let Some(repositories) = &app.repositories {
        let names = repositories.iter().filter_map(|it| it.rsplit('/').next());
        narrowing["repositories"] = names.collect();
    }
    if let Some(permissions) = &app.permissions {
        narrowing["permissions"] = json!(permissions);
    }
    let path = format!("/app/installations/{installation}/access_tokens");
    let reply = ask(Method::POST, path, narrowing.to_string())?;
    let field = |name| {
        reply[name]
            .as_str()
            .with_context(|| format!("the reply has no {name}"))
    };
    Ok(Obtained {
        secret: Secret::Token(field("token")?.into()),
        lifetime: Some(time_until(field("expires_at")?)?),
    })
}
