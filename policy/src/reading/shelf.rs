//! All the text that one policy is made from, and the reading of files that it names.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Asked, Node, Objection, Place, Reader, decode, parse};
use crate::presets::Registries;

/// The largest policy file. A million hosts take less than half of it.
pub const MAX_POLICY_BYTES: usize = 64 << 20;
/// The most that a policy and the files that it names may hold together.
const MAX_TOTAL_BYTES: usize = 256 << 20;
const MAX_NAMED_FILES: usize = 256;

/// A file, preset or flag that a policy is made from.
#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) kind: SourceKind,
    pub(crate) text: Arc<String>,
    /// Why the text ends early, if it does.
    pub(crate) fault: Option<String>,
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
    pub(crate) fn blank(&mut self, span: std::ops::Range<usize>) {
        if let Some(length) = self.text.get(span.clone()).map(str::len) {
            Arc::make_mut(&mut self.text).replace_range(span, &"*".repeat(length));
        }
    }

    pub(crate) fn new(name: String, kind: SourceKind, text: impl Into<String>) -> Self {
        Self {
            name,
            kind,
            text: Arc::new(text.into()),
            fault: None,
        }
    }

    pub(crate) fn file(path: &Path, content: Vec<u8>) -> Self {
        let (text, fault) = if content.len() > MAX_POLICY_BYTES {
            let why = format!("a policy file has at most {} MiB", MAX_POLICY_BYTES >> 20);
            (String::new(), Some(why))
        } else {
            match decode(content) {
                Ok(text) => (super::json::blank_comments(text), None),
                Err(text) => {
                    let why = "from here on this is not UTF-8 or UTF-16; save it as UTF-8";
                    (text, Some(why.to_owned()))
                }
            }
        };
        Self {
            fault,
            ..Self::new(path.display().to_string(), SourceKind::File, text)
        }
    }
}

type FindRegistries = Box<dyn Fn(&str) -> Registries>;

/// What the readers of one policy share.
#[derive(Default)]
pub(crate) struct Shelf {
    /// Values that may hold a secret, which no message quotes.
    pub(crate) secret_places: Vec<Place>,
    pub(crate) sources: Vec<Source>,
    /// The files that the policy names and is made from, as absolute paths.
    pub(crate) named_files: Vec<PathBuf>,
    /// What `policy check` points out.
    pub(crate) warnings: Vec<Objection>,
    /// What every user of the policy is told.
    pub(crate) notices: Vec<String>,
    /// What the parser looked for in a probe, for the schema.
    pub(crate) asked: RefCell<Vec<Asked>>,
    pub(crate) is_gateway: bool,
    pub(crate) find_registries: Option<FindRegistries>,
    pub(crate) convert: Option<crate::conversion::Convert>,
}

impl Reader<'_> {
    /// Hands `read` the text of `source`, and a reader whose mistakes point into it.
    pub(crate) fn read_source(
        &mut self,
        source: Source,
        folder: &Path,
        read: impl FnOnce(&str, &mut Reader),
    ) {
        let (text, fault) = (source.text.clone(), source.fault.clone());
        self.shelf.sources.push(source);
        let mut reader = Reader {
            source: self.shelf.sources.len() - 1,
            folder,
            objections: self.objections,
            shelf: self.shelf,
        };
        match fault {
            Some(why) => reader.mistake(&Node::part_of(&text, &text[text.len()..]), why, ""),
            None => read(&text, &mut reader),
        }
    }

    pub(crate) fn read_yaml(
        &mut self,
        source: Source,
        folder: &Path,
        read: impl FnOnce(&Node, &mut Reader),
    ) {
        self.read_source(source, folder, |text, reader| reader.parse_yaml(text, read));
    }

    /// `text` is that of the reader's own source.
    pub(crate) fn parse_yaml(&mut self, text: &str, read: impl FnOnce(&Node, &mut Reader)) {
        match parse(text) {
            Ok(document) => read(&document, self),
            Err(error) => self.objections.push(Objection {
                place: Place {
                    source: self.source,
                    span: error.span,
                },
                message: error.message,
                fix: error.fix.map(str::to_owned),
            }),
        }
    }

    /// Reads the file that `node` names.
    pub(crate) fn open(&mut self, node: &Node) -> Option<(PathBuf, Source)> {
        let path = self.file_path(node)?;
        let source = self.open_path(node, &path)?;
        Some((path, source))
    }

    pub(crate) fn open_path(&mut self, named_at: &Node, path: &Path) -> Option<Source> {
        let total: usize = self
            .shelf
            .sources
            .iter()
            .map(|source| source.text.len())
            .sum();
        if self.shelf.named_files.len() >= MAX_NAMED_FILES || total > MAX_TOTAL_BYTES {
            let mebibytes = MAX_TOTAL_BYTES >> 20;
            let why = format!(
                "a policy names at most {MAX_NAMED_FILES} files, of {mebibytes} MiB in all"
            );
            self.mistake(named_at, why, "");
            return None;
        }
        match read_regular_file(path).and_then(|content| Ok((content, std::path::absolute(path)?)))
        {
            Ok((content, absolute)) => {
                self.shelf.named_files.push(absolute);
                Some(Source::file(path, content))
            }
            Err(error) => {
                let fix = match named_at.as_text() {
                    Some(text) if text.contains("://") => {
                        "egressd fetches nothing: save the file, and name the copy"
                    }
                    Some(text) if text.contains('\\') => "separate folders with /",
                    _ => "a relative path starts at the folder of the file that names it",
                };
                self.mistake(
                    named_at,
                    format!("cannot read {}: {error}", path.display()),
                    fix,
                );
                None
            }
        }
    }
}

/// Reads one byte past the limit, so that a file that is too large can be told.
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
