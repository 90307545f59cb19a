//! Reads one object of a pack, rebuilding it if it is a delta.
//!
//! Its name follows from its id, so it is scanned once all of it is there. One that is too large to
//! wait for is scanned as it streams.

use std::sync::Arc;

use gix_hash::{Hasher, ObjectId};

use super::content::Content;
use super::delta::Patch;
use super::store::{Object, Source, Store};
use crate::read::lag::Lag;
use crate::read::{Context, Place, Reader, Sniff};
use crate::{Stop, limits};

pub(super) struct ObjectReader {
    patch: Option<Patch>,
    output: Output,
    lag: Lag,
    fed: u64,
    /// The size that the entry's header gives for its data.
    declared: u64,
}

struct Output {
    place: Place,
    /// None for a delta whose base is not at hand.
    kind: Option<&'static str>,
    hasher: Hasher,
    length: u64,
    content: Content,
    stream: Option<Sniff>,
}

impl ObjectReader {
    pub(super) fn new(source: Source, declared: u64, hash: gix_hash::Kind, place: Place) -> Self {
        let (kind, patch) = match source {
            Source::Whole(kind) => (Some(kind), None),
            Source::Delta(base) => (Some(base.kind), Some(Patch::new(Some(base.content)))),
            Source::Missing => (None, Some(Patch::new(None))),
        };
        let insertions = || Sniff::new(place.named(b"a changed git object").shallow());
        let output = Output {
            stream: kind.is_none().then(insertions),
            place,
            kind,
            hasher: gix_hash::hasher(hash),
            length: 0,
            content: Content::default(),
        };
        Self {
            patch,
            output,
            lag: Lag::default(),
            fed: 0,
            declared,
        }
    }

    /// Scans what has come so far, and the rest as it comes.
    pub(super) fn stop_waiting(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        self.output.stop_waiting(cx)
    }

    /// Ends the object, which is the pack's entry at `offset`.
    pub(super) fn close(
        mut self,
        offset: u64,
        store: &mut Store,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let is_cut = self.fed < self.declared;
        if is_cut || self.output.stream.is_some() {
            self.end(cx)?;
        }
        let (output, hash) = (self.output, store.hash);
        let Some(kind) = output.kind.filter(|_| !is_cut) else {
            return Ok(());
        };
        let id = match output.length {
            0 if kind == "tree" => Some(ObjectId::empty_tree(hash)),
            0 => Some(ObjectId::empty_blob(hash)),
            // Hashing fails only on an attempt at a collision.
            _ => output.hasher.try_finalize().ok(),
        };
        let content = Arc::new(output.content);
        let object = output.stream.is_none().then(|| Object {
            kind,
            content: content.clone(),
        });
        let name = store.add(offset, kind, id, object);
        store.charge()?;
        let mut reader = Sniff::new(output.place.named(&name));
        match &*content {
            Content::Memory(bytes, _) if bytes.len() <= limits::STEP => reader.check(bytes, cx),
            _ => {
                content.copy(0, content.len(), |bytes| reader.feed(bytes, cx))?;
                reader.end(cx)
            }
        }
    }
}

impl Output {
    fn write(&mut self, size: u64, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        if let Some(kind) = self.kind.filter(|_| !bytes.is_empty()) {
            if self.length == 0 {
                self.hasher.update(format!("{kind} {size}\0").as_bytes());
            }
            self.hasher.update(bytes);
        }
        self.length += bytes.len() as u64;
        if size.max(self.length) > limits::GIT_NAMED_OBJECT {
            self.stop_waiting(cx)?;
        }
        match &mut self.stream {
            Some(stream) => stream.feed(bytes, cx),
            None => Ok(self.content.append(bytes, &cx.inspector.disk)?),
        }
    }

    fn stop_waiting(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        let content = std::mem::take(&mut self.content);
        let stream = (self.stream)
            .get_or_insert_with(|| Sniff::new(self.place.named(b"a large git object")));
        content.copy(0, content.len(), |bytes| stream.feed(bytes, cx))
    }
}

impl Reader for ObjectReader {
    fn feed(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Stop> {
        let output = &mut self.output;
        self.fed += bytes.len() as u64;
        let mut unfinished = 0;
        match &mut self.patch {
            Some(patch) => {
                patch.feed(bytes, |size, bytes| {
                    cx.tally.rebuild(bytes.len())?;
                    output.write(size, bytes, cx)
                })?;
                unfinished = patch.unfinished().len() as u64;
            }
            None => output.write(self.declared, bytes, cx)?,
        }
        match &output.stream {
            Some(stream) if self.patch.is_some() => {
                (self.lag).mark(self.fed - unfinished, output.length, stream.cleared());
            }
            Some(stream) => self.lag.mark(stream.cleared(), 0, 0),
            None => {}
        }
        Ok(())
    }

    fn end(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        self.output.stop_waiting(cx)?;
        let rest = self.patch.as_ref().map_or(&[][..], Patch::unfinished);
        (self.output.stream.as_mut()).map_or(Ok(()), |stream| stream.read_all(rest, cx))
    }

    fn cleared(&self) -> u64 {
        self.lag.cleared()
    }
}
