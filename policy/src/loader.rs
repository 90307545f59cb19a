//! Puts a policy together from files, presets and flags. Lists add up; a later single value wins.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::conversion::Conversion;
use crate::dlp::DlpSettings;
use crate::network::List;
use crate::policy::{Policy, SECTIONS};
use crate::presets::{self, Registries, TakesPresets};
use crate::reading::{Mistakes, Node, Objection, Reader, Shelf, Source, SourceKind};

/// The longest chain of files that extend one another.
const MAX_EXTENDS_DEPTH: usize = 16;

enum Layer {
    File(PathBuf),
    Presets,
    Hosts(List),
}

/// Collects the parts of a policy. With none, the policy allows no host.
#[derive(Default)]
pub struct Loader {
    layers: Vec<(Source, Layer)>,
    shelf: Shelf,
    check_dlp: Option<fn(&DlpSettings) -> Vec<Objection>>,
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
        self.layers
            .push((Source::file(path, content.into()), Layer::File(path.into())));
        self
    }

    /// Adds an entry to `network.allow`, as `--allow` does. Commas separate several.
    pub fn allow(self, entry: &str) -> Self {
        self.flag("--allow", entry, Layer::Hosts(List::Allow))
    }

    /// Adds an entry to `network.deny`, as `--deny` does. Commas separate several.
    pub fn deny(self, entry: &str) -> Self {
        self.flag("--deny", entry, Layer::Hosts(List::Deny))
    }

    /// Adds a preset, as `--use` does. Commas separate several.
    pub fn preset(self, name: &str) -> Self {
        self.flag("--use", name, Layer::Presets)
    }

    /// Leaves out what presets say about a sandbox, and their credentials.
    pub fn for_gateway(mut self) -> Self {
        self.shelf.is_gateway = true;
        self
    }

    /// Has `find` name the registries of a package manager, for the preset of that name.
    pub fn find_registries_with(mut self, find: impl Fn(&str) -> Registries + 'static) -> Self {
        self.shelf.find_registries = Some(Box::new(find));
        self
    }

    /// Offers the text of each policy file to `convert`, in case it is another tool's.
    pub fn convert_with(mut self, convert: impl Fn(&str) -> Option<Conversion> + 'static) -> Self {
        self.shelf.convert = Some(Box::new(convert));
        self
    }

    /// Has `check` judge the `dlp` section, so that its objections are shown with all others.
    pub fn check_dlp_with(mut self, check: fn(&DlpSettings) -> Vec<Objection>) -> Self {
        self.check_dlp = Some(check);
        self
    }

    /// Also looks for rules that can never apply or are very wide: see [`Policy::warnings`].
    pub fn with_warnings(mut self) -> Self {
        self.reviews = true;
        self
    }

    /// Compiles the policy, or reports every mistake in it.
    pub fn load(mut self) -> Result<Policy, Mistakes> {
        let mut assembly = Assembly::default();
        let mut objections = Vec::new();
        let mut reader = Reader::new(&mut objections, &mut self.shelf);
        for (source, layer) in self.layers {
            assembly.add(source, &layer, &mut reader);
        }
        let mut policy = assembly.policy;
        policy.finish(&mut objections);
        objections.extend(
            self.check_dlp
                .into_iter()
                .flat_map(|check| policy.dlp_sections().flat_map(check)),
        );
        policy.provenance.hash = hash(self.shelf.sources.iter());
        let files = self
            .shelf
            .sources
            .iter()
            .filter(|source| source.kind == SourceKind::File);
        policy.provenance.files_hash = hash(files);
        let Shelf {
            mut sources,
            mut warnings,
            secret_places,
            ..
        } = self.shelf;
        for place in secret_places {
            sources[place.source].blank(place.span);
        }
        if !objections.is_empty() {
            return Err(Mistakes::new(objections, &sources));
        }
        if self.reviews {
            let clients = policy
                .clients()
                .all()
                .iter()
                .map(|client| &**client.policy());
            warnings.extend(
                clients
                    .chain([&policy])
                    .flat_map(|policy| policy.network().review()),
            );
            warnings.extend(policy.commands().review());
            let is_users =
                |warning: &Objection| sources[warning.place.source].kind != SourceKind::Preset;
            warnings.retain(is_users);
            policy.provenance.warnings = Mistakes::as_warnings(warnings, &sources);
        }

        policy.provenance.named_files = self.shelf.named_files;
        policy.provenance.notices.extend(self.shelf.notices);
        Ok(policy)
    }

    fn flag(mut self, name: &str, text: &str, layer: Layer) -> Self {
        self.layers
            .push((Source::new(name.into(), SourceKind::Flag, text), layer));
        self
    }
}

fn hash<'s>(sources: impl Iterator<Item = &'s Source>) -> String {
    let mut hash = Sha256::new();
    for source in sources {
        let kind = if source.kind == SourceKind::Flag {
            &source.name
        } else {
            "file"
        };
        hash.update(format!("{kind} {}\n", source.text.len()));
        hash.update(source.text.as_bytes());
    }
    hex::encode(hash.finalize())
}

#[derive(Default)]
pub(crate) struct Assembly {
    policy: Policy,
    /// The files being read, outermost first.
    chain: Vec<PathBuf>,
    /// The files read so far. One that two others extend is read once.
    seen: Vec<PathBuf>,
}

impl Assembly {
    fn add(&mut self, source: Source, layer: &Layer, reader: &mut Reader) {
        if let Layer::File(path) = layer {
            return self.add_file(path, source, reader);
        }
        reader.read_source(source, Path::new(""), |text, reader| {
            for entry in text.split(',').map(|entry| Node::part_of(text, entry)) {
                match layer {
                    Layer::Hosts(list) => {
                        self.policy.network_mut().read_list(*list, &entry, reader)
                    }
                    _ => presets::add(&mut self.policy, &entry, reader),
                }
            }
        });
    }

    fn add_file(&mut self, path: &Path, source: Source, reader: &mut Reader) {
        self.chain.push(identity(path));
        self.seen.push(identity(path));
        reader.read_source(
            source,
            &path.with_file_name(""),
            |text, reader| match reader
                .shelf
                .convert
                .as_ref()
                .and_then(|convert| convert(text))
            {
                Some(conversion) => self.add_converted(path, text, conversion, reader),
                None => reader.parse_yaml(text, |document, reader| self.read(document, reader)),
            },
        );
        self.chain.pop();
    }

    fn add_converted(
        &mut self,
        path: &Path,
        text: &str,
        conversion: Conversion,
        reader: &mut Reader,
    ) {
        let at = |span| Node::part_of(text, text.get(span).unwrap_or(text));
        for (span, message) in &conversion.mistakes {
            reader.mistake(&at(span.clone()), message, "");
        }
        if !conversion.mistakes.is_empty() {
            return;
        }
        let (name, format) = (path.display(), conversion.format);
        if let count @ 1.. = conversion.differences.len() {
            reader.shelf.notices.push(format!(
                "{name} is read as {format}. Differences: {count}. Restrictions that do not hold \
                 here: {}. `egressd policy import {name}` lists them",
                conversion.lost_restrictions
            ));
        }
        let notice = conversion.notice.map(|text| format!("{name}: {text}"));
        let chosen = self.policy.network().chosen_inspection();
        (reader.shelf.notices).extend(notice.filter(|_| chosen.is_none()));
        for (span, message) in conversion.differences {
            reader.warn(&at(span), message, "");
        }
        let source = Source::new(
            format!("{name} (converted)"),
            SourceKind::Converted,
            conversion.yaml,
        );
        let folder = reader.folder;
        reader.read_yaml(source, folder, |document, reader| {
            self.read(document, reader)
        });
        // What an import inspects is only a default: it must not weaken a preset or another file.
        if let Some(chosen) = chosen {
            self.policy.network_mut().choose_inspection(chosen);
        }
    }

    /// Presets come first, then extended files, then the rest, wherever the keys stand.
    pub(crate) fn read(&mut self, document: &Node, reader: &mut Reader) {
        let mut sections = reader.fields(document, &SECTIONS);
        sections.sort_by_key(|&(name, _)| (name != "use", name != "extends"));
        for (name, value) in sections {
            match name {
                "use" => presets::add(&mut self.policy, value, reader),
                "extends" => reader
                    .list(value)
                    .for_each(|file| self.extend(file, reader)),
                _ => self.policy.read_section(name, value, reader),
            }
        }
    }

    fn extend(&mut self, file: &Node, reader: &mut Reader) {
        let Some(path) = reader.file_path(file) else {
            return;
        };
        if self.chain.contains(&identity(&path)) {
            reader.mistake(
                file,
                "these files extend one another in a circle",
                "remove this entry",
            );
        } else if self.chain.len() > MAX_EXTENDS_DEPTH {
            let why = format!("files extend one another more than {MAX_EXTENDS_DEPTH} deep");
            reader.mistake(file, why, "list them all in one `extends`");
        } else if !self.seen.contains(&identity(&path))
            && let Some(source) = reader.open_path(file, &path)
        {
            self.add_file(&path, source, reader);
        }
    }
}

fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}
