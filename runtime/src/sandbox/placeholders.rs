//! Masks in a session's output that become their secrets again when they are written back.
//!
//! A secret is learnt only from a file that is being overwritten, and goes back into that file, or
//! into another if it would otherwise be lost. So no command gains what it could not read before.
//! It must also be recognised in its new place, so that it stays masked and blocked.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{Read, Seek};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use egressd_audit::{Event, Kind, Verdict};
use egressd_dlp::{Finding, Labeller};
use egressd_history::{Stat, is_build_output, open_to_read};
use egressd_payload::{TAG_LENGTH, placeholder, placeholders};
use egressd_sandbox_launch::has_writer;
use egressd_workspace::{Observer, Workspace};
use hmac::{Hmac, KeyInit, Mac};
use memchr::memmem;
use parking_lot::Mutex;
use sha2::Sha256;

use super::{Assembly, Journal};

type Tag = [u8; TAG_LENGTH];

/// Of a tag, so many bytes name its secret. The rest shows that this session has made it.
const NAME_LENGTH: usize = 5;
/// A larger file is neither searched nor mended.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Beyond this, the secrets that have been learnt are forgotten.
const MAX_SECRET_BYTES: usize = 1 << 20;
/// Of the files that wait to be looked at.
const MAX_LISTED: usize = 100_000;
/// For so many commands, a placeholder in another file can still become a secret that is moving there.
const MOVE_COMMANDS: u8 = 10;
/// A file server learns of a close a moment after the program has gone on.
const CLOSE_LAG: Duration = Duration::from_millis(200);
const KEPT: &str = "keeps a placeholder: a secret goes back only into the file that had it, and only where it will be masked again";
const MOVED: &str =
    "now has the secret for its placeholder, since the file that had it no longer does";

pub(crate) struct Placeholders {
    /// Knows the session, so the same secret has the same tag after a restart.
    signer: Hmac<Sha256>,
    journal: Journal,
    workspace: Weak<Workspace>,
    top: PathBuf,
    /// Until one may have been shown, no file is read.
    is_armed: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with the files that have had it.
    secrets: HashMap<Tag, (Vec<u8>, BTreeSet<PathBuf>)>,
    secret_bytes: usize,
    written: BTreeSet<PathBuf>,
    /// The files that keep a placeholder, with the commands that have ended since.
    waiting: BTreeMap<PathBuf, u8>,
}

impl Placeholders {
    /// `has_past` says that an earlier sandbox of the session may have shown some.
    pub(crate) fn start(
        assembly: &Assembly,
        key: &[u8; 32],
        has_past: bool,
    ) -> anyhow::Result<Arc<Self>> {
        let session = [b"session ", assembly.journal.client().as_bytes(), b"\0"].concat();
        let this = Arc::new(Self {
            signer: Hmac::new_from_slice(key)?.chain_update(session),
            journal: assembly.journal.clone(),
            workspace: Arc::downgrade(assembly.workspace()),
            top: assembly.layout.workspace().into(),
            is_armed: AtomicBool::new(has_past),
            state: Mutex::default(),
        });
        assembly.workspace().observe(this.clone());
        Ok(this)
    }

    fn tag(&self, secret: &[u8]) -> Tag {
        // A key of many lines may be shown with their numbers, or with other line ends.
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
        let words = secret
            .split(|byte| !is_base64(byte))
            .filter(|word| word.len() >= 40);
        let core = Some(Vec::from_iter(words).concat())
            .filter(|it| secret.contains(&b'\n') && !it.is_empty());
        let name = self
            .signer
            .clone()
            .chain_update(b"n")
            .chain_update(core.as_deref().unwrap_or(secret));
        self.checked(&name.finalize().as_bytes()[..NAME_LENGTH])
    }

    fn checked(&self, name: &[u8]) -> Tag {
        let check = self
            .signer
            .clone()
            .chain_update(b"c")
            .chain_update(name)
            .finalize();
        std::array::from_fn(|at| *name.get(at).unwrap_or(&check.as_bytes()[at]))
    }

    fn own_in(&self, text: &[u8]) -> Vec<(Range<usize>, Tag)> {
        (placeholders(text).filter(|(_, tag)| self.checked(&tag[..NAME_LENGTH]) == *tag)).collect()
    }

    pub(crate) fn labeller(self: &Arc<Self>) -> impl Labeller + use<> {
        Tagging(AssertUnwindSafe(self.clone()))
    }

    fn follows(&self, path: &Path) -> bool {
        let mut levels = path.ancestors().take_while(|level| *level != self.top);
        self.is_armed.load(SeqCst)
            && !levels.any(|level| level.ends_with(".git") || is_build_output(level))
    }

    pub(crate) fn mend_closed(&self) {
        self.mend_written(None);
    }

    /// At the end of a command. Gives what its caller should know of which file.
    pub(crate) fn finish(&self) -> Vec<(PathBuf, &'static str)> {
        self.mend_written(Some(Instant::now() + CLOSE_LAG));
        let (waiting, mut news) = (std::mem::take(&mut self.state.lock().waiting), Vec::new());
        for (path, age) in waiting.into_iter().filter(|(_, age)| *age < MOVE_COMMANDS) {
            let file = self
                .open(&path)
                .filter(|file| has_writer(file.as_fd()) != Some(true));
            let Some((restored, left)) = file.and_then(|file| self.mend(&path, &file, true)) else {
                continue;
            };
            news.extend((restored > 0).then(|| (path.clone(), MOVED)));
            news.extend((left > 0 && age == 0).then(|| (path.clone(), KEPT)));
            self.state
                .lock()
                .waiting
                .extend((left > 0).then_some((path, age + 1)));
        }
        news
    }

    /// With a deadline, it waits so long for files to be closed.
    fn mend_written(&self, deadline: Option<Instant>) {
        let written = std::mem::take(&mut self.state.lock().written);
        for (path, file) in written
            .into_iter()
            .filter_map(|path| self.open(&path).map(|file| (path, file)))
        {
            let is_open = || has_writer(file.as_fd()).unwrap_or(deadline.is_none());
            let is_pending = || read(&file).is_some_and(|text| !self.own_in(&text).is_empty());
            while deadline.is_some_and(|it| Instant::now() < it) && is_open() && is_pending() {
                std::thread::sleep(CLOSE_LAG / 40);
            }
            if is_open() {
                self.state.lock().written.insert(path);
            } else if let Some((_, 1..)) = self.mend(&path, &file, false) {
                self.state.lock().waiting.insert(path, 0);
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

    /// The secret for `tag`, if `path` has had it, or with `may_move` if no file has it any more.
    fn secret_for(&self, tag: &Tag, path: &Path, may_move: bool) -> Option<Vec<u8>> {
        let (secret, homes) = self.state.lock().secrets.get(tag)?.clone();
        let may_have_it = |home: &PathBuf| {
            self.open(home).is_some_and(|file| {
                has_writer(file.as_fd()) == Some(true)
                    || read(&file).is_none_or(|text| memmem::find(&text, &secret).is_some())
            })
        };
        (homes.contains(path) || may_move && !homes.iter().any(may_have_it)).then_some(secret)
    }

    /// Says how many placeholders it has restored, and how many are left.
    fn mend(&self, path: &Path, file: &File, may_move: bool) -> Option<(usize, usize)> {
        let text = read(file)?;
        let own = self.own_in(&text);
        let with_secret = |(range, tag): &(Range<usize>, Tag)| {
            Some((range.clone(), self.secret_for(tag, path, may_move)?))
        };
        let (mut places, mut mended) = (
            Vec::from_iter(own.iter().filter_map(with_secret)),
            Vec::new(),
        );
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
        let is_written = !places.is_empty() && self.write(path, &text, &mended).is_some();
        let restored = places.len() * usize::from(is_written);
        Some((restored, own.len() - restored))
    }

    fn write(&self, path: &Path, old: &[u8], new: &[u8]) -> Option<()> {
        let file = File::from(self.workspace.upgrade()?.rewrite(path).ok()?);
        // Another command may have written it meanwhile.
        read(&self.open(path)?).filter(|now| now == old)?;
        file.write_all_at(new, 0).ok()?;
        file.set_len(new.len() as u64).ok()?;
        self.learn(path, new);
        let target = self.journal.redacted(&path.to_string_lossy());
        let event = Event::new(Kind::File, Verdict::Allow).rule("dlp:placeholder");
        (self.journal).write(
            &event
                .target(&target)
                .reason("its placeholders were restored"),
        );
        Some(())
    }

    fn learn(&self, path: &Path, text: &[u8]) {
        for range in self
            .journal
            .output_engine()
            .scan(text)
            .iter()
            .map(Finding::range)
        {
            let Some(secret) = text.get(range.start as usize..range.end as usize) else {
                continue;
            };
            let state = &mut *self.state.lock();
            if state.secret_bytes > MAX_SECRET_BYTES {
                (state.secrets, state.secret_bytes) = Default::default();
            }
            let (known, homes) = state.secrets.entry(self.tag(secret)).or_default();
            *known = secret.into();
            if homes.insert(path.into()) {
                state.secret_bytes += secret.len() + path.as_os_str().len();
            }
        }
    }
}

fn read(mut file: &File) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    file.rewind().ok()?;
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut text).ok()?;
    (text.len() as u64 <= MAX_FILE_BYTES).then_some(text)
}

impl Observer for Placeholders {
    fn losing(&self, path: &Path) {
        if self.follows(path)
            && let Some(text) = self.open(path).as_ref().and_then(read)
        {
            self.learn(path, &text);
        }
    }

    fn writing(&self, path: &Path) {
        if self.follows(path) && self.state.lock().written.len() < MAX_LISTED {
            self.state.lock().written.insert(path.into());
        }
    }

    fn moving(&self, from: &Path, to: &Path) {
        // An editor moves the old file aside before it writes the new one.
        self.losing(from);
        let state = &mut *self.state.lock();
        let beneath = |path: &&PathBuf| path.starts_with(from);
        let written = state.written.range(from.to_owned()..).take_while(beneath);
        let moved = written.chain(state.waiting.keys().filter(beneath));
        let moved =
            moved.filter_map(|path| Some(to.iter().chain(path.strip_prefix(from).ok()?).collect()));
        let moved: Vec<PathBuf> = moved
            .take(MAX_LISTED.saturating_sub(state.written.len()))
            .collect();
        state.written.extend(moved);
    }

    fn starting(&self) {
        self.mend_closed();
    }
}

struct Tagging(AssertUnwindSafe<Arc<Placeholders>>);

impl std::fmt::Debug for Tagging {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tagging")
    }
}

impl Labeller for Tagging {
    fn write(&mut self, finding: &Finding, source: &[u8], out: &mut Vec<u8>) {
        if !finding.is_continuation() {
            self.0.is_armed.store(true, SeqCst);
            out.extend(placeholder(finding.rule().id(), &self.0.tag(source)));
        }
    }
}
