//! Adding to one run's part of the store, within the workspace's cap.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use egressd_audit::leaves_room_for_log;
use rustix::fs::{AtFlags, FlockOperation, Mode};
use rustix::io::Errno;

use crate::copy::{self, Name};
use crate::format::{self, Change, FILES, Gone, Header, JOURNAL, PACK, SIZE};
use crate::run::{self, Run, file_name};
use crate::stat::{FOLDER, Identity, Stat, Time, micros, now};
use crate::{Cause, Entry, Kind, Store};

/// What an entry or a change costs beside its content.
pub(crate) const RECORD_BYTES: u64 = 256;
/// The pack takes at most such a part of the cap.
const PACKS_PER_CAP: u64 = 8;
/// Beyond this many files with several names, each further name is kept by itself.
const MAX_LINKED_FILES: usize = 250_000;
/// Other runs are counted again each time that this one has added such a part of the cap.
const SURVEYS_PER_CAP: u64 = 16;
/// Small runs count the others once for each such part of the cap that they add.
const SMALL_RUNS_PER_CAP: u64 = 1024;
/// A full trash spends at most such a part of its time on looking for room.
const SURVEY_DUTY: u32 = 10;

#[derive(Debug)]
pub(crate) enum Failure {
    Full,
    Io(io::Error),
}

impl<E: Into<io::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Io(error.into())
    }
}

pub(crate) struct Writer {
    store: Store,
    workspace: PathBuf,
    folder: PathBuf,
    journal: File,
    /// If the journal is longer, something has been restored or purged meanwhile.
    journal_bytes: u64,
    files: OwnedFd,
    pack: Option<File>,
    pack_bytes: u64,
    last_number: u64,
    held: u64,
    /// Whether the run is kept when it ends.
    pub(crate) is_worth_keeping: bool,
    /// Its folder has files that the journal does not list.
    pub(crate) holds_more: bool,
    /// The number and state of each kept file that had another name.
    linked: HashMap<Identity, (u64, u64, Time)>,
    max_size: u64,
    own_size: u64,
    others_size: u64,
    /// The `own_size` up to which `others_size` is taken on trust.
    surveyed_to: u64,
    /// For other entries, and for noise.
    next_survey: [Instant; 2],
    /// Older runs that were removed to make room.
    pub(crate) evicted: u64,
}

impl Writer {
    pub(crate) fn create(store: &Store, header: &Header, max_size: u64) -> io::Result<Self> {
        let folder = store.create(header)?;
        let open = || {
            fs::create_dir(folder.join(FILES))?;
            let mut options = File::options();
            options.append(true).create_new(true).mode(0o600);
            let mut journal = options.open(folder.join(JOURNAL))?;
            rustix::io::retry_on_intr(|| {
                rustix::fs::flock(&journal, FlockOperation::LockExclusive)
            })?;
            let first = serde_json::to_vec(header)?;
            journal.write_all(&first)?;
            Ok(Self {
                store: store.clone(),
                workspace: header.workspace.clone(),
                files: rustix::fs::open(folder.join(FILES), FOLDER, Mode::empty())?,
                folder: folder.clone(),
                journal,
                journal_bytes: first.len() as u64,
                pack: None,
                pack_bytes: 0,
                is_worth_keeping: false,
                holds_more: false,
                last_number: 0,
                held: 0,
                linked: HashMap::new(),
                max_size,
                own_size: 0,
                others_size: 0,
                // Counting thousands of runs would slow each small one. By a random start, they
                // share that work, and it is still done each time that they have grown so much.
                surveyed_to: u64::from(now().1) % (max_size / SMALL_RUNS_PER_CAP).max(1),
                next_survey: [Instant::now(); 2],
                evicted: 0,
            })
        };
        open().inspect_err(|_: &io::Error| _ = run::remove(&folder))
    }

    /// An entry for [`Self::add`]. `None` for a socket or a device.
    pub(crate) fn describe(path: PathBuf, stat: &Stat, cause: Cause) -> Option<Entry> {
        Some(Entry {
            number: 0,
            path,
            moved_to: PathBuf::new(),
            kind: stat.kind?,
            cause,
            noise: None,
            time: micros(now()),
            size: if stat.is_folder() { 0 } else { stat.size },
            mode: stat.mode,
            owner: stat.owner,
            modified: stat.modified,
            accessed: stat.accessed,
            cost: RECORD_BYTES,
            version: 0,
        })
    }

    /// Entries, operations and versions are numbered in one series.
    pub(crate) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Keeps the file at `source`, which stays where it is.
    pub(crate) fn add(
        &mut self,
        entry: &mut Entry,
        source: Name,
        stat: &Stat,
    ) -> Result<(), Failure> {
        let twin = (self.linked.get(&stat.id))
            .filter(|&&(_, size, modified)| (size, modified) == (stat.size, stat.modified))
            .map(|&(number, ..)| file_name(number))
            .filter(|twin| Stat::at(&self.files, twin).is_ok());
        if entry.kind == Kind::File && twin.is_none() {
            entry.cost += stat.allocated;
        }
        self.make_room(entry.cost, entry.noise.is_some())?;
        if !leaves_room_for_log(self.files.as_fd(), RECORD_BYTES) {
            return Err(Errno::NOSPC.into());
        }

        entry.number = self.next_number();
        let name = file_name(entry.number);
        if entry.kind != Kind::Folder {
            let files = self.files.as_fd();
            let link = |(folder, old): Name| {
                rustix::fs::linkat(folder, old, files, &name, AtFlags::empty())
            };
            // A file that can still be written, by this name or another, needs a copy.
            let is_safe = entry.cause != Cause::Overwritten && stat.links == 1;
            let linked = match twin.as_deref() {
                Some(twin) => link((files, twin)),
                None if is_safe || !stat.is_file() => link(source),
                None => Err(Errno::BUSY),
            };
            match linked {
                Ok(()) => {}
                Err(_) if !leaves_room_for_log(files, stat.allocated) => {
                    return Err(Errno::NOSPC.into());
                }
                Err(_) => copy::duplicate(source, stat, (files, &name))?,
            }
        }
        if let Err(error) = self.write(entry) {
            let _ = rustix::fs::unlinkat(&self.files, &name, AtFlags::empty());
            return Err(error.into());
        }
        if stat.links > 1 && !stat.is_folder() && self.linked.len() < MAX_LINKED_FILES {
            let state = (entry.number, stat.size, stat.modified);
            self.linked.insert(stat.id, state);
        }
        self.own_size += entry.cost;
        self.held += 1;
        Ok(())
    }

    /// Appends `content` to the pack, if there is room, and says where it starts.
    pub(crate) fn pack(&mut self, content: &[u8]) -> Option<u64> {
        let (start, length) = (self.pack_bytes, content.len() as u64);
        if start + length > self.max_size / PACKS_PER_CAP
            || self.make_room(length, true).is_err()
            || !leaves_room_for_log(self.files.as_fd(), length)
        {
            return None;
        }
        if self.pack.is_none() {
            self.pack = File::create_new(self.folder.join(PACK)).ok();
        }
        self.pack.as_ref()?.write_all_at(content, start).ok()?;
        self.pack_bytes += length;
        self.own_size += length;
        Some(start)
    }

    /// Writes the changes of one operation, all or none.
    pub(crate) fn note(&mut self, changes: &[Change]) -> Result<(), Failure> {
        let cost = changes.len() as u64 * RECORD_BYTES;
        // Records push nothing out, so only this run's share of the cap is in question.
        if self.own_size.saturating_add(cost) > self.max_size {
            self.recount()?;
        }
        if self.own_size.saturating_add(cost) > self.max_size {
            return Err(Failure::Full);
        }
        let lines: io::Result<Vec<_>> = changes.iter().map(format::record).collect();
        self.append(&lines?.concat())?;
        self.own_size += cost;
        Ok(())
    }

    /// Whether it holds any file's content.
    pub(crate) fn has_content(&self) -> bool {
        self.held > 0 || self.pack_bytes > 0
    }

    /// Shows that the run was still alive at this time.
    pub(crate) fn touch(&self) {
        let _ = self.journal.set_modified(SystemTime::now());
    }

    /// Takes back an entry whose change failed. Its records go on counting, which bounds the journal.
    pub(crate) fn withdraw(&mut self, entry: &Entry) {
        let _ = rustix::fs::unlinkat(&self.files, file_name(entry.number), AtFlags::empty());
        let _ = self.write(&Gone { gone: entry.number });
        self.own_size = self.own_size.saturating_sub(entry.cost - RECORD_BYTES);
        self.held -= 1;
    }

    /// How many entries have been added and not withdrawn.
    pub(crate) fn held(&self) -> u64 {
        self.held
    }

    pub(crate) fn write(&mut self, record: &impl serde::Serialize) -> io::Result<()> {
        self.append(&format::record(record)?)
    }

    fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        self.journal.write_all(lines)?;
        self.journal_bytes += lines.len() as u64;
        Ok(())
    }

    /// Noise pushes nothing out, and is kept only while this run has used less than half of the cap.
    fn make_room(&mut self, cost: u64, is_noise: bool) -> Result<(), Failure> {
        let cap = self.max_size;
        if is_noise && self.own_size.saturating_add(cost) > cap / 2 {
            return Err(Failure::Full);
        }
        let fits = |own: u64, others: u64| own.saturating_add(others).saturating_add(cost) <= cap;
        if fits(self.own_size, self.others_size) {
            if self.own_size.saturating_add(cost) < self.surveyed_to {
                return Ok(());
            }
        } else if cost > cap || Instant::now() < self.next_survey[usize::from(is_noise)] {
            return Err(Failure::Full);
        }

        let start = Instant::now();
        self.recount()?;
        let others = self.store.runs_in(&self.workspace).into_iter();
        let others = others.filter(|run| run.folder() != self.folder);
        let others = others.map(|run| (run.cost(), run));
        let (live, ended): (Vec<_>, Vec<_>) = others.partition(|(_, run)| run.is_live());
        let total = |runs: &[(u64, Run)]| runs.iter().fold(0, |sum, run| run.0.saturating_add(sum));
        self.others_size = total(&live).saturating_add(total(&ended));
        self.surveyed_to = self.own_size + self.max_size / SURVEYS_PER_CAP;
        if !is_noise && fits(self.own_size, total(&live)) {
            for (size, run) in ended {
                if fits(self.own_size, self.others_size) {
                    break;
                }
                run.purge()?;
                self.others_size = self.others_size.saturating_sub(size);
                self.evicted += 1;
            }
        }
        if fits(self.own_size, self.others_size) {
            return Ok(());
        }
        self.next_survey[usize::from(is_noise)] = Instant::now() + start.elapsed() * SURVEY_DUTY;
        Err(Failure::Full)
    }

    fn recount(&mut self) -> io::Result<()> {
        let length = self.journal.metadata()?.len();
        if length != self.journal_bytes {
            self.own_size = run::count_cost(&self.folder)?;
            self.journal_bytes = length;
        }
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let is_counted = self.recount().is_ok();
        let is_empty = is_counted && self.own_size == 0 && !self.holds_more;
        if !self.is_worth_keeping || is_empty {
            let _ = run::remove(&self.folder);
        } else if is_counted {
            let _ = fs::write(self.folder.join(SIZE), format!("{}\n", self.own_size));
        }
    }
}
