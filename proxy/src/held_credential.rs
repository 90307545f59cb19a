//! A credential's real value and its placeholder, and how each is recognised.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use egressd_dlp::{Builder, Engine, Finding};
use egressd_policy::{Credential, Target};

use crate::setup_error::SetupError;

/// The prefixes of the names under which the DLP engine knows a credential's two values. They cannot clash
/// with a variable, whose name never holds a space.
const VALUE_NAME: &str = "credential ";
const PLACEHOLDER_NAME: &str = "placeholder for ";

/// A credential of the policy, with its real value. `Debug` shows neither value.
pub struct HeldCredential {
    pub(crate) rule: Credential,
    pub(crate) value: String,
    placeholder: String,
    pub(crate) is_withdrawn: AtomicBool,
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

    pub fn belongs_at(&self, target: &Target) -> bool {
        self.rule.hosts.contains(target)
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

    pub(crate) fn is(&self, text: &str) -> bool {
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
    pub(crate) fn in_header(&self, value: &str, engine: &Engine) -> Option<String> {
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
