//! Writes answers for always into the policy file.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context as _, Result, bail, ensure};
use egressd_approval::{Question, Topic};
use egressd_policy::{MAX_POLICY_BYTES, Policy, Target};

use super::replace::replace;
use crate::locations::Locations;
use crate::policy_edit::{Item, add_items, scalar};
use crate::trust;

pub(crate) struct PolicyFile {
    path: Option<PathBuf>,
    pub(super) locations: Locations,
    pub(super) sandbox_roots: OnceLock<Vec<PathBuf>>,
}

impl PolicyFile {
    pub(crate) fn in_force(locations: &Locations) -> Self {
        Self {
            path: locations.policy_file(),
            locations: locations.clone(),
            sandbox_roots: OnceLock::new(),
        }
    }

    pub(super) fn keep_answer(
        &self,
        policy: &Policy,
        question: &Question,
        is_allowed: bool,
    ) -> Result<()> {
        let client =
            Some(question.client.as_str()).filter(|name| policy.clients().named(name).is_some());
        let actions = question.covers.as_deref().context(
            "part of this question is masked or cut, so no entry could name it; answer for this run",
        )?;
        match (&question.allow_entry, is_allowed) {
            (Some(entry), _) => self.keep_host(policy, entry, client, is_allowed),
            (None, true) => self.grant(question.topic, actions, client),
            (None, false)
                if question.topic == Topic::Network && Target::parse(actions, None).is_ok() =>
            {
                self.keep_host(policy, actions, client, false)
            }
            (None, false) => bail!(
                "only a host can be denied for always; write a deny rule, and answer for this run"
            ),
        }
    }

    pub(super) fn keep_host(
        &self,
        policy: &Policy,
        entry: &str,
        client: Option<&str>,
        is_allowed: bool,
    ) -> Result<()> {
        let network = match client {
            None => policy.network(),
            Some(name) => policy
                .clients()
                .named(name)
                .with_context(|| format!("the policy has no client {name:?}"))?
                .policy()
                .network(),
        };
        // No allow entry outweighs an ask rule.
        if is_allowed
            && let Ok(target) = Target::parse(entry, Some(443))
            && let egressd_policy::Verdict::Ask(held) = network.decide(&target)
            && held.allow_entry().is_none()
        {
            return self.grant(Topic::Network, &held.subject(None), client);
        }
        let mut keys = client.map_or(Vec::new(), |name| vec!["clients", name]);
        keys.extend(["network", if is_allowed { "allow" } else { "deny" }]);
        self.add(&keys, entry.split(',').map(|entry| scalar(entry.trim())))
    }

    fn grant(&self, topic: Topic, actions: &str, client: Option<&str>) -> Result<()> {
        ensure!(
            actions.trim() == actions,
            "this question begins or ends with a space; answer for this run"
        );
        let client = client
            .map(|name| format!(", client: {}", scalar(name)))
            .unwrap_or_default();
        let entry = format!("{{{}: {}{client}}}", topic.as_str(), scalar(actions));
        self.add(&["approvals", "granted"], [entry])
    }

    fn add(&self, keys: &[&str], values: impl IntoIterator<Item = String>) -> Result<()> {
        let today = jiff::Timestamp::now().strftime("%F");
        let item = |value| Item {
            value,
            comment: format!("answered for always on {today}"),
        };
        let items: Vec<_> = values.into_iter().map(item).collect();
        self.add_items(keys, &items)
    }

    pub(crate) fn add_items(&self, keys: &[&str], items: &[Item]) -> Result<()> {
        let path = self
            .path
            .as_deref()
            .context("no policy file is in force; `egressd policy init` writes one")?;
        self.rewrite(path, |text| add_items(text, keys, items))
            .with_context(|| format!("cannot add to {}", path.display()))
    }

    fn rewrite(&self, path: &Path, change: impl FnOnce(&str) -> Option<String>) -> Result<()> {
        let file = File::options().read(true).write(true).open(path)?;
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        file.try_lock().context("another program is changing it")?;
        ensure!(
            file.metadata()?.ino() == path.metadata()?.ino(),
            "another program is changing it"
        );
        let mut before = String::new();
        (&file)
            .take(MAX_POLICY_BYTES as u64 + 1)
            .read_to_string(&mut before)?;
        ensure!(
            egressd_import::import(&before, None, &self.locations.places(None)).is_none(),
            "it is another tool's; convert it with `egressd policy import`"
        );
        let compile = |text: &str| self.locations.compile_alone(path, text.as_bytes());
        let state = self.locations.state_dir()?;
        // The new content is trusted only if the old content was.
        let was_trusted =
            trust::require(&state, path, before.as_bytes(), || compile(&before)).is_ok();
        ensure!(
            was_trusted || !self.locations.needs_trust(path),
            "it has changed since it was trusted; read it, and run `egressd policy trust`"
        );
        let after = change(&before).context("its layout is too unusual; add the entry by hand")?;
        compile(&after)?;
        replace(path, &file, after.as_bytes(), |real| {
            let mut roots = self.sandbox_roots.get().into_iter().flatten();
            roots.any(|root| real.starts_with(root))
        })?;
        if was_trusted {
            trust::grant(&self.locations, path, after.as_bytes())?;
        }
        Ok(())
    }
}
