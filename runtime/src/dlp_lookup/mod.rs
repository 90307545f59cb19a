//! Answers what the proxy asks about a finding before it refuses a request.

mod commits;

use std::path::PathBuf;

use egressd_dlp::Fingerprint;
use egressd_policy::Exemption;
use egressd_proxy::DlpLookup;

use crate::exempt;
use crate::locations::Locations;

pub(crate) struct Lookup {
    pub(crate) locations: Locations,
    /// None for a gateway.
    pub(crate) workspace: Option<PathBuf>,
}

impl DlpLookup for Lookup {
    fn exempt_command(&self) -> Option<String> {
        // A gateway's clients have no use for the paths on its machine.
        (self.workspace.is_some()).then(|| exempt::command(&self.locations))
    }

    fn commits_hold(&self, tips: &[String], text: &[u8]) -> bool {
        (self.workspace.as_ref()).is_some_and(|top| commits::hold(top, tips, text) == Some(true))
    }

    fn new_exemptions(&self, fingerprint: Fingerprint) -> Vec<Exemption> {
        // A gateway reloads its policy by itself.
        (self.workspace.as_ref())
            .and_then(|_| exempt::recent(&self.locations, fingerprint))
            .unwrap_or_default()
    }
}
