//! Where a secret belongs: authenticating to its own provider, and nowhere else.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use egressd_dlp::{Finding, Rule};
use egressd_policy::{Host, Target};
use http::Method;
use tokio::sync::OnceCell;

use crate::flow::Flow;
use crate::held_credential::CredentialMatch;

/// Personal data never authenticates.
const PERSONAL: &[&str] = &["card", "ssn", "iban", "email", "phone"];
/// The prefix of a rule's id, and the package manager to whose registries such tokens may be sent.
const REGISTRY_TOKENS: [(&str, &str); 3] = [("npm", "npm"), ("pypi", "pip"), ("crates", "cargo")];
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

/// Whether a header or query parameter of this name is one that authenticates.
pub(super) fn authenticates(name: &str) -> bool {
    const ENDINGS: &[&str] = &[
        "authorization",
        "auth",
        "authentication",
        "cookie",
        "token",
        "key",
        "secret",
        "password",
        "jwt",
        "sig",
        "signature",
        "credential",
        "credentials",
        "keyid",
        "session",
        "assertion",
        "code",
        "ticket",
        "tokenhint",
    ];
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    ENDINGS.iter().any(|ending| name.ends_with(ending)) || name == "secwebsocketprotocol"
}

/// Whether `finding` belongs in the header or query parameter `name`, whose value is `value`.
pub(super) async fn fits_field(finding: &Finding, name: &str, value: &[u8], flow: &Flow) -> bool {
    let Some(rule) = format_of(finding).filter(|_| authenticates(name)) else {
        return false;
    };
    let host = flow.target().host.as_text();
    match rule.id() {
        // A key id stands in signed requests to any store that speaks S3.
        "aws-access-key-id" => {
            let is_presigned = ["x-amz-credential", "awsaccesskeyid"]
                .iter()
                .any(|known| name.eq_ignore_ascii_case(known));
            is_presigned || name == "authorization" && value.starts_with(b"AWS")
        }
        "jwt" => {
            let login = value
                .strip_prefix(b"Basic ")
                .and_then(|login| BASE64_STANDARD.decode(login).ok());
            jwt_is_for(login.as_deref().unwrap_or(value), &host)
        }
        _ if rule.is_identifier() => rule.belongs_at(&host) || name == "sig",
        // The user's own secret belongs to no known host, whereas a session token was issued by some
        // website.
        "labelled-secret" => finding.known_name().is_none(),
        _ => {
            rule.belongs_at(&host)
                || flow
                    .context
                    .common
                    .state
                    .get::<Registries>()
                    .take(rule, flow)
                    .await
        }
    }
}

/// Refresh tokens, client secrets and assertions go in the body of a request for a token.
pub(super) fn fits_body(finding: &Finding, source: &[u8], flow: &Flow) -> bool {
    let (Some(rule), Some((Method::POST, path))) = (format_of(finding), flow.request()) else {
        return false;
    };
    let path = path.path().to_ascii_lowercase();
    let mut segments = path.split(['/', ':']);
    let asks_for_token = segments.any(|segment| {
        matches!(
            segment,
            "oauth" | "oauth2" | "token" | "access_token" | "refresh" | "revoke"
        )
    });
    asks_for_token
        && match rule.id() {
            "labelled-secret" => finding.known_name().is_none(),
            "jwt" => jwt_is_for(source, &flow.target().host.as_text()),
            _ => rule.is_sent_in_body() && rule.belongs_at(&flow.target().host.as_text()),
        }
}

/// Outside HTTP, a login cannot be told from data, so whatever could be this host's login passes.
pub(super) fn fits_stream(finding: &Finding, flow: &Flow) -> bool {
    const LOGINS: &[&str] = &[
        "labelled-secret",
        "known-value",
        "jwt",
        "postgres-url",
        "mongodb-url",
        "other-url-password",
    ];
    format_of(finding).is_some_and(|rule| {
        LOGINS.contains(&rule.id())
            || rule.is_identifier()
            || rule.belongs_at(&flow.target().host.as_text())
    })
}

/// The rule that says where a secret belongs. Held credentials have their own hosts.
fn format_of(finding: &Finding) -> Option<&Rule> {
    let rule = finding.format().unwrap_or(finding.rule());
    (CredentialMatch::of(finding).is_none() && !PERSONAL.contains(&rule.id())).then_some(rule)
}

/// False if a JWT in `field` names its issuer and audience by host, and `host` belongs to neither. Also
/// false if `field` holds no JWT in plain form.
fn jwt_is_for(field: &[u8], host: &str) -> bool {
    let words = field.split(|byte| !byte.is_ascii_alphanumeric() && !b"-_.".contains(byte));
    let jwts = words.filter_map(|word| {
        let start = word.windows(3).position(|three| three == b"eyJ");
        Some(&word[start.or(word.starts_with(b"ew").then_some(0))?..])
    });
    let mut payloads = jwts
        .filter_map(|jwt| jwt.split(|&byte| byte == b'.').nth(1))
        .peekable();
    let has_some = payloads.peek().is_some();
    let mut claims = payloads.filter_map(|payload| {
        serde_json::from_slice::<serde_json::Value>(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?)
            .ok()
    });
    has_some
        && claims.all(|claims| {
            let audiences = claims["aud"]
                .as_array()
                .map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
            let audiences: Vec<_> = audiences
                .iter()
                .filter_map(|party| party.as_str())
                .map(host_of)
                .collect();
            let issuer = claims["iss"].as_str().and_then(host_of);
            let is_unbound = audiences.contains(&None) || audiences.is_empty() && issuer.is_none();
            is_unbound
                || audiences
                    .into_iter()
                    .chain([issuer])
                    .flatten()
                    .any(|party| are_related(&party, host))
        })
}

fn host_of(party: &str) -> Option<String> {
    let rest = party.split_once("://").map_or(party, |(_, rest)| rest);
    let authority = rest.split('/').next()?.rsplit('@').next()?;
    Some(Target::parse(authority, Some(443)).ok()?.host.to_string())
        .filter(|host| host.contains('.'))
}

fn are_related(one: &str, other: &str) -> bool {
    let (one, other) = (site_of(one), site_of(other));
    one == other
        || FAMILIES
            .iter()
            .any(|family| family.contains(&one) && family.contains(&other))
}

/// The last two labels of a name; three under a suffix like co.uk.
fn site_of(host: &str) -> &str {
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

/// The registries that the user's package managers are set up for, each looked up once.
#[derive(Default)]
struct Registries([OnceCell<Vec<Target>>; REGISTRY_TOKENS.len()]);

impl Registries {
    async fn take(&self, rule: &Rule, flow: &Flow) -> bool {
        let tool = REGISTRY_TOKENS
            .iter()
            .position(|(start, _)| rule.belongs_at_registry() && rule.id().starts_with(start));
        let Some((tool, find)) = tool.zip(flow.context.setup().find_registries.clone()) else {
            return false;
        };
        let look_up = || async move {
            tokio::task::spawn_blocking(move || find(REGISTRY_TOKENS[tool].1))
                .await
                .unwrap_or_default()
        };
        let host = flow.target().host.as_text();
        // Uploads often go to a sibling of the index's host.
        self.0[tool]
            .get_or_init(look_up)
            .await
            .iter()
            .any(|registry| site_of(&registry.host.as_text()) == site_of(&host))
    }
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
        assert!(!jwt_is_for(
            b"one that is hidden by an encoding",
            "c.example"
        ));
    }
}
