//! uv's indexes, from uv.toml and the environment. Its default is pip's, so pip is asked for that.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::{Search, pip, target_of};

/// Each setting and its variable, and whether it replaces the default index.
const SETTINGS: [(&str, &str, bool); 5] = [
    ("default-index", "UV_DEFAULT_INDEX", true),
    ("index-url", "UV_INDEX_URL", true),
    ("index", "UV_INDEX", false),
    ("extra-index-url", "UV_EXTRA_INDEX_URL", false),
    ("find-links", "UV_FIND_LINKS", false),
];

pub(super) fn find(search: &mut Search) {
    // Each URL, and whether it replaces the default.
    let mut indexes = Vec::new();
    for file in config_files(search) {
        let Ok(config) = search.read(&file).parse::<Table>() else {
            let file = file.display();
            search.tell(format!(
                "{file} is not valid TOML, so the uv preset takes no host from it"
            ));
            continue;
        };
        for table in [Some(&config), config.get("pip").and_then(Value::as_table)]
            .into_iter()
            .flatten()
        {
            for (key, _, replaces) in SETTINGS {
                let Some(value) = table.get(key) else {
                    continue;
                };
                for entry in value
                    .as_array()
                    .map_or(std::slice::from_ref(value), Vec::as_slice)
                {
                    let is_default = entry.get("default").and_then(Value::as_bool) == Some(true);
                    let url = entry.get("url").unwrap_or(entry).as_str();
                    indexes.extend(url.map(|url| (url.to_owned(), replaces || is_default)));
                }
            }
        }
    }
    for (_, variable, replaces) in SETTINGS {
        for entry in search
            .variable(variable)
            .unwrap_or_default()
            .split([' ', '\n', ','])
        {
            // An index may be given as NAME=URL.
            let named = entry
                .split_once('=')
                .filter(|(name, _)| !name.contains(':'));
            let url = named.map_or(entry, |(_, url)| url);
            indexes.extend((!url.is_empty()).then(|| (url.to_owned(), replaces)));
        }
    }
    indexes.iter().for_each(|(url, _)| search.allow(url));
    let default = search.ask(&pip::DEFAULT);
    let index = default.first().and_then(|url| target_of(url));
    let is_replaced = indexes.iter().any(|&(_, replaces)| replaces);
    if !is_replaced || index.is_some_and(|index| search.found.targets.contains(&index)) {
        default.iter().for_each(|url| search.allow(url));
    }
}

fn config_files(search: &Search) -> Vec<PathBuf> {
    if let Some(named) = search.variable("UV_CONFIG_FILE") {
        return vec![named.into()];
    }
    let folders = search
        .variable("XDG_CONFIG_DIRS")
        .unwrap_or_else(|| "/etc/xdg".into());
    let system = std::env::split_paths(&folders).chain([Path::new("/etc").into()]);
    let system = system
        .map(|folder| folder.join("uv/uv.toml"))
        .find(|file| file.is_file());
    let own = search.named_or("XDG_CONFIG_HOME", ".config");
    system
        .into_iter()
        .chain(own.map(|folder| folder.join("uv/uv.toml")))
        .collect()
}
