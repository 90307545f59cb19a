//! The sandbox's file rules: the policy's, and those that protect egressd's own files.

use std::path::Path;

use anyhow::{Result, bail};
use egressd_policy::Policy;
use egressd_sandbox_launch::files::{Layout, Rules};
use sha2::{Digest, Sha256};

use super::Options;
use crate::locations::Locations;
use crate::notices::notice;

pub fn layout(policy: &Policy, options: &Options, locations: &Locations) -> Result<Layout> {
    let layout = Layout::resolve(&options.workspace, &rules(policy, options, locations)?)?;
    if layout.workspace() != options.workspace {
        bail!(
            "the workspace {:?} has been replaced with a link",
            options.workspace
        );
    }
    super::watch::rules(policy, &layout)?;
    for rule in layout.overruled() {
        notice(format_args!(
            "{rule:?} stays closed, as your own policy or a flag says; to open it, name it there too"
        ));
    }
    let own = &policy.filesystem().own;
    for rule in layout
        .unmatched()
        .iter()
        .filter(|rule| own.by_flag.contains(rule))
    {
        notice(format_args!(
            "--write {rule:?} names nothing; end it with / to have the folder made"
        ));
    }
    Ok(layout)
}

fn rules(policy: &Policy, options: &Options, locations: &Locations) -> Result<Rules> {
    if options.ssh_agent
        && !locations
            .environment
            .get("SSH_AUTH_SOCK")
            .is_some_and(|path| Path::new(&path).exists())
    {
        bail!(
            "--ssh-agent needs a running agent, and SSH_AUTH_SOCK names none: try `eval $(ssh-agent); ssh-add`"
        );
    }
    let (written, state) = (policy.filesystem().clone(), locations.state_dir()?);
    let mut rules = Rules::default();
    rules.environment = locations.environment.clone();
    rules.write = written.write;
    rules.read_only = written.read_only;
    rules.guarded = written.guarded;
    rules.first_files = (written.first_files.into_iter())
        .map(|file| (file.path, file.lines.join("\n") + "\n"))
        .collect();
    rules.hide = written.hide;
    rules.expose = written.expose;
    rules.read = written.read;
    rules.sockets = written.sockets;
    rules.devices = written.devices;
    rules.watch = written.watch.is_on;
    // With it, a command could put a program of its own where an allowed one is installed.
    rules.home_layer = policy.commands().allows_unlisted();
    rules.private_home = written.private_home;
    rules.own_limits = written.own.limits;
    rules.own_grants = written.own.grants;
    rules.has_own_private_home = written.own.has_private_home;
    rules.has_own_read_list = written.own.has_read_list;
    // Rules are written with the policy's folder in mind, and tools look in the current one.
    let here = std::env::current_dir()
        .ok()
        .filter(|here| here.starts_with(&options.workspace));
    let between = here.iter().flat_map(|here| {
        here.ancestors()
            .take_while(|folder| *folder != options.workspace)
    });
    let above = (locations.project_folder())
        .filter(|folder| options.workspace.starts_with(folder) && *folder != options.workspace);
    rules.also_from = between.map(Into::into).chain(above).collect();
    rules.workspace_is_explicit = options.workspace_is_explicit;
    rules.ssh_agent = options.ssh_agent;
    rules.always_read_only.extend(locations.policy_file());
    rules
        .always_read_only
        .extend_from_slice(policy.included_files());
    rules.read_only_files.clone_from(&options.read_only);
    rules.shared_roots = options.shared_roots.clone();
    rules.create_nothing = options.create_nothing;
    rules.cache_store = (options.container.image.is_none())
        .then(|| state.join("caches").join(store_name(&options.workspace)));
    rules.always_hidden.push(state);
    rules.always_hidden.extend_from_slice(&options.hidden);
    rules.always_hidden.extend(
        policy
            .credentials()
            .iter()
            .flat_map(|credential| credential.files().cloned()),
    );
    rules
        .always_read_only
        .extend_from_slice(policy.network().extra_ca());
    Ok(rules)
}

/// The folder's own name, so that a person can find it, and a hash of its whole path.
fn store_name(workspace: &Path) -> String {
    let hash = Sha256::digest(workspace.as_os_str().as_encoded_bytes());
    let hash = hex::encode(&hash[..16]);
    format!(
        "{:.40}-{hash}",
        workspace.file_name().unwrap_or_default().to_string_lossy()
    )
}
