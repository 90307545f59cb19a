//! Reads from git's index the paths that are repositories of their own: `git status` runs git in
//! each. The file may be hostile, so it is read in every way that git might read it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::resolve::{read_file, read_small_file};

const MAX_INDEX_BYTES: u64 = 512 << 20;
const MAX_SHARED_INDEXES: usize = 100;
const MAX_GITLINKS: usize = 100_000;
const MAX_NAME_BYTES: usize = 4096;

const HEADER_BYTES: usize = 12;
const STAT_BYTES: usize = 40;
const LONG_NAME: usize = 0xfff;
const EXTENDED: usize = 0x4000;

/// The gitlinks of the git folder `folder`, whose settings are in `common`.
pub(super) fn gitlinks(folder: &Path, common: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let mut found = BTreeSet::new();
    let Some(index) = read(&folder.join("index"))? else {
        return Ok(found);
    };
    let config = read_small_file(&common.join("config")).unwrap_or_default();
    let names_a_hash =
        String::from_utf8_lossy(&config.to_ascii_lowercase()).contains("objectformat");
    let hash_sizes: &[usize] = if names_a_hash { &[20, 32] } else { &[20] };
    let mut collect = |data: &[u8], takes_all: bool| {
        let mut has_nameless = false;
        for &hash in hash_sizes {
            Index { data, hash }.each_entry(&mut |name, is_gitlink| {
                has_nameless |= is_gitlink && name.is_empty();
                if (is_gitlink || takes_all) && !name.is_empty() && found.len() <= MAX_GITLINKS {
                    found.insert(PathBuf::from(OsStr::from_bytes(name)));
                }
            });
        }
        has_nameless
    };
    // In a split index, an entry with no name stands for one of the shared index's.
    let has_nameless = collect(&index, false);
    let entries = fs::read_dir(folder)?.flatten();
    let shared = entries.filter(|entry| entry.file_name().as_bytes().starts_with(b"sharedindex."));
    for (count, entry) in shared.enumerate() {
        if count == MAX_SHARED_INDEXES {
            return Err(io::Error::other("it has too many shared indexes to check"));
        }
        collect(&read(&entry.path())?.unwrap_or_default(), has_nameless);
    }
    match found.len() > MAX_GITLINKS {
        true => Err(io::Error::other("it has too many submodules to check")),
        false => Ok(found),
    }
}

fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        _ => (read_file(path, MAX_INDEX_BYTES).map(Some))
            .ok_or_else(|| io::Error::other("its index cannot be read")),
    }
}

struct Index<'d> {
    data: &'d [u8],
    /// The length of an object's id.
    hash: usize,
}

/// Is given an entry's name, and whether it is a gitlink.
type Visitor<'v> = dyn FnMut(&[u8], bool) + 'v;

impl Index<'_> {
    fn number(&self, at: usize, bytes: usize) -> Option<usize> {
        let bytes = self.data.get(at..at.checked_add(bytes)?)?;
        Some((bytes.iter()).fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn each_entry(&self, visit: &mut Visitor) -> Option<()> {
        // No honest table of blocks lists more entries than the file has room for.
        let mut budget = 2 * self.data.len() / STAT_BYTES;
        self.block(HEADER_BYTES, self.number(8, 4)?, &mut budget, visit);
        // With a table of blocks, git's threads start where it says.
        let end = self.data.len().checked_sub(2 * self.hash + 12)?;
        self.data[end..].starts_with(b"EOIE").then_some(())?;
        let mut at = self.number(end + 8, 4)?;
        while self.data.get(at..at + 4)? != b"IEOT" {
            at += 8 + self.number(at + 4, 4)?;
        }
        for row in 0..self.number(at + 4, 4)?.saturating_sub(4) / 8 {
            let row = at + 12 + 8 * row;
            let (start, count) = (self.number(row, 4)?, self.number(row + 4, 4)?);
            self.block(start, count, &mut budget, visit);
        }
        Some(())
    }

    fn block(
        &self,
        mut at: usize,
        count: usize,
        budget: &mut usize,
        visit: &mut Visitor,
    ) -> Option<()> {
        let shares_prefixes = self.number(4, 4)? == 4;
        let mut name = Vec::new();
        for position in 0..count {
            *budget = budget.checked_sub(1)?;
            let is_gitlink = self.number(at + 24, 4)? & 0o170_000 == 0o160_000;
            let flags = self.number(at + STAT_BYTES + self.hash, 2)?;
            let mut start = at + STAT_BYTES + self.hash + if flags & EXTENDED == 0 { 2 } else { 4 };
            let mut kept = 0;
            if shares_prefixes {
                let dropped = self.varint(&mut start)?;
                if position > 0 {
                    kept = name.len().checked_sub(dropped)?;
                }
            }
            let rest = self.data.get(start..)?;
            let length = match flags & LONG_NAME {
                LONG_NAME => rest.iter().position(|&byte| byte == 0)?,
                whole => whole.checked_sub(kept)?,
            };
            name.truncate(kept);
            name.extend_from_slice(rest.get(..length)?);
            let usable = &name[..name.len().min(MAX_NAME_BYTES)];
            let text = std::ffi::CStr::from_bytes_until_nul(usable);
            visit(text.map_or(usable, |text| text.to_bytes()), is_gitlink);
            at = match shares_prefixes {
                true => start + length + 1,
                false => at + ((start - at + length + 8) & !7),
            };
        }
        Some(())
    }

    fn varint(&self, at: &mut usize) -> Option<usize> {
        let mut value = 0usize;
        loop {
            let byte = self.number(*at, 1)?;
            *at += 1;
            value += byte & 0x7f;
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(128)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn every_form_of_index_gives_its_gitlinks_and_a_damaged_one_no_panic() {
        for (hash, form) in [
            ("sha1", "true"),
            ("sha256", "true"),
            ("sha1", "git update-index --index-version 4"),
            ("sha1", "git update-index --skip-worktree a"),
            (
                "sha1",
                "git -c index.threads=2 update-index --index-version 4",
            ),
            ("sha1", "git update-index --split-index"),
            (
                "sha1",
                "git update-index --split-index && link 100644 lib/one && git update-index --split-index && link 160000 lib/one",
            ),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let script = format!(
                "git init -q --object-format={hash} && link() {{ git update-index --add --cacheinfo \
                 $1,$(git hash-object -w /dev/null),$2; }} && link 100644 a && link 100644 lib/on \
                 && link 160000 lib/one && link 100644 z && {form}"
            );
            let mut shell = Command::new("sh");
            let made = shell.args(["-c", &script]).current_dir(&folder).status();
            assert!(made.unwrap().success(), "{form}");
            let git = folder.path().join(".git");
            let found = gitlinks(&git, &git).unwrap();
            assert!(found.contains(Path::new("lib/one")), "{form}: {found:?}");
            assert!(found.len() == 1 || form.contains("split"), "{found:?}");

            let whole = fs::read(git.join("index")).unwrap();
            for at in 0..whole.len() {
                let mut data = whole.clone();
                data[at] = 0xff;
                for data in [&data, &whole[..at]] {
                    Index { data, hash: 20 }.each_entry(&mut |_, _| ());
                }
            }
        }
    }
}
