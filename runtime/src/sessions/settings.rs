//! A gateway's options for sessions, and the policy that their commands run under.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use egressd_dlp::Engine;
use egressd_policy::{Loader, Policy};
use egressd_sandbox_launch::{Cgroups, Variables};
use serde_json::json;

use super::store::Terms;
use super::workspace::VIRTUAL_ROOT;
use crate::credentials::Fetcher;
use crate::locations::{Additions, Locations};
use crate::notices::notice;
use crate::sandbox::{Secrets, limits, secrets};

#[derive(Clone, Default)]
pub struct SessionOptions {
    /// The folders that hold workspaces. With none, the gateway has no sessions.
    pub roots: Vec<PathBuf>,
    pub max_sessions: u32,
    pub session_idle: Duration,
    pub session_timeout: Duration,
}

/// What [`parse_duration`] takes.
pub(super) const DURATION_PATTERN: &str = r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))*$";

/// Numbers with units, as Go writes them. An empty text is no time at all.
pub fn parse_duration(text: &str) -> Option<Duration> {
    const CENTURY: f64 = 100.0 * 365.0 * 86_400.0;
    let (mut seconds, mut rest) = (0.0, text);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];
        let (unit, length) = units
            .into_iter()
            .find(|(unit, _)| after.starts_with(unit))?;
        if number.starts_with('.') || number.ends_with('.') {
            return None;
        }
        seconds += number.parse::<f64>().ok()? * length;
        rest = &after[unit.len()..];
    }
    Some(Duration::from_secs_f64(seconds.min(CENTURY)))
}

/// One reading of the policy, as `run` would make it.
pub struct Generation {
    /// Without any role.
    pub(super) policy: Arc<Policy>,
    profiles: HashMap<Option<String>, Profile>,
    /// For text that no sandbox has seen.
    pub(super) engine: Engine,
    /// The names of the gateway's clients.
    pub(super) clients: Vec<String>,
    /// Those of every role and client, which no session may read.
    pub(super) credential_files: Vec<PathBuf>,
    /// The gateway's, less the variables of all those credentials.
    pub(super) environment: Variables,
}

/// The policy with one role.
#[derive(Clone)]
pub(super) struct Profile {
    pub(super) policy: Arc<Policy>,
    pub(super) secrets: Secrets,
    /// All that a sandbox is built from. The rest can change while it runs.
    pub(super) shape: Arc<serde_json::Value>,
}

impl Profile {
    fn new(policy: Policy, fetcher: &mut Fetcher, hidden: &[PathBuf]) -> Result<Self> {
        let secrets = Secrets {
            rules: crate::engine::from_policy(&policy)?,
            credentials: fetcher.fetch(&policy)?,
        };
        let held = secrets
            .credentials
            .iter()
            .map(|(held, _)| [held.name(), held.placeholder()]);
        let (network, mut shape) = (policy.network(), serde_json::to_value(&policy)?);
        let files = network
            .extra_ca()
            .iter()
            .chain(hidden)
            .map(|it| it.to_string_lossy());
        shape["network"] = json!([
            network.inspects_nothing(),
            Vec::from_iter(files),
            Vec::from_iter(held)
        ]);
        Ok(Self {
            policy: Arc::new(policy.without_clients()),
            shape: Arc::new(shape),
            secrets,
        })
    }
}

impl Generation {
    /// An error if the policy does not grant all of `terms`.
    pub(super) fn profile(&self, terms: &Terms) -> Result<Profile, String> {
        let role = terms.role.as_deref().unwrap_or_default();
        let profile = self.profiles.get(&terms.role).cloned();
        let mut profile = profile.ok_or_else(|| format!("the policy has no role {role:?}"))?;
        let role = self.policy.roles().named(role);
        let is_granted = |entry: &str| role.is_some_and(|role| role.permit_host(entry).is_ok());
        if let Some(entry) = terms.allow.iter().find(|entry| !is_granted(entry)) {
            return Err(format!(
                "{entry:?} is not one host under the `may_allow` of the session's role"
            ));
        }
        if let Some(names) = &terms.credentials {
            let listed = profile.policy.credentials();
            if let Some(name) = names
                .iter()
                .find(|name| listed.iter().all(|it| it.env != **name))
            {
                return Err(format!(
                    "neither the policy nor the role has the credential {name:?}"
                ));
            }
            (profile.secrets.credentials).retain(|(held, _)| {
                // Without it, the session would read the login itself.
                held.rule().login.is_some() || names.iter().any(|name| name == held.name())
            });
        }
        Ok(profile)
    }
}

impl SessionOptions {
    /// The gateway's own reading leaves out what presets say about a sandbox, so this is another.
    pub fn load(
        &self,
        locations: &Locations,
        additions: &Additions,
        fetcher: &mut Fetcher,
    ) -> Result<Option<Generation>> {
        if self.roots.is_empty() {
            return Ok(None);
        }
        ensure!(
            locations.policy_file().is_none_or(|file| file.is_file()),
            "with --sessions the policy is read more than once, so it must be a plain file"
        );
        // If sessions can write the home folder, its files are not the operator's word.
        let home = locations
            .environment
            .home()
            .and_then(|home| home.canonicalize().ok());
        let holds_home = |root: &&PathBuf| home.as_ref().is_some_and(|home| home.starts_with(root));
        let workspace = self.roots.iter().find(holds_home).cloned();
        let additions = Additions {
            workspace: workspace.or_else(|| Some(VIRTUAL_ROOT.into())),
            ..additions.clone()
        };
        let policy = locations.load_policy(&additions)?;
        for root in &self.roots {
            hold_limits(&policy, root)?.1.iter().for_each(notice);
        }
        let clients = policy.clients().all().iter();
        let clients = clients.map(|client| client.name().to_string()).collect();
        let mut policies = Vec::new();
        for role in policy.roles().names() {
            let with_role = locations.load_policy_with(Loader::new().role(role), &additions)?;
            policies.push((Some(role.to_owned()), with_role));
        }
        policies.push((None, policy));
        let all = policies
            .iter()
            .flat_map(|(_, it)| it.with_those_of_clients());
        let credentials = Vec::from_iter(all.flat_map(Policy::credentials));
        let files = BTreeSet::from_iter(credentials.iter().flat_map(|it| it.files().cloned()));
        let names = BTreeSet::from_iter(
            credentials
                .iter()
                .flat_map(|it| it.variables().map(OsStr::new)),
        );
        let inherited = locations.environment.iter();
        let environment = inherited
            .filter(|(name, _)| !names.contains(name.as_os_str()))
            .collect();
        let (credential_files, mut profiles) = (Vec::from_iter(files), HashMap::new());
        for (role, policy) in policies {
            profiles.insert(role, Profile::new(policy, fetcher, &credential_files)?);
        }
        let held = profiles
            .values()
            .flat_map(|it| it.secrets.credentials.clone());
        let Profile {
            policy, secrets, ..
        } = &profiles[&None];
        Ok(Some(Generation {
            engine: secrets::for_output(&secrets.rules, &Vec::from_iter(held)),
            policy: policy.clone(),
            profiles,
            clients,
            credential_files,
            environment,
        }))
    }
}

/// The cgroups of one session, and the limits that `best_effort` lets it go without.
pub(super) fn hold_limits(
    policy: &Policy,
    workspace: &Path,
) -> Result<(Cgroups, Vec<egressd_sandbox_launch::Error>)> {
    let (cgroups, failures) = limits::create(policy.limits(), workspace);
    if let Some(failure) = failures.first().filter(|_| !policy.limits().best_effort) {
        bail!("{failure}. Give the service `Delegate=yes`, or set limits.best_effort: true");
    }
    Ok((cgroups, failures))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_of_time_is_read_as_go_writes_it() {
        for (text, milliseconds) in [
            ("1h30m", 5_400_000),
            ("1.5s", 1500),
            ("250ms", 250),
            ("1m0s", 60_000),
            ("0s", 0),
        ] {
            assert_eq!(
                parse_duration(text),
                Some(Duration::from_millis(milliseconds)),
                "{text}"
            );
        }
        for text in ["5", "s", "-1s", "1 s", "1.s", "1.2.3s", "1d", "1sé", "1e9s"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
        assert!(parse_duration(&format!("{}h", "9".repeat(400))).is_some());
    }
}
