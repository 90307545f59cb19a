//! Clients, stops, questions and answers, which two replicas share through PostgreSQL.

use std::thread::scope;

use serde_json::{Value, json};

use super::servers::Postgres;
use super::{ALLOWED, replica, wait_for_metric};
use crate::kit::{self, ADMIN_TOKEN, Cmd, Gateway, World};
use crate::proxy::{echoes, read_rest};

const ECHO: &str = "allowed.example:7";
const POLICY: &str = "
network: {allow: [allowed.example, 'allowed.example:7'], ask: [asked.example]}
roles: {builder: {}}
clients: {default: {}}
";

fn command(world: &World, postgres: &Postgres, name: &str) -> Cmd {
    let policy = world.path("~/policy.yaml");
    let command = replica(world, name)
        .args(["--replica-name", name, "--policy"])
        .arg(policy);
    postgres.given_to(command).env(ADMIN_TOKEN.0, ADMIN_TOKEN.1)
}

fn pair<'w>(world: &'w World, postgres: &Postgres) -> [Gateway<'w>; 2] {
    world.policy(POLICY);
    ["a", "b"].map(|name| world.serve_with(command(world, postgres, name)))
}

fn client(world: &World, postgres: &Postgres, words: &str) -> kit::Output {
    postgres
        .given_to(world.egressd(["client"]).args(words.split(' ')))
        .run()
}

/// Waits until the replica lists one question, with so many actions.
fn question(world: &World, gateway: &Gateway, count: u64) -> String {
    let mut waiting = Value::Null;
    kit::wait_until("the question is listed", || {
        waiting = world.api(gateway, "GET /approvals", &Value::Null).1;
        waiting[0]["fields"]["count"] == count
    });
    assert_eq!(waiting.as_array().unwrap().len(), 1);
    waiting[0]["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_question_is_answered_at_any_replica_and_the_answer_holds_at_all() {
    kit::sealed(|world| {
        let (postgres, _origins) = (
            Postgres::new(world),
            ["asked.example", "new.example"].map(|it| world.http(it)),
        );
        let [a, b] = pair(world, &postgres);
        let [one, two] = ["one", "two"]
            .map(|it| client(world, &postgres, &format!("add {it} --role builder")).ok());
        let (at_a, at_b) = (a.address, b.address);
        let fetch = |token: &str, proxy| world.fetch_as(token, proxy, "asked.example").0;
        let answer = |gateway, id: &str, body| {
            world
                .api(gateway, &format!("POST /approvals/{id}"), &body)
                .0
        };
        scope(|threads| {
            let held = [at_a, at_b].map(|proxy| {
                let one = &one;
                threads.spawn(move || fetch(one, proxy))
            });
            let id = question(world, &b, 2);
            assert_eq!(answer(&b, &id, json!({"decision": "deny"})), 200);
            assert_eq!(held.map(|thread| thread.join().unwrap()), [403, 403]);
            assert_eq!(answer(&a, &id, json!({"decision": "allow"})), 404);

            let held = threads.spawn(|| fetch(&one, at_a));
            let allow = json!({"decision": "allow", "ttl": "1h", "by": "the release job"});
            assert_eq!(answer(&b, &question(world, &b, 1), allow), 200);
            assert_eq!([held.join().unwrap(), fetch(&one, at_b)], [200, 200]);

            // An answer is one client's.
            let held = threads.spawn(|| fetch(&two, at_b));
            world
                .egressd(["approve", "--state", "a", "deny", &question(world, &a, 1)])
                .ok();
            assert_eq!(held.join().unwrap(), 403);
        });
        let open = json!({"host": "new.example", "client": "one", "decision": "allow"});
        assert_eq!(world.api(&a, "POST /grants", &open).0, 200);
        kit::wait_until("the other has it", || {
            world.fetch_as(&one, at_b, "new.example").0 == 200
        });
        assert_eq!(world.fetch_as(&two, at_b, "new.example").0, 403);

        a.stop();
        let is_the_answer =
            |it: &&Value| it["reason"] == "a person approved it" && it["kind"] == "approval";
        let events = postgres.events();
        let details = &events.iter().find(is_the_answer).unwrap()["details"];
        assert_eq!(details["replica"], "a");
        assert_eq!(
            details["by"],
            "the admin token, from 127.0.0.1, for the release job"
        );

        // A new replica has them too, but a new client of the same name has not.
        let c = world.serve_with(command(world, &postgres, "c"));
        assert_eq!(
            [
                fetch(&one, c.address),
                world.fetch_as(&one, c.address, "new.example").0
            ],
            [200, 200]
        );
        client(world, &postgres, "remove one").ok();
        let again = client(world, &postgres, "add one --role builder").ok();
        let d = world.serve_with(command(world, &postgres, "d"));
        for proxy in [at_b, c.address, d.address] {
            assert_eq!(world.fetch_as(&again, proxy, "new.example").0, 403);
        }
    });
}

#[test]
fn while_the_store_is_down_what_was_read_holds_and_nothing_seems_to_change() {
    kit::sealed(|world| {
        let mut postgres = Postgres::new(world);
        let _servers = (
            world.http(ALLOWED),
            world.http("asked.example"),
            world.tcp_echo(ALLOWED, 7),
        );
        let [a, b] = pair(world, &postgres);
        let token = client(world, &postgres, "add vm --role builder").ok();
        let (at_a, at_b) = (a.address, b.address);
        let mut tunnel = world.tunnel_as(&token, at_a, ECHO);
        client(world, &postgres, "stop default").ok();
        wait_for_metric(&b, "egressd_stops", |count| count == 1.0);
        let local = world
            .egressd(["client", "stop", "--all", "--state", "a"])
            .run();
        local.fails_with("in PostgreSQL");

        postgres.stop();
        for gateway in [&a, &b] {
            wait_for_metric(gateway, "egressd_client_store_up", |up| up == 0.0);
        }
        assert!(echoes(&mut tunnel));
        assert_eq!(
            [&*token, "unknown"].map(|it| world.fetch_as(it, at_b, ALLOWED).0),
            [200, 503]
        );
        assert_eq!(world.api(&a, "DELETE /clients/vm", &Value::Null).0, 503);
        client(world, &postgres, "remove vm").fails_with("PostgreSQL");
        scope(|threads| {
            let held = threads.spawn(|| world.fetch_as(&token, at_a, "asked.example").0);
            let id = question(world, &a, 1);
            world
                .egressd(["approve", "--state", "a", "allow", &id, "--for", "run"])
                .run()
                .says("every replica");
            assert_eq!(held.join().unwrap(), 200);
        });

        // A replica that starts now knows no client, and says so. It does know the stops.
        b.stop();
        let flags = ["--listen", "127.0.0.1:4000", "--admin", "127.0.0.1:4001"];
        let restarted = command(world, &postgres, "b").args(flags).spawn();
        restarted.wait_for_stderr("listening");
        let [at_b, admin] = [flags[1], flags[3]].map(|address| address.parse().unwrap());
        let readiness = || world.exchange(admin, "GET /readyz", "Accept: */*", "").0;
        assert_eq!(
            [readiness(), world.fetch_as(&token, at_b, ALLOWED).0],
            [503, 503]
        );
        let anonymous = world.exchange(at_b, &format!("GET http://{ALLOWED}/"), "Accept: */*", "");
        assert!(anonymous.1.contains("proxy:stopped"), "{anonymous:?}");

        postgres.start();
        kit::wait_until("it is ready", || readiness() == 200);
        assert_eq!(world.fetch_as(&token, at_b, "asked.example").0, 200);
        assert!(echoes(&mut tunnel));
        client(world, &postgres, "remove vm").ok();
        assert_eq!(read_rest(&mut tunnel), "");
    });
}

#[test]
fn a_replica_that_may_not_write_still_follows_revocations_and_takes_answers() {
    kit::sealed(|world| {
        let postgres = Postgres::new(world);
        let _servers = (world.http("asked.example"), world.tcp_echo(ALLOWED, 7));
        let add = format!("add vm --role builder --policy {}", world.policy(POLICY));
        let token = client(world, &postgres, &add).ok();
        postgres.sql(&format!(
            "CREATE ROLE reader LOGIN PASSWORD '{}' IN ROLE pg_read_all_data",
            postgres.password
        ));
        let as_reader = postgres.url.replace("tester", "reader");
        let gateway =
            world.serve_with(command(world, &postgres, "a").env("EGRESSD_POSTGRES", as_reader));
        let proxy = gateway.address;
        let (status, problem) = world.api(&gateway, "DELETE /clients/vm", &Value::Null);
        assert!(
            status == 503 && problem.to_string().contains("permission denied"),
            "{problem}"
        );
        scope(|threads| {
            let held = threads.spawn(|| world.fetch_as(&token, proxy, "asked.example").0);
            world
                .egressd([
                    "approve",
                    "--state",
                    "a",
                    "allow",
                    &question(world, &gateway, 1),
                ])
                .ok();
            assert_eq!(held.join().unwrap(), 200);
        });
        let mut tunnel = world.tunnel_as(&token, proxy, ECHO);
        client(world, &postgres, "remove vm").ok();
        assert_eq!(read_rest(&mut tunnel), "");
    });
}
