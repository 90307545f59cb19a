//! The audit log's stored bytes: an event's body, the database file, and what an archive keeps.

use std::path::Path;
use std::sync::LazyLock;

use egressd_audit::shipping::{Checker, Entry, Gap, Parcel, Position, Seal, Spool};
use egressd_audit::{DATABASE, Error, Filter, Head, PublicKey, Reader, verify, verify_newest};
use tempfile::TempDir;

use crate::Target;

pub(super) const EVENTS: Target = Target {
    name: "audit-events",
    check: check_event,
    seeds: || {
        let entries = GENUINE.parcel.entries.iter();
        entries.map(|entry| entry.body.clone()).collect()
    },
};

/// An input is a list of changes to the file: two bytes for an offset, and one to XOR there.
pub(super) const FILE: Target = Target {
    name: "audit-file",
    check: check_file,
    seeds: || {
        // SQLite fills a page from its end.
        let page_ends = (4095..GENUINE.file.len() as u16).step_by(4096);
        let changes = page_ends.map(|at| [&at.to_be_bytes()[..], &[1]].concat());
        changes.chain([Vec::new()]).collect()
    },
};

pub(super) const ARCHIVE: Target = Target {
    name: "audit-archive",
    check: check_archived,
    seeds: || {
        let Genuine {
            parcel, key, head, ..
        } = &*GENUINE;
        let seals = parcel.seals.iter().map(Seal::to_bytes);
        let gap = parcel.gap.iter().map(Gap::to_bytes);
        let pins = [key.to_string().into(), head.to_string().into()];
        seals.chain(gap).chain(pins).collect()
    },
};

/// The log that every release must read.
struct Genuine {
    file: Vec<u8>,
    key: PublicKey,
    head: Head,
    parcel: Parcel,
    records: Vec<String>,
}

static GENUINE: LazyLock<Genuine> = LazyLock::new(|| {
    let fixture = |name| {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/audit/v1");
        std::fs::read(folder.join(name)).unwrap()
    };
    let text = |name| String::from_utf8(fixture(name)).unwrap();
    let file = fixture(DATABASE);
    let state = state_with(&file);
    let parcel = Spool::of(state.path()).parcel(&Position::default());
    Genuine {
        key: text("key").parse().unwrap(),
        head: text("head").parse().unwrap(),
        parcel: parcel.unwrap().unwrap(),
        records: records(state.path()).unwrap(),
        file,
    }
});

fn state_with(file: &[u8]) -> TempDir {
    let state = tempfile::tempdir().unwrap();
    std::fs::write(state.path().join(DATABASE), file).unwrap();
    state
}

/// What a query shows of the whole log, and then of its last run.
fn records(state: &Path) -> Result<Vec<String>, Error> {
    let (reader, mut filter, mut shown) = (Reader::open(state)?, Filter::default(), Vec::new());
    for run in [None, reader.last_run()?] {
        filter.run = run;
        shown.push(reader.before_last(&filter, 3)?.to_string());
        reader.scan(&filter, 0, |record| {
            shown.push(format!("{record:?}"));
            Ok::<_, Error>(())
        })?;
    }
    Ok(shown)
}

/// Queries read only the start of a body, and must find there what the whole says.
fn check_event(body: &[u8]) {
    let entry = Entry {
        id: 1,
        link: 0,
        body: body.into(),
    };
    let time = entry.time_if_chosen(&Filter::default());
    let _ = entry.read(&GENUINE.parcel.seals[0], |record| {
        let mut filter = Filter::default();
        filter.kinds.push(record.event.kind);
        filter.verdicts.push(record.event.verdict);
        filter.clients.push(record.event.client.into());
        assert_eq!(time.unwrap(), Some(record.time));
        assert_eq!(entry.time_if_chosen(&filter).unwrap(), Some(record.time));
    });
}

fn check_file(changes: &[u8]) {
    let (mut file, keys, heads) = (GENUINE.file.clone(), [GENUINE.key], [GENUINE.head]);
    for &[high, low, bits] in changes.as_chunks().0 {
        file[usize::from(u16::from_be_bytes([high, low])) % GENUINE.file.len()] ^= bits;
    }
    let state = state_with(&file);
    let shown = records(state.path());
    let _ = verify_newest(state.path(), &keys, &heads, 3);
    let _ = Spool::of(state.path()).parcel(&Position::default());
    let outcome = verify(state.path(), &keys, &heads);
    if outcome.is_ok_and(|outcome| outcome.damage.is_none()) {
        assert_eq!(
            shown.unwrap(),
            GENUINE.records,
            "a log that verifies reads as it was written"
        );
    } else {
        assert!(file != GENUINE.file, "the genuine log verifies");
    }
}

fn check_archived(input: &[u8]) {
    let genuine = &GENUINE.parcel;
    if let Some(seal) = Seal::from_bytes(input) {
        assert_eq!(seal.to_bytes(), input);
        for place in 0..genuine.seals.len() {
            let mut seals = genuine.seals.clone();
            let replaced = std::mem::replace(&mut seals[place], seal);
            // Only a run's first seal has its certificate checked.
            let signed = |seal: &Seal| seal.to_bytes()[..input.len() - CERTIFICATE].to_vec();
            let is_accepted = verifies(genuine.gap, &seals);
            assert!(!is_accepted || signed(&replaced) == signed(&seal));
            assert!(is_accepted || replaced.to_bytes() != input);
        }
    }
    if let Some(gap) = Gap::from_bytes(input) {
        assert_eq!(gap.to_bytes(), input);
        assert_eq!(
            verifies(Some(gap), &genuine.seals),
            genuine.gap.is_some_and(|gap| gap.to_bytes() == input)
        );
    }
    let text = String::from_utf8_lossy(input);
    if let Ok(head) = text.parse::<Head>() {
        assert_eq!(head.to_string().parse(), Ok(head));
    }
    if let Ok(key) = text.parse::<PublicKey>() {
        assert_eq!(key.to_string().parse(), Ok(key));
    }
}

/// The bytes of the certificate that ends a seal.
const CERTIFICATE: usize = 64;

fn verifies(gap: Option<Gap>, seals: &[Seal]) -> bool {
    let mut checker = Checker::new(GENUINE.key, vec![GENUINE.head], None);
    gap.iter().for_each(|gap| checker.gap(gap));
    let mut rest = &GENUINE.parcel.entries[..];
    for seal in seals {
        let covered;
        (covered, rest) = rest.split_at(rest.partition_point(|entry| entry.id <= seal.last_id()));
        checker.check(seal, covered);
    }
    checker.finish().damage.is_none()
}
