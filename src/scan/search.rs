//! Scans a list of inputs on several threads.

use std::collections::HashSet;
use std::io;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use egressd_dlp::Engine;

use super::content::{self, Event, Reader};
use super::git::{Object, Objects};
use super::inputs::Input;
use super::report::Report;

pub(super) struct Search<'s> {
    pub(super) engine: &'s Engine,
    pub(super) inputs: &'s [Input],
    pub(super) report: &'s Report,
    pub(super) unpacks: bool,
}

impl Search<'_> {
    pub(super) fn run(&self, threads: Option<NonZeroUsize>) {
        self.report.expect(self.inputs.len());
        let threads = threads.or(thread::available_parallelism().ok());
        let threads = threads.map_or(1, usize::from).min(self.inputs.len());
        let (next, unpacker) = (AtomicUsize::new(0), content::unpacker(self.engine));
        let work = || self.scan_in_turn(Reader::new(self.engine, &unpacker), &next);
        thread::scope(|scope| {
            // If the system refuses a thread, the others do its share.
            for _ in 1..threads {
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
    }

    /// Takes inputs until none is left, or nobody reads the report any more.
    fn scan_in_turn(&self, mut reader: Reader, next: &AtomicUsize) {
        let mut objects = Objects::default();
        while self.report.is_open() {
            let number = next.fetch_add(1, Ordering::Relaxed);
            let Some(input) = self.inputs.get(number) else {
                break;
            };
            let tell = &mut |event| self.report.take(number, input, event);
            let unpacks = self.unpacks && input.may_unpack();
            let outcome = match input {
                Input::Git(object) => scan_object(&mut reader, &mut objects, object, unpacks, tell),
                file => (file.open()).and_then(|mut file| reader.read(&mut file, unpacks, tell)),
            };
            if let Err(error) = outcome {
                self.report.unreadable(input.path(), &error);
            }
            self.report.finished(number);
        }
    }
}

/// Tells only of the secrets that the object's earlier versions lack.
fn scan_object(
    reader: &mut Reader,
    objects: &mut Objects,
    object: &Object,
    unpacks: bool,
    tell: &mut dyn FnMut(Event) -> bool,
) -> io::Result<()> {
    let mut findings = Vec::new();
    objects.read(&object.id, |content| {
        reader.read(content, unpacks, &mut |event| match event {
            Event::Found(found) => {
                findings.push(found);
                true
            }
            other => tell(other),
        })
    })?;
    let mut known = HashSet::new();
    let earlier = object.earlier.iter().filter(|_| !findings.is_empty());
    let outcome = earlier.into_iter().try_for_each(|id| {
        objects.read(id, |content| {
            reader.read(content, unpacks, &mut |event| {
                if let Event::Found(found) = event {
                    known.insert(found.finding.fingerprint());
                }
                true
            })
        })
    });
    findings.retain(|found| !known.contains(&found.finding.fingerprint()));
    findings
        .into_iter()
        .for_each(|found| _ = tell(Event::Found(found)));
    outcome
}
