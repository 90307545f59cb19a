//! Converts the policies of srt, GritGuard, agentsh, AgentVault and Smokescreen into egressd's.
//!
//! Each format is read into ordered rules with its own meaning (`formats`), which are then worked
//! out into egressd's unordered lists (`network`, `files`, `commands`). Where that cannot be exact,
//! the result allows less. Every difference is listed with its line.

mod commands;
mod condition;
mod draft;
mod files;
mod formats;
mod network;
mod notes;
mod tools;

use std::path::PathBuf;

use egressd_policy::Action;
use egressd_policy::{Conversion, syntax};
use serde::Serialize;

pub use formats::Format;
pub use notes::{Difference, Kind};

/// The largest file that is converted.
pub const MAX_IMPORT_BYTES: usize = 1 << 20;

/// The folders that decide which of two path rules lies inside the other.
#[derive(Clone, Debug)]
pub struct Places {
    home: PathBuf,
    workspace: PathBuf,
}

impl Places {
    /// Both are absolute.
    pub fn new(home: impl Into<PathBuf>, workspace: impl Into<PathBuf>) -> Self {
        Self {
            home: home.into(),
            workspace: workspace.into(),
        }
    }
}

/// A converted file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Import {
    pub format: &'static str,
    /// The egressd policy, with the differences as comments. Empty if one of them is a mistake.
    pub policy: String,
    pub differences: Vec<Difference>,
    /// A choice that was made so that the original's users keep working.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<&'static str>,
}

/// Whether a rule covers all of something, perhaps some of it, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    Maybe,
    Yes,
}

impl From<bool> for Fit {
    fn from(fits: bool) -> Self {
        if fits { Self::Yes } else { Self::No }
    }
}

/// Converts `text`, unless it is in no format of another tool.
pub fn import(text: &str, format: Option<Format>, places: &Places) -> Option<Import> {
    // Every policy comes through here, so egressd's own are let go without being parsed.
    if text.len() > MAX_IMPORT_BYTES || format.is_none() && !formats::may_be_foreign(text) {
        return None;
    }
    let document = syntax::parse(text).ok()?;
    let format = format.or_else(|| Format::of(&document))?;
    let mut notes = notes::Notes::new(text);
    let draft = format.convert(&document, places, &mut notes);
    let differences = notes.finish();
    let is_sound = differences
        .iter()
        .all(|difference| difference.kind != Kind::Mistake);
    let policy = if is_sound {
        draft.render(format.title(), format.notice(), &differences)
    } else {
        String::new()
    };
    Some(Import {
        format: format.title(),
        policy,
        differences,
        notice: format.notice(),
    })
}

impl From<Import> for Conversion {
    fn from(import: Import) -> Self {
        let mut conversion = Self::default();
        (conversion.format, conversion.yaml) = (import.format, import.policy);
        conversion.notice = import.notice;
        for Difference {
            kind,
            span,
            message,
            ..
        } in import.differences
        {
            conversion.lost_restrictions += usize::from(kind == Kind::NotEnforced);
            match kind {
                Kind::Mistake => conversion.errors.push((span, message)),
                _ => conversion
                    .differences
                    .push((span, format!("{kind}: {message}"))),
            }
        }
        conversion
    }
}
