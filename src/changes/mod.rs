//! `egressd diff`, `undo` and `accept`: what sandboxes have changed in the files.

pub(crate) mod accept;
pub(crate) mod diff;
mod refs;
pub(crate) mod undo;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use egressd_history::Store;
use egressd_runtime::units::{counted, parse_time};
use egressd_sandbox_launch::files::real_path;
use egressd_workspace::{Choice, Review, Unmatched};

use crate::context::Context;
use crate::terminal::notice;
use crate::trash::selection::without_dots;

#[derive(Args)]
struct Place {
    /// Only these files, or what is in these folders
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The workspace [default: the one that the current folder lies in]
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,
}

#[derive(Args, Default)]
struct Period {
    /// This run or session: the start of its id [default: the last that changed anything]
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    run: Option<String>,
    /// All changes from this time on: 15m, 7d, 2026-01-31, 2026-01-31T14:00+01:00
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Also the bookkeeping: git's refs and index, and agents' logs and logins
    #[arg(long)]
    all: bool,
}

fn review(place: &Place, period: &Period, context: &Context) -> Result<Review> {
    let state = real_path(&context.state_dir()?);
    let here = place.repo.as_deref().unwrap_or(".".as_ref());
    let here = here
        .canonicalize()
        .with_context(|| format!("cannot use {here:?}"))?;
    let mut paths = Vec::new();
    for typed in &place.paths {
        let plain = without_dots(
            &std::path::absolute(typed).with_context(|| format!("cannot use {typed:?}"))?,
        );
        // The history knows a file by its real folder, unless that has become a link since.
        paths.extend(
            plain
                .parent()
                .zip(plain.file_name())
                .map(|(folder, name)| real_path(folder).join(name)),
        );
        paths.push(plain);
    }
    let choice = Choice {
        run: period.run.clone(),
        since: period.since,
        has_noise: period.all,
        paths,
    };
    let skip = |folder: &Path, cause| notice(format_args!("left out {folder:?}: {cause}"));
    let runs = Store::new(&state)
        .runs(skip)
        .context("cannot read the history")?;
    let name = period.run.as_deref().unwrap_or_default();
    let review =
        match Review::open(&state, runs, &here, choice).context("cannot read the history")? {
            Ok(review) => review,
            Err(Unmatched::Ambiguous) => {
                bail!("{name:?} is the start of several runs' ids; give more of it")
            }
            Err(Unmatched::Unknown) => {
                bail!("the history has no run {name:?}: it changed nothing, or was purged")
            }
        };
    if let damaged @ 1.. = review.changes.damaged {
        notice(format_args!(
            "left out {}",
            counted(damaged as u64, "damaged record")
        ));
    }
    Ok(review)
}

/// For the run that an undo or an accept is.
fn new_id() -> Result<String> {
    Ok(format!("{:016x}", getrandom::u64()?))
}

/// What a later command needs in order to find the same state.
pub(crate) fn state_flag(context: &Context) -> String {
    let flag = |state: &PathBuf| {
        format!(
            " --state {}",
            egressd_runtime::sandbox::summary::quoted(&state.to_string_lossy())
        )
    };
    context.state.as_ref().map(flag).unwrap_or_default()
}
