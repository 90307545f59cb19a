//! The tokens that are known by their prefix or shape, one entry each: the rule with its hosts, where the
//! facts come from, and its [patterns](crate::pattern). Where two patterns fit, the earlier one wins.
//!
//! A token's first 20 bytes must all be letters, digits or `+/-_.~`, or the prefilter passes over it.
//! Runs are open unless the prefix is too weak to stand alone, since vendors lengthen their tokens.

use super::{Rule, Source};

pub(crate) struct Format {
    pub(crate) rule: Rule,
    /// Separated by spaces.
    patterns: &'static str,
}

impl Format {
    pub(crate) fn patterns(&self) -> impl Iterator<Item = crate::pattern::Pattern> + use<> {
        (self.patterns.split_ascii_whitespace()).flat_map(crate::pattern::Pattern::all_in)
    }
}

macro_rules! formats {
    ($($id:literal $hosts:tt $(.$flag:ident)*, $source:ident: $patterns:literal;)*) => {
        pub(super) static FORMATS: &[super::Format] = &[$(super::Format {
            rule: super::Rule::at($id, &$hosts)$(.$flag())*.according_to(super::Source::$source),
            patterns: $patterns,
        }),*];
    };
}

mod cloud;
mod development;
mod models;
mod services;
mod shared;

pub(crate) fn all() -> impl DoubleEndedIterator<Item = &'static Format> {
    [
        models::FORMATS,
        cloud::FORMATS,
        development::FORMATS,
        services::FORMATS,
        shared::FORMATS,
    ]
    .into_iter()
    .flatten()
}
