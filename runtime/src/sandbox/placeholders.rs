//! Masks in a session's output that become their secrets again when they are written to a file.
//!
//! No command is handed a secret for its placeholder. The file is mended after it has been closed,
//! and only where the secret will be recognised there, so that it stays masked and blocked.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use egressd_audit::{Event, Kind, Verdict};
use egressd_dlp::{Finding, Labeller};
use egressd_history::{Stat, open_to_read};
use egressd_payload::{TAG_LENGTH, placeholder, placeholders};
use egressd_workspace::{Observer, Workspace};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use sha2::Sha256;

use super::{Assembly, Journal};

type Tag = [u8; TAG_LENGTH];

/// A larger file is neither searched nor mended.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Beyond this all are forgotten, and learnt again from the files that are overwritten.
const MAX_SECRET_BYTES: usize = 1 << 20;
/// Of the tags that have come back, and of the files that wait to be looked at.
const MAX_LISTED: usize = 100_000;
/// A file server learns of a close a moment after the program has gone on.
const CLOSE_LAG: Duration = Duration::from_millis(200);

pub(crate) struct Placeholders {
    /// Knows the session, so the same secret has the same tag after a restart.
    signer: Hmac<Sha256>,
    journal: Journal,
    workspace: Weak<Workspace>,
    /// Until one has come back, no file is read.
    is_armed: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    secrets: HashMap<Tag, Vec<u8>>,
    secret_bytes: usize,
    returned: HashSet<Tag>,
    written: BTreeSet<PathBuf>,
    /// Files that keep a placeholder, of which nobody has been told.
    unmended: BTreeSet<PathBuf>,
}

impl State {
    fn learn(&mut self, tag: Tag, secret: Vec<u8>) {
        if self.secret_bytes > MAX_SECRET_BYTES {
            (self.secrets, self.secret_bytes) = Default::default();
        }
        self.secret_bytes += secret.len();
        self.secret_bytes -= self.secrets.insert(tag, secret).map_or(0, |old| old.len());
    }
}

impl Placeholders {
    pub(crate) fn start(assembly: &Assembly, key: &[u8; 32]) -> anyhow::Result<Arc<Self>> {
        let session = [b"session ", assembly.journal.client().as_bytes(), b"\0"].concat();
        let this = Arc::new(Self {
            signer: Hmac::new_from_slice(key)?.chain_update(session),
            journal: assembly.journal.clone(),
            workspace: Arc::downgrade(assembly.workspace()),
            is_armed: AtomicBool::new(false),
            state: Mutex::default(),
        });
        assembly.workspace().observe(this.clone());
        Ok(this)
    }

    fn tag(&self, secret: &[u8]) -> Tag {
        let signature = self.signer.clone().chain_update(secret).finalize();
        std::array::from_fn(|at| signature.as_bytes()[at])
    }

    pub(crate) fn labeller(self: &Arc<Self>) -> impl Labeller + use<> {
        Tagging(std::panic::AssertUnwindSafe(self.clone()), Tag::default())
    }

    /// Notes the placeholders in what a command is given.
    pub(crate) fn expect(&self, input: &[u8]) {
        for (_, tag) in placeholders(input) {
            let mut state = self.state.lock();
            if state.returned.len() < MAX_LISTED {
                state.returned.insert(tag);
            }
            self.is_armed.store(true, SeqCst);
        }
    }

    /// At the end of a command. Gives the files in which a placeholder had to stay.
    pub(crate) fn finish(&self) -> BTreeSet<PathBuf> {
        self.mend_all(Some(Instant::now() + CLOSE_LAG));
        std::mem::take(&mut self.state.lock().unmended)
    }

    /// With a deadline, it waits so long for files to be closed.
    fn mend_all(&self, deadline: Option<Instant>) {
        if !self.is_armed.load(SeqCst) {
            return;
        }
        let written = std::mem::take(&mut self.state.lock().written);
        for path in written {
            if self.mend(&path, deadline) == Some(false) {
                self.state.lock().written.insert(path);
            }
        }
    }

    fn open(&self, path: &Path) -> Option<File> {
        let path = self
            .workspace
            .upgrade()?
            .stand_in(path)
            .unwrap_or(path.into());
        let is_small = |found: &Stat| found.is_file() && found.size <= MAX_FILE_BYTES;
        Stat::find(&path).ok()?.filter(is_small)?;
        open_to_read(&path).ok()
    }

    /// False if the file is still being written.
    fn mend(&self, path: &Path, deadline: Option<Instant>) -> Option<bool> {
        let file = self.open(path)?;
        let is_open =
            || egressd_sandbox_launch::has_writer(file.as_fd()).unwrap_or(deadline.is_none());
        let is_pending = || read(&file).is_some_and(|text| placeholders(&text).next().is_some());
        while is_open() {
            if deadline.is_none_or(|deadline| Instant::now() > deadline) || !is_pending() {
                return Some(false);
            }
            std::thread::sleep(CLOSE_LAG / 40);
        }
        let text = read(&file)?;
        let (mut places, expected) = {
            let state = self.state.lock();
            let ours = placeholders(&text).filter(|(_, tag)| state.returned.contains(tag));
            let ours =
                Vec::from_iter(ours.map(|(range, tag)| (range, state.secrets.get(&tag).cloned())));
            let expected = ours.len();
            (
                Vec::from_iter(
                    ours.into_iter()
                        .filter_map(|(range, secret)| Some((range, secret?))),
                ),
                expected,
            )
        };
        let mut mended = Vec::new();
        // Leaving one out can change how the next is seen.
        while !places.is_empty() {
            let (mut from, mut ranges) = (0, Vec::new());
            mended.clear();
            for (range, secret) in &places {
                mended.extend([&text[from..range.start], secret].concat());
                ranges.push((mended.len() - secret.len()) as u64..mended.len() as u64);
                from = range.end;
            }
            mended.extend(&text[from..]);
            let found = self.journal.output_engine().scan(&mended);
            let mut is_recognised = ranges.iter().map(|own| {
                let at = found.partition_point(|it| it.range().end < own.end);
                found
                    .get(at)
                    .is_some_and(|it| it.range().start <= own.start)
            });
            places.retain(|_| is_recognised.next() == Some(true));
            if places.len() == ranges.len() {
                break;
            }
        }
        let is_written = !places.is_empty() && self.write(path, &mended).is_some();
        if expected > places.len() * usize::from(is_written) {
            self.state.lock().unmended.insert(path.into());
        }
        Some(true)
    }

    fn write(&self, path: &Path, text: &[u8]) -> Option<()> {
        let file = File::from(self.workspace.upgrade()?.rewrite(path).ok()?);
        file.write_all_at(text, 0).ok()?;
        file.set_len(text.len() as u64).ok()?;
        let target = self.journal.redacted(&path.to_string_lossy());
        let event = Event::new(Kind::File, Verdict::Allow).rule("dlp:placeholder");
        (self.journal).write(
            &event
                .target(&target)
                .reason("its placeholders were restored"),
        );
        Some(())
    }
}

fn read(mut file: &File) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    std::io::Seek::rewind(&mut file).ok()?;
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut text).ok()?;
    (text.len() as u64 <= MAX_FILE_BYTES).then_some(text)
}

impl Observer for Placeholders {
    /// After a restart, the file that a placeholder goes back to is the last to know its secret.
    fn losing(&self, path: &Path) {
        let lacks_one = || {
            let state = self.state.lock();
            state
                .returned
                .iter()
                .any(|tag| !state.secrets.contains_key(tag))
        };
        if self.is_armed.load(SeqCst)
            && lacks_one()
            && let Some(text) = self.open(path).as_ref().and_then(read)
        {
            for finding in self.journal.output_engine().scan(&text) {
                let range = finding.range();
                if let Some(secret) = text.get(range.start as usize..range.end as usize) {
                    self.state.lock().learn(self.tag(secret), secret.into());
                }
            }
        }
    }

    fn writing(&self, path: &Path) {
        if self.is_armed.load(SeqCst) && !path.iter().any(|name| name == ".git") {
            let mut state = self.state.lock();
            if state.written.len() < MAX_LISTED {
                state.written.insert(path.into());
            }
        }
    }

    fn starting(&self) {
        self.mend_all(None);
    }
}

/// With the tag that it wrote last.
struct Tagging(std::panic::AssertUnwindSafe<Arc<Placeholders>>, Tag);

impl std::fmt::Debug for Tagging {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tagging")
    }
}

impl Labeller for Tagging {
    fn write(&mut self, finding: &Finding, source: &[u8], out: &mut Vec<u8>) {
        let Self(placeholders, tag) = self;
        let mut state = placeholders.state.lock();
        let mut secret = Vec::new();
        if finding.is_continuation() {
            // Half a secret must not be restored.
            let Some(start) = state.secrets.get(tag) else {
                return;
            };
            secret.extend(start);
        } else {
            *tag = placeholders.tag(source);
            out.extend(placeholder(finding.rule().id(), tag));
        }
        secret.extend(source);
        state.learn(*tag, secret);
    }
}
