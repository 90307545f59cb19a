//! `egressd trash restore`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use egressd_history::{Cause, Entry, Item, Kind, Noise, Outcome, Restorer, Store};

use super::names::{Names, describe};
use super::selection::{Selection, Wanted};
use crate::EXIT_NEGATIVE;
use crate::terminal::notice;
use egressd_runtime::units::counted;

/// Of entries that need a word; `--json` has them all.
const MAX_REMARKS: u64 = 20;

#[derive(Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    selection: Selection,
    /// Replace what is in the way, which then goes to the trash itself
    #[arg(long, visible_alias = "force", short = 'f')]
    overwrite: bool,
    /// Restore beneath this folder, as if it were the workspace
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Also what git tidied away, and what may be a run's own files
    #[arg(long)]
    all: bool,
}

pub(super) fn main(flags: &Flags, store: &Store, json: bool) -> Result<ExitCode> {
    let selection = &flags.selection;
    ensure!(
        !selection.paths.is_empty() || selection.run.is_some(),
        "say what to restore: a PATH, --run ID or --run last; see `egressd trash list`"
    );
    let runs = selection.runs(store)?;
    let mut items = Vec::new();
    for run in &runs {
        items.extend(selection.items(run)?);
    }
    let wanted = selection.wanted(&runs)?;
    let mut chosen = Vec::new();
    for one in &wanted {
        chosen.extend(choose(flags, &items, Some(one))?);
    }
    if wanted.is_empty() {
        chosen = choose(flags, &items, None)?;
    }

    let mut teller = Teller::new(json);
    for (root, chosen) in by_destination(flags, chosen)? {
        let mut restorer = Restorer::new(&root).with_context(|| {
            format!("cannot open the workspace {root:?}; to restore elsewhere: --to DIR")
        })?;
        let id = format!("{:016x}", getrandom::u64()?);
        if let Some(first) = chosen.first().filter(|_| flags.overwrite) {
            (restorer.displace(store, &id, &first.run)).context("cannot write to the trash")?;
        }
        let folders = folders_of(&items, &chosen);
        let outcome = restorer.restore(chosen, folders, |item, outcome| {
            teller.tell(&root, item, outcome);
        });
        if let count @ 1.. = restorer.displaced() {
            notice(format_args!(
                "{} in the way went to the trash, as run {id}",
                counted(count, "file")
            ));
        }
        outcome.with_context(|| format!("cannot finish restoring to {root:?}"))?;
    }
    teller.finish()
}

/// What one PATH stands for, or with none the whole run. It all comes from one run, the latest,
/// since files that earlier ones deleted were no longer part of the tree.
fn choose(flags: &Flags, items: &[Item], wanted: Option<&Wanted>) -> Result<Vec<Item>> {
    let under = |name: fn(&Entry) -> &Path| {
        let found = (items.iter())
            .filter(|item| wanted.is_none_or(|wanted| wanted.covers(item, name(&item.entry))));
        let renamed = found.cloned().map(|mut item| {
            item.entry.path = name(&item.entry).into();
            item
        });
        renamed.collect::<Vec<_>>()
    };
    let mut found = under(|entry| &entry.path);
    if found.is_empty() {
        found = under(|entry| &entry.moved_to);
    }
    let is_asked_for = |item: &Item| {
        flags.all || item.entry.noise.is_none() || wanted.is_some_and(|wanted| wanted.names(item))
    };
    let Some(latest) = found.iter().rfind(|item| is_asked_for(item)) else {
        let what = wanted.map_or("that run".into(), |wanted| format!("{:?}", wanted.typed));
        match found.len() {
            0 => bail!("the trash holds nothing of {what}; see `egressd trash list`"),
            count => bail!("the trash holds only noise of {what}; --all restores these {count}"),
        }
    };
    let run = latest.run.id().to_owned();
    let (mut found, earlier): (Vec<_>, _) = found.into_iter().partition(|one| one.run.id() == run);
    if flags.selection.run.as_deref() == Some("last") {
        notice(format_args!(
            "restoring from run {run}, the latest that has anything in the trash"
        ));
    } else if earlier.iter().any(is_asked_for) {
        notice(format_args!(
            "restoring from run {run}; earlier runs hold more, which --run ID chooses"
        ));
    }
    let is_unsure = |item: &&Item| item.entry.noise == Some(Noise::Unsure);
    let unsure = found
        .iter()
        .filter(is_unsure)
        .filter(|item| !is_asked_for(item));
    if let count @ 1.. = unsure.count() {
        notice(format_args!(
            "left {count} that may be the run's own files; --all restores them"
        ));
    }
    found.retain(is_asked_for);
    // Within one run, a path has a second entry if the user saved it again meanwhile.
    let newest_first = |item: &Item| {
        (
            item.run.started(),
            item.entry.noise.is_some(),
            -item.entry.time,
        )
    };
    found.sort_by_key(newest_first);
    Ok(found)
}

fn by_destination(flags: &Flags, items: Vec<Item>) -> Result<BTreeMap<PathBuf, Vec<Item>>> {
    if let Some(folder) = &flags.to {
        // No sandbox has seen such a file, which may be one that a policy hides by its path.
        ensure!(
            items.iter().all(|one| one.entry.cause != Cause::Displaced),
            "what a restore displaced goes back only to its own path; leave out --to"
        );
        let real = open_destination(folder, &items);
        let real = real.with_context(|| format!("cannot restore to {folder:?}"))?;
        return Ok([(
            real,
            items.into_iter().map(|item| from_root(item).1).collect(),
        )]
        .into());
    }
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for item in items {
        let (root, item) = from_root(item);
        groups.entry(root).or_default().push(item);
    }
    Ok(groups)
}

/// An entry from outside the workspace starts at `/`.
fn from_root(mut item: Item) -> (PathBuf, Item) {
    let Ok(inner) = item.entry.path.strip_prefix("/") else {
        return (item.run.workspace().into(), item);
    };
    item.entry.path = inner.into();
    ("/".into(), item)
}

/// Makes the folder, and gives its real path. A link on the way must not be a workspace's.
fn open_destination(folder: &Path, items: &[Item]) -> Result<PathBuf> {
    let workspaces: BTreeSet<_> = items.iter().map(|item| item.run.workspace()).collect();
    let mut real = PathBuf::new();
    for part in &std::path::absolute(folder)? {
        let is_inside = workspaces.iter().any(|top| real.starts_with(top));
        real.push(part);
        if is_inside && real.is_symlink() {
            bail!("{real:?} is a link that the command could have made");
        }
        if !real.exists() {
            std::fs::create_dir(&real)?;
        }
        real = real.canonicalize()?;
    }
    Ok(real)
}

/// The folders that the runs of `chosen` deleted.
fn folders_of(items: &[Item], chosen: &[Item]) -> Vec<Entry> {
    let runs: BTreeSet<_> = chosen.iter().map(|item| item.run.id()).collect();
    (items.iter())
        .filter(|item| item.entry.kind == Kind::Folder && runs.contains(item.run.id()))
        .map(|item| item.entry.clone())
        .collect()
}

/// Says how each entry fared. A closed output does not stop the restore.
struct Teller {
    json: Option<BufWriter<io::Stdout>>,
    names: Names,
    files: u64,
    folders: u64,
    blocked: u64,
    failed: u64,
    remarks: u64,
}

impl Teller {
    fn new(json: bool) -> Self {
        Self {
            json: json.then(|| BufWriter::new(io::stdout())),
            names: Names::new(),
            files: 0,
            folders: 0,
            blocked: 0,
            failed: 0,
            remarks: 0,
        }
    }

    fn tell(&mut self, root: &Path, item: &Item, outcome: &Outcome) {
        let name = |path: &Path| self.names.path(&root.join(path));
        let (word, count, remark) = match outcome {
            Outcome::Restored if item.entry.kind == Kind::Folder => {
                ("restored", &mut self.folders, None)
            }
            Outcome::Restored => {
                let why = "it was written to after its delete, through a hard link or a descriptor";
                (
                    "restored",
                    &mut self.files,
                    item.is_changed.then(|| why.into()),
                )
            }
            Outcome::Blocked(path) => {
                let why = match *path == item.entry.path {
                    true => "not restored, since that path exists".into(),
                    false => format!("not restored, since {} is not a folder", name(path)),
                };
                ("exists", &mut self.blocked, Some(why))
            }
            Outcome::Failed(cause) => (
                "failed",
                &mut self.failed,
                Some(format!("not restored: {cause}")),
            ),
        };
        *count += 1;
        if let Some(out) = &mut self.json {
            let mut item = item.clone();
            if root == Path::new("/") {
                item.entry.path = root.join(&item.entry.path);
            }
            let mut object = describe(&item);
            object["outcome"] = word.into();
            object["reason"] = remark.into();
            let _ = writeln!(out, "{object}");
        } else if let Some(remark) = remark {
            self.remarks += 1;
            if self.remarks <= MAX_REMARKS {
                notice(format_args!("{}: {remark}", name(&item.entry.path)));
            }
        }
    }

    fn finish(self) -> Result<ExitCode> {
        self.json.map(|mut out| out.flush()).transpose()?;
        if let more @ 1.. = self.remarks.saturating_sub(MAX_REMARKS) {
            notice(format_args!("and {more} more; --json names each"));
        }
        let (files, folders) = (counted(self.files, "file"), counted(self.folders, "folder"));
        notice(format_args!("restored {files} and {folders}"));
        let left = self.blocked + self.failed;
        if left == 0 {
            return Ok(ExitCode::SUCCESS);
        }
        let remedy = match self.blocked {
            0 => "--to DIR restores elsewhere",
            _ => "--overwrite replaces what is in the way, and --to DIR restores elsewhere",
        };
        notice(format_args!("left {left} in the trash; {remedy}"));
        Ok(ExitCode::from(EXIT_NEGATIVE))
    }
}
