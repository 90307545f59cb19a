//! Shows entries, whose names are an agent's text and need not be UTF-8.

use std::path::{Path, PathBuf};

use egressd_history::{Item, Noise};
use serde_json::{Value, json};

use crate::terminal::inert;
use egressd_runtime::sandbox::summary::quoted;
use egressd_runtime::units::exact_moment;

/// Writes paths as words for a shell in the current folder.
pub(crate) struct Names {
    here: Option<PathBuf>,
}

impl Names {
    pub(crate) fn new() -> Self {
        Self {
            here: std::env::current_dir().ok(),
        }
    }

    pub(crate) fn of(&self, item: &Item) -> String {
        self.path(&item.run.workspace().join(&item.entry.path))
    }

    pub(crate) fn path(&self, path: &Path) -> String {
        let relative = (self.here.as_ref()).and_then(|here| path.strip_prefix(here).ok());
        match relative {
            Some(path) if path.as_os_str().is_empty() => ".".into(),
            Some(path) if path.as_os_str().as_encoded_bytes().starts_with(b"-") => {
                word(&Path::new(".").join(path))
            }
            _ => word(relative.unwrap_or(path)),
        }
    }
}

/// What cannot be shown as it is takes the form `$'a\x0ab'`.
pub(crate) fn word(path: &Path) -> String {
    if let Some(text) = path.to_str().filter(|text| inert(text) == *text) {
        return quoted(text);
    }
    let spell = |&byte: &u8| match byte {
        b'\'' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\x{byte:02x}"),
    };
    let bytes = path.as_os_str().as_encoded_bytes().iter();
    format!("$'{}'", bytes.map(spell).collect::<String>())
}

pub(crate) fn describe(item: &Item) -> Value {
    let entry = &item.entry;
    let mut object = json!({
        "run": item.run.id(),
        "time": exact_moment(entry.time),
        "type": entry.kind.as_str(),
        "cause": entry.cause.as_str(),
        "size": entry.size,
        "mode": format!("{:04o}", entry.mode),
        "changed": item.is_changed,
        "noise": entry.noise.map(Noise::as_str),
        "moved_to": null,
    });
    set_path(&mut object, "workspace", item.run.workspace());
    set_path(&mut object, "path", &entry.path);
    if !entry.moved_to.as_os_str().is_empty() {
        set_path(&mut object, "moved_to", &entry.moved_to);
    }
    object
}

/// JSON cannot hold bytes that are not UTF-8, so such a path is also given as `KEY_hex`.
pub(crate) fn set_path(object: &mut Value, key: &str, path: &Path) {
    object[key] = path.to_string_lossy().into();
    if path.to_str().is_none() {
        let hex = hex::encode(path.as_os_str().as_encoded_bytes());
        object[format!("{key}_hex")] = hex.into();
    }
}
