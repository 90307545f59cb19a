//! The objects of a pack so far, from which later deltas are rebuilt, and the paths that trees give.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use gix_hash::ObjectId;
use gix_pack::data::Entry;
use gix_pack::data::entry::Header;

use super::content::Content;
use super::delta::Patch;
use super::{LONGEST_ENTRY_HEADER, MALFORMED};
use crate::codec::{Coding, Decoder};
use crate::meter::MEMORY_STEP;
use crate::read::Context;
use crate::spool::Spool;
use crate::{Cause, DiskBudget, Reservation, Stop, limits};

/// The bytes of objects that are kept unpacked. git writes a delta soon after its base.
const MAX_CACHED: usize = 2 * limits::GIT_OBJECT;
/// The bytes of paths that are kept. They only serve to say where a secret is.
const MAX_PATHS: usize = 8 * 1024 * 1024;
/// The bytes charged for each entry of a table, beside its contents.
const OVERHEAD: usize = 128;
/// The longest chain of deltas on deltas. git stops at 4,095.
const MAX_CHAIN: usize = 10_000;
const READ: usize = 16 * 1024;

#[derive(Clone)]
pub(super) struct Object {
    pub(super) kind: &'static str,
    pub(super) content: Arc<Content>,
}

impl Object {
    /// The object's cost in the cache. An object on disk costs so much that the cache holds three of them.
    fn cost(&self) -> usize {
        match &*self.content {
            Content::Memory(bytes, _) => bytes.len() + OVERHEAD,
            Content::Disk(_) => MAX_CACHED / 3,
        }
    }

    /// What a reservation rounds off, which adds up over many small objects.
    fn unreserved(&self) -> usize {
        self.content.len() as usize % MEMORY_STEP + OVERHEAD
    }
}

/// What an entry's data is to be read as.
pub(super) enum Source {
    /// An object of this kind.
    Whole(&'static str),
    /// A delta against this base.
    Delta(Object),
    /// A delta against an object that has not come.
    Missing,
}

fn kind_of(header: Header) -> Option<&'static str> {
    match header {
        Header::Commit => Some("commit"),
        Header::Tree => Some("tree"),
        Header::Blob => Some("blob"),
        Header::Tag => Some("tag"),
        Header::RefDelta { .. } | Header::OfsDelta { .. } => None,
    }
}

pub(super) struct Store {
    pub(super) hash: gix_hash::Kind,
    /// The pack as it came.
    pub(super) spool: Spool,
    offsets: HashMap<ObjectId, u64>,
    cache: HashMap<u64, Object>,
    cache_order: VecDeque<u64>,
    cached: usize,
    paths: HashMap<ObjectId, Vec<u8>>,
    path_bytes: usize,
    /// The part of `cached` for which no content has a reservation of its own.
    cached_small: usize,
    memory: Reservation,
}

impl Store {
    pub(super) fn new(disk: &DiskBudget) -> Self {
        let (offsets, cache, cache_order, paths) = Default::default();
        Self {
            hash: gix_hash::Kind::Sha1,
            spool: Spool::new(disk),
            offsets,
            cache,
            cache_order,
            cached: 0,
            paths,
            path_bytes: 0,
            cached_small: 0,
            memory: Reservation::default(),
        }
    }

    /// Brings the reservation for the tables up to date.
    pub(super) fn charge(&mut self) -> Result<(), Cause> {
        let offsets = self.offsets.capacity() * size_of::<(ObjectId, u64)>();
        (self.memory).resize(offsets + self.path_bytes + self.cached_small)
    }

    /// Takes note of the object at `offset`, and returns the best name there is for it.
    pub(super) fn add(
        &mut self,
        offset: u64,
        kind: &str,
        id: Option<ObjectId>,
        object: Option<Object>,
    ) -> Vec<u8> {
        if let Some(object) = &object {
            self.keep(offset, object.clone());
        }
        let Some(id) = id else { return kind.into() };
        if self.offsets.len() < limits::GIT_OBJECTS {
            self.offsets.entry(id).or_insert(offset);
        }
        let path = self.paths.remove(&id);
        self.path_bytes -= path.as_ref().map_or(0, |path| path.len() + OVERHEAD);
        if let ("tree", Some(object)) = (kind, &object)
            && let Content::Memory(tree, _) = &*object.content
        {
            let folder = path.as_deref().filter(|path| path.len() <= limits::NAMES);
            self.learn_paths(folder, tree);
        }
        let short_id = format!("{kind} {}", id.to_hex_with_len(10)).into_bytes();
        path.map_or(short_id.clone(), |path| {
            [&path[..], b" (", &short_id, b")"].concat()
        })
    }

    fn learn_paths(&mut self, folder: Option<&[u8]>, mut tree: &[u8]) -> Option<()> {
        while self.path_bytes < MAX_PATHS {
            let (mode_and_name, rest) = tree.split_at(memchr::memchr(0, tree)?);
            let name = &mode_and_name[memchr::memchr(b' ', mode_and_name)? + 1..];
            let (id, rest) = rest[1..].split_at_checked(self.hash.len_in_bytes())?;
            self.paths
                .entry(ObjectId::try_from(id).ok()?)
                .or_insert_with(|| {
                    let path = folder.map_or(name.to_vec(), |folder| [folder, b"/", name].concat());
                    self.path_bytes += path.len() + OVERHEAD;
                    path
                });
            tree = rest;
        }
        None
    }

    fn keep(&mut self, offset: u64, object: Object) {
        self.cached += object.cost();
        self.cached_small += object.unreserved();
        self.cache_order.push_back(offset);
        self.evict(offset);
        self.cache.insert(offset, object);
        while self.cached > MAX_CACHED
            && let Some(oldest) = self.cache_order.pop_front()
        {
            self.evict(oldest);
        }
    }

    fn evict(&mut self, offset: u64) {
        if let Some(object) = self.cache.remove(&offset) {
            self.cached -= object.cost();
            self.cached_small -= object.unreserved();
        }
    }

    /// Where the base of the delta `entry` is, if it has come.
    fn base_offset(&self, entry: &Entry) -> Option<u64> {
        let offset = match entry.header {
            Header::OfsDelta { base_distance } => entry.pack_offset().checked_sub(base_distance),
            Header::RefDelta { base_id } => self.offsets.get(&base_id).copied(),
            _ => None,
        };
        offset.filter(|&offset| offset != entry.pack_offset())
    }

    pub(super) fn entry_at(&self, offset: u64, cx: &mut Context<'_>) -> Result<Entry, Stop> {
        cx.tally.rebuild(READ)?;
        let header = self.spool.read(offset, LONGEST_ENTRY_HEADER)?;
        Ok(Entry::from_bytes(&header, offset, self.hash).map_err(|_| MALFORMED)?)
    }

    /// What `entry` is read as. For a delta, this rebuilds its base.
    pub(super) fn source(&mut self, entry: &Entry, cx: &mut Context<'_>) -> Result<Source, Stop> {
        if let Some(kind) = kind_of(entry.header) {
            return Ok(Source::Whole(kind));
        }
        let mut chain: Vec<Entry> = Vec::new();
        let mut base = loop {
            let Some(offset) = self.base_offset(chain.last().unwrap_or(entry)) else {
                return Ok(Source::Missing);
            };
            if let Some(object) = self.cache.get(&offset) {
                break object.clone();
            }
            let link = self.entry_at(offset, cx)?;
            match kind_of(link.header) {
                Some(kind) => break self.restore(&link, kind, None, cx)?,
                None if chain.len() == MAX_CHAIN => return Err(MALFORMED.into()),
                None => chain.push(link),
            }
        };
        for link in chain.iter().rev() {
            base = self.restore(link, base.kind, Some(Patch::new(Some(base.content))), cx)?;
        }
        Ok(Source::Delta(base))
    }

    /// Unpacks an earlier entry again.
    fn restore(
        &mut self,
        entry: &Entry,
        kind: &'static str,
        mut patch: Option<Patch>,
        cx: &mut Context<'_>,
    ) -> Result<Object, Stop> {
        let mut content = Content::default();
        self.inflate(entry, cx, |bytes, cx| {
            let mut append = |_, bytes: &[u8]| {
                cx.tally.rebuild(bytes.len())?;
                Ok(content.append(bytes, &cx.inspector.disk)?)
            };
            match &mut patch {
                Some(patch) => patch.feed(bytes, append),
                None => append(0, bytes),
            }
        })?;
        let content = Arc::new(content);
        let object = Object { kind, content };
        self.keep(entry.pack_offset(), object.clone());
        Ok(object)
    }

    /// Gives `sink` the data of an earlier entry.
    pub(super) fn inflate(
        &self,
        entry: &Entry,
        cx: &mut Context<'_>,
        mut sink: impl FnMut(&[u8], &mut Context<'_>) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let (mut decoder, mut out) = (Decoder::single(Coding::Zlib), vec![0; 4 * READ]);
        let mut at = entry.data_offset;
        while !decoder.has_ended() {
            let (read, wrote) = decoder.run(&self.spool.read(at, READ)?, &mut out)?;
            if read + wrote == 0 {
                return Err(MALFORMED.into());
            }
            at += read as u64;
            cx.tally.rebuild(read)?;
            sink(&out[..wrote], cx)?;
        }
        Ok(())
    }
}
