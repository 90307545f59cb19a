//! Opening, recording and closing, alone and with other writers.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn a_closed_run_is_whole_and_its_end_is_signed() {
    let state = State::new();
    let log = state.open();
    let run = log.run();
    (0..3000).for_each(|n| log.recorder().record(&allowed().bytes(n, 0)));
    log.close().unwrap();
    let read = state.all(|record| (record.run, record.seq, record.event.bytes_up));
    assert_eq!(
        read,
        (0..3000)
            .map(|n| (run, n + 1, n as u64))
            .collect::<Vec<_>>()
    );
    let outcome = state.intact();
    assert_eq!(
        (outcome.events, outcome.runs, outcome.open_runs),
        (3000, 1, vec![])
    );
    assert_eq!(Some(outcome.head), state.head());
}

#[test]
fn events_are_written_unasked_and_the_run_shows_as_open_until_it_is_dropped() {
    let state = State::new();
    let log = state.open();
    for written in 1..=2 {
        log.recorder().record(&allowed());
        wait_until(|| log.recorder().stats().written == written);
    }
    assert_eq!(state.intact().open_runs, [log.run()]);
    drop(log);
    assert_eq!(state.intact().open_runs, []);
}

#[test]
fn many_writers_start_one_log_and_lose_nothing() {
    let state = State::new();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let log = state.open();
                for round in 1..=4 {
                    (0..100).for_each(|_| log.recorder().record(&allowed()));
                    wait_until(|| log.recorder().stats().written == round * 100);
                    state.intact();
                }
                log.close().unwrap();
            });
        }
    });
    let outcome = state.intact();
    assert_eq!(
        (outcome.events, outcome.runs, outcome.open_runs),
        (3200, 8, vec![])
    );
}

#[test]
fn a_flood_of_like_denials_becomes_counted_events() {
    let state = State::new();
    let log = state.open();
    // While this is held, nothing is written, so the flood falls into at most two batches.
    let db = state.db();
    db.execute_batch("BEGIN IMMEDIATE").unwrap();
    (0..5000).for_each(|_| log.recorder().record(&denied()));
    log.recorder().record(&denied().client("unlike"));
    (0..20).for_each(|_| log.recorder().record(&denied().bytes(1, 0)));
    drop(db);
    log.close().unwrap();
    let events = state.all(|record| {
        (
            record.event.count,
            record.event.client.len(),
            record.event.bytes_up,
        )
    });
    let (flood, others) = events.split_at(events.len() - 21);
    assert!(flood.len() <= 16, "{flood:?}");
    assert_eq!(flood.iter().map(|event| event.0).sum::<u32>(), 5000);
    assert_eq!(others[0], (1, 6, 0));
    assert_eq!(others[1..], [(1, 0, 1); 20]);
}

#[test]
fn the_key_and_the_log_are_for_their_owner_alone() {
    let state = State::new();
    state.open().close().unwrap();
    for name in [
        "audit.db",
        "audit.db-wal",
        "audit-keys",
        "audit-keys/installation.key",
    ] {
        let mode = fs::metadata(state.path().join(name))
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o077, 0, "{name}");
    }
}

#[test]
fn what_is_not_this_releases_log_is_refused_and_left_alone() {
    let refusal = |state: &State| {
        Log::open(state.path(), Options::default())
            .unwrap_err()
            .to_string()
    };

    let other = State::new();
    other
        .db()
        .execute_batch("CREATE TABLE notes (text)")
        .unwrap();
    let before = fs::read(other.path().join(DATABASE)).unwrap();
    assert!(refusal(&other).contains("is not an egressd audit log"));
    assert_eq!(fs::read(other.path().join(DATABASE)).unwrap(), before);

    let newer = State::new();
    newer.open().close().unwrap();
    newer.db().execute_batch("PRAGMA user_version = 2").unwrap();
    assert!(refusal(&newer).ends_with("upgrade egressd"));

    let spoiled = State::new();
    spoiled.open().close().unwrap();
    fs::write(spoiled.path().join("audit-keys/installation.key"), "short").unwrap();
    assert!(refusal(&spoiled).contains("is not an installation key"));
}

#[test]
fn a_database_removed_under_a_writer_is_made_anew_and_the_gap_shows() {
    let state = State::new();
    let log = state.open();
    log.recorder().record(&allowed());
    wait_until(|| log.recorder().stats().written == 1);
    fs::remove_file(state.path().join(DATABASE)).unwrap();
    log.recorder().record(&denied());
    log.close().unwrap();
    assert_eq!(
        state.all(|record| (record.id, record.event.verdict)),
        [(2, Verdict::Deny)]
    );
    let damage = state.verify().damage.unwrap();
    assert_eq!(
        (damage.fault, damage.first, damage.last),
        (Fault::Missing, 1, 1)
    );
}

#[test]
fn a_head_that_a_kill_left_behind_does_no_harm() {
    let state = State::new();
    let head_file = state.path().join("audit-keys/head");
    let mut killed = state.scripted_run();
    killed.fetch(1, 2);
    let stale = fs::read(&head_file).unwrap();
    killed.fetch(2, 2);
    fs::write(&head_file, stale).unwrap();
    assert_eq!(state.intact().events, 4);
    state.scripted_run().fetch(3, 1);
    assert_eq!(state.intact().events, 5);
}

#[test]
fn a_series_of_short_runs_keeps_the_write_ahead_log_small() {
    let state = State::new();
    for _ in 0..120 {
        let log = state.open();
        log.recorder().record(&allowed());
        log.close().unwrap();
    }
    assert!(
        fs::metadata(state.path().join("audit.db-wal"))
            .unwrap()
            .len()
            < 1200 << 10
    );
    assert_eq!(state.intact().runs, 120);
}

#[test]
fn a_writer_that_still_has_a_removed_database_does_not_spoil_the_new_one() {
    let state = State::new();
    let mut stale = state.scripted_run();
    stale.fetch(1, 500);
    fs::remove_file(state.path().join(DATABASE)).unwrap();
    let mut fresh = state.scripted_run();
    fresh.fetch(2, 3);
    stale.store.checkpoint().unwrap();
    fresh.fetch(3, 1);
    assert_eq!(state.all(|record| record.id), [501, 502, 503, 504]);
}

#[test]
fn a_checkpoint_that_a_reader_holds_back_does_not_count_as_done() {
    let state = State::new();
    let mut run = state.scripted_run();
    let reader = state.db();
    reader
        .execute_batch("BEGIN; SELECT count(*) FROM events")
        .unwrap();
    run.fetch(1, 1);
    assert!(!run.store.checkpoint().unwrap());
    run.store.sync().unwrap();
    drop(reader);
    assert!(run.store.checkpoint().unwrap());
}

#[test]
fn a_log_that_lost_its_journal_mode_can_be_written_beside_a_reader_again() {
    let state = State::new();
    state.open().close().unwrap();
    state
        .db()
        .execute_batch("PRAGMA journal_mode = DELETE")
        .unwrap();
    let mut run = state.scripted_run();
    let reader = state.db();
    reader
        .execute_batch("BEGIN; SELECT count(*) FROM events")
        .unwrap();
    run.fetch(1, 1);
    assert_eq!(state.intact().events, 1);
}
