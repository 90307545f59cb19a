//! Finds the secrets in one input: in its own bytes, and in what the proxy's readers can unpack of it.

use std::collections::HashSet;
use std::io::{self, Read};
use std::sync::mpsc::{Receiver, Sender, channel};

use egressd_dlp::{Engine, Finding, Piece, Scanner};
use egressd_payload::{
    BodyScanner, DiskBudget, Filter, Head, Judge, Length, Placement, Ruling, Step, Stop, Unreadable,
};

const READ_SIZE: usize = 64 * 1024;
/// Enough of an input's start to tell its format.
const OPENING: usize = 512;
/// The findings in an archive's own bytes that wait to be found again under a file's name.
const MAX_WAITING: usize = 10_000;
/// The packs and zips that wait on disk, for all threads together.
const SPOOLED_BYTES: u64 = 16 << 30;

/// Lines and columns count from 1.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) line: usize,
    /// In bytes.
    pub(super) column: usize,
    /// In characters.
    pub(super) character: usize,
}

pub(super) struct Found {
    pub(super) finding: Finding,
    /// The start of the input, for what was unpacked.
    pub(super) position: Position,
    /// For what was unpacked: the names of the files around it, if they have any.
    pub(super) inside: Option<String>,
}

pub(super) enum Event {
    Found(Found),
    /// A part of which only the raw bytes were scanned.
    Unopened(Unreadable),
    Read(usize),
}

/// What one thread reads with.
pub(super) struct Reader {
    scanner: Scanner,
    unpacker: BodyScanner,
    chunk: Vec<u8>,
}

impl Position {
    const START: Self = Self {
        line: 1,
        column: 1,
        character: 1,
    };

    fn advance(&mut self, mut bytes: &[u8]) {
        if let Some(newline) = memchr::memrchr(b'\n', bytes) {
            let line = self.line + memchr::memchr_iter(b'\n', bytes).count();
            (*self, bytes) = (
                Self {
                    line,
                    ..Self::START
                },
                &bytes[newline + 1..],
            );
        }
        self.column += bytes.len();
        self.character += bytes.iter().filter(|&&byte| byte & 0xc0 != 0x80).count();
    }
}

pub(super) fn unpacker(engine: &Engine) -> BodyScanner {
    let disk = DiskBudget::new(std::env::temp_dir(), SPOOLED_BYTES);
    BodyScanner::new(engine.clone(), disk)
}

impl Reader {
    pub(super) fn new(engine: &Engine, unpacker: &BodyScanner) -> Self {
        Self {
            scanner: engine.scanner(),
            unpacker: unpacker.clone(),
            chunk: vec![0; READ_SIZE],
        }
    }

    /// Reads until the input ends, or `tell` returns false.
    pub(super) fn read(
        &mut self,
        input: &mut dyn Read,
        unpacks: bool,
        tell: &mut dyn FnMut(Event) -> bool,
    ) -> io::Result<()> {
        let mut merger = Merger::new(tell);
        let (mut unpacking, mut is_first) = (None, true);
        let outcome = loop {
            let least = if is_first { OPENING } else { 1 };
            let chunk = match read_at_least(input, &mut self.chunk, least) {
                Ok(length) if length > 0 && (merger.tell)(Event::Read(length)) => {
                    &self.chunk[..length]
                }
                ended => break ended.map(drop),
            };
            // Most files hold nothing packed, and are scanned only once.
            if unpacks && unpacking.is_none() && self.unpacker.is_heavy(&Head::default(), chunk) {
                unpacking = Some(Unpacking::new(&self.unpacker));
                merger.is_archive = is_first && chunk.contains(&0);
            }
            self.scanner.push(chunk, |piece| merger.take_piece(piece));
            if let Some(unpacking) = &mut unpacking {
                unpacking.feed(Some(chunk), &mut merger);
            }
            is_first = false;
        };
        self.scanner.finish(|piece| merger.take_piece(piece));
        if let Some(unpacking) = &mut unpacking {
            unpacking.feed(None, &mut merger);
        }
        merger.finish();
        outcome
    }
}

fn read_at_least(input: &mut dyn Read, chunk: &mut [u8], least: usize) -> io::Result<usize> {
    let mut length = 0;
    while length < least {
        match input.read(&mut chunk[length..]) {
            Ok(0) => break,
            Ok(read) => length += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(length)
}

/// Both scans see what is stored unpacked. In a text its line says more, and in an archive its file's name.
struct Merger<'t> {
    tell: &'t mut dyn FnMut(Event) -> bool,
    position: Position,
    is_archive: bool,
    /// The findings of the scan that says less, and the secrets that the other has reported.
    waiting: Vec<Found>,
    reported: HashSet<egressd_dlp::Fingerprint>,
}

impl<'t> Merger<'t> {
    fn new(tell: &'t mut dyn FnMut(Event) -> bool) -> Self {
        Self {
            tell,
            position: Position::START,
            is_archive: false,
            waiting: Vec::new(),
            reported: HashSet::new(),
        }
    }

    fn take_piece(&mut self, piece: Piece<'_>) {
        let (Piece::Clean(bytes) | Piece::Secret(_, bytes)) = piece;
        if let Piece::Secret(finding, _) = piece {
            self.take(Found {
                finding: finding.clone(),
                position: self.position,
                inside: None,
            });
        }
        self.position.advance(bytes);
    }

    fn take(&mut self, found: Found) {
        let says_more = match &found.inside {
            Some(names) => self.is_archive && !names.is_empty(),
            None => !self.is_archive,
        };
        if says_more || self.waiting.len() == MAX_WAITING {
            self.report(found);
        } else if !self.reported.contains(&found.finding.fingerprint()) {
            self.waiting.push(found);
        }
    }

    fn report(&mut self, found: Found) {
        self.reported.insert(found.finding.fingerprint());
        (self.tell)(Event::Found(found));
    }

    fn finish(mut self) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|found| !self.reported.contains(&found.finding.fingerprint()));
        waiting.sort_by_key(|found| found.inside.is_some());
        for found in waiting {
            if found.inside.is_none() || !self.reported.contains(&found.finding.fingerprint()) {
                self.report(found);
            }
        }
    }
}

struct Unpacking {
    /// None once it has ended.
    filter: Option<Box<dyn Filter>>,
    events: Receiver<Event>,
}

/// Passes everything, and says what it saw.
struct Witness(Sender<Event>);

impl Judge for Witness {
    fn judge(&mut self, finding: &Finding, _: &[u8], placement: &Placement) -> Ruling {
        let _ = self.0.send(Event::Found(Found {
            finding: finding.clone(),
            position: Position::START,
            inside: Some(placement.location().to_owned()),
        }));
        Ruling::Pass
    }

    fn tolerates(&mut self, what: &Unreadable) -> bool {
        self.0.send(Event::Unopened(what.clone())).is_ok()
    }
}

impl Unpacking {
    fn new(unpacker: &BodyScanner) -> Self {
        let (witness, events) = channel();
        let filter = unpacker.request(&Head::default(), Length::Fixed, Box::new(Witness(witness)));
        Self {
            filter: Some(filter),
            events,
        }
    }

    /// None ends the input.
    fn feed(&mut self, chunk: Option<&[u8]>, merger: &mut Merger<'_>) {
        let Some(filter) = &mut self.filter else {
            return;
        };
        match chunk {
            Some(chunk) => filter.push(chunk.to_vec().into()),
            None => filter.finish(),
        }
        let last = loop {
            match filter.pull() {
                Ok(Step::Data(_) | Step::Heavy) => {}
                last => break last,
            }
        };
        for event in self.events.try_iter() {
            match event {
                Event::Found(found) => merger.take(found),
                other => _ = (merger.tell)(other),
            }
        }
        self.filter.take_if(|_| last != Ok(Step::NeedInput));
        if let Err(Stop::Unreadable(what)) = last {
            (merger.tell)(Event::Unopened(what));
        }
    }
}
