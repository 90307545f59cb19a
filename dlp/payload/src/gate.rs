//! Holds a stream's bytes until its reader has cleared them, then lets them out, edited.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::filter::{Fused, Inbox, Stage, take_front};
use crate::read::{Context, Place, Reader, Sniff, Tally, body_reader};
use crate::{BodyScanner, Cause, Filter, Head, Judge, Length, Reservation, Step, Stop, limits};

/// A small piece may keep a large buffer alive, so past this many, pieces are copied together.
const MAX_PIECES: usize = 64;

pub(crate) struct Gate {
    reader: Box<dyn Reader>,
    held: VecDeque<Bytes>,
    memory: Reservation,
    /// How many of the first pieces in `held` are copies.
    gathered: usize,
    fed: u64,
    cleared: u64,
    released: u64,
    ended: bool,
    /// The caller was told that the next step is heavy.
    warned: bool,
}

impl Gate {
    pub(crate) fn new(reader: Box<dyn Reader>) -> Self {
        Self {
            reader,
            held: VecDeque::new(),
            memory: Reservation::default(),
            gathered: 0,
            fed: 0,
            cleared: 0,
            released: 0,
            ended: false,
            warned: false,
        }
    }

    pub(crate) fn pull(&mut self, inbox: &mut Inbox, cx: &mut Context<'_>) -> Result<Step, Stop> {
        loop {
            if let Some(bytes) = self.release(cx.tally) {
                return Ok(Step::Data(bytes));
            }
            self.memory.resize((self.fed - self.released) as usize)?;
            let next = match inbox.peek(limits::STEP) {
                _ if self.ended => return Ok(Step::Done),
                Some(next) => next,
                None if inbox.finished => &[],
                None => return Ok(Step::NeedInput),
            };
            if !std::mem::take(&mut self.warned) && !self.reader.is_light(next) {
                self.warned = true;
                return Ok(Step::Heavy);
            }
            match inbox.take(limits::STEP) {
                Some(next) => self.read(next, cx)?,
                None => {
                    self.reader.end(cx)?;
                    // The body may wait long for its response, and needs no decoder for that.
                    self.reader = Box::new(Sniff::new(Place::body(Length::Fixed)));
                    (self.cleared, self.ended) = (self.fed, true);
                }
            }
        }
    }

    fn read(&mut self, next: Bytes, cx: &mut Context<'_>) -> Result<(), Stop> {
        cx.tally.earn(next.len());
        self.reader.feed(&next, cx)?;
        self.fed += next.len() as u64;
        self.cleared = self.cleared.max(self.reader.cleared());
        if self.fed - self.cleared > limits::HELD as u64 {
            return Err(Cause::Limit("undecided data").into());
        }
        self.gathered = self.gathered.min(self.held.len());
        if self.held.len() - self.gathered >= MAX_PIECES {
            let joined = self
                .held
                .drain(self.gathered..)
                .collect::<Vec<_>>()
                .concat();
            self.held.push_back(joined.into());
            self.gathered += 1;
        }
        self.held.push_back(next);
        Ok(())
    }

    fn release(&mut self, tally: &mut Tally) -> Option<Bytes> {
        let cleared = self.cleared;
        while let Some(edit) = tally
            .edits
            .pop_front_if(|edit| edit.range.start == self.released && edit.range.end <= cleared)
        {
            while self.released < edit.range.end {
                self.released +=
                    take_front(&mut self.held, (edit.range.end - self.released) as usize)?.len()
                        as u64;
            }
            if !edit.with.is_empty() {
                return Some(edit.with.into());
            }
        }
        let until = tally
            .edits
            .front()
            .map_or(cleared, |edit| edit.range.start.min(cleared));
        let length = (until.saturating_sub(self.released) as usize).min(limits::STEP);
        if length == 0 {
            return None;
        }
        let bytes = take_front(&mut self.held, length)?;
        self.released += bytes.len() as u64;
        Some(bytes)
    }
}

/// A judge and what goes with it, owned for the life of a stream.
pub(crate) struct ScanContext {
    inspector: BodyScanner,
    judge: Box<dyn Judge>,
    tally: Tally,
}

impl ScanContext {
    pub(crate) fn new(inspector: &BodyScanner, judge: Box<dyn Judge>) -> Self {
        Self {
            inspector: inspector.clone(),
            judge,
            tally: Tally::default(),
        }
    }

    pub(crate) fn context(&mut self) -> Context<'_> {
        Context {
            inspector: &self.inspector,
            judge: &mut *self.judge,
            tally: &mut self.tally,
        }
    }
}

/// The filter for one body that is read by one reader.
pub(crate) struct Gated {
    gate: Gate,
    scan_context: ScanContext,
}

impl Gated {
    pub(crate) fn start(
        inspector: &BodyScanner,
        head: &Head<'_>,
        place: Place,
        judge: Box<dyn Judge>,
    ) -> Box<dyn Filter> {
        let mut scan_context = ScanContext::new(inspector, judge);
        let reader = body_reader(head, place, &mut scan_context.context());
        Fused::boxed(reader.map(|reader| Self {
            gate: Gate::new(reader),
            scan_context,
        }))
    }
}

impl Stage for Gated {
    fn pull(&mut self, inbox: &mut Inbox) -> Result<Step, Stop> {
        self.gate.pull(inbox, &mut self.scan_context.context())
    }
}
