//! Names for secrets that are safe to log and the same on every machine.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};

/// How much of a guessable value's hash goes into its fingerprint.
const GUESSABLE_BITS: u32 = 12;

/// Identifies a secret, however it was encoded, without revealing it. Written as 32 hex digits.
///
/// Anyone could hash every card number or short password, so the fingerprint of such a value
/// depends on just 12 bits of its hash: one in 4,096 values of its rule shares it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fingerprint(pub(crate) u128);

/// The text was not a [`Fingerprint`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a fingerprint is 32 hex digits, as `egressd scan` prints it")]
#[non_exhaustive]
pub struct BadFingerprint;

impl Fingerprint {
    pub(crate) fn of(secret: &[u8]) -> Self {
        Self::hash(&[b"egressd-fingerprint-v1\0", secret])
    }

    pub(crate) fn of_guessable(rule: &str, secret: &[u8]) -> Self {
        let bucket = (Self::of(secret).0 >> (128 - GUESSABLE_BITS)) as u16;
        Self::hash(&[
            b"egressd-guessable-v1\0",
            &bucket.to_be_bytes(),
            rule.as_bytes(),
        ])
    }

    fn hash(parts: &[&[u8]]) -> Self {
        let digest = parts
            .iter()
            .fold(Sha256::new(), Sha256::chain_update)
            .finalize();
        Self(u128::from_be_bytes(std::array::from_fn(|i| digest[i])))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Fingerprint {
    type Err = BadFingerprint;

    fn from_str(text: &str) -> Result<Self, BadFingerprint> {
        if text.len() != 32 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(BadFingerprint);
        }
        u128::from_str_radix(text, 16)
            .map(Self)
            .map_err(|_| BadFingerprint)
    }
}
