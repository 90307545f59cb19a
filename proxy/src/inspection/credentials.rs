//! Credentials that a client can use but never holds: it sends a placeholder, and the real value
//! takes its place in an authentication field, over verified TLS, to the credential's own hosts.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use egressd_audit::{Event, Kind, Verdict};
use egressd_dlp::{Builder, Engine, Finding};
use egressd_policy::Credential;
use http::header::COOKIE;
use http::{HeaderName, HeaderValue, request};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Inspector;
use crate::flow::Flow;
use crate::rejection::Rejection;
use crate::setup::SetupError;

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
pub(super) const PARAMETERS: &[&str] = &[
    "access_token",
    "private_token",
    "job_token",
    "api_key",
    "api-key",
    "apikey",
];
/// The prefixes of the names under which the DLP engine knows a credential's two values. They cannot clash
/// with a variable, whose name never holds a space.
const VALUE_NAME: &str = "credential ";
const PLACEHOLDER_NAME: &str = "placeholder for ";

/// A credential of the policy, with its real value. `Debug` shows neither value.
pub struct HeldCredential {
    pub(crate) rule: Credential,
    value: String,
    placeholder: String,
    is_withdrawn: AtomicBool,
}

/// A finding that is one of a credential's two values, with the credential's name.
pub(super) enum CredentialMatch<'f> {
    Value(&'f str),
    Placeholder(&'f str),
}

impl<'f> CredentialMatch<'f> {
    pub(super) fn of(finding: &'f Finding) -> Option<Self> {
        let name = finding.known_name()?;
        name.strip_prefix(VALUE_NAME)
            .map(Self::Value)
            .or(name.strip_prefix(PLACEHOLDER_NAME).map(Self::Placeholder))
    }
}

impl HeldCredential {
    /// Fails if either value is too short or plain to be recognised wherever it turns up.
    pub fn new(rule: Credential, value: String, placeholder: String) -> Result<Self, SetupError> {
        let unusable = |part: &str, why: &dyn fmt::Display| {
            SetupError(format!(
                "the {part} of the credential {} cannot be used: {why}",
                rule.env
            ))
        };
        if !value
            .bytes()
            .all(|byte| byte.is_ascii_graphic() || byte == b' ')
        {
            return Err(unusable("value", &"it is not one line of ASCII"));
        }
        for (part, text) in [("value", &value), ("placeholder", &placeholder)] {
            Engine::builder()
                .known_value(&rule.env, text.as_bytes())
                .map_err(|why| unusable(part, &why))?;
        }
        if value == placeholder {
            return Err(unusable("placeholder", &"it is the value itself"));
        }
        Ok(Self {
            rule,
            value,
            placeholder,
            is_withdrawn: AtomicBool::new(false),
        })
    }

    /// A withdrawn credential is never sent. Its value is still hidden from clients, and its hosts still
    /// refuse other credentials.
    pub fn set_withdrawn(&self, is_withdrawn: bool) {
        self.is_withdrawn.store(is_withdrawn, Relaxed);
    }

    /// The variable in which a child gets the placeholder.
    pub fn name(&self) -> &str {
        &self.rule.env
    }

    pub fn placeholder(&self) -> &str {
        &self.placeholder
    }

    pub(crate) fn teach(&self, engine: &mut Builder) {
        for (name, text) in [
            (VALUE_NAME, &self.value),
            (PLACEHOLDER_NAME, &self.placeholder),
        ] {
            // `new` has made sure that the engine takes both.
            let _ = engine.known_value(&[name, self.name()].concat(), text.as_bytes());
        }
    }

    fn is(&self, text: &str) -> bool {
        // The comparison with the real value takes constant time, so it does not reveal how much of a guess
        // was right.
        text == self.placeholder
            || aws_lc_rs::constant_time::verify_slices_are_equal(
                text.as_bytes(),
                self.value.as_bytes(),
            )
            .is_ok()
    }

    /// A header's value with the real credential in it, if it is this credential and no more:
    /// bare, after a scheme such as Bearer, or as one half of Basic.
    fn in_header(&self, value: &str, engine: &Engine) -> Option<String> {
        if self.is(value) {
            return Some(self.value.clone());
        }
        let (scheme, token) = value
            .split_once(' ')
            .filter(|(scheme, _)| scheme.len() <= 16)?;
        if self.is(token.trim()) {
            return Some(format!("{scheme} {}", self.value));
        }
        let login = String::from_utf8(BASE64_STANDARD.decode(token.trim()).ok()?).ok()?;
        let (login, other_half) = match login
            .split_once(':')
            .filter(|_| scheme.eq_ignore_ascii_case("basic"))?
        {
            (user, password) if self.is(password) => (format!("{user}:{}", self.value), user),
            (user, password) if self.is(user) => (format!("{}:{password}", self.value), password),
            _ => return None,
        };
        engine
            .scan(other_half.as_bytes())
            .is_empty()
            .then(|| format!("{scheme} {}", BASE64_STANDARD.encode(login)))
    }
}

impl fmt::Debug for HeldCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HeldCredential").field(&self.name()).finish()
    }
}

/// The fields that were taken out of a request before it is scanned, with their real values.
#[derive(Default)]
pub(super) struct Swaps {
    headers: Vec<(HeaderName, String)>,
    path: Option<String>,
    used: Vec<Arc<HeldCredential>>,
}

impl Swaps {
    /// Also refuses a credential of the client's own, with which it could send data to a stranger's account.
    pub(super) fn take_from(
        head: &mut request::Parts,
        inspector: &Inspector,
    ) -> Result<Self, Rejection> {
        let mut swaps = Self::default();
        if inspector.credentials.is_empty() {
            return Ok(swaps);
        }
        let is_exclusive = inspector.is_exclusive();
        if is_exclusive {
            // A session cookie is a login too. Clients send harmless cookies unasked, so these are dropped
            // silently.
            head.headers.remove(COOKIE);
        }
        swaps.take_headers(head, inspector, is_exclusive)?;
        swaps.take_parameters(head, inspector, is_exclusive)?;
        if let Some(credential) = swaps.used.first().filter(|_| !inspector.is_tls) {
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
        inspector: &Inspector,
        is_exclusive: bool,
    ) -> Result<(), Rejection> {
        for (name, value) in &mut head.headers {
            let carries = |credential: &&&Arc<HeldCredential>| {
                HEADERS.contains(&name.as_str())
                    || credential.rule.header.as_deref() == Some(name.as_str())
            };
            let mut candidates = inspector.credentials.iter().filter(carries).peekable();
            if candidates.peek().is_none() || value.is_empty() {
                continue;
            }
            let text = value.to_str().unwrap_or_default();
            match candidates.find_map(|held| {
                Some((held, held.in_header(text, &inspector.flow.context.engine)?))
            }) {
                Some((held, real)) => {
                    *value = HeaderValue::from_static("");
                    self.headers.push((name.clone(), real));
                    self.used.push(Arc::clone(held));
                }
                None if is_exclusive => {
                    return Err(foreign(inspector.flow, &format!("header {name}")));
                }
                None => {}
            }
        }
        Ok(())
    }

    fn take_parameters(
        &mut self,
        head: &mut request::Parts,
        inspector: &Inspector,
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
            let mut candidates = inspector
                .credentials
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
                return Err(foreign(inspector.flow, &format!("query parameter {name}")));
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

    /// Call this only once the request is authorised and its head is clean.
    pub(super) fn put_into(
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

pub(super) fn foreign(flow: &Flow, field: &str) -> Rejection {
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
