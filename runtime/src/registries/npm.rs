//! npm's registries: `registry` and `@scope:registry`, from npmrc files and the environment.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Search;
use super::ask::{Question, url_lines};

const DEFAULT: Question = Question {
    program: "npm",
    prepare: |command, empty| {
        command.args(["config", "get", "registry", "--no-update-notifier"]);
        for setting in ["userconfig", "globalconfig", "cache"] {
            command.env(format!("npm_config_{setting}"), empty.join(setting));
        }
    },
    urls: url_lines,
};

pub(super) fn find(search: &mut Search) {
    let from_environment: BTreeMap<_, _> = search
        .variables()
        .filter_map(|(name, value)| {
            Some((
                name.to_lowercase().strip_prefix("npm_config_")?.to_owned(),
                value,
            ))
        })
        .filter(|(_, value)| !value.is_empty())
        .collect();
    let named = |setting| from_environment.get(setting).map(PathBuf::from);
    let own = named("userconfig").or_else(|| search.in_home(".npmrc"));
    let own = own
        .map(|file| settings(&search.read(&file)))
        .unwrap_or_default();
    let prefix = named("prefix")
        .or_else(|| own.get("prefix").map(PathBuf::from))
        .or_else(|| {
            let node = search.program("node")?.canonicalize().ok()?;
            Some(node.parent()?.parent()?.to_owned())
        });
    let global = match named("globalconfig") {
        Some(file) => vec![file],
        None => [Some("/".into()), prefix]
            .iter()
            .flatten()
            .map(|top| top.join("etc/npmrc"))
            .collect(),
    };
    let mut all: BTreeMap<_, _> = global
        .iter()
        .flat_map(|file| settings(&search.read(file)))
        .collect();
    all.extend(own);
    all.extend(from_environment);
    if !all.contains_key("registry") {
        all.extend(
            search
                .ask(&DEFAULT)
                .pop()
                .map(|url| ("registry".into(), url)),
        );
    }
    for (name, url) in &all {
        if name == "registry" || name.starts_with('@') && name.ends_with(":registry") {
            search.allow(&expand(search, url));
        }
    }
}

fn settings(npmrc: &str) -> BTreeMap<String, String> {
    let pairs = npmrc.lines().filter_map(|line| line.split_once('='));
    let plain = |text: &str| {
        let uncommented = text.split([';', '#']).next().unwrap_or(text);
        uncommented.trim().trim_matches(['"', '\'']).to_owned()
    };
    pairs
        .map(|(name, value)| (plain(name), plain(value)))
        .collect()
}

/// Fills in `${NAME}`.
pub(super) fn expand(search: &Search, value: &str) -> String {
    let mut parts = value.split("${");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for (name, rest) in parts.filter_map(|part| part.split_once('}')) {
        expanded += &search
            .variable(name.trim_end_matches('?'))
            .unwrap_or_default();
        expanded += rest;
    }
    expanded
}
