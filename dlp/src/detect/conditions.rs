//! What a custom rule may ask of a match, beyond its regex.

use regex_automata::meta::Regex;

use super::custom::{RuleError, compile_any};

/// Further tests that a match of a custom rule must pass to be a finding.
#[derive(Debug, Clone, Default)]
pub struct Conditions {
    entropy: Option<f64>,
    ignored_secrets: Vec<Regex>,
    ignored_matches: Vec<Regex>,
}

impl Conditions {
    /// The secret must have more than this Shannon entropy, in bits for each byte.
    pub fn entropy_above(&mut self, bits: f64) -> &mut Self {
        self.entropy = Some(bits);
        self
    }

    /// `regex` must not be found in the secret.
    pub fn ignore_secret(&mut self, regex: &str) -> Result<&mut Self, RuleError> {
        self.ignored_secrets.push(compile_any(regex)?.0);
        Ok(self)
    }

    /// `regex` must not be found in all that the rule's regex matched.
    pub fn ignore_match(&mut self, regex: &str) -> Result<&mut Self, RuleError> {
        self.ignored_matches.push(compile_any(regex)?.0);
        Ok(self)
    }

    pub(super) fn hold_for(&self, whole: &[u8], secret: &[u8]) -> bool {
        self.entropy.is_none_or(|bits| entropy(secret) > bits)
            && !self
                .ignored_secrets
                .iter()
                .any(|regex| regex.is_match(secret))
            && !self
                .ignored_matches
                .iter()
                .any(|regex| regex.is_match(whole))
    }
}

fn entropy(bytes: &[u8]) -> f64 {
    let mut counts = [0u32; 256];
    bytes
        .iter()
        .for_each(|&byte| counts[usize::from(byte)] += 1);
    let shares = counts
        .iter()
        .filter(|&&count| count > 0)
        .map(|&count| f64::from(count) / bytes.len() as f64);
    -shares.map(|share| share * share.log2()).sum::<f64>()
}
