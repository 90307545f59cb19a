//! A run's own events. Each goes to the audit log and, like the proxy's, into the tally.

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use egressd_audit::{Event, Kind, Recorder, Verdict};
use egressd_dlp::{Engine, Finding};
use egressd_policy::DlpAction;
use egressd_proxy::Decision;
use egressd_sandbox_launch::files::Aftermath;
use egressd_sandbox_launch::{Layers, Stream};

use super::summary::{quoted, redacted};
use super::tally::Tally;

const SSH_PORT: u16 = 22;

#[derive(Clone)]
pub(super) struct Journal {
    recorder: Recorder,
    engine: Engine,
    tally: Arc<Mutex<Tally>>,
}

impl Journal {
    pub(super) fn new(recorder: Recorder, engine: Engine) -> Self {
        Self {
            recorder,
            engine,
            tally: Arc::default(),
        }
    }

    /// Counts the proxy's events, which it records itself.
    pub(super) fn observer(&self) -> impl Fn(&Decision) + Send + Sync + use<> {
        let journal = self.clone();
        move |decision| {
            if decision.event.port == SSH_PORT && decision.event.verdict != Verdict::Deny {
                journal.lock().used_ssh = true;
            }
            let is_news = decision.event.verdict != Verdict::Allow
                && decision.event.detail("phase") != "close".into();
            if is_news || decision.remedy.is_some() {
                journal
                    .lock()
                    .add(decision.event, decision.remedy, decision.allow_entry);
            }
        }
    }

    pub(super) fn tally(&self) -> Tally {
        std::mem::take(&mut self.lock())
    }

    pub(super) fn start(
        &self,
        command: &[OsString],
        policy: &str,
        layers: &Layers,
        workspace: &Path,
    ) {
        // Each word by itself first, since quoting changes a secret that has a quote in it; then the
        // whole, since one word may be the label of the next.
        let before = std::iter::once(None).chain(command.iter().map(|word| word.to_str()));
        let words: Vec<_> = command
            .iter()
            .zip(before)
            .map(|(word, before)| {
                quoted(&without_logins(
                    &redacted(&self.engine, &word.to_string_lossy()),
                    before,
                ))
            })
            .collect();
        let command = redacted(&self.engine, &words.join(" "));
        let (layers, workspace) = (layers.names().join(","), workspace.to_string_lossy());
        let details = [
            ("policy", policy.into()),
            ("layers", layers.as_str().into()),
            ("workspace", (*workspace).into()),
        ];
        self.recorder.record(
            &Event::new(Kind::Start, Verdict::Allow)
                .target(&command)
                .details(&details),
        );
    }

    pub(super) fn end(&self, exit: u8) {
        self.recorder
            .record(&Event::new(Kind::End, Verdict::Allow).details(&[("exit", exit.into())]));
    }

    pub(super) fn output_finding(&self, finding: &Finding, action: DlpAction, stream: Stream) {
        let verdict = match action {
            DlpAction::Block => Verdict::Deny,
            DlpAction::Redact => Verdict::Redact,
            DlpAction::Report | DlpAction::Off => Verdict::Report,
        };
        let place = match stream {
            Stream::Terminal => "terminal",
            Stream::Error => "stderr",
            _ => "stdout",
        };
        let fingerprint = finding.fingerprint().to_string();
        let details = [
            ("fingerprint", fingerprint.as_str().into()),
            ("name", finding.known_name().into()),
        ];
        let event = Event::new(Kind::Dlp, verdict)
            .target(place)
            .rule(finding.rule().id());
        let event = event
            .reason("a secret in the command's output")
            .details(&details);
        self.recorder.record(&event);
        self.lock().add(&event, None, None);
    }

    pub(super) fn aftermath(&self, aftermath: &Aftermath) {
        let record = |target: &str, rule, reason| {
            let target = redacted(&self.engine, target);
            self.recorder.record(
                &Event::new(Kind::File, Verdict::Deny)
                    .target(&target)
                    .rule(rule)
                    .reason(reason),
            );
        };
        for file in &aftermath.set_aside {
            let reason = match file.moved_to {
                Ok(_) => "it was created at a read-only path, and was set aside",
                Err(_) => "it was created at a read-only path, and could not be set aside",
            };
            record(&file.path.to_string_lossy(), "set-aside", reason);
        }
        for setting in &aftermath.dropped_git_settings {
            record(setting, "git-config", "this git setting was not kept");
        }
    }

    fn lock(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Leaves out the query of each URL in an argument, and the password of a `-u user:password`.
fn without_logins(word: &str, before: Option<&str>) -> String {
    if let (Some("-u" | "--user" | "-U" | "--proxy-user"), Some((user, _))) =
        (before, word.split_once(':'))
    {
        return format!("{user}:…");
    }
    let is_end = |c: char| c.is_whitespace() || matches!(c, '\'' | '"');
    let shorten = |piece: &str| match piece.split_once('?') {
        Some((url, query)) if url.contains("://") => {
            format!("{url}?…{}", query.trim_start_matches(|c| !is_end(c)))
        }
        _ => piece.to_owned(),
    };
    word.split_inclusive(is_end).map(shorten).collect()
}
