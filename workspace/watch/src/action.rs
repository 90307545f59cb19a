//! What the command wants to do, as it is judged, asked about and recorded.

use std::path::{Path, PathBuf};

use egressd_approval::{Question, Topic};
use egressd_audit::{Event, Kind, Verdict};
use egressd_file_policy::Ruling;
use egressd_policy::{Action, Decision, Remedy};
use rustix::io::Errno;

use crate::workspace::Workspace;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Operation {
    /// As the audit log names it.
    verb: &'static str,
    path: PathBuf,
    to: Option<PathBuf>,
}

impl Operation {
    pub(crate) fn new(verb: &'static str, path: &Path) -> Self {
        Self {
            verb,
            path: path.to_owned(),
            to: None,
        }
    }

    pub(crate) fn to(mut self, path: &Path) -> Self {
        self.to = Some(path.to_owned());
        self
    }
}

/// Who attempts an operation, and what a person has just allowed them.
pub(crate) struct Attempt {
    pub(crate) pid: u32,
    pub(crate) approved: Option<Operation>,
}

/// An action that a rule holds.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Asked {
    pub(crate) action: Operation,
    rule: String,
}

/// Why an operation was not carried out.
pub(crate) enum Stop {
    Error(Errno),
    Ask(Asked),
}

impl From<Errno> for Stop {
    fn from(error: Errno) -> Self {
        Self::Error(error)
    }
}

impl Workspace {
    /// Does `work` if the ruling allows it. What was done or refused is recorded before the command
    /// hears of it.
    pub(crate) fn carry_out<T>(
        &self,
        attempt: &Attempt,
        action: Operation,
        ruling: Ruling,
        work: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Stop> {
        self.admit(attempt, &action, &ruling)?;
        if !self.witness.can_record() {
            return Err(Errno::IO.into());
        }
        let done = work()?;
        match ruling.action {
            Action::Ask => self.record(
                &action,
                &ruling.decision.answered(Action::Allow, "it was approved"),
            ),
            _ => self.record(&action, &ruling),
        }
        Ok(done)
    }

    /// Records only a refusal.
    pub(crate) fn admit(
        &self,
        attempt: &Attempt,
        action: &Operation,
        ruling: &Ruling,
    ) -> Result<(), Stop> {
        match ruling.action {
            Action::Allow => Ok(()),
            Action::Ask if attempt.approved.as_ref() == Some(action) => Ok(()),
            Action::Ask => Err(Stop::Ask(Asked {
                action: action.clone(),
                rule: ruling.rule.to_string(),
            })),
            Action::Deny => {
                self.record(action, ruling);
                Err(ruling.error.into())
            }
        }
    }

    pub(crate) fn record_refusal(&self, asked: &Asked, reason: &str) {
        self.record(&asked.action, &Decision::deny(&asked.rule, reason));
    }

    pub(crate) fn question(&self, Asked { action, rule }: &Asked) -> Question {
        let (path, to) = self.shown_paths(action);
        let question = Question::new(
            Topic::File,
            &sentence(action.verb, &path, to.as_deref()),
            rule,
        );
        let is_exact = |shown: &str, path: &Path| self.backing.relative(path).as_os_str() == shown;
        let mut pairs = to.iter().zip(&action.to).chain([(&path, &action.path)]);
        if pairs.all(|(shown, path)| is_exact(shown, path)) {
            return question;
        }
        question.exactly(format!("{} {:?} {:?}", action.verb, action.path, action.to).as_bytes())
    }

    fn record(&self, action: &Operation, decision: &Decision) {
        let (path, to) = self.shown_paths(action);
        let target = sentence(action.verb, &path, to.as_deref());
        let details = [
            ("operation", action.verb.into()),
            ("path", path.as_str().into()),
            ("to", to.as_deref().into()),
        ];
        let verdict = if decision.is_allowed() {
            Verdict::Allow
        } else {
            Verdict::Deny
        };
        let event = Event::new(Kind::File, verdict)
            .target(&target)
            .details(&details);
        let remedy = decision.remedy.as_ref().map(Remedy::to_string);
        self.witness.record(
            &event.rule(&decision.rule).reason(&decision.reason),
            remedy.as_deref(),
        );
    }

    fn shown_paths(&self, action: &Operation) -> (String, Option<String>) {
        let shown = |path: &Path| {
            self.witness
                .redacted(&self.backing.relative(path).to_string_lossy())
        };
        (shown(&action.path), action.to.as_deref().map(shown))
    }
}

/// A name must not be able to pose as the rest of the sentence.
fn sentence(verb: &str, path: &str, to: Option<&str>) -> String {
    let quoted = |path: &str| match path
        .contains(|c: char| c.is_whitespace() || c.is_control() || c == '"')
    {
        true => format!("{path:?}"),
        false => path.to_owned(),
    };
    let verb = match verb {
        "read-write" => "read and write",
        "attributes" => "change the attributes of",
        plain => plain,
    };
    match to {
        Some(to) => format!("{verb} {} to {}", quoted(path), quoted(to)),
        None => format!("{verb} {}", quoted(path)),
    }
}
