//! Has git in a sandbox log in to a forge with a credential's placeholder.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use egressd_policy::{Credential, Policy};
use egressd_proxy::HeldCredential;
use egressd_sandbox_launch::Mount;
use egressd_sandbox_launch::environment::Environment;
use egressd_sandbox_launch::files::Layout;

/// What `git -c` hands to its children. Agents drop variables with KEY or TOKEN in their names from
/// their commands, and Gemini CLI turns off every helper that is set in another way.
const SETTINGS: &str = "GIT_CONFIG_PARAMETERS";

pub(super) fn add(
    environment: &mut Environment,
    policy: &Policy,
    credentials: &[(Arc<HeldCredential>, String)],
    layout: &Layout,
) {
    let mut forges: Vec<_> = (policy.credentials().iter())
        .filter_map(Credential::forge)
        .collect();
    forges.sort();
    forges.dedup();
    let mut settings = Vec::new();
    for forge in forges {
        let Some((held, _)) = credentials.iter().find(|(held, _)| held.belongs_at(&forge)) else {
            continue;
        };
        let (host, password) = (&forge.host, held.placeholder());
        // GitLab wants this name with an OAuth token, and GitHub that one with an app's.
        let user = match password.starts_with("gh") {
            true => "x-access-token",
            false => "oauth2",
        };
        let helper = format!("credential.https://{host}.helper=");
        let answer = format!("echo username={user}; echo password={password}");
        // The first turns off the user's own helpers, whose stores are hidden.
        settings.extend([helper.clone(), format!("{helper}!{answer}; :")]);
        if !has_ssh_keys(layout) {
            let ssh_forms = [format!("git@{host}:"), format!("ssh://git@{host}/")];
            settings.extend(ssh_forms.map(|form| format!("url.https://{host}/.insteadOf={form}")));
        }
    }
    if settings.is_empty() {
        return;
    }
    // Neither a host nor a placeholder can hold a quote.
    let quoted = settings.iter().map(|it| OsString::from(format!("'{it}'")));
    let inherited = environment.get(SETTINGS).filter(|it| !it.is_empty());
    let all: Vec<_> = inherited
        .map(OsString::from)
        .into_iter()
        .chain(quoted)
        .collect();
    environment.set(SETTINGS, all.join(OsStr::new(" ")));
}

/// Whether ssh could log in: through an agent, or with keys that the policy shows.
fn has_ssh_keys(layout: &Layout) -> bool {
    let has_agent = (layout.variables().iter()).any(|(name, _)| *name == "SSH_AUTH_SOCK");
    let folder =
        (layout.environment().home()).and_then(|home| home.join(".ssh").canonicalize().ok());
    let shows_a_key = |folder: &Path| {
        let mut shown = (layout.mounts().iter()).filter(|(_, mount)| **mount != Mount::Hide);
        !layout.mounts().conceals(folder)
            || shown.any(|(path, _)| path.starts_with(folder) && !path.ends_with("known_hosts"))
    };
    has_agent || folder.is_some_and(|folder| shows_a_key(&folder))
}
