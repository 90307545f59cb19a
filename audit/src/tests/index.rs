//! The index gives what a plain reading of the log gives, whatever happens to either.

use std::fs;
use std::path::PathBuf;

use super::*;
use crate::index::{BLOCK_EVENTS, Index, Place, Query, StateFolder, Sum};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

impl State {
    fn index_folder(&self) -> PathBuf {
        self.path().join("index")
    }

    fn index(&self) -> Index {
        let source = StateFolder::new(self.path().to_owned());
        Index::new(Box::new(source), self.index_folder())
    }

    fn index_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.index_folder()).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }
}

fn at_leisure() -> Instant {
    Instant::now() + Duration::from_secs(600)
}

fn total(index: &mut Index, query: &Query) -> Sum {
    let (summary, progress) = index.summarize(query, at_leisure()).unwrap();
    assert!(progress.is_whole);
    summary.total.sum
}

/// Two runs take turns, and the second's clock is behind. Gives the second.
fn write_mixed(state: &State, batches: i64) -> RunId {
    let mut runs = [state.scripted_run(), state.scripted_run()];
    let hosts = ["a.example", "b.a.example", "c.example", "[::1]", ""];
    for batch in 0..batches {
        let event = |n: usize| {
            let base = if n % 97 == 3 { denied() } else { allowed() };
            let target = ["GET /one", "POST /Two"][n % 2];
            let event = base.client(["ann", "bob", ""][n % 3]).target(target);
            event.host(hosts[n % 5], 443).bytes(n as u64, 1 << (n % 40))
        };
        let events: Vec<_> = (0..1000).map(|n| event(n + batch as usize)).collect();
        let turn = batch % 2;
        runs[turn as usize].write(DAY + (batch * 7 - turn * 20) * SECOND, &events);
    }
    runs[1].run
}

#[test]
fn every_filter_and_every_page_agrees_with_the_reader() {
    let state = State::new();
    let run = write_mixed(&state, 35);
    let mut index = state.index();
    for case in 0..8 {
        let (mut filter, mut query) = (Filter::default(), Query::default());
        match case {
            1 => (filter.clients, query.client) = (vec!["ann".into()], "ann".into()),
            2 => (filter.hosts, query.host) = (vec!["*.a.example".into()], "*.a.example".into()),
            3 => (filter.hosts, query.host) = (vec!["::1".into()], "::1".into()),
            4 => (filter.run, query.run) = (Some(run), run.to_string()[..9].into()),
            5 => (filter.verdicts, query.verdicts) = (vec![Verdict::Deny], vec![Verdict::Deny]),
            6 => (filter.since, filter.until) = (Some(DAY + 50 * SECOND), Some(DAY + 140 * SECOND)),
            7 => query.text = "post /tWO".into(),
            _ => {}
        }
        (query.since, query.until, query.page_length) = (filter.since, filter.until, 12_000);
        let mut expected = state.read(&filter, |it| {
            let is_meant = case != 7 || it.event.target == "POST /Two";
            is_meant.then_some((it.time, it.id, it.seq, it.event.bytes_down))
        });
        expected.retain(Option::is_some);
        expected.sort_by(|one, other| other.cmp(one));
        assert!(expected.len() > 300);

        let mut listed = Vec::new();
        loop {
            let (summary, _) = index.summarize(&query, at_leisure()).unwrap();
            let down = expected.iter().flatten().map(|it| it.3).sum::<u64>();
            let sum = summary.total.sum;
            assert_eq!(
                (sum.events, sum.bytes_down),
                (expected.len() as u64, down),
                "{case}"
            );
            let bars = summary.chart.series(None, None).bars;
            assert!(bars.len() <= 72);
            assert_eq!(bars.iter().map(Sum::decisions).sum::<u64>(), sum.events);
            let (places, left) = (summary.page.places(), summary.page.count);
            let found = index
                .fetch(&Vec::from_iter(places.iter().map(|it| it.key())))
                .unwrap();
            let read = |place: &Place| {
                found[&place.key()].read(|it| (it.time, it.id, it.seq, it.event.bytes_down))
            };
            listed.extend(places.iter().map(read));
            query.before = places.last().copied();
            if left == places.len() as u64 {
                break;
            }
        }
        assert!(listed == expected, "{case}");
    }
}

#[test]
fn it_shows_the_newest_first_follows_the_log_and_mends_its_files() {
    let state = State::new();
    let query = Query {
        page_length: 1,
        ..Query::default()
    };
    let mut index = state.index();
    assert_eq!(total(&mut index, &query).events, 0);
    write_mixed(&state, 34);
    let (summary, progress) = index.summarize(&query, Instant::now()).unwrap();
    assert_eq!(summary.page.places()[0].id, 33_000);
    assert_eq!(
        (progress.is_whole, progress.unread),
        (false, 2 * BLOCK_EVENTS as u64)
    );
    assert_eq!(total(&mut index, &query).events, 34_000);
    let mut late = state.scripted_run();
    for more in [34_005, 34_010] {
        late.fetch(crate::queue::wall_clock(), 5);
        assert_eq!(total(&mut index, &query).events, more);
    }

    let right = total(&mut state.index(), &query);
    let files = state.index_files();
    assert_eq!(files.len(), 2);
    let sound = fs::read(&files[0]).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    for damaged in [flipped, sound[..100].to_vec(), Vec::new()] {
        fs::write(&files[0], damaged).unwrap();
        assert_eq!(total(&mut state.index(), &query), right);
        assert!(fs::read(&files[0]).unwrap() == sound);
    }
    fs::remove_dir_all(state.index_folder()).unwrap();
    state.index().prepare().unwrap();
    assert_eq!(state.index_files().len(), 2);
    // Now the sums come from the files alone.
    state
        .db()
        .execute("UPDATE events SET body = x'00' WHERE id IN (7, 34001)", [])
        .unwrap();
    let mut index = state.index();
    let (summary, _) = index.summarize(&query, at_leisure()).unwrap();
    assert_eq!((summary.total.sum.events, summary.damaged), (34_009, 1));
}

#[test]
fn removed_events_and_another_history_are_not_counted() {
    let state = State::new();
    let mut run = state.scripted_run();
    run.fetch(DAY, 20_000);
    run.fetch(20 * DAY, 13_000);
    let (query, mut following) = (Query::default(), state.index());
    assert_eq!(total(&mut following, &query).events, 33_000);
    while crate::retention::step(&run.store, &Options::default(), 40 * DAY).unwrap() {}
    let mut index = state.index();
    assert_eq!(
        (total(&mut index, &query).events, index.removed()),
        (13_000, 20_000)
    );
    assert_eq!(state.index_files().len(), 2);

    drop(run);
    fs::remove_file(state.path().join(DATABASE)).unwrap();
    fs::remove_dir_all(state.path().join(KEY_FOLDER)).unwrap();
    state.scripted_run().write(DAY, &vec![denied(); 33_001]);
    for index in [&mut following, &mut state.index()] {
        let sum = total(index, &query);
        assert_eq!((sum.allowed, sum.denied), (0, 33_001));
    }
}

#[test]
fn a_decision_counts_once_and_a_blocked_body_was_not_sent() {
    let state = State::new();
    let [open, close] = ["open", "close"].map(|phase| [("phase", phase.into())]);
    let tokens = [
        ("model", "m".into()),
        ("input_tokens", 7u64.into()),
        ("output_tokens", 2u64.into()),
    ];
    let [one, other] = ["aa", "bb"].map(|print| [("fingerprint", print.into())]);
    let finding = |verdict, rule| Event::new(Kind::Dlp, verdict).host("x", 80).rule(rule);
    state.scripted_run().write(
        DAY,
        &[
            allowed().details(&open),
            allowed().details(&close).bytes(10, 20),
            denied().details(&close).bytes(5, 0),
            allowed().details(&tokens),
            Event::new(Kind::Approval, Verdict::Deny),
            finding(Verdict::Deny, "dlp:jwt").bytes(1000, 0),
            finding(Verdict::Redact, "jwt").details(&one),
            finding(Verdict::Redact, "jwt").details(&other),
            denied().target("GET /first").count(2),
            denied().target("DELETE /second"),
        ],
    );
    let mut index = state.index();
    let (summary, _) = index.summarize(&Query::default(), at_leisure()).unwrap();
    let sum = summary.total.sum;
    assert_eq!(
        [sum.allowed, sum.flagged, sum.denied, sum.secrets],
        [2, 2, 5, 3]
    );
    assert_eq!([sum.bytes_up, sum.bytes_blocked], [15, 1000]);
    assert_eq!(
        (summary.secrets.count(), summary.rules.iter().count()),
        (3, 1)
    );
    assert_eq!(summary.models["m"].input_tokens, 7);
    let denials = summary.denials.newest(9);
    let counts = Vec::from_iter(denials[0].variants.iter().map(|it| it.count));
    assert_eq!(
        (denials.len(), denials[0].count, counts),
        (1, 4, vec![1, 2, 1])
    );
}

#[test]
fn a_flood_of_denials_keeps_the_newest_and_says_that_it_is_partial() {
    let state = State::new();
    let hosts = Vec::from_iter((0..12_000).map(|n| format!("h{n}.example")));
    let events = Vec::from_iter(hosts.iter().map(|host| denied().host(host, 80)));
    state.scripted_run().write(DAY, &events);
    let mut index = state.index();
    let (summary, _) = index.summarize(&Query::default(), at_leisure()).unwrap();
    assert!(summary.denials.is_partial());
    assert_eq!(summary.denials.newest(1)[0].last.id, 12_000);
    assert_eq!(summary.total.sum.denied, 12_000);
}
