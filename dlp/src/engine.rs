//! The compiled rules, and how they are put together.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::detect::custom::CustomRules;
use crate::detect::known::KnownValues;
use crate::rules::{self, examples};
use crate::scanner::Stream;
use crate::{
    Conditions, Finding, Fingerprint, Mask, Piece, Pii, Redactor, Rule, RuleError, Scanner,
    UnusableValue,
};

/// A set of rules. Cloning is cheap, and one engine serves any number of threads.
#[derive(Clone, Default)]
pub struct Engine(Arc<Built>);

#[derive(Default)]
struct Built {
    settings: Settings,
    /// The same with its pending values, once they have been waited for.
    complete: OnceLock<Settings>,
}

/// Known values that are still being gathered when an engine is built.
pub trait PendingValues: Send + Sync {
    /// Whether [`Self::wait`] would return at once.
    fn is_ready(&self) -> bool;

    /// Blocks until all are there, and returns each with its name. Several threads may call it.
    fn wait(&self) -> Vec<(String, Vec<u8>)>;
}

/// Adds to the built-in rules, which are always on.
#[derive(Clone, Default)]
pub struct Builder(Settings);

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) custom: CustomRules,
    pub(crate) known: KnownValues,
    pending: Vec<Arc<dyn PendingValues>>,
    pub(crate) pii: Vec<Pii>,
    exempt: Vec<Fingerprint>,
    /// A rule, and the one value of it that passes unless all do.
    exempt_rules: Vec<(String, Option<Fingerprint>)>,
}

impl Settings {
    pub(crate) fn exempts_value(&self, finding: &Finding) -> bool {
        self.exempt.binary_search(&finding.fingerprint).is_ok()
            || examples::is_documented(finding.fingerprint)
    }

    pub(crate) fn exempts_rule(&self, finding: &Finding) -> bool {
        self.exempt_rules.iter().any(|(id, value)| {
            id == finding.rule().id() && value.is_none_or(|value| value == finding.fingerprint)
        })
    }
}

impl Builder {
    /// Adds a rule. `regex` runs near each of `keywords`, whose case is ignored, or everywhere if
    /// there are none. The secret is the group named `secret`, or else the whole match.
    ///
    /// The syntax is the `regex` crate's, on bytes: classes are ASCII unless `(?u)` is given, and
    /// `^` and `$` match at each line.
    pub fn rule(
        &mut self,
        id: &str,
        keywords: &[impl AsRef<str>],
        regex: &str,
    ) -> Result<&mut Self, RuleError> {
        self.rule_with(id, keywords, regex, Conditions::default())
    }

    /// Adds a rule whose matches must also meet `conditions`.
    pub fn rule_with(
        &mut self,
        id: &str,
        keywords: &[impl AsRef<str>],
        regex: &str,
        conditions: Conditions,
    ) -> Result<&mut Self, RuleError> {
        self.0.custom.add(id, keywords, regex, conditions)?;
        Ok(self)
    }

    /// Turns on one kind of personal data.
    pub fn pii(&mut self, kind: Pii) -> &mut Self {
        self.0.pii.push(kind);
        self
    }

    /// Lets the value with this fingerprint pass.
    pub fn exempt(&mut self, fingerprint: Fingerprint) -> &mut Self {
        self.0.exempt.push(fingerprint);
        self
    }

    /// Lets the findings of this rule pass.
    pub fn exempt_rule(&mut self, id: &str) -> &mut Self {
        self.0.exempt_rules.push((id.to_owned(), None));
        self
    }

    /// Lets the value with this fingerprint pass, but only as a finding of this rule.
    pub fn exempt_under(&mut self, id: &str, fingerprint: Fingerprint) -> &mut Self {
        self.0.exempt_rules.push((id.to_owned(), Some(fingerprint)));
        self
    }

    /// Adds a secret to match exactly, whatever its format, under the rule `known-value`.
    /// A value that would mask ordinary text is refused.
    pub fn known_value(&mut self, name: &str, value: &[u8]) -> Result<&mut Self, UnusableValue> {
        self.0.known.add(name, value)?;
        Ok(self)
    }

    /// Adds known values that are not there yet. The engine's first scan waits for them, so none
    /// is missed. Those that [`Self::known_value`] would refuse are left out.
    pub fn pending_values(&mut self, values: Arc<dyn PendingValues>) -> &mut Self {
        self.0.pending.push(values);
        self
    }

    /// Makes the engine. This is quick: searchers are built when first needed.
    pub fn build(&self) -> Engine {
        let mut settings = self.0.clone();
        settings.exempt.sort_unstable();
        Engine(Arc::new(Built {
            settings,
            complete: OnceLock::new(),
        }))
    }
}

impl Engine {
    /// Starts from the built-in rules.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Starts from this engine's settings.
    pub fn to_builder(&self) -> Builder {
        Builder(self.0.settings.clone())
    }

    /// An engine that never waits: this one, less the [pending values](Builder::pending_values)
    /// that are not ready.
    pub fn without_waiting(&self) -> Self {
        if (self.0.settings.pending.iter()).all(|values| values.is_ready()) {
            return self.clone();
        }
        let mut builder = self.to_builder();
        builder.0.pending.retain(|values| values.is_ready());
        builder.build()
    }

    /// Looks up a built-in or custom rule.
    pub fn rule(&self, id: &str) -> Option<&Rule> {
        (self.0.settings.custom)
            .rules()
            .find(|rule| rule.id() == id)
            .or_else(|| rules::Rule::builtin().find(|rule| rule.id() == id))
    }

    /// Finds the secrets in a whole input. Buffers are kept per thread, so a clean input
    /// allocates nothing.
    pub fn scan(&self, input: &[u8]) -> Vec<Finding> {
        thread_local!(static SCRATCH: RefCell<Stream> = RefCell::default());
        let (settings, mut findings) = (self.settings(), Vec::new());
        SCRATCH.with_borrow_mut(|stream| {
            stream.feed(settings, input, true, &mut |piece| {
                if let Piece::Secret(finding, _) = piece {
                    findings.push(finding.clone());
                }
            });
        });
        findings
    }

    /// `text` with a label in place of each secret.
    pub fn redact<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if text.is_empty() || self.scan(text.as_bytes()).is_empty() {
            return Cow::Borrowed(text);
        }
        let (mut redactor, mut masked) = (self.redactor(Mask::Label), Vec::new());
        redactor.push(text.as_bytes(), &mut masked);
        redactor.finish(&mut masked);
        Cow::Owned(String::from_utf8_lossy(&masked).into_owned())
    }

    /// Starts on a stream. This allocates nothing.
    pub fn scanner(&self) -> Scanner {
        Scanner::new(self.clone())
    }

    /// Starts on a stream whose secrets are all to be masked.
    pub fn redactor(&self, mask: Mask) -> Redactor {
        Redactor::new(self, mask)
    }

    pub(crate) fn settings(&self) -> &Settings {
        let Built { settings, complete } = &*self.0;
        if settings.pending.is_empty() {
            return settings;
        }
        complete.get().unwrap_or_else(|| {
            // Outside the cell's lock, so that each thread waits in the way that the source chooses.
            let values: Vec<_> = settings.pending.iter().flat_map(|it| it.wait()).collect();
            complete.get_or_init(|| {
                let mut settings = settings.clone();
                settings.known.extend(&values);
                settings
            })
        })
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
