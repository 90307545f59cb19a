//! One server-sent event: where it ends, and which of its strings continue a longer text.

use std::ops::Range;

use crate::json::{self, Cursor, Span};
use crate::{Cause, Setting, limits};

/// Where the pieces of a streamed text stand.
const DELTAS: &[&str] = &[
    // Anthropic's Messages.
    ".delta.text",
    ".delta.partial_json",
    ".delta.thinking",
    // OpenAI's Responses, whose event type says what the text is.
    ".delta",
    // OpenAI's chat completions, and the fields that compatible servers add.
    ".choices.delta.content",
    ".choices.delta.refusal",
    ".choices.delta.reasoning",
    ".choices.delta.reasoning_content",
    ".choices.delta.tool_calls.function.arguments",
    ".choices.delta.function_call.arguments",
    ".choices.text",
    // Gemini.
    ".candidates.content.parts.text",
];
/// Where a choice says that it is complete.
const FINISHES: &[&str] = &[".choices.finish_reason", ".candidates.finishReason"];
/// How the types of the events end that close a block, an item or the whole reply.
const CLOSING_TYPES: &[&str] = &[
    "_stop",
    ".done",
    ".completed",
    ".incomplete",
    ".failed",
    "error",
];
/// Where the numbers stand that tell texts apart, the most significant first.
const INDEXES: &[&str] = &[
    ".index",
    ".output_index",
    ".content_index",
    ".summary_index",
    ".choices.index",
    ".choices.delta.tool_calls.index",
    ".candidates.index",
];
const MAX_STRINGS: usize = 256 * 1024;

/// Finds the blank line that ends each event. Lines end with LF, CRLF or CR.
#[derive(Default)]
pub(super) struct Splitter {
    in_line: bool,
    after_return: bool,
}

impl Splitter {
    /// How many of `bytes` complete the current event, if any do.
    pub(super) fn end(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        while let Some(length) = memchr::memchr2(b'\n', b'\r', &bytes[at..]) {
            let ending = bytes[at + length];
            at += length + 1;
            let completes_crlf = std::mem::replace(&mut self.after_return, ending == b'\r')
                && length == 0
                && ending == b'\n';
            if !completes_crlf && !std::mem::take(&mut self.in_line) && length == 0 {
                self.after_return = false;
                return Some(at + usize::from(ending == b'\r' && bytes.get(at) == Some(&b'\n')));
            }
        }
        if at < bytes.len() {
            (self.in_line, self.after_return) = (true, false);
        }
        None
    }
}

/// Which text of the stream a delta belongs to.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Channel {
    pub(super) path: &'static str,
    pub(super) indexes: Vec<u64>,
}

/// A string in an event's JSON.
#[derive(Clone)]
pub(super) struct Field {
    /// Between the quotes, and never empty.
    pub(super) range: Range<usize>,
    pub(super) setting: Setting,
    pub(super) escapes: u8,
    pub(super) channel: Option<Channel>,
}

#[derive(Default)]
pub(super) struct Event {
    pub(super) fields: Vec<Field>,
    /// The event ends every text whose indexes begin with one of these.
    pub(super) closes: Vec<Vec<u64>>,
    /// It only keeps the connection alive, so its order does not matter.
    pub(super) is_ping: bool,
}

/// What is noted on the way through an event. An index may come after the delta that it numbers.
#[derive(Default)]
struct Notes<'a> {
    kind: &'a [u8],
    /// Each with its rank in [`INDEXES`] and the object that it is in.
    indexes: Vec<(usize, usize, u64)>,
    /// Each with its place in the fields, and the objects around it.
    deltas: Vec<(usize, &'static str, Vec<usize>)>,
    finishes: Vec<Vec<usize>>,
}

impl Event {
    /// Unless `joins_deltas`, no field has a channel.
    pub(super) fn parse(bytes: &[u8], joins_deltas: bool) -> Result<Self, Cause> {
        let (mut event, mut notes, mut cursor) =
            (Self::default(), Notes::default(), Cursor::default());
        let (mut line_start, mut only_comments) = (0, true);
        for line in bytes.split(|byte| matches!(byte, b'\n' | b'\r')) {
            let line_end = line_start + line.len();
            only_comments &= line.is_empty() || line.starts_with(b":");
            match line.strip_prefix(b"data:") {
                Some(data) if data.trim_ascii() == b"[DONE]" => event.closes.push(Vec::new()),
                Some(data) => event.read(
                    bytes,
                    line_end - data.len()..line_end,
                    &mut cursor,
                    &mut notes,
                )?,
                None => {}
            }
            line_start = line_end + 1;
        }
        event.is_ping = notes.kind == b"ping" || only_comments && bytes.starts_with(b":");
        if joins_deltas {
            event.assign_channels(notes);
        }
        Ok(event)
    }

    fn read<'a>(
        &mut self,
        bytes: &'a [u8],
        mut data: Range<usize>,
        cursor: &mut Cursor,
        notes: &mut Notes<'a>,
    ) -> Result<(), Cause> {
        while !data.is_empty() {
            let (span, length) = cursor.step(&bytes[data.clone()]);
            let range = data.start..data.start + length;
            let (value, path) = (&bytes[range.clone()], cursor.path());
            let rank_in = |paths: &[&str]| paths.iter().position(|known| known.as_bytes() == path);
            data.start += length;
            if span == Span::Scalar
                && let Some(rank) = rank_in(INDEXES)
                && let Some(index) = str::from_utf8(value)
                    .ok()
                    .and_then(|digits| digits.parse().ok())
            {
                notes
                    .indexes
                    .push((rank, cursor.containers().next_back().unwrap_or(0), index));
            } else if span == Span::Content {
                if let Some(rank) = rank_in(DELTAS) {
                    notes.deltas.push((
                        self.fields.len(),
                        DELTAS[rank],
                        cursor.containers().collect(),
                    ));
                } else if rank_in(FINISHES).is_some() {
                    notes.finishes.push(cursor.containers().collect());
                } else if path == b".type" {
                    notes.kind = value;
                }
                let setting = match value {
                    _ if json::is_signed(path) => Setting::Signed,
                    _ if json::is_media(value) && rank_in(DELTAS).is_none() => Setting::Media,
                    _ => Setting::Text,
                };
                self.fields.push(Field {
                    range,
                    setting,
                    escapes: json::escapes_at(path),
                    channel: None,
                });
            }
            let noted = notes
                .indexes
                .len()
                .max(notes.deltas.len())
                .max(notes.finishes.len());
            if noted > limits::CHANNELS || self.fields.len() > MAX_STRINGS {
                return Err(Cause::Limit("the texts in one event"));
            }
        }
        Ok(())
    }

    fn assign_channels(&mut self, mut notes: Notes<'_>) {
        notes.indexes.sort_unstable();
        let indexes_in = |objects: &[usize]| {
            notes
                .indexes
                .iter()
                .filter(|(_, object, _)| objects.contains(object))
                .map(|&(.., index)| index)
                .collect()
        };
        for (field, path, objects) in &notes.deltas {
            let field = &mut self.fields[*field];
            field.channel = Some(Channel {
                path,
                indexes: indexes_in(objects),
            });
            if notes.kind.ends_with(b"arguments.delta") {
                field.escapes = 2;
            }
        }
        self.closes
            .extend(notes.finishes.iter().map(|objects| indexes_in(objects)));
        if CLOSING_TYPES
            .iter()
            .any(|ending| notes.kind.ends_with(ending.as_bytes()))
        {
            self.closes
                .push(notes.indexes.iter().map(|&(.., index)| index).collect());
        }
    }
}
