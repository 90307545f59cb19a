//! Placeholders: what a model sees in place of a secret, and how they are found again.

/// The bytes in a placeholder's tag.
pub const TAG_LENGTH: usize = 8;
const OPENING: &str = "[REDACTED:";
const MAX_RULE: usize = 64;

/// Knows the secret behind each placeholder.
pub trait Originals: Send + Sync + 'static {
    /// The [`Site::original`](crate::Site::original) that `tag` was made for.
    /// A placeholder whose tag is unknown is left as it is.
    fn original(&self, tag: &[u8; TAG_LENGTH]) -> Option<Vec<u8>>;
}

/// Makes `[REDACTED:rule-id:0123456789abcdef]`, which needs no escaping in JSON.
/// `tag` should be a keyed hash of the secret, so that it is stable and tells nothing.
pub fn placeholder(rule: &str, tag: &[u8; TAG_LENGTH]) -> Vec<u8> {
    let rule: String = rule
        .bytes()
        .take(MAX_RULE)
        .map(|byte| {
            if is_rule_byte(byte) {
                byte as char
            } else {
                '-'
            }
        })
        .collect();
    format!("{OPENING}{rule}:{:016x}]", u64::from_be_bytes(*tag)).into_bytes()
}

fn is_rule_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')
}
