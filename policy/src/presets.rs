//! The built-in presets: policy files in `presets/`, whose first line says what each is for.
//!
//! A preset has two keys of its own. `model_apis` allows hosts and marks them as model APIs;
//! `hosts_from` allows the registries that a package manager is set up to use.

use std::path::Path;
use std::sync::LazyLock;

use crate::network::{HostSet, List, Network};
use crate::reading::{self, Node, Reader, Shelf, Source, SourceKind, Value, suggest};
use crate::target::Target;

/// A named piece of policy that `use` adds.
#[derive(Clone, Copy, Debug)]
pub struct Preset {
    name: &'static str,
    text: &'static str,
}

macro_rules! presets {
    [$($name:literal),* $(,)?] => {
        &[$(Preset { name: $name, text: include_str!(concat!("../presets/", $name, ".yaml")) }),*]
    };
}

const PRESETS: &[Preset] = presets! {
    "aider", "anthropic", "apt", "azure-openai", "bedrock", "cargo", "claude-code", "codex",
    "cohere", "copilot", "deepseek", "gemini", "gemini-cli", "github", "gitlab", "groq", "mistral",
    "npm", "openai", "opencode", "openrouter", "pip", "strict", "together", "vertex", "worktrees", "xai",
};

/// What a preset says about a sandbox, and about secrets in its launcher's environment.
const SANDBOX_KEYS: &[&str] = &["filesystem", "env", "limits", "commands", "credentials"];

impl Preset {
    pub fn all() -> &'static [Self] {
        PRESETS
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn summary(&self) -> &'static str {
        let first_line = self.text.lines().next().unwrap_or_default();
        first_line.trim_start_matches("# ")
    }

    pub fn text(&self) -> &'static str {
        self.text
    }
}

/// What was learned of a package manager's registries.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Registries {
    pub targets: Vec<Target>,
    /// What could not be learned, and what to do about it.
    pub notices: Vec<String>,
}

/// What presets are added to: a policy, or one client's part of it.
pub(crate) trait TakesPresets {
    /// The presets added so far. Each is added once.
    fn presets_mut(&mut self) -> &mut Vec<&'static str>;
    fn network_mut(&mut self) -> &mut Network;
    fn read_section(&mut self, name: &str, value: &Node, reader: &mut Reader);
}

/// Reads the value of a `use` key.
pub(crate) fn add(to: &mut impl TakesPresets, names: &Node, reader: &mut Reader) {
    let choices: Vec<_> = PRESETS.iter().map(|preset| (preset.name, preset)).collect();
    for item in reader.list(names) {
        let Some(preset) = reader.choice_of(item, &choices, unknown_preset) else {
            continue;
        };
        if !to.presets_mut().contains(&preset.name) {
            to.presets_mut().push(preset.name);
            let source = Source::new(
                format!("preset {}", preset.name),
                SourceKind::Preset,
                preset.text,
            );
            reader.read_yaml(source, Path::new(""), |document, reader| {
                read(to, preset.name, document, reader);
            });
        }
    }
}

fn unknown_preset(typed: &str, known: &[&str]) -> (String, String) {
    let fix = match reading::nearest(typed, known) {
        Some(_) => suggest(typed, known),
        None => "`egressd policy presets` lists them".to_owned(),
    };
    (format!("unknown preset {typed:?}"), fix)
}

fn read(to: &mut impl TakesPresets, name: &str, document: &Node, reader: &mut Reader) {
    let mut has_effect = false;
    for (key, value) in reader.entries(document) {
        match key.as_text().unwrap_or_default() {
            key if reader.shelf.is_gateway && SANDBOX_KEYS.contains(&key) => continue,
            "use" => add(to, value, reader),
            "model_apis" => to.network_mut().read_list(List::Allow, value, reader),
            "hosts_from" => allow_registries(to.network_mut(), value, reader),
            key => to.read_section(key, value, reader),
        }
        has_effect = true;
    }
    if !has_effect {
        let notice = format!("the preset {name} is about the sandbox, so it does nothing here");
        reader.shelf.notices.push(notice);
    }
}

fn allow_registries(network: &mut Network, tool: &Node, reader: &mut Reader) {
    let (Some(find), Some(name)) = (&reader.shelf.find_registries, tool.as_text()) else {
        return reader.mistake(tool, "this program cannot look up a tool's registries", "");
    };
    let found = find(name);
    reader.shelf.notices.extend(found.notices);
    let entries: Vec<_> = found.targets.iter().map(Target::to_string).collect();
    let source = Source::new(
        format!("{name}'s registries"),
        SourceKind::Preset,
        entries.join("\n"),
    );
    reader.read_source(source, Path::new(""), |text, reader| {
        for entry in text.lines() {
            network.read_list(List::Allow, &Node::part_of(text, entry), reader);
        }
    });
}

/// Whether any preset, used or not, names `target` as a model API.
pub(crate) fn is_model_api(target: &Target) -> bool {
    static HOSTS: LazyLock<HostSet> = LazyLock::new(|| {
        let mut hosts = HostSet::default();
        let (mut objections, mut shelf) = (Vec::new(), Shelf::default());
        let mut reader = Reader::new(&mut objections, &mut shelf);
        let listing = PRESETS
            .iter()
            .filter(|preset| preset.text.contains("model_apis"));
        for document in listing.filter_map(|preset| reading::parse(preset.text).ok()) {
            let empty = Node {
                value: Value::Empty,
                span: 0..0,
            };
            hosts.read(document.get("model_apis").unwrap_or(&empty), &mut reader);
        }
        hosts
    });
    HOSTS.contains(target)
}
