//! Which hosts are run by the same party, and which parties a JWT names.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use egressd_policy::{Host, Target};
use serde_json::Value;

/// Groups of domains that accept one another's JWTs.
const FAMILIES: &[&[&str]] = &[
    &["openai.com", "chatgpt.com"],
    &["anthropic.com", "claude.ai", "claude.com"],
    &["github.com", "githubusercontent.com", "githubcopilot.com"],
    &["google.com", "googleapis.com", "gserviceaccount.com"],
    &[
        "microsoftonline.com",
        "microsoft.com",
        "windows.net",
        "azure.com",
        "azure.net",
        "visualstudio.com",
    ],
    &["huggingface.co", "hf.co"],
];

/// Domains under which anyone can have a host of their own.
const SHARED: &str = "amazonaws.com cloudfront.net on.aws googleapis.com googleusercontent.com \
    appspot.com run.app web.app firebaseapp.com cloudfunctions.net windows.net azure.com azure.net \
    azurewebsites.net visualstudio.com github.io gitlab.io githubusercontent.com vercel.app netlify.app \
    herokuapp.com onrender.com fly.dev workers.dev pages.dev supabase.co auth0.com okta.com \
    atlassian.net myshopify.com ngrok.io ngrok.app ngrok-free.app";

/// The hosts that a JWT names. None stands for a name that is no host's.
struct Parties {
    issuer: Option<String>,
    audiences: Vec<Option<String>>,
}

impl Parties {
    /// One for each JWT that stands in `field` in plain form.
    fn all_in(field: &[u8]) -> impl Iterator<Item = Self> {
        let words = field.split(|byte| !byte.is_ascii_alphanumeric() && !b"-_.".contains(byte));
        words.filter_map(|word| {
            let start = word.windows(3).position(|three| three == b"eyJ");
            let jwt = &word[start.or(word.starts_with(b"ew").then_some(0))?..];
            let payload = BASE64_URL_SAFE_NO_PAD.decode(jwt.split(|&byte| byte == b'.').nth(1)?);
            let claims: Value =
                serde_json::from_slice(&payload.unwrap_or_default()).unwrap_or_default();
            let audience = &claims["aud"];
            let audiences =
                (audience.as_array()).map_or(std::slice::from_ref(audience), Vec::as_slice);
            Some(Self {
                issuer: claims["iss"].as_str().and_then(host_of),
                audiences: audiences
                    .iter()
                    .filter_map(Value::as_str)
                    .map(host_of)
                    .collect(),
            })
        })
    }

    fn hosts(&self) -> impl Iterator<Item = &String> {
        self.audiences.iter().chain([&self.issuer]).flatten()
    }
}

/// False if a JWT in `field` names its issuer and audience by host, and `host` belongs to neither. Also
/// false if `field` holds no JWT in plain form.
pub(super) fn jwt_is_for(field: &[u8], host: &str) -> bool {
    let mut jwts = Parties::all_in(field).peekable();
    jwts.peek().is_some()
        && jwts.all(|jwt| {
            let is_unbound = jwt.audiences.contains(&None) || jwt.hosts().next().is_none();
            is_unbound || jwt.hosts().any(|party| are_related(party, host))
        })
}

/// Whether `jwt` names the owner of `host` as its issuer or audience.
pub(super) fn jwt_names(jwt: &[u8], host: &str) -> bool {
    Parties::all_in(jwt).any(|jwt| jwt.hosts().any(|party| is_same_owner(party, host)))
}

/// None for an id such as `123456` or `Iv1.8a61f9b3`, though either would parse as a host.
fn host_of(party: &str) -> Option<String> {
    let rest = party.split_once("://").map_or(party, |(_, rest)| rest);
    let authority = rest.split('/').next()?.rsplit('@').next()?;
    let host = Target::parse(authority, Some(443)).ok()?.host;
    let name = host.to_string();
    let (_, top) = name.rsplit_once('.')?;
    match host {
        Host::Ip(_) => authority.starts_with(&name),
        _ => top.starts_with("xn--") || top.bytes().all(|byte| byte.is_ascii_alphabetic()),
    }
    .then_some(name)
}

/// Whether what `one` knows is no news to `other`.
pub(super) fn is_same_owner(one: &str, other: &str) -> bool {
    let is_shared = || SHARED.split(' ').any(|site| site == site_of(other));
    one == other || are_related(one, other) && !is_shared()
}

fn are_related(one: &str, other: &str) -> bool {
    let (one, other) = (site_of(one), site_of(other));
    one == other
        || FAMILIES
            .iter()
            .any(|family| family.contains(&one) && family.contains(&other))
}

/// The last two labels of a name; three under a suffix like co.uk.
pub(super) fn site_of(host: &str) -> &str {
    let mut labels = host.rsplit('.');
    let is_country_suffix = matches!(
        (labels.next().map(str::len), labels.next()),
        (Some(2), Some("co" | "com" | "org" | "net" | "ac" | "gov"))
    );
    let dot = host
        .rmatch_indices('.')
        .nth(if is_country_suffix { 2 } else { 1 });
    dot.filter(|_| !matches!(Host::parse(host), Ok(Host::Ip(_))))
        .map_or(host, |(dot, _)| &host[dot + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jwt_that_names_its_parties_goes_only_to_them() {
        let is_for = |claims: &str, host| {
            let [header, claims] =
                [r#"{"alg":"none"}"#, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
            jwt_is_for(format!("Bearer {header}.{claims}.x").as_bytes(), host)
        };
        let bound = r#"{"iss":"https://auth.a.example/","aud":["https://api.b.co.uk/v1"]}"#;
        assert!(is_for(bound, "www.a.example") && is_for(bound, "b.co.uk"));
        assert!(!is_for(bound, "c.example") && !is_for(bound, "c.co.uk"));
        assert!(is_for(
            r#"{"iss":"https://a.example","aud":"my-api"}"#,
            "c.example"
        ));
        assert!(is_for(r#"{"sub":"x"}"#, "c.example"));
        for app in [r#"{"iss":"123456"}"#, r#"{"iss":"Iv1.8a61f9b3"}"#] {
            assert!(is_for(app, "api.github.com"));
        }
        assert!(!is_for(r#"{"iss":"http://10.1.2.3:80/"}"#, "c.example"));
        assert!(!jwt_is_for(
            b"one that is hidden by an encoding",
            "c.example"
        ));
    }

    #[test]
    fn tenants_of_one_cloud_are_strangers() {
        assert!(is_same_owner("auth.a.example", "api.a.example"));
        assert!(is_same_owner("a.s3.amazonaws.com", "a.s3.amazonaws.com"));
        assert!(!is_same_owner("a.s3.amazonaws.com", "b.s3.amazonaws.com"));
    }
}
