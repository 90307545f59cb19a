//! Where each provider's replies name their model, count their tokens and hold their text.
//!
//! A count is known by its whole path, so that a tool call which a model writes cannot pose as one.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    Model,
    Count(Count),
    /// What the model wrote.
    Text,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Count {
    Input,
    /// These three are stated beside the input.
    CacheRead,
    CacheWrite,
    ToolInput,
    /// This is stated as a part of the input.
    CachedPart,
    Output,
    /// This is stated beside the output.
    Thoughts,
    Total,
    /// Of one of Anthropic's iterations. Their sum has the compactions, which the other counts leave out.
    StepInput,
    StepOutput,
}

impl Count {
    pub(super) const ALL: usize = Self::StepOutput as usize + 1;
}

/// The keys under which an event repeats the shape of a whole reply.
const WRAPPERS: &[&str] = &[".response", ".message", ".interaction", ".x_groq"];
/// The last is `amazon-bedrock-invocationMetrics`, as the cursor cuts it.
const USAGE: &[&str] = &[
    ".usage.",
    ".usageMetadata.",
    ".amazon-bedrock-invocationMetric.",
];

/// What a number, or else a string, at `path` stands for.
pub(super) fn at(path: &[u8], is_number: bool) -> Option<Field> {
    let strip = |path, starts: &[&str]| {
        (starts.iter()).find_map(|start| <[u8]>::strip_prefix(path, start.as_bytes()))
    };
    let inner = strip(path, WRAPPERS).filter(|rest| rest.starts_with(b"."));
    match (inner.unwrap_or(path), is_number) {
        (inner, true) => count(strip(inner, USAGE)?).map(Field::Count),
        (b".model" | b".modelVersion" | b".session.model", false) => Some(Field::Model),
        (inner, false) => is_text(path, inner).then_some(Field::Text),
    }
}

fn count(name: &[u8]) -> Option<Count> {
    Some(match str::from_utf8(name).ok()? {
        "input_tokens" | "prompt_tokens" | "promptTokenCount" | "total_input_tokens"
        | "inputTokens" | "inputTokenCount" => Count::Input,
        "cache_read_input_tokens" | "cacheReadInputTokens" | "cacheReadInputTokenCount" => {
            Count::CacheRead
        }
        "cache_creation_input_tokens" | "cacheWriteInputTokens" | "cacheWriteInputTokenCount" => {
            Count::CacheWrite
        }
        "toolUsePromptTokenCount" | "total_tool_use_tokens" => Count::ToolInput,
        "input_tokens_details.cached_tokens"
        | "input_token_details.cached_tokens"
        | "prompt_tokens_details.cached_tokens"
        | "cachedContentTokenCount"
        | "total_cached_tokens" => Count::CachedPart,
        "output_tokens"
        | "completion_tokens"
        | "candidatesTokenCount"
        | "responseTokenCount"
        | "total_output_tokens"
        | "outputTokens"
        | "outputTokenCount" => Count::Output,
        "thoughtsTokenCount" | "total_thought_tokens" => Count::Thoughts,
        "total_tokens" | "totalTokenCount" | "totalTokens" => Count::Total,
        "iterations.input_tokens"
        | "iterations.cache_read_input_tokens"
        | "iterations.cache_creation_input_tokens" => Count::StepInput,
        "iterations.output_tokens" => Count::StepOutput,
        _ => return None,
    })
}

/// The Responses API repeats its deltas in later events, under other keys, which do not count.
fn is_text(path: &[u8], inner: &[u8]) -> bool {
    let first = |path| <[u8]>::split(path, |&byte| byte == b'.').nth(1);
    let is_output = matches!(
        first(path),
        Some(
            b"delta"
                | b"choices"
                | b"content"
                | b"output"
                | b"contentBlockDelta"
                | b"serverContent"
        )
    ) || first(inner) == Some(b"candidates");
    let is_prose = matches!(
        path.rsplit(|&byte| byte == b'.').next(),
        Some(
            b"text"
                | b"content"
                | b"delta"
                | b"partial_json"
                | b"thinking"
                | b"arguments"
                | b"input"
                | b"reasoning"
                | b"reasoning_content"
        )
    );
    is_output && (is_prose || memchr::memmem::find(path, b".functionCall.").is_some())
}
