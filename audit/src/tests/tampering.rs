//! Whatever someone does to the database shows, and the first bad event is named.

use proptest::prelude::*;
use rusqlite::types::Value as Sql;

use super::*;
use crate::chain;

/// Retention took 1 and 2. The spans left are 3-6, 7-10, 11-14 (the first run again) and 15-18.
fn honest_log() -> State {
    let state = State::new();
    let [mut old, mut first, mut second, mut last] = [(); 4].map(|()| state.scripted_run());
    let now = 1 << 50;
    old.fetch(1, 2);
    assert!(crate::retention::step(&old.store, &Options::default(), now).unwrap());
    first.fetch(now, 4);
    second.fetch(now + 1, 4);
    first.fetch(now + 2, 4);
    last.fetch(now + 3, 4);
    [old, first, second, last]
        .into_iter()
        .for_each(ScriptedRun::close);
    let outcome = state.intact();
    assert_eq!((outcome.events, outcome.open_runs), (16, vec![]));
    state
}

fn found(state: &State) -> (Fault, i64, i64) {
    let damage = state.verify().damage.expect("the log verifies");
    (damage.fault, damage.first, damage.last)
}

fn swap(one: i64, other: i64) -> String {
    format!(
        "UPDATE events SET id = 0 WHERE id = {one}; UPDATE events SET id = {one} WHERE id = {other};
         UPDATE events SET id = {other} WHERE id = 0"
    )
}

fn remove(first: i64, last: i64) -> String {
    format!(
        "DELETE FROM events WHERE id BETWEEN {first} AND {last};
         DELETE FROM spans WHERE first_id BETWEEN {first} AND {last};"
    )
}

#[test]
fn a_bounded_check_covers_the_newest_spans_and_no_more() {
    let state = honest_log();
    let path = state.path();
    let key = crate::PublicKey::of_installation(path).unwrap();
    let head = crate::Head::of_installation(path).unwrap();
    let newest = |events| crate::verify_newest(path, &[key], head.as_slice(), events).unwrap();
    let damaged = |events| {
        newest(events)
            .damage
            .map(|damage| (damage.fault, damage.first))
    };
    assert_eq!((newest(5).events, damaged(5)), (8, None));
    assert_eq!((newest(99).events, damaged(99)), (16, None));
    let db = rusqlite::Connection::open(path.join(crate::DATABASE)).unwrap();
    db.execute_batch("DELETE FROM events WHERE id = 8").unwrap();
    assert_eq!([damaged(8), damaged(9)], [None, Some((Fault::Missing, 8))]);
    db.execute_batch(&remove(15, 18)).unwrap();
    assert_eq!(damaged(1), Some((Fault::Missing, 15)));
}

#[test]
fn each_kind_of_tampering_is_named_with_its_first_event() {
    use Fault::*;
    let honest = honest_log();
    let rename =
        "UPDATE events SET body = CAST(replace(body, 'example', 'elpmaxe') AS BLOB) WHERE id = 8";
    for (sql, expected) in [
        (rename.into(), (Altered, 8, 8)),
        ("DELETE FROM events WHERE id = 5".into(), (Missing, 5, 5)),
        (
            "INSERT INTO events SELECT 19, link, body FROM events WHERE id = 18".into(),
            (Inserted, 19, 19),
        ),
        (
            "INSERT INTO events SELECT 2, link, body FROM events WHERE id = 3".into(),
            (Inserted, 2, 2),
        ),
        (swap(12, 13), (Altered, 12, 12)),
        ("DELETE FROM events WHERE id > 16".into(), (Missing, 17, 18)),
        (
            remove(17, 18) + "UPDATE spans SET events = 2 WHERE first_id = 15",
            (BadSignature, 15, 16),
        ),
        (remove(7, 10), (Missing, 7, 10)),
        (remove(3, 6), (Missing, 3, 6)),
        (remove(15, 18), (Missing, 15, 18)),
        (
            remove(3, 6) + "UPDATE cut SET last_id = 6",
            (ForgedRetention, 1, 6),
        ),
        (remove(3, 18) + "DELETE FROM cut", (Missing, 1, 18)),
        ("DELETE FROM runs".into(), (UnknownKey, 3, 6)),
        ("DROP INDEX spans_by_run".into(), (Malformed, 3, 18)),
        ("DROP TABLE events".into(), (Malformed, 3, 3)),
    ] {
        let state = State::copy_of(honest.path());
        state.db().execute_batch(&sql).unwrap();
        assert_eq!(found(&state), expected, "{sql}");
    }
}

#[test]
fn recomputing_the_hashes_does_not_hide_an_edit() {
    let state = honest_log();
    let db = state.db();
    let mut hash = db
        .query_row(
            "SELECT chain_before FROM spans WHERE first_id = 15",
            [],
            |row| row.get(0),
        )
        .unwrap();
    for id in 15..=18 {
        hash = chain::extend(&hash, b"forged");
        let row = (chain::link(&hash), b"forged", id);
        db.execute("UPDATE events SET link = ?, body = ? WHERE id = ?", row)
            .unwrap();
    }
    assert_eq!(found(&state), (Fault::BadSignature, 15, 18));
    db.execute("UPDATE spans SET chain = ? WHERE first_id = 15", [hash])
        .unwrap();
    assert_eq!(found(&state), (Fault::BadSignature, 15, 18));
}

#[test]
fn a_log_made_with_another_installation_key_is_refused() {
    let (state, forged) = (honest_log(), State::new());
    forged.scripted_run().fetch(1, 18);
    forged.intact();
    let outcome = verify(forged.path(), &[state.key()], &[]).unwrap();
    assert_eq!(outcome.damage.unwrap().fault, Fault::UnknownKey);
}

#[test]
fn later_runs_do_not_cover_up_a_removed_one() {
    let state = honest_log();
    state.db().execute_batch(&remove(15, 18)).unwrap();
    state.scripted_run().fetch(1 << 50, 10);
    assert_eq!(found(&state), (Fault::Missing, 15, 18));
}

#[test]
fn a_head_kept_elsewhere_catches_even_the_holder_of_the_key() {
    let state = honest_log();
    let rewritten = State::copy_of(state.path());
    let mut run = state.scripted_run();
    run.fetch(1 << 50, 1);
    let kept = state.head().unwrap();
    run.fetch(1 << 50, 1);
    let fault = |state: &State| {
        verify(state.path(), &[state.key()], &[kept])
            .unwrap()
            .damage
            .map(|damage| damage.fault)
    };
    assert_eq!(fault(&state), None);
    assert_eq!(fault(&rewritten), Some(Fault::Missing));
    rewritten.scripted_run().fetch(1 << 50, 2);
    rewritten.intact();
    assert_eq!(fault(&rewritten), Some(Fault::OtherHistory));
}

#[test]
fn a_removed_or_overwritten_file_is_tampering() {
    let state = honest_log();
    drop(state.db().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"));
    std::fs::write(state.path().join(DATABASE), [7; 8192]).unwrap();
    assert_eq!(found(&state).0, Fault::Malformed);
    std::fs::remove_file(state.path().join(DATABASE)).unwrap();
    assert_eq!(found(&state), (Fault::Missing, 1, 18));
}

/// A value that differs from `value`: by one bit, by its length or by its type.
fn spoil(value: Sql, how: usize) -> Sql {
    match (value, how % 8) {
        (_, 0) => Sql::Text("other".into()),
        (Sql::Integer(number), _) => Sql::Integer(number ^ 1 << (how / 8 % 64)),
        (Sql::Blob(bytes), 1) => Sql::Blob(bytes[..how / 8 % bytes.len()].to_vec()),
        (Sql::Blob(mut bytes), _) => {
            let bit = how / 8 % (bytes.len() * 8);
            bytes[bit / 8] ^= 1 << (bit % 8);
            Sql::Blob(bytes)
        }
        (other, _) => panic!("the log holds no {other:?}"),
    }
}

/// Spoils or deletes in any row of any table. `None` if SQLite refused, else the row's event id.
fn tamper(db: &Connection, table: &str, [row, column, how]: [usize; 3]) -> Option<Option<i64>> {
    let mut select = db.prepare(&format!("SELECT * FROM {table}")).unwrap();
    let names: Vec<String> = select.column_names().map(Into::into).collect();
    let column = column % (names.len() + 1);
    let rows = select.query_map([], |row| Ok((row.get(0)?, row.get(column % names.len())?)));
    let rows: Vec<(Sql, Sql)> = rows.unwrap().map(Result::unwrap).collect();
    let (key, value) = rows[row % rows.len()].clone();
    let done = match names.get(column) {
        None => db.execute(
            &format!("DELETE FROM {table} WHERE {} = ?", names[0]),
            [&key],
        ),
        Some(name) => {
            let update = format!("UPDATE {table} SET {name} = ? WHERE {} = ?", names[0]);
            db.execute(&update, (spoil(value, how), &key))
        }
    };
    assert_eq!(done.ok()?, 1);
    Some(match key {
        Sql::Integer(id) if table == "events" && column > 0 => Some(id),
        _ => None,
    })
}

#[test]
fn random_tampering_is_always_caught() {
    let honest = honest_log();
    let tables = prop::sample::select(&["events", "events", "spans", "spans", "runs", "cut"][..]);
    proptest!(seeded(600), |(table in tables, choices in any::<[usize; 3]>())| {
        let state = State::copy_of(honest.path());
        let db = state.db();
        db.execute_batch("PRAGMA synchronous = OFF").unwrap();
        let tampered = tamper(&db, table, choices);
        prop_assume!(tampered.is_some());
        let (_, first, _) = found(&state);
        prop_assert!(tampered.flatten().is_none_or(|id| id == first));
        // Reading such a log may fail, but it ends, and without a panic.
        let _ = Reader::open(state.path()).unwrap().scan(&Filter::default(), 0, |_| Ok::<_, Error>(()));
    });
}

#[test]
fn random_reordering_and_removal_are_always_caught() {
    let honest = honest_log();
    proptest!(seeded(100), |(first in 3..18i64, more in 1..16i64, reorder: bool)| {
        let state = State::copy_of(honest.path());
        let last = (first + more).min(18);
        let sql = if reorder { swap(first, last) } else { remove(first, last) };
        state.db().execute_batch(&format!("PRAGMA synchronous = OFF; {sql}")).unwrap();
        prop_assert_eq!(found(&state).1, first);
    });
}

#[test]
fn a_flipped_bit_in_the_file_is_caught_or_changes_no_event() {
    let honest = honest_log();
    honest
        .db()
        .execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        .unwrap();
    let show = |record: &Record<'_>| format!("{record:?}");
    let (file, events) = (
        std::fs::read(honest.path().join(DATABASE)).unwrap(),
        honest.all(show),
    );
    let in_use: Vec<usize> = (0..file.len()).filter(|at| file[*at] != 0).collect();
    proptest!(seeded(300), |(at in prop::sample::select(in_use), bit in 0..8u8)| {
        let state = State::copy_of(honest.path());
        let mut file = file.clone();
        file[at] ^= 1u8 << bit;
        std::fs::write(state.path().join(DATABASE), file).unwrap();
        let outcome = verify(state.path(), &[state.key()], state.head().as_slice());
        if outcome.is_ok_and(|outcome| outcome.damage.is_none()) {
            prop_assert_eq!(&state.all(show), &events);
        }
    });
}
