//! Streaming detection and redaction of secrets. No I/O and no clock.
//!
//! An [`Engine`] holds the rules. It scans a slice at once, or starts a [`Scanner`], which cuts a
//! stream into clean bytes and secrets. A [`Redactor`] is a scanner that masks every secret.
//!
//! ```
//! use egressd_dlp::{Engine, Mask};
//!
//! let mut rules = Engine::builder();
//! rules.rule("acme-token", &["acme_"], "acme_[a-z0-9]{8}")?;
//! let mut redactor = rules.build().redactor(Mask::Label);
//!
//! let mut out = Vec::new();
//! redactor.push(b"using acme_k3x", &mut out);
//! assert_eq!(out, b"using "); // the rest may still become a secret
//! redactor.push(b"9%71z7w today\n", &mut out);
//! redactor.finish(&mut out);
//! assert_eq!(out, b"using [REDACTED:acme-token] today\n");
//! # Ok::<(), egressd_dlp::RuleError>(())
//! ```
//!
//! Findings and output do not depend on how the input is cut, and memory does not grow with it.

mod alphabet;
mod binary;
mod decode;
mod detect;
mod engine;
mod finding;
mod fingerprint;
mod layer;
mod merge;
mod pattern;
mod prefilter;
mod redactor;
mod rules;
#[cfg(any(test, feature = "samples"))]
pub mod samples;
mod scanner;
#[cfg(test)]
mod tests;
mod text;

pub use detect::conditions::Conditions;
pub use detect::custom::RuleError;
pub use detect::known::UnusableValue;
pub use detect::pii::Pii;
pub use detect::setting::{is_firebase_setting, is_secret_setting};
pub use engine::{Builder, Engine, PendingValues};
pub use finding::{Confidence, Decoding, Finding};
pub use fingerprint::{BadFingerprint, Fingerprint};
pub use redactor::{Labeller, Mask, Redactor};
pub use rules::{Rule, Source};
pub use scanner::{Piece, Scanner};
