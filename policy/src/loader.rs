//! Puts a policy together from files and flags. Lists add up; a later single value wins.

use std::path::{Path, PathBuf};

use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::audit::AuditSettings;
use crate::dlp::DlpSettings;
use crate::network::{List, Network};
use crate::reading::{self, Keys, Mistakes, Node, Objection, Place, Reader, Source, Value};

/// The largest policy file. A million hosts take less than half of it.
pub const MAX_POLICY_BYTES: usize = 64 << 20;

const SECTIONS: Keys = Keys {
    known: &["version", "network", "dlp", "audit"],
    unenforced: &[
        "use",
        "credentials",
        "filesystem",
        "env",
        "limits",
        "commands",
        "mcp",
        "clients",
        "extends",
        "tests",
    ],
};

/// A compiled policy. It serializes as a policy file with the same meaning.
#[derive(Debug, Default, Serialize)]
pub struct Policy {
    version: Version,
    network: Network,
    dlp: DlpSettings,
    audit: AuditSettings,
    #[serde(skip)]
    hash: String,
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

    pub fn audit(&self) -> &AuditSettings {
        &self.audit
    }

    /// The same policy, but letting unlisted hosts pass as `mode: report` does.
    pub fn in_report_mode(mut self) -> Self {
        self.network.report_only();
        self
    }

    /// SHA-256, in hex, over all the text that the policy was made from.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// The effective policy, as a policy file.
    pub fn to_yaml(&self) -> Result<String, impl std::error::Error + use<>> {
        serde_yaml::to_string(self)
    }

    fn read(&mut self, document: &Node, reader: &mut Reader) {
        for (section, value) in reader.fields(document, &SECTIONS) {
            match section {
                "network" => self.network.read(value, reader),
                "dlp" => self.dlp.read(value, reader),
                "audit" => self.audit.read(value, reader),
                _ => _ = reader.choice(value, &[("1", ()), ("1.0", ())]),
            }
        }
    }
}

enum Layer {
    File { folder: PathBuf },
    Unreadable { why: String },
    Flag(List),
}

/// Collects the parts of a policy. With none, the policy allows no host.
#[derive(Default)]
pub struct Loader {
    sources: Vec<Source>,
    layers: Vec<Layer>,
    check_dlp: Option<fn(&DlpSettings) -> Vec<Objection>>,
}

impl Loader {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the `content` of the file at `path`, which names it in messages and anchors the
    /// relative paths in it.
    pub fn file(self, path: impl AsRef<Path>, content: impl Into<Vec<u8>>) -> Self {
        let (path, content) = (path.as_ref(), content.into());
        let (text, layer) = if content.len() > MAX_POLICY_BYTES {
            let why = format!("a policy file has at most {} MiB", MAX_POLICY_BYTES >> 20);
            (String::new(), Layer::Unreadable { why })
        } else {
            match reading::decode(content) {
                Ok(text) => (
                    text,
                    Layer::File {
                        folder: path.with_file_name(""),
                    },
                ),
                Err(text) => {
                    let why = "from here on this is not UTF-8 or UTF-16; save it as UTF-8".into();
                    (text, Layer::Unreadable { why })
                }
            }
        };
        self.add(
            Source {
                name: path.display().to_string(),
                text,
                is_flag: false,
            },
            layer,
        )
    }

    /// Adds an entry to `network.allow`, as `--allow` does. Commas separate several.
    pub fn allow(self, entry: &str) -> Self {
        self.flag("--allow", entry, Layer::Flag(List::Allow))
    }

    /// Adds an entry to `network.deny`, as `--deny` does. Commas separate several.
    pub fn deny(self, entry: &str) -> Self {
        self.flag("--deny", entry, Layer::Flag(List::Deny))
    }

    /// Has `check` judge the `dlp` section, so that its objections are shown with all others.
    pub fn check_dlp_with(mut self, check: fn(&DlpSettings) -> Vec<Objection>) -> Self {
        self.check_dlp = Some(check);
        self
    }

    /// Compiles the policy, or reports every mistake in it.
    pub fn load(self) -> Result<Policy, Mistakes> {
        let mut policy = Policy::default();
        let mut objections = Vec::new();
        let mut hash = Sha256::new();
        for (index, (source, layer)) in self.sources.iter().zip(&self.layers).enumerate() {
            let kind = if source.is_flag {
                source.name.as_str()
            } else {
                "file"
            };
            hash.update(format!("{kind} {}\n", source.text.len()));
            hash.update(&source.text);
            read_layer(&mut policy, index, &source.text, layer, &mut objections);
        }
        policy.network.finish(&mut objections);
        objections.extend(
            self.check_dlp
                .into_iter()
                .flat_map(|check| check(&policy.dlp)),
        );
        if !objections.is_empty() {
            return Err(Mistakes::new(objections, &self.sources));
        }
        policy.hash = hash
            .finalize()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        Ok(policy)
    }

    fn flag(self, name: &str, text: &str, layer: Layer) -> Self {
        self.add(
            Source {
                name: name.into(),
                text: text.into(),
                is_flag: true,
            },
            layer,
        )
    }

    fn add(mut self, source: Source, layer: Layer) -> Self {
        self.sources.push(source);
        self.layers.push(layer);
        self
    }
}

fn read_layer(
    policy: &mut Policy,
    source: usize,
    text: &str,
    layer: &Layer,
    objections: &mut Vec<Objection>,
) {
    match layer {
        Layer::File { folder } => match reading::parse(text) {
            Ok(document) => policy.read(
                &document,
                &mut Reader {
                    source,
                    folder,
                    objections,
                },
            ),
            Err(error) => objections.push(Objection {
                place: Place {
                    source,
                    span: error.span,
                },
                message: error.message,
                fix: error.fix.map(str::to_owned),
            }),
        },
        Layer::Unreadable { why } => objections.push(Objection {
            place: Place {
                source,
                span: text.len()..text.len(),
            },
            message: why.clone(),
            fix: None,
        }),
        Layer::Flag(list) => {
            let mut reader = Reader {
                source,
                folder: Path::new(""),
                objections,
            };
            for entry in text.split(',') {
                let node = Node {
                    value: Value::Text(entry.into()),
                    span: 0..text.len(),
                };
                policy.network.read_list(*list, &node, &mut reader);
            }
        }
    }
}
