//! Reads a workspace's `.env` files, forgivingly: a line that is not understood
//! costs only itself. Nothing in them is expanded or run.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use egressd_sandbox_launch::files::read_small_file;

/// Looked for by name, since only so much of a very large folder is listed.
const USUAL: [&str; 5] = [
    ".env",
    ".env.local",
    ".env.development",
    ".env.production",
    ".env.test",
];
const MAX_ENTRIES_LISTED: usize = 1000;
const MAX_FILES: usize = 32;
const MAX_VARIABLES_IN_A_FILE: usize = 1000;
/// Such files are committed, and their values are made up.
const EXAMPLE_WORDS: [&str; 4] = ["example", "sample", "template", "dist"];

/// Those at the top of the workspace, which are read before the command starts.
pub(super) fn variables_in(workspace: &Path) -> Vec<(String, String)> {
    let listed = std::fs::read_dir(workspace)
        .into_iter()
        .flatten()
        .take(MAX_ENTRIES_LISTED);
    let others: BTreeSet<_> = listed
        .flatten()
        .map(|entry| entry.file_name())
        .filter(|name| is_env_file(name) && !USUAL.iter().any(|usual| name == usual))
        .collect();
    let names = USUAL
        .map(OsString::from)
        .into_iter()
        .chain(others)
        .take(MAX_FILES);
    names
        .flat_map(|name| variables_of(&workspace.join(name)))
        .collect()
}

pub(super) fn variables_of(file: &Path) -> Vec<(String, String)> {
    read_small_file(file).map_or_else(Vec::new, |content| variables_from(&content))
}

pub(super) fn variables_from(content: &[u8]) -> Vec<(String, String)> {
    parse(&decode(content))
}

pub(super) fn is_env_file(name: &OsStr) -> bool {
    let bytes = name.as_encoded_bytes();
    (bytes.starts_with(b".env.") || bytes.ends_with(b".env"))
        && !(name.to_string_lossy().split('.')).any(|word| EXAMPLE_WORDS.contains(&word))
}

/// PowerShell's `>` writes UTF-16.
fn decode(content: &[u8]) -> String {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
    };
    let text = match content {
        [0xFF, 0xFE, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(content).into_owned(),
    };
    text.trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

fn parse(mut text: &str) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    while !text.is_empty() && variables.len() < MAX_VARIABLES_IN_A_FILE {
        let (line, mut rest) = text.split_once('\n').unwrap_or((text, ""));
        if let Some((name, value)) = line.split_once('=')
            // A secret that was commented out is a secret still.
            && let Some(name) = name.trim_start_matches(['#', ' ', '\t']).split_whitespace().next_back()
        {
            let onwards = &text[line.len() - value.trim_start().len()..];
            let value = match quoted(onwards)
                .filter(|(value, _)| !line.trim_start().starts_with('#') || !value.contains('\n'))
            {
                Some((value, after)) => {
                    rest = after.split_once('\n').map_or("", |(_, next)| next);
                    value
                }
                None => value.split(" #").next().unwrap_or(value).trim().to_owned(),
            };
            variables.push((name.to_owned(), value));
        }
        text = rest;
    }
    variables
}

/// The value in quotes at the start of `text`, which may span lines, and what follows it.
fn quoted(text: &str) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let quote = characters
        .next()
        .filter(|first| matches!(first, '"' | '\'' | '`'))?;
    let mut value = String::new();
    loop {
        match characters.next()? {
            end if end == quote => return Some((value, characters.as_str())),
            '\\' if quote == '"' => match characters.next()? {
                'n' => value.push('\n'),
                escaped @ ('"' | '\\' | '$') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            plain => value.push(plain),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_dotenv_libraries_read_them() {
        let text = "\u{feff}A=one\r\nexport B = \"t\\\"wo\" # note\r\nnot a line\nC='three\nD=lines'\n\
            # E=old\nF=a#b # note\nG=\"unclosed\nH=\nI=é";
        let found = parse(&decode(text.as_bytes()));
        let expected = [
            ("A", "one"),
            ("B", "t\"wo"),
            ("C", "three\nD=lines"),
            ("E", "old"),
            ("F", "a#b"),
            ("G", "\"unclosed"),
            ("H", ""),
            ("I", "é"),
        ];
        assert_eq!(
            found,
            expected.map(|(name, value)| (name.to_owned(), value.to_owned()))
        );
        assert_eq!(decode(b"\xFF\xFEA\0=\0b\0"), "A=b");
    }
}
