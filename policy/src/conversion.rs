//! The result of converting another tool's file into a policy.

use std::ops::Range;

/// Converts the text of a file, or gives none if it is not another tool's.
pub(crate) type Convert = Box<dyn Fn(&str) -> Option<Conversion>>;

/// A policy made from another tool's file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Conversion {
    /// What the file is, such as "srt settings".
    pub format: &'static str,
    pub yaml: String,
    /// What was narrowed, could never apply, or has no equivalent: where, and why.
    pub differences: Vec<(Range<usize>, String)>,
    /// How many of those are restrictions of the original that do not hold here.
    pub lost_restrictions: usize,
    /// What every user of the result is told.
    pub notice: Option<&'static str>,
    /// With any of these, there is no policy.
    pub errors: Vec<(Range<usize>, String)>,
}
