//! Rewrites a stream of events, also where a match is split over the deltas of several events.
//!
//! An event whose delta ends in what may become a match is held until that is decided. The
//! replacement goes where the match began, and the rest of it is cut from the later events. No event
//! is added or dropped, so sequence numbers stay right.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::event::{Channel, Event, Field};
use super::framing::{Envelope, Form, Frame, Framing};
use crate::filter::{Inbox, Stage, take_front};
use crate::{Cause, Filter, Reservation, Step, Stop, limits};

/// What a held event counts as, beside its bytes.
const EVENT_OVERHEAD: usize = 256;

/// Replacements, by their offsets in a text or in an event.
#[derive(Default)]
pub(super) struct Edits {
    list: Vec<(Range<u64>, Vec<u8>)>,
    bytes: usize,
}

impl Edits {
    pub(super) fn add(&mut self, start: u64, length: usize, with: Vec<u8>) -> Result<(), Stop> {
        self.bytes += with.len();
        self.list.push((start..start + length as u64, with));
        if self.bytes > limits::EVENT {
            Err(Cause::Limit("the size of an event").into())
        } else {
            Ok(())
        }
    }

    fn apply(mut self, event: Bytes, envelope: Envelope) -> Bytes {
        if self.list.is_empty() {
            return envelope.wrap(event, false);
        }
        self.list.sort_by_key(|(range, _)| range.start);
        let (mut out, mut copied) = (Vec::new(), 0);
        for (range, with) in self.list {
            out.extend_from_slice(event.get(copied..range.start as usize).unwrap_or_default());
            out.extend(with);
            copied = copied.max(range.end as usize);
        }
        out.extend_from_slice(&event[copied..]);
        envelope.wrap(out.into(), true)
    }
}

/// What is looked for. Texts are seen as they stand in the JSON, still escaped.
pub(super) trait Rewriter: Send + 'static {
    type Text: Send;
    /// Whether a text that is all decided can be forgotten, and begun afresh at its next delta.
    const IS_MEMORYLESS: bool;

    fn start(&mut self) -> Self::Text;

    /// Takes the next delta of a text, and says how much of that text is decided.
    fn delta(
        &mut self,
        text: &mut Self::Text,
        delta: &[u8],
        field: &Field,
        edits: &mut Edits,
    ) -> Result<u64, Stop>;

    fn end(&mut self, text: &mut Self::Text, field: &Field, edits: &mut Edits) -> Result<(), Stop>;

    /// Looks at all of an event but its deltas.
    fn rest(&mut self, event: &[u8], fields: &[Field], edits: &mut Edits) -> Result<(), Stop>;
}

struct HeldEvent {
    bytes: Bytes,
    envelope: Envelope,
    edits: Edits,
    /// How many of its deltas are undecided.
    waiting: usize,
}

/// An undecided delta: where it stands in its text, and in which event.
struct Segment {
    in_text: Range<u64>,
    event: u64,
    start_in_event: u64,
}

struct OpenText<T> {
    channel: Channel,
    field: Field,
    state: T,
    length: u64,
    segments: VecDeque<Segment>,
}

#[derive(Default)]
struct HeldEvents {
    events: VecDeque<HeldEvent>,
    /// The number of the first.
    first: u64,
    bytes: usize,
}

impl HeldEvents {
    /// Moves a text's edits into its events, and frees those that lie before `decided`.
    fn settle(
        &mut self,
        segments: &mut VecDeque<Segment>,
        edits: Edits,
        decided: u64,
    ) -> Result<(), Stop> {
        self.bytes += edits.bytes;
        for (range, mut with) in edits.list {
            for segment in segments.iter() {
                let (start, end) = (
                    range.start.max(segment.in_text.start),
                    range.end.min(segment.in_text.end),
                );
                if start < end {
                    let at = segment.start_in_event + (start - segment.in_text.start);
                    self.event(segment).edits.add(
                        at,
                        (end - start) as usize,
                        std::mem::take(&mut with),
                    )?;
                }
            }
        }
        while let Some(segment) = segments.pop_front_if(|segment| segment.in_text.end <= decided) {
            self.event(&segment).waiting -= 1;
        }
        Ok(())
    }

    fn event(&mut self, segment: &Segment) -> &mut HeldEvent {
        &mut self.events[(segment.event - self.first) as usize]
    }

    fn release(&mut self) -> Option<Bytes> {
        let event = self.events.pop_front_if(|event| event.waiting == 0)?;
        self.first += 1;
        self.bytes -= event.bytes.len() + event.edits.bytes + EVENT_OVERHEAD;
        Some(event.edits.apply(event.bytes, event.envelope))
    }
}

pub(super) struct EventStream<F, R: Rewriter> {
    framing: F,
    rewriter: R,
    joins_deltas: bool,
    texts: Vec<OpenText<R::Text>>,
    held: HeldEvents,
    out: VecDeque<Bytes>,
    /// How much of the input had been taken when the last frame ended.
    framed: usize,
    memory: Reservation,
}

impl<F: Framing, R: Rewriter> EventStream<F, R> {
    pub(super) fn filter(framing: F, rewriter: R, joins_deltas: bool) -> Box<dyn Filter> {
        let (texts, held, out) = Default::default();
        Self {
            framing,
            rewriter,
            joins_deltas,
            texts,
            held,
            out,
            framed: 0,
            memory: Reservation::default(),
        }
        .boxed()
    }

    fn take_frame(&mut self, frame: Frame) -> Result<(), Stop> {
        let (bytes, envelope, mut edits) = (frame.content, frame.envelope, Edits::default());
        let event = match &frame.form {
            Form::Lines => Event::of_lines(&bytes, self.joins_deltas)?,
            Form::Json(name) => Event::of_json(&bytes, name, self.joins_deltas)?,
            unread => Event {
                fields: Vec::new(),
                closes: Vec::from_iter(matches!(unread, Form::End).then(Vec::new)),
                is_ping: matches!(unread, Form::Ping),
            },
        };
        self.rewriter.rest(&bytes, &event.fields, &mut edits)?;
        let deltas = || {
            event
                .fields
                .iter()
                .filter_map(|field| Some((field, field.channel.as_ref()?)))
        };
        let waiting = deltas().count();
        if event.is_ping && waiting == 0 {
            self.out.push_back(edits.apply(bytes, envelope));
            return Ok(());
        }
        let number = self.held.first + self.held.events.len() as u64;
        self.held.bytes += bytes.len() + edits.bytes + EVENT_OVERHEAD;
        self.held.events.push_back(HeldEvent {
            bytes: bytes.clone(),
            envelope,
            edits,
            waiting,
        });
        for (field, channel) in deltas() {
            self.take_delta(number, &bytes[field.range.clone()], field, channel)?;
        }
        // A choice goes from reasoning to text to tool calls, and says nothing when one ends.
        let has_moved_on = |open: &Channel| {
            let of_this_choice =
                || deltas().filter(|(_, channel)| channel.indexes.first() == open.indexes.first());
            of_this_choice().next().is_some()
                && of_this_choice().all(|(_, channel)| channel.path != open.path)
        };
        self.close(|open| {
            has_moved_on(open)
                || event
                    .closes
                    .iter()
                    .any(|indexes| open.indexes.starts_with(indexes))
        })?;
        if self.held.bytes > limits::HELD {
            Err(Cause::Limit("undecided data").into())
        } else {
            Ok(())
        }
    }

    fn take_delta(
        &mut self,
        event: u64,
        delta: &[u8],
        field: &Field,
        channel: &Channel,
    ) -> Result<(), Stop> {
        let position = self
            .texts
            .iter()
            .position(|text| text.channel == *channel)
            .unwrap_or(self.texts.len());
        if position == limits::CHANNELS {
            return Err(Cause::Limit("the texts in one stream").into());
        } else if position == self.texts.len() {
            let (channel, field, state) = (channel.clone(), field.clone(), self.rewriter.start());
            self.texts.push(OpenText {
                channel,
                field,
                state,
                length: 0,
                segments: VecDeque::new(),
            });
        }
        let (text, mut edits) = (&mut self.texts[position], Edits::default());
        let in_text = text.length..text.length + delta.len() as u64;
        text.length = in_text.end;
        text.segments.push_back(Segment {
            in_text,
            event,
            start_in_event: field.range.start as u64,
        });
        let decided = self
            .rewriter
            .delta(&mut text.state, delta, field, &mut edits)?;
        self.held.settle(&mut text.segments, edits, decided)?;
        if R::IS_MEMORYLESS && text.segments.is_empty() {
            self.texts.swap_remove(position);
        }
        Ok(())
    }

    fn close(&mut self, is_over: impl Fn(&Channel) -> bool) -> Result<(), Stop> {
        for mut text in self.texts.extract_if(.., |text| is_over(&text.channel)) {
            let mut edits = Edits::default();
            self.rewriter
                .end(&mut text.state, &text.field, &mut edits)?;
            self.held.settle(&mut text.segments, edits, text.length)?;
        }
        Ok(())
    }
}

impl<F: Framing, R: Rewriter> Stage for EventStream<F, R> {
    fn pull(&mut self, inbox: &mut Inbox) -> Result<Step, Stop> {
        loop {
            if let Some(bytes) = take_front(&mut self.out, limits::STEP) {
                return Ok(Step::Data(bytes));
            } else if let Some(event) = self.held.release() {
                self.out
                    .extend(Some(event).filter(|event| !event.is_empty()));
            } else if let Some(frame) = self.framing.next(inbox)? {
                self.framed = inbox.taken;
                self.take_frame(frame)?;
            } else if !inbox.finished {
                (self.memory).resize(self.held.bytes + inbox.taken - self.framed)?;
                return Ok(Step::NeedInput);
            } else if !self.texts.is_empty() {
                self.close(|_| true)?;
            } else {
                return Ok(Step::Done);
            }
        }
    }
}
