//! The rules of a watched workspace, whose FUSE server holds them in place of mounts.

use std::collections::HashSet;
use std::ffi::OsString;
use std::ops::Deref;
use std::path::Path;

use egressd_policy::{Action, Decision, FileOperation, FilesystemSettings, WatchRule};
use egressd_sandbox_launch::files::{Layout, Reach};
use egressd_sandbox_launch::{Access, Error, Mount, Mounts};
use rustix::io::Errno;

use crate::FilePolicy;
use crate::cover::Cover;

/// A decision, and the error that the command gets if it is a denial.
pub struct Ruling<'p> {
    pub decision: Decision<'p>,
    pub error: Errno,
}

impl<'p> Ruling<'p> {
    pub fn new(action: Action, rule: &'p str, reason: &'static str) -> Self {
        Self {
            decision: Decision::new(action, rule, reason),
            error: Errno::ACCESS,
        }
    }

    fn deny(rule: &'p str, reason: &'static str, error: Errno) -> Self {
        let decision = Decision::deny(rule, reason);
        Self { decision, error }
    }

    fn unruled() -> Self {
        Self::new(Action::Allow, "default", "no rule covers it")
    }

    fn held(error: Errno) -> Self {
        Self::deny("read_only", "it leads to a read-only or hidden path", error)
    }

    /// The first of the two, unless the other is stricter.
    pub fn or_stricter(self, other: Self) -> Self {
        std::cmp::max_by_key(other, self, |ruling| ruling.action)
    }
}

impl<'p> Deref for Ruling<'p> {
    type Target = Decision<'p>;

    fn deref(&self) -> &Decision<'p> {
        &self.decision
    }
}

struct Rule {
    action: Action,
    id: String,
    operations: Vec<FileOperation>,
    cover: Cover,
}

#[derive(Default)]
pub(crate) struct Watched {
    /// The layout's, and the read-only paths that do not exist yet.
    mounts: Mounts,
    /// What may be neither moved nor replaced, since a mount's rule lies beyond it.
    held: HashSet<OsString>,
    /// Folders that must be there, even if hidden, since something in them is shown.
    passages: HashSet<OsString>,
    hide: Cover,
    read_only: Cover,
    /// Those that deny come first.
    rules: Vec<Rule>,
}

impl Watched {
    pub(crate) fn new(layout: &Layout, settings: &FilesystemSettings) -> Result<Self, Error> {
        let (workspace, mounts) = (layout.workspace(), layout.mounts());
        let ways_to_all_but = |left_out: Mount| {
            let picked = (mounts.iter())
                .filter(move |(path, mount)| path.starts_with(workspace) && **mount != left_out);
            picked.flat_map(|(path, _)| path.ancestors())
        };
        let held = ways_to_all_but(Mount::Write).chain(mounts.pinned().flat_map(Path::ancestors));
        let above_own = layout
            .own_files()
            .iter()
            .flat_map(|path| path.ancestors().skip(1));
        let held = held.chain(above_own);
        let mut rules = compile(layout, Action::Deny, &settings.watch.deny)?;
        rules.extend(compile(layout, Action::Ask, &settings.watch.ask)?);
        let mut mounts = mounts.clone();
        for path in layout.reserved() {
            mounts.set_if_absent(path, Mount::ReadOnly);
        }
        Ok(Self {
            mounts,
            held: held.map(OsString::from).collect(),
            passages: ways_to_all_but(Mount::Hide).map(OsString::from).collect(),
            hide: Cover::of_globs(layout, &settings.hide)?,
            read_only: Cover::of_globs(layout, &settings.read_only)?,
            rules,
        })
    }
}

impl FilePolicy {
    /// The server's strictest ruling on these operations, for a path in the workspace.
    pub fn decide_served(&self, operations: &[FileOperation], path: &Path) -> Ruling<'_> {
        use FileOperation::{Delete, Rename, Write};
        let access = self.access(path);
        let rulings = operations
            .iter()
            .map(|operation| match (access, operation.changes()) {
                (Access::Hidden, true) => Ruling::deny("hide", "it is hidden", Errno::ROFS),
                (Access::Hidden, false) => Ruling::deny("hide", "it is hidden", Errno::ACCESS),
                (Access::ReadOnly, true) => {
                    Ruling::deny("read_only", "it is read-only", Errno::ROFS)
                }
                _ if matches!(operation, Write | Delete | Rename)
                    && self.watched.held.contains(path.as_os_str()) =>
                {
                    Ruling::held(Errno::BUSY)
                }
                _ => self
                    .first(|rule| rule.operations.contains(operation) && rule.cover.covers(path)),
            });
        rulings.fold(Ruling::unruled(), Ruling::or_stricter)
    }

    /// A symbolic link in place of a folder would supply the guarded files in it.
    pub fn decide_link_at(&self, path: &Path) -> Ruling<'_> {
        if self.has_mount_beneath(path)
            || self.watched.hide.lies_beyond(path)
            || self.watched.read_only.lies_beyond(path)
        {
            return Ruling::held(Errno::ROFS);
        }
        let supplies = |operation: &FileOperation| {
            matches!(operation, FileOperation::Write | FileOperation::Create)
        };
        self.first(|rule| rule.operations.iter().any(supplies) && rule.cover.lies_beyond(path))
    }

    /// Whether the server keeps the host's file out of sight.
    pub fn hides(&self, path: &Path) -> bool {
        self.access(path) == Access::Hidden
    }

    pub fn is_passage(&self, path: &Path) -> bool {
        self.watched.passages.contains(path.as_os_str())
    }

    /// Whether something in the folder may be ruled otherwise than the folder is.
    pub fn may_differ_beneath(&self, folder: &Path) -> bool {
        let differs = |cover: &Cover| cover.has_globs() || cover.lies_beyond(folder);
        self.has_mount_beneath(folder)
            || differs(&self.watched.hide)
            || differs(&self.watched.read_only)
            || self.watched.rules.iter().any(|rule| differs(&rule.cover))
    }

    fn has_mount_beneath(&self, folder: &Path) -> bool {
        (self.watched.mounts.beneath(folder)).any(|(_, mount)| *mount != Mount::Write)
    }

    /// The most specific path wins, as with mounts, and a read-only glob shows nothing hidden.
    fn access(&self, path: &Path) -> Access {
        let covering = self.watched.mounts.covering(path);
        let Some((top, mount)) = covering.filter(|(top, _)| top.starts_with(&self.workspace))
        else {
            return Access::Hidden;
        };
        let length = top.as_os_str().len();
        let way = path
            .ancestors()
            .take_while(|above| above.as_os_str().len() >= length);
        let is_under = |cover: &Cover| cover.has_globs() && way.clone().any(|it| cover.matches(it));
        match mount.access() {
            _ if is_under(&self.watched.hide) => Access::Hidden,
            Access::Writable if is_under(&self.watched.read_only) => Access::ReadOnly,
            access => access,
        }
    }

    fn first(&self, applies: impl Fn(&Rule) -> bool) -> Ruling<'_> {
        let rule = self.watched.rules.iter().find(|rule| applies(rule));
        rule.map_or(Ruling::unruled(), |rule| {
            let reason = match rule.action {
                Action::Ask => "filesystem.watch.ask covers it",
                _ => "filesystem.watch.deny covers it",
            };
            Ruling::new(rule.action, &rule.id, reason)
        })
    }
}

fn compile(layout: &Layout, action: Action, rules: &[WatchRule]) -> Result<Vec<Rule>, Error> {
    let workspace = layout.workspace();
    let list = action.as_str();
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
                let why = "only the workspace is watched; elsewhere, use hide or read_only";
                return Err(Error::rule(path, why));
            }
            compiled.push(Rule {
                action,
                id: rule.id.clone().unwrap_or_else(|| format!("{list}:{path}")),
                operations: rule.operations.clone(),
                cover: Cover::new(path, reach)?,
            });
        }
    }
    Ok(compiled)
}
