//! APT's sources, in the one-line form and in deb822's.

use std::path::Path;

use super::{Search, files_in};

pub(super) fn find(search: &mut Search) {
    let mut files = files_in(Path::new("/etc/apt/sources.list.d"));
    files.push("/etc/apt/sources.list".into());
    for file in files {
        let uris = match file.extension().and_then(|extension| extension.to_str()) {
            Some("list") => one_line_uris(&search.read(&file)),
            Some("sources") => deb822_uris(&search.read(&file)),
            _ => continue,
        };
        for uri in uris {
            match uri.strip_prefix("mirror+file:") {
                Some(list) => {
                    let mirrors = search.read(Path::new(list));
                    uncommented(&mirrors)
                        .flat_map(str::split_whitespace)
                        .for_each(|url| search.allow(url));
                }
                None => search.allow(&uri),
            }
        }
    }
}

fn uncommented(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .filter(|line| !line.trim_start().starts_with('#'))
}

fn one_line_uris(text: &str) -> Vec<String> {
    let uri = |line: &str| {
        line.split_whitespace()
            .find(|word| word.contains(":/"))
            .map(str::to_owned)
    };
    uncommented(text).filter_map(uri).collect()
}

fn deb822_uris(text: &str) -> Vec<String> {
    let lines: Vec<_> = uncommented(text).map(str::trim_end).collect();
    let unfolded = lines.join("\n").replace("\n ", " ").replace("\n\t", " ");
    let mut uris = Vec::new();
    for stanza in unfolded.split("\n\n") {
        let field = |wanted: &str| {
            let mut fields = stanza.lines().filter_map(|line| line.split_once(':'));
            fields
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
                .map_or("", |(_, value)| value.trim())
        };
        if !field("Enabled").eq_ignore_ascii_case("no") {
            uris.extend(field("URIs").split_whitespace().map(str::to_owned));
        }
    }
    uris
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sources_that_are_switched_on_count() {
        let lines =
            "# deb http://old.example/ x main\ndeb [signed-by=/k.gpg] https://a.example/d x main\n";
        assert_eq!(one_line_uris(lines), ["https://a.example/d"]);
        let stanzas = "Types: deb\n# URIs: http://old.example\nURIs: http://a.example\n http://b.example\n\n\
                       URIs: http://off.example\nEnabled: no\n";
        assert_eq!(
            deb822_uris(stanzas),
            ["http://a.example", "http://b.example"]
        );
    }
}
