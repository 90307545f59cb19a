//! One run's part of the store: reading its entries, and taking them out.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{AtFlags, FlockOperation, Mode};
use rustix::io::Errno;
use serde_json::Value;

use crate::format::{
    self, Change, FILES, Gone, Header, JOURNAL, PACK, Record, SIZE, Stamp, VERSION,
};
use crate::stat::{FOLDER, Stat};
use crate::{Entry, Kind, Noise, Origin};

/// More than two paths of the greatest length, with every byte escaped.
const MAX_RECORD_BYTES: u64 = 64 << 10;

/// What a journal says, less what has gone.
#[derive(Default)]
pub(crate) struct Journal {
    pub(crate) entries: Vec<Entry>,
    pub(crate) changes: Vec<Change>,
    pub(crate) stamps: Vec<Stamp>,
    /// Records that could not be read.
    pub(crate) damaged: usize,
}

/// What one sandbox changed. A session has one for each command, all with the same id.
#[derive(Debug)]
pub struct Run {
    folder: PathBuf,
    header: Header,
}

/// An entry, and where it is kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Item {
    pub run: Arc<Run>,
    pub entry: Entry,
    /// It was written after it was deleted, through another hard link or an open descriptor.
    pub is_changed: bool,
}

impl Run {
    pub(crate) fn open(folder: PathBuf) -> io::Result<Self> {
        let first = records(&folder)?.next().transpose()?.unwrap_or_default();
        let header: Value = serde_json::from_slice(&first).unwrap_or_default();
        if header["version"].as_u64() > Some(VERSION.into()) {
            let why = "a later release of egressd wrote it";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        let header = serde_json::from_value(header)
            .map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "its journal is damaged"))?;
        Ok(Self { folder, header })
    }

    pub fn id(&self) -> &str {
        &self.header.run
    }

    pub fn workspace(&self) -> &Path {
        &self.header.workspace
    }

    /// In microseconds since the Unix epoch.
    pub fn started(&self) -> i64 {
        self.header.started
    }

    pub fn origin(&self) -> Origin {
        self.header.origin
    }

    pub fn is_live(&self) -> bool {
        is_locked(&self.folder)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// What it holds, in the order of deletion, and how many records could not be read.
    pub fn items(self: &Arc<Self>) -> io::Result<(Vec<Item>, usize)> {
        let Journal {
            mut entries,
            damaged,
            ..
        } = read(&self.folder)?;
        promote_lost_repositories(&mut entries);
        let files = self.files()?;
        let mut items = Vec::with_capacity(entries.len());
        for entry in entries {
            let is_changed = match entry.kind {
                Kind::Folder => false,
                kind => match Stat::at(&files, file_name(entry.number)) {
                    // Whoever took it out was killed before saying so.
                    Err(Errno::NOENT) => continue,
                    Err(error) => return Err(error.into()),
                    Ok(kept) => {
                        kind == Kind::File
                            && (kept.size, kept.modified) != (entry.size, entry.modified)
                    }
                },
            };
            items.push(Item {
                run: self.clone(),
                entry,
                is_changed,
            });
        }
        Ok((items, damaged))
    }

    /// Takes entries out for good, and the run once it has nothing left to take back.
    pub fn discard<'e>(&self, entries: impl IntoIterator<Item = &'e Entry>) -> io::Result<()> {
        let (files, mut notes) = (self.files()?, Vec::new());
        for entry in entries {
            match rustix::fs::unlinkat(&files, file_name(entry.number), AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
            notes.extend(format::record(&Gone { gone: entry.number })?);
        }
        let _ = fs::remove_file(self.folder.join(SIZE));
        let journal = File::options().append(true).open(self.folder.join(JOURNAL));
        journal?.write_all(&notes)?;
        // A file whose record is damaged can still be fetched by hand.
        let left = read(&self.folder)?;
        let is_needed = |change: &Change| change.after.is_some() && change.noise.is_none();
        let is_spent = left.entries.is_empty() && !left.changes.iter().any(is_needed);
        if is_spent && left.damaged == 0 && !self.is_live() {
            remove(&self.folder)?;
        }
        Ok(())
    }

    /// Takes everything out for good.
    pub fn purge(&self) -> io::Result<()> {
        match self.is_live() {
            true => self.discard(&read(&self.folder)?.entries),
            false => remove(&self.folder),
        }
    }

    pub(crate) fn files(&self) -> io::Result<OwnedFd> {
        let path = self.folder.join(FILES);
        Ok(rustix::fs::open(path, FOLDER, Mode::empty())?)
    }

    /// The bytes that count against the cap.
    pub(crate) fn cost(&self) -> u64 {
        let noted = fs::read_to_string(self.folder.join(SIZE)).ok();
        let noted = noted.and_then(|text| text.strip_suffix('\n')?.parse().ok());
        noted.unwrap_or_else(|| count_cost(&self.folder).unwrap_or(0))
    }

    pub fn max_age(&self) -> Duration {
        Duration::from_secs(self.header.max_age)
    }

    /// Its age counts from the last change to its journal.
    pub(crate) fn is_expired(&self) -> bool {
        let changed = fs::metadata(self.folder.join(JOURNAL)).and_then(|file| file.modified());
        changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age >= self.max_age()))
    }
}

pub(crate) fn file_name(number: u64) -> OsString {
    number.to_string().into()
}

pub(crate) fn count_cost(folder: &Path) -> io::Result<u64> {
    let size = |name| fs::metadata(folder.join(name)).map_or(0, |file| file.len());
    let Journal {
        entries, changes, ..
    } = read(folder)?;
    let costs = entries.into_iter().map(|entry| entry.cost);
    let others = size(PACK) + changes.len() as u64 * crate::writer::RECORD_BYTES;
    Ok(costs.fold(others, u64::saturating_add))
}

pub(crate) fn is_locked(folder: &Path) -> bool {
    let probe = |file| rustix::fs::flock(file, FlockOperation::NonBlockingLockShared);
    File::open(folder.join(JOURNAL)).is_ok_and(|file| probe(file) == Err(Errno::WOULDBLOCK))
}

/// The journal goes first, so that a removal that is cut short leaves no half of a run to restore.
pub(crate) fn remove(folder: &Path) -> io::Result<()> {
    let _ = fs::remove_file(folder.join(JOURNAL));
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

fn records(folder: &Path) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>> + use<>> {
    let mut journal = BufReader::new(File::open(folder.join(JOURNAL))?);
    Ok(std::iter::from_fn(move || {
        let mut line = Vec::new();
        let mut bounded = journal.by_ref().take(MAX_RECORD_BYTES);
        match bounded.read_until(b'\n', &mut line) {
            Ok(0) => None,
            outcome => Some(outcome.map(|_| line)),
        }
    }))
}

pub(crate) fn read(folder: &Path) -> io::Result<Journal> {
    let (mut journal, mut gone) = (Journal::default(), HashSet::new());
    for line in records(folder)?.skip(1) {
        let line = line?;
        match serde_json::from_slice(&line) {
            Ok(Record::Entry(entry)) if entry.has_plain_paths() => journal.entries.push(entry),
            Ok(Record::Change(one)) if format::is_plain(&one.path) => journal.changes.push(one),
            Ok(Record::Stamp(stamp)) => journal.stamps.push(stamp),
            Ok(Record::Gone(record)) => _ = gone.insert(record.gone),
            // It was cut short, so its change was never made.
            Err(_) if is_cut_short(&line) => {}
            _ => journal.damaged += 1,
        }
    }
    journal.entries.retain(|one| !gone.contains(&one.number));
    journal.changes.retain(|one| !gone.contains(&one.change));
    Ok(journal)
}

fn is_cut_short(line: &[u8]) -> bool {
    serde_json::from_slice::<Value>(line.trim_ascii_end()).is_err_and(|error| error.is_eof())
}

/// What git tidied away is needed after all once its repository has been deleted too.
fn promote_lost_repositories(entries: &mut [Entry]) {
    let lost: HashSet<PathBuf> = (entries.iter())
        .filter(|entry| entry.kind == Kind::Folder && entry.path.ends_with(".git/objects"))
        .filter_map(|entry| Some(entry.path.parent()?.to_owned()))
        .collect();
    for entry in entries {
        if entry.noise == Some(Noise::Git) && entry.path.ancestors().any(|git| lost.contains(git)) {
            entry.noise = None;
        }
    }
}
