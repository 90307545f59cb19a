//! What a scan reads of a git repository: the staged files, or all that its commits ever held.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};

const SUBMODULE_MODE: &str = "160000";
const NO_GIT: &str = "cannot run git";

/// One version of a file, or the message of a commit or a tag.
pub(super) struct Object {
    pub(super) id: String,
    /// From the repository's top. For a message, it says what that is.
    pub(super) path: PathBuf,
    pub(super) is_message: bool,
    /// The commit that brought it. None if it is staged.
    pub(super) commit: Option<Arc<str>>,
    /// The versions that it replaces. What they hold is not new.
    pub(super) earlier: Vec<String>,
}

/// A repository's own settings start no program here, and no replacement hides an object.
fn git(arguments: &[&str]) -> Command {
    let mut git = Command::new("git");
    git.args(["-c", "core.fsmonitor=false", "--no-replace-objects"]);
    git.args(arguments).stdin(Stdio::null());
    git
}

fn output(git: &mut Command) -> Result<Vec<u8>> {
    let output = git.output().context(NO_GIT)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.lines().next().unwrap_or_default();
    ensure!(output.status.success(), "git failed: {complaint}");
    Ok(output.stdout)
}

pub(super) fn staged(paths: &[PathBuf]) -> Result<Vec<Object>> {
    // Outside a repository, `git diff` would print its usage.
    output(&mut git(&["rev-parse", "--git-dir"]))?;
    let mut diff = git(&["diff", "--cached", "--raw", "-z", "--no-abbrev", "-M"]);
    diff.args(["--no-ext-diff", "--no-relative", "--"])
        .args(paths);
    parse_changes(&output(&mut diff)?)
}

/// The oldest first. `revisions` are as `git rev-list` takes them, and with none, every ref counts.
pub(super) fn history(revisions: &[&str], paths: &[PathBuf]) -> Result<Vec<Object>> {
    let mut list = git(&["rev-list", "--reverse", "--topo-order"]);
    match revisions {
        [] => list.args(["--exclude=refs/stash", "--all"]),
        _ => list.arg("--end-of-options").args(revisions),
    };
    let mut commits = tempfile::tempfile()?;
    commits.write_all(&output(list.arg("--"))?)?;
    io::Seek::rewind(&mut commits)?;
    // For a merge, `-c` lists only the files that differ from every parent.
    let mut diff = git(&[
        "diff-tree",
        "--stdin",
        "--root",
        "--always",
        "-r",
        "-c",
        "-M",
    ]);
    diff.args(["--raw", "-z", "--no-abbrev", "--"]).args(paths);
    let mut objects = parse_changes(&output(diff.stdin(commits))?)?;
    if !paths.is_empty() {
        objects.retain(|object| !object.is_message);
    } else if revisions.is_empty() {
        let format = "--format=%(objecttype) %(objectname)";
        let refs = output(&mut git(&["for-each-ref", format, "refs/tags"]))?;
        let refs = String::from_utf8_lossy(&refs);
        let tags = refs.lines().filter_map(|line| line.strip_prefix("tag "));
        objects.extend(tags.map(|id| message(id.into(), "(tag message)")));
    }
    Ok(objects)
}

pub(super) fn is_shallow() -> Result<bool> {
    Ok(output(&mut git(&["rev-parse", "--is-shallow-repository"]))?.starts_with(b"true"))
}

/// The URLs to which `origin` is pushed.
pub(super) fn origin_urls() -> Vec<String> {
    let urls = output(&mut git(&[
        "remote", "get-url", "--push", "--all", "origin",
    ]));
    let urls = urls.unwrap_or_default();
    String::from_utf8_lossy(&urls)
        .lines()
        .map(Into::into)
        .collect()
}

fn message(id: Arc<str>, name: &str) -> Object {
    Object {
        id: id.to_string(),
        path: name.into(),
        is_message: true,
        commit: Some(id),
        earlier: Vec::new(),
    }
}

/// Reads git's raw diff format: a commit's id, or a colon for each parent, the modes, the ids and a status.
fn parse_changes(listing: &[u8]) -> Result<Vec<Object>> {
    const MALFORMED: &str = "git's list of changes is malformed";
    let mut fields = listing.split(|&byte| byte == 0).filter(|it| !it.is_empty());
    let (mut objects, mut commit) = (Vec::new(), None);
    while let Some(field) = fields.next() {
        let field = str::from_utf8(field).context(MALFORMED)?;
        let words: Vec<_> = field.trim_start_matches(':').split(' ').collect();
        let parents = field.bytes().take_while(|&byte| byte == b':').count();
        if parents == 0 {
            let id = commit.insert(Arc::<str>::from(field.trim()));
            objects.push(message(id.clone(), "(commit message)"));
            continue;
        }
        ensure!(words.len() == 2 * (parents + 1) + 1, MALFORMED);
        let (modes, ids) = words.split_at(parents + 1);
        let is_renamed = parents == 1 && ids[parents + 1].starts_with(['R', 'C']);
        let path = fields.nth(is_renamed.into()).context(MALFORMED)?;
        let mut blobs = modes.iter().zip(ids).map(|(&mode, &id)| {
            (mode != SUBMODULE_MODE && id.bytes().any(|digit| digit != b'0')).then(|| id.to_owned())
        });
        let earlier: Vec<_> = blobs.by_ref().take(parents).flatten().collect();
        if let Some(id) = blobs.next().flatten().filter(|id| !earlier.contains(id)) {
            objects.push(Object {
                id,
                path: OsStr::from_bytes(path).into(),
                is_message: false,
                commit: commit.clone(),
                earlier,
            });
        }
    }
    Ok(objects)
}

/// Reads objects through one `git cat-file`, which is started at the first.
#[derive(Default)]
pub(super) struct Objects(Option<(Child, BufReader<ChildStdout>)>);

impl Objects {
    pub(super) fn read(
        &mut self,
        id: &str,
        read: impl FnOnce(&mut dyn Read) -> io::Result<()>,
    ) -> io::Result<()> {
        let (child, answers) = match &mut self.0 {
            Some(running) => running,
            idle => {
                let mut batch = git(&["cat-file", "--batch"]);
                let mut child = batch.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
                let answers = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
                idle.insert((child, BufReader::new(answers)))
            }
        };
        let questions = child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        questions.write_all(format!("{id}\n").as_bytes())?;
        let mut header = String::new();
        answers.read_line(&mut header)?;
        let size = header
            .split_whitespace()
            .nth(2)
            .and_then(|it| it.parse().ok());
        let size = size.ok_or_else(|| io::Error::other(format!("git has no object {id}")))?;
        let mut content = answers.take(size);
        let outcome = read(&mut content);
        io::copy(&mut content, &mut io::sink())?;
        // A line break follows the content, so this also fails if that was cut short.
        answers.read_exact(&mut [0])?;
        outcome
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        if let Some((mut child, answers)) = self.0.take() {
            drop(answers);
            let _ = child.wait();
        }
    }
}
