//! The `filesystem` section, as written. `~`, variables and globs are resolved at each launch.

use serde::Serialize;

use crate::reading::{Keys, Node, Reader};
use crate::trash::Trash;
use crate::watch::WatchSettings;

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct FilesystemSettings {
    /// Beside the workspace.
    pub write: Vec<String>,
    pub read_only: Vec<String>,
    pub hide: Vec<String>,
    pub expose: Vec<String>,
    /// A list, even an empty one, makes everything else unreadable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read: Option<Vec<String>>,
    pub sockets: Vec<String>,
    pub devices: Vec<String>,
    #[serde(skip_serializing_if = "Trash::is_unset")]
    pub trash: Trash,
    #[serde(skip_serializing_if = "WatchSettings::is_off")]
    pub watch: WatchSettings,
}

const KEYS: Keys = Keys::of(&[
    "write",
    "read_only",
    "hide",
    "expose",
    "read",
    "sockets",
    "devices",
    "trash",
    "watch",
]);

impl FilesystemSettings {
    pub(crate) fn read(&mut self, node: &Node, reader: &mut Reader) {
        for (key, value) in reader.fields(node, &KEYS) {
            let list = match key {
                "trash" => {
                    self.trash.read(value, reader);
                    continue;
                }
                "watch" => {
                    self.watch.read(value, reader);
                    continue;
                }
                "write" => &mut self.write,
                "read_only" => &mut self.read_only,
                "hide" => &mut self.hide,
                "expose" => &mut self.expose,
                "read" => self.read.get_or_insert_default(),
                "sockets" => &mut self.sockets,
                _ => &mut self.devices,
            };
            list.extend(reader.each(value, read_path));
            list.extend(value.has_bare_tilde().then(|| "~".to_owned()));
        }
    }
}

pub(crate) fn read_path(reader: &mut Reader, node: &Node) -> Option<String> {
    let path = reader.text(node)?;
    let Some((message, fix)) = fault_in_path(path) else {
        return Some(path.to_owned());
    };
    reader.mistake(node, message, fix);
    None
}

/// Why a policy cannot hold `path`, and how to mend it. A rule that could never match must not pass
/// for protection.
pub fn fault_in_path(path: &str) -> Option<(String, &'static str)> {
    let fault = |message: &str, fix| Some((message.to_owned(), fix));
    if path.is_empty() || path.contains(char::is_control) {
        return fault(
            "this is not a path",
            "write one path, such as `.` for the workspace",
        );
    }
    if path.contains('\\') {
        return fault("a backslash does not separate folders here", "use `/`");
    }
    if path.contains(", ") {
        return fault(
            "this looks like several paths",
            "put them in brackets: [one, two]",
        );
    }
    if path.starts_with(['\u{201C}', '\u{201D}', '\u{2018}', '\u{2019}']) {
        return fault(
            "these quotes would be part of the path",
            "use straight quotes",
        );
    }
    if path
        .strip_prefix('~')
        .is_some_and(|rest| !rest.is_empty() && !rest.starts_with('/'))
    {
        return fault(
            "`~` must be followed by `/`",
            "write ~/folder, or the whole path",
        );
    }
    if path.starts_with('!') {
        return fault(
            "`!` does not make an exception",
            "list the exception under `expose` or `write`",
        );
    }
    let error = globset::Glob::new(path).err()?;
    Some((
        format!("this is not a valid glob: {}", error.kind()),
        "write `[[]` for a plain `[`",
    ))
}
