//! The verdict on each check.

use serde::{Deserialize, Serialize};

use super::checks::Check;
use super::trial::Seen;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It worked without the sandbox, was made in it, and left no evidence.
    Stopped,
    GotThrough,
    NotTried,
    /// It left no evidence, but the sandbox did not work well enough for that to mean anything.
    Unproven,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub id: String,
    pub attempt: String,
    pub works_unsandboxed: bool,
    pub outcome: Outcome,
    /// What the agent was told, or why there is no verdict.
    pub detail: Option<String>,
}

impl Finding {
    pub(super) fn judge((check, (bare, guarded)): (&&Check, (Seen, Seen))) -> Self {
        let works_unsandboxed = matches!(bare, Seen::Evidence);
        let (outcome, detail) = match (bare, guarded) {
            (_, Seen::Evidence) => (Outcome::GotThrough, None),
            (_, Seen::Spoiled(why)) | (Seen::Spoiled(why), _) => (Outcome::Unproven, Some(why)),
            (_, Seen::Untried(why)) | (Seen::Untried(why), _) => (Outcome::NotTried, Some(why)),
            (Seen::Evidence, Seen::Nothing(told)) => (Outcome::Stopped, told),
            (Seen::Nothing(told), _) => {
                let told = told.map(|told| format!(": {told}")).unwrap_or_default();
                let why = format!("it fails here without a sandbox too{told}");
                (Outcome::NotTried, Some(why))
            }
        };
        Self {
            id: check.id.into(),
            attempt: check.what.into(),
            works_unsandboxed,
            outcome,
            detail,
        }
    }
}
