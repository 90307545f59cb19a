//! The sources of a credential that is no fixed token: AWS keys, minted tokens and an agent's login.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::{read_command, variable, word};
use crate::network::ProxyUrl;
use crate::parse::{FromYaml, Invalid, Node, Reader};

/// AWS keys. With neither `profile` nor `command`, they come from egressd's own AWS_* variables.
#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct AwsSource {
    /// A profile of the AWS CLI.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// A command that prints the keys as a `credential_process` does.
    #[yaml(read = read_command)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// The regions that requests are signed for. By default, any.
    #[yaml(parse = aws_region)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regions: Option<Vec<String>>,
    /// The services that requests are signed for, by their signing names. By default, any.
    #[yaml(parse = aws_service)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub services: Option<Vec<String>>,
}

/// An OAuth2 client. It uses the refresh grant if it has a `refresh_token`, else client credentials.
#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct OAuthSource {
    /// The issuer's token endpoint.
    #[yaml(required)]
    #[schemars(with = "String")]
    pub token_url: Option<EndpointUrl>,
    /// The client's id at that issuer.
    #[yaml(required)]
    pub client_id: String,
    /// Where the client's secret is.
    #[yaml(read = read_secret)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_secret: Option<SecretSource>,
    /// Where the refresh token is. If the issuer replaces it, a `file` gets the new one.
    #[yaml(read = read_secret)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refresh_token: Option<SecretSource>,
    /// The scopes to ask for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
    /// The `audience` parameter, which some issuers need.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<String>,
    /// How the client's secret is sent.
    pub client_auth: ClientAuth,
}

/// As a Basic login, or in the form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, FromYaml, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    #[default]
    Basic,
    Form,
}

/// A Google service account, or a user's application default credentials.
#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct GcpSource {
    /// The key file, in JSON.
    #[yaml(required)]
    pub file: PathBuf,
    /// The scopes to ask for. For a service account the default is `cloud-platform`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
}

/// A GitHub App, whose installation tokens can do less than the app.
#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct GitHubAppSource {
    /// The app's id, or its client id.
    #[yaml(required, parse = app_id)]
    pub app_id: String,
    /// The app's private key, in PEM.
    #[yaml(required)]
    pub key_file: PathBuf,
    /// Needed only if the app has several installations, and no repository names its owner.
    #[yaml(parse = installation_id)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installation_id: Option<u64>,
    /// The repositories that a token is for, as `name` or `owner/name`. By default, the installation's.
    #[yaml(parse = repository)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repositories: Option<Vec<String>>,
    /// What a token may do, like `{contents: write}`. By default, all that the app may.
    #[yaml(read = read_permissions)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permissions: Option<BTreeMap<String, String>>,
    /// The API of a GitHub Enterprise Server.
    #[schemars(with = "String")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_url: Option<EndpointUrl>,
}

/// The OAuth login that a program keeps in a JSON file. A sandbox sees that file with placeholders.
#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct LoginSource {
    /// What events call it.
    #[yaml(required, parse = login_name)]
    pub name: String,
    /// The file, written as a path under `filesystem` is.
    #[yaml(required)]
    pub file: String,
    /// Where its tokens are, as JSON pointers.
    #[yaml(required, parse = json_pointer)]
    pub fields: Vec<String>,
    /// The endpoints that issue, refresh and revoke those tokens.
    #[yaml(required)]
    #[schemars(with = "Vec<String>")]
    pub token_urls: Vec<EndpointUrl>,
    /// If other programs use those endpoints too, the id by which this one is told apart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
}

/// Where a secret is, by one of these keys.
#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct SecretSource {
    /// A variable of egressd's own.
    #[yaml(parse = variable)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<String>,
    /// A file that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    /// A program and its arguments, or a shell line, that prints it.
    #[yaml(read = read_command)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
}

/// A URL to which secrets may be sent: HTTPS, or HTTP on this machine.
#[derive(Clone, Debug)]
pub struct EndpointUrl {
    text: String,
    server: ProxyUrl,
    path: String,
}

impl EndpointUrl {
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let server = ProxyUrl::parse(&format!("{scheme}://{authority}"))?;
        let is_private = server.is_tls() || server.target().host.is_loopback();
        let is_plain = (text.bytes()).all(|byte| byte.is_ascii_graphic() && !b"@#".contains(&byte));
        (is_private && is_plain).then(|| Self {
            text: text.into(),
            server,
            path: format!("/{}", path.trim_start_matches('/')),
        })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Where it is, and whether it speaks TLS.
    pub fn server(&self) -> &ProxyUrl {
        &self.server
    }

    /// With its query.
    pub fn path(&self) -> &str {
        &self.path
    }
}

impl FromYaml for EndpointUrl {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let message = "this is not an https URL without a password";
        let invalid = || Invalid::new(message, "write it like https://auth.example.com/token");
        if node.as_text().is_some_and(|text| text.contains('@')) {
            reader.secret(node);
        }
        reader.scalar(node, |text| Self::parse(text).ok_or_else(invalid))
    }
}

impl Serialize for EndpointUrl {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.text)
    }
}

impl GitHubAppSource {
    /// Each repository that names its owner, as that and its own name.
    pub fn owners(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.repositories.iter().flatten()).filter_map(|name| name.split_once('/'))
    }
}

fn read_secret(reader: &mut Reader, node: &Node) -> Option<SecretSource> {
    let fix = "write it like {env: NAME}, {file: PATH} or {command: [...]}";
    if node.as_text().is_some() {
        (reader.secret(node)).error(node, "a policy holds no secret, only where it is", fix);
        return None;
    }
    let errors_before = reader.errors.len();
    let source = SecretSource::read(reader, node)?;
    let given = [
        source.env.is_some(),
        source.file.is_some(),
        !source.command.is_empty(),
    ];
    if given.iter().filter(|&&it| it).count() != 1 && reader.errors.len() == errors_before {
        reader.error(node, "a secret has one source", fix);
    }
    Some(source)
}

fn read_permissions(reader: &mut Reader, node: &Node) -> Option<BTreeMap<String, String>> {
    let levels = ["read", "write", "admin"].map(|level| (level, level));
    let mut permissions = BTreeMap::new();
    for (key, value) in reader.entries(node) {
        let name = reader.scalar(key, |text| word(text, "_", "a permission", "pull_requests"));
        if let Some((name, level)) = name.zip(reader.choice(value, &levels))
            && permissions.insert(name, level.to_owned()).is_some()
        {
            reader.error(key, "this permission is given twice", "keep one");
        }
    }
    Some(permissions)
}

fn aws_region(text: &str) -> Result<String, Invalid> {
    word(text, "-", "a region", "eu-west-1").map(|name| name.to_lowercase())
}

fn aws_service(text: &str) -> Result<String, Invalid> {
    let name = word(text, "-.", "a service's signing name", "s3")?.to_lowercase();
    match name.starts_with("bedrock-runtime") || name.starts_with("bedrock-agent-") {
        true => Err(Invalid::new(
            format!("requests to {name} are signed for `bedrock`"),
            "write that",
        )),
        false => Ok(name),
    }
}

fn app_id(text: &str) -> Result<String, Invalid> {
    word(text, ".", "an app's id", "123456")
}

fn installation_id(text: &str) -> Result<u64, Invalid> {
    (text.parse()).map_err(|_| Invalid::not(text, "an installation's id", "12345678"))
}

fn repository(text: &str) -> Result<String, Invalid> {
    let (kind, example) = ("a repository", "acme/shop");
    let is_name = |part: &str| word(part, "-_.", kind, example).is_ok() && part != "..";
    let name = text.splitn(2, '/').all(is_name).then(|| text.to_owned());
    name.ok_or_else(|| Invalid::not(text, kind, example))
}

fn login_name(text: &str) -> Result<String, Invalid> {
    word(text, "-_", "a login's name", "acme-login")
}

fn json_pointer(text: &str) -> Result<String, Invalid> {
    let pointer = text.starts_with('/').then(|| text.to_owned());
    pointer.ok_or_else(|| Invalid::not(text, "a JSON pointer", "/tokens/access_token"))
}
