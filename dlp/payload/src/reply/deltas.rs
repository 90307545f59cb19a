//! What a value in a model's event means for the texts that the stream spells out.
//!
//! The APIs share their words, so most shapes are known by those and not one by one. Not every
//! string can be followed: one that is complete may have no sequel, and would be held for good.

use crate::json;

/// The keys of texts. Such a string is a delta if a key above it, or its event's type, says so.
const TEXTS: &[&str] = &[
    "delta",
    "text",
    "content",
    "value",
    "refusal",
    "transcript",
    "thinking",
    "reasoning",
    "reasoning_content",
    "reasoning_text",
    "tool_plan",
    "arguments",
    "parameters",
    "partial_json",
    "input",
    "stdout",
    "stderr",
];
/// How the paths end of the deltas that are not called so.
const OTHER_DELTAS: &[&str] = &[
    // Legacy completions.
    ".choices.text",
    // Gemini, Vertex, Code Assist and Live.
    ".candidates.content.parts.text",
    ".partialArgs.stringValue",
    ".modelTurn.parts.text",
    ".outputTranscription.text",
];
/// The whole paths of the deltas in the models' own formats that Bedrock passes on.
const CHUNK_DELTAS: &[&str] = &[
    ".completion",
    ".generation",
    ".generations.text",
    ".outputText",
    ".outputs.text",
    ".choices.message.content",
    ".choices.message.tool_calls.function.arguments",
    ".text",
];
/// How the types of the events end that close a block, an item or the whole reply.
const CLOSING_TYPES: &[&str] = &[
    "stop",
    "Stop",
    "-end",
    ".done",
    ".completed",
    ".incomplete",
    ".failed",
    "error",
];

fn last_key(path: &[u8]) -> &[u8] {
    memchr::memrchr(b'.', path).map_or(path, |dot| &path[dot + 1..])
}

fn ends_with_any(text: &[u8], endings: &[&str]) -> bool {
    endings.iter().any(|end| text.ends_with(end.as_bytes()))
}

/// Whether the string at `path`, in an event of type `kind`, is a piece of a longer text.
pub(super) fn is_delta(path: &[u8], kind: &[u8]) -> bool {
    let is = |known: &[&str], text: &[u8]| known.iter().any(|known| known.as_bytes() == text);
    let is_called_so = || {
        path.split(|&byte| byte == b'.')
            .any(|key| key.ends_with(b"delta"))
            || kind.ends_with(b"delta")
            // Cohere's first API.
            || kind == b"text-generation"
    };
    let is_delta = is(TEXTS, last_key(path)) && is_called_so()
        || ends_with_any(path, OTHER_DELTAS)
        || kind == b"chunk" && is(CHUNK_DELTAS, path);
    // Sound comes between the pieces of its transcript, under the same key.
    is_delta && !kind.ends_with(b"audio.delta") && !json::is_tools_own(path)
}

pub(super) fn is_closing(kind: &[u8]) -> bool {
    ends_with_any(kind, CLOSING_TYPES)
}

/// What a value says about its object.
pub(super) enum Mark {
    /// It tells texts apart. In one object, the lower rank is the more significant.
    Index(u8),
    /// It names the argument that the delta beside it belongs to.
    Argument,
    /// The object's texts are complete.
    Finish,
    /// It is the object's type.
    Type,
}

pub(super) fn mark(path: &[u8]) -> Option<Mark> {
    Some(match last_key(path) {
        b"stream_id" => Mark::Index(0),
        b"index" | b"output_index" | b"contentBlockIndex" => Mark::Index(1),
        b"content_index" | b"summary_index" | b"command_index" => Mark::Index(2),
        b"jsonPath" => Mark::Argument,
        b"finish_reason" | b"finishReason" => Mark::Finish,
        // After these, Gemini's Live API waits for the client.
        b"turnComplete" | b"generationComplete" | b"interrupted" | b"waitingForInput" => {
            Mark::Finish
        }
        b"name" if path == b".toolCall.functionCalls.name" => Mark::Finish,
        b"type" | b"event_type" => Mark::Type,
        _ => return None,
    })
}
