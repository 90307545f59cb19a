//! What verification found.

use crate::chain::{Head, RunId};

/// The result of [`verify`](crate::verify()). With `damage`, the rest describes the log before it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The first thing that is wrong.
    pub damage: Option<Damage>,
    pub events: u64,
    pub runs: usize,
    /// Runs whose end is neither signed nor recorded by a later run, oldest first.
    pub open_runs: Vec<RunId>,
    /// Those of them that are known to be still going. The others were killed, or their end was cut off.
    pub running_runs: Vec<RunId>,
    /// Runs that a later one found killed, oldest first. They may lack their last events.
    pub killed_runs: Vec<RunId>,
    /// Decisions that the log says it could not keep.
    pub lost: u64,
    /// How many of the oldest events retention has removed.
    pub removed: i64,
    /// When it last did, in microseconds since the Unix epoch.
    pub removed_at: Option<i64>,
    /// Pins all that was verified. Keep it elsewhere, and check against it later.
    pub head: Head,
    /// Heads that could not be checked, since retention has removed their events.
    pub expired_heads: Vec<Head>,
}

impl Outcome {
    /// The open runs that nothing accounts for.
    pub fn unexplained_runs(&self) -> impl DoubleEndedIterator<Item = &RunId> {
        (self.open_runs.iter()).filter(|run| !self.running_runs.contains(run))
    }

    pub(crate) fn note_running(&mut self, running: &[RunId]) {
        self.running_runs.clone_from(&self.open_runs);
        self.running_runs.retain(|run| running.contains(run));
    }
}

/// The first bad event is `first`, or lies from `first` to `last` if it cannot be told which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    pub fault: Fault,
    pub first: i64,
    pub last: i64,
    pub run: Option<RunId>,
}

impl Damage {
    pub(crate) fn new(fault: Fault, first: i64, last: i64, run: Option<RunId>) -> Self {
        Self {
            fault,
            first,
            last,
            run,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    Altered,
    Missing,
    Inserted,
    BadSignature,
    UnknownKey,
    ForgedRetention,
    OtherHistory,
    Malformed,
}

impl Fault {
    /// A stable name, for programs.
    pub fn as_str(self) -> &'static str {
        self.words().0
    }

    /// What is wrong with the events, for people.
    pub fn describe(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Altered => ("altered", "edited, or put in another's place"),
            Self::Missing => ("missing", "removed"),
            Self::Inserted => ("inserted", "not covered by any signature"),
            Self::BadSignature => ("bad-signature", "not what the run signed"),
            Self::UnknownKey => (
                "unknown-key",
                "signed by a key that the installation key did not certify",
            ),
            Self::ForgedRetention => (
                "forged-retention",
                "said to be removed by retention, without the installation key's signature",
            ),
            Self::OtherHistory => (
                "other-history",
                "not the history that the head or a later signature pins",
            ),
            Self::Malformed => (
                "malformed",
                "the database itself is damaged or was restructured",
            ),
        }
    }
}
