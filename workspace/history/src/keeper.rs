//! Knows whose content each file has, keeps it before it is destroyed, and writes the journal.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Access, AtFlags, CWD};
use rustix::io::Errno;

use crate::exclusions::Exclusions;
use crate::format::{Change, FILES, Gone, Header, Key, Stamp, State, VERSION};
use crate::run::file_name;
use crate::stat::{Identity, Stat, micros, now, open_parent, open_to_read};
use crate::writer::{Failure, Writer};
use crate::{
    Actor, Cause, Changes, Counts, Entry, Kind, Noise, Origin, Run, Settings, noise, refs,
};

type Result<T, E = Errno> = std::result::Result<T, E>;

/// A larger version that the run wrote is not copied to the pack.
pub(crate) const MAX_PACKED_BYTES: u64 = 1 << 20;
/// So many versions of one file are packed as they are closed. Later ones are when they are replaced.
const MAX_EAGER_PACKS: u8 = 4;
/// A large file of the run's own is kept only if it has lasted this long.
const MIN_OWN_AGE: Duration = Duration::from_secs(10);
/// No larger copy is made of noise.
const MAX_NOISE_COPY_BYTES: u64 = 64 << 20;
/// Beyond this many files, all are forgotten, and so kept as if they were the user's.
const MAX_KNOWN: usize = 1_000_000;
/// A write changes a file's time only if the kernel's clock has ticked since the last.
const CLOCK_TICK_MICROS: i64 = 50_000;
const TOUCH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Kept(&'a Entry),
    /// It could not be kept, so its change was made to fail.
    Refused {
        path: &'a Path,
        why: &'a str,
    },
    /// It could not be kept, and its change went ahead.
    Lost {
        path: &'a Path,
        why: &'a str,
    },
}

/// What a run has changed and put in the trash, noise apart.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    pub counts: Counts,
    /// Branches, tags and stashes that git has dropped.
    pub dropped_refs: u64,
    /// Links and FIFOs too.
    pub files: u64,
    pub folders: u64,
    pub bytes: u64,
    /// Changes that went ahead though nothing could be kept, and why the first did.
    pub lost: u64,
    pub first_loss: Option<String>,
    /// Older runs that were removed to make room.
    pub evicted: u64,
}

/// A file that the run has dealt with.
pub(crate) struct Known {
    version: u64,
    key: Key,
    pub(crate) is_own: bool,
    pub(crate) is_open: bool,
    pub(crate) is_stored: bool,
    pub(crate) is_noise: bool,
    /// When this version began.
    pub(crate) since: Instant,
    /// The last operation that named this version.
    pub(crate) last_seen: u64,
    packs: u8,
    /// Where it was before it was moved.
    origin: Option<PathBuf>,
    /// Those of its hard links that the run has seen made.
    pub(crate) names: Vec<PathBuf>,
}

/// What one call is about to do.
pub(crate) struct Operation<'a> {
    actor: &'a dyn Actor,
    changes: BTreeMap<PathBuf, (Option<State>, Option<State>)>,
    destroyed: HashSet<PathBuf>,
    entries: Vec<Entry>,
}

impl<'a> Operation<'a> {
    pub(crate) fn new(actor: &'a dyn Actor) -> Self {
        Self {
            actor,
            changes: BTreeMap::new(),
            destroyed: HashSet::new(),
            entries: Vec::new(),
        }
    }

    pub(crate) fn change(&mut self, path: &Path, before: Option<State>, after: Option<State>) {
        self.changes.insert(path.into(), (before, after));
    }

    /// `path` may have been left in the same operation.
    pub(crate) fn arrive(&mut self, path: &Path, state: State) {
        self.changes.entry(path.into()).or_default().1 = Some(state);
    }

    /// Something that the run did not write leaves `path`.
    pub(crate) fn destroys(&mut self, path: &Path) {
        self.destroyed.insert(path.into());
    }

    pub(crate) fn is_noise(&self, keeper: &Keeper, path: &Path) -> bool {
        self.noise(keeper, path).is_some()
    }

    fn noise(&self, keeper: &Keeper, path: &Path) -> Option<Noise> {
        let is_sandbox = keeper.settings.origin == Origin::Sandbox;
        let destroys = self.destroyed.contains(path);
        noise::of(keeper.relative(path), destroys, self.actor).filter(|_| is_sandbox)
    }
}

/// An operation that succeeded.
pub(crate) struct Done {
    /// In the journal, or 0 if it could not be written.
    number: u64,
    serial: u64,
    time: i64,
    pub(crate) is_noise: bool,
    entries: Vec<Entry>,
}

pub(crate) struct Keeper {
    settings: Settings,
    started: i64,
    observer: Box<dyn Fn(Event) + Send>,
    exclusions: Exclusions,
    writer: Option<Writer>,
    known: HashMap<Identity, Known>,
    /// Each folder before anything was taken from it, which changes its times.
    first_states: HashMap<PathBuf, Stat>,
    last_version: u64,
    operations: u64,
    touched: Instant,
    pub(crate) has_refused: bool,
    report: Report,
}

impl Keeper {
    pub(crate) fn new(settings: Settings, observer: Box<dyn Fn(Event) + Send>) -> Self {
        Self {
            exclusions: Exclusions::new(&settings),
            settings,
            started: micros(now()),
            observer,
            writer: None,
            known: HashMap::new(),
            first_states: HashMap::new(),
            last_version: 0,
            operations: 0,
            touched: Instant::now(),
            has_refused: false,
            report: Report::default(),
        }
    }

    fn relative<'p>(&self, path: &'p Path) -> &'p Path {
        let inner = path.strip_prefix(&self.settings.workspace).ok();
        inner
            .filter(|inner| inner.file_name().is_some())
            .unwrap_or(path)
    }

    pub(crate) fn excludes(&mut self, path: &Path, is_folder: bool) -> bool {
        self.exclusions.covers(self.relative(path), is_folder)
    }

    /// What is known of a file. One that has changed unseen is a new version, and someone else's.
    pub(crate) fn identify(&mut self, stat: &Stat) -> &mut Known {
        if self.known.len() >= MAX_KNOWN {
            self.known.retain(|_, known| known.is_open);
        }
        let fresh = Known {
            version: self.last_version + 1,
            key: stat.key(),
            is_own: false,
            is_open: false,
            is_stored: false,
            is_noise: false,
            since: Instant::now(),
            last_seen: 0,
            packs: 0,
            origin: None,
            names: Vec::new(),
        };
        let known = match self.known.entry(stat.id) {
            std::collections::hash_map::Entry::Vacant(place) => place.insert(fresh),
            std::collections::hash_map::Entry::Occupied(place) => {
                let known = place.into_mut();
                if stat.is_file() && !known.is_open && known.key != stat.key() {
                    let names = std::mem::take(&mut known.names);
                    *known = Known { names, ..fresh };
                }
                known
            }
        };
        self.last_version = self.last_version.max(known.version);
        known
    }

    pub(crate) fn other_names(&self, stat: &Stat) -> &[PathBuf] {
        self.known.get(&stat.id).map_or(&[], |known| &known.names)
    }

    pub(crate) fn state(&mut self, path: &Path, stat: &Stat) -> State {
        let seen = self.operations + 1;
        let known = self.identify(stat);
        known.last_seen = seen;
        let is_link = stat.kind == Some(Kind::Link);
        State {
            kind: stat.kind.unwrap_or(Kind::Fifo),
            mode: stat.mode,
            version: known.version,
            key: (stat.is_file() && !known.is_open).then(|| stat.key()),
            target: is_link
                .then(|| path.read_link().ok())
                .flatten()
                .unwrap_or_default(),
        }
    }

    /// For what does not exist yet.
    pub(crate) fn new_state(&mut self, kind: Kind, mode: u32) -> State {
        self.last_version += 1;
        State {
            kind,
            mode,
            version: self.last_version,
            key: None,
            target: PathBuf::new(),
        }
    }

    /// The file has become the run's own. Overlayfs gives it a new identity at its first write.
    pub(crate) fn claim(&mut self, before: Option<&Stat>, stat: &Stat, version: u64) -> &mut Known {
        let earlier = before.and_then(|before| self.known.remove(&before.id));
        let (packs, names) = earlier
            .map(|known| (known.packs, known.names))
            .unwrap_or_default();
        let seen = self.operations;
        self.known.remove(&stat.id);
        let known = self.identify(stat);
        (known.version, known.is_own, known.last_seen) = (version, true, seen);
        (known.packs, known.names) = (packs, names);
        known
    }

    pub(crate) fn forget(&mut self, stat: &Stat) {
        if stat.links == 1 || stat.is_folder() {
            self.known.remove(&stat.id);
        }
    }

    pub(crate) fn note_moves(&mut self, moves: Vec<(PathBuf, Stat, PathBuf)>) {
        for (from, stat, _) in moves {
            if !self.excludes(&from, stat.is_folder()) {
                self.identify(&stat).origin.get_or_insert(from);
            }
        }
    }

    pub(crate) fn opened(&mut self, stat: &Stat) {
        if let Some(known) = self.known.get_mut(&stat.id) {
            (known.is_open, known.is_stored) = (true, false);
        }
    }

    /// `opening` is the open's operation, with the file as it was, if that may be taken back.
    pub(crate) fn closed(
        &mut self,
        stat: &Stat,
        opening: Option<(Stat, Done)>,
        read: impl Fn() -> Result<File>,
    ) {
        let Some(known) = self.known.get_mut(&stat.id) else {
            return;
        };
        (known.is_open, known.key) = (false, stat.key());
        let (last_seen, is_eager) = (
            known.last_seen,
            !known.is_noise && known.packs < MAX_EAGER_PACKS,
        );
        // Databases open files to write that they only read, and formatters write what was there.
        let is_idle = |(old, done): &(Stat, Done)| {
            let is_telling = micros(old.modified) < done.time - CLOCK_TICK_MICROS;
            let has_same_bytes = || {
                let kept = self
                    .writer
                    .as_ref()?
                    .folder()
                    .join(FILES)
                    .join(file_name(done.entries.first()?.number));
                Some(std::fs::read(kept).ok()? == read_whole(stat, &read)?)
            };
            let is_small_and_alike = old.size == stat.size && stat.size <= MAX_PACKED_BYTES;
            done.number != 0
                && done.serial == last_seen
                && (old.key() == stat.key() && is_telling
                    || is_small_and_alike && has_same_bytes() == Some(true))
        };
        if let Some((_, done)) = opening.filter(is_idle) {
            self.known.remove(&stat.id);
            self.count(&done.entries, false);
            return self.withdraw(done.number, &done.entries);
        }
        if !(is_eager && self.pack(stat, read)) {
            self.stamp(stat, None);
        }
    }

    /// Someone else has written the file since the run closed it, so what the run wrote is unknown.
    pub(crate) fn overtaken(&mut self, stat: &Stat) {
        if let Some((known, writer)) = self.known.remove(&stat.id).zip(self.writer.as_mut()) {
            let (stamp, key) = (known.version, Key(stat.inode(), u64::MAX, (0, 0)));
            let _ = writer.write(&Stamp {
                stamp,
                key,
                packed: None,
            });
        }
    }

    pub(crate) fn retime(&mut self, before: &Stat, after: &Stat) {
        let known = self.known.get_mut(&before.id);
        if let Some(known) = known.filter(|known| !known.is_open && known.key == before.key()) {
            known.key = after.key();
            self.stamp(after, None);
        }
    }

    fn stamp(&mut self, stat: &Stat, packed: Option<u64>) {
        let (stamp, key) = (self.identify(stat).version, stat.key());
        if let Some(writer) = &mut self.writer {
            let _ = writer.write(&Stamp { stamp, key, packed });
        }
    }

    /// Copies a small file to the pack. False if its content is not in the store afterwards.
    pub(crate) fn pack(&mut self, stat: &Stat, open: impl FnOnce() -> Result<File>) -> bool {
        if self.identify(stat).is_stored {
            return true;
        }
        let is_small = stat.is_file() && stat.size <= MAX_PACKED_BYTES;
        let content = is_small.then(|| read_whole(stat, open)).flatten();
        let Some(start) = content.and_then(|content| self.writer().ok()?.pack(&content)) else {
            return false;
        };
        self.stamp(stat, Some(start));
        let known = self.identify(stat);
        (known.is_stored, known.packs) = (!known.is_open, known.packs.saturating_add(1));
        true
    }

    /// Keeps what is at `path`, which `operation` destroys.
    pub(crate) fn save(
        &mut self,
        operation: &mut Operation,
        path: &Path,
        stat: &Stat,
        cause: Cause,
    ) -> Result<State> {
        let state = self.state(path, stat);
        let known = self.identify(stat);
        let (is_own, is_old, origin) = (
            known.is_own,
            known.since.elapsed() >= MIN_OWN_AGE,
            known.origin.clone(),
        );
        // In git's folder, replacing a file is how every tool updates it.
        let is_update =
            cause == Cause::Replaced && self.relative(path).iter().any(|name| name == ".git");
        if !is_own && !is_update {
            operation.destroys(path);
        }
        let mut noise = operation.noise(self, path);
        if is_own {
            if noise.is_some()
                || !stat.is_file()
                || self.pack(stat, || open_to_read(path))
                || !is_old
            {
                return Ok(state);
            }
            noise = Some(Noise::Own);
        }
        if noise.is_some() && cause == Cause::Overwritten && stat.size > MAX_NOISE_COPY_BYTES {
            return Ok(state);
        }
        let first = self
            .first_states
            .remove(path)
            .filter(|first| first.id == stat.id);
        let named = self.relative(origin.as_deref().unwrap_or(path)).to_owned();
        let Some(mut entry) = Writer::describe(named, &first.unwrap_or(*stat), cause) else {
            return Ok(state);
        };
        if origin.is_some_and(|origin| origin != path) {
            entry.moved_to = self.relative(path).into();
        }
        (entry.noise, entry.version) = (noise, state.version);
        match self.add(&mut entry, path, stat) {
            Ok(()) => operation.entries.push(entry),
            Err(failure) => self.give_up(path, failure, noise, cause).inspect_err(|_| {
                self.withdraw(0, &operation.entries);
            })?,
        }
        Ok(state)
    }

    fn add(&mut self, entry: &mut Entry, path: &Path, stat: &Stat) -> Result<(), Failure> {
        let (folder, name) = open_parent(path)?;
        if let Some(parent) = path.parent()
            && self.first_states.len() < MAX_KNOWN
            && !self.first_states.contains_key(parent)
        {
            self.first_states.insert(parent.into(), Stat::of(&folder)?);
        }
        self.writer()?.add(entry, (folder.as_fd(), name), stat)
    }

    /// Writes the operation down, has `act` carry it out, and takes it back if that fails.
    pub(crate) fn carry_out<T>(
        &mut self,
        mut operation: Operation,
        act: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Done)> {
        self.operations += 1;
        let (time, mut changes) = (micros(now()), Vec::new());
        for (path, (before, after)) in std::mem::take(&mut operation.changes) {
            changes.push(Change {
                change: 0,
                noise: operation.noise(self, &path),
                path: self.relative(&path).into(),
                time,
                before,
                after,
            });
        }
        let is_noise = changes.iter().all(|change| change.noise.is_some());
        let mut number = 0;
        if let Some(first) = changes
            .first()
            .map(|change| self.settings.workspace.join(&change.path))
        {
            let written = self.writer().and_then(|writer| {
                let next = writer.next_number();
                changes.iter_mut().for_each(|change| change.change = next);
                writer.note(&changes).map(|()| next)
            });
            match written {
                Ok(written) => number = written,
                // What it destroys is kept, so nothing is lost but the way to undo it.
                Err(failure) if !is_noise => self.lose(&first, &explain(&failure).1),
                Err(_) => {}
            }
        }
        let entries = operation.entries;
        let outcome = act().inspect_err(|_| self.withdraw(number, &entries))?;
        // Else each `git status` would leave a run behind.
        let is_gits = |noise| noise == Some(Noise::Git);
        let matters = (changes.iter())
            .any(|change| !is_gits(change.noise) || change.path.ends_with(refs::PACKED))
            || entries.iter().any(|entry| entry.cause == Cause::Deleted);
        if let Some(writer) = &mut self.writer {
            writer.is_worth_keeping |= matters;
        }
        self.count(&entries, true);
        entries
            .iter()
            .for_each(|entry| (self.observer)(Event::Kept(entry)));
        let done = Done {
            number,
            serial: self.operations,
            time,
            is_noise,
            entries,
        };
        Ok((outcome, done))
    }

    fn count(&mut self, entries: &[Entry], is_added: bool) {
        let apply = if is_added {
            u64::saturating_add
        } else {
            u64::saturating_sub
        };
        let report = &mut self.report;
        for entry in entries.iter().filter(|entry| entry.noise.is_none()) {
            let count = match entry.kind {
                Kind::Folder => &mut report.folders,
                _ => &mut report.files,
            };
            *count = apply(*count, 1);
            report.bytes = apply(report.bytes, entry.size);
        }
    }

    fn withdraw(&mut self, number: u64, entries: &[Entry]) {
        if let Some(writer) = &mut self.writer {
            entries.iter().for_each(|entry| writer.withdraw(entry));
            if number != 0 {
                let _ = writer.write(&Gone { gone: number });
            }
        }
    }

    pub(crate) fn touch(&mut self, now: Instant) {
        if let Some(writer) = self
            .writer
            .as_ref()
            .filter(|_| now >= self.touched + TOUCH_INTERVAL)
        {
            writer.touch();
            self.touched = now;
        }
    }

    /// Makes sure that the run has a folder, and that it stays.
    pub(crate) fn keep_folder(&mut self) -> std::io::Result<PathBuf> {
        let writer = self.writer().map_err(|failure| explain(&failure).0)?;
        (writer.is_worth_keeping, writer.holds_more) = (true, true);
        Ok(writer.folder().into())
    }

    pub(crate) fn finish(&mut self) -> Report {
        if let Some(mut writer) = self.writer.take() {
            self.report.evicted = writer.evicted;
            if writer.is_worth_keeping
                && let Ok(run) = Run::open(writer.folder().into())
            {
                let changes = Changes::read(&[run]).ok();
                writer.is_worth_keeping =
                    changes.as_ref().is_none_or(|changes| !changes.is_empty())
                        || writer.has_content()
                        || writer.holds_more
                        || self.settings.origin != Origin::Sandbox;
                if let Some(changes) = changes {
                    self.report.counts = changes.counts();
                    self.report.dropped_refs = changes.dropped_refs() as u64;
                }
            }
        }
        self.settings.store.expire();
        std::mem::take(&mut self.report)
    }

    fn writer(&mut self) -> Result<&mut Writer, Failure> {
        let settings = &self.settings;
        match &mut self.writer {
            Some(writer) => Ok(writer),
            absent => {
                let header = Header {
                    version: VERSION,
                    run: settings.run.clone(),
                    workspace: settings.workspace.clone(),
                    started: self.started,
                    max_age: settings.max_age.as_secs(),
                    origin: settings.origin,
                };
                Ok(absent.insert(Writer::create(&settings.store, &header, settings.max_size)?))
            }
        }
    }

    /// What is at `path` cannot be kept. An error refuses its change.
    fn give_up(
        &mut self,
        path: &Path,
        failure: Failure,
        noise: Option<Noise>,
        cause: Cause,
    ) -> Result<()> {
        // If the call would fail anyway, the trash is not to blame.
        let governing = path
            .parent()
            .filter(|_| cause != Cause::Overwritten)
            .unwrap_or(path);
        rustix::fs::accessat(CWD, governing, Access::WRITE_OK, AtFlags::EACCESS)?;
        let (errno, why) = explain(&failure);
        match noise {
            None if self.settings.refuses_when_full => {
                (self.observer)(Event::Refused { path, why: &why });
                self.has_refused = true;
                return Err(errno);
            }
            None => self.lose(path, &why),
            // A warning after every commit would drown those that matter.
            Some(_) => (self.observer)(Event::Lost { path, why: &why }),
        }
        Ok(())
    }

    fn lose(&mut self, path: &Path, why: &str) {
        self.report.lost += 1;
        self.report.first_loss.get_or_insert_with(|| why.into());
        (self.observer)(Event::Lost { path, why });
    }
}

/// `None` unless it has the size that it had.
fn read_whole(stat: &Stat, open: impl FnOnce() -> Result<File>) -> Option<Vec<u8>> {
    let mut content = Vec::with_capacity(stat.size as usize + 1);
    open()
        .ok()?
        .take(stat.size + 1)
        .read_to_end(&mut content)
        .ok()?;
    (content.len() as u64 == stat.size).then_some(content)
}

fn explain(failure: &Failure) -> (Errno, String) {
    match failure {
        Failure::Full => (Errno::NOSPC, "the trash is full".into()),
        Failure::Io(error) => {
            let errno = match Errno::from_io_error(error) {
                Some(Errno::NOSPC | Errno::DQUOT) => Errno::NOSPC,
                _ => Errno::PERM,
            };
            (errno, format!("it could not be put in the trash: {error}"))
        }
    }
}
