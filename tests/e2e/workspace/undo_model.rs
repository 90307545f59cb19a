//! Seeded sequences of an agent's changes, with the user's edits in between: an undo leaves each
//! file as the user last had it, also after egressd has been killed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;

use super::{Place, on_both_backends};
use crate::kit::{self, Signal};

const SEEDS: std::ops::Range<u64> = 0..8;
const STEPS: usize = 40;
const FOLDERS: &[&str] = &["d1", "d2", "d1/d3", "d2/d3"];
const NAMES: &[&str] = &["f1", "f2", "f3"];
/// `A` and `B` stand for files, `D` and `E` for folders, and `N` for the step's number.
const COMMANDS: &[&str] = &[
    "echo agent N > A",
    "echo agent N >> A",
    ": > A",
    "sed -i 1iagent A",
    "truncate -s 3 A",
    "rm A",
    "mv -T A B",
    "cp A B",
    "chmod 700 A",
    "ln -sfT nowhere/N A",
    "mkdir -p D",
    "rm -r D",
    "mv -T D E",
    "cp -rT D E",
    "git reset -q --hard",
    "git clean -qfd",
    "git stash -qu",
    "git add -A && git commit -qm N",
];

/// Each file's mode and content, or each link's target.
type Tree = BTreeMap<PathBuf, String>;

fn describe(path: &Path) -> Option<String> {
    let found = path
        .symlink_metadata()
        .ok()
        .filter(|found| !found.is_dir())?;
    Some(match found.is_symlink() {
        true => format!("{:?}", path.read_link().unwrap()),
        false => format!(
            "{:o} {:?}",
            found.permissions().mode(),
            fs::read_to_string(path).unwrap()
        ),
    })
}

fn tree(folder: &Path) -> Tree {
    let mut found = Tree::new();
    for path in folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        match describe(&path) {
            Some(file) => _ = found.insert(path, file),
            None if !path.ends_with(".git") => found.extend(tree(&path)),
            None => {}
        }
    }
    found
}

fn file(random: &mut Rng) -> String {
    let folder = random
        .choice(FOLDERS)
        .filter(|_| random.u8(..4) > 0)
        .unwrap_or(&".");
    format!("{folder}/{}", random.choice(NAMES).unwrap())
}

fn command(random: &mut Rng, number: usize) -> String {
    let folder = |random: &mut Rng| random.choice(FOLDERS).unwrap().to_string();
    let words = [
        ("A", file(random)),
        ("B", file(random)),
        ("D", folder(random)),
        ("E", folder(random)),
    ];
    let fill = |word: &str| {
        let found = words.iter().find(|(letter, _)| *letter == word);
        found.map_or_else(
            || word.replace('N', &number.to_string()),
            |(_, name)| name.clone(),
        )
    };
    let words: Vec<_> = random
        .choice(COMMANDS)
        .unwrap()
        .split(' ')
        .map(fill)
        .collect();
    format!("({}) >/dev/null 2>&1", words.join(" "))
}

fn check(place: Place, seed: u64) {
    let (world, mut random, mut log) = (place.world, Rng::with_seed(seed), Vec::new());
    place.host("find . -mindepth 1 -delete; git init -q; mkdir -p d1/d3 d2; for f in f1 f2 d1/f1 d1/d3/f2 d2/f3; do echo $f > $f; done; \
        git add -A; git commit -qm one; echo unsaved >> f1; echo untracked > d1/f2");
    let (mut expected, mut written) = (tree(&world.workspace), BTreeSet::new());
    let agent = place.agent();
    for number in 0..STEPS {
        log.push(command(&mut random, number));
        agent.does(log.last().unwrap());
        if random.u8(..3) > 0 {
            continue;
        }
        let name = file(&mut random);
        let path: PathBuf = world.path(&name).components().collect();
        let edit = match random.u8(..4) {
            // Nothing would show that a file was there, between two of the agent's changes.
            0 if describe(&path).is_some() && !written.contains(&path) => format!("rm {name}"),
            1 if path.is_file() => format!("echo user {number} >> {name}"),
            2 if path.is_file() => format!("echo user {number} > {name}"),
            _ => format!(
                "mkdir -p $(dirname {name}) && echo user {number} > ~/draft && mv -T ~/draft {name}"
            ),
        };
        place.host(&edit);
        log.push(format!("USER: {edit}"));
        expected.remove(&path);
        expected.extend(describe(&path).map(|file| (path.clone(), file)));
        written.insert(path);
    }
    if seed.is_multiple_of(2) {
        agent.ends().ok();
    } else {
        let burst: Vec<_> = (STEPS..STEPS * 3)
            .map(|number| command(&mut random, number) + "\n")
            .collect();
        agent.0.send(burst.concat());
        std::thread::sleep(Duration::from_millis(random.u64(5..120)));
        agent.0.signal(Signal::KILL);
        agent.0.wait();
        kit::wait_until("the sandbox has gone", || {
            world.sh("pgrep -f 'egressd-launche[r]'").run().code != 0
        });
    }
    let undo = place.egressd("undo");
    assert!(
        undo.code <= 1 && !undo.stderr.contains("not taken back"),
        "seed {seed}: {undo:?}\n{log:#?}"
    );
    assert_eq!(
        tree(&world.workspace),
        expected,
        "seed {seed}: {undo:?}\n{log:#?}"
    );
}

#[test]
fn an_undo_leaves_exactly_the_users_files() {
    on_both_backends(|place| SEEDS.for_each(|seed| check(place, seed)));
}
