//! Filters, tails and following.

use super::*;

/// Ids 1, 2 and 5 are the first run's; 3, 4 and 6 the second's. Each time is ten times the id.
fn two_runs() -> (State, RunId, RunId) {
    let state = State::new();
    let (mut first, mut second) = (state.scripted_run(), state.scripted_run());
    first.write(10, &[Event::new(Kind::Start, Verdict::Allow)]);
    first.write(20, &[allowed().client("ci")]);
    second.write(30, &[denied().client("ci")]);
    second.write(40, &[allowed().host("api.example.com", 443)]);
    first.write(50, &[denied().host("[2001:db8::1]", 22)]);
    second.write(60, &[allowed().host("notexample.com", 443)]);
    (state, first.run, second.run)
}

#[test]
fn each_filter_picks_its_events() {
    let (state, first, _) = two_runs();
    let ids = |change: &dyn Fn(&mut Filter)| {
        let mut filter = Filter::default();
        change(&mut filter);
        state.read(&filter, |record| record.id)
    };
    assert_eq!(ids(&|_| ()), [1, 2, 3, 4, 5, 6]);
    assert_eq!(ids(&|f| (f.since, f.until) = (Some(20), Some(40))), [2, 3]);
    assert_eq!(ids(&|f| f.run = Some(first)), [1, 2, 5]);
    assert_eq!(ids(&|f| f.clients = vec!["ci".into()]), [2, 3]);
    assert_eq!(ids(&|f| f.kinds = vec![Kind::Start, Kind::End]), [1]);
    assert_eq!(
        ids(&|f| (f.verdicts, f.run) = (vec![Verdict::Deny], Some(first))),
        [5]
    );
    assert_eq!(
        ids(&|f| f.hosts = vec!["example.com".into(), "2001:db8::1".into()]),
        [2, 5]
    );
    assert_eq!(ids(&|f| f.hosts = vec!["*.example.com".into()]), [4]);
}

#[test]
fn a_clock_that_steps_back_hides_nothing_from_a_query() {
    let state = State::new();
    let mut run = state.scripted_run();
    [500, 100, 600]
        .into_iter()
        .for_each(|time| run.fetch(time, 1));
    assert_eq!(
        state.read(
            &Filter {
                until: Some(200),
                ..Filter::default()
            },
            |record| record.id
        ),
        [2]
    );
}

#[test]
fn runs_are_found_by_prefix_and_by_being_last() {
    let (state, first, second) = two_runs();
    let reader = Reader::open(state.path()).unwrap();
    assert_eq!(reader.last_run().unwrap(), Some(second));
    assert_eq!(reader.find_run(&first.to_string()[..12]).unwrap(), first);
    for wrong in ["", "%", "' OR 1 --"] {
        assert!(matches!(reader.find_run(wrong), Err(Error::NoSuchRun(_))));
    }
}

#[test]
fn a_tail_starts_before_the_last_matching_events() {
    let (state, first, _) = two_runs();
    let reader = Reader::open(state.path()).unwrap();
    let filter = Filter {
        run: Some(first),
        ..Filter::default()
    };
    let starts = [0, 1, 2, 3, 4].map(|count| reader.before_last(&filter, count).unwrap());
    assert_eq!(starts, [5, 2, 1, 0, 0]);
}

#[test]
fn following_sees_each_event_once_across_pages_and_growing_spans() {
    let state = State::new();
    let mut run = state.scripted_run();
    let reader = Reader::open(state.path()).unwrap();
    let long = "x".repeat(MAX_TEXT);
    let (mut seen, mut after) = (Vec::new(), 0);
    for count in [0, 1, 2, 1200, 0, 1] {
        run.write(1, &vec![allowed().target(&long); count]);
        let note = |record: &Record<'_>| {
            seen.push(record.seq);
            Ok::<_, Error>(())
        };
        after = reader.scan(&Filter::default(), after, note).unwrap();
    }
    assert_eq!(seen, (1..=1204).collect::<Vec<_>>());
}
