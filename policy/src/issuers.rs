//! The `issuers` section: whose JSON Web Tokens identify a gateway's clients, and as what.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde_json::{Map, Value};

use crate::credentials::EndpointUrl;
use crate::parse::{FromYaml, Invalid, Node, RawDiagnostic, Reader, Span, units};
use crate::roles::Roles;
use crate::rule_id::identifier;

/// These sign a token for any customer who asks, with whatever audience is asked for.
const PUBLIC_ISSUERS: &[&str] = &[
    "https://accounts.google.com",
    "https://agent.buildkite.com",
    "https://app.terraform.io",
    "https://gitlab.com",
    "https://token.actions.githubusercontent.com",
];

#[derive(Clone, Debug, Default, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct Issuer {
    /// The tokens' `iss`. Without `jwks_file`, the keys are found from it by OpenID discovery.
    #[yaml(required)]
    pub url: String,
    /// What a token's `aud` must hold.
    #[yaml(required)]
    pub audience: String,
    /// The role of those who present such a token.
    #[yaml(required, parse = identifier)]
    pub role: String,
    /// What further claims must be: a pattern with `*`, or a list of them.
    #[yaml(merge = add_claims)]
    #[schemars(with = "BTreeMap<String, Vec<String>>")]
    claims: Vec<(String, Vec<GlobMatcher>)>,
    /// The claim that names the client; `sub` by default.
    name: Option<String>,
    /// A file with the issuer's public keys, as a JWK set.
    pub jwks_file: Option<PathBuf>,
    /// A file with the bearer token that the issuer wants before it gives its keys.
    pub token_file: Option<PathBuf>,
    /// For how long after its `iat` a token holds, in place of its own `exp`.
    #[yaml(parse = lifetime)]
    #[schemars(with = "String")]
    pub lifetime: Option<Duration>,
    #[serde(skip)]
    span: Span,
}

impl Issuer {
    /// The first of `claims` that the token does not satisfy.
    pub fn unmet_claim(&self, token: &Map<String, Value>) -> Option<&str> {
        let is_met = |name: &str, patterns: &[GlobMatcher]| {
            let values = match claim(token, name) {
                Some(Value::Array(values)) => &values[..],
                lone => lone.map_or(&[][..], std::slice::from_ref),
            };
            let mut texts = values.iter().filter_map(text);
            texts.any(|text| patterns.iter().any(|pattern| pattern.is_match(&text)))
        };
        let mut claims = self.claims.iter();
        claims.find_map(|(name, patterns)| (!is_met(name, patterns)).then_some(name.as_str()))
    }

    pub fn name_claim(&self) -> &str {
        self.name.as_deref().unwrap_or("sub")
    }

    /// The client that the token stands for.
    pub fn name_in(&self, token: &Map<String, Value>) -> Option<String> {
        text(claim(token, self.name_claim())?)
    }

    /// Equal for two entries that accept the same tokens, as the same clients.
    pub fn terms(&self) -> String {
        let claims = self.claims.iter().map(|(name, patterns)| {
            (
                name,
                Vec::from_iter(patterns.iter().map(|it| it.glob().glob())),
            )
        });
        let (token, client) = ((&self.url, &self.audience), (&self.role, &self.name));
        format!(
            "{:?}",
            (token, client, self.lifetime, Vec::from_iter(claims))
        )
    }

    pub(crate) fn check(&self, roles: &Roles) -> Option<RawDiagnostic> {
        let missing = || {
            let message = format!("the policy has no role {}", self.role);
            self.span.diagnostic(message, "add it under `roles`")
        };
        roles.named(&self.role).is_none().then(missing)
    }
}

/// A name that starts with a slash is a JSON pointer, for a claim inside another.
fn claim<'t>(token: &'t Map<String, Value>, name: &str) -> Option<&'t Value> {
    let Some(path) = name.strip_prefix('/') else {
        return token.get(name);
    };
    let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    token.get(&first.replace("~1", "/"))?.pointer(rest)
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub(crate) fn read_issuer(reader: &mut Reader, node: &Node) -> Option<Issuer> {
    let errors_before = reader.errors.len();
    let mut issuer = Issuer::read(reader, node)?;
    issuer.span = reader.span(node);
    if reader.errors.len() > errors_before {
        return None;
    }
    if issuer.jwks_file.is_none() && EndpointUrl::parse(&issuer.url).is_none() {
        let fix = "write it like https://issuer.example, or give `jwks_file`";
        reader.error(node, "keys are fetched only from an https URL", fix);
    }
    if issuer.jwks_file.is_some() && issuer.token_file.is_some() {
        let message = "with `jwks_file`, no keys are fetched";
        reader.error(node, message, "remove `token_file`");
    }
    if issuer.claims.is_empty() && PUBLIC_ISSUERS.contains(&issuer.url.trim_end_matches('/')) {
        let fix = "say whose tokens count, like `claims: {repository_owner: acme}`";
        reader.error(node, "anyone can get a token from this issuer", fix);
    }
    (reader.errors.len() == errors_before).then_some(issuer)
}

fn add_claims(claims: &mut Vec<(String, Vec<GlobMatcher>)>, reader: &mut Reader, node: &Node) {
    for (key, value) in reader.entries(node) {
        let patterns = reader.each(value, |reader, item| reader.scalar(item, pattern));
        if value.items().next().is_none() {
            let fix = "give it a value, or \"*\" for any";
            reader.error(key, "no token could satisfy this claim", fix);
        }
        claims.extend(reader.text(key).map(|name| (name.to_owned(), patterns)));
    }
}

/// Only the star is special, since claims hold brackets and braces: `dependabot[bot]`.
fn pattern(text: &str) -> Result<GlobMatcher, Invalid> {
    let parts = Vec::from_iter(text.split('*').map(globset::escape));
    let glob = GlobBuilder::new(&parts.join("*"))
        .backslash_escape(false)
        .build();
    glob.map(|glob| glob.compile_matcher())
        .map_err(|_| Invalid::not(text, "a pattern", "repo:acme/*"))
}

fn lifetime(text: &str) -> Result<Duration, Invalid> {
    let time =
        Some(units::duration(text)?).filter(|time| (1..=7 * 86_400).contains(&time.as_secs()));
    time.ok_or_else(|| Invalid::not(text, "a time between a second and a week", "6h"))
}
