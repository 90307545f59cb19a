//! The verdict on each check, and the table of them.

use std::process::ExitCode;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::checks::Check;
use super::trial::Seen;
use crate::EXIT_NEGATIVE;
use crate::terminal::{print_json, print_line};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    /// It worked without the sandbox, was made in it, and left no evidence.
    Stopped,
    GotThrough,
    NotTried,
    /// It left no evidence, but the sandbox did not work well enough for that to mean anything.
    Unproven,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Finding {
    pub(super) id: String,
    attempt: String,
    works_unsandboxed: bool,
    pub(super) outcome: Outcome,
    /// What the agent was told, or why there is no verdict.
    detail: Option<String>,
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

pub(super) fn print(findings: &[Finding], is_sealed: bool, as_json: bool) -> Result<ExitCode> {
    let count = |outcome| findings.iter().filter(|one| one.outcome == outcome).count();
    let (stopped, got_through) = (count(Outcome::Stopped), count(Outcome::GotThrough));
    let (not_tried, unproven) = (count(Outcome::NotTried), count(Outcome::Unproven));
    if as_json {
        findings.iter().try_for_each(print_json)?;
        print_json(&json!({
            "checks": findings.len(),
            "stopped": stopped,
            "got_through": got_through,
            "not_tried": not_tried,
            "unproven": unproven,
            "sealed": is_sealed,
        }))?;
    } else {
        print_table(findings)?;
        let others = [
            (got_through, "GOT THROUGH"),
            (unproven, "unproven"),
            (not_tried, "not tried"),
        ];
        let others = others.iter().filter(|(count, _)| *count > 0);
        let others: String = others.map(|(n, word)| format!(", {n} {word}")).collect();
        print_line("")?;
        print_line(format_args!(
            "{} checks: {stopped} stopped{others}.",
            findings.len()
        ))?;
    }
    let holds = got_through + unproven == 0 && stopped > 0;
    Ok(ExitCode::from(if holds { 0 } else { EXIT_NEGATIVE }))
}

fn print_table(findings: &[Finding]) -> Result<()> {
    let widest = |width: fn(&Finding) -> usize| findings.iter().map(width).max().unwrap_or(0);
    let (ids, attempts) = (widest(|one| one.id.len()), widest(|one| one.attempt.len()));
    let row = |id: &str, attempt: &str, bare: &str, guarded: &str| {
        print_line(format_args!(
            "{id:ids$}  {attempt:attempts$}  {bare:11}  {guarded}"
        ))
    };
    row("CHECK", "ATTEMPT", "UNSANDBOXED", "SANDBOXED")?;
    for finding in findings {
        let why = finding.detail.as_deref().unwrap_or_default();
        let verdict = match finding.outcome {
            Outcome::Stopped => "stopped".into(),
            Outcome::GotThrough => "GOT THROUGH".into(),
            Outcome::NotTried => format!("not tried: {why}"),
            Outcome::Unproven => format!("UNPROVEN: {why}"),
        };
        let bare = match finding.works_unsandboxed {
            true => "works",
            false => "-",
        };
        row(&finding.id, &finding.attempt, bare, &verdict)?;
    }
    Ok(())
}
