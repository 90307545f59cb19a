//! Adding to one run's part of the store, within the workspace's cap.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Instant;

use egressd_audit::leaves_room_for_log;
use rustix::fs::{AtFlags, FlockOperation, Mode};
use rustix::io::Errno;

use crate::copy::{self, Name};
use crate::format::{self, FILES, Gone, Header, JOURNAL, SIZE};
use crate::run::{self, Run, file_name};
use crate::stat::{FOLDER, Identity, Stat, Time, micros, now};
use crate::{Cause, Entry, Kind, Store};

/// What an entry costs beside its content.
const RECORD_BYTES: u64 = 256;
/// A larger copy is not made while other calls wait.
const MAX_HURRIED_COPY_BYTES: u64 = 1 << 20;
/// Beyond this many files with several names, each further name is kept by itself.
const MAX_LINKED_FILES: usize = 250_000;
/// Other runs are counted again each time that this one has added such a part of the cap.
const SURVEYS_PER_CAP: u64 = 16;
/// A full trash spends at most such a part of its time on looking for room.
const SURVEY_DUTY: u32 = 10;

/// Whether other calls wait for this one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    Hurried,
    Patient,
}

#[derive(Debug)]
pub(crate) enum Failure {
    /// Nothing was done: try again with [`Pace::Patient`].
    Slow,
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
    last_number: u64,
    held: u64,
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
                last_number: 0,
                held: 0,
                linked: HashMap::new(),
                max_size,
                own_size: 0,
                others_size: 0,
                surveyed_to: 0,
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
        })
    }

    /// Keeps the file at `source`, which stays where it is.
    pub(crate) fn add(
        &mut self,
        entry: &mut Entry,
        source: Name,
        stat: &Stat,
        pace: Pace,
    ) -> Result<(), Failure> {
        let twin = (self.linked.get(&stat.id))
            .filter(|&&(_, size, modified)| (size, modified) == (stat.size, stat.modified))
            .map(|&(number, ..)| file_name(number))
            .filter(|twin| Stat::at(&self.files, twin).is_ok());
        if entry.kind == Kind::File && twin.is_none() {
            entry.cost += stat.allocated;
        }
        self.make_room(entry.cost, entry.noise.is_some(), pace)?;
        if !leaves_room_for_log(self.files.as_fd(), RECORD_BYTES) {
            return Err(Errno::NOSPC.into());
        }

        entry.number = self.last_number + 1;
        let name = file_name(entry.number);
        if entry.kind != Kind::Folder {
            let files = self.files.as_fd();
            let link = |(folder, old): Name| {
                rustix::fs::linkat(folder, old, files, &name, AtFlags::empty())
            };
            match link(twin.as_deref().map_or(source, |twin| (files, twin))) {
                Ok(()) => {}
                // Another file system, one without hard links, or another user's file.
                Err(_) if pace == Pace::Hurried && stat.size > MAX_HURRIED_COPY_BYTES => {
                    return Err(Failure::Slow);
                }
                Err(_) if !leaves_room_for_log(files, stat.allocated) => {
                    return Err(Errno::NOSPC.into());
                }
                Err(_) => copy::duplicate(source, stat, (files, &name))?,
            }
        }
        self.last_number = entry.number;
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

    /// Takes back an entry whose delete failed. Its records go on counting, which bounds the journal.
    pub(crate) fn withdraw(&mut self, entry: &Entry) {
        let _ = rustix::fs::unlinkat(&self.files, file_name(entry.number), AtFlags::empty());
        let _ = self.write(&Gone { gone: entry.number });
        self.own_size = self.own_size.saturating_sub(entry.cost - RECORD_BYTES);
        self.held -= 1;
    }

    /// Ends the run, and leaves nothing of it.
    pub(crate) fn abandon(mut self) {
        self.held = 0;
    }

    /// How many entries have been added and not withdrawn.
    pub(crate) fn held(&self) -> u64 {
        self.held
    }

    fn write(&mut self, record: &impl serde::Serialize) -> io::Result<()> {
        let line = format::record(record)?;
        self.journal.write_all(&line)?;
        self.journal_bytes += line.len() as u64;
        Ok(())
    }

    /// Noise pushes nothing out, and is kept only while this run has used less than half of the cap.
    fn make_room(&mut self, cost: u64, is_noise: bool, pace: Pace) -> Result<(), Failure> {
        let cap = self.max_size;
        if is_noise && self.own_size.saturating_add(cost) > cap / 2 {
            return Err(Failure::Full);
        }
        let fits = |own: u64, others: u64| own.saturating_add(others).saturating_add(cost) <= cap;
        if fits(self.own_size, self.others_size) {
            if self.own_size < self.surveyed_to {
                return Ok(());
            }
        } else if cost > cap || Instant::now() < self.next_survey[usize::from(is_noise)] {
            return Err(Failure::Full);
        }
        if pace == Pace::Hurried {
            return Err(Failure::Slow);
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
        if self.held == 0 || is_counted && self.own_size == 0 {
            let _ = run::remove(&self.folder);
        } else if is_counted {
            let _ = fs::write(self.folder.join(SIZE), format!("{}\n", self.own_size));
        }
    }
}
