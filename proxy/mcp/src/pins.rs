//! The definitions of one server's tools as they were first seen, and the format in which they are kept.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

const VERSION: u32 = 1;
/// What a model is told of a tool, beside its name. The rest differs between protocol revisions.
pub(crate) const PINNED: &[&str] = &[
    "description",
    "title",
    "inputSchema",
    "outputSchema",
    "annotations",
];

/// Keeps each server's pins across restarts. Its methods may block.
pub trait PinStore: Send + Sync {
    /// Empty for a server that is new.
    fn load(&self, key: &str) -> io::Result<Arc<Pins>>;

    /// Loads, changes and saves, with no other change in between.
    fn change(&self, key: &str, change: &mut dyn FnMut(&mut Pins)) -> io::Result<()>;

    /// Where a person can read them, or delete them to start afresh.
    fn location(&self, key: &str) -> String;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pins {
    version: u32,
    /// For a person who looks at the file.
    #[serde(default)]
    pub(crate) server: String,
    tools: BTreeMap<String, Pin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub(crate) approved: Value,
    /// What the server says now, if that is something else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) offered: Option<Value>,
}

impl Default for Pins {
    fn default() -> Self {
        Self {
            version: VERSION,
            server: String::new(),
            tools: BTreeMap::new(),
        }
    }
}

impl Pins {
    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |_| io::Error::other("the file is damaged");
        let Versioned { version } = serde_json::from_slice(bytes).map_err(damaged)?;
        if version != VERSION {
            return Err(io::Error::other("the file is from a newer egressd"));
        }
        serde_json::from_slice(bytes).map_err(damaged)
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let bytes = serde_json::to_vec_pretty(self)?;
        if bytes.len() > crate::limits::PINNED_BYTES {
            return Err(io::Error::other("the server's tools are too large to keep"));
        }
        Ok(bytes)
    }

    pub(crate) fn get(&self, tool: &str) -> Option<&Pin> {
        self.tools.get(tool)
    }

    /// Notes what the server says of a tool now.
    pub(crate) fn see(&mut self, tool: &str, definition: &Value) -> &mut Pin {
        let pin = self.tools.entry(tool.to_owned()).or_insert_with(|| Pin {
            approved: definition.clone(),
            offered: None,
        });
        let is_changed = differences(&pin.approved, definition).next().is_some();
        pin.offered = is_changed.then(|| definition.clone());
        pin
    }

    /// Approves just `definition`. If the server has changed the tool again, that stays on offer.
    pub(crate) fn approve(&mut self, tool: &str, definition: &Value) {
        if let Some(pin) = self.tools.get_mut(tool) {
            pin.approved = definition.clone();
            pin.offered
                .take_if(|offered| differences(offered, definition).next().is_none());
        }
    }
}

/// The pinned fields in which two definitions differ.
pub(crate) fn differences(old: &Value, new: &Value) -> impl Iterator<Item = &'static str> {
    PINNED.iter().copied().filter(|&key| old[key] != new[key])
}
