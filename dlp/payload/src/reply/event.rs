//! One event of a reply: its strings, and which of them continue a longer text.

use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;

use super::deltas::{self, Mark};
use crate::json::{self, Cursor, Span};
use crate::{Cause, Setting, limits, sse};

/// The strings and marks of one event. A whole JSON document cannot reach it.
const MAX_VALUES: usize = limits::DOCUMENT / 4;

/// Which text of the stream a delta belongs to.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Channel {
    /// A hash of its path of keys, and of the argument's name if it has one.
    pub(super) path: u64,
    /// The most significant first.
    pub(super) indexes: Vec<u64>,
}

/// A string in an event's JSON.
#[derive(Clone)]
pub(super) struct Field {
    /// Between the quotes, and never empty.
    pub(super) range: Range<usize>,
    pub(super) setting: Setting,
    pub(super) escapes: u8,
    /// It is part of a tool call.
    pub(super) in_call: bool,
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

/// What an event's objects say about themselves. It may come after the strings that it concerns,
/// so it is gathered first. Objects are known by their numbers, and each list is sorted.
#[derive(Default)]
struct Marks<'a> {
    kind: &'a [u8],
    /// Each after its object and its rank.
    indexes: Vec<(usize, u8, u64)>,
    arguments: Vec<(usize, &'a [u8])>,
    /// The blocks that stand for a conversation's earlier part, whose summary is signed.
    compactions: Vec<usize>,
}

fn hash(parts: &[&[u8]]) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.iter().for_each(|part| hasher.write(part));
    hasher.finish()
}

/// Shows each string and scalar in `data`, and as [`Span::Syntax`] each key.
fn walk(bytes: &[u8], data: &[Range<usize>], mut visit: impl FnMut(Span, Range<usize>, &Cursor)) {
    let mut cursor = Cursor::default();
    for mut rest in data.iter().cloned() {
        while !rest.is_empty() {
            let was_in_string = cursor.in_string();
            let (span, length) = cursor.step(&bytes[rest.clone()]);
            let range = rest.start..rest.start + length;
            rest.start = range.end;
            match span {
                Span::Content | Span::Scalar => visit(span, range, &cursor),
                Span::Syntax if was_in_string => visit(span, range.start..range.end - 1, &cursor),
                _ => {}
            }
        }
    }
}

fn innermost(cursor: &Cursor) -> usize {
    cursor.containers().next_back().unwrap_or(0)
}

impl<'a> Marks<'a> {
    fn of(bytes: &'a [u8], data: &[Range<usize>], kind: &'a [u8]) -> Result<Self, Cause> {
        let mut marks = Self {
            kind,
            ..Self::default()
        };
        let mut count = 0;
        walk(bytes, data, |span, range, cursor| {
            let (value, object) = (&bytes[range], innermost(cursor));
            if span == Span::Syntax || value == b"null" || count > MAX_VALUES {
                return;
            }
            match deltas::mark(cursor.path()) {
                Some(Mark::Index(rank)) => marks.indexes.push((object, rank, hash(&[value]))),
                Some(Mark::Argument) => marks.arguments.push((object, value)),
                Some(Mark::Type) if cursor.depth() == 1 => marks.kind = value,
                Some(Mark::Type)
                    if matches!(value, b"compaction" | b"compaction_delta")
                        && !json::is_tools_own(cursor.path()) =>
                {
                    marks.compactions.push(object);
                }
                _ => return,
            }
            count += 1;
        });
        if count > MAX_VALUES {
            return Err(Cause::Limit("the texts in one event"));
        }
        marks.indexes.sort_unstable();
        marks
            .indexes
            .dedup_by_key(|&mut (object, rank, _)| (object, rank));
        marks.arguments.sort_unstable();
        marks.compactions.sort_unstable();
        Ok(marks)
    }

    fn indexes_in(&self, objects: impl Iterator<Item = usize>) -> Vec<u64> {
        let of_object = |object| {
            let first = self.indexes.partition_point(|index| index.0 < object);
            self.indexes[first..]
                .iter()
                .take_while(move |index| index.0 == object)
        };
        objects.flat_map(of_object).map(|index| index.2).collect()
    }

    fn channel(&self, cursor: &Cursor) -> Channel {
        let argument = (self.arguments)
            .binary_search_by_key(&innermost(cursor), |argument| argument.0)
            .map_or(&[][..], |at| self.arguments[at].1);
        Channel {
            path: hash(&[cursor.path(), argument]),
            indexes: self.indexes_in(cursor.containers()),
        }
    }

    fn is_signed(&self, cursor: &Cursor) -> bool {
        json::is_signed(cursor.path())
            || (cursor.containers()).any(|object| self.compactions.binary_search(&object).is_ok())
    }
}

impl Event {
    /// Reads a server-sent event. Unless `joins_deltas`, no field has a channel.
    pub(super) fn of_lines(bytes: &[u8], joins_deltas: bool) -> Result<Self, Cause> {
        let (mut data, mut only_comments, mut is_last) = (Vec::new(), true, false);
        for (name, value) in sse::fields(bytes) {
            only_comments &= name.is_empty();
            match name {
                b"data" if bytes[value.clone()].trim_ascii() == b"[DONE]" => is_last = true,
                b"data" if !value.is_empty() => data.push(value),
                _ => {}
            }
            if data.len() > MAX_VALUES {
                return Err(Cause::Limit("the texts in one event"));
            }
        }
        let mut event = Self::read(bytes, &data, b"", joins_deltas)?;
        event.closes.extend(is_last.then(Vec::new));
        event.is_ping |= only_comments && bytes.starts_with(b":");
        Ok(event)
    }

    /// Reads an event that is all JSON. `name` serves as its type unless it states one.
    pub(super) fn of_json(bytes: &[u8], name: &[u8], joins_deltas: bool) -> Result<Self, Cause> {
        Self::read(
            bytes,
            std::slice::from_ref(&(0..bytes.len())),
            name,
            joins_deltas,
        )
    }

    fn read(
        bytes: &[u8],
        data: &[Range<usize>],
        name: &[u8],
        joins_deltas: bool,
    ) -> Result<Self, Cause> {
        let (marks, mut event) = (Marks::of(bytes, data, name)?, Self::default());
        let is_call = marks.kind.windows(5).any(|word| word == b"_call");
        // An event with more deltas than this is a whole reply, so the rest are taken as complete.
        let mut room = if joins_deltas { limits::CHANNELS } else { 0 };
        walk(bytes, data, |span, range, cursor| {
            let (value, path) = (&bytes[range.clone()], cursor.path());
            if span != Span::Syntax
                && matches!(deltas::mark(path), Some(Mark::Finish))
                && !matches!(value, b"null" | b"false")
                && event.closes.len() < limits::CHANNELS
            {
                event.closes.push(marks.indexes_in(cursor.containers()));
            }
            // A key matters only if it may hold a placeholder.
            let matters = span == Span::Content || span == Span::Syntax && value.contains(&b'[');
            if !matters || event.fields.len() > MAX_VALUES {
                return;
            }
            let is_delta = span == Span::Content && deltas::is_delta(path, marks.kind);
            let channel = (is_delta && room > 0).then(|| marks.channel(cursor));
            room -= usize::from(channel.is_some());
            event.fields.push(Field {
                range,
                setting: match value {
                    _ if marks.is_signed(cursor) => Setting::Signed,
                    _ if json::is_media(value) && !is_delta => Setting::Media,
                    _ => Setting::Text,
                },
                escapes: match is_delta && marks.kind.ends_with(b"arguments.delta") {
                    true => 2,
                    false => json::escapes_at(path),
                },
                in_call: is_call || json::is_in_call(path),
                channel,
            });
        });
        if event.fields.len() > MAX_VALUES {
            return Err(Cause::Limit("the texts in one event"));
        }
        if deltas::is_closing(marks.kind) {
            // The outermost object is the first.
            event.closes.push(marks.indexes_in(std::iter::once(1)));
        }
        event.is_ping = marks.kind == b"ping";
        Ok(event)
    }
}
