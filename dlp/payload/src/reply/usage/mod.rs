//! Reads how many tokens a model's reply used, and estimates what the reply does not state.
//!
//! `transport` finds the JSON documents in a stream, and `fields` knows the providers' names for things.

mod fields;
mod transport;

use std::ops::AddAssign;

use self::fields::{Count, Field};
use self::transport::Transport;
use crate::json::{Cursor, Span};

/// About right for English and for code.
const BYTES_PER_TOKEN: u64 = 4;
/// A picture or a sound costs far less than its base64 would as text.
const MEDIA_BYTES_PER_TOKEN: u64 = 256;
const MODEL_BYTES: usize = 128;
/// More digits than this are no count of tokens, and would let sums overflow.
const COUNT_DIGITS: usize = 12;

/// The tokens of one reply, or of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// All that the model read, from its cache or not.
    pub input: u64,
    /// The part of `input` that came from the cache.
    pub cached: u64,
    /// All that the model wrote, its reasoning included.
    pub output: u64,
    /// Whether a part was not stated, and is worked out from the size of the text.
    pub is_estimated: bool,
}

impl Usage {
    /// Input and output together.
    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input = self.input.saturating_add(more.input);
        self.cached = self.cached.saturating_add(more.cached);
        self.output = self.output.saturating_add(more.output);
        self.is_estimated = self.is_estimated || more.is_estimated;
    }
}

/// The likely tokens of a request of `bytes`, of which `media_bytes` are pictures and sounds.
pub fn estimate_tokens(bytes: u64, media_bytes: u64) -> u64 {
    bytes.saturating_sub(media_bytes).div_ceil(BYTES_PER_TOKEN)
        + media_bytes / MEDIA_BYTES_PER_TOKEN
}

/// Follows a decoded reply as it streams. It never fails: what it cannot read, it counts by size.
#[derive(Default)]
pub struct UsageReader {
    transport: Transport,
    documents: Documents,
}

impl UsageReader {
    /// For the frames of a WebSocket's server, where each message that states usage ends a reply.
    pub fn for_websocket() -> Self {
        Self {
            transport: Transport::websocket(),
            documents: Documents {
                has_many_replies: true,
                ..Documents::default()
            },
        }
    }

    /// Reads on.
    pub fn push(&mut self, bytes: &[u8]) {
        self.transport.push(bytes, &mut self.documents);
    }

    /// Counts bytes that could not be decoded.
    pub fn push_unreadable(&mut self, length: usize) {
        self.documents.reply.unreadable_bytes += length as u64;
    }

    /// Takes counts that came apart from the body, as in Bedrock's headers.
    pub fn state(&mut self, input: u64, output: u64) {
        let reply = &mut self.documents.reply;
        reply.note(Count::Input, input.min(u32::MAX.into()));
        reply.note(Count::Output, output.min(u32::MAX.into()));
        reply.is_fully_stated = true;
    }

    /// The model that the reply named last.
    pub fn model(&self) -> Option<&str> {
        str::from_utf8(&self.documents.model)
            .ok()
            .filter(|name| !name.is_empty())
    }

    /// The usage of the reply so far. `input` stands in if it has not stated its own.
    pub fn usage(&self, input: u64) -> Usage {
        self.documents.reply.usage(input)
    }

    /// Whether the reply so far has stated usage or held a model's text.
    pub fn is_from_model(&self) -> bool {
        let reply = &self.documents.reply;
        reply.counts.iter().any(Option::is_some) || reply.unstated() > 0
    }

    /// What the replies on a WebSocket have used that ended since the last call.
    pub fn take_ended(&mut self) -> Option<Usage> {
        self.documents.ended.take()
    }
}

/// What is known of one reply.
#[derive(Default)]
struct Reply {
    /// The highest value of each, since a stream states running totals.
    counts: [Option<u64>; Count::ALL],
    /// The text of the events since output was last stated, and the text of the open event.
    unstated_tokens: u64,
    text_bytes: u64,
    unreadable_bytes: u64,
    is_fully_stated: bool,
}

impl Reply {
    fn note(&mut self, count: Count, value: u64) {
        let known = &mut self.counts[count as usize];
        *known = Some(value).max(*known);
    }

    fn unstated(&self) -> u64 {
        self.unstated_tokens + self.text_bytes.div_ceil(BYTES_PER_TOKEN)
    }

    fn usage(&self, likely_input: u64) -> Usage {
        let is_stated = |count: Count| self.counts[count as usize].is_some();
        let stated = |count: Count| self.counts[count as usize].unwrap_or(0);
        let input = (stated(Count::Input) + stated(Count::ToolInput))
            + (stated(Count::CacheRead) + stated(Count::CacheWrite));
        let input = input.max(stated(Count::StepInput));
        let output = (stated(Count::Output) + stated(Count::Thoughts))
            .max(stated(Count::StepOutput))
            .max(stated(Count::Total).saturating_sub(input));
        let has_input = is_stated(Count::Input) || is_stated(Count::Total);
        let unstated = match (self.is_fully_stated, is_stated(Count::Output)) {
            (true, _) => 0,
            (false, true) => self.unstated(),
            (false, false) => self.unstated() + self.unreadable_bytes.div_ceil(BYTES_PER_TOKEN),
        };
        Usage {
            input: if has_input { input } else { likely_input },
            cached: stated(Count::CacheRead).max(stated(Count::CachedPart)),
            output: output + unstated,
            is_estimated: !has_input || unstated > 0,
        }
    }
}

/// Reads the JSON documents of a stream, each of which is a whole reply or one of its events.
#[derive(Default)]
struct Documents {
    cursor: Cursor,
    /// What the value that is being read stands for.
    field: Option<Field>,
    value: Vec<u8>,
    /// The sums of the steps that the open document lists: their input and their output.
    steps: [u64; 2],
    states_output: bool,
    model: Vec<u8>,
    reply: Reply,
    has_many_replies: bool,
    ended: Option<Usage>,
}

impl Documents {
    fn read(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let was_in_document = self.cursor.in_document();
            let (span, length) = self.cursor.step(bytes);
            let piece;
            (piece, bytes) = bytes.split_at(length);
            if span == Span::Open || span == Span::Scalar && self.value.is_empty() {
                self.field = fields::at(self.cursor.path(), span == Span::Scalar);
            }
            match (span, self.field) {
                (Span::Foreign, _) => self.reply.unreadable_bytes += length as u64,
                (Span::Content, Some(Field::Text)) => self.reply.text_bytes += length as u64,
                (Span::Content | Span::Scalar, Some(_)) => {
                    let room = MODEL_BYTES.saturating_sub(self.value.len());
                    self.value.extend_from_slice(&piece[..length.min(room)]);
                }
                (Span::Close | Span::Syntax, Some(field)) => self.end_value(field),
                _ => {}
            }
            if was_in_document && !self.cursor.in_document() {
                self.end_document();
            }
        }
    }

    fn end_value(&mut self, field: Field) {
        let digits = self.value.iter().take_while(|byte| byte.is_ascii_digit());
        let digits = digits
            .take(COUNT_DIGITS)
            .map(|digit| u64::from(digit - b'0'));
        let number = digits.reduce(|number, digit| number * 10 + digit);
        match (field, number) {
            (Field::Model, _) if !self.value.is_empty() => self.model.clone_from(&self.value),
            (Field::Count(count @ (Count::StepInput | Count::StepOutput)), Some(number)) => {
                let sum = &mut self.steps[usize::from(count == Count::StepOutput)];
                *sum = (*sum + number).min(u32::MAX.into());
                self.reply.note(count, *sum);
            }
            (Field::Count(count), Some(number)) => {
                self.reply.note(count, number);
                self.states_output |= count == Count::Output;
            }
            _ => {}
        }
        self.field = None;
        self.value.clear();
    }

    fn end_document(&mut self) {
        let states_output = std::mem::take(&mut self.states_output);
        let reply = &mut self.reply;
        reply.unstated_tokens = if states_output { 0 } else { reply.unstated() };
        (reply.text_bytes, self.steps) = (0, [0; 2]);
        if states_output && self.has_many_replies {
            *self.ended.get_or_insert_default() += std::mem::take(reply).usage(0);
        }
    }

    /// What follows is a new document, whatever became of the last.
    fn restart(&mut self) {
        (self.cursor, self.field) = (Cursor::default(), None);
        self.value.clear();
    }
}
