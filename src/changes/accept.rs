//! `egressd accept`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use egressd_workspace::Accepted;
use serde_json::json;

use super::{Period, Place, new_id, review, state_flag};
use crate::EXIT_NEGATIVE;
use crate::context::Context;
use crate::terminal::notice;
use crate::trash::names::{Names, set_path};

#[derive(Args)]
#[command(
    after_help = "Read the changes first, with `egressd diff`. Exits 1 if one of them stays held."
)]
pub(crate) struct Flags {
    #[command(flatten)]
    place: Place,
    /// Also replace a file that you have changed since
    #[arg(long, visible_alias = "force", short = 'f')]
    overwrite: bool,
}

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let (review, id) = (
        review(&flags.place, &Period::default(), context)?,
        new_id()?,
    );
    let (outcomes, names) = (review.accept(&id, flags.overwrite), Names::new());
    ensure!(
        !outcomes.is_empty() || flags.place.paths.is_empty(),
        "no change is held there; see `egressd diff --stat`"
    );
    for (path, outcome) in &outcomes {
        let (word, reason) = match outcome {
            Ok(Accepted::Applied) => ("accepted", None),
            Ok(Accepted::Conflict) => (
                "conflict",
                Some("you have changed it since; --overwrite replaces your version".into()),
            ),
            Err(cause) => ("failed", Some(cause.to_string())),
        };
        let mut object = json!({"outcome": word, "reason": reason});
        set_path(
            &mut object,
            "path",
            path.strip_prefix(&review.workspace).unwrap_or(path),
        );
        match reason {
            _ if context.json => writeln!(io::stdout(), "{object}")?,
            Some(reason) => notice(format_args!("{} stays held: {reason}", names.path(path))),
            None => notice(format_args!("accepted {}", names.path(path))),
        }
    }
    let accepted = outcomes
        .iter()
        .filter(|(_, outcome)| matches!(outcome, Ok(Accepted::Applied)))
        .count();
    match accepted {
        0 if outcomes.is_empty() => notice("no change is held here"),
        0 => {}
        _ => notice(format_args!(
            "to take that back: egressd undo --run {id}{}",
            state_flag(context)
        )),
    }
    Ok(ExitCode::from(if accepted == outcomes.len() {
        0
    } else {
        EXIT_NEGATIVE
    }))
}
