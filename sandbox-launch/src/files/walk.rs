//! Finds what globs match. All the recursive globs beneath one folder share one walk of it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use globset::{Candidate, Glob, GlobBuilder, GlobSet, GlobSetBuilder};

/// Each match becomes a mount.
const MAX_MATCHES: usize = 10_000;

/// One glob beneath one folder, and what it has matched.
pub(super) struct Search {
    pub(super) base: PathBuf,
    pub(super) glob: String,
    /// Whether a folder that cannot be listed counts as a match, since it may hold one.
    pub(super) restricts: bool,
    pub(super) found: Vec<PathBuf>,
}

/// Fills in each search's matches. An error comes with the index of the search at fault.
pub(super) fn run(searches: &mut [Search]) -> Result<(), (usize, String)> {
    let is_recursive = |search: &Search| search.glob.contains("**");
    let mut recursive: Vec<usize> = Vec::new();
    for (index, search) in searches.iter_mut().enumerate() {
        match is_recursive(search) {
            true => recursive.push(index),
            false => list_level_by_level(search).map_err(|why| (index, why))?,
        }
    }
    recursive.sort_by(|&a, &b| searches[a].base.cmp(&searches[b].base));
    while let Some(&first) = recursive.first() {
        let root = searches[first].base.clone();
        let count = recursive
            .iter()
            .take_while(|&&index| searches[index].base.starts_with(&root))
            .count();
        let sharing: Vec<_> = recursive.drain(..count).collect();
        let globs = compile_beneath(&root, &sharing, searches)?;
        walk(&root, &globs, &sharing, searches);
    }
    match searches
        .iter()
        .position(|search| search.found.len() > MAX_MATCHES)
    {
        Some(index) => Err((
            index,
            format!("it matches more than {MAX_MATCHES} paths; name their folder instead"),
        )),
        None => Ok(()),
    }
}

fn compile(glob: &str) -> Result<Glob, String> {
    GlobBuilder::new(glob)
        .literal_separator(true)
        .build()
        .map_err(|error| error.kind().to_string())
}

fn compile_beneath(
    root: &Path,
    sharing: &[usize],
    searches: &[Search],
) -> Result<GlobSet, (usize, String)> {
    let mut globs = GlobSetBuilder::new();
    for &index in sharing {
        let Search { base, glob, .. } = &searches[index];
        let between = base.strip_prefix(root).unwrap_or(base).to_string_lossy();
        let whole = Path::new(&globset::escape(&between)).join(glob);
        globs.add(compile(&whole.to_string_lossy()).map_err(|why| (index, why))?);
    }
    globs
        .build()
        .map_err(|error| (sharing[0], error.to_string()))
}

fn list_level_by_level(search: &mut Search) -> Result<(), String> {
    let mut level = vec![search.base.clone()];
    for part in search.glob.split('/').filter(|part| !part.is_empty()) {
        let matcher = compile(part)?.compile_matcher();
        for folder in std::mem::take(&mut level).into_iter().take(MAX_MATCHES + 1) {
            match fs::read_dir(&folder) {
                Ok(entries) => level.extend(
                    entries
                        .flatten()
                        .filter(|entry| matcher.is_match(entry.file_name()))
                        .map(|entry| entry.path()),
                ),
                Err(error) if search.restricts && is_closed(&error) => search.found.push(folder),
                Err(_) => {}
            }
        }
        if level.len() > MAX_MATCHES {
            break;
        }
    }
    search.found.extend(level);
    Ok(())
}

/// Symbolic links to folders are not entered.
fn walk(root: &Path, globs: &GlobSet, sharing: &[usize], searches: &mut [Search]) {
    let mut folders = vec![PathBuf::new()];
    let mut matched = Vec::new();
    while let Some(folder) = folders.pop() {
        let whole = root.join(&folder);
        let entries = match fs::read_dir(&whole) {
            _ if whole == Path::new("/proc") || whole == Path::new("/sys") => continue,
            Ok(entries) => entries,
            Err(error) => {
                for &index in sharing {
                    let search = &mut searches[index];
                    if search.restricts && is_closed(&error) && whole.starts_with(&search.base) {
                        search.found.push(whole.clone());
                    }
                }
                continue;
            }
        };
        for entry in entries.flatten() {
            let path = folder.join(entry.file_name());
            globs.matches_candidate_into(&Candidate::new(&path), &mut matched);
            for &glob in &matched {
                let found = &mut searches[sharing[glob]].found;
                found.extend((found.len() <= MAX_MATCHES).then(|| root.join(&path)));
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path);
            }
        }
    }
}

fn is_closed(error: &std::io::Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_glob_gets_its_own_matches() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        fs::create_dir_all(root.join("a/b")).unwrap();
        for file in [".env", "a/b/.env", "top.pem", "a/one.pem", "a/b/two.pem"] {
            fs::write(root.join(file), "").unwrap();
        }
        let mut searches = [
            ("", "**/.env"),
            ("a", "**/*.pem"),
            ("", "*.pem"),
            ("", "*/*.pem"),
        ]
        .map(|(base, glob)| Search {
            base: root.join(base),
            glob: glob.into(),
            restricts: true,
            found: Vec::new(),
        });
        run(&mut searches).unwrap();
        let expected: [&[&str]; 4] = [
            &[".env", "a/b/.env"],
            &["a/b/two.pem", "a/one.pem"],
            &["top.pem"],
            &["a/one.pem"],
        ];
        for (mut search, expected) in searches.into_iter().zip(expected) {
            search.found.sort();
            assert_eq!(
                search.found,
                expected
                    .iter()
                    .map(|path| root.join(path))
                    .collect::<Vec<_>>()
            );
        }
    }
}
