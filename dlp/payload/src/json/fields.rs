//! The places in model APIs' JSON that need care, by their path of keys.

/// Fields that a provider signs or encrypts, and checks when the history is sent again.
const SIGNED: &[&str] = &[
    // Anthropic's thinking and redacted thinking, and the results of its web search.
    ".content.thinking",
    ".content.signature",
    ".content.data",
    ".content_block.thinking",
    ".content_block.data",
    ".delta.thinking",
    ".delta.signature",
    ".encrypted_index",
    // OpenAI's reasoning items.
    ".encrypted_content",
    // Gemini.
    ".thoughtSignature",
    ".thought_signature",
    // Bedrock, and gateways that carry Anthropic's blocks in OpenAI's format.
    ".reasoningContent.text",
    ".reasoningContent.signature",
    ".reasoningText.text",
    ".reasoningText.signature",
    ".reasoning_details.text",
    ".reasoning_details.data",
    ".reasoning_details.signature",
    ".thinking_blocks.thinking",
    ".thinking_blocks.signature",
];

/// Fields whose string is itself JSON: the arguments of a tool call.
const NESTED_JSON: &[&str] = &[
    ".arguments",
    ".partial_json",
    ".delta.toolUse.input",
    ".tool_call_delta.parameters",
];

/// How PNG, JPEG, GIF, RIFF (WebP, WAV), PDF, MP3 and Ogg files begin in base64.
const MEDIA: &[&str] = &[
    "iVBORw0KGg",
    "/9j/",
    "R0lGOD",
    "UklGR",
    "JVBERi0",
    "SUQz",
    "T2dnUw",
];

/// Inside a tool's input or output the keys are the tool's own, and mean nothing to the API.
pub(crate) fn is_tools_own(path: &[u8]) -> bool {
    let parents = path.rsplit(|&byte| byte == b'.').skip(1);
    let below_top = path
        .iter()
        .filter(|&&byte| byte == b'.')
        .count()
        .saturating_sub(2);
    parents
        .take(below_top)
        .any(|key| matches!(key, b"input" | b"args" | b"arguments" | b"functionResponse"))
}

fn is_among(path: &[u8], endings: &[&str]) -> bool {
    endings
        .iter()
        .any(|ending| path.ends_with(ending.as_bytes()))
        && !is_tools_own(path)
}

pub(crate) fn is_signed(path: &[u8]) -> bool {
    is_among(path, SIGNED)
}

/// Whether the string at `path` is among what a tool is called with.
pub(crate) fn is_in_call(path: &[u8]) -> bool {
    path.split(|&byte| byte == b'.').any(|key| {
        matches!(
            key,
            b"input"
                | b"args"
                | b"arguments"
                | b"parameters"
                | b"partial_json"
                | b"partialArgs"
                | b"action"
                | b"operation"
        )
    })
}

/// How many times the text of the string at `path` has been escaped.
pub(crate) fn escapes_at(path: &[u8]) -> u8 {
    1 + u8::from(is_among(path, NESTED_JSON))
}

/// Whether a string whose base64 begins with `opening` is a picture, a sound or a document.
pub(crate) fn is_media(opening: &[u8]) -> bool {
    MEDIA
        .iter()
        .any(|magic| opening.starts_with(magic.as_bytes()))
}
