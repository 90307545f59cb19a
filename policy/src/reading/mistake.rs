//! Mistakes in a policy, and how they are shown: file, line, the text and the likely fix.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::Serialize;

use super::{Source, SourceKind};

/// Past this many, mistakes are only counted.
const MAX_SHOWN: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) source: usize,
    pub(crate) span: Range<usize>,
}

/// Why a value is refused, before its place is known.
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

/// Text from a policy that another crate has to judge, with the place it came from.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Located {
    pub(crate) text: String,
    #[serde(skip)]
    pub(crate) place: Place,
}

impl Located {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Says what is wrong with this text and, if known, how to mend it.
    pub fn object(&self, message: impl Into<String>, fix: Option<String>) -> Objection {
        Objection {
            place: self.place.clone(),
            message: message.into(),
            fix,
        }
    }

    /// Objects that this is no known `kind`, suggesting the nearest of the `known` ones.
    pub fn object_unknown(&self, kind: &str, known: &[&str]) -> Objection {
        self.object(
            format!("unknown {kind} {:?}", self.text),
            Some(suggest(&self.text, known)),
        )
    }
}

/// A mistake that has yet to be matched with its line.
#[derive(Clone, Debug)]
pub struct Objection {
    pub(crate) place: Place,
    pub(crate) message: String,
    pub(crate) fix: Option<String>,
}

/// One mistake in a policy, or a warning about it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Mistake {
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
pub struct Mistakes {
    shown: Vec<Mistake>,
    total: usize,
}

impl Mistakes {
    pub(crate) fn new(mut objections: Vec<Objection>, sources: &[Source]) -> Self {
        objections.sort_by_key(|objection| (objection.place.source, objection.place.span.start));
        // Each client repeats the mistakes of the global sections that it builds on.
        objections.dedup_by(|a, b| a.place == b.place && a.message == b.message);
        let total = objections.len();
        let shown = objections
            .into_iter()
            .take(MAX_SHOWN)
            .filter_map(|objection| {
                let source = sources.get(objection.place.source)?;
                Some(Mistake::new(objection, source))
            });
        Self {
            shown: shown.collect(),
            total,
        }
    }

    /// The first hundred of `objections`, of which the last tells how many more there are.
    pub(crate) fn as_warnings(objections: Vec<Objection>, sources: &[Source]) -> Vec<Mistake> {
        let Self { mut shown, total } = Self::new(objections, sources);
        shown
            .iter_mut()
            .for_each(|warning| warning.level = "warning");
        if let Some(last) = shown.last_mut().filter(|_| total > MAX_SHOWN) {
            last.message += &format!(" (and {} more warnings, not shown)", total - MAX_SHOWN);
        }
        shown
    }

    /// The first hundred mistakes, in the order of their lines.
    pub fn iter(&self) -> impl Iterator<Item = &Mistake> {
        self.shown.iter()
    }
}

impl Mistake {
    fn new(objection: Objection, source: &Source) -> Self {
        let text = source.text.as_str();
        let start = text.floor_char_boundary(objection.place.span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = text[start..]
            .find('\n')
            .map_or(text.len(), |newline| start + newline);
        let end = text
            .floor_char_boundary(objection.place.span.end)
            .clamp(start, line_end);
        let lines_before = text[..start].bytes().filter(|&byte| byte == b'\n').count();
        Self {
            level: "error",
            file: source.name.clone(),
            line: (source.kind != SourceKind::Flag).then_some(lines_before + 1),
            text: text[start..end].to_owned(),
            message: objection.message,
            fix: objection.fix,
            whole_line: text[line_start..line_end].to_owned(),
            span_in_line: start - line_start..end - line_start,
        }
    }
}

impl fmt::Display for Mistake {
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

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for mistake in &self.shown {
            writeln!(f, "{mistake}\n")?;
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

impl std::error::Error for Mistakes {}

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
