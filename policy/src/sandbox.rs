//! The `sandbox` section: the layers without which a command must not run, and nesting.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use crate::parse::{FromYaml, Node, Reader};

const LAYERS: [&str; 5] = [
    "namespaces",
    "private-proc",
    "landlock",
    "capture",
    "socket-guard",
];

#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct SandboxSettings {
    /// Layers without which no command runs.
    #[yaml(read = read_layer)]
    #[schemars(extend("items" = {"enum": LAYERS}))]
    pub require: BTreeSet<&'static str>,
    /// Whether bubblewrap and its like may build sandboxes inside. By default they may only if the
    /// preset of an agent finds that agent's own sandbox turned on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nested: Option<bool>,
    /// What presets say of their agents' own sandboxes.
    #[serde(skip)]
    pub agents: Vec<AgentSandbox>,
}

/// When an agent runs its commands in a sandbox of its own.
#[derive(Clone, Debug, Default, FromYaml)]
#[non_exhaustive]
pub struct AgentSandbox {
    /// JSON files, written as in `filesystem`; the first with `key` decides. With none, the sandbox is always on.
    pub settings: Vec<String>,
    /// A JSON pointer to the setting that is true if it is on.
    pub key: String,
}

impl SandboxSettings {
    pub(crate) fn is_empty(&self) -> bool {
        self.require.is_empty() && self.nested.is_none()
    }
}

fn read_layer(reader: &mut Reader, node: &Node) -> Option<&'static str> {
    reader.choice(node, &LAYERS.map(|layer| (layer, layer)))
}
