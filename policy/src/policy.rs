//! A compiled policy, and the sections that it is read from.

use std::sync::Arc;

use serde::Serialize;

use crate::approvals::ApprovalSettings;
use crate::audit::AuditSettings;
use crate::clients::Clients;
use crate::commands::Commands;
use crate::credentials::Credential;
use crate::dlp::DlpSettings;
use crate::env::EnvSettings;
use crate::expectations::Expectation;
use crate::filesystem::FilesystemSettings;
use crate::limits::LimitSettings;
use crate::mcp::McpSettings;
use crate::network::Network;
use crate::presets::TakesPresets;
use crate::provenance::Provenance;
use crate::reading::{Keys, Node, Objection, Reader};
use crate::sandbox::SandboxSettings;

pub(crate) const SECTIONS: Keys = Keys::of(&[
    "version",
    "use",
    "extends",
    "tests",
    "network",
    "dlp",
    "audit",
    "approvals",
    "filesystem",
    "commands",
    "env",
    "limits",
    "sandbox",
    "credentials",
    "clients",
    "mcp",
]);

/// A compiled policy. It serializes as a policy file with the same meaning.
#[derive(Debug, Default, Serialize)]
pub struct Policy {
    version: Version,
    network: Arc<Network>,
    dlp: Arc<DlpSettings>,
    credentials: Vec<Credential>,
    #[serde(skip_serializing_if = "McpSettings::is_absent")]
    mcp: McpSettings,
    #[serde(skip)]
    clients: Clients,
    filesystem: FilesystemSettings,
    commands: Commands,
    env: EnvSettings,
    limits: LimitSettings,
    #[serde(skip_serializing_if = "SandboxSettings::is_empty")]
    sandbox: SandboxSettings,
    approvals: ApprovalSettings,
    audit: AuditSettings,
    #[serde(skip)]
    sandbox_sections: std::collections::BTreeSet<String>,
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

    pub fn credentials(&self) -> &[Credential] {
        &self.credentials
    }

    pub fn mcp(&self) -> &McpSettings {
        &self.mcp
    }

    pub fn clients(&self) -> &Clients {
        &self.clients
    }

    pub fn filesystem(&self) -> &FilesystemSettings {
        &self.filesystem
    }

    pub fn commands(&self) -> &Commands {
        &self.commands
    }

    pub fn env(&self) -> &EnvSettings {
        &self.env
    }

    pub fn limits(&self) -> &LimitSettings {
        &self.limits
    }

    pub fn sandbox(&self) -> &SandboxSettings {
        &self.sandbox
    }

    /// The sections that were given and that only a sandbox can enforce.
    pub fn sandbox_sections(&self) -> impl Iterator<Item = &str> {
        self.sandbox_sections.iter().map(String::as_str)
    }

    pub fn approvals(&self) -> &ApprovalSettings {
        &self.approvals
    }

    pub fn audit(&self) -> &AuditSettings {
        &self.audit
    }

    /// The same policy, but letting unlisted hosts pass as `mode: report` does.
    pub fn in_report_mode(mut self) -> Self {
        if let Some(network) = Arc::get_mut(&mut self.network) {
            network.report_only();
        }
        self
    }

    /// The global rules alone, for a sandbox that a gateway runs.
    pub fn without_clients(mut self) -> Self {
        self.clients = Clients::default();
        self
    }

    /// The same policy, with another `dlp.output`.
    pub fn with_output(mut self, action: crate::DlpAction) -> Self {
        Arc::make_mut(&mut self.dlp).output = action;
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
        self.commands.finish();
        let (network, notices) = (&self.network, &mut self.provenance.notices);
        self.credentials
            .retain(|credential| match credential.check(network) {
                Some(objection) if credential.optional => {
                    notices.push(format!(
                        "{} is not used: {}",
                        credential.env, objection.message
                    ));
                    false
                }
                objection => {
                    objections.extend(objection);
                    true
                }
            });
        let mut clients = std::mem::take(&mut self.clients);
        clients.finish(self, objections);
        self.clients = clients;
    }

    /// Makes a client's sections into its whole policy.
    pub(crate) fn build_on(&mut self, global: &Self, objections: &mut Vec<Objection>) {
        self.network_mut().build_on(&global.network);
        self.dlp = if self.dlp.is_absent() {
            global.dlp.clone()
        } else {
            Arc::new(self.dlp.on_top_of(&global.dlp))
        };
        self.mcp.build_on(&global.mcp);
        self.finish(objections);
        self.credentials.extend_from_slice(&global.credentials);
    }

    /// The global `dlp` section, and those of the clients that have their own.
    pub(crate) fn dlp_sections(&self) -> impl Iterator<Item = &DlpSettings> {
        let of_clients = self
            .clients
            .all()
            .iter()
            .map(|client| client.policy().dlp());
        std::iter::once(self.dlp()).chain(of_clients.filter(|dlp| !std::ptr::eq(*dlp, self.dlp())))
    }
}

impl TakesPresets for Policy {
    fn read_section(&mut self, name: &str, value: &Node, reader: &mut Reader) {
        if matches!(
            name,
            "filesystem" | "commands" | "env" | "limits" | "sandbox"
        ) {
            self.sandbox_sections.insert(name.to_owned());
        }
        match name {
            "network" => self.network_mut().read(value, reader),
            "credentials" => self
                .credentials
                .extend(reader.each(value, Credential::read)),
            "mcp" => self.mcp.read(value, reader),
            "clients" => self.clients.read(value, reader),
            "dlp" => Arc::make_mut(&mut self.dlp).read(value, reader),
            "filesystem" => self.filesystem.read(value, reader),
            "commands" => self.commands.read(value, reader),
            "env" => self.env.read(value, reader),
            "limits" => self.limits.read(value, reader),
            "approvals" => self.approvals.read(value, reader),
            "sandbox" => self.sandbox.read(value, reader),
            "audit" => self.audit.read(value, reader),
            "tests" => self.tests.extend(reader.each(value, Expectation::read)),
            _ => _ = reader.choice(value, &[("1", ()), ("1.0", ())]),
        }
    }

    fn presets_mut(&mut self) -> &mut Vec<&'static str> {
        &mut self.provenance.presets
    }

    fn network_mut(&mut self) -> &mut Network {
        Arc::get_mut(&mut self.network).expect("clients share the rules only once all are read")
    }
}
