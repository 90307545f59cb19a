//! The `sandbox` section: the layers without which a command must not run.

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
}

impl SandboxSettings {
    pub(crate) fn is_empty(&self) -> bool {
        self.require.is_empty()
    }
}

fn read_layer(reader: &mut Reader, node: &Node) -> Option<&'static str> {
    reader.choice(node, &LAYERS.map(|layer| (layer, layer)))
}
