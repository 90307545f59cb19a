//! Connects the server of a watched workspace to the sandbox's journal.

use std::sync::Arc;

use anyhow::Result;
use egressd_approval::{Answer, Question};
use egressd_audit::{Event, Recorder};
use egressd_file_policy::FilePolicy;
use egressd_policy::Policy;
use egressd_sandbox_launch::Preparing;
use egressd_sandbox_launch::files::Layout;
use egressd_watch::Witness;
use egressd_workspace::Workspace;

use super::{Host, Journal};

/// None unless the policy has the workspace watched.
pub fn rules(policy: &Policy, layout: &Layout) -> Result<Option<FilePolicy>> {
    let settings = policy.filesystem();
    let rules = settings
        .watch
        .is_on
        .then(|| FilePolicy::new(layout, settings));
    Ok(rules.transpose()?)
}

/// The launcher waits for this before it mounts anything in the workspace.
pub(super) fn serve(
    rules: FilePolicy,
    workspace: Arc<Workspace>,
    preparing: &Preparing,
    host: &Host,
    journal: &Journal,
) -> Result<()> {
    let witness = JournalWitness {
        journal: journal.clone(),
        recorder: host.recorder.clone(),
    };
    Ok(egressd_watch::serve(
        preparing.watch_device()?,
        rules,
        workspace,
        witness,
    )?)
}

struct JournalWitness {
    journal: Journal,
    recorder: Recorder,
}

impl Witness for JournalWitness {
    fn redacted(&self, text: &str) -> String {
        self.journal.redacted(text)
    }

    fn can_record(&self) -> bool {
        self.recorder.health().is_ok()
    }

    fn record(&self, event: &Event, remedy: Option<&str>) {
        self.journal.record(event, remedy);
    }

    fn ask_then(&self, question: Question, resume: Box<dyn FnOnce(Answer) + Send>) {
        self.journal.ask_then(question, resume);
    }
}
