//! How a rule names a program: by name or by path, either of which may be a glob.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use globset::{Glob, GlobBuilder, GlobMatcher};

use super::decide::{Matching, Program};
use crate::parse::{Invalid, resolve};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

#[derive(Clone, Debug, schemars::JsonSchema)]
#[schemars(with = "String")]
pub(super) struct Name {
    pub(super) written: String,
    /// For a path: the folders before its first wildcard, once they are anchored.
    folder: Option<PathBuf>,
    /// Where in `written` the part after those folders begins.
    rest: usize,
    /// Compiled when a name first has the same plain start.
    matcher: OnceLock<GlobMatcher>,
}

/// Whether `text` can stand for a program in a rule.
pub fn is_command_name(text: &str) -> bool {
    text == text.trim() && Name::parse(text).is_ok()
}

impl Name {
    fn new(written: &str) -> Self {
        Self {
            written: written.to_owned(),
            folder: None,
            rest: plain_start(written).rfind('/').map_or(0, |slash| slash + 1),
            matcher: OnceLock::new(),
        }
    }

    pub(super) fn parse(text: &str) -> Result<Self, Invalid> {
        let name = Self::new(text);
        name.validate().map(|()| name)
    }

    /// Refuses a name that could never match, since its rule would look like protection.
    fn validate(&self) -> Result<(), Invalid> {
        let invalid = |message: &str, fix: &str| Err(Invalid::new(message, fix));
        let (text, rest) = (&self.written, &self.written[self.rest..]);
        let has_arguments = |(first, others): &(&str, &str)| {
            !first.contains('/') || others.starts_with('-') || !others.contains('/')
        };
        if text.is_empty() || text.contains(char::is_control) {
            return invalid(
                "this is not a program",
                "write a name, such as curl, or a path",
            );
        }
        if text.contains(", ") {
            return invalid(
                "this looks like several programs",
                "put them in brackets: [one, two]",
            );
        }
        if let Some((program, arguments)) = text.split_once(' ').filter(has_arguments) {
            let pattern = regex_syntax::escape(arguments.trim()).replace(r"\-", "-");
            let fix = format!(
                "write {{name: {program}, args: '^{pattern}'}}, or `?` for a space in a file's name"
            );
            return invalid("this is a program with arguments", &fix);
        }
        if text.starts_with(['\u{201C}', '\u{201D}', '\u{2018}', '\u{2019}']) {
            return invalid(
                "these quotes would be part of the name",
                "use straight quotes",
            );
        }
        if text.contains('\\') {
            return invalid("a backslash does not separate folders here", "use `/`");
        }
        if text.contains('$') {
            return invalid(
                "variables are not expanded here",
                "write ~/ or ./, or the whole path",
            );
        }
        if text.starts_with('!') {
            return invalid(
                "`!` does not make an exception",
                "list it under the rule's `except`",
            );
        }
        if text.starts_with('~') && !text.starts_with("~/") {
            return invalid(
                "`~` must be followed by `/`",
                "write ~/folder, or the whole path",
            );
        }
        if rest.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return invalid(
                "this does not lead to a program",
                "for all in a folder, write folder/*",
            );
        }
        if self.is_glob() {
            self.glob()?;
        }
        Ok(())
    }

    fn is_glob(&self) -> bool {
        plain_start(&self.written).len() < self.written.len()
    }

    fn glob(&self) -> Result<Glob, globset::Error> {
        GlobBuilder::new(&self.written[self.rest..])
            .literal_separator(true)
            .build()
    }

    /// The name, if it is neither a path nor a glob.
    pub(super) fn as_plain(&self) -> Option<&str> {
        (!self.written.contains('/') && !self.is_glob()).then_some(&self.written)
    }

    /// The anchored path, if it is no glob.
    pub(super) fn as_path(&self) -> Option<PathBuf> {
        let folder = self.folder.as_ref().filter(|_| !self.is_glob())?;
        Some(folder.join(&self.written[self.rest..]))
    }

    /// Makes a path absolute, and follows the links among its folders as far as they exist.
    pub(super) fn anchor(&mut self, workspace: &Path) {
        if !self.written.contains('/') {
            return;
        }
        let written = &self.written[..self.rest];
        let folder = match self.written.starts_with("**/") {
            true => "/".into(),
            false => resolve(workspace, written),
        };
        let real = folder.ancestors().find_map(|above| {
            Some(
                above
                    .canonicalize()
                    .ok()?
                    .join(folder.strip_prefix(above).ok()?),
            )
        });
        self.folder = Some(real.unwrap_or(folder));
    }

    pub(super) fn fits(&self, program: &Program, matching: Matching) -> bool {
        let matches = |text: &str| {
            self.matches(text)
                || matching == Matching::Possible
                    && text.eq_ignore_ascii_case(&self.written[self.rest..])
        };
        match &self.folder {
            Some(folder) => {
                let mut below =
                    (program.paths.iter()).filter_map(|path| path.strip_prefix(folder).ok());
                below.any(|rest| matches(&rest.to_string_lossy()))
            }
            None => self.written == "*" || program.names(matching).any(matches),
        }
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        let pattern = &self.written[self.rest..];
        if !self.is_glob() {
            return text == pattern;
        }
        let compile = || {
            self.glob()
                .expect("checked when it was read")
                .compile_matcher()
        };
        text.starts_with(plain_start(pattern)) && self.matcher.get_or_init(compile).is_match(text)
    }
}

/// What comes before the first wildcard. `[` by itself is a program.
fn plain_start(pattern: &str) -> &str {
    let body = pattern.strip_suffix('[').unwrap_or(pattern);
    &pattern[..body.find(WILDCARDS).unwrap_or(pattern.len())]
}
