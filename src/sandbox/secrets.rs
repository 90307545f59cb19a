//! The one place where known values are gathered: secrets that DLP matches exactly, whatever their
//! format, because this run has seen them.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use egressd_dlp::{Builder, Engine, Pii};
use egressd_policy::Policy;
use egressd_proxy::HeldCredential;
use egressd_sandbox_launch::environment::{Environment, Reason, is_secret_name};

use super::dotenv;
use crate::credentials::{Fetcher, Placeholders};

/// A policy's DLP rules and credentials, which any number of its sandboxes can share.
pub(crate) struct Secrets {
    pub(crate) rules: Engine,
    /// Each with its real value.
    pub(crate) credentials: Vec<(Arc<HeldCredential>, String)>,
}

impl Secrets {
    pub(crate) fn fetch(policy: &Policy) -> Result<Self> {
        Ok(Self {
            rules: crate::engine::from_policy(policy)?,
            credentials: Fetcher::new(Placeholders::LikeTheValue).fetch(policy.credentials())?,
        })
    }
}

pub(crate) fn add_known_values(
    rules: &Engine,
    environment: &Environment,
    workspace: &Path,
) -> Engine {
    let mut builder = rules.to_builder();
    for variable in environment
        .withheld()
        .iter()
        .filter(|variable| variable.reason == Reason::Secret)
    {
        add(
            &mut builder,
            rules,
            &variable.name,
            variable.value.as_encoded_bytes(),
        );
    }
    for (name, value) in dotenv::variables_in(workspace) {
        add(&mut builder, rules, &name, value.as_bytes());
    }
    builder.build()
}

/// Adds the whole value if its name says that it is a secret, and otherwise the secrets in it, such
/// as the password in a URL.
fn add(builder: &mut Builder, rules: &Engine, name: &str, value: &[u8]) {
    // Many such variables name the file that holds the secret.
    let is_path = || {
        std::str::from_utf8(value).is_ok_and(|text| text.contains('/') && Path::new(text).exists())
    };
    // As in AUTH_URL. A password in such an address is still found.
    let ends = ["_URL", "_URI", "_DOMAIN", "_HOST", "_ENDPOINT", "_ISSUER"];
    let is_address = ends
        .iter()
        .any(|end| name.to_ascii_uppercase().ends_with(end));
    let secrets = match is_secret_name(name) && !is_address {
        true if is_path() => Vec::new(),
        true => vec![value.trim_ascii()],
        false => found_in(rules, value),
    };
    for secret in secrets {
        // A value that is refused is too short or too plain to be told from ordinary text.
        let _ = builder.known_value(name, secret);
    }
}

/// The parts of `value` that are secrets. Personal data, such as an author's address, is none.
pub(crate) fn found_in<'v>(engine: &Engine, value: &'v [u8]) -> Vec<&'v [u8]> {
    let findings = engine.scan(value);
    let secrets = findings.iter().filter(|finding| {
        Pii::ALL
            .iter()
            .all(|kind| kind.rule().id() != finding.rule().id())
    });
    secrets
        .filter_map(|finding| {
            value.get(finding.range().start as usize..finding.range().end as usize)
        })
        .collect()
}

/// The engine for the command's output: real credentials are masked there, and placeholders are not.
pub(crate) fn for_output(engine: &Engine, credentials: &[(Arc<HeldCredential>, String)]) -> Engine {
    if credentials.is_empty() {
        return engine.clone();
    }
    let mut builder = engine.to_builder();
    for (held, value) in credentials {
        // `HeldCredential` has made sure that the engine takes the value.
        let _ = builder.known_value(held.name(), value.as_bytes());
        for finding in engine.scan(format!("{}={}", held.name(), held.placeholder()).as_bytes()) {
            builder.exempt(finding.fingerprint());
        }
    }
    builder.build()
}
