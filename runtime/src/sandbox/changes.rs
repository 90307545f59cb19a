//! A sandbox's changes to files: the settings of their history, their audit events, and their part
//! of the summary.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use egressd_audit::{Event, Kind, Verdict};
use egressd_history::{Event as Happening, Noise, Origin, Recorder, Settings, Store};
use egressd_policy::{Policy, TrashFull, TrashSettings};
use egressd_sandbox_launch::files::Layout;
use egressd_sandbox_launch::{Dialer, Layers, Mounts, Variables};
use egressd_workspace::{Held, HeldStore, Outcome, Workspace};
use serde_json::json;

use super::summary::quoted;
use super::{Host, Journal};
use crate::units::counted;

/// Of the held files, and of each one's settings; `egressd diff` has the rest.
const MAX_NAMED: usize = 6;
const RULE: &str = "trash";
const FULL_REMEDY: &str =
    "see `egressd trash purge`, or filesystem.trash: max_size, exclude and on_full";

/// `None` if it is off.
pub fn settings<'p>(policy: &'p Policy, layout: &Layout) -> Option<&'p TrashSettings> {
    in_force(policy, layout.environment())
}

pub(crate) fn is_recorded(policy: &Policy, environment: &Variables) -> bool {
    in_force(policy, environment).is_some()
}

fn in_force<'p>(policy: &'p Policy, environment: &Variables) -> Option<&'p TrashSettings> {
    let is_ci = environment.get("CI").is_some_and(|value| {
        !["", "0", "false", "no", "off"]
            .iter()
            .any(|word| value.eq_ignore_ascii_case(word))
    });
    policy.filesystem().trash.in_force(is_ci)
}

pub(super) struct Tracking {
    pub(super) workspace: Arc<Workspace>,
    top: std::path::PathBuf,
    /// What a later command needs in order to find the state folder.
    flags: String,
}

impl Tracking {
    /// `state` has no symbolic link in its path.
    pub(super) fn new(
        policy: &Policy,
        (layout, mounts): (&Layout, Mounts),
        state: &Path,
        host: &Host,
        journal: &Journal,
    ) -> Self {
        let run = match journal.client() {
            "" => host.recorder.run().to_string(),
            session => session.to_owned(),
        };
        let top = layout.workspace().to_owned();
        let recorder = settings(policy, layout).map(|written| {
            let settings = Settings {
                store: Store::new(state),
                run: run.clone(),
                origin: Origin::Sandbox,
                workspace: top.clone(),
                max_age: written.max_age,
                max_size: written.max_size,
                exclude: written.exclude.clone(),
                keep: written.keep.clone(),
                refuses_when_full: written.on_full == TrashFull::Refuse,
            };
            let (journal, top) = (journal.clone(), top.clone());
            Recorder::new(settings, move |what| record(&journal, &top, what))
        });
        let held = (HeldStore::new(state, &top), run.as_str());
        let own_state = host
            .locations
            .has_own_state()
            .then(|| format!(" --state {}", quoted(&state.to_string_lossy())));
        let elsewhere = (layout.start_directory() == top
            && !std::env::current_dir().is_ok_and(|here| here == top))
        .then(|| format!(" --repo {}", quoted(&top.to_string_lossy())));
        Self {
            workspace: Arc::new(Workspace::new(layout, mounts, held, recorder)),
            flags: elsewhere.into_iter().chain(own_state).collect(),
            top,
        }
    }

    pub(super) fn start(
        &self,
        policy: &Policy,
        layers: &Layers,
        dialer: &Arc<Dialer>,
    ) -> Result<()> {
        if layers.mediation.is_none() && policy.filesystem().trash.in_force(true).is_some() {
            bail!(
                "the policy asks for the trash, but egressd may not read the command's system calls here"
            );
        }
        for (path, cause) in self.workspace.start(layers.mediation, dialer) {
            crate::notices::notice(format_args!(
                "the command will not see its held change to {path:?}: {cause}"
            ));
        }
        Ok(())
    }

    pub(super) fn finish(&self, journal: &Journal) -> Changed {
        let outcome = self.workspace.finish();
        for held in &outcome.held {
            let target = journal.redacted(&held.path.to_string_lossy());
            let event = Event::new(Kind::File, Verdict::Deny)
                .target(&target)
                .rule("builtin:guarded");
            journal.write(&event.reason("it could make the host run code, so its change is held"));
        }
        Changed {
            outcome,
            top: self.top.clone(),
            flags: self.flags.clone(),
        }
    }
}

fn record(journal: &Journal, workspace: &Path, what: Happening) {
    let named = |path: &Path| journal.redacted(&workspace.join(path).to_string_lossy());
    let event = |verdict| Event::new(Kind::File, verdict).rule(RULE);
    match what {
        Happening::Kept(entry) => {
            let details = [
                ("cause", entry.cause.as_str().into()),
                ("type", entry.kind.as_str().into()),
                ("size", entry.size.into()),
                ("noise", entry.noise.map(Noise::as_str).into()),
            ];
            let event = event(Verdict::Allow).reason("it went to the trash");
            journal.record(&event.target(&named(&entry.path)).details(&details), None);
        }
        Happening::Refused { path, why } => {
            let (target, reason) = (named(path), format!("not changed, since {why}"));
            let event = event(Verdict::Deny).target(&target).reason(&reason);
            journal.record(&event, Some(FULL_REMEDY));
        }
        Happening::Lost { path, why } => {
            let (target, reason) = (named(path), format!("not kept, since {why}"));
            journal.record(
                &event(Verdict::Report).target(&target).reason(&reason),
                None,
            );
        }
    }
}

/// One line that names the held files, by their paths from `top`.
pub fn held_line(held: &[Held], top: &Path, flags: &str) -> Option<String> {
    let list = |names: Vec<String>| match names.len().checked_sub(MAX_NAMED) {
        Some(more @ 1..) => format!("{} and {more} more", names[..MAX_NAMED].join(", ")),
        _ => names.join(", "),
    };
    let name = |file: &Held| {
        let path = quoted(
            &file
                .path
                .strip_prefix(top)
                .unwrap_or(&file.path)
                .to_string_lossy(),
        );
        match &file.settings[..] {
            [] => path,
            keys => format!(
                "{path} ({})",
                list(keys.iter().map(|key| format!("{key:.100}")).collect())
            ),
        }
    };
    (!held.is_empty()).then(|| {
        let names = list(held.iter().map(name).collect());
        let warning = match held.iter().any(|file| file.is_committed) {
            true => "; until then, a `git commit -a` on the host would commit the host's version",
            false => "",
        };
        format!("held {names}, which could make the host run code; see egressd diff{flags}, then egressd accept{flags}{warning}")
    })
}

/// What was changed, and what of it cannot be undone.
#[derive(Default)]
pub(crate) struct Changed {
    outcome: Outcome,
    top: std::path::PathBuf,
    flags: String,
}

impl Changed {
    pub(super) fn held(&self) -> &[Held] {
        &self.outcome.held
    }

    /// `is_brief` leaves out what needs no attention.
    pub(super) fn lines(&self, is_brief: bool) -> Vec<String> {
        let (report, flags, mut lines) = (&self.outcome.history, &self.flags, Vec::new());
        let (changed, deleted) = (report.counts.changed, report.counts.deleted);
        if deleted > 0 || changed > 0 && !is_brief {
            lines.push(format!(
                "{changed} changed, {deleted} deleted; see egressd diff{flags}"
            ));
        } else if report.dropped_refs > 0 {
            lines.push(format!(
                "git dropped {} (branches, tags or stashes); see egressd diff{flags}",
                counted(report.dropped_refs, "ref")
            ));
        }
        lines.extend(held_line(self.held(), &self.top, flags));
        if report.evicted > 0 {
            lines.push(format!(
                "purged the trash of {} in this workspace, to stay within filesystem.trash.max_size",
                counted(report.evicted, "earlier run")
            ));
        }
        lines.extend(report.first_loss.as_ref().map(|why| {
            let lost = counted(report.lost, "change");
            format!("WARNING: {lost} cannot be undone, since {why}; see `egressd audit log`")
        }));
        lines
    }

    pub(super) fn json(&self) -> serde_json::Value {
        let report = &self.outcome.history;
        json!({
            "files": report.files,
            "folders": report.folders,
            "bytes": report.bytes,
            "not_kept": report.lost,
            "changed": report.counts.changed,
            "deleted": report.counts.deleted,
        })
    }
}
