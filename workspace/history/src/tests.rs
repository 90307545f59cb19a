//! The recorder's edges. tests/e2e/history/ has the property tests, through real sandboxes.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::Errno;
use tempfile::TempDir;

use crate::{Changes, Counts, Editor, Origin, Recorder, Settings, Stat, Store, Undo};

struct Place {
    _folder: TempDir,
    workspace: PathBuf,
    store: Store,
}

impl Place {
    /// Each file holds its own name.
    fn with(files: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let workspace = folder.path().canonicalize().unwrap().join("workspace");
        fs::create_dir(&workspace).unwrap();
        for file in files {
            fs::write(workspace.join(file), file).unwrap();
        }
        Self {
            store: Store::new(folder.path()),
            _folder: folder,
            workspace,
        }
    }

    fn start(&self, run: &str) -> Recorder {
        let settings = Settings {
            store: self.store.clone(),
            run: run.into(),
            origin: Origin::Sandbox,
            workspace: self.workspace.clone(),
            max_age: Duration::from_hours(1),
            max_size: 1 << 20,
            exclude: Vec::new(),
            keep: Vec::new(),
            refuses_when_full: true,
        };
        Recorder::new(settings, |_| {})
    }

    fn delete(
        &self,
        recorder: &mut Recorder,
        name: &str,
        outcome: Result<(), Errno>,
    ) -> Result<(), Errno> {
        let path = self.workspace.join(name);
        let act = || outcome.and_then(|()| rustix::fs::unlink(&path));
        recorder.remove(&path, &Stat::find(&path)?.unwrap(), &(), act)
    }

    fn append(&self, recorder: &mut Recorder, name: &str, text: &str) {
        let path = self.workspace.join(name);
        let open = || Ok(File::options().append(true).open(&path).unwrap().into());
        let file = recorder.open(&path, Stat::find(&path).unwrap().as_ref(), 0, &(), open);
        File::from(file.unwrap())
            .write_all(text.as_bytes())
            .unwrap();
    }

    fn kept(&self) -> Vec<PathBuf> {
        let runs = self.store.runs(|_, error| panic!("{error}")).unwrap();
        let items = runs.iter().flat_map(|run| run.items().unwrap().0);
        items.map(|item| item.entry.path).collect()
    }
}

#[test]
fn a_delete_that_fails_is_taken_back() {
    let place = Place::with(&["a"]);
    let mut recorder = place.start("run");
    assert_eq!(
        place.delete(&mut recorder, "a", Err(Errno::IO)),
        Err(Errno::IO)
    );
    assert_eq!((recorder.finish().files, place.kept().len()), (0, 0));
}

#[test]
fn one_sessions_history_is_purged_with_all_its_commands() {
    let place = Place::with(&["a", "b", "c"]);
    for (session, file) in [("s-1", "a"), ("s-1", "b"), ("s-10", "c")] {
        let mut recorder = place.start(session);
        place.delete(&mut recorder, file, Ok(())).unwrap();
        recorder.finish();
    }
    assert_eq!(place.kept().len(), 3);
    place.store.purge_run("s-1").unwrap();
    assert_eq!(place.kept(), [PathBuf::from("c")]);
}

#[test]
fn a_file_that_is_opened_to_write_and_only_read_leaves_nothing() {
    let place = Place::with(&["a"]);
    let file = File::open(place.workspace.join("a")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    let mut recorder = place.start("run");
    place.append(&mut recorder, "a", "");
    assert_eq!(recorder.finish().counts, Counts::default());
    assert!(place.store.runs_in(&place.workspace).is_empty());
}

#[test]
fn a_log_that_grows_line_by_line_is_not_copied_for_each_line() {
    let place = Place::with(&["log"]);
    let mut recorder = place.start("run");
    // A copy for each line would take 12 MiB, and the cap is one.
    (0..500).for_each(|_| place.append(&mut recorder, "log", &"x".repeat(100)));
    let report = recorder.finish();
    assert_eq!((report.counts.changed, report.lost), (1, 0));

    let changes = Changes::read(&place.store.runs_in(&place.workspace)).unwrap();
    let mut editor = Editor::new(
        &place.store,
        &place.workspace,
        ("undo", Origin::Undo),
        Duration::ZERO,
    );
    Undo::plan(&changes.paths, &HashSet::new()).carry_out(&mut editor);
    assert_eq!(
        fs::read_to_string(place.workspace.join("log")).unwrap(),
        "log"
    );
}
