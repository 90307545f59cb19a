//! The one place where known values are gathered: secrets that DLP matches exactly, whatever their
//! format, because this run has seen them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use egressd_dlp::{Builder, Engine, Pii, is_firebase_setting, is_secret_setting};
use egressd_policy::Policy;
use egressd_proxy::HeldCredential;
use egressd_sandbox_launch::Variables;
use egressd_sandbox_launch::environment::{Environment, Reason, is_secret_name};
use egressd_sandbox_launch::files::Layout;

use super::dotenv;
use super::dotenv_search::Search;
use crate::credentials::Fetcher;

/// How far down env files are looked for in a home folder that only happens to be the workspace.
const HOME_SEARCH_DEPTH: usize = 2;

/// A policy's DLP rules and credentials, which any number of its sandboxes can share.
#[derive(Clone)]
pub struct Secrets {
    pub rules: Engine,
    /// Each with its real value.
    pub credentials: Vec<(Arc<HeldCredential>, String)>,
}

impl Secrets {
    pub fn fetch(policy: &Policy, environment: &Variables, workspace: &Path) -> Result<Self> {
        Ok(Self {
            rules: crate::engine::from_policy(policy)?,
            credentials: Fetcher::for_sandbox(environment, workspace).fetch(policy)?,
        })
    }
}

pub fn search_env_files(rules: &Engine, layout: &Layout) -> Result<Arc<Search>> {
    let depth = match layout.spares_home() {
        true => HOME_SEARCH_DEPTH,
        false => usize::MAX,
    };
    Search::start(layout.workspace(), depth, rules).context("cannot look for env files")
}

pub fn add_known_values(
    rules: &Engine,
    environment: &Environment,
    workspace: &Path,
    nested: Arc<Search>,
) -> Engine {
    let mut builder = rules.to_builder();
    builder.pending_values(nested);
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

fn add(builder: &mut Builder, rules: &Engine, name: &str, value: &[u8]) {
    for secret in secrets_of(rules, name, value) {
        // A value that is refused is too short or too plain to be told from ordinary text.
        let _ = builder.known_value(name, secret);
    }
}

/// The whole value if it and its name say that it is a secret, and otherwise the secrets in it, such as
/// the password in a URL.
pub(super) fn secrets_of<'v>(rules: &Engine, name: &str, value: &'v [u8]) -> Vec<&'v [u8]> {
    // Many such variables name the file that holds the secret.
    let is_path = || {
        std::str::from_utf8(value).is_ok_and(|text| text.contains('/') && Path::new(text).exists())
    };
    match is_secret_name(name) && is_secret_setting(name, value.trim_ascii()) {
        true if is_path() => Vec::new(),
        true => vec![value.trim_ascii()],
        false if is_firebase_setting(name, value) => Vec::new(),
        false => found_in(rules, value),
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

/// Adds the secrets among variables that the command is given on purpose, and so may send.
pub(crate) fn add_given(engine: Engine, rules: &Engine, variables: &[(String, String)]) -> Engine {
    if variables.is_empty() {
        return engine;
    }
    let mut builder = engine.to_builder();
    for (name, value) in variables {
        add(&mut builder, rules, name, value.as_bytes());
    }
    builder.build()
}

/// The engine for the command's output: real credentials are masked there, and placeholders are not.
pub(crate) fn for_output(engine: &Engine, credentials: &[(Arc<HeldCredential>, String)]) -> Engine {
    if credentials.is_empty() {
        return engine.clone();
    }
    let (mut builder, engine) = (engine.to_builder(), engine.without_waiting());
    for (held, value) in credentials {
        // The engine takes every value but that of a login, which is empty.
        let _ = builder.known_value(held.name(), value.as_bytes());
        for finding in engine.scan(format!("{}={}", held.name(), held.placeholder()).as_bytes()) {
            builder.exempt(finding.fingerprint());
        }
    }
    builder.build()
}
