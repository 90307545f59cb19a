//! A compiled policy, and the sections that it is read from.

use serde::Serialize;

use crate::audit::AuditSettings;
use crate::dlp::DlpSettings;
use crate::env::EnvSettings;
use crate::expectations::Expectation;
use crate::filesystem::FilesystemSettings;
use crate::limits::LimitSettings;
use crate::network::Network;
use crate::presets::TakesPresets;
use crate::provenance::Provenance;
use crate::reading::{Keys, Node, Objection, Reader};

pub(crate) const SECTIONS: Keys = Keys {
    known: &[
        "version",
        "use",
        "extends",
        "tests",
        "network",
        "dlp",
        "audit",
        "filesystem",
        "env",
        "limits",
    ],
    unenforced: &["credentials", "commands", "mcp", "clients"],
};

/// A compiled policy. It serializes as a policy file with the same meaning.
#[derive(Debug, Default, Serialize)]
pub struct Policy {
    version: Version,
    network: Network,
    dlp: DlpSettings,
    filesystem: FilesystemSettings,
    env: EnvSettings,
    limits: LimitSettings,
    audit: AuditSettings,
    #[serde(skip)]
    tests: Vec<Expectation>,
    #[serde(skip)]
    pub(crate) provenance: Provenance,
}

#[derive(Debug, Serialize)]
struct Version(u8);

impl Default for Version {
    fn default() -> Self {
        Self(1)
    }
}

impl Policy {
    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn dlp(&self) -> &DlpSettings {
        &self.dlp
    }

    pub fn filesystem(&self) -> &FilesystemSettings {
        &self.filesystem
    }

    pub fn env(&self) -> &EnvSettings {
        &self.env
    }

    pub fn limits(&self) -> &LimitSettings {
        &self.limits
    }

    pub fn audit(&self) -> &AuditSettings {
        &self.audit
    }

    /// The same policy, but letting unlisted hosts pass as `mode: report` does.
    pub fn in_report_mode(mut self) -> Self {
        self.network.report_only();
        self
    }

    /// The verdicts that the policy's `tests` expect.
    pub fn tests(&self) -> &[Expectation] {
        &self.tests
    }

    /// The effective policy, as a policy file.
    pub fn to_yaml(&self) -> Result<String, impl std::error::Error + use<>> {
        serde_yaml::to_string(self)
    }

    /// The checks that need the whole policy.
    pub(crate) fn finish(&mut self, objections: &mut Vec<Objection>) {
        self.network.finish(objections);
    }
}

impl TakesPresets for Policy {
    fn read_section(&mut self, name: &str, value: &Node, reader: &mut Reader) {
        match name {
            "network" => self.network.read(value, reader),
            "dlp" => self.dlp.read(value, reader),
            "filesystem" => self.filesystem.read(value, reader),
            "env" => self.env.read(value, reader),
            "limits" => self.limits.read(value, reader),
            "audit" => self.audit.read(value, reader),
            "tests" => self.tests.extend(reader.each(value, Expectation::read)),
            _ => _ = reader.choice(value, &[("1", ()), ("1.0", ())]),
        }
    }

    fn presets_mut(&mut self) -> &mut Vec<&'static str> {
        &mut self.provenance.presets
    }

    fn network_mut(&mut self) -> &mut Network {
        &mut self.network
    }
}
