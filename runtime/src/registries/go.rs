//! Go's module proxies and checksum database: GOPROXY and GOSUMDB, set or from `go env -w`.

use std::path::PathBuf;

use super::Search;
use super::ask::Question;

/// The proxy comes first, and the checksum database last.
const DEFAULT: Question = Question {
    program: "go",
    prepare: |command, empty| {
        command.args(["env", "GOPROXY", "GOSUMDB"]);
        command
            .env("XDG_CONFIG_HOME", empty)
            .env("GOTOOLCHAIN", "local");
    },
    urls: |answer| {
        let mut lines = answer.lines();
        let proxy = lines.next().and_then(|list| proxies(list).next());
        proxy
            .into_iter()
            .chain(lines.next().and_then(database))
            .collect()
    },
};

pub(super) fn find(search: &mut Search) {
    let usual = || {
        Some(
            search
                .named_or("XDG_CONFIG_HOME", ".config")?
                .join("go/env"),
        )
    };
    let file = search.variable("GOENV").map(PathBuf::from).or_else(usual);
    let written = file.map(|file| search.read(&file)).unwrap_or_default();
    let setting = |name: &str| {
        let mut lines = written.lines().rev();
        let in_file = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        search
            .variable(name)
            .or(in_file.map(Into::into))
            .filter(|value| !value.is_empty())
    };
    let (proxy, sums) = (setting("GOPROXY"), setting("GOSUMDB"));
    let default = match (&proxy, &sums) {
        (Some(_), Some(_)) => Vec::new(),
        _ => search.ask(&DEFAULT),
    };
    let mut urls: Vec<_> = match proxy {
        Some(list) => proxies(&list).collect(),
        None => default.first().cloned().into_iter().collect(),
    };
    urls.extend(sums.map_or(default.get(1).cloned(), |sums| database(&sums)));
    urls.iter().for_each(|url| search.allow(url));
}

/// `direct` and `off` are no hosts, and a host alone means HTTPS.
fn proxies(list: &str) -> impl Iterator<Item = String> {
    let entries = list.split([',', '|']).map(str::trim);
    entries
        .filter(|entry| entry.contains(['.', ':']))
        .map(|entry| match entry.contains("://") {
            true => entry.to_owned(),
            false => format!("https://{entry}"),
        })
}

/// The setting is `off`, `NAME`, `NAME+KEY` or `NAME+KEY URL`.
fn database(setting: &str) -> Option<String> {
    let mut words = setting.split_whitespace();
    let name = words.next()?.split('+').next()?;
    proxies(words.next().unwrap_or(name)).next()
}
