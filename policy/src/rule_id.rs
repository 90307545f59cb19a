//! The ids that a policy may give its rules.

use crate::parse::{Invalid, Node, Reader, SpannedText};

const MAX_ID_BYTES: usize = 128;

/// The ids under which egressd records decisions of its own. `policy learn`, the sessions API and
/// anyone who reads the log tell those decisions by their id.
const RESERVED_IDS: &[&str] = &[
    "approval",
    "ask",
    "audit",
    "credential",
    "default",
    "env-files",
    "hide",
    "read_only",
    "report",
    "trash",
    "unreadable",
];

/// The same for all ids that start with one of these and a colon, as generated ids do too.
const RESERVED_PREFIXES: &[&str] = &[
    "allow",
    "ask",
    "audit",
    "builtin",
    "client",
    "credential",
    "deny",
    "dlp",
    "env",
    "guard",
    "mcp",
    "provider",
    "proxy",
    "quiet",
    "quota",
    "watch",
];

/// An id or a client's name. It goes into headers and metrics, so its alphabet is small.
pub(crate) fn identifier(text: &str) -> Result<String, Invalid> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte);
    if (1..=MAX_ID_BYTES).contains(&text.len()) && text.bytes().all(is_plain) {
        return Ok(text.to_owned());
    }
    let kind = "an id: up to 128 letters, digits and - _ . : /";
    Err(Invalid::not(text, kind, "no-tenants"))
}

/// For a client that is made at run time. Its name is also part of a URL.
pub fn check_client_name(text: &str) -> Result<(), &'static str> {
    let is_name = identifier(text).is_ok() && text.starts_with(|c: char| c.is_ascii_alphanumeric());
    match text {
        "default" => Err("`default` stands for every caller that is no other client"),
        _ if is_name => Ok(()),
        _ => Err(
            "a name has up to 128 letters, digits and - _ . : /, and starts with a letter or digit",
        ),
    }
}

/// An id for a rule of the policy's own.
pub fn rule_id(text: &str) -> Result<String, Invalid> {
    let message = match text.split_once(':') {
        Some((prefix, _)) if RESERVED_PREFIXES.contains(&prefix) => {
            format!("ids that start with `{prefix}:` are reserved for egressd's own rules")
        }
        None if RESERVED_IDS.contains(&text) => {
            format!("the id `{text}` is reserved for one of egressd's own rules")
        }
        _ => return identifier(text),
    };
    let fix = format!("choose another, such as my-{}", text.replace(':', "-"));
    Err(Invalid::new(message, fix))
}

/// Reads a reference to a rule, which may be a built-in one.
pub(crate) fn read_reference(reader: &mut Reader, node: &Node) -> Option<SpannedText> {
    let id = reader.scalar(node, identifier)?;
    Some(reader.spanned(node, id))
}
