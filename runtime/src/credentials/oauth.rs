//! Gets OAuth2 access tokens: by client credentials, by a refresh token, or with a Google key file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use egressd_policy::{ClientAuth, EndpointUrl, GcpSource, OAuthSource};
use egressd_proxy::{LiveValue, Secret};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::http::request;
use hyper::{Method, Request};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use super::reading::{self, Surroundings};
use super::source::{Issuer, Obtained};
use crate::notices::{self, notice};

/// How long a token is taken to last if its issuer does not say.
const USUAL_LIFETIME: Duration = Duration::from_mins(15);
/// How long another process may take over the refresh token in a file.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const GOOGLE_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

type Form = Vec<(&'static str, String)>;

impl Issuer {
    /// The reply to a request, if it is a success in JSON.
    pub(super) fn ask(&self, request: request::Builder, body: String) -> Result<Value> {
        let server = self.url.server().target();
        let request = request
            .body(body)
            .ok()
            .context("its request cannot be written")?;
        let reply = (self.client.send(request)).map_err(|why| anyhow!("{server}: {why}"))?;
        let document: Option<Value> = serde_json::from_slice(reply.body()).ok();
        match document {
            Some(document) if reply.status().is_success() && document["error"].is_null() => {
                Ok(document)
            }
            None if reply.status().is_success() => bail!("{server} did not answer in JSON"),
            document => {
                // OAuth's code, or GitHub's sentence. A description may quote what was sent.
                let document = document.unwrap_or_default();
                let is_code =
                    |code: &&str| code.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
                let code = document["error"].as_str().filter(is_code);
                let sentence = document["message"]
                    .as_str()
                    .filter(|_| document["documentation_url"].is_string());
                let why = code
                    .or(sentence)
                    .map(|why| format!(" ({:.200})", notices::masked(why)));
                bail!(
                    "{server} answered {}{}",
                    reply.status(),
                    why.unwrap_or_default()
                )
            }
        }
    }

    fn ask_for_token(&self, form: Form, login: Option<String>) -> Result<Value> {
        let mut request = (Request::builder().method(Method::POST).uri(self.url.path()))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        if let Some(login) = login {
            request = request.header(
                AUTHORIZATION,
                format!("Basic {}", BASE64_STANDARD.encode(login)),
            );
        }
        let mut body = form_urlencoded::Serializer::new(String::new());
        let given = form.iter().filter(|(_, value)| !value.is_empty());
        self.ask(request, body.extend_pairs(given).finish())
    }
}

fn access_token(reply: &Value) -> Result<Obtained> {
    let token = reply["access_token"]
        .as_str()
        .context("the reply has no access_token")?;
    // Some issuers write the number as a string.
    let stated = &reply["expires_in"];
    let seconds = stated.as_f64().or_else(|| stated.as_str()?.parse().ok());
    let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Ok(Obtained {
        secret: Secret::Token(token.into()),
        lifetime: Some(
            lifetime
                .filter(|it| !it.is_zero())
                .unwrap_or(USUAL_LIFETIME),
        ),
    })
}

/// `latest` keeps a refresh token that the issuer has replaced, where no file does.
pub(super) fn mint(
    client: &OAuthSource,
    issuer: &Issuer,
    around: &Surroundings,
    latest: &mut Option<String>,
    live: &LiveValue,
) -> Result<Obtained> {
    let mut form = vec![
        ("scope", client.scopes.join(" ")),
        ("audience", client.audience.clone().unwrap_or_default()),
    ];
    let secret = client.client_secret.as_ref();
    let secret = secret
        .map(|it| around.secret(it, "client secret"))
        .transpose()?;
    secret.iter().for_each(|secret| live.scrub_too(secret));
    let encode = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
    let login = match secret {
        Some(secret) if client.client_auth == ClientAuth::Basic => {
            Some(format!("{}:{}", encode(&client.client_id), encode(&secret)))
        }
        secret => {
            form.push(("client_id", client.client_id.clone()));
            form.extend(secret.map(|secret| ("client_secret", secret)));
            None
        }
    };
    let Some(source) = &client.refresh_token else {
        form.push(("grant_type", "client_credentials".into()));
        return access_token(&issuer.ask_for_token(form, login)?);
    };
    // A refresh token may be good for one use, so two runs take turns with its file.
    let file = source.file.as_ref().filter(|path| path.is_file());
    let file = file.and_then(|path| File::options().write(true).open(path).ok());
    file.iter().try_for_each(lock)?;
    let used = (latest.clone()).map_or_else(|| around.secret(source, "refresh token"), Ok)?;
    live.scrub_too(&used);
    form.extend([
        ("grant_type", "refresh_token".into()),
        ("refresh_token", used.clone()),
    ]);
    let reply = issuer.ask_for_token(form, login)?;
    if let Some(next) = (reply["refresh_token"].as_str()).filter(|it| !it.is_empty() && *it != used)
    {
        live.scrub_too(next);
        let is_saved = file.is_some_and(|file| save(&file, next).is_ok());
        if !is_saved && latest.is_none() {
            notice(format_args!(
                "the issuer has replaced the refresh token of {}, and the new one is kept only until egressd ends; give it a `file` that can be written",
                client.client_id
            ));
        }
        *latest = (!is_saved).then(|| next.into());
    }
    access_token(&reply)
}

fn lock(file: &File) -> Result<()> {
    let start = Instant::now();
    while matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
        if start.elapsed() > LOCK_PATIENCE {
            bail!("another process keeps its refresh token's file locked");
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// In place, since a rename would take the mask off the file in every sandbox.
fn save(file: &File, token: &str) -> std::io::Result<()> {
    let line = format!("{token}\n");
    file.write_all_at(line.as_bytes(), 0)?;
    file.set_len(line.len() as u64)?;
    file.sync_all()
}

pub(super) fn rsa_key(pem: &str) -> Result<EncodingKey> {
    let key = EncodingKey::from_rsa_pem(pem.as_bytes()).ok();
    key.context("it holds no RSA private key in PEM")
}

pub(super) fn sign(key: &EncodingKey, id: Option<&str>, claims: &Value) -> Result<String> {
    let mut header = Header::new(Algorithm::RS256);
    header.kid = id.map(Into::into);
    let signed = jsonwebtoken::encode(&header, claims, key).ok();
    signed.context("its private key cannot sign")
}

pub(super) struct GoogleKey {
    pub(super) token_url: EndpointUrl,
    fields: Value,
    /// None for a user's credentials.
    account_key: Option<EncodingKey>,
}

impl GoogleKey {
    pub(super) fn read(source: &GcpSource) -> Result<Self> {
        let text = reading::key_file(&source.file)?;
        let parse = || {
            let fields: Value = serde_json::from_str(&text).ok().context("it is not JSON")?;
            let account_key = match fields["type"].as_str() {
                Some("service_account") => {
                    Some(rsa_key(fields["private_key"].as_str().unwrap_or_default())?)
                }
                Some("authorized_user") => None,
                _ => bail!("its type is neither service_account nor authorized_user"),
            };
            let url = EndpointUrl::parse(fields["token_uri"].as_str().unwrap_or(GOOGLE_TOKEN_URL));
            Ok(Self {
                token_url: url.context("its token_uri is not an https URL")?,
                fields,
                account_key,
            })
        };
        parse().with_context(|| source.file.display().to_string())
    }

    pub(super) fn project(&self) -> Option<&str> {
        (self.fields["project_id"].as_str()).or(self.fields["quota_project_id"].as_str())
    }

    pub(super) fn mint(
        &self,
        source: &GcpSource,
        issuer: &Issuer,
        live: &LiveValue,
    ) -> Result<Obtained> {
        let field = |name: &'static str| {
            let value = self.fields[name]
                .as_str()
                .map(|value| (name, value.to_owned()));
            value.with_context(|| format!("{} has no {name}", source.file.display()))
        };
        let scopes = source.scopes.join(" ");
        let form = match &self.account_key {
            Some(key) => {
                let now = jiff::Timestamp::now().as_second();
                let claims = json!({
                    "iss": field("client_email")?.1,
                    "scope": if scopes.is_empty() { GOOGLE_SCOPE } else { &scopes },
                    "aud": self.token_url.as_str(),
                    "iat": now,
                    "exp": now + 3600,
                });
                vec![
                    (
                        "grant_type",
                        "urn:ietf:params:oauth:grant-type:jwt-bearer".into(),
                    ),
                    (
                        "assertion",
                        sign(key, self.fields["private_key_id"].as_str(), &claims)?,
                    ),
                ]
            }
            None => {
                let token = field("refresh_token")?;
                live.scrub_too(&token.1);
                let kind = ("grant_type", "refresh_token".into());
                vec![
                    kind,
                    token,
                    field("client_id")?,
                    field("client_secret")?,
                    ("scope", scopes),
                ]
            }
        };
        access_token(&issuer.ask_for_token(form, None)?)
    }
}
