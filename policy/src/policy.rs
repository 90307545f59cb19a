//! A compiled policy, and the sections that it is read from.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use crate::approvals::ApprovalSettings;
use crate::audit::AuditSettings;
use crate::clients::Clients;
use crate::commands::Commands;
use crate::credentials::{Credential, read_credential};
use crate::dlp::DlpSettings;
use crate::env::EnvSettings;
use crate::expectations::{Expectation, read_test};
use crate::filesystem::FilesystemSettings;
use crate::issuers::{Issuer, read_issuer};
use crate::limits::LimitSettings;
use crate::mcp::McpSettings;
use crate::network::Network;
use crate::parse::{FromYaml, Node, RawDiagnostic, Reader};
use crate::provenance::Provenance;
use crate::roles::Roles;
use crate::sandbox::SandboxSettings;

/// The sections that only a sandbox can enforce.
const SANDBOX_SECTIONS: [&str; 5] = ["commands", "env", "filesystem", "limits", "sandbox"];

/// A compiled policy. It serializes as a policy file with the same meaning.
#[derive(Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
pub struct Policy {
    /// The version of the policy format.
    #[schemars(with = "u8", extend("enum" = [1, "1", "1.0"]))]
    version: Version,
    /// Built-in presets to add. `egressd policy presets` lists them.
    #[yaml(merge_self = crate::presets::add)]
    #[serde(skip_serializing)]
    #[schemars(extend("items" = {"enum": crate::presets::names()}))]
    pub(crate) r#use: Vec<&'static str>,
    /// Policy files to build on. Lists add up; single values here win.
    #[yaml(merge_self = crate::loader::extend)]
    #[serde(skip_serializing)]
    pub(crate) extends: Vec<PathBuf>,
    /// Expected verdicts, which `egressd policy check` tries.
    #[yaml(read = read_test)]
    #[serde(skip_serializing)]
    tests: Vec<Expectation>,
    /// Which hosts may be reached.
    network: Arc<Network>,
    /// What is done with secrets.
    dlp: Arc<DlpSettings>,
    /// Secrets that the agent can use at some hosts, but never read.
    #[yaml(read = read_credential)]
    credentials: Vec<Credential>,
    /// Which MCP tools may be called. With this section, the proxy also decides MCP over HTTP.
    #[yaml(merge = McpSettings::enable_and_merge)]
    #[serde(skip_serializing_if = "McpSettings::is_absent")]
    mcp: McpSettings,
    /// The callers of a gateway, each with rules of its own.
    #[yaml(merge = Clients::add)]
    #[serde(skip_serializing)]
    pub(crate) clients: Clients,
    /// The rules of the clients and sessions that are made while a gateway runs.
    #[yaml(merge_self = crate::roles::add)]
    #[serde(skip_serializing)]
    pub(crate) roles: Roles,
    /// OpenID Connect issuers, whose tokens identify a gateway's clients.
    #[yaml(read = read_issuer)]
    #[serde(skip_serializing)]
    issuers: Vec<Issuer>,
    /// What the sandbox can read and write.
    pub(crate) filesystem: FilesystemSettings,
    /// Which programs may run in the sandbox.
    commands: Commands,
    /// Which environment variables reach the sandbox.
    pub(crate) env: EnvSettings,
    /// Resources of the whole process tree.
    limits: LimitSettings,
    /// What the host must offer, and whether sandboxes may be nested.
    #[serde(skip_serializing_if = "SandboxSettings::is_empty")]
    pub(crate) sandbox: SandboxSettings,
    /// How a person is asked about what an `ask` rule holds.
    approvals: ApprovalSettings,
    /// How much of the audit log is kept.
    audit: AuditSettings,
    #[yaml(keys_given)]
    #[serde(skip)]
    keys_given: Vec<&'static str>,
    #[serde(skip)]
    pub(crate) provenance: Provenance,
}

#[derive(Clone, Copy, Debug, Serialize)]
struct Version(u8);

impl FromYaml for Version {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        reader.choice(node, &[("1", Self(1)), ("1.0", Self(1))])
    }
}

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

    pub fn roles(&self) -> &Roles {
        &self.roles
    }

    pub fn issuers(&self) -> &[Issuer] {
        &self.issuers
    }

    /// This policy, and then that of each client and of each role.
    pub fn with_those_of_clients(&self) -> impl Iterator<Item = &Self> {
        let clients = self.clients().all().iter().map(|client| client.policy());
        let roles = self.roles.iter().map(|(_, role)| role.policy());
        std::iter::once(self).chain(clients.chain(roles).map(Arc::as_ref))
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
        (SANDBOX_SECTIONS.into_iter()).filter(|section| self.keys_given.contains(section))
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

    /// The same policy, with the `mcp` section of `outer` holding as well as its own.
    pub fn within_mcp_rules_of(mut self, outer: &Self) -> Self {
        self.mcp.put_within(&outer.mcp);
        self
    }

    /// The same policy, with `sandbox.nested` on.
    pub fn with_nesting(mut self) -> Self {
        self.sandbox.nested = Some(true);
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

    /// Takes on the restrictions of the user's `own` policy, and none of its grants.
    pub(crate) fn restrict_by(&mut self, mut own: Self) {
        let network = std::mem::take(own.network_mut());
        self.network_mut().restrict_by(network);
        Arc::make_mut(&mut self.dlp).restrict_by(&own.dlp);
        self.mcp.restrict_by(own.mcp);
        self.filesystem.restrict_by(own.filesystem);
        self.commands.restrict_by(own.commands);
        self.env.restrict_by(own.env);
        self.limits.restrict_by(&own.limits);
        self.sandbox.require.extend(own.sandbox.require);
        if own.sandbox.nested == Some(false) {
            self.sandbox.nested = Some(false);
        }
    }

    /// The checks that need the whole policy.
    pub(crate) fn finish(&mut self, errors: &mut Vec<RawDiagnostic>) {
        self.network.finish(errors);
        self.commands.finish();
        let (network, notices) = (&self.network, &mut self.provenance.notices);
        self.credentials
            .retain(|credential| match credential.check(network) {
                Some(error) if credential.optional => {
                    notices.push(format!(
                        "{} is not used: {}",
                        credential.name(),
                        error.message
                    ));
                    false
                }
                error => {
                    errors.extend(error);
                    true
                }
            });
        let mut clients = std::mem::take(&mut self.clients);
        clients.finish(self, errors);
        self.clients = clients;
        let mut roles = std::mem::take(&mut self.roles);
        roles.finish(self, errors);
        errors.extend(self.issuers.iter().filter_map(|it| it.check(&roles)));
        self.roles = roles;
    }

    /// Makes a client's sections into its whole policy.
    pub(crate) fn build_on(&mut self, global: &Self, errors: &mut Vec<RawDiagnostic>) {
        self.network_mut().build_on(&global.network);
        self.dlp = if self.dlp.is_absent() {
            global.dlp.clone()
        } else {
            Arc::new(self.dlp.on_top_of(&global.dlp))
        };
        self.mcp.build_on(&global.mcp);
        self.finish(errors);
        self.credentials.extend_from_slice(&global.credentials);
    }

    /// The global `dlp` section, and those of the clients that have their own.
    pub(crate) fn dlp_sections(&self) -> impl Iterator<Item = &DlpSettings> {
        let of_clients = self.with_those_of_clients().map(Self::dlp);
        std::iter::once(self.dlp()).chain(of_clients.filter(|dlp| !std::ptr::eq(*dlp, self.dlp())))
    }

    pub(crate) fn network_mut(&mut self) -> &mut Network {
        Arc::get_mut(&mut self.network).expect("clients share the rules only once all are read")
    }
}
