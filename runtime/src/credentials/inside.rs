//! What a sandbox gets in place of its credentials: variables, and a file for Google's libraries.

use std::sync::Arc;

use egressd_policy::Policy;
use egressd_proxy::{HeldCredential, SECRET_PLACEHOLDER, google_placeholder_file};
use egressd_sandbox_launch::environment::Environment;
use egressd_sandbox_launch::{Mount, Mounts, Variables};

use super::{aws, oauth};

const GOOGLE_FILE: &str = "/run/egressd/google-credentials.json";

pub(crate) fn add_files(mounts: &mut Mounts, policy: &Policy) {
    if let Some(credential) = policy.credentials().iter().find(|it| it.gcp.is_some()) {
        let text = google_placeholder_file(credential);
        mounts.set(GOOGLE_FILE, Mount::File(text.into()));
    }
}

/// `own` are egressd's variables.
pub(crate) fn set_variables(
    environment: &mut Environment,
    credentials: &[(Arc<HeldCredential>, String)],
    own: &Variables,
) {
    let all = || credentials.iter().map(|(held, _)| held);
    // A client's secret may be under any name.
    let sources = Vec::from_iter(all().flat_map(|held| held.rule().variables()));
    environment.retain(|name, _| sources.iter().all(|source| name != *source));
    for held in all().filter(|held| held.rule().login.is_none()) {
        environment.set(held.name(), held.placeholder());
        if let Some(source) = &held.rule().aws {
            environment.set("AWS_SECRET_ACCESS_KEY", SECRET_PLACEHOLDER);
            let names = ["AWS_REGION", "AWS_DEFAULT_REGION"];
            if names.iter().all(|name| environment.get(name).is_none())
                && let Some(region) = aws::region(source, own)
            {
                names.iter().for_each(|name| environment.set(name, &region));
            }
        }
        if let Some(source) = &held.rule().gcp {
            environment.set("GOOGLE_APPLICATION_CREDENTIALS", GOOGLE_FILE);
            if environment.get("GOOGLE_CLOUD_PROJECT").is_none()
                && let Ok(key) = oauth::GoogleKey::read(source)
                && let Some(project) = key.project()
            {
                environment.set("GOOGLE_CLOUD_PROJECT", project);
            }
        }
    }
}
