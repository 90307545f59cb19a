//! Credentials that a client can use but never holds: it sends a placeholder, and the real value
//! takes its place in an authentication field, over verified TLS, to the credential's own hosts.

mod body_logins;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use egressd_audit::{Event, Kind, Verdict};
use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderName, HeaderValue, request};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::flow::Flow;
use crate::held_credential::HeldCredential;
use crate::rejection::Rejection;

/// Headers whose value is a credential at any host.
const HEADERS: &[&str] = &[
    "authorization",
    "x-api-key",
    "api-key",
    "apikey",
    "x-goog-api-key",
    "private-token",
    "job-token",
    "x-auth-token",
];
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
}

impl<'f> Credentials<'f> {
    pub(crate) fn new(flow: &'f Arc<Flow>, is_tls: bool) -> Self {
        let held = flow.context.credentials_for(flow.target()).collect();
        Self { flow, is_tls, held }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether this host has a credential, and clients may bring no other.
    fn is_exclusive(&self) -> bool {
        !self.is_empty() && !self.held.iter().any(|held| held.rule.allow_others)
    }
}

/// The fields that were taken out of a request before it is scanned, with their real values.
#[derive(Default)]
pub(crate) struct Swaps {
    headers: Vec<(HeaderName, String)>,
    path: Option<String>,
    used: Vec<Arc<HeldCredential>>,
}

impl Swaps {
    /// Also refuses a credential of the client's own, with which it could send data to a stranger's account.
    pub(crate) fn take_from(
        head: &mut request::Parts,
        credentials: &Credentials,
    ) -> Result<Self, Rejection> {
        let mut swaps = Self::default();
        if credentials.held.is_empty() {
            return Ok(swaps);
        }
        let is_exclusive = credentials.is_exclusive();
        if is_exclusive {
            // A session cookie is a login too. Clients send harmless cookies unasked, so these are dropped
            // silently.
            head.headers.remove(COOKIE);
        }
        swaps.take_headers(head, credentials, is_exclusive)?;
        swaps.take_parameters(head, credentials, is_exclusive)?;
        if let Some(credential) = swaps.used.first().filter(|_| !credentials.is_tls) {
            return Err(denial(
                "credential:misplaced",
                format_args!(
                    "the credential {} is only sent over HTTPS",
                    credential.name()
                ),
            ));
        }
        let is_withdrawn = |held: &&Arc<HeldCredential>| held.is_withdrawn.load(Relaxed);
        if let Some(name) = swaps.used.iter().find(is_withdrawn).map(|held| held.name()) {
            let reason = format_args!("the credential {name} has no value at present");
            return Err(denial("credential:unavailable", reason)
                .remedy(format_args!("restore the source of the credential {name}")));
        }
        Ok(swaps)
    }

    fn take_headers(
        &mut self,
        head: &mut request::Parts,
        credentials: &Credentials,
        is_exclusive: bool,
    ) -> Result<(), Rejection> {
        // GitLab hands out a login for each LFS transfer, which cannot be told from a stranger's.
        // The held one opens the same objects.
        let is_lfs_transfer = head.uri.path().contains(".git/gitlab-lfs/objects/");
        let for_git = (credentials.held.iter()).find(|held| held.rule.git.is_some());
        for (name, value) in &mut head.headers {
            let carries = |credential: &&&Arc<HeldCredential>| {
                HEADERS.contains(&name.as_str())
                    || credential.rule.header.as_deref() == Some(name.as_str())
            };
            let mut candidates = credentials.held.iter().filter(carries).peekable();
            if candidates.peek().is_none() || value.is_empty() {
                continue;
            }
            let text = value.to_str().unwrap_or_default();
            let in_its_place = || {
                let held = for_git.filter(|_| is_lfs_transfer && name == AUTHORIZATION)?;
                let login = BASE64_STANDARD.encode(format!("oauth2:{}", held.value));
                Some((held, format!("Basic {login}")))
            };
            let own = candidates.find_map(|held| {
                Some((
                    held,
                    held.in_header(text, &credentials.flow.context.engine)?,
                ))
            });
            match own.or_else(in_its_place) {
                Some((held, real)) => {
                    *value = HeaderValue::from_static("");
                    self.headers.push((name.clone(), real));
                    self.used.push(Arc::clone(held));
                }
                None if is_exclusive => {
                    return Err(foreign(credentials.flow, &format!("header {name}")));
                }
                None => {}
            }
        }
        Ok(())
    }

    fn take_parameters(
        &mut self,
        head: &mut request::Parts,
        credentials: &Credentials,
        is_exclusive: bool,
    ) -> Result<(), Rejection> {
        let Some(query) = head.uri.query() else {
            return Ok(());
        };
        let (mut emptied, mut real, used_before) = (Vec::new(), Vec::new(), self.used.len());
        for pair in query.split('&') {
            let (spelling, value) = pair.split_once('=').unwrap_or((pair, ""));
            let [name, value] =
                [spelling, value].map(|text| percent_decode_str(text).decode_utf8_lossy());
            // Some servers ignore spaces before a name.
            let name = name.trim_start_matches([' ', '+']);
            let mut candidates = credentials
                .held
                .iter()
                .filter(|held| held.rule.query.as_deref() == Some(name))
                .peekable();
            let signs_in = candidates.peek().is_some() || PARAMETERS.contains(&name);
            if let Some(held) = candidates.find(|held| held.is(&value)) {
                emptied.push(format!("{spelling}="));
                real.push(format!(
                    "{spelling}={}",
                    utf8_percent_encode(&held.value, NON_ALPHANUMERIC)
                ));
                self.used.push(Arc::clone(held));
            } else if signs_in && is_exclusive && !value.is_empty() {
                return Err(foreign(
                    credentials.flow,
                    &format!("query parameter {name}"),
                ));
            } else {
                emptied.push(pair.to_owned());
                real.push(pair.to_owned());
            }
        }
        if self.used.len() > used_before {
            self.path = Some(format!("{}?{}", head.uri.path(), real.join("&")));
            head.uri = format!("{}?{}", head.uri.path(), emptied.join("&"))
                .parse()
                .map_err(Rejection::bad_request)?;
        }
        Ok(())
    }

    /// Call this only once the request is authorised and has passed every other stage.
    pub(crate) fn put_into(
        mut self,
        head: &mut request::Parts,
        flow: &Flow,
    ) -> Result<(), Rejection> {
        for (name, real) in self.headers {
            let mut value = HeaderValue::try_from(real).map_err(Rejection::bad_request)?;
            value.set_sensitive(true);
            head.headers.insert(name, value);
        }
        if let Some(path) = self.path {
            head.uri = path.parse().map_err(Rejection::bad_request)?;
        }
        self.used.dedup_by(|one, other| Arc::ptr_eq(one, other));
        for credential in self.used {
            let host = flow.shown_host();
            let event =
                Event::new(Kind::Credential, Verdict::Allow).host(&host, flow.target().port);
            flow.context.record(
                None,
                event.target(credential.name()).rule("credential"),
                None,
            );
        }
        Ok(())
    }
}

fn foreign(flow: &Flow, field: &str) -> Rejection {
    let name = (flow.context.credentials_for(flow.target()).next())
        .map_or("", |credential| credential.name());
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
