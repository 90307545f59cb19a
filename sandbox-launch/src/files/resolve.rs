//! Follows a path to where it really leads, and remembers the symbolic links on the way.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Resolved {
    /// Has no symbolic link in it. From where it stops existing, it is as written.
    pub(super) real: PathBuf,
    pub(super) links: Vec<PathBuf>,
    pub(super) exists: bool,
}

/// Resolves the absolute `path`. `known` are folders with no link in their paths, which saves calls.
pub(super) fn resolve(path: &Path, known: &[&Path]) -> Resolved {
    let start = known
        .iter()
        .find_map(|folder| Some((*folder, path.strip_prefix(folder).ok()?)));
    let (real, rest) = start.unwrap_or((Path::new("/"), path));
    let mut resolved = Resolved {
        real: real.into(),
        links: Vec::new(),
        exists: true,
    };
    resolved.follow(rest);
    resolved
}

/// Where the absolute `path` leads, through links to what does not exist yet too.
pub fn real_path(path: &Path) -> PathBuf {
    resolve(path, &[]).real
}

impl Resolved {
    /// Resolves `name` in this folder.
    pub(super) fn join(&self, name: &str) -> Self {
        let mut inner = self.clone();
        match self.exists {
            true => inner.follow(name.as_ref()),
            false => inner.real.push(name),
        }
        inner
    }

    fn follow(&mut self, path: &Path) {
        for component in path.components() {
            match component {
                Component::RootDir => self.real = "/".into(),
                Component::ParentDir => _ = self.real.pop(),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    self.real.push(name);
                    self.step();
                }
            }
        }
    }

    fn step(&mut self) {
        // Asked even past a missing folder, since `..` may have led back out of it.
        match self.real.read_link() {
            Ok(target) if self.links.len() < MAX_LINKS => {
                self.links.push(self.real.clone());
                self.real.pop();
                self.follow(&target);
            }
            Ok(_) => self.exists = false,
            Err(error) => self.exists = error.kind() == std::io::ErrorKind::InvalidInput,
        }
    }
}

/// Reads a regular file of at most 1 MiB. A workspace may hold a FIFO or a device in its place.
pub fn read_small_file(path: &Path) -> Option<Vec<u8>> {
    read_file(path, MAX_FILE_BYTES)
}

pub(super) fn read_file(path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
    let found = path
        .metadata()
        .ok()
        .filter(|found| found.is_file() && found.len() <= max_bytes)?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let mut content = Vec::with_capacity(found.len() as usize + 1);
    file.take(max_bytes).read_to_end(&mut content).ok()?;
    Some(content)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_and_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("a/b", root.join("first")).unwrap();
        symlink(root.join("first/.."), root.join("second")).unwrap();
        symlink("loop", root.join("loop")).unwrap();

        let found = resolve(&root.join("second/b"), &[]);
        assert_eq!((found.real, found.exists), (root.join("a/b"), true));
        assert_eq!(found.links, [root.join("second"), root.join("first")]);
        let missing = resolve(&root.join("first/new/file"), &[&root]);
        assert_eq!(
            (missing.real, missing.exists),
            (root.join("a/b/new/file"), false)
        );
        assert!(!resolve(&root.join("loop/x"), &[]).exists);
    }
}
