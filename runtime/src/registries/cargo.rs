//! Cargo's registries: its default or the source that replaces it, and those under `[registries]`.
//!
//! An index names its download host in its config.json, of which Cargo keeps a copy.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::ask::Question;
use super::{Search, files_in, target_of};

/// The longest chain of `replace-with`.
const MAX_REPLACEMENTS: usize = 16;

/// No command prints the default index. An offline look-up logs the folder that is named after it.
const DEFAULT: Question = Question {
    program: "cargo",
    prepare: |command, empty| {
        command
            .args(["info", "--offline", "x"])
            .env("CARGO_HOME", empty);
        command
            .env("CARGO_LOG", "cargo::sources::registry=debug")
            .env("RUSTUP_AUTO_INSTALL", "0");
    },
    urls: |log| {
        let folder = log
            .split("/registry/index/")
            .nth(1)
            .and_then(|rest| rest.split('/').next());
        folder
            .and_then(host_of_folder)
            .map(|host| format!("https://{host}"))
            .into_iter()
            .collect()
    },
};

pub(super) fn find(search: &mut Search) {
    let home = search
        .variable("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| search.in_home(".cargo"))
        .unwrap_or_default();
    let older = home.join("config");
    let file = if older.is_file() {
        older
    } else {
        home.join("config.toml")
    };
    let config: Table = search.read(&file).parse().unwrap_or_else(|_| {
        search.tell(format!(
            "{} is not valid TOML, so the cargo preset takes no host from it",
            file.display()
        ));
        Table::new()
    });
    let text =
        |table: &str, name: &str, key: &str| config.get(table)?.get(name)?.get(key)?.as_str();
    let mut source = "crates-io";
    for _ in 0..MAX_REPLACEMENTS {
        source = text("source", source, "replace-with").unwrap_or(source);
    }
    let mut indexes = match text("source", source, "registry") {
        Some(url) => vec![url.to_owned()],
        None if source == "crates-io" => search.ask(&DEFAULT),
        None => Vec::new(),
    };
    let listed = config
        .get("registries")
        .and_then(Value::as_table)
        .into_iter()
        .flat_map(Table::keys);
    indexes.extend(
        listed
            .filter_map(|name| text("registries", name, "index"))
            .map(str::to_owned),
    );
    let is_index = |name: &str| name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX");
    indexes.extend(
        search
            .variables()
            .filter(|(name, _)| is_index(name))
            .map(|(_, url)| url),
    );
    for index in indexes {
        search.allow(&index);
        allow_downloads(search, &home, &index);
    }
}

fn allow_downloads(search: &mut Search, home: &Path, index: &str) {
    let Some(host) = target_of(index).map(|target| target.host.to_string()) else {
        return;
    };
    let mut is_known = false;
    for folder in files_in(&home.join("registry/index")) {
        if folder
            .file_name()
            .and_then(|name| host_of_folder(name.to_str()?))
            == Some(&host)
            && let Ok(config) =
                serde_json::from_str::<serde_json::Value>(&search.read(&folder.join("config.json")))
            && let Some(downloads) = config["dl"].as_str()
        {
            search.allow(downloads);
            is_known = true;
        }
    }
    if !is_known {
        search.tell(format!(
            "the cargo preset does not know where {host} keeps its downloads. Run `cargo fetch` once \
             outside the sandbox, or add that host with --allow HOST"
        ));
    }
}

/// Cargo names an index's folder HOST-HASH.
fn host_of_folder(name: &str) -> Option<&str> {
    name.rsplit_once('-').map(|(host, _)| host)
}
