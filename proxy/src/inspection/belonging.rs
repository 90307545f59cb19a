//! Where a secret belongs: authenticating to its own provider, and nowhere else.

use base64::prelude::{BASE64_STANDARD, Engine};
use egressd_dlp::{Confidence, Finding, Rule};
use egressd_policy::Target;
use http::{HeaderName, HeaderValue, Method, Uri};
use tokio::sync::OnceCell;

use super::parties::{is_same_owner, jwt_is_for, site_of};
use crate::flow::Flow;
use crate::held_credential::CredentialMatch;

/// Personal data never authenticates.
const PERSONAL: &[&str] = &["card", "ssn", "iban", "email", "phone"];
/// The prefix of a rule's id, and the package manager to whose registries such tokens may be sent.
const REGISTRY_TOKENS: [(&str, &str); 3] = [("npm", "npm"), ("pypi", "pip"), ("crates", "cargo")];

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
        "artapi",
        "honeycombteam",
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
        _ => {
            rule.belongs_at(&host)
                || may_go_anywhere(finding, rule)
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

/// The user's own secret belongs to no unlisted host, whereas a session token was issued by some website.
/// Nor is there a list of the hosts of a product that people run themselves.
fn may_go_anywhere(finding: &Finding, rule: &Rule) -> bool {
    rule.has_unlisted_hosts() && finding.known_name().is_none()
}

/// Whether `source` is part of a URL that is on its way to its own host: the request's `path`, or the
/// value of the `header` that it stands in.
pub(super) fn fits_url(
    finding: &Finding,
    source: &[u8],
    path: &str,
    header: Option<(&HeaderName, &HeaderValue)>,
    flow: &Flow,
) -> bool {
    let (Some(rule), host) = (format_of(finding), flow.target().host.as_text()) else {
        return false;
    };
    let is_issued_kind = finding.known_name().is_none()
        && (rule.is_identifier() || finding.confidence() < Confidence::High);
    let is_signed_part = |url: &Uri| {
        let query = url.query().unwrap_or_default();
        let mut names = query
            .split('&')
            .filter_map(|pair| Some(pair.split_once('=')?.0));
        let is_signature = |name: &str| {
            let name = name.to_ascii_lowercase();
            ["sig", "signature", "hmac"]
                .iter()
                .any(|end| name.ends_with(end))
        };
        is_issued_kind
            && names.any(is_signature)
            && query.contains(&*String::from_utf8_lossy(source))
    };
    match header {
        None => {
            rule.is_sent_in_path() && rule.belongs_at(&host)
                || path.parse().is_ok_and(|url| is_signed_part(&url))
        }
        // As in Referer, or the source of a copy.
        Some((_, value)) => Uri::try_from(value.as_bytes()).is_ok_and(|url| {
            is_issued_kind
                && url
                    .scheme()
                    .and(url.host())
                    .is_some_and(|own| is_same_owner(own, &host))
        }),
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
            _ if may_go_anywhere(finding, rule) => true,
            "jwt" => jwt_is_for(source, &flow.target().host.as_text()),
            _ => rule.is_sent_in_body() && rule.belongs_at(&flow.target().host.as_text()),
        }
}

/// Outside HTTP, a login cannot be told from data, so whatever could be this host's login passes.
pub(super) fn fits_stream(finding: &Finding, flow: &Flow) -> bool {
    const LOGINS: &[&str] = &[
        "known-value",
        "jwt",
        "postgres-url",
        "mongodb-url",
        "other-url-password",
    ];
    format_of(finding).is_some_and(|rule| {
        LOGINS.contains(&rule.id())
            || rule.has_unlisted_hosts()
            || rule.is_identifier()
            || rule.belongs_at(&flow.target().host.as_text())
    })
}

/// The rule that says where a secret belongs. Held credentials have their own hosts.
fn format_of(finding: &Finding) -> Option<&Rule> {
    let rule = finding.format().unwrap_or(finding.rule());
    (CredentialMatch::of(finding).is_none() && !PERSONAL.contains(&rule.id())).then_some(rule)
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
