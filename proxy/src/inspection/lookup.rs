//! What the proxy asks its host about a finding before it refuses a request.

use egressd_dlp::Fingerprint;
use egressd_policy::Exemption;

/// Knows what the policy in memory does not. Its methods may read files, since they are called only for
/// a finding that would be blocked.
pub trait DlpLookup: Send + Sync {
    /// The command that exempts the fingerprints written after it, if it is not just `egressd exempt`.
    fn exempt_command(&self) -> Option<String>;

    /// Whether a file in one of the git commits with the ids `tips` is known to hold `text`. This may
    /// take seconds, and is only asked while a pack is read.
    fn commits_hold(&self, tips: &[String], text: &[u8]) -> bool;

    /// The entries for `fingerprint` that the user has added since the policy was read.
    fn new_exemptions(&self, fingerprint: Fingerprint) -> Vec<Exemption>;
}
