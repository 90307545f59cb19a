//! Has git in a sandbox log in to a forge with a credential's placeholder.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use egressd_policy::{Credential, Host, Policy, Target};
use egressd_proxy::HeldCredential;
use egressd_sandbox_launch::environment::Environment;
use egressd_sandbox_launch::files::Layout;
use egressd_sandbox_launch::{Mount, Mounts};

/// What `git -c` hands to its children. Agents drop variables with KEY or TOKEN in their names from
/// their commands, and Gemini CLI turns off every helper that is set in another way.
const SETTINGS: &str = "GIT_CONFIG_PARAMETERS";

/// Claude Code's own sandbox replaces that variable, so a nested run has the same in a file too.
const SYSTEM_FILE: &str = "/run/egressd/gitconfig";
const SYSTEM_VARIABLE: &str = "GIT_CONFIG_SYSTEM";
/// With a forge's number: the commands that answer for it. The file is written before they are known.
const ANSWER_VARIABLE: &str = "EGRESSD_GIT_";

fn forges(policy: &Policy) -> BTreeSet<Target> {
    let credentials = policy.credentials().iter();
    credentials.filter_map(Credential::forge).collect()
}

fn ssh_forms(host: &Host) -> [String; 2] {
    [format!("git@{host}:"), format!("ssh://git@{host}/")]
}

pub(super) fn add_file(mounts: &mut Mounts, policy: &Policy, layout: &Layout) {
    let usual = layout.environment().get(SYSTEM_VARIABLE);
    let usual = usual.map_or("/etc/gitconfig".into(), |path| path.to_string_lossy());
    let usual = usual
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n");
    let mut sections = String::new();
    for (number, Target { host, .. }) in forges(policy).iter().enumerate() {
        sections += &format!(
            "[credential \"https://{host}\"]\nhelper = \"!eval ${ANSWER_VARIABLE}{number}; :\"\n"
        );
        for form in ssh_forms(host).iter().filter(|_| !has_ssh_keys(layout)) {
            sections += &format!("[url \"https://{host}/\"]\ninsteadOf = {form}\n");
        }
    }
    if !sections.is_empty() {
        let include = (!usual.is_empty()).then(|| format!("[include]\npath = \"{usual}\"\n"));
        let text = include.unwrap_or_default() + &sections;
        mounts.set(SYSTEM_FILE, Mount::File(text.into()));
    }
}

/// `mounts` are those that the sandbox really gets.
pub(super) fn add(
    environment: &mut Environment,
    policy: &Policy,
    credentials: &[(Arc<HeldCredential>, String)],
    (layout, mounts): (&Layout, &Mounts),
) {
    let has_file = matches!(
        mounts.covering(SYSTEM_FILE.as_ref()),
        Some((_, Mount::File(_)))
    );
    let mut settings = Vec::new();
    for (number, forge) in forges(policy).into_iter().enumerate() {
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
            let rewrite = |form| format!("url.https://{host}/.insteadOf={form}");
            settings.extend(ssh_forms(host).map(rewrite));
        }
        if has_file {
            environment.set(SYSTEM_VARIABLE, SYSTEM_FILE);
            environment.set(format!("{ANSWER_VARIABLE}{number}"), answer);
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
