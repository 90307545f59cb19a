//! The texts that one policy is made from: reading, decoding and hashing them.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Index;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use sha2::{Digest, Sha256};

use super::{Invalid, Span};

/// The largest policy file. A million hosts take less than half of it.
pub const MAX_POLICY_BYTES: usize = 64 << 20;
/// The most that a policy and the files that it names may hold together.
const MAX_TOTAL_BYTES: usize = 256 << 20;
const MAX_INCLUDED_FILES: usize = 256;

/// A file, preset or flag that a policy is made from.
#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) kind: SourceKind,
    pub(crate) text: Arc<String>,
    /// Where relative paths in it start.
    pub(crate) folder: PathBuf,
    /// Why the text ends early, if it does.
    pub(crate) decode_error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SourceKind {
    File,
    Preset,
    Flag,
    /// Made from a file of another tool.
    Converted,
}

impl Source {
    pub(crate) fn new(name: String, kind: SourceKind, text: impl Into<String>) -> Self {
        Self {
            name,
            kind,
            text: Arc::new(text.into()),
            folder: PathBuf::new(),
            decode_error: None,
        }
    }

    pub(crate) fn file(path: &Path, content: &[u8]) -> Self {
        let (text, decode_error) = decode(content);
        Self {
            folder: path.with_file_name(""),
            decode_error,
            ..Self::new(path.display().to_string(), SourceKind::File, text)
        }
    }
}

/// The text with `\n` for its line endings; or the text before the first bad byte, and an error.
fn decode(content: &[u8]) -> (String, Option<String>) {
    if content.len() > MAX_POLICY_BYTES {
        let why = format!("a policy file has at most {} MiB", MAX_POLICY_BYTES >> 20);
        return (String::new(), Some(why));
    }
    // YAML's own rule for a file without a byte order mark. A mark overrides it.
    let encoding = match content {
        [1..=0x7F, 0, ..] => UTF_16LE,
        [0, 1..=0x7F, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, _, is_malformed) = encoding.decode(content);
    if is_malformed {
        let valid = text.split('\u{FFFD}').next().unwrap_or_default();
        let why = "from here on this is not UTF-8 or UTF-16; save it as UTF-8";
        return (valid.into(), Some(why.into()));
    }
    let text = text.trim_start_matches('\u{FEFF}');
    let text = match text.contains('\r') {
        true => text.replace("\r\n", "\n").replace('\r', "\n"),
        false => text.into(),
    };
    (super::json::blank_comments(text), None)
}

/// The sources in the order in which they were read, which the policy's hash depends on.
#[derive(Default)]
pub(crate) struct SourceMap {
    sources: Vec<Source>,
    /// Values that may hold a secret, which no message quotes.
    pub(super) secrets: Vec<Span>,
    /// The files that the policy names and is made from, as absolute paths.
    pub(crate) included_files: Vec<PathBuf>,
}

impl Index<&Span> for SourceMap {
    type Output = Source;

    fn index(&self, span: &Span) -> &Source {
        &self.sources[span.source]
    }
}

impl SourceMap {
    pub(super) fn add(&mut self, source: Source) -> usize {
        self.sources.push(source);
        self.sources.len() - 1
    }

    /// The line on which `span` starts, counted from 1.
    pub(crate) fn line(&self, span: &Span) -> usize {
        let before = self[span].text.bytes().take(span.range.start);
        before.filter(|&byte| byte == b'\n').count() + 1
    }

    /// SHA-256, in hex, of the sources of some kinds. Trust records store it, so it cannot change.
    pub(crate) fn hash(&self, includes: impl Fn(SourceKind) -> bool) -> String {
        let mut hash = Sha256::new();
        for source in self.sources.iter().filter(|source| includes(source.kind)) {
            let kind = match source.kind {
                SourceKind::Flag => &source.name,
                _ => "file",
            };
            hash.update(format!("{kind} {}\n", source.text.len()));
            hash.update(source.text.as_bytes());
        }
        hex::encode(hash.finalize())
    }

    pub(crate) fn blank_secrets(&mut self) {
        for Span { source, range } in self.secrets.drain(..) {
            let text = Arc::make_mut(&mut self.sources[source].text);
            if let Some(length) = text.get(range.clone()).map(str::len) {
                text.replace_range(range, &"*".repeat(length));
            }
        }
    }

    /// Reads an included file. `typed` is its path as the policy has it.
    pub(super) fn open(&mut self, path: &Path, typed: &str) -> Result<Source, Invalid> {
        let total: usize = self.sources.iter().map(|source| source.text.len()).sum();
        if self.included_files.len() >= MAX_INCLUDED_FILES || total > MAX_TOTAL_BYTES {
            let mebibytes = MAX_TOTAL_BYTES >> 20;
            let why = format!(
                "a policy names at most {MAX_INCLUDED_FILES} files, of {mebibytes} MiB in all"
            );
            return Err(Invalid::new(why, ""));
        }
        let invalid = |error: io::Error| {
            let fix = if typed.contains("://") {
                "egressd fetches nothing: save the file, and name the copy"
            } else if typed.contains('\\') {
                "separate folders with /"
            } else {
                "a relative path starts at the folder of the file that names it"
            };
            Invalid::new(format!("cannot read {}: {error}", path.display()), fix)
        };
        let content = read_regular_file(path).map_err(invalid)?;
        let absolute = std::path::absolute(path).map_err(invalid)?;
        self.included_files.push(absolute);
        Ok(Source::file(path, &content))
    }
}

/// Reads one byte past the limit, to tell whether the file is too large.
fn read_regular_file(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut content = Vec::new();
    File::open(path)?
        .take(MAX_POLICY_BYTES as u64 + 1)
        .read_to_end(&mut content)?;
    Ok(content)
}
