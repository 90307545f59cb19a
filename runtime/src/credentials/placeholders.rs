//! Makes the placeholder of a credential for which the policy gives none.

use egressd_policy::Credential;
use sha2::{Digest, Sha256};

const MIN_RANDOM_CHARACTERS: usize = 24;

#[derive(Clone, Copy)]
pub(crate) enum Placeholders {
    /// With the vendor's prefix and the value's length, for tools that check the shape. It is the
    /// same in every run, since agents store it, and owes nothing else to the value.
    LikeTheValue,
    /// From the name alone, so that every replica takes the same one.
    ByName,
}

impl Placeholders {
    pub(super) fn make(self, credential: &Credential, value: &str) -> String {
        const LETTERS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
        let (name, file, command) = (credential.name(), &credential.file, &credential.command);
        // An AWS key id is no secret, and a login has no value of its own.
        let has_token = credential.aws.is_none() && credential.login.is_none();
        let style = if has_token { self } else { Self::ByName };
        let file = file.as_ref().map(|file| file.to_string_lossy());
        let (seed, prefix): ([u8; 32], _) = match style {
            Self::LikeTheValue => (
                Sha256::digest(serde_json::json!([name, file, command]).to_string()).into(),
                egressd_dlp::Rule::vendor_prefix(value.as_bytes()).unwrap_or_default(),
            ),
            Self::ByName => (Sha256::digest(name).into(), "egressd-"),
        };
        let (length, alphabet) = match (style, value.get(prefix.len()..).unwrap_or_default()) {
            (Self::ByName, _) => (MIN_RANDOM_CHARACTERS, &LETTERS[..16]),
            (_, body) if body.bytes().all(|byte| LETTERS[..16].contains(&byte)) => {
                (body.len(), &LETTERS[..16])
            }
            (_, body) => (body.len(), LETTERS),
        };
        let bytes =
            std::iter::successors(Some(seed), |block| Some(Sha256::digest(block).into())).flatten();
        let body = bytes.map(|byte| char::from(alphabet[usize::from(byte) % alphabet.len()]));
        let body = body.take(length.max(MIN_RANDOM_CHARACTERS));
        prefix.chars().chain(body).collect()
    }
}
