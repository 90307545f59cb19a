//! The one place where the command's environment is put together.

use std::ffi::{OsStr, OsString};

use egressd_dlp::Engine;
use egressd_policy::{EnvSettings, Policy};
use egressd_sandbox_launch::Variables;
use egressd_sandbox_launch::environment::{Environment, Reason, Selection};
use egressd_sandbox_launch::files::Layout;

pub fn build(
    inherited: &Variables,
    policy: &Policy,
    layout: &Layout,
    engine: &Engine,
    add: impl FnOnce(&mut Environment),
) -> Environment {
    let settings = policy.env();
    let selection = selection(settings);
    let inherited = (inherited.iter()).map(|(name, value)| (name.clone(), value.clone()));
    let mut environment = Environment::inherit(inherited, &selection, |value| {
        !super::secrets::found_in(engine, value.as_encoded_bytes()).is_empty()
    });
    environment.use_proxy();
    environment.bypass_proxy_for(&super::localhost::LoopbackNames::find(policy.network()).own);
    // So that a tool can tell its user why a host is out of reach.
    environment.set("EGRESSD_SANDBOX", "1");
    for (name, value) in layout.variables() {
        environment.set(name, value);
    }
    add(&mut environment);
    // The policy has the last word.
    for (name, value) in &settings.set {
        environment.set(name, value);
    }
    environment
}

/// The variables that the command has otherwise than egressd itself.
pub(crate) fn set_by_sandbox(assembly: &super::Assembly) -> Vec<OsString> {
    let inherited = assembly.layout.environment();
    let is_inherited =
        |name: &OsString, value: &OsString| inherited.iter().any(|it| it == (name, value));
    let all = assembly.environment.to_vec().into_iter();
    (all.filter_map(|(name, value)| (!is_inherited(&name, &value)).then_some(name))).collect()
}

/// Those of a later command's `variables` that would have passed at the start, and are not `own`.
pub(crate) fn passing(
    policy: &Policy,
    engine: &Engine,
    variables: Vec<(OsString, OsString)>,
    own: &[OsString],
) -> Vec<(OsString, OsString)> {
    let mut passed = Environment::inherit(variables, &selection(policy.env()), |value| {
        !super::secrets::found_in(engine, value.as_encoded_bytes()).is_empty()
    })
    .to_vec();
    passed.retain(|(name, _)| !own.contains(name) && is_free(policy, name));
    passed
}

/// Whether a later command may have a value of its own for it.
pub(crate) fn is_free(policy: &Policy, name: &OsStr) -> bool {
    // Git's settings are numbered, and the sandbox has added to them.
    (name.to_str())
        .is_some_and(|name| objection(policy, name).is_none() && !name.starts_with("GIT_CONFIG_"))
}

fn selection(settings: &EnvSettings) -> Selection {
    let mut selection = Selection::default();
    selection.allow = settings.allow.clone();
    selection.deny = settings.deny.clone();
    selection.only = settings.only.clone();
    selection.ceiling = settings.ceiling.clone();
    selection
}

/// Why a session's client may neither set nor unset this variable, if it may not.
pub(crate) fn objection(policy: &Policy, name: &str) -> Option<&'static str> {
    if policy.env().set.contains_key(name) {
        return Some("the policy sets it");
    }
    if policy.credentials().iter().any(|held| held.env == name) {
        return Some("it holds a credential's placeholder");
    }
    if super::authority::names_roots(name) {
        return Some("it names the sandbox's own roots");
    }
    Some(match selection(policy.env()).objection(name)? {
        Reason::Denied => "env.deny covers it",
        Reason::Loader => "it changes how programs load, and env.allow does not list it",
        _ => "it is the sandbox's to set",
    })
}
