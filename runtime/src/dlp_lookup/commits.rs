//! Searches commits that a server says it has, in the workspace's own copy of them.
//!
//! git runs outside the sandbox here. So it is given an empty repository of its own and only the
//! workspace's objects: no setting, hook or ref that an agent could have written.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use egressd_sandbox_launch::files::read_small_file;

/// How many of the server's branches are looked at, and how many of the newest are searched.
const MAX_TIPS: usize = 2000;
const SEARCHED_TIPS: usize = 8;
/// It fits into a pipe.
const MAX_TEXT: usize = 4000;
const PATIENCE: Duration = Duration::from_secs(10);
/// The user's PATH may lead into the workspace.
const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin";

/// Whether a file in one of the commits `tips` holds `text`. None if that cannot be told.
pub(super) fn hold(workspace: &Path, tips: &[String], text: &[u8]) -> Option<bool> {
    // git would take each line as a pattern.
    if text.len() > MAX_TEXT || text.contains(&b'\n') || tips.is_empty() {
        return None;
    }
    let (scratch, deadline) = (tempfile::tempdir().ok()?, Instant::now() + PATIENCE);
    let (own, objects) = (scratch.path(), objects_of(workspace));
    fs::create_dir(own.join("refs")).ok()?;
    fs::write(own.join("HEAD"), "ref: refs/heads/none\n").ok()?;
    let git = |arguments: &[&str]| {
        let mut command = Command::new("git");
        command.env_clear().env("PATH", PATH).current_dir(own);
        command
            .env("GIT_DIR", own)
            .env("GIT_OBJECT_DIRECTORY", &objects);
        command.arg("--bare").args(arguments).stderr(Stdio::null());
        command
    };

    let listed = own.join("listed");
    let mut list = git(&["rev-list", "--ignore-missing", "--no-walk"]);
    list.args(tips.iter().take(MAX_TIPS));
    succeeds(list.stdout(File::create(&listed).ok()?), b"", deadline)?;
    let listed = fs::read_to_string(listed)
        .ok()
        .filter(|it| !it.is_empty())?;

    let mut search = git(&["grep", "--quiet", "--fixed-strings", "-f", "-"]);
    search.args(listed.lines().take(SEARCHED_TIPS)).arg("--");
    succeeds(search.stdout(Stdio::null()), text, deadline)
}

/// A linked worktree shares those of the main one.
fn objects_of(workspace: &Path) -> PathBuf {
    let line_in = |file: &Path| {
        Some(
            String::from_utf8(read_small_file(file)?)
                .ok()?
                .trim()
                .to_owned(),
        )
    };
    let git = workspace.join(".git");
    let linked =
        line_in(&git).and_then(|line| Some(workspace.join(line.strip_prefix("gitdir: ")?)));
    let own = linked.unwrap_or(git);
    own.join(line_in(&own.join("commondir")).unwrap_or_default())
        .join("objects")
}

fn succeeds(command: &mut Command, input: &[u8], deadline: Instant) -> Option<bool> {
    let mut child = command.stdin(Stdio::piped()).spawn().ok()?;
    let _ = child.stdin.take().map(|mut pipe| pipe.write_all(input));
    while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
    let _ = child.kill();
    Some(child.wait().ok()?.success())
}
