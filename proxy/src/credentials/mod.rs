//! Credentials that a client can use but never holds: it sends a placeholder, and the real value
//! takes its place in an authentication field, over verified TLS, to the credential's own hosts.
//!
//! | Module | What it does |
//! |---|---|
//! | `live`, `scrubbing` | Keep a value that changes, and hide it in responses |
//! | `swaps`, `body_logins` | Swap tokens in the head, and refuse a stranger's login |
//! | `aws` | Signs a request again |
//! | `grants` | Handles the body of a request to a token endpoint |
//! | `issued`, `document` | Hold or record the tokens in such an endpoint's reply |
//! | `token_client` | Makes egressd's own requests for tokens |

pub(crate) mod aws;
mod body_logins;
pub(crate) mod document;
mod grants;
mod issued;
pub(crate) mod live;
mod scrubbing;
mod swaps;
mod token_client;

use std::fmt;
use std::sync::Arc;

use egressd_audit::{Event, Kind, Verdict};
use http::{Response, request};

pub use aws::SECRET_PLACEHOLDER;
pub use grants::google_placeholder_file;
pub use issued::ISSUED_RULE;
pub use live::{AwsKeys, LiveValue, Secret};
pub(crate) use scrubbing::{scrubbing_engine, scrubbing_scanner};
pub use token_client::TokenClient;

use self::aws::Resigning;
use self::grants::Grant;
use self::issued::Issuing;
use self::swaps::Swaps;
use crate::body::ProxyBody;
use crate::flow::Flow;
use crate::held_credential::{HeldCredential, Real};
use crate::inspection::Inspector;
use crate::rejection::Rejection;

/// Query parameters and form fields by which a client could sign in to an account of its choosing.
const PARAMETERS: &[&str] = &[
    "access_token",
    "private_token",
    "job_token",
    "api_key",
    "api-key",
    "apikey",
];

/// The credentials stage of one request.
pub(crate) struct Credentials<'f> {
    flow: &'f Arc<Flow>,
    /// Whether the origin's certificate will have been verified.
    is_tls: bool,
    /// Those that belong at this host.
    held: Vec<&'f Arc<HeldCredential>>,
    /// What was taken out of the request.
    swaps: Swaps,
    resigning: Option<Box<Resigning>>,
    grant: Option<Box<Grant>>,
    /// Set if the reply may hold a new credential.
    issuing: Option<Issuing>,
}

impl<'f> Credentials<'f> {
    pub(crate) fn new(flow: &'f Arc<Flow>, is_tls: bool) -> Self {
        Self {
            flow,
            is_tls,
            held: flow.context.credentials_for(flow.target()).collect(),
            swaps: Swaps::default(),
            resigning: None,
            grant: None,
            issuing: None,
        }
    }

    /// Whether this host is sent a token, which it could serve back. An AWS secret key is never sent.
    pub(crate) fn can_be_echoed(&self) -> bool {
        self.held.iter().any(|held| held.rule.aws.is_none())
    }

    /// Whether this host has a credential, and clients may bring no other. A login has no say in that.
    fn is_exclusive(&self) -> bool {
        let mut rules = self.held.iter().filter(|held| held.rule.login.is_none());
        rules.clone().next().is_some() && rules.all(|held| !held.rule.allow_others)
    }

    fn used(&self) -> impl Iterator<Item = &Real> {
        let signing = self.resigning.iter().map(|resigning| &resigning.real);
        let in_body = self.grant.iter().flat_map(|grant| grant.used());
        self.swaps.used().chain(signing).chain(in_body)
    }

    /// Takes the placeholders out of a request, before it is scanned. Gives the answer, if the proxy has
    /// one of its own.
    pub(crate) async fn take_from(
        &mut self,
        head: &mut request::Parts,
        body: &mut ProxyBody,
        inspector: &Inspector<'_>,
    ) -> Result<Option<Response<ProxyBody>>, Rejection> {
        if !self.held.is_empty() {
            self.resigning = Resigning::take_from(head, self)?.map(Box::new);
            self.swaps = Swaps::take_from(head, self)?;
            if let Some(resigning) = &self.resigning {
                resigning.keep_body_from_rewriting(head);
            }
            if grants::is_for_token_endpoint(head, self) {
                match Box::pin(Grant::take_from(head, body, self, inspector)).await? {
                    grants::Outcome::Answer(response) => return Ok(Some(response)),
                    grants::Outcome::Send(grant) => self.grant = grant,
                }
            }
        }
        if let Some(real) = self.used().next().filter(|_| !self.is_tls) {
            let name = real.held.name();
            let reason = format_args!("the credential {name} is only sent over HTTPS");
            return Err(denial("credential:misplaced", reason));
        }
        self.issuing = Issuing::expect(head, self);
        Ok(None)
    }

    /// Call this only once the request is authorised and has passed every other stage.
    pub(crate) async fn put_into(
        &self,
        head: &mut request::Parts,
        mut body: ProxyBody,
        inspector: &Inspector<'_>,
    ) -> Result<ProxyBody, Rejection> {
        if self.used().next().is_none() {
            return Ok(body);
        }
        self.swaps.put_into(head).await?;
        if let Some(grant) = &self.grant {
            body = Box::pin(grant.put_into(head, body, inspector)).await?;
        }
        if let Some(resigning) = &self.resigning {
            body = Box::pin(resigning.sign(head, body, inspector)).await?;
        }
        let mut names: Vec<_> = self.used().map(|real| real.held.name()).collect();
        names.dedup();
        for name in names {
            record(self.flow, Verdict::Allow, "credential", name, "");
        }
        Ok(body)
    }
}

impl Real {
    async fn secret(&self) -> Result<Arc<Secret>, Rejection> {
        let (live, name) = (&self.held.live, self.held.name());
        let secret = match &self.issued {
            Some(issued) => Some(issued.clone()).filter(|_| !live.is_withdrawn()),
            None => live.usable().await,
        };
        secret.ok_or_else(|| {
            let reason = format_args!("the credential {name} has no value at present");
            denial("credential:unavailable", reason)
                .remedy(format_args!("restore the source of the credential {name}"))
        })
    }
}

fn record(flow: &Flow, verdict: Verdict, rule: &str, target: &str, reason: &str) {
    let host = flow.shown_host();
    let event = Event::new(Kind::Credential, verdict).host(&host, flow.target().port);
    (flow.context).record(None, event.target(target).rule(rule).reason(reason), None);
}

fn foreign(flow: &Flow, field: &str) -> Rejection {
    let mut credentials = flow.context.credentials_for(flow.target());
    let name = (credentials.find(|held| held.rule.login.is_none())).map_or("", |held| held.name());
    denial(
        "credential:foreign",
        format_args!("its {field} holds a credential other than ${name}, the one for this host"),
    )
    .remedy(format_args!(
        "set allow_others: true on the credential {name}"
    ))
}

fn denial(rule: &str, reason: fmt::Arguments) -> Rejection {
    Rejection::denied(rule, reason).with(|details| details.kind = Kind::Credential)
}
