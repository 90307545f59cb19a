//! Puts a policy together from files, presets and flags. Lists add up; a later single value wins.

use std::path::{Path, PathBuf};

use crate::conversion::{Conversion, Convert};
use crate::dlp::DlpSettings;
use crate::parse::{
    Diagnostics, FromYaml, Mapping, Node, RawDiagnostic, Reader, Source, SourceKind,
};
use crate::policy::Policy;
use crate::presets::{self, Registries};

/// The longest chain of files that extend one another.
const MAX_EXTENDS_DEPTH: usize = 16;

enum Layer {
    File(PathBuf),
    Presets,
    /// Entries for this key of `network`.
    Hosts(&'static str),
    /// One path for this key of `filesystem`.
    Path(&'static str),
    Variable,
}

type FindRegistries = Box<dyn Fn(&str) -> Registries>;

/// What the reading of `use` and `extends` needs beside the policy's text.
#[derive(Default)]
pub(crate) struct LoadContext {
    pub(crate) is_gateway: bool,
    pub(crate) find_registries: Option<FindRegistries>,
    pub(crate) role: Option<String>,
    convert: Option<Convert>,
    /// The files being read, outermost first.
    chain: Vec<PathBuf>,
}

/// Collects the parts of a policy. With none, the policy allows no host.
#[derive(Default)]
pub struct Loader {
    layers: Vec<(Source, Layer)>,
    own_policy: Option<(Source, PathBuf)>,
    reader: Reader,
    check_dlp: Option<fn(&DlpSettings) -> Vec<RawDiagnostic>>,
    reviews: bool,
}

impl Loader {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the `content` of the file at `path`, which names it in messages and anchors the
    /// relative paths in it. The files that it names are read from disk.
    pub fn file(mut self, path: impl AsRef<Path>, content: impl Into<Vec<u8>>) -> Self {
        let path = path.as_ref();
        self.layers.push((
            Source::file(path, &content.into()),
            Layer::File(path.into()),
        ));
        self
    }

    /// Adds an entry to `network.allow`, as `--allow` does. Commas separate several.
    pub fn allow(self, entry: &str) -> Self {
        self.flag("--allow", entry, Layer::Hosts("allow"))
    }

    /// Adds an entry to `network.deny`, as `--deny` does. Commas separate several.
    pub fn deny(self, entry: &str) -> Self {
        self.flag("--deny", entry, Layer::Hosts("deny"))
    }

    /// Adds a preset, as `--use` does. Commas separate several.
    pub fn preset(self, name: &str) -> Self {
        self.flag("--use", name, Layer::Presets)
    }

    /// Adds a path to `filesystem.write`, `read_only`, `hide` or `expose`, as the flag of that name does.
    pub fn path(self, key: &'static str, path: &str) -> Self {
        let flag = format!("--{}", key.replace('_', "-"));
        self.flag(&flag, path, Layer::Path(key))
    }

    /// Lets `NAME` pass, or sets `NAME=VALUE`, as `--env` does.
    pub fn variable(self, entry: &str) -> Self {
        self.flag("--env", entry, Layer::Variable)
    }

    /// Names the user's own policy. It grants nothing, and no other part can lift its restrictions.
    pub fn restricted_by(mut self, path: &Path, content: &[u8]) -> Self {
        self.own_policy = Some((Source::file(path, content), path.into()));
        self
    }

    /// Adds the rules of this one of the policy's `roles`.
    pub fn role(mut self, name: &str) -> Self {
        self.reader.context.role = Some(name.into());
        self
    }

    /// Leaves out what presets say about a sandbox, and their credentials.
    pub fn for_gateway(mut self) -> Self {
        self.reader.context.is_gateway = true;
        self
    }

    /// Has `find` name the registries of a package manager, for the preset of that name.
    pub fn find_registries_with(mut self, find: impl Fn(&str) -> Registries + 'static) -> Self {
        self.reader.context.find_registries = Some(Box::new(find));
        self
    }

    /// Offers the text of each policy file to `convert`, in case it is another tool's.
    pub fn convert_with(mut self, convert: impl Fn(&str) -> Option<Conversion> + 'static) -> Self {
        self.reader.context.convert = Some(Box::new(convert));
        self
    }

    /// Has `check` validate the `dlp` section, so that its errors are shown with all others.
    pub fn check_dlp_with(mut self, check: fn(&DlpSettings) -> Vec<RawDiagnostic>) -> Self {
        self.check_dlp = Some(check);
        self
    }

    /// Also looks for rules that can never apply or are very wide: see [`Policy::warnings`].
    pub fn with_warnings(mut self) -> Self {
        self.reviews = true;
        self
    }

    /// Compiles the policy, or reports every error in it.
    pub fn load(self) -> Result<Policy, Diagnostics> {
        let (mut policy, mut reader) = (Policy::default(), self.reader);
        for (source, layer) in self.layers {
            add_layer(&mut policy, &mut reader, source, &layer);
        }
        // Trust in a project's files does not depend on the user's own.
        policy.provenance.files_hash = reader.sources.hash(|kind| kind == SourceKind::File);
        if let Some((source, path)) = self.own_policy {
            let own = read_own_policy(&mut reader, source, path);
            policy.restrict_by(own);
        }
        let Reader {
            mut sources,
            mut errors,
            mut warnings,
            notices,
            ..
        } = reader;
        policy.finish(&mut errors);
        if let Some(check) = self.check_dlp {
            errors.extend(policy.dlp_sections().flat_map(check));
        }
        policy.provenance.hash = sources.hash(|_| true);
        sources.blank_secrets();
        if !errors.is_empty() {
            return Err(Diagnostics::new(errors, &sources));
        }
        if self.reviews {
            for policy in policy.with_those_of_clients() {
                warnings.extend(policy.network().review());
            }
            warnings.extend(policy.commands().review());
            warnings.retain(|warning| sources[&warning.span].kind != SourceKind::Preset);
            policy.provenance.warnings = Diagnostics::as_warnings(warnings, &sources);
        }
        policy.provenance.included_files = sources.included_files;
        policy.provenance.notices.extend(notices);
        Ok(policy)
    }

    fn flag(mut self, name: &str, text: &str, layer: Layer) -> Self {
        self.layers
            .push((Source::new(name.into(), SourceKind::Flag, text), layer));
        self
    }
}

fn add_layer(policy: &mut Policy, reader: &mut Reader, source: Source, layer: &Layer) {
    if let Layer::File(path) = layer {
        return add_file(policy, reader, path, source);
    }
    reader.read_source(source, |text, reader| {
        let entries = text.split(',').map(|entry| Node::part_of(text, entry));
        match layer {
            Layer::Path(key) => {
                let path = Node::part_of(text, text);
                policy.filesystem.add_flag(key, reader, &path);
            }
            Layer::Variable => policy.env.add_flag(reader, text),
            Layer::Hosts(list) => {
                entries.for_each(|entry| policy.network_mut().merge_key(list, reader, &entry));
            }
            _ => entries.for_each(|entry| presets::add(policy, reader, &entry)),
        }
    });
}

fn read_own_policy(reader: &mut Reader, source: Source, path: PathBuf) -> Policy {
    // Its grants are not used, so no tool is asked for registries, and nothing is said of them.
    reader.context.find_registries = Some(Box::new(|_| Registries::default()));
    let (mut own, notices) = (Policy::default(), reader.notices.len());
    add_file(&mut own, reader, &path, source);
    reader.notices.truncate(notices);
    reader.sources.included_files.push(path);
    own
}

fn add_file(policy: &mut Policy, reader: &mut Reader, path: &Path, source: Source) {
    let file = identity(path);
    reader.context.chain.push(file.clone());
    policy.extends.push(file);
    reader.read_source(source, |text, reader| {
        match (reader.context.convert.as_ref()).and_then(|convert| convert(text)) {
            Some(conversion) => add_converted(policy, reader, path, text, conversion),
            None => add_yaml(policy, reader, text),
        }
    });
    reader.context.chain.pop();
}

fn add_converted(
    policy: &mut Policy,
    reader: &mut Reader,
    path: &Path,
    text: &str,
    conversion: Conversion,
) {
    let at = |span| Node::part_of(text, text.get(span).unwrap_or(text));
    for (span, message) in &conversion.errors {
        reader.error(&at(span.clone()), message, "");
    }
    if !conversion.errors.is_empty() {
        return;
    }
    let (name, format) = (path.display(), conversion.format);
    if let count @ 1.. = conversion.differences.len() {
        reader.notices.push(format!(
            "{name} is read as {format}. Differences: {count}. Restrictions that do not hold \
             here: {}. `egressd policy import {name}` lists them",
            conversion.lost_restrictions
        ));
    }
    let notice = conversion.notice.map(|text| format!("{name}: {text}"));
    let chosen = policy.network().chosen_inspection();
    reader.notices.extend(notice.filter(|_| chosen.is_none()));
    for (span, message) in conversion.differences {
        reader.warn(&at(span), message, "");
    }
    let name = format!("{name} (converted)");
    let mut source = Source::new(name, SourceKind::Converted, conversion.yaml);
    source.folder = path.with_file_name("");
    reader.read_source(source, |text, reader| add_yaml(policy, reader, text));
    // What an import inspects is only a default: it must not weaken a preset or another file.
    if let Some(chosen) = chosen {
        policy.network_mut().choose_inspection(chosen);
    }
}

/// Presets come first, then extended files, then the rest, and last roles, wherever the keys stand.
fn add_yaml(policy: &mut Policy, reader: &mut Reader, text: &str) {
    let Some(document) = reader.parse_yaml(text) else {
        return;
    };
    let mut sections = reader.fields(&document, Policy::KEYS);
    sections.sort_by_key(|&(key, _)| (key != "use", key != "extends", key == "roles"));
    for (key, value) in sections {
        policy.merge_key(key, reader, value);
    }
}

/// Reads the value of an `extends` key. A file that two others extend is read once.
pub(crate) fn extend(policy: &mut Policy, reader: &mut Reader, files: &Node) {
    for file in files.items() {
        let Some(path) = PathBuf::read(reader, file) else {
            continue;
        };
        if reader.context.chain.contains(&identity(&path)) {
            let why = "these files extend one another in a circle";
            reader.error(file, why, "remove this entry");
        } else if reader.context.chain.len() > MAX_EXTENDS_DEPTH {
            let why = format!("files extend one another more than {MAX_EXTENDS_DEPTH} deep");
            reader.error(file, why, "list them all in one `extends`");
        } else if !policy.extends.contains(&identity(&path))
            && let Some(source) = reader.open(file, &path)
        {
            add_file(policy, reader, &path, source);
        }
    }
}

fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}
