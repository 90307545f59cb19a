//! A sandbox's trash: its settings, its audit events, and its part of the summary.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use egressd_audit::{Event, Kind, Verdict};
use egressd_policy::{Policy, TrashFull, TrashSettings};
use egressd_sandbox_launch::files::Layout;
use egressd_trash::{Event as Happening, Noise, Report, Settings, Store, Trash};
use serde_json::json;

use super::summary::quoted;
use super::{Host, Journal};
use crate::units::{counted, size};

const RULE: &str = "trash";
const FULL_REMEDY: &str =
    "see `egressd trash purge`, or filesystem.trash: max_size, exclude and on_full";

/// `None` if it is off.
pub fn settings<'p>(policy: &'p Policy, layout: &Layout) -> Option<&'p TrashSettings> {
    let is_ci = layout.environment().get("CI").is_some_and(|value| {
        !["", "0", "false", "no", "off"]
            .iter()
            .any(|word| value.eq_ignore_ascii_case(word))
    });
    policy.filesystem().trash.in_force(is_ci)
}

pub(super) struct Keeping {
    pub(super) trash: Arc<Trash>,
    /// The flags that choose this run for `egressd trash`.
    flags: String,
}

impl Keeping {
    /// A file born before `started` is older than the run.
    pub(super) fn start(
        policy: &Policy,
        layout: &Layout,
        started: SystemTime,
        host: &Host,
        journal: &Journal,
    ) -> Result<Option<Self>> {
        let Some(written) = settings(policy, layout) else {
            return Ok(None);
        };
        let run = match journal.client() {
            "" => host.recorder.run().to_string(),
            session => session.to_owned(),
        };
        let mut flags = format!("--run {}", quoted(&run));
        if host.locations.has_own_state() {
            let state = host.locations.state_dir()?;
            flags += &format!(" --state {}", quoted(&state.to_string_lossy()));
        }
        let settings = Settings {
            store: Store::new(&host.locations.state_dir()?),
            run,
            started,
            workspace: layout.workspace().into(),
            mounts: layout.mounts().clone(),
            reserved: layout.absent().into(),
            max_age: written.max_age,
            max_size: written.max_size,
            exclude: written.exclude.clone(),
            keep: written.keep.clone(),
            refuses_when_full: written.on_full == TrashFull::Refuse,
        };
        let (journal, workspace) = (journal.clone(), settings.workspace.clone());
        let trash = Trash::new(settings, move |what| record(&journal, &workspace, what));
        Ok(Some(Self {
            trash: Arc::new(trash),
            flags,
        }))
    }

    pub(super) fn finish(self) -> Trashed {
        Trashed {
            report: self.trash.finish(),
            flags: self.flags,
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
            let (target, reason) = (named(path), format!("not deleted, since {why}"));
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

/// What went to the trash, and what should have.
#[derive(Default)]
pub(crate) struct Trashed {
    report: Report,
    flags: String,
}

impl Trashed {
    pub(super) fn lines(&self) -> Vec<String> {
        let (report, flags, mut lines) = (&self.report, &self.flags, Vec::new());
        let files = format!("{} ({})", counted(report.files, "file"), size(report.bytes));
        let folders = counted(report.folders, "folder");
        let what = match (report.files, report.folders) {
            (0, 0) => None,
            (_, 0) => Some(files),
            (0, _) => Some(folders),
            _ => Some(format!("{files} and {folders}")),
        };
        lines.extend(what.map(|what| {
            format!("{what} went to the trash; to undo that: egressd trash restore {flags}")
        }));
        if report.unsure > 0 {
            lines.push(format!(
                "kept {} that may be the command's own: egressd trash list --all {flags}",
                counted(report.unsure, "deleted file"),
            ));
        }
        if report.evicted > 0 {
            lines.push(format!(
                "purged the trash of {} in this workspace, to stay within filesystem.trash.max_size",
                counted(report.evicted, "earlier run")
            ));
        }
        lines.extend(report.first_loss.as_ref().map(|why| {
            let lost = counted(report.lost, "delete");
            format!("WARNING: {lost} cannot be undone, since {why}; see `egressd audit log`")
        }));
        lines
    }

    pub(super) fn json(&self) -> serde_json::Value {
        let report = &self.report;
        json!({
            "files": report.files,
            "folders": report.folders,
            "bytes": report.bytes,
            "not_kept": report.lost,
        })
    }
}
