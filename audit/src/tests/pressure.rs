//! A writer that falls behind or cannot write. tests/e2e fills a real disk.

use super::*;

/// Stalls the writer with one event unwritten for over 100 ms, until the result is dropped.
fn stall(state: &State, recorder: &Recorder) -> Connection {
    let db = state.db();
    db.execute_batch("BEGIN IMMEDIATE").unwrap();
    recorder.record(&allowed());
    wait_until(|| recorder.stats().lag > Duration::from_millis(101));
    db
}

/// Makes every write fail, or work again.
fn set_writable(state: &State, writable: bool) {
    let (from, to) = if writable {
        ("away", "events")
    } else {
        ("events", "away")
    };
    state
        .db()
        .execute_batch(&format!("ALTER TABLE {from} RENAME TO {to}"))
        .unwrap();
}

fn counts(state: &State) -> Vec<(Kind, u32)> {
    state.all(|record| (record.event.kind, record.event.count))
}

#[tokio::test(start_paused = true)]
async fn admission_waits_two_seconds_for_a_stalled_writer_and_then_refuses() {
    let state = State::new();
    let log = state.open();
    drop(log.recorder().reserve().await.unwrap());
    let stalled = stall(&state, log.recorder());
    let start = tokio::time::Instant::now();
    assert_eq!(
        log.recorder().reserve().await.unwrap_err(),
        Unavailable::Behind
    );
    assert_eq!(start.elapsed().as_secs(), 2);
    assert_eq!(log.recorder().stats().refused, 1);
    drop(stalled);
    log.close().unwrap();
    assert_eq!(state.intact().events, 1);
}

#[tokio::test(start_paused = true)]
async fn a_paused_admission_goes_on_when_the_writer_catches_up() {
    let state = State::new();
    let log = state.open();
    let recorder = log.recorder().clone();
    let stalled = stall(&state, &recorder);
    let waiting = tokio::spawn(async move { recorder.reserve().await });
    tokio::task::yield_now().await;
    assert!(!waiting.is_finished());
    drop(stalled);
    wait_until(|| log.recorder().stats().lag.is_zero());
    let start = tokio::time::Instant::now();
    waiting.await.unwrap().unwrap().record(&denied());
    assert_eq!(start.elapsed(), Duration::ZERO);
    log.close().unwrap();
    assert_eq!(state.intact().events, 2);
}

#[tokio::test]
async fn a_log_that_cannot_be_written_refuses_keeps_what_was_admitted_and_recovers() {
    let state = State::new();
    let log = state.open();
    let recorder = log.recorder();
    let admitted = recorder.reserve().await.unwrap();
    set_writable(&state, false);
    recorder.record(&allowed());
    wait_until(|| recorder.health() == Err(Unavailable::Full));
    assert_eq!(recorder.reserve().await.unwrap_err(), Unavailable::Full);
    admitted.record(&allowed());
    set_writable(&state, true);
    wait_until(|| recorder.stats().written == 2);
    wait_until(|| recorder.health().is_ok());
    assert_eq!(counts(&state), [(Kind::Network, 1); 2]);
}

#[tokio::test]
async fn with_drop_traffic_goes_on_and_the_chain_counts_the_loss() {
    let state = State::new();
    let log = Log::open(
        state.path(),
        Options {
            on_full: OnFull::Drop,
            ..Options::default()
        },
    )
    .unwrap();
    let recorder = log.recorder();
    set_writable(&state, false);
    for lost in 1..=3 {
        recorder.reserve().await.unwrap().record(&allowed());
        wait_until(|| recorder.stats().lost == lost);
        assert_eq!(recorder.health(), Ok(()));
    }
    set_writable(&state, true);
    wait_until(|| !recorder.stats().failing);
    assert_eq!(counts(&state), [(Kind::Lost, 3)]);
    assert_eq!(recorder.stats().lost, 3);
}

#[tokio::test]
async fn closing_tells_how_much_was_not_written_and_admits_no_more() {
    let state = State::new();
    let log = state.open();
    let recorder = log.recorder().clone();
    set_writable(&state, false);
    recorder.record(&allowed());
    wait_until(|| recorder.stats().failing);
    recorder.record(&allowed());
    assert!(matches!(
        log.close(),
        Err(Error::Unwritten { events: 2, .. })
    ));
    assert_eq!(recorder.reserve().await.unwrap_err(), Unavailable::Closed);
}

#[test]
fn the_queue_has_a_limit_that_spares_events_with_a_slot() {
    let shared = queue::Shared::new(crate::RunId([0; 8]), OnFull::Refuse);
    let long = "x".repeat(MAX_TEXT);
    (0..40_000).for_each(|_| shared.push(&allowed().target(&long), false));
    let lost = shared.lock().lost;
    shared.push(&allowed(), true);
    let mut batch = Batch::default();
    shared.lock().take(&mut batch);
    assert!(lost > 0);
    assert_eq!(batch.decisions() + lost, 40_001);
}
