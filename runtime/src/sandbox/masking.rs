//! Masks the secrets in a workspace's files, so that a diff of them can be shown.
//!
//! Whole files are masked before they are compared. In a patch, a hunk may hold only the middle of a key.

use std::cell::RefCell;
use std::path::Path;

use anyhow::Result;
use egressd_dlp::Engine;
use egressd_sandbox_launch::Variables;
use egressd_workspace::FileChange;

use super::dotenv;
use super::dotenv_search::Search;
use super::secrets::secrets_of;

/// Enough of a fingerprint to see that a secret was changed, and to find its events.
const FINGERPRINT_SHOWN: usize = 8;

pub(crate) struct FileMask(Engine);

impl FileMask {
    /// It knows the secrets in `environment` and in the workspace's env files, and those that `changes` took
    /// out of an env file.
    pub(crate) fn new(
        rules: &Engine,
        environment: &Variables,
        workspace: &Path,
        changes: &[FileChange<'_>],
    ) -> Result<Self> {
        let text = |it: &std::ffi::OsString| it.to_string_lossy().into_owned();
        let own = environment
            .iter()
            .map(|(name, value)| (text(name), text(value)));
        let variables = RefCell::new(Vec::from_iter(own.chain(dotenv::variables_in(workspace))));
        for change in changes {
            if change.path.file_name().is_some_and(dotenv::is_env_file) {
                change.masked_patch(change.path, &|content| {
                    variables
                        .borrow_mut()
                        .extend(dotenv::variables_from(&content));
                    Vec::new()
                })?;
            }
        }
        let mut builder = rules.to_builder();
        builder.pending_values(Search::start(workspace, usize::MAX, rules)?);
        for (name, value) in variables.take() {
            for secret in secrets_of(rules, &name, value.as_bytes()) {
                // A value that is refused is too short or too plain to be told from ordinary text.
                let _ = builder.known_value(&name, secret);
            }
        }
        Ok(Self(builder.build()))
    }

    pub(crate) fn text(&self, text: &str) -> String {
        self.0.redact(text).into_owned()
    }

    /// The lines keep their numbers.
    pub(crate) fn apply(&self, content: Vec<u8>) -> Vec<u8> {
        let mut findings = self.0.scan(&content);
        findings.sort_by_key(|finding| finding.range().start);
        let (mut masked, mut done) = (Vec::with_capacity(content.len()), 0);
        for finding in findings {
            let range = finding.range();
            let [start, end] =
                [range.start, range.end].map(|at| (at as usize).clamp(done, content.len()));
            masked.extend(&content[done..start]);
            if end > start {
                let (rule, fingerprint) = (finding.rule().id(), finding.fingerprint().to_string());
                masked
                    .extend(format!("[REDACTED:{rule}:{fingerprint:.FINGERPRINT_SHOWN$}]").bytes());
            }
            masked.extend(content[start..end].iter().filter(|byte| **byte == b'\n'));
            done = end;
        }
        masked.extend(&content[done..]);
        masked
    }
}
