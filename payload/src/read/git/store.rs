//! The objects of a pack so far, from which later deltas are rebuilt, and the paths that trees give.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use gix_hash::ObjectId;
use gix_pack::data::Entry;
use gix_pack::data::entry::Header;

use super::{LONGEST_ENTRY_HEADER, MALFORMED, delta};
use crate::codec::{Coding, Decoder};
use crate::read::Tally;
use crate::spool::Spool;
use crate::{DiskBudget, Stop, limits};

/// The bytes of objects that are kept unpacked. git writes a delta soon after its base.
const MAX_CACHED: usize = 2 * limits::GIT_OBJECT;
/// The bytes of paths that are kept. They only serve to say where a secret is.
const MAX_PATHS: usize = 8 * 1024 * 1024;
/// What an entry of a table counts as beside its contents, and a read beside its bytes.
const OVERHEAD: usize = 128;
const READ: usize = 16 * 1024;

#[derive(Clone)]
pub(super) struct Object {
    pub(super) kind: &'static str,
    pub(super) data: Arc<Vec<u8>>,
}

pub(super) fn kind_of(header: Header) -> Option<&'static str> {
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
        }
    }

    /// Takes note of the object at `offset`, and returns the best name there is for it.
    pub(super) fn add(&mut self, offset: u64, object: &Object) -> Vec<u8> {
        let mut hasher = gix_hash::hasher(self.hash);
        hasher.update(format!("{} {}\0", object.kind, object.data.len()).as_bytes());
        hasher.update(&object.data);
        self.keep(offset, object.clone());
        // Hashing fails only on an attempt at a collision, and such an object can go without a name.
        let Ok(id) = hasher.try_finalize() else {
            return object.kind.into();
        };
        if self.offsets.len() < limits::GIT_OBJECTS {
            self.offsets.entry(id).or_insert(offset);
        }
        let path = self.paths.remove(&id);
        self.path_bytes -= path.as_ref().map_or(0, |path| path.len() + OVERHEAD);
        if object.kind == "tree" {
            let folder = path.as_deref().filter(|path| path.len() <= limits::NAMES);
            self.learn_paths(folder, &object.data);
        }
        let short_id = format!("{} {}", object.kind, id.to_hex_with_len(10)).into_bytes();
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
        self.cached += object.data.len() + OVERHEAD;
        self.cache_order.push_back(offset);
        if let Some(earlier) = self.cache.insert(offset, object) {
            self.cached -= earlier.data.len() + OVERHEAD;
        }
        while self.cached > MAX_CACHED
            && let Some(oldest) = self.cache_order.pop_front()
        {
            self.cached -= self
                .cache
                .remove(&oldest)
                .map_or(0, |object| object.data.len() + OVERHEAD);
        }
    }

    /// Where the base of the delta `entry` is, if it came earlier in this pack.
    fn base_offset(&self, entry: &Entry) -> Option<u64> {
        let offset = match entry.header {
            Header::OfsDelta { base_distance } => entry.pack_offset().checked_sub(base_distance),
            Header::RefDelta { base_id } => self.offsets.get(&base_id).copied(),
            _ => None,
        };
        offset.filter(|&offset| offset < entry.pack_offset())
    }

    /// Rebuilds the object that `entry`, a delta, stands for. `None` if that takes an object
    /// which is not here or is too large, or more of the allowance than can be spared.
    pub(super) fn rebuild(
        &mut self,
        entry: &Entry,
        delta: &[u8],
        tally: &mut Tally,
    ) -> Result<Option<Object>, Stop> {
        let mut chain: Vec<Entry> = Vec::new();
        let mut base = loop {
            let Some(offset) = self.base_offset(chain.last().unwrap_or(entry)) else {
                return Ok(None);
            };
            if let Some(object) = self.cache.get(&offset) {
                break object.clone();
            }
            let header = self.spool.read(offset, LONGEST_ENTRY_HEADER)?;
            let link = Entry::from_bytes(&header, offset, self.hash).map_err(|_| MALFORMED)?;
            if link.decompressed_size > limits::GIT_OBJECT as u64
                || !spare(tally, link.decompressed_size as usize)
            {
                return Ok(None);
            }
            if let Some(kind) = kind_of(link.header) {
                let object = Object {
                    kind,
                    data: self.inflate(&link, tally)?.into(),
                };
                self.keep(offset, object.clone());
                break object;
            }
            chain.push(link);
        };
        for link in chain.iter().rev() {
            let Some(object) = patch(&base, &self.inflate(link, tally)?, tally)? else {
                return Ok(None);
            };
            self.keep(link.pack_offset(), object.clone());
            base = object;
        }
        patch(&base, delta, tally)
    }

    fn inflate(&self, entry: &Entry, tally: &mut Tally) -> Result<Vec<u8>, Stop> {
        let size = entry.decompressed_size as usize;
        let (mut decoder, mut out) = (Decoder::single(Coding::Zlib), vec![0; size + 1]);
        let (mut at, mut filled) = (entry.data_offset, 0);
        while !decoder.has_ended() {
            let (read, wrote) = decoder.run(&self.spool.read(at, READ)?, &mut out[filled..])?;
            (at, filled) = (at + read as u64, filled + wrote);
            tally.spend(read)?;
            if filled > size || read + wrote == 0 {
                return Err(MALFORMED.into());
            }
        }
        out.truncate(filled);
        Ok(out)
    }
}

fn patch(base: &Object, delta: &[u8], tally: &mut Tally) -> Result<Option<Object>, Stop> {
    if !spare(tally, 0) {
        return Ok(None);
    }
    let Some(data) = delta::apply(&base.data, delta)? else {
        return Ok(None);
    };
    tally.spend(data.len())?;
    Ok(Some(Object {
        kind: base.kind,
        data: data.into(),
    }))
}

/// Spends on rebuilding only what leaves enough to read the rest of the pack. A long history of
/// one large file is ordinary, and expands far more than any compressor does.
fn spare(tally: &mut Tally, bytes: usize) -> bool {
    tally.allowance() > limits::EXPANSION_FLOOR / 2 && tally.spend(bytes + OVERHEAD).is_ok()
}
