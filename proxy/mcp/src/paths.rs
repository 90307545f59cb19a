//! Which arguments name files, and what a tool would do with them. MCP says neither, so this goes
//! by the words in names.

use std::borrow::Cow;

use egressd_policy::Denial;

use crate::arguments::Leaf;

/// What is asked of the file rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// It may be no file of this machine at all, so only a hidden path is refused.
    Mention,
    Read,
    Write,
}

/// A sandbox's file rules.
pub trait Files: Send + Sync {
    /// `path` is as the client wrote it: absolute, relative, or under `~`. It may block.
    fn check(&self, path: &str, access: Access) -> Result<(), Denial>;
}

const FILES: &str = "file files filename filenames filepath filepaths path paths pathname \
                     dir dirs directory directories folder folders cwd workdir";
const DESTINATIONS: &str = "destination dest dst target to output out";
const SOURCES: &str = "source sources src from input location root";
/// Their values may begin with a path without being one to open.
const PROSE: &str = "text content contents body message query pattern patterns description title \
                     comment prompt code string str thought";
const LOOKING: &str = "read get list search find stat view show describe upload";
const CHANGING: &str = "write edit create delete remove move rename append mkdir rmdir save patch \
                        update touch chmod replace insert truncate modify rm mv unlink";

/// The words of `snake_case`, `kebab-case` or `camelCase`, in lower case.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut after_lower) = (String::new(), false);
    for letter in name.chars() {
        if after_lower && letter.is_uppercase() {
            spaced.push(' ');
        }
        after_lower = letter.is_lowercase();
        spaced.push(letter);
    }
    let pieces = spaced.split(|letter: char| !letter.is_alphabetic());
    (pieces.filter(|piece| !piece.is_empty()))
        .map(egressd_policy::fold_name)
        .collect()
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

pub(crate) fn in_call<'l>(tool: &str, leaves: &'l [Leaf]) -> Vec<(Cow<'l, str>, Access)> {
    const MAX_PATH_BYTES: usize = 16 << 10;
    let tool = words(tool);
    let has = |list| tool.iter().any(|word| is_among(word, list));
    let verb = (tool.iter()).find(|word| is_among(word, LOOKING) || is_among(word, CHANGING));
    let changes = verb.is_some_and(|verb| is_among(verb, CHANGING));
    let only_looks = verb.is_some() && !changes;
    let mut paths = Vec::new();
    for Leaf { key, argument } in leaves {
        let (key, text) = (words(key), &*argument.text);
        let ends_in = |list| key.last().is_some_and(|word| is_among(word, list));
        let uri = of_file_uri(text).filter(|_| !ends_in(PROSE));
        let looks_like_one = ["/", "~/", "./", "../"]
            .iter()
            .any(|start| text.starts_with(start));
        let is_named = ends_in(FILES)
            || key.ends_with(&["file".into(), "name".into()])
            || has(FILES) && (ends_in(SOURCES) || ends_in(DESTINATIONS));
        let is_destination = key.iter().any(|word| is_among(word, DESTINATIONS));
        // A move changes its source, but what only makes something does not.
        let is_input = key
            .iter()
            .any(|word| is_among(word, "source sources src from input"))
            && verb.is_some_and(|verb| is_among(verb, "create save write append insert"));
        let access = if !is_named && uri.is_none() {
            Access::Mention
        } else if changes && !is_input || is_destination && !only_looks {
            Access::Write
        } else {
            Access::Read
        };
        let is_possible = looks_like_one && !ends_in(PROSE) && text.len() <= MAX_PATH_BYTES;
        if access > Access::Mention || is_possible {
            paths.push((uri.map_or(text.into(), Cow::Owned), access));
        }
    }
    paths
}

/// The path of a `file:` URI, as a URL parser reads it. The host is ignored, as servers do.
pub(crate) fn of_file_uri(uri: &str) -> Option<String> {
    let is_ignored = |letter: &char| matches!(letter, '\t' | '\r' | '\n');
    let mut letters = (uri.trim_matches(|letter| letter <= ' ').chars()).filter(|c| !is_ignored(c));
    let scheme: String = letters.by_ref().take(5).collect();
    if !scheme.eq_ignore_ascii_case("file:") {
        return None;
    }
    let rest = letters.take_while(|letter| !matches!(letter, '?' | '#'));
    let rest = rest.collect::<String>().replace('\\', "/");
    let path = match rest.strip_prefix("//") {
        // Servers that only cut off the scheme take these for the start of the path.
        Some(rest) if rest.starts_with(['~', '.']) => rest,
        Some(rest) => rest.find('/').map_or(rest, |slash| &rest[slash..]),
        None => &rest,
    };
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    Some(decoded.into_owned())
}
