//! Old events go, and what is left still verifies.

use super::*;

const DAY: i64 = 86_400_000_000;

fn prune(run: &ScriptedRun, options: Options, now: i64) {
    while crate::retention::step(&run.store, &options, now).unwrap() {}
}

#[test]
fn age_removes_old_runs_and_the_old_part_of_a_long_one() {
    let state = State::new();
    let (mut gateway, mut short) = (state.scripted_run(), state.scripted_run());
    gateway.fetch(DAY, 3);
    short.fetch(DAY, 2);
    short.close();
    let early = state.head().unwrap();
    gateway.fetch(2 * DAY, 1);
    gateway.fetch(20 * DAY, 4);

    prune(&gateway, Options::default(), 30 * DAY);
    assert_eq!(state.intact().events, 10);
    prune(&gateway, Options::default(), 40 * DAY);
    assert_eq!(state.all(|record| record.seq), [5, 6, 7, 8]);
    let outcome = state.intact();
    assert_eq!(
        (outcome.runs, outcome.removed, outcome.removed_at),
        (1, 6, Some(40 * DAY))
    );
    assert_eq!(
        state
            .db()
            .query_row("SELECT count(*) FROM runs", [], |row| row.get(0)),
        Ok(1)
    );
    assert_eq!(
        verify(state.path(), &[state.key()], &[early])
            .unwrap()
            .expired_heads,
        [early]
    );
}

#[test]
fn a_run_goes_on_after_all_its_events_were_removed() {
    let state = State::new();
    let (mut idle, mut ending) = (state.scripted_run(), state.scripted_run());
    ending.fetch(DAY, 1);
    idle.fetch(DAY, 2);
    prune(&idle, Options::default(), 40 * DAY);
    ending.close();
    assert_eq!(state.intact().events, 0);
    idle.fetch(DAY, 1);
    idle.close();
    assert_eq!(state.all(|record| (record.id, record.seq)), [(4, 3)]);
    assert_eq!(state.intact().open_runs, []);
}

#[test]
fn size_keeps_the_newest_events_and_shrinks_the_file() {
    let state = State::new();
    let mut run = state.scripted_run();
    run.fetch(DAY, 50_000);
    let size = || {
        run.store.checkpoint().unwrap();
        state.path().join(DATABASE).metadata().unwrap().len()
    };
    assert!(size() > 2 << 20);
    prune(
        &run,
        Options {
            max_size: 1 << 20,
            ..Options::default()
        },
        DAY,
    );
    assert!(size() <= 1 << 20);
    let outcome = state.intact();
    assert_eq!(outcome.head.id(), 50_000);
    assert!(outcome.events > 10_000, "{outcome:?}");
}

#[test]
fn a_writer_applies_retention_by_itself() {
    let state = State::new();
    state.scripted_run().fetch(DAY, 5);
    let log = state.open();
    log.recorder().record(&allowed());
    log.close().unwrap();
    let outcome = state.intact();
    assert_eq!((outcome.removed, outcome.events), (5, 1));
}

#[test]
fn backdating_a_span_does_not_get_it_removed() {
    let state = State::new();
    let mut run = state.scripted_run();
    run.fetch(39 * DAY, 5);
    state
        .db()
        .execute_batch("UPDATE spans SET latest = 1")
        .unwrap();
    prune(&run, Options::default(), 40 * DAY);
    assert_eq!(state.verify().damage.unwrap().fault, Fault::BadSignature);
}
