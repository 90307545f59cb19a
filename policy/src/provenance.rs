//! What a policy was made from, and the notices and warnings from loading it.

use std::path::PathBuf;

use crate::parse::Diagnostic;
use crate::policy::Policy;

#[derive(Clone, Debug, Default)]
pub(crate) struct Provenance {
    pub(crate) hash: String,
    pub(crate) files_hash: String,
    pub(crate) included_files: Vec<PathBuf>,
    pub(crate) notices: Vec<String>,
    pub(crate) warnings: Vec<Diagnostic>,
}

impl Policy {
    /// SHA-256, in hex, over all the text that the policy was made from.
    pub fn hash(&self) -> &str {
        &self.provenance.hash
    }

    /// The same over files alone, without presets and flags.
    pub fn files_hash(&self) -> &str {
        &self.provenance.files_hash
    }

    /// The extended policies, host lists and gitleaks files that are part of this policy.
    pub fn included_files(&self) -> &[PathBuf] {
        &self.provenance.included_files
    }

    /// What to tell whoever uses the policy, such as a registry that could not be found.
    pub fn notices(&self) -> &[String] {
        &self.provenance.notices
    }

    /// Empty unless [`Loader::with_warnings`](crate::Loader::with_warnings) asked for them.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.provenance.warnings
    }
}
