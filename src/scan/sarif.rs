//! A scan's findings as one SARIF 2.1.0 document, which code scanning services and editors read.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::report::Located;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

#[derive(Default)]
pub(super) struct Log {
    rules: Vec<String>,
    results: Vec<Value>,
    notifications: Vec<Value>,
}

impl Log {
    /// `character` is its column as SARIF counts them.
    pub(super) fn add(&mut self, path: &Path, found: &Located<'_>, character: usize) {
        let rule = found.finding.rule;
        let known = self.rules.iter().position(|known| known == rule);
        let index = known.unwrap_or(self.rules.len());
        self.rules.extend(known.is_none().then(|| rule.to_owned()));
        let mut region = json!({"startLine": found.line, "startColumn": character});
        let mut text = format!("A secret ({rule})");
        match found.inside {
            Some("") => text += " is packed into this file",
            Some(names) => text += &format!(" is in {names}"),
            None => {
                region["byteOffset"] = found.finding.offset.into();
                region["byteLength"] = found.finding.length.into();
                text += " is here";
            }
        }
        text.extend(
            found
                .commit
                .map(|commit| format!(", as of commit {commit}")),
        );
        let fingerprint = &found.finding.fingerprint;
        text += &format!(". Its fingerprint is {fingerprint}.");
        self.results.push(json!({
            "ruleId": rule,
            "ruleIndex": index,
            "level": "error",
            "message": message(&text),
            "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri(path)}, "region": region}}],
            "partialFingerprints": {"secret/v1": fingerprint},
        }));
    }

    /// `level` is `error` or `warning`.
    pub(super) fn notify(&mut self, level: &str, text: &str) {
        (self.notifications).push(json!({"level": level, "message": message(text)}));
    }

    pub(super) fn finish(self, is_successful: bool) -> Value {
        let rule = |id: &String| {
            let description = json!({"text": format!("A secret ({id})")});
            json!({"id": id, "shortDescription": description, "properties": {"tags": ["security"]}})
        };
        let rules: Vec<_> = self.rules.iter().map(rule).collect();
        json!({
            "$schema": SCHEMA,
            "version": "2.1.0",
            "runs": [{
                "tool": {"driver": {"name": "egressd", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
                "columnKind": "unicodeCodePoints",
                "invocations": [{
                    "executionSuccessful": is_successful,
                    "toolExecutionNotifications": self.notifications,
                }],
                "results": self.results,
            }],
        })
    }
}

/// Brackets would make a file's name a link, and braces a placeholder.
fn message(text: &str) -> Value {
    let text = text
        .replace('\\', "\\\\")
        .replace('[', "\\[")
        .replace(']', "\\]");
    json!({"text": text.replace('{', "{{").replace('}', "}}")})
}

fn uri(path: &Path) -> String {
    let path = path.strip_prefix(".").unwrap_or(path);
    let scheme = if path.is_absolute() { "file://" } else { "" };
    format!(
        "{scheme}{}",
        percent_encode(path.as_os_str().as_bytes(), ESCAPED_IN_PATH)
    )
}
