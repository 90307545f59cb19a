//! A credential's placeholders, and how they and its real values are recognised.

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use egressd_dlp::{Builder, Engine, Finding, Rule};
use egressd_policy::{Credential, Target};

use crate::credentials::live::{LiveValue, Secret, TAG_LENGTH};
use crate::setup_error::SetupError;

/// The prefixes of the names under which the DLP engine knows a credential's two values. They cannot clash
/// with a variable, whose name never holds a space.
const VALUE_NAME: &str = "credential ";
const PLACEHOLDER_NAME: &str = "placeholder for ";

/// A credential of the policy, with its real value. `Debug` shows neither value.
pub struct HeldCredential {
    pub(crate) rule: Credential,
    pub(crate) live: Arc<LiveValue>,
    placeholder: String,
    /// The value's version when this was made. Every engine that it has taught knows that one.
    first_version: u64,
}

/// What a client's placeholder stands for.
#[derive(Clone)]
pub(crate) struct Real {
    pub(crate) held: Arc<HeldCredential>,
    /// A secret that a host has issued. Otherwise it is the credential's own value.
    pub(crate) issued: Option<Arc<Secret>>,
}

/// A finding that is one of a credential's two values, with the credential's name.
pub(crate) enum CredentialMatch<'f> {
    Value(&'f str),
    Placeholder(&'f str),
}

impl<'f> CredentialMatch<'f> {
    pub(crate) fn of(finding: &'f Finding) -> Option<Self> {
        let name = finding.known_name()?;
        name.strip_prefix(VALUE_NAME)
            .map(Self::Value)
            .or(name.strip_prefix(PLACEHOLDER_NAME).map(Self::Placeholder))
    }
}

impl HeldCredential {
    /// Fails if the placeholder is too short or plain to be recognised wherever it turns up.
    pub fn new(
        rule: Credential,
        live: Arc<LiveValue>,
        placeholder: String,
    ) -> Result<Self, SetupError> {
        let unusable = |why: &dyn fmt::Display| {
            let name = rule.name();
            SetupError(format!(
                "the placeholder of the credential {name} cannot be used: {why}"
            ))
        };
        Engine::builder()
            .known_value(rule.name(), placeholder.as_bytes())
            .map_err(|why| unusable(&why))?;
        if live.current().is_some_and(|it| it.text() == placeholder) {
            return Err(unusable(&"it is the value itself"));
        }
        Ok(Self {
            rule,
            first_version: live.version(),
            live,
            placeholder,
        })
    }

    /// The variable in which a child gets the placeholder, or a login's name.
    pub fn name(&self) -> &str {
        self.rule.name()
    }

    pub fn rule(&self) -> &Credential {
        &self.rule
    }

    pub fn live(&self) -> &Arc<LiveValue> {
        &self.live
    }

    pub fn belongs_at(&self, target: &Target) -> bool {
        self.rule.hosts.contains(target)
    }

    pub fn placeholder(&self) -> &str {
        &self.placeholder
    }

    pub(crate) fn has_changed(&self) -> bool {
        self.live.version() != self.first_version
    }

    pub(crate) fn teach(&self, engine: &mut Builder) {
        let values = self.live.scrubbed();
        let values = values.iter().map(|value| (VALUE_NAME, value));
        for (kind, text) in values.chain([(PLACEHOLDER_NAME, &self.placeholder)]) {
            // The credential's own two values are known to be usable.
            let _ = engine.known_value(&[kind, self.name()].concat(), text.as_bytes());
        }
    }

    /// Keeps a token that belongs to this credential, and gives a placeholder for it. That holds the
    /// credential's own placeholder, so it is refused in the same places.
    pub fn hold_token(&self, token: &str) -> String {
        // Programs read a JWT's claims, and it is worth nothing without its signature.
        let is_jwt = token.starts_with("eyJ") && token.matches('.').count() == 2;
        let shown = match token.rfind('.').filter(|_| is_jwt) {
            Some(dot) => &token[..=dot],
            None => Rule::vendor_prefix(token.as_bytes()).unwrap_or_default(),
        };
        format!("{shown}{}", self.hold(Secret::Token(token.into())))
    }

    pub(crate) fn hold(&self, secret: Secret) -> String {
        format!("{}{}", self.placeholder, self.live.hold(secret))
    }

    /// The token behind a placeholder from [`Self::hold_token`].
    pub fn held_token(&self, placeholder: &str) -> Option<String> {
        match &*self.issued(placeholder)? {
            Secret::Token(token) => Some(token.clone()),
            Secret::Aws(_) => None,
        }
    }

    fn issued(&self, placeholder: &str) -> Option<Arc<Secret>> {
        let (start, tag) =
            placeholder.split_at_checked(placeholder.len().checked_sub(TAG_LENGTH)?)?;
        start
            .ends_with(&self.placeholder)
            .then(|| self.live.issued(tag))?
    }

    /// Whether `text` stands for the credential's own value.
    fn is(&self, text: &str) -> bool {
        // The comparison with the real value takes constant time, so it does not reveal how much of a guess
        // was right.
        let is_value =
            |value: Arc<Secret>| verify_slices_are_equal(text.as_bytes(), value.text().as_bytes());
        text == self.placeholder || self.live.current().map(is_value) == Some(Ok(()))
    }

    /// What `text` stands for, as a token.
    pub(crate) fn token_for(self: &Arc<Self>, text: &str) -> Option<Real> {
        let has_token = self.rule.aws.is_none() && self.rule.login.is_none();
        let issued = match has_token && self.is(text) {
            true => None,
            false => Some(
                self.issued(text)
                    .filter(|it| matches!(**it, Secret::Token(_)))?,
            ),
        };
        let held = self.clone();
        Some(Real { held, issued })
    }

    /// What `text` stands for, as an AWS key id.
    pub(crate) fn keys_for(self: &Arc<Self>, text: &str) -> Option<Real> {
        let issued = match self.rule.aws.is_some() && text == self.placeholder {
            true => None,
            false => Some(
                self.issued(text)
                    .filter(|it| matches!(**it, Secret::Aws(_)))?,
            ),
        };
        let held = self.clone();
        Some(Real { held, issued })
    }
}

impl fmt::Debug for HeldCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HeldCredential").field(&self.name()).finish()
    }
}
