//! Tokens in a request's head: takes their placeholders out before it is scanned, and puts the real
//! values in when it is about to be sent.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderName, HeaderValue, request};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Credentials, HeldCredential, PARAMETERS, foreign};
use crate::held_credential::Real;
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

#[derive(Default)]
pub(super) struct Swaps {
    headers: Vec<(HeaderName, Around, Real)>,
    /// The whole query, if a token belongs at the end of any of its pairs.
    query: Vec<(String, Option<Real>)>,
}

/// What stands around the token in a header.
enum Around {
    /// Nothing, or a scheme such as Bearer and a space.
    Prefix(String),
    /// That, and the rest of a Basic login: what comes before the token, and after it.
    Basic(String, String, String),
}

impl Around {
    fn fill(&self, token: &str) -> String {
        match self {
            Self::Prefix(prefix) => [prefix, token].concat(),
            Self::Basic(prefix, before, after) => {
                prefix.clone() + &BASE64_STANDARD.encode([before, token, after].concat())
            }
        }
    }
}

impl Swaps {
    /// Also refuses a credential of the client's own, with which it could send data to a stranger's account.
    pub(super) fn take_from(
        head: &mut request::Parts,
        credentials: &Credentials,
    ) -> Result<Self, Rejection> {
        if credentials.is_exclusive() {
            // A session cookie is a login too. Clients send harmless cookies unasked, so these are dropped
            // silently.
            head.headers.remove(COOKIE);
        }
        let mut swaps = Self::default();
        swaps.take_headers(head, credentials)?;
        swaps.take_parameters(head, credentials)?;
        Ok(swaps)
    }

    pub(super) fn used(&self) -> impl Iterator<Item = &Real> {
        let in_headers = self.headers.iter().map(|(.., real)| real);
        in_headers.chain(self.query.iter().flat_map(|(_, real)| real))
    }

    fn take_headers(
        &mut self,
        head: &mut request::Parts,
        credentials: &Credentials,
    ) -> Result<(), Rejection> {
        // GitLab hands out a login for each LFS transfer, which cannot be told from a stranger's.
        // The held one opens the same objects.
        let is_lfs_transfer = head.uri.path().contains(".git/gitlab-lfs/objects/");
        let for_git = (credentials.held.iter()).find(|held| held.rule.git.is_some());
        for (name, value) in &mut head.headers {
            let carries = |held: &HeldCredential| {
                HEADERS.contains(&name.as_str())
                    || held.rule.header.as_deref() == Some(name.as_str())
            };
            if !credentials.held.iter().any(|held| carries(held)) || value.is_empty() {
                continue;
            }
            let in_its_place = || {
                let held = for_git.filter(|_| is_lfs_transfer && name == AUTHORIZATION)?;
                let around = Around::Basic("Basic ".into(), "oauth2:".into(), String::new());
                Some((around, held.token_for(held.placeholder())?))
            };
            let text = value.to_str().unwrap_or_default();
            match credentials.in_header(text, &carries).or_else(in_its_place) {
                Some((around, real)) => {
                    *value = HeaderValue::from_static("");
                    self.headers.push((name.clone(), around, real));
                }
                None if credentials.is_exclusive() => {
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
    ) -> Result<(), Rejection> {
        let Some(query) = head.uri.query() else {
            return Ok(());
        };
        let mut pairs = Vec::new();
        for pair in query.split('&') {
            let (spelling, value) = pair.split_once('=').unwrap_or((pair, ""));
            let [name, value] =
                [spelling, value].map(|text| percent_decode_str(text).decode_utf8_lossy());
            // Some servers ignore spaces before a name.
            let name = name.trim_start_matches([' ', '+']);
            let carries = |held: &HeldCredential| held.rule.query.as_deref() == Some(name);
            let signs_in =
                credentials.held.iter().any(|held| carries(held)) || PARAMETERS.contains(&name);
            if let Some(real) = credentials.token_for(&value, &carries) {
                pairs.push((format!("{spelling}="), Some(real)));
            } else if signs_in && credentials.is_exclusive() && !value.is_empty() {
                let field = format!("query parameter {name}");
                return Err(foreign(credentials.flow, &field));
            } else {
                pairs.push((pair.to_owned(), None));
            }
        }
        if pairs.iter().any(|(_, real)| real.is_some()) {
            set_query(head, pairs.iter().map(|(pair, _)| pair.clone()).collect())?;
            self.query = pairs;
        }
        Ok(())
    }

    pub(super) async fn put_into(&self, head: &mut request::Parts) -> Result<(), Rejection> {
        for (name, around, real) in &self.headers {
            let text = around.fill(real.secret().await?.text());
            let mut value = HeaderValue::try_from(text).map_err(Rejection::bad_request)?;
            value.set_sensitive(true);
            head.headers.insert(name, value);
        }
        let mut pairs = Vec::new();
        for (pair, real) in &self.query {
            pairs.push(match real {
                Some(real) => {
                    let secret = real.secret().await?;
                    let encoded = utf8_percent_encode(secret.text(), NON_ALPHANUMERIC);
                    format!("{pair}{encoded}")
                }
                None => pair.clone(),
            });
        }
        match pairs.is_empty() {
            true => Ok(()),
            false => set_query(head, pairs),
        }
    }
}

pub(super) fn set_query(head: &mut request::Parts, pairs: Vec<String>) -> Result<(), Rejection> {
    let mark = if pairs.is_empty() { "" } else { "?" };
    let target = format!("{}{mark}{}", head.uri.path(), pairs.join("&"));
    head.uri = target.parse().map_err(Rejection::bad_request)?;
    Ok(())
}

impl Credentials<'_> {
    /// What `text` stands for, among the credentials that a field `carries`.
    fn token_for(&self, text: &str, carries: &impl Fn(&HeldCredential) -> bool) -> Option<Real> {
        let find = |text: &str| {
            let mut candidates = self.held.iter().filter(|held| carries(held));
            candidates.find_map(|held| held.token_for(text))
        };
        let real = find(text)?;
        // An agent can write a stranger's token into its login file, or have one issued. So where other
        // credentials are refused, that token is judged as if the agent had sent it.
        match real.issued.clone().filter(|_| real.held.rule.aws.is_none()) {
            Some(token) => find(token.text())
                .filter(|inner| inner.issued.is_none())
                .or((!self.is_exclusive()).then_some(real)),
            None => Some(real),
        }
    }

    /// Finds a token that is the whole of a header's value: bare, after a scheme, or as one half of Basic.
    fn in_header(
        &self,
        value: &str,
        carries: &impl Fn(&HeldCredential) -> bool,
    ) -> Option<(Around, Real)> {
        let scheme = (value.split_once(' ')).filter(|(scheme, _)| scheme.len() <= 16);
        if let Some((scheme, token)) = scheme
            && let Some(real) = self.token_for(token.trim(), carries)
        {
            return Some((Around::Prefix(format!("{scheme} ")), real));
        }
        let Some((scheme, token)) = scheme.filter(|(it, _)| it.eq_ignore_ascii_case("basic"))
        else {
            return Some((
                Around::Prefix(String::new()),
                self.token_for(value, carries)?,
            ));
        };
        let login = String::from_utf8(BASE64_STANDARD.decode(token.trim()).ok()?).ok()?;
        let (user, password) = login.split_once(':')?;
        let (real, other_half, before, after) = match self.token_for(password, carries) {
            Some(real) => (real, user, format!("{user}:"), String::new()),
            None => {
                let real = self.token_for(user, carries)?;
                (real, password, String::new(), format!(":{password}"))
            }
        };
        let findings = self.flow.context.engine.scan(other_half.as_bytes());
        let around = Around::Basic(format!("{scheme} "), before, after);
        findings.is_empty().then_some((around, real))
    }
}
