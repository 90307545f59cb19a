//! Tests of the whole crate on real files, and what they share.

mod encoding;
mod index;
mod pressure;
mod reading;
mod retention;
mod tampering;
mod writing;

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tempfile::TempDir;

use crate::queue::Batch;
use crate::store::{Chain, Store};
use crate::*;

/// A state folder.
struct State(TempDir);

impl State {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A copy of the state folder at `from`.
    fn copy_of(from: &Path) -> Self {
        let state = Self::new();
        let mut copy = std::process::Command::new("cp");
        assert!(
            copy.arg("-R")
                .arg(from.join("."))
                .arg(state.path())
                .status()
                .unwrap()
                .success()
        );
        state
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn open(&self) -> Log {
        Log::open(self.path(), Options::default()).unwrap()
    }

    /// A run whose every step, and whose clock, the test controls.
    fn scripted_run(&self) -> ScriptedRun {
        let run = RunId(keys::random().unwrap());
        let chain = Chain::new(run).unwrap();
        ScriptedRun {
            run,
            store: Store::open(self.path(), &chain, 1 << 20).unwrap(),
            chain,
        }
    }

    /// The database, as someone who edits it has it.
    fn db(&self) -> Connection {
        Connection::open(self.path().join(DATABASE)).unwrap()
    }

    fn key(&self) -> PublicKey {
        PublicKey::of_installation(self.path()).unwrap()
    }

    fn head(&self) -> Option<Head> {
        Head::of_installation(self.path()).unwrap()
    }

    fn verify(&self) -> Outcome {
        verify(self.path(), &[self.key()], self.head().as_slice()).unwrap()
    }

    #[track_caller]
    fn intact(&self) -> Outcome {
        let outcome = self.verify();
        assert_eq!(outcome.damage, None);
        outcome
    }

    fn read<T>(&self, filter: &Filter, pick: impl Fn(&Record<'_>) -> T) -> Vec<T> {
        let mut picked = Vec::new();
        let keep = |record: &Record<'_>| {
            picked.push(pick(record));
            Ok::<_, Error>(())
        };
        Reader::open(self.path())
            .unwrap()
            .scan(filter, 0, keep)
            .unwrap();
        picked
    }

    fn all<T>(&self, pick: impl Fn(&Record<'_>) -> T) -> Vec<T> {
        self.read(&Filter::default(), pick)
    }
}

struct ScriptedRun {
    run: RunId,
    store: Store,
    chain: Chain,
}

impl ScriptedRun {
    fn write(&mut self, time: i64, events: &[Event<'_>]) {
        let mut batch = Batch::default();
        for event in events {
            batch.push(event, time);
        }
        self.store.append(&mut self.chain, &batch, false).unwrap();
    }

    /// Writes `count` events that differ from each other.
    fn fetch(&mut self, time: i64, count: u64) {
        let events: Vec<_> = (0..count)
            .map(|n| allowed().bytes(n, time as u64))
            .collect();
        self.write(time, &events);
    }

    fn close(mut self) {
        self.store
            .append(&mut self.chain, &Batch::default(), true)
            .unwrap();
    }
}

fn allowed() -> Event<'static> {
    Event::new(Kind::Network, Verdict::Allow)
        .host("example.com", 443)
        .target("GET /")
}

fn denied() -> Event<'static> {
    Event::new(Kind::Network, Verdict::Deny)
        .host("other.example", 443)
        .rule("default")
}

#[track_caller]
fn wait_until(mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The same `cases` on every run.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(6);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
