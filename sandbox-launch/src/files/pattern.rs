//! A path as a rule writes it: `~`, `$VAR`, `${VAR}`, `${VAR:-fallback}` and globs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::Variables;

/// A rule with its home folder and variables filled in.
#[derive(Debug, PartialEq)]
pub(super) struct Pattern {
    /// The whole rule as an absolute path, wildcards taken for plain characters.
    pub(super) literal: PathBuf,
    /// The folder before the first wildcard, and the glob to match beneath it.
    pub(super) glob: Option<(PathBuf, String)>,
}

pub(super) struct Surroundings<'a> {
    pub(super) workspace: &'a Path,
    pub(super) home: Option<&'a Path>,
    pub(super) variables: &'a Variables,
}

/// Part of a rule. Only what the rule itself says can be a wildcard.
enum Piece<'t> {
    Written(&'t str),
    Filled(OsString),
}

impl Surroundings<'_> {
    pub(super) fn expand(&self, rule: &str) -> Result<Pattern, String> {
        // Everything beneath a folder is the folder, which needs no walk.
        let rule = rule
            .strip_suffix("/**")
            .filter(|rest| !rest.is_empty())
            .unwrap_or(rule);
        let mut pieces = Vec::new();
        self.fill(rule, &mut pieces)?;
        let mut literal = OsString::new();
        let mut glob: Option<(OsString, String)> = None;
        for piece in &pieces {
            match (piece, &mut glob) {
                (Piece::Written(text), Some((_, glob))) => glob.push_str(text),
                (Piece::Filled(text), Some((_, glob))) => {
                    glob.push_str(&globset::escape(&text.to_string_lossy()))
                }
                (Piece::Written(text), None) => glob = split_at_wildcard(&literal, text),
                (Piece::Filled(_), None) => {}
            }
            match piece {
                Piece::Written(text) => literal.push(text),
                Piece::Filled(text) => literal.push(text),
            }
        }
        let glob =
            glob.map(|(base, glob)| (self.workspace.join(base), glob.trim_end_matches('/').into()));
        Ok(Pattern {
            literal: self.workspace.join(literal),
            glob,
        })
    }

    fn fill<'t>(&self, mut text: &'t str, pieces: &mut Vec<Piece<'t>>) -> Result<(), String> {
        if let Some(rest) = text.strip_prefix('~') {
            if !rest.is_empty() && !rest.starts_with('/') {
                return Err("`~name` is not understood; write the folder out, or `./~name`".into());
            }
            pieces.push(Piece::Filled(
                self.home.ok_or("there is no home folder")?.into(),
            ));
            text = rest;
        }
        while let Some((before, after)) = text.split_once('$') {
            pieces.push(Piece::Written(before));
            let (reference, rest) = match after.strip_prefix('{') {
                Some(inner) => inner.split_once('}').ok_or("`${` is not closed")?,
                None => after.split_at(
                    after
                        .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                        .unwrap_or(after.len()),
                ),
            };
            let (name, fallback) = reference
                .split_once(":-")
                .map_or((reference, None), |(name, fallback)| (name, Some(fallback)));
            match (
                self.variables.get(name).filter(|value| !value.is_empty()),
                fallback,
            ) {
                _ if name.is_empty() => pieces.push(Piece::Written("$")),
                (Some(value), _) => pieces.push(Piece::Filled(value.into())),
                (None, Some(fallback)) => self.fill(fallback, pieces)?,
                (None, None) => {
                    return Err(format!(
                        "${name} is not set; set it, or write ${{{name}:-FALLBACK}}"
                    ));
                }
            }
            text = rest;
        }
        pieces.push(Piece::Written(text));
        Ok(())
    }
}

/// If `text` has a wildcard: the folder that `before` and `text` name up to it, and the glob so far.
fn split_at_wildcard(before: &OsString, text: &str) -> Option<(OsString, String)> {
    use std::os::unix::ffi::OsStringExt;
    let (plain, wild) = text.split_at(text.find(['*', '?', '[', '{'])?);
    let mut folder = [before.as_encoded_bytes(), plain.as_bytes()].concat();
    let name = folder.split_off(
        folder
            .iter()
            .rposition(|&byte| byte == b'/')
            .map_or(0, |at| at + 1),
    );
    Some((
        OsString::from_vec(folder),
        globset::escape(&String::from_utf8_lossy(&name)) + wild,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(rule: &str) -> Result<Pattern, String> {
        Surroundings {
            workspace: Path::new("/w[1]"),
            home: Some(Path::new("/h")),
            variables: &Variables::from_iter([("DATA", "/srv/[data]")]),
        }
        .expand(rule)
    }

    #[test]
    fn plain_paths_are_filled_in() {
        for (rule, path) in [
            (".", "/w[1]"),
            ("out/**", "/w[1]/out"),
            ("~", "/h"),
            ("$DATA/x", "/srv/[data]/x"),
            ("${DATA}2", "/srv/[data]2"),
            ("${NONE:-~/.config}/tool", "/h/.config/tool"),
            ("a$/~", "/w[1]/a$/~"),
        ] {
            assert_eq!(
                expand(rule),
                Ok(Pattern {
                    literal: path.into(),
                    glob: None
                }),
                "{rule}"
            );
        }
    }

    #[test]
    fn only_written_wildcards_count() {
        assert_eq!(
            expand("**/.env").unwrap().glob,
            Some(("/w[1]".into(), "**/.env".into()))
        );
        assert_eq!(
            expand("$DATA*/k").unwrap().glob,
            Some(("/srv".into(), "[[]data[]]*/k".into()))
        );
    }

    #[test]
    fn what_cannot_be_filled_in_is_an_error() {
        assert!(expand("$NONE/x").unwrap_err().contains("$NONE is not set"));
        assert!(expand("${DATA").is_err());
        assert!(expand("~root/x").is_err());
    }
}
