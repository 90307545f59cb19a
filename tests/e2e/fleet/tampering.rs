//! What `audit verify` makes of an archive that was edited or pruned.

use super::servers::Postgres;
use super::{ALLOWED, fetch, replica};
use crate::kit::{self, World};

/// Three runs of one replica, of five events each: a span each.
fn archive(world: &World) -> Postgres<'_> {
    let (_origin, postgres) = (world.http(ALLOWED), Postgres::new(world));
    for _ in 0..3 {
        let gateway =
            world.serve_with(postgres.given_to(replica(world, "a").args(["--allow", ALLOWED])));
        fetch(&gateway, "", 3);
        gateway.stop().exits(0);
    }
    postgres
}

#[test]
fn every_kind_of_edit_is_found() {
    kit::sealed(|world| {
        let postgres = archive(world);
        world.write("pinned", postgres.audit(["verify", "--json"]).ok());
        let verify = || {
            postgres
                .audit(["verify", "--key", "pinned", "--head", "pinned"])
                .run()
        };
        let tables = ["egressd_events", "egressd_spans", "egressd_logs"];
        postgres.sql(
            &tables
                .map(|t| format!("CREATE TABLE kept_{t} AS TABLE {t};"))
                .concat(),
        );
        let restore = tables.map(|t| {
            format!("TRUNCATE {t}; INSERT INTO {t} OVERRIDING SYSTEM VALUE TABLE kept_{t};")
        });
        let cut = |range: &str| {
            format!(
                "DELETE FROM egressd_events WHERE id {range}; DELETE FROM egressd_spans WHERE first_id {range}"
            )
        };
        for (edit, finding) in [
            (
                "UPDATE egressd_events SET body = body || 'x' WHERE id = 7",
                "event 7 of run",
            ),
            ("DELETE FROM egressd_events WHERE id = 8", "event 8 of run"),
            (
                "INSERT INTO egressd_events SELECT 16, link, log, body FROM egressd_events WHERE id = 3",
                "not covered",
            ),
            (&cut("BETWEEN 6 AND 10"), "events 6 to 10: removed"),
            (&cut("> 10"), "events 11 to 15: removed"),
            (&cut("< 6"), "events 1 to 5: removed"),
            (
                "UPDATE egressd_spans SET latest = 0 WHERE first_id = 6",
                "events 6 to 10",
            ),
            (
                "UPDATE egressd_spans SET seal = set_byte(seal, 1, 0)",
                "not what the run signed",
            ),
            ("UPDATE egressd_spans SET seal = 'x'", "damaged"),
            (
                "UPDATE egressd_logs SET key = repeat('1', 64)",
                "did not certify",
            ),
            (
                "UPDATE egressd_logs SET head = '0:' || repeat('0', 64)",
                "damaged",
            ),
            ("DELETE FROM egressd_logs", "not in the archive"),
        ] {
            verify().exits(0).says("intact: 15 events in 3 runs");
            postgres.sql(edit);
            verify().exits(1).says(finding);
            postgres.sql(&restore.concat());
        }
    });
}

#[test]
fn pruning_keeps_the_proof_that_nothing_newer_went() {
    kit::sealed(|world| {
        let postgres = archive(world);
        let events = postgres.events();
        let time = events[11]["time"].as_str().unwrap();
        postgres
            .audit(["prune", "--before", time])
            .run()
            .says("removed 5 events");
        assert_eq!(postgres.events(), events[5..]);
        postgres
            .audit(["verify"])
            .run()
            .exits(1)
            .says("if the archive was pruned");
        let verify = || postgres.audit(["verify", "--since", time]).run();
        verify()
            .exits(0)
            .says("intact: 10 events")
            .says("unchecked: 5 events");
        postgres.sql("DELETE FROM egressd_events WHERE id < 11; DELETE FROM egressd_spans WHERE first_id < 11");
        verify().exits(1).says("events 1 to 10: removed");
    });
}
