//! Which versions of a guarded file come from commits that no sandbox has made or fetched.
//!
//! Before a sandbox first changes the repository, its refs are noted. The commits that it then adds
//! go on a list in the state folder, so that a later run cannot pass them off as old.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use egressd_sandbox_launch::Mounts;
use egressd_sandbox_launch::files::{Checkout, real_path};
use rustix::fs::MemfdFlags;

use super::Blob;

/// Of the commits that changed a file, the newest so many count.
const MAX_VERSIONS: &str = "--max-count=2000";
const MAX_WAIT: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: u64 = 64 << 20;
const BROUGHT: &str = "brought";
/// Starts the name of a file with the refs that a run found, until its commits are on the list.
const PENDING: &str = "pending-";

pub(crate) struct Commits {
    checkout: Checkout,
    folder: PathBuf,
    /// The guarded paths, relative to the checkout.
    guarded: Vec<PathBuf>,
    /// The refs' commits, a line each.
    tips: Option<String>,
    pending: Option<(PathBuf, File)>,
    /// The mode and blob id of each good version.
    versions: HashMap<PathBuf, HashSet<(String, String)>>,
}

impl Commits {
    /// `folder` is the repository's own, which its worktrees share.
    pub(crate) fn new(checkout: &Checkout, folder: PathBuf, mounts: &Mounts) -> Self {
        let inner = mounts
            .guarded()
            .filter_map(|path| path.strip_prefix(&checkout.top).ok());
        Self {
            guarded: inner
                .filter(|path| !path.starts_with(".git"))
                .map(Into::into)
                .collect(),
            checkout: checkout.clone(),
            folder,
            tips: None,
            pending: None,
            versions: HashMap::new(),
        }
    }

    /// To be called before `path` is changed.
    pub(crate) fn before_change(&mut self, path: &Path, mounts: &Mounts) -> io::Result<()> {
        let Checkout {
            git_folder,
            common_folder,
            ..
        } = &self.checkout;
        // `git status` and `git add` change no ref.
        let is_idle = |folder: &Path| {
            path.strip_prefix(folder).is_ok_and(|inner| {
                inner.starts_with("objects")
                    || inner.as_os_str().as_encoded_bytes().starts_with(b"index")
            })
        };
        let folders = [git_folder, common_folder];
        if self.pending.is_some()
            || !folders.iter().any(|folder| path.starts_with(folder))
            || folders.iter().any(|folder| is_idle(folder))
        {
            return Ok(());
        }
        let tips = self.tips(mounts).to_owned();
        fs::create_dir_all(&self.folder)?;
        let since = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let path = self.folder.join(format!("{PENDING}{}", since.as_nanos()));
        let mut file = File::create_new(&path)?;
        file.lock()?;
        file.write_all(tips.as_bytes())?;
        self.pending = Some((path, file));
        Ok(())
    }

    /// Whether the sandbox has changed the repository.
    pub(crate) fn finish(&mut self, mounts: &Mounts) -> bool {
        let has_changed = self.pending.take().is_some();
        if has_changed {
            let _ = self.brought(mounts);
        }
        has_changed
    }

    /// The guarded files that `HEAD` has.
    pub(crate) fn in_head(&self, mounts: &Mounts) -> HashSet<PathBuf> {
        let flags = ["ls-tree", "-rz", "--name-only", "HEAD", "--"].map(OsStr::new);
        let paths = self.guarded.iter().map(|path| path.as_os_str());
        let names = self.git(flags.into_iter().chain(paths), b"", mounts);
        (names.unwrap_or_default().split_terminator('\0'))
            .map(|name| self.checkout.top.join(name))
            .collect()
    }

    pub(crate) fn has(&mut self, path: &Path, blob: &Blob, mounts: &Mounts) -> bool {
        let Ok(inner) = path.strip_prefix(&self.checkout.top) else {
            return false;
        };
        if !self.versions.contains_key(inner) {
            let versions = self.read_versions(inner, mounts).unwrap_or_default();
            self.versions.insert(inner.into(), versions);
        }
        let Some(versions) = self
            .versions
            .get(inner)
            .filter(|versions| !versions.is_empty())
        else {
            return false;
        };
        let modes: &[_] = match blob.mode {
            None => &["120000"],
            _ if blob.is_executable() => &["100755"],
            _ => &["100644", "100755"],
        };
        let is_listed = |bytes: &[u8]| {
            let id = self.git(["hash-object", "--no-filters", "--stdin"], bytes, mounts);
            id.is_ok_and(|id| {
                (modes.iter()).any(|&mode| versions.contains(&(mode.into(), id.trim().into())))
            })
        };
        // `core.autocrlf` and the `eol` attribute have git change the end of every line.
        let unconverted = || {
            let text = str::from_utf8(&blob.bytes).ok()?;
            let plain = text.replace("\r\n", "\n");
            (plain != text && plain.replace('\n', "\r\n") == text).then_some(plain)
        };
        is_listed(&blob.bytes) || unconverted().is_some_and(|plain| is_listed(plain.as_bytes()))
    }

    fn tips(&mut self, mounts: &Mounts) -> &str {
        let found = self
            .tips
            .take()
            .or_else(|| self.git(["show-ref", "--head", "--hash"], b"", mounts).ok());
        self.tips.insert(found.unwrap_or_default())
    }

    fn read_versions(
        &mut self,
        inner: &Path,
        mounts: &Mounts,
    ) -> io::Result<HashSet<(String, String)>> {
        let tips = self.tips(mounts).to_owned();
        if tips.is_empty() {
            return Ok(HashSet::new());
        }
        let brought = self.brought(mounts)?;
        let flags = [
            "log",
            "--format=%H",
            "--raw",
            "--no-abbrev",
            "--no-renames",
            "--root",
            "-c",
            "--full-history",
            "--no-show-signature",
            "--ignore-missing",
            MAX_VERSIONS,
            "--stdin",
            "--",
        ];
        let log = self.git(
            flags.map(OsStr::new).into_iter().chain([inner.as_os_str()]),
            tips.as_bytes(),
            mounts,
        )?;
        let (mut versions, mut is_old) = (HashSet::new(), false);
        for line in log.lines().filter(|line| !line.is_empty()) {
            // One colon for each parent, then their modes and the new one, then their ids and the new one.
            let parents = line.bytes().take_while(|&byte| byte == b':').count();
            let (about, name) = line[parents..].split_once('\t').unwrap_or_default();
            let words: Vec<_> = about.split(' ').collect();
            match words.get(parents).zip(words.get(2 * parents + 1)) {
                _ if parents == 0 => is_old = !brought.contains(line),
                Some((&mode, &id)) if is_old && Path::new(name) == inner => {
                    _ = versions.insert((mode.into(), id.into()))
                }
                _ => {}
            }
        }
        Ok(versions)
    }

    /// The commits that sandboxes have brought, as far as they touch guarded files. Those of runs
    /// that have ended, or were killed, are added to the list first.
    fn brought(&self, mounts: &Mounts) -> io::Result<HashSet<String>> {
        let mut brought = String::new();
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        for path in entries
            .filter(|entry| {
                entry
                    .file_name()
                    .as_encoded_bytes()
                    .starts_with(PENDING.as_bytes())
            })
            .map(|entry| entry.path())
        {
            let Ok(mut file) = File::open(&path) else {
                continue;
            };
            let has_ended = file.try_lock().is_ok();
            let old: String = io::read_to_string(&mut file)?
                .lines()
                .flat_map(|tip| ["^", tip, "\n"])
                .collect();
            let flags = [
                "rev-list",
                "--all",
                "--full-history",
                "--ignore-missing",
                "--stdin",
                "--",
            ]
            .map(OsStr::new);
            let words = flags
                .into_iter()
                .chain(self.guarded.iter().map(|path| path.as_os_str()));
            let new = self.git(words, old.as_bytes(), mounts)?;
            if has_ended {
                File::options()
                    .append(true)
                    .create(true)
                    .open(self.folder.join(BROUGHT))?
                    .write_all(new.as_bytes())?;
                fs::remove_file(&path)?;
            }
            brought += &new;
        }
        match fs::read_to_string(self.folder.join(BROUGHT)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            listed => brought += &listed?,
        }
        Ok(brought.lines().map(Into::into).collect())
    }

    /// Runs the host's git, with nothing that would make it run a program, fetch, or see other history.
    fn git(
        &self,
        words: impl IntoIterator<Item = impl AsRef<OsStr>>,
        input: &[u8],
        mounts: &Mounts,
    ) -> io::Result<String> {
        let mut stdin = File::from(rustix::fs::memfd_create("input", MemfdFlags::CLOEXEC)?);
        stdin.write_all(input)?;
        stdin.rewind()?;
        let mut git = Command::new(program(mounts).ok_or(io::ErrorKind::NotFound)?)
            .args([
                "-c",
                "core.fsmonitor=false",
                "-c",
                "protocol.allow=never",
                "-c",
                "core.quotePath=false",
                "-c",
                "log.follow=false",
            ])
            .args(words)
            .env_clear()
            .env("GIT_DIR", &self.checkout.git_folder)
            .envs(
                [
                    "GIT_NO_REPLACE_OBJECTS",
                    "GIT_NO_LAZY_FETCH",
                    "GIT_LITERAL_PATHSPECS",
                    "GIT_CONFIG_NOSYSTEM",
                ]
                .map(|name| (name, "1")),
            )
            .env("GIT_GRAFT_FILE", "/dev/null/none")
            .current_dir(&self.checkout.top)
            // Ctrl-C is for the sandbox's command.
            .process_group(0)
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (stdout, (sender, output)) = (git.stdout.take(), mpsc::channel());
        let _ = std::thread::Builder::new().spawn(move || {
            let _ =
                sender.send(stdout.map(|stdout| io::read_to_string(stdout.take(MAX_OUTPUT_BYTES))));
        });
        let output = output.recv_timeout(MAX_WAIT).ok().flatten();
        if output.is_none() {
            let _ = git.kill();
        }
        match (git.wait()?.success(), output) {
            (true, Some(output)) => output,
            _ => Err(io::Error::other("git failed")),
        }
    }
}

/// A git that the sandbox cannot have put there.
fn program(mounts: &Mounts) -> Option<PathBuf> {
    let folders = [
        "/usr/bin",
        "/usr/local/bin",
        "/run/current-system/sw/bin",
        "/home/linuxbrew/.linuxbrew/bin",
    ];
    let paths = folders
        .into_iter()
        .map(|folder| Path::new(folder).join("git"));
    paths
        .filter(|path| !mounts.writes_through(path))
        .map(|path| real_path(&path))
        .find(|real| real.is_file() && !mounts.writes_through(real))
}
