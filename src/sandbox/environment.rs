//! The one place where the command's environment is put together.

use egressd_dlp::Engine;
use egressd_policy::EnvSettings;
use egressd_sandbox_launch::environment::{Environment, Selection};
use egressd_sandbox_launch::files::Layout;

pub(crate) fn build(
    settings: &EnvSettings,
    layout: &Layout,
    engine: &Engine,
    add: impl FnOnce(&mut Environment),
) -> Environment {
    let mut selection = Selection::default();
    selection.allow = settings.allow.clone();
    selection.deny = settings.deny.clone();
    selection.only = settings.only.clone();
    let mut environment = Environment::inherit(std::env::vars_os(), &selection, |value| {
        !super::secrets::found_in(engine, value.as_encoded_bytes()).is_empty()
    });
    environment.use_proxy();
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
