//! The one place where the command's environment is put together.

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
