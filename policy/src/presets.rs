//! The built-in presets: policy files in `presets/`, whose first line says what each is for.
//!
//! A preset has keys of its own. `model_apis` allows hosts and marks them as model APIs;
//! `hosts_from` allows the registries that a package manager is set up to use; `own_sandbox` says
//! when an agent needs nesting; `quiet_packages` are npm packages that it looks up in the background;
//! `first_files` are made on the host if they are missing.

use std::sync::LazyLock;

use crate::filesystem::FirstFile;
use crate::network::HostSet;
use crate::parse::{self, FromYaml, Invalid, Mapping, Node, Reader, Source, SourceKind, nearest};
use crate::policy::Policy;
use crate::sandbox::AgentSandbox;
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
    "aider", "anthropic", "apt", "azure-openai", "bedrock", "bitbucket", "cargo", "claude-code",
    "codex", "cohere", "copilot", "deepseek", "gemini", "gemini-cli", "github", "gitlab", "go",
    "gradle", "groq", "huggingface", "maven", "mistral", "npm", "openai", "opencode", "openrouter",
    "pip", "private-home", "ruby", "strict", "together", "uv", "vertex", "worktrees", "xai",
};

/// What people type for a preset whose name is spelled quite differently.
const OTHER_NAMES: &[(&str, &[&str])] = &[
    ("bedrock", &["aws"]),
    ("cargo", &["rust", "crates"]),
    ("gemini", &["google"]),
    ("github", &["gh"]),
    ("gitlab", &["glab"]),
    ("huggingface", &["hf"]),
    ("maven", &["mvn", "java"]),
    ("npm", &["node", "yarn", "pnpm", "bun"]),
    ("pip", &["python", "pypi", "poetry"]),
    ("ruby", &["gem", "bundle", "bundler"]),
    ("xai", &["grok"]),
];

/// What a preset says about a sandbox, and about secrets in its launcher's environment.
const SANDBOX_KEYS: &[&str] = &[
    "filesystem",
    "env",
    "limits",
    "commands",
    "credentials",
    "own_sandbox",
    "first_files",
];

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

pub(crate) fn names() -> Vec<&'static str> {
    PRESETS.iter().map(Preset::name).collect()
}

fn find(text: &str) -> Result<&'static Preset, Invalid> {
    let typed = text.to_lowercase();
    (PRESETS.iter().find(|preset| preset.name == typed)).ok_or_else(|| {
        let known_as = OTHER_NAMES
            .iter()
            .find(|(_, others)| others.contains(&&*typed));
        let completed = || {
            names()
                .into_iter()
                .find(|name| typed.len() > 2 && name.starts_with(&typed))
        };
        let meant = known_as.map(|&(name, _)| name).or_else(completed);
        let fix = match meant.or_else(|| nearest(&typed, &names())) {
            Some(name) => format!("did you mean `{name}`?"),
            None => "`egressd policy presets` lists them".to_owned(),
        };
        Invalid::new(format!("unknown preset {typed:?}"), fix)
    })
}

/// Reads the value of a `use` key. Each preset is added once.
pub(crate) fn add(policy: &mut Policy, reader: &mut Reader, names: &Node) {
    for preset in reader.each(names, |reader, name| reader.scalar(name, find)) {
        if !policy.r#use.contains(&preset.name) {
            policy.r#use.push(preset.name);
            let name = format!("preset {}", preset.name);
            let source = Source::new(name, SourceKind::Preset, preset.text);
            reader.read_source(source, |text, reader| {
                if let Some(document) = reader.parse_yaml(text) {
                    merge_preset(policy, preset.name, reader, &document);
                }
            });
        }
    }
}

fn merge_preset(policy: &mut Policy, name: &str, reader: &mut Reader, document: &Node) {
    let keys = [
        Policy::KEYS,
        &[
            "model_apis",
            "hosts_from",
            "own_sandbox",
            "quiet_packages",
            "first_files",
        ],
    ]
    .concat();
    let mut fields = reader.fields(document, &keys);
    fields.retain(|(key, _)| !(reader.context.is_gateway && SANDBOX_KEYS.contains(key)));
    if fields.is_empty() {
        let notice = format!("the preset {name} is about the sandbox, so it does nothing here");
        reader.notices.push(notice);
    }
    for (key, value) in fields {
        match key {
            "model_apis" => policy.network_mut().merge_key("allow", reader, value),
            "hosts_from" => allow_registries(policy, reader, value),
            "quiet_packages" => quiet_packages(policy, reader, value),
            "first_files" => {
                (policy.filesystem.first_files).extend(reader.each(value, FirstFile::read))
            }
            "own_sandbox" => (policy.sandbox.agents).extend(AgentSandbox::read(reader, value)),
            _ => policy.merge_key(key, reader, value),
        }
    }
}

fn allow_registries(policy: &mut Policy, reader: &mut Reader, tool: &Node) {
    let (Some(find), Some(name)) = (&reader.context.find_registries, tool.as_text()) else {
        return reader.error(tool, "this program cannot look up a tool's registries", "");
    };
    let found = find(name);
    reader.notices.extend(found.notices);
    let entries: Vec<_> = found.targets.iter().map(Target::to_string).collect();
    let name = format!("{name}'s registries");
    let source = Source::new(name, SourceKind::Preset, entries.join("\n"));
    reader.read_source(source, |text, reader| {
        for entry in text.lines().map(|entry| Node::part_of(text, entry)) {
            policy.network_mut().merge_key("allow", reader, &entry);
        }
    });
}

fn quiet_packages(policy: &mut Policy, reader: &mut Reader, names: &Node) {
    let find = reader.context.find_registries.as_ref();
    let Some(found) = find
        .filter(|_| !reader.context.is_gateway)
        .map(|find| find("npm"))
    else {
        return;
    };
    let names = names.items().filter_map(Node::as_text);
    let paths: Vec<_> = names.map(|name| format!("\"/**/{name}\"")).collect();
    let rule = |target| format!("{{host: \"{target}\", paths: [{}]}}", paths.join(", "));
    let rules: Vec<_> = found.targets.iter().map(rule).collect();
    let text = format!("[{}]", rules.join(", "));
    let source = Source::new("npm's registries".to_owned(), SourceKind::Preset, text);
    reader.read_source(source, |text, reader| {
        if let Some(rules) = reader.parse_yaml(text) {
            policy.network_mut().merge_key("quiet", reader, &rules);
        }
    });
}

/// Whether any preset, used or not, names `target` as a model API.
pub(crate) fn is_model_api(target: &Target) -> bool {
    static HOSTS: LazyLock<HostSet> = LazyLock::new(|| {
        let (mut hosts, mut reader) = (HostSet::default(), Reader::default());
        let listing = PRESETS
            .iter()
            .filter(|preset| preset.text.contains("model_apis"));
        for document in listing.filter_map(|preset| parse::parse(preset.text).ok()) {
            if let Some(list) = document.get("model_apis") {
                hosts.merge(&mut reader, list);
            }
        }
        hosts
    });
    HOSTS.contains(target)
}
