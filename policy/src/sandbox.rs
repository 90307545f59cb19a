//! The `sandbox` section: the layers without which a command must not run.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::reading::{Keys, Node, Reader};

const LAYERS: [&str; 5] = [
    "namespaces",
    "private-proc",
    "landlock",
    "capture",
    "socket-guard",
];

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SandboxSettings {
    pub require: BTreeSet<&'static str>,
}

impl SandboxSettings {
    pub(crate) fn read(&mut self, node: &Node, reader: &mut Reader) {
        let layers = LAYERS.map(|layer| (layer, layer));
        for (_, value) in reader.fields(node, &Keys::of(&["require"])) {
            let named = reader.each(value, |reader, node| reader.choice(node, &layers));
            self.require.extend(named);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.require.is_empty()
    }
}
