//! Which changes are bookkeeping, which is shown and taken back only on request.

use std::path::Path;

use crate::{Actor, Noise};

/// Agents keep their transcripts, logins and counters in such files.
const MACHINE_FORMATS: &[&str] = &[
    "json",
    "jsonl",
    "log",
    "lock",
    "db",
    "sqlite",
    "sqlite-wal",
    "sqlite-shm",
    "db-wal",
    "db-shm",
    "pid",
    "tmp",
];
/// Files with these names are the user's, in any format.
const SETTINGS: &[&str] = &["settings", "keybindings"];

/// `path` is as a journal has it. `destroys` says that the change removes or overwrites, in place,
/// what the run did not write.
pub(crate) fn of(path: &Path, destroys: bool, actor: &dyn Actor) -> Option<Noise> {
    let is_outside = path.is_absolute();
    let mut folders = path.parent()?.iter().map(|name| name.as_encoded_bytes());
    if (folders.clone()).any(|name| name == b".git" || is_outside && name.ends_with(b".git")) {
        return (!destroys || actor.is_git()).then_some(Noise::Git);
    }
    let is_a_tools = is_outside
        && !actor.is_setting()
        && (folders.any(|name| name.starts_with(b"."))
            || path.file_name()?.as_encoded_bytes().starts_with(b"."));
    let is_machine_made =
        (path.extension()).is_some_and(|found| MACHINE_FORMATS.iter().any(|&one| found == one));
    let is_users = (path.file_stem()).is_some_and(|stem| SETTINGS.iter().any(|&one| stem == one));
    (is_a_tools && !is_users && (is_machine_made || !destroys)).then_some(Noise::State)
}
