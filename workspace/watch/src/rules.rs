//! Decides one operation on one path. It touches no file.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use egressd_policy::{FileOperation, FilesystemSettings, WatchRule};
use egressd_sandbox_launch::Mount;
use egressd_sandbox_launch::files::{Layout, Reach};
use rustix::io::Errno;

use crate::Error;
use crate::cover::Cover;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Ruling<'r> {
    pub verdict: Verdict,
    pub rule: &'r str,
    pub reason: &'static str,
    pub(crate) remedy: Option<&'static str>,
    pub(crate) error: Errno,
}

impl Ruling<'_> {
    pub(crate) const ALLOWED: Self = Self {
        verdict: Verdict::Allow,
        rule: "default",
        reason: "no rule covers it",
        remedy: None,
        error: Errno::ACCESS,
    };
    const HIDDEN: Self = Self {
        verdict: Verdict::Deny,
        rule: "hide",
        reason: "it is hidden",
        ..Self::ALLOWED
    };
    const READ_ONLY: Self = Self {
        verdict: Verdict::Deny,
        rule: "read_only",
        reason: "it is read-only",
        remedy: Some("if that is by default, filesystem.expose lifts it"),
        error: Errno::ROFS,
    };
    const HELD: Self = Self {
        reason: "it leads to a read-only or hidden path",
        remedy: None,
        error: Errno::BUSY,
        ..Self::READ_ONLY
    };

    /// The first of the two, unless the other is stricter.
    pub(crate) fn or_stricter(self, other: Self) -> Self {
        if other.verdict > self.verdict {
            other
        } else {
            self
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sight {
    Writable,
    ReadOnly,
    Hidden,
}

struct Rule {
    verdict: Verdict,
    id: String,
    operations: Vec<FileOperation>,
    cover: Cover,
}

/// All that holds in a watched workspace. Paths are absolute.
pub struct Rules {
    pub(crate) workspace: PathBuf,
    /// What the layout found at launch.
    fixed: HashMap<OsString, Sight>,
    /// The same paths, each just before those beneath it.
    sorted: BTreeSet<PathBuf>,
    /// What may be neither moved nor replaced, since a fixed rule lies beyond it.
    held: HashSet<OsString>,
    /// Folders that must be there, even if hidden, since something in them is shown.
    passages: HashSet<OsString>,
    hide: Cover,
    read_only: Cover,
    /// Those that deny come first.
    watched: Vec<Rule>,
}

impl Rules {
    pub fn new(layout: &Layout, settings: &FilesystemSettings) -> Result<Self, Error> {
        let (workspace, mounts) = (layout.workspace(), layout.mounts());
        let mut fixed = HashMap::new();
        let (mut held, mut passages) = (HashSet::new(), HashSet::new());
        let way_to = |path: &Path| path.ancestors().map(OsString::from).collect::<Vec<_>>();
        for (path, mount) in mounts
            .iter()
            .filter(|(path, _)| path.starts_with(workspace))
        {
            // Where the launcher mounts something on top, the file under it stays closed.
            let sight = match mount {
                Mount::Write => Sight::Writable,
                Mount::Hide | Mount::Private | Mount::File(_) => Sight::Hidden,
                _ => Sight::ReadOnly,
            };
            fixed.insert(path.into(), sight);
            if *mount != Mount::Write {
                held.extend(way_to(path));
            }
            if *mount != Mount::Hide {
                passages.extend(way_to(path));
            }
        }
        held.extend(mounts.pinned().flat_map(way_to));
        for path in layout.reserved() {
            fixed.entry(path.into()).or_insert(Sight::ReadOnly);
        }
        let mut watched = compile(layout, Verdict::Deny, &settings.watch.deny)?;
        watched.extend(compile(layout, Verdict::Ask, &settings.watch.ask)?);
        Ok(Self {
            workspace: workspace.to_owned(),
            sorted: fixed.keys().map(PathBuf::from).collect(),
            fixed,
            held,
            passages,
            hide: Cover::of_globs(layout, &settings.hide)?,
            read_only: Cover::of_globs(layout, &settings.read_only)?,
            watched,
        })
    }

    /// The strictest ruling on these operations, for a path in the workspace that has no symbolic
    /// link before its last name.
    pub fn decide_all(&self, operations: &[FileOperation], path: &Path) -> Ruling<'_> {
        let rulings = operations
            .iter()
            .map(|&operation| self.decide(operation, path));
        rulings.fold(Ruling::ALLOWED, Ruling::or_stricter)
    }

    pub(crate) fn decide(&self, operation: FileOperation, path: &Path) -> Ruling<'_> {
        use FileOperation::{Delete, List, Read, Rename, Write};
        let changes = !matches!(operation, Read | List);
        match self.sight(path) {
            Sight::Hidden if changes => Ruling {
                error: Errno::ROFS,
                ..Ruling::HIDDEN
            },
            Sight::Hidden => Ruling::HIDDEN,
            Sight::ReadOnly if changes => Ruling::READ_ONLY,
            _ if matches!(operation, Write | Delete | Rename)
                && self.held.contains(path.as_os_str()) =>
            {
                Ruling::HELD
            }
            _ => self.first(|rule| rule.operations.contains(&operation) && rule.cover.covers(path)),
        }
    }

    /// A symbolic link in place of a folder would supply the guarded files in it.
    pub(crate) fn decide_link_at(&self, path: &Path) -> Ruling<'_> {
        if self.has_fixed_beneath(path)
            || self.hide.lies_beyond(path)
            || self.read_only.lies_beyond(path)
        {
            return Ruling {
                error: Errno::ROFS,
                ..Ruling::HELD
            };
        }
        let supplies = |operation: &FileOperation| {
            matches!(operation, FileOperation::Write | FileOperation::Create)
        };
        self.first(|rule| rule.operations.iter().any(supplies) && rule.cover.lies_beyond(path))
    }

    pub(crate) fn hides(&self, path: &Path) -> bool {
        self.sight(path) == Sight::Hidden
    }

    pub(crate) fn is_passage(&self, path: &Path) -> bool {
        self.passages.contains(path.as_os_str())
    }

    /// Whether something in the folder may be ruled otherwise than the folder is.
    pub(crate) fn may_differ_beneath(&self, folder: &Path) -> bool {
        let differs = |cover: &Cover| cover.has_globs() || cover.lies_beyond(folder);
        self.has_fixed_beneath(folder)
            || differs(&self.hide)
            || differs(&self.read_only)
            || self.watched.iter().any(|rule| differs(&rule.cover))
    }

    fn has_fixed_beneath(&self, folder: &Path) -> bool {
        let after = self
            .sorted
            .range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after
            .take_while(|path| path.starts_with(folder))
            .any(|path| self.fixed.get(path.as_os_str()) != Some(&Sight::Writable))
    }

    /// The most specific path wins, as with mounts, and a read-only glob shows nothing hidden.
    fn sight(&self, path: &Path) -> Sight {
        let mut is_read_only = false;
        for above in path.ancestors() {
            if self.hide.matches(above) {
                return Sight::Hidden;
            }
            is_read_only = is_read_only || self.read_only.matches(above);
            match self.fixed.get(above.as_os_str()) {
                Some(Sight::Writable) if is_read_only => return Sight::ReadOnly,
                Some(&sight) => return sight,
                None => {}
            }
        }
        Sight::Hidden
    }

    fn first(&self, applies: impl Fn(&Rule) -> bool) -> Ruling<'_> {
        let rule = self.watched.iter().find(|rule| applies(rule));
        rule.map_or(Ruling::ALLOWED, |rule| Ruling {
            verdict: rule.verdict,
            rule: &rule.id,
            reason: match rule.verdict {
                Verdict::Ask => "filesystem.watch.ask covers it",
                _ => "filesystem.watch.deny covers it",
            },
            ..Ruling::ALLOWED
        })
    }
}

fn compile(layout: &Layout, verdict: Verdict, rules: &[WatchRule]) -> Result<Vec<Rule>, Error> {
    let workspace = layout.workspace();
    let list = if verdict == Verdict::Ask {
        "ask"
    } else {
        "deny"
    };
    let may_apply = |reach: &Reach| {
        let plain = match reach {
            Reach::Path(path) => path,
            Reach::Glob(glob) => {
                let end = glob
                    .find(['*', '?', '[', '{'])
                    .and_then(|at| glob[..at].rfind('/'));
                Path::new(&glob[..end.unwrap_or(0)])
            }
        };
        plain.starts_with(workspace) || workspace.starts_with(plain)
    };
    let mut compiled = Vec::new();
    for rule in rules {
        for path in &rule.paths {
            let reach = layout.reach(path)?;
            if !reach.iter().any(may_apply) {
                return Err(Error::Rule {
                    rule: path.clone(),
                    detail: "only the workspace is watched; elsewhere, use hide or read_only"
                        .into(),
                });
            }
            compiled.push(Rule {
                verdict,
                id: rule.id.clone().unwrap_or_else(|| format!("{list}:{path}")),
                operations: rule.operations.clone(),
                cover: Cover::new(path, reach)?,
            });
        }
    }
    Ok(compiled)
}
