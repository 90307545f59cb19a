//! The arguments that choose entries, for every `trash` command.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use egressd_history::{Item, Noise, Run, Store};

use crate::terminal::notice;
use egressd_runtime::units::{counted, parse_time};

#[derive(Args)]
pub(super) struct Selection {
    /// Only these files, or what was in these folders
    #[arg(value_name = "PATH")]
    pub(super) paths: Vec<PathBuf>,
    /// Only this run or session: the start of its id, or `last`
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub(super) run: Option<String>,
    /// Only what was deleted from this time on: 15m, 7d, 2026-01-31, 2026-01-31T14:00+01:00
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub(super) since: Option<i64>,
    /// Only what was deleted before this time
    #[arg(long, visible_alias = "older-than", value_name = "TIME", value_parser = parse_time)]
    pub(super) until: Option<i64>,
}

/// A PATH argument, in each form under which the trash may know it.
pub(super) struct Wanted<'a> {
    pub(super) typed: &'a Path,
    forms: Vec<PathBuf>,
}

impl Selection {
    /// The chosen runs, the oldest first.
    pub(super) fn runs(&self, store: &Store) -> Result<Vec<Arc<Run>>> {
        if let (Some(since), Some(until)) = (self.since, self.until) {
            ensure!(since <= until, "--since is later than --until");
        }
        let skip = |folder: &Path, cause| notice(format_args!("left out {folder:?}: {cause}"));
        let mut runs = store.runs(skip).context("cannot read the trash")?;
        if let Some(name) = &self.run {
            let id = find_run(&runs, name)?;
            runs.retain(|run| run.id() == id);
        }
        Ok(runs)
    }

    /// What `run` holds from the chosen time, wherever it was.
    pub(super) fn items(&self, run: &Arc<Run>) -> Result<Vec<Item>> {
        let folder = run.folder();
        let (mut items, damaged) = match run.items() {
            // Another command has just removed it.
            Err(_) if !folder.exists() => return Ok(Vec::new()),
            read => read.with_context(|| format!("cannot read {folder:?}"))?,
        };
        if damaged > 0 {
            let records = counted(damaged as u64, "damaged record");
            notice(format_args!(
                "left out {records}; the files are still in {folder:?}"
            ));
        }
        let period = self.since.unwrap_or(i64::MIN)..self.until.unwrap_or(i64::MAX);
        items.retain(|item| period.contains(&item.entry.time));
        Ok(items)
    }

    pub(super) fn wanted(&self, runs: &[Arc<Run>]) -> Result<Vec<Wanted<'_>>> {
        let wanted = self.paths.iter().map(|typed| {
            let absolute = std::path::absolute(typed);
            let plain = without_dots(&absolute.with_context(|| format!("cannot use {typed:?}"))?);
            let mut forms = vec![plain.clone()];
            let is_related = |run: &Arc<Run>| {
                plain.starts_with(run.workspace()) || run.workspace().starts_with(&plain)
            };
            // Links are followed only on the way to a workspace: those in it may be an agent's.
            if !runs.iter().any(is_related) {
                forms.extend(runs.iter().find_map(|run| through_links(&plain, run)));
                let named = runs.first().filter(|_| self.run.is_some());
                forms.extend(named.map(|run| without_dots(&run.workspace().join(typed))));
            }
            Ok(Wanted { typed, forms })
        });
        wanted.collect()
    }
}

impl Wanted<'_> {
    /// Whether `path` in the item's workspace is this one or lies in it.
    pub(super) fn covers(&self, item: &Item, path: &Path) -> bool {
        let whole = item.run.workspace().join(path);
        !path.as_os_str().is_empty() && self.forms.iter().any(|form| whole.starts_with(form))
    }

    /// Whether this is the item's own path, and not a folder's above it.
    pub(super) fn names(&self, item: &Item) -> bool {
        (self.forms).contains(&item.run.workspace().join(&item.entry.path))
    }
}

/// Whether any of `wanted` covers the item under either of its names. No PATH means every path.
pub(super) fn is_chosen(wanted: &[Wanted], item: &Item) -> bool {
    let covers =
        |one: &Wanted| one.covers(item, &item.entry.path) || one.covers(item, &item.entry.moved_to);
    wanted.is_empty() || wanted.iter().any(covers)
}

fn find_run(runs: &[Arc<Run>], name: &str) -> Result<String> {
    if name == "last" {
        let here = std::env::current_dir().unwrap_or_default();
        let nearby = runs.iter().filter(|run| here.starts_with(run.workspace()));
        let is_more_than_gits = |run: &&Arc<Run>| {
            let (items, _) = run.items().unwrap_or_default();
            (items.iter()).any(|item| item.entry.noise != Some(Noise::Git))
        };
        let nearby = (nearby.clone().rfind(is_more_than_gits)).or(nearby.clone().next_back());
        let why = "the trash holds nothing from this folder; see `egressd trash list --runs`";
        return Ok(nearby.context(why)?.id().into());
    }
    let ids = runs.iter().map(|run| run.id());
    let ids: BTreeSet<_> = ids.filter(|id| id.starts_with(name)).collect();
    match ids.first() {
        Some(&id) if id == name || ids.len() == 1 => Ok(id.into()),
        Some(_) => bail!("{name:?} is the start of several runs' ids; give more of it"),
        None => bail!("the trash holds no run {name:?}; see `egressd trash list --runs`"),
    }
}

pub(crate) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = plain.pop(),
            other => plain.push(other),
        }
    }
    plain
}

fn through_links(path: &Path, run: &Run) -> Option<PathBuf> {
    let is_workspace = |above: &&Path| {
        above
            .canonicalize()
            .is_ok_and(|real| real == run.workspace())
    };
    let top = path.ancestors().filter(is_workspace).last()?;
    Some(run.workspace().join(path.strip_prefix(top).ok()?))
}
