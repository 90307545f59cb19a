//! The `filesystem` section, as written. `~`, variables and globs are resolved at each launch.

use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

use crate::parse::{FromYaml, Invalid, Mapping, Node, Reader};
use crate::schema::or_switch;
use crate::trash::{Trash, TrashSettings};
use crate::watch::WatchSettings;

/// A file that is made on the host if it is missing, since its folder is read-only in the sandbox.
#[derive(Clone, Debug, Default, FromYaml)]
#[non_exhaustive]
pub struct FirstFile {
    pub path: String,
    pub lines: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
#[non_exhaustive]
pub struct FilesystemSettings {
    /// Writable paths, beside the workspace. A missing one that ends in / is created.
    #[yaml(merge = add_paths)]
    pub write: Vec<String>,
    /// Paths that cannot be changed.
    #[yaml(merge = add_paths)]
    pub read_only: Vec<String>,
    /// Paths that could make the host run code. The command can change them, and the host gets
    /// the change only once it is known to be good, or accepted.
    #[yaml(merge = add_paths)]
    pub guarded: Vec<String>,
    /// Paths that appear empty.
    #[yaml(merge = add_paths)]
    pub hide: Vec<String>,
    /// Paths whose built-in rule is lifted, or that are shown inside a hidden folder.
    #[yaml(merge = add_paths)]
    pub expose: Vec<String>,
    /// If given, only these, the system's folders and what is writable can be read.
    #[yaml(merge = add_optional_paths)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read: Option<Vec<String>>,
    /// The host's Unix sockets that may be connected to.
    #[yaml(merge = add_paths)]
    pub sockets: Vec<String>,
    /// Devices beside the usual few, such as /dev/nvidia*.
    #[yaml(merge = add_paths)]
    pub devices: Vec<String>,
    /// From presets: files without which an agent cannot start, or remember that it has.
    #[serde(skip)]
    pub first_files: Vec<FirstFile>,
    /// Whether changes to files are kept for `egressd diff`, `undo` and `trash`. On by default,
    /// except where CI is set.
    #[yaml(merge = Trash::merge_switch_or_settings)]
    #[serde(skip_serializing_if = "Trash::is_unset")]
    #[schemars(with = "TrashSettings", transform = or_switch)]
    pub trash: Trash,
    /// Serves the workspace through FUSE, and records each file operation. true, or rules.
    #[yaml(merge = WatchSettings::merge_switch_or_rules)]
    #[serde(skip_serializing_if = "WatchSettings::is_off")]
    #[schemars(transform = or_switch)]
    pub watch: WatchSettings,
    /// Hides all in the home folder but dotfiles, the workspace, what is on PATH and what rules name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub private_home: bool,
    #[serde(skip)]
    pub own: OwnPaths,
}

/// The rules that are the user's own word: those of flags, and of the policy beneath a project's.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OwnPaths {
    /// Of `hide` and `read_only`. Only the user's own grants can open what lies beneath these.
    pub limits: Vec<String>,
    pub grants: Vec<String>,
    /// The paths of `--write`.
    pub by_flag: Vec<String>,
    /// The user has a `read` list, so only what it covers can be opened.
    pub has_read_list: bool,
    pub has_private_home: bool,
}

impl FilesystemSettings {
    pub(crate) fn add_flag(&mut self, key: &'static str, reader: &mut Reader, node: &Node) {
        self.merge_key(key, reader, node);
        let path = node.as_text().map(|path| path.trim().to_owned());
        if ["hide", "read_only"].contains(&key) {
            self.own.limits.extend(path.clone());
        }
        self.own
            .by_flag
            .extend(path.clone().filter(|_| key == "write"));
        // A read-only path is shown, too.
        if key != "hide" {
            self.own.grants.extend(path);
        }
    }

    pub(crate) fn restrict_by(&mut self, own: Self) {
        self.own
            .limits
            .extend(own.hide.iter().chain(&own.read_only).cloned());
        let grants = [
            &own.write,
            &own.read_only,
            &own.expose,
            &own.sockets,
            &own.devices,
        ];
        self.own
            .grants
            .extend(grants.into_iter().chain(&own.read).flatten().cloned());
        self.own.has_read_list = own.read.is_some();
        self.own.has_private_home = own.private_home;
        if let Some(paths) = own.read {
            self.read.get_or_insert_default().extend(paths);
        }
        self.hide.extend(own.hide);
        self.read_only.extend(own.read_only);
        self.guarded.extend(own.guarded);
        self.private_home |= own.private_home;
        self.trash.restrict_by(own.trash);
        self.watch.is_on |= own.watch.is_on;
        self.watch.deny.extend(own.watch.deny);
        self.watch.ask.extend(own.watch.ask);
    }
}

fn add_paths(paths: &mut Vec<String>, reader: &mut Reader, node: &Node) {
    paths.extend(reader.each(node, |reader, item| reader.scalar(item, path_glob)));
    paths.extend(node.has_bare_tilde().then(|| "~".to_owned()));
}

fn add_optional_paths(paths: &mut Option<Vec<String>>, reader: &mut Reader, node: &Node) {
    add_paths(paths.get_or_insert_default(), reader, node);
}

/// Refuses a path that could never match, since its rule would look like protection and give none.
pub fn path_glob(path: &str) -> Result<String, Invalid> {
    let (message, fix) = if path.is_empty() || path.contains(char::is_control) {
        (
            "this is not a path",
            "write one path, such as `.` for the workspace",
        )
    } else if path.contains('\\') {
        ("a backslash does not separate folders here", "use `/`")
    } else if path.contains(", ") {
        (
            "this looks like several paths",
            "put them in brackets: [one, two]",
        )
    } else if path.starts_with(['\u{201C}', '\u{201D}', '\u{2018}', '\u{2019}']) {
        (
            "these quotes would be part of the path",
            "use straight quotes",
        )
    } else if path.starts_with('~') && path != "~" && !path.starts_with("~/") {
        (
            "`~` must be followed by `/`",
            "write ~/folder, or the whole path",
        )
    } else if path.starts_with('!') {
        (
            "`!` does not make an exception",
            "list the exception under `expose` or `write`",
        )
    } else {
        globset::Glob::new(path)?;
        return Ok(path.to_owned());
    };
    Err(Invalid::new(message, fix))
}

/// Takes out each `..` with the name before it, without following links.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = plain.pop(),
            other => plain.push(other),
        }
    }
    plain
}
