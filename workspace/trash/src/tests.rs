//! The way in for a file server, and a seeded run of random changes that a restore must undo.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use egressd_sandbox_launch::{Mount, Mounts};
use rustix::fs::{AtFlags, CWD};
use rustix::io::{Errno, Result};
use tempfile::TempDir;

use crate::{Item, Outcome, RenameFlags, Restorer, Settings, Store, Trash};

/// More than a tick of the clock that stamps files.
const TICK: Duration = Duration::from_millis(25);

struct Place {
    _folder: TempDir,
    workspace: PathBuf,
    store: Store,
}

impl Place {
    /// Each file holds its own path.
    fn with(files: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let workspace = folder.path().canonicalize().unwrap().join("workspace");
        for file in files {
            fs::create_dir_all(workspace.join(file).parent().unwrap()).unwrap();
            fs::write(workspace.join(file), file).unwrap();
        }
        Self {
            store: Store::new(folder.path()),
            _folder: folder,
            workspace,
        }
    }

    fn start(&self, run: &str) -> Trash {
        let mut mounts = Mounts::default();
        mounts.set(&self.workspace, Mount::Write);
        mounts.set(self.workspace.join("hidden"), Mount::Hide);
        let settings = Settings {
            store: self.store.clone(),
            run: run.into(),
            started: SystemTime::now(),
            workspace: self.workspace.clone(),
            mounts,
            reserved: Vec::new(),
            max_age: Duration::from_hours(1),
            max_size: 1 << 20,
            exclude: Vec::new(),
            keep: Vec::new(),
            refuses_when_full: true,
        };
        std::thread::sleep(TICK);
        Trash::new(settings, |_| {})
    }

    fn delete(&self, trash: &Trash, path: &str, flags: AtFlags) -> Result<()> {
        let delete = || rustix::fs::unlinkat(CWD, self.workspace.join(path), flags);
        trash.delete(path.as_ref(), !flags.is_empty(), 0, delete)
    }

    fn rename(&self, trash: &Trash, from: &str, to: &str, flags: RenameFlags) -> Result<()> {
        let [source, target] = [from, to].map(|path| self.workspace.join(path));
        let rename = || rustix::fs::renameat_with(CWD, source, CWD, target, flags);
        trash.rename(from.as_ref(), to.as_ref(), flags, 0, rename)
    }

    fn items(&self) -> Vec<Item> {
        let runs = self.store.runs(|_, error| panic!("{error}")).unwrap();
        runs.iter().flat_map(|run| run.items().unwrap().0).collect()
    }
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Option<String>> {
    let mut found = BTreeMap::new();
    for path in folder.read_dir().unwrap().map(|one| one.unwrap().path()) {
        if path.is_dir() {
            found.extend(contents(&path));
        }
        found.insert(path.clone(), fs::read_to_string(path).ok());
    }
    found
}

#[test]
fn whatever_is_moved_first_a_restore_gives_the_first_tree() {
    const FILES: [&str; 6] = ["a/a/a", "a/a/b", "a/b", "b/a", "b/b/c", "c"];
    for seed in 1..=40u64 {
        let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let mut below = |bound: usize| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            (state >> 33) as usize % bound
        };
        let place = Place::with(&FILES);
        let (before, trash) = (contents(&place.workspace), place.start("run"));
        for _ in 0..60 {
            let [from, to] = [(); 2].map(|()| {
                let parts = (0..=below(3)).map(|_| ["a", "b", "c"][below(3)]);
                parts.collect::<Vec<_>>().join("/")
            });
            let _ = match below(8) {
                0 => place.delete(&trash, &from, AtFlags::empty()),
                1 => place.delete(&trash, &from, AtFlags::REMOVEDIR),
                2 => place.rename(&trash, &from, &to, RenameFlags::EXCHANGE),
                3 => place.rename(&trash, &from, &to, RenameFlags::NOREPLACE),
                _ => place.rename(&trash, &from, &to, RenameFlags::empty()),
            };
        }
        for (path, content) in contents(&place.workspace).into_iter().rev() {
            let path = path.strip_prefix(&place.workspace).unwrap();
            let flags = content.map_or(AtFlags::REMOVEDIR, |_| AtFlags::empty());
            place.delete(&trash, path.to_str().unwrap(), flags).unwrap();
        }
        assert_eq!(trash.finish().files, FILES.len() as u64, "seed {seed}");
        let mut restorer = Restorer::new(&place.workspace).unwrap();
        let check = |_: &Item, outcome: &Outcome| assert!(matches!(outcome, Outcome::Restored));
        restorer.restore(place.items(), [], check).unwrap();
        assert_eq!(contents(&place.workspace), before, "seed {seed}");
    }
}

#[test]
fn a_hidden_file_is_refused_even_with_no_mount_over_it() {
    let place = Place::with(&["hidden/key", "plain"]);
    let trash = place.start("run");
    let outcomes = ["hidden/key", "plain"].map(|path| place.delete(&trash, path, AtFlags::empty()));
    assert_eq!(outcomes, [Err(Errno::ROFS), Ok(())]);
    assert_eq!(place.items().len(), 1);
}

#[test]
fn a_delete_that_fails_is_taken_back() {
    let place = Place::with(&["a"]);
    let trash = place.start("run");
    let outcome = trash.delete::<()>("a".as_ref(), false, 0, || Err(Errno::IO));
    assert_eq!((outcome, place.items().len()), (Err(Errno::IO), 0));
    assert_eq!(trash.finish().files, 0);
}

#[test]
fn one_sessions_trash_is_purged_with_all_its_commands() {
    let place = Place::with(&["a", "b", "c"]);
    for (session, file) in [("s-1", "a"), ("s-1", "b"), ("s-10", "c")] {
        let trash = place.start(session);
        place.delete(&trash, file, AtFlags::empty()).unwrap();
        trash.finish();
    }
    assert_eq!(place.items().len(), 3);
    place.store.purge_run("s-1").unwrap();
    let left: Vec<_> = place
        .items()
        .into_iter()
        .map(|one| one.entry.path)
        .collect();
    assert_eq!(left, [Path::new("c")]);
}
