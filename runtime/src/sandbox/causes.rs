//! The sandbox's possible part in a failure: refused writes, withheld variables and killed programs.
//! Programs that succeed meet these too, so they are told only after a failure.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use egressd_policy::EnvSettings;
use egressd_sandbox_launch::Mount;
use egressd_sandbox_launch::environment::{Environment, Reason, matches_any};
use egressd_sandbox_launch::files::{HOME_IS_READ_ONLY, Layout};
use egressd_workspace::RefusedWrite;
use rustix::fs::{Access, Mode, OFlags};

use super::summary::quoted;

/// Of each sort.
const MAX_NAMED: usize = 5;

/// One line for each remedy, with the first path that it would open.
pub(super) fn write_lines(refused: &[(PathBuf, RefusedWrite)], layout: &Layout) -> Vec<String> {
    let mut groups: BTreeMap<String, Vec<&Path>> = BTreeMap::new();
    for (path, what) in refused
        .iter()
        .filter(|(path, what)| would_work_outside(path, *what))
    {
        groups
            .entry(remedy(path, *what, layout))
            .or_default()
            .push(path);
    }
    let line = |(remedy, paths): (String, Vec<&Path>)| match paths.len() - 1 {
        0 => format!("refused a write to {}{remedy}", shown(paths[0])),
        more => format!(
            "refused a write to {} and {more} more{remedy}",
            shown(paths[0])
        ),
    };
    let rest = groups.len().saturating_sub(MAX_NAMED);
    let rest = (rest > 0).then(|| format!("refused writes in {rest} more places"));
    groups
        .into_iter()
        .take(MAX_NAMED)
        .map(line)
        .chain(rest)
        .collect()
}

fn shown(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}

/// Python caches what it imports wherever it can, and goes on where it cannot.
fn would_work_outside(path: &Path, what: RefusedWrite) -> bool {
    let mut above = path
        .ancestors()
        .skip(usize::from(what != RefusedWrite::Content));
    let nearest = above.find(|place| place.exists());
    !path.iter().any(|name| name == "__pycache__")
        && nearest.is_some_and(|place| rustix::fs::access(place, Access::WRITE_OK).is_ok())
}

fn remedy(path: &Path, what: RefusedWrite, layout: &Layout) -> String {
    let (mounts, workspace, top) = (layout.mounts(), layout.workspace(), &layout.checkout().top);
    let home = layout
        .environment()
        .home()
        .and_then(|home| home.canonicalize().ok());
    let home = home.as_deref();
    if let Some((hidden, Mount::Hide)) = mounts.covering(path) {
        return format!(
            ": {} is hidden; `egressd policy explain --write PATH` names the rule",
            shown(hidden)
        );
    }
    if path.starts_with(workspace) && layout.spares_home() {
        return format!(": {HOME_IS_READ_ONLY}");
    }
    if path.starts_with(workspace) || path.ancestors().any(|above| mounts.writes_through(above)) {
        return ": a rule keeps it as it is; `egressd policy explain --write PATH` names the rule"
            .into();
    }
    if path.starts_with(top) && !home.is_some_and(|home| home.starts_with(top)) {
        return format!("; to allow it: --repo {}", shown(top));
    }
    let folder = path.parent().unwrap_or(path);
    if let Some((private, Mount::Private)) = mounts.covering(path) {
        return format!(
            ": without namespaces the sandbox has no {} of its own, only $TMPDIR; to share the host's: --write {}",
            shown(private),
            shown(folder)
        );
    }
    match what {
        RefusedWrite::Content => format!("; to allow it: --write {}", shown(path)),
        RefusedWrite::NewFolder => format!("; to allow it: --write {}/", shown(path)),
        // All of the home folder is too much to suggest for one file.
        _ if Some(folder) == home && path.exists() => {
            "; replace or remove it outside, or open your whole home folder with --write ~".into()
        }
        _ if Some(folder) == home => {
            format!(
                "; to allow it, make the file and pass --write {}",
                shown(path)
            )
        }
        _ => format!("; to allow it: --write {}", shown(folder)),
    }
}

/// Leaves out what the policy withholds on purpose, and what has been replaced.
pub(super) fn variables_line(environment: &Environment, settings: &EnvSettings) -> Option<String> {
    let withheld = environment.withheld().iter().filter(|held| {
        matches!(held.reason, Reason::Secret | Reason::Loader)
            && environment.get(&held.name).is_none()
            && !matches_any(&settings.deny, &held.name)
    });
    // Secrets are often set for other programs, and the loader's variables seldom.
    let mut withheld: Vec<_> = withheld.collect();
    withheld.sort_by_key(|held| (held.reason != Reason::Loader, &held.name));
    let names: Vec<_> = withheld
        .iter()
        .take(2 * MAX_NAMED)
        .map(|held| quoted(&held.name))
        .collect();
    let (first, list) = (names.first()?, names.join(", "));
    Some(match withheld.len() - names.len() {
        0 if names.len() == 1 => format!("withheld {list}; if the command needs it: --env {first}"),
        0 => format!("withheld {list}; if the command needs one: --env NAME"),
        more => format!(
            "withheld {list} and {more} more, which --dry-run lists; if the command needs one: --env NAME"
        ),
    })
}

/// `was_killed` is for a command that ended with SIGSYS, perhaps from a folder that is gone by now.
pub(super) fn program_lines(started: &BTreeSet<PathBuf>, was_killed: bool) -> Vec<String> {
    const WHY: &str =
        "32-bit programs cannot be confined, and no flag lets them run; use a 64-bit build";
    let killed = started
        .iter()
        .filter(|program| is_32_bit(program))
        .take(MAX_NAMED);
    let mut lines: Vec<_> = killed
        .map(|program| format!("killed {}: {WHY}", shown(program)))
        .collect();
    if lines.is_empty() && was_killed {
        lines.push(format!(
            "the command ended with SIGSYS, as after a 32-bit system call: {WHY}"
        ));
    }
    lines
}

fn is_32_bit(program: &Path) -> bool {
    // The command may have left a FIFO there.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = program
        .is_file()
        .then(|| rustix::fs::open(program, flags, Mode::empty()).ok());
    let mut start = [0; 5];
    file.flatten()
        .is_some_and(|file| std::fs::File::from(file).read_exact(&mut start).is_ok())
        && start == *b"\x7fELF\x01"
}
