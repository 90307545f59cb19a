//! From file rules where the first match wins, to lists where the most specific path wins.
//!
//! Each path that a rule names is decided as the original would, and is written out where it
//! differs from the nearest named path above it. A glob can close paths, but never opens one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use egressd_policy::syntax::{Node, path_glob};
use egressd_sandbox_launch::{Access, Mount, Mounts};
use globset::{GlobBuilder, GlobMatcher};

use crate::Places;
use crate::draft::Draft;
use crate::notes::{Kind, Notes};

const MAX_PATHS: usize = 2000;
/// The sandbox has its own of these.
const KERNEL_FOLDERS: &[&str] = &["/dev", "/proc", "/sys"];
const TEMPORARY_FOLDERS: &[&str] = &["/tmp", "/var/tmp"];
const HAS_ITS_OWN: &str = "the sandbox has its own /proc, /sys, /dev and /tmp";

/// One path of a rule, and whether it permits reading and writing. None leaves that to later rules.
pub(crate) struct Rule<'n> {
    pub(crate) node: &'n Node<'n>,
    pub(crate) label: String,
    /// As egressd writes it: it covers all beneath, and `**` alone is everything.
    pub(crate) path: String,
    pub(crate) read: Option<bool>,
    pub(crate) write: Option<bool>,
}

enum Reach {
    Tree(PathBuf),
    Glob(GlobMatcher),
}

impl Places {
    /// Where a path of egressd's leads. Links are not followed.
    pub(crate) fn resolve(&self, path: &str) -> PathBuf {
        let full = match path.strip_prefix('~') {
            _ if path == "**" => "/".into(),
            Some(rest) => self.home.join(rest.trim_start_matches('/')),
            None => self.workspace.join(path),
        };
        egressd_policy::without_dots(&full)
    }
}

pub(crate) fn is_glob(path: &str) -> bool {
    path != "**" && path.contains(['*', '?', '[', '{', '$'])
}

/// `dir/**` and `dir/` as `dir`, and `./name` as `name`.
pub(crate) fn tidy(path: &str) -> &str {
    let path = path
        .strip_suffix("/**")
        .unwrap_or(path)
        .trim_end_matches('/');
    match path.strip_prefix("./") {
        _ if path.is_empty() => "**",
        Some(rest) if !rest.starts_with(['~', '*', '/', '!']) => rest,
        _ => path,
    }
}

/// Whether `path`, of a rule that permits these `paths`, is a folder without `/**`. In a format of
/// globs that is only the folder itself, where egressd would open all that is in it.
pub(crate) fn is_folder_alone(
    (node, path): (&Node, &str),
    paths: &[(&Node, impl AsRef<str>)],
    places: &Places,
    notes: &mut Notes,
) -> bool {
    let folder = tidy(path);
    if path.ends_with("**") || !places.resolve(folder).is_dir() {
        return false;
    }
    let opens_it = |other: &str| other.ends_with("**") && tidy(other) == folder;
    if folder != "**" && !paths.iter().any(|(_, other)| opens_it(other.as_ref())) {
        let message = format!("{folder} alone is left out; {folder}/** would open what is in it");
        notes.add(Kind::Narrowed, node, message);
    }
    true
}

impl Reach {
    fn of(rule: &Rule, places: &Places) -> Result<Self, String> {
        if rule.path.contains(['\\', '\0', '\n'])
            || rule.path.starts_with('~')
                && !matches!(rule.path.as_bytes().get(1), None | Some(b'/'))
        {
            return Err("this is no path that egressd can use; separate folders with /, and write ~/ for the home folder".into());
        }
        if !is_glob(&rule.path) {
            return Ok(Self::Tree(places.resolve(&rule.path)));
        }
        let escaped = |folder: &Path| PathBuf::from(globset::escape(&folder.to_string_lossy()));
        // What a variable holds is not known, so the rule may reach anywhere that its end fits.
        let full = match rule
            .path
            .rsplit_once('}')
            .filter(|_| rule.path.contains("${"))
        {
            Some((_, "")) => "/\0".into(),
            Some((_, end)) => format!("**/*{end}").into(),
            None if rule.path.starts_with("**/") => rule.path.clone().into(),
            None => {
                Places::new(escaped(&places.home), escaped(&places.workspace)).resolve(&rule.path)
            }
        };
        let glob = GlobBuilder::new(&full.to_string_lossy())
            .literal_separator(true)
            .build();
        let glob = glob.map_err(|error| format!("this is not a valid glob: {}", error.kind()))?;
        Ok(Self::Glob(glob.compile_matcher()))
    }

    /// Whether a rule that `permits` or refuses has a say on all of `path`.
    fn decides(&self, path: &Path, permits: bool) -> bool {
        match self {
            Self::Tree(top) => path.starts_with(top),
            Self::Glob(glob) => !permits && path.ancestors().any(|part| glob.is_match(part)),
        }
    }
}

struct Judge<'r> {
    rules: Vec<(&'r Rule<'r>, Reach)>,
}

impl Judge<'_> {
    /// The access, and the positions of the rules that decide on reading and on writing.
    fn decide(&self, path: &Path) -> (Access, [Option<usize>; 2]) {
        let first = |say: fn(&Rule) -> Option<bool>| {
            self.rules.iter().position(|(rule, reach)| {
                say(rule).is_some_and(|permits| reach.decides(path, permits))
            })
        };
        let (reading, writing) = (first(|rule| rule.read), first(|rule| rule.write));
        let access = match (
            reading.and_then(|at| self.rules[at].0.read),
            writing.and_then(|at| self.rules[at].0.write),
        ) {
            (Some(false), _) => Access::Hidden,
            (_, Some(true)) => Access::Writable,
            _ => Access::ReadOnly,
        };
        (access, [reading, writing])
    }
}

/// Writes the `filesystem` section. What no rule covers can be read, and not written.
pub(crate) fn convert(rules: &[Rule], places: &Places, draft: &mut Draft, notes: &mut Notes) {
    if let Some(rule) = rules.get(MAX_PATHS) {
        return notes.add(
            Kind::Mistake,
            rule.node,
            format_args!("more than {MAX_PATHS} paths cannot be converted"),
        );
    }
    let mut reach = |rule: &Rule| {
        Reach::of(rule, places)
            .map_err(|why| notes.add(Kind::Mistake, rule.node, why))
            .ok()
    };
    let judge = Judge {
        rules: rules
            .iter()
            .filter_map(|rule| Some((rule, reach(rule)?)))
            .collect(),
    };
    let mut writer = Writer {
        judge: &judge,
        places,
        draft,
        notes,
        shown: Mounts::default(),
        lines: Vec::new(),
    };
    let mut named = BTreeMap::from([(PathBuf::from("/"), "/"), (places.workspace.clone(), ".")]);
    for (at, (rule, reach)) in judge.rules.iter().enumerate() {
        match reach {
            Reach::Tree(path) => _ = named.entry(path.clone()).or_insert(&rule.path),
            Reach::Glob(_) => writer.glob(at),
        }
    }
    for (path, spelling) in named {
        writer.path(path, spelling);
    }
    writer.finish();
}

struct Writer<'w> {
    judge: &'w Judge<'w>,
    places: &'w Places,
    draft: &'w mut Draft,
    notes: &'w mut Notes,
    /// What the result gives each path so far.
    shown: Mounts,
    /// The deciding rule, the list, and the path.
    lines: Vec<(Option<usize>, &'static str, String)>,
}

impl Writer<'_> {
    fn note(&mut self, kind: Kind, at: Option<usize>, message: &str) {
        if let Some((rule, _)) = at.and_then(|at| self.judge.rules.get(at)) {
            self.notes.add(kind, rule.node, message);
        }
    }

    fn show(&mut self, path: PathBuf, access: Access) {
        let mount = match access {
            Access::Hidden => Mount::Hide,
            Access::ReadOnly => Mount::ReadOnly,
            Access::Writable => Mount::Write,
        };
        self.shown.set(path, mount);
    }

    fn shown_at(&self, path: &Path) -> Option<Access> {
        Some(self.shown.covering(path)?.1.access())
    }

    fn is_private(&self, path: &Path) -> bool {
        let is_temporary = TEMPORARY_FOLDERS
            .iter()
            .any(|folder| path == Path::new(folder));
        path != self.places.workspace
            && (is_temporary || KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder)))
    }

    fn glob(&mut self, at: usize) {
        let Rule {
            path, read, write, ..
        } = self.judge.rules[at].0;
        if *read == Some(true) || *write == Some(true) {
            self.note(
                Kind::Narrowed,
                Some(at),
                &format!("{path} opens nothing; name the paths themselves"),
            );
        }
        let list = match (read, write) {
            (Some(false), _) => "hide",
            (_, Some(false)) => "read_only",
            _ => return,
        };
        if self.is_private(&self.places.resolve(path)) {
            return self.note(Kind::NotEnforced, Some(at), HAS_ITS_OWN);
        }
        if path.starts_with("**/") {
            let message = format!("{path} covers only what is in the workspace at the start");
            self.note(Kind::NotEnforced, Some(at), &message);
            let (access, [reading, _]) = self.judge.decide(&self.places.workspace);
            if list == "hide"
                && access > Access::Hidden
                && reading.is_some_and(|earlier| earlier < at)
            {
                self.note(
                    Kind::Narrowed,
                    Some(at),
                    &format!("{path} is hidden, though an earlier rule opened the workspace"),
                );
            }
        } else {
            self.note(
                Kind::NotEnforced,
                Some(at),
                &format!("{path} covers only what is there at the start"),
            );
        }
        let hides = |(rule, _): &(&Rule, Reach)| rule.read == Some(false);
        let (list, path) = match list == "read_only" && self.judge.rules.iter().any(hides) {
            true => without_showing(path),
            false => (list, path.clone()),
        };
        self.lines.push((Some(at), list, path));
    }

    /// Called for a folder before what is in it.
    fn path(&mut self, path: PathBuf, spelling: &str) {
        let (mut access, [reading, writing]) = self.judge.decide(&path);
        let by = if access == Access::Hidden {
            reading
        } else {
            writing.or(reading)
        };
        let Some(mut around) = self.shown_at(&path) else {
            if access == Access::Writable {
                self.note(
                    Kind::Narrowed,
                    by,
                    "only the workspace and the paths that rules name can be written",
                );
            } else if access == Access::Hidden {
                self.draft.list(&["filesystem", "read"]);
                self.note(Kind::NotEnforced, by, "the system's own folders, such as /usr and /etc, stay readable unless a rule names them");
            }
            self.show(path, access.min(Access::ReadOnly));
            return;
        };
        if self.is_private(&path) {
            let kind = if access == Access::Hidden {
                Kind::NotEnforced
            } else {
                Kind::NoEquivalent
            };
            let own = self
                .judge
                .rules
                .iter()
                .position(|(rule, _)| rule.path == spelling);
            return self.note(kind, own, HAS_ITS_OWN);
        }
        let is_workspace = path == self.places.workspace;
        if access == Access::Hidden && is_workspace {
            self.note(
                Kind::NotEnforced,
                by,
                "this covers the workspace, which cannot be hidden; it is read-only",
            );
            access = Access::ReadOnly;
        }
        let has_read_list = self.shown_at(Path::new("/")) == Some(Access::Hidden);
        // What a rule closes by name is always written: on another machine it may not lie where it does here.
        let is_named_outright = by.is_some_and(|at| self.judge.rules[at].0.path == spelling);
        if is_workspace {
            around = Access::Writable;
        }
        let list = match access {
            Access::Hidden if is_named_outright => Some("hide"),
            Access::ReadOnly if is_named_outright && writing == by && around != Access::Hidden => {
                Some("read_only")
            }
            _ if access == around => None,
            Access::Hidden => Some("hide"),
            Access::ReadOnly if has_read_list && around == Access::Hidden => Some("read"),
            Access::ReadOnly => Some("read_only"),
            Access::Writable => Some("write"),
        };
        self.lines.extend(list.map(|list| {
            (
                if list == "read" { reading } else { by },
                list,
                spelling.to_owned(),
            )
        }));
        self.show(path, access);
    }

    fn finish(mut self) {
        for (at, (rule, reach)) in self.judge.rules.iter().enumerate() {
            let Reach::Tree(path) = reach else { continue };
            let (access, deciders) = self.judge.decide(path);
            let is_overruled = rule
                .read
                .is_some_and(|permits| permits != (access > Access::Hidden))
                || rule
                    .write
                    .is_some_and(|permits| permits != (access == Access::Writable));
            if rule.write == Some(true) && access == Access::Hidden && deciders[1] == Some(at) {
                self.note(
                    Kind::Narrowed,
                    Some(at),
                    &format!(
                        "{} cannot be read, so it cannot be written either",
                        rule.path
                    ),
                );
            } else if is_overruled && !deciders.contains(&Some(at)) && rule.path != "**" {
                self.note(
                    Kind::Unreachable,
                    Some(at),
                    &format!("an earlier rule decides {}", rule.path),
                );
            }
        }
        self.lines.sort_by_key(|&(at, ..)| at);
        for (at, list, path) in std::mem::take(&mut self.lines) {
            if let Err(fault) = path_glob(&path).map_err(|why| why.message) {
                let message = format!("egressd cannot take this path: {fault}");
                self.note(Kind::Mistake, at, &message);
            }
            let origin = at.map_or("no rule lets it be written", |at| {
                &self.judge.rules[at].0.label
            });
            self.draft.push(&["filesystem", list], origin, &path);
        }
    }
}

/// A variable may lead into a hidden folder, where `read_only` shows a path unless it has a wildcard.
fn without_showing(path: &str) -> (&'static str, String) {
    let Some((_, tail)) = path
        .rsplit_once('$')
        .filter(|_| !path.contains(['*', '?', '[']))
    else {
        return ("read_only", path.into());
    };
    match path.char_indices().next_back() {
        Some((at, last)) if last.is_ascii_alphanumeric() && tail.contains('/') => {
            ("read_only", format!("{}[{last}]", &path[..at]))
        }
        _ => ("hide", path.into()),
    }
}
