//! The sources of RubyGems, from gemrc files, and Bundler's mirrors.

use super::ask::{Question, url_lines};
use super::{Search, urls_in};

const DEFAULT: Question = Question {
    program: "ruby",
    prepare: |command, _| _ = command.args(["-e", "puts Gem.default_sources"]),
    urls: url_lines,
};

pub(super) fn find(search: &mut Search) {
    let in_config = search
        .named_or("XDG_CONFIG_HOME", ".config")
        .map(|folder| folder.join("gem/gemrc"));
    let own = search
        .in_home(".gemrc")
        .filter(|file| file.exists())
        .or(in_config);
    let files = [Some("/etc/gemrc".into()), own].into_iter().flatten();
    let mut sources = Vec::new();
    for file in files
        .chain(search.environment.paths("GEMRC"))
        .collect::<Vec<_>>()
    {
        let listed = sources_in(&search.read(&file));
        sources = if listed.is_empty() { sources } else { listed };
    }
    if sources.is_empty() {
        sources = search.ask(&DEFAULT);
        // The default source keeps the index that Bundler reads on a host of its own.
        let indexes: Vec<_> = sources
            .iter()
            .map(|url| url.replacen("://", "://index.", 1))
            .collect();
        sources.extend(indexes);
    }
    let usual = || {
        Some(
            search
                .named_or("BUNDLE_USER_HOME", ".bundle")?
                .join("config"),
        )
    };
    let file = search
        .variable("BUNDLE_USER_CONFIG")
        .map(Into::into)
        .or_else(usual);
    let config = file.map(|file| search.read(&file)).unwrap_or_default();
    let written = config.lines().filter_map(|line| line.split_once(": "));
    let written = written.map(|(name, value)| (name.trim_start_matches('"'), value.to_owned()));
    for (name, value) in written.chain(search.variables()) {
        if name.starts_with("BUNDLE_MIRROR__") {
            sources.extend(urls_in(&value).map(Into::into));
        }
    }
    sources.iter().for_each(|url| search.allow(url));
}

/// The value of `:sources:`, which goes on until the next key.
fn sources_in(gemrc: &str) -> Vec<String> {
    let lines = gemrc
        .lines()
        .map(|line| line.split('#').next().unwrap_or(line));
    let mut lines = lines.skip_while(|line| !line.trim_start_matches(':').starts_with("sources:"));
    let first = lines.next().unwrap_or_default().replace(['[', ']'], " ");
    let rest = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '-']));
    urls_in(&first)
        .map(Into::into)
        .chain(rest.flat_map(urls_in).map(Into::into))
        .collect()
}
