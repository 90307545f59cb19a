//! Errors and warnings about a policy, and how they are shown: file, line, text and likely fix.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use schemars::JsonSchema;
use serde::Serialize;

use super::{SourceKind, SourceMap};

/// Past this many, diagnostics are only counted.
const MAX_SHOWN: usize = 100;

/// A range of bytes in one source of the [`SourceMap`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub(super) source: usize,
    pub(super) range: Range<usize>,
}

impl Span {
    /// An empty `fix` means that none is known.
    pub(crate) fn diagnostic(
        &self,
        message: impl fmt::Display,
        fix: impl fmt::Display,
    ) -> RawDiagnostic {
        RawDiagnostic {
            span: self.clone(),
            message: message.to_string(),
            fix: Some(fix.to_string()).filter(|fix| !fix.is_empty()),
        }
    }
}

/// Why a value is refused, before its span is known.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}; {fix}")]
pub struct Invalid {
    pub message: String,
    /// Empty if none is known.
    pub fix: String,
}

impl Invalid {
    pub(crate) fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            fix: fix.into(),
        }
    }

    /// `text` is not a value of this `kind`, as `example` is.
    pub(crate) fn not(text: &str, kind: &str, example: &str) -> Self {
        Self::new(
            format!("{text:?} is not {kind}"),
            format!("write it like {example}"),
        )
    }
}

impl From<globset::Error> for Invalid {
    fn from(error: globset::Error) -> Self {
        let message = format!("this is not a valid glob: {}", error.kind());
        Self::new(message, "write `[[]` for a plain `[`")
    }
}

/// Text from a policy that is checked later, perhaps by another crate, and where it stands.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[schemars(with = "String")]
#[serde(transparent)]
pub struct SpannedText {
    pub(crate) text: String,
    #[serde(skip)]
    pub(crate) span: Span,
}

impl SpannedText {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// An error about this text, with its fix if one is known.
    pub fn error(&self, message: impl Into<String>, fix: Option<String>) -> RawDiagnostic {
        self.span
            .diagnostic(message.into(), fix.unwrap_or_default())
    }

    /// An error that this is no known `kind`, which suggests the nearest of the `known` ones.
    pub fn error_unknown(&self, kind: &str, known: &[&str]) -> RawDiagnostic {
        let message = format!("unknown {kind} {:?}", self.text);
        self.span.diagnostic(message, suggest(&self.text, known))
    }
}

/// An error or warning whose span has yet to be resolved to a file and line.
#[derive(Clone, Debug)]
pub struct RawDiagnostic {
    pub(crate) span: Span,
    pub(crate) message: String,
    pub(crate) fix: Option<String>,
}

/// One error in a policy, or a warning about it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// `error` or `warning`.
    pub level: &'static str,
    /// The file, or the flag.
    pub file: String,
    /// Counted from 1; none for a flag.
    pub line: Option<usize>,
    /// The offending text.
    pub text: String,
    pub message: String,
    pub fix: Option<String>,
    #[serde(skip)]
    whole_line: String,
    #[serde(skip)]
    span_in_line: Range<usize>,
}

/// Everything that is wrong with a policy.
#[derive(Debug)]
pub struct Diagnostics {
    shown: Vec<Diagnostic>,
    total: usize,
}

impl Diagnostics {
    pub(crate) fn new(mut raw: Vec<RawDiagnostic>, sources: &SourceMap) -> Self {
        raw.sort_by_key(|raw| (raw.span.source, raw.span.range.start));
        // Each client repeats the errors of the global sections that it builds on.
        raw.dedup_by(|a, b| a.span == b.span && a.message == b.message);
        let total = raw.len();
        let shown = raw.into_iter().take(MAX_SHOWN);
        let shown = shown.map(|raw| Diagnostic::new(raw, sources)).collect();
        Self { shown, total }
    }

    /// The first hundred of `warnings`, of which the last tells how many more there are.
    pub(crate) fn as_warnings(
        warnings: Vec<RawDiagnostic>,
        sources: &SourceMap,
    ) -> Vec<Diagnostic> {
        let Self { mut shown, total } = Self::new(warnings, sources);
        shown
            .iter_mut()
            .for_each(|warning| warning.level = "warning");
        if let Some(last) = shown.last_mut().filter(|_| total > MAX_SHOWN) {
            last.message += &format!(" (and {} more warnings, not shown)", total - MAX_SHOWN);
        }
        shown
    }

    /// The first hundred errors, in the order of their lines.
    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.shown.iter()
    }
}

impl Diagnostic {
    fn new(raw: RawDiagnostic, sources: &SourceMap) -> Self {
        let source = &sources[&raw.span];
        let text = source.text.as_str();
        let start = text.floor_char_boundary(raw.span.range.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = text[start..]
            .find('\n')
            .map_or(text.len(), |newline| start + newline);
        let end = text
            .floor_char_boundary(raw.span.range.end)
            .clamp(start, line_end);
        Self {
            level: "error",
            file: source.name.clone(),
            line: (source.kind != SourceKind::Flag).then(|| sources.line(&raw.span)),
            text: text[start..end].to_owned(),
            message: raw.message,
            fix: raw.fix,
            whole_line: text[line_start..line_end].to_owned(),
            span_in_line: start - line_start..end - line_start,
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(line) = self.line else {
            write!(
                f,
                "{}: {} {:?}: {}",
                self.level, self.file, self.whole_line, self.message
            )?;
            return self
                .fix
                .iter()
                .try_for_each(|fix| write!(f, "\n  = help: {fix}"));
        };
        let snippet = Snippet::source(&self.whole_line)
            .line_start(line)
            .path(&self.file)
            .annotation(AnnotationKind::Primary.span(self.span_in_line.clone()));
        let level = if self.level == "error" {
            Level::ERROR
        } else {
            Level::WARNING
        };
        let report = level
            .primary_title(&self.message)
            .element(snippet)
            .elements(self.fix.iter().map(|fix| Level::HELP.message(fix)));
        f.write_str(&Renderer::plain().render(&[report]))
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for diagnostic in &self.shown {
            writeln!(f, "{diagnostic}\n")?;
        }
        match self.total {
            1 => write!(f, "the policy has 1 mistake"),
            total @ ..=MAX_SHOWN => write!(f, "the policy has {total} mistakes"),
            total => write!(
                f,
                "the policy has {total} mistakes; these are the first {MAX_SHOWN}"
            ),
        }
    }
}

impl std::error::Error for Diagnostics {}

/// Names the word of `known` that `typed` most likely stands for, or else lists them.
pub(crate) fn suggest(typed: &str, known: &[&str]) -> String {
    const MAX_LISTED: usize = 24;
    match nearest(typed, known) {
        Some(word) => format!("did you mean `{word}`?"),
        None if known.len() > MAX_LISTED => "check the spelling".to_owned(),
        None => format!("use one of: {}", known.join(", ")),
    }
}

pub(crate) fn nearest<'k>(typed: &str, known: &[&'k str]) -> Option<&'k str> {
    const MAX_COMPARED_CHARS: usize = 64;
    let typed: String = typed
        .to_lowercase()
        .chars()
        .take(MAX_COMPARED_CHARS)
        .collect();
    known
        .iter()
        .map(|&word| (strsim::damerau_levenshtein(&typed, word), word))
        .filter(|&(distance, word)| distance <= word.len().div_ceil(3) || typed.starts_with(word))
        .min()
        .map(|(_, word)| word)
}
