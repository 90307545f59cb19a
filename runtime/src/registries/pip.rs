//! pip's indexes: `index-url`, `extra-index-url` and `find-links`, from pip.conf and the environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::ask::{Question, url_lines};
use super::{Search, target_of};

const SETTINGS: [&str; 3] = ["index-url", "extra-index-url", "find-links"];

/// Prints the default index, then the host that it sends downloads to.
pub(super) const DEFAULT: Question = Question {
    program: "python3",
    prepare: |command, _| {
        let script = "from pip._internal.models.index import PyPI as p; \
                      print(p.simple_url); print('https://' + p.file_storage_domain)";
        command.args(["-I", "-B", "-c", script]);
    },
    urls: url_lines,
};

pub(super) fn find(search: &mut Search) {
    let mut values = BTreeMap::new();
    for file in config_files(search) {
        values.extend(settings(&search.read(&file)));
    }
    let mut urls = Vec::new();
    let mut has_own_index = false;
    for name in SETTINGS {
        let set = search.variable(&format!("PIP_{}", name.to_uppercase().replace('-', "_")));
        let in_section = |section: &str| values.get(&(section.to_owned(), name.to_owned()));
        has_own_index |= name == "index-url"
            && set
                .as_ref()
                .or(in_section("install"))
                .or(in_section("global"))
                .is_some();
        let in_files = values
            .iter()
            .filter(|((_, key), _)| key == name)
            .map(|(_, value)| value.clone());
        urls.extend(set.map_or_else(|| in_files.collect(), |value| vec![value]));
    }
    urls.iter()
        .flat_map(|value| value.split_whitespace())
        .for_each(|url| search.allow(url));
    let default = search.ask(&DEFAULT);
    let index = default.first().and_then(|url| target_of(url));
    if !has_own_index || index.is_some_and(|index| search.found.targets.contains(&index)) {
        default.iter().for_each(|url| search.allow(url));
    }
}

/// Later ones override earlier ones.
fn config_files(search: &Search) -> Vec<PathBuf> {
    let named = search.variable("PIP_CONFIG_FILE").map(PathBuf::from);
    if named.as_deref() == Some(Path::new("/dev/null")) {
        return Vec::new();
    }
    let system = search
        .variable("XDG_CONFIG_DIRS")
        .unwrap_or_else(|| "/etc/xdg".into());
    let mut files: Vec<_> = std::env::split_paths(&system)
        .map(|folder| folder.join("pip/pip.conf"))
        .collect();
    files.push("/etc/pip.conf".into());
    if !named.as_ref().is_some_and(|file| file.exists()) {
        let personal = search
            .variable("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .or_else(|| search.in_home(".config"));
        files.extend(search.in_home(".pip/pip.conf"));
        files.extend(personal.map(|folder| folder.join("pip/pip.conf")));
    }
    files.extend(
        search
            .variable("VIRTUAL_ENV")
            .map(|folder| Path::new(&folder).join("pip.conf")),
    );
    files.extend(named);
    files
}

/// Values by section and name. An indented line goes on with the value before it.
fn settings(ini: &str) -> BTreeMap<(String, String), String> {
    let mut values = BTreeMap::<_, String>::new();
    let (mut section, mut name, mut indent) = (String::new(), String::new(), usize::MAX);
    for line in ini.lines() {
        let (content, depth) = (line.trim(), line.len() - line.trim_start().len());
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        } else if depth > indent {
            *values.entry((section.clone(), name.clone())).or_default() += &format!(" {content}");
        } else if let Some(heading) = content.strip_prefix('[') {
            (section, indent) = (heading.trim_end_matches(']').to_owned(), usize::MAX);
        } else if let Some((key, value)) = content.split_once(['=', ':']) {
            (name, indent) = (key.trim().to_lowercase().replace('_', "-"), depth);
            values.insert((section.clone(), name.clone()), value.to_owned());
        }
    }
    values
}
