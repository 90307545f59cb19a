//! Quotas that hold across replicas, with Redis and without it.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::servers::Redis;
use super::{ALLOWED, fetch, replica, wait_for_metric};
use crate::kit::{self, Ca, Gateway, Signal, World};
use crate::payloads::tokens::model;

const STORE_UP: &str = "egressd_quota_store_up";

fn start<'a, const N: usize>(
    world: &'a World,
    redis: Option<&Redis>,
    quotas: &str,
) -> [Gateway<'a>; N] {
    let policy = world.policy(&format!(
        "version: 1\nnetwork: {{allow: [{ALLOWED}, '{ALLOWED}:7']}}\nclients: {{default: {{quotas: {{{quotas}}}}}}}\n"
    ));
    std::array::from_fn(|index| {
        let command = replica(world, &index.to_string()).args(["--policy", &policy]);
        let Some(redis) = redis else {
            return world.serve_with(command);
        };
        let gateway =
            world.serve_with(redis.given_to(command).args(["--replicas", &N.to_string()]));
        wait_for_metric(&gateway, STORE_UP, |up| up == 1.0);
        gateway
    })
}

fn served(gateway: &Gateway, attempts: usize) -> usize {
    let statuses = fetch(gateway, "", attempts);
    assert!(
        statuses
            .iter()
            .all(|status| status == "200" || status == "429"),
        "{statuses:?}"
    );
    statuses.iter().filter(|status| *status == "200").count()
}

#[test]
fn a_client_gets_its_whole_quota_and_no_more_whichever_replicas_it_meets() {
    kit::sealed(|world| {
        let (_origin, redis) = (world.http(ALLOWED), Redis::new(world));
        let apart = start::<2>(world, None, "requests: 10/24h");
        assert_eq!(apart.map(|gateway| served(&gateway, 12)), [10, 10]);

        let [a, b, c] = start(world, Some(&redis), "requests: 10/24h");
        assert_eq!(
            [served(&a, 1), served(&b, 7), served(&c, 5), served(&a, 5)],
            [1, 7, 2, 0]
        );
        assert_eq!(
            c.metric("egressd_quota_refusals_total{quota=\"requests\"}"),
            Some(3.0)
        );
    });
}

#[test]
fn requests_within_the_lease_do_not_wait_for_redis() {
    kit::sealed(|world| {
        let (_origin, redis) = (world.http(ALLOWED), Redis::new(world));
        let [gateway] = start(
            world,
            Some(&redis),
            "requests: 5000/s, connections: 500, upload: 1GiB/h",
        );
        redis.process.as_ref().unwrap().signal(Signal::STOP);
        assert_eq!(served(&gateway, 100), 100);
        wait_for_metric(&gateway, STORE_UP, |up| up == 0.0);
        redis.process.as_ref().unwrap().signal(Signal::CONT);
        wait_for_metric(&gateway, STORE_UP, |up| up == 1.0);
        assert_eq!(gateway.metric("egressd_quota_waits_total"), Some(0.0));
    });
}

#[test]
fn without_redis_each_replica_keeps_to_its_share_and_a_restart_refills_nothing() {
    kit::sealed(|world| {
        let (_origin, mut redis) = (world.http(ALLOWED), Redis::new(world));
        let [a, b] = start(world, Some(&redis), "requests: 20/24h");
        assert_eq!([served(&a, 3), served(&b, 1)], [3, 1]);
        redis.stop();
        wait_for_metric(&b, STORE_UP, |up| up == 0.0);
        assert_eq!(served(&b, 20), 8, "half of the 16 that were left");
        redis.start();
        wait_for_metric(&b, STORE_UP, |up| up == 1.0);
        assert_eq!(served(&b, 5), 0);
        let log = b.stop();
        log.says("allows 1/2 of each quota");
        assert!(!log.stderr.contains(&redis.password));
    });
}

#[test]
fn a_replica_that_never_met_a_client_knows_in_an_outage_what_it_has_spent() {
    kit::sealed(|world| {
        let (_origin, mut redis) = (world.http(ALLOWED), Redis::new(world));
        let [a, b] = start(world, Some(&redis), "requests: 20/24h");
        assert_eq!(served(&a, 16), 16);
        // Heartbeats and surveys take turns, and one of these may have begun already.
        let exchanges = "egressd_quota_exchanges_total";
        let before = b.metric(exchanges).unwrap();
        wait_for_metric(&b, exchanges, |count| count >= before + 4.0);
        redis.stop();
        wait_for_metric(&b, STORE_UP, |up| up == 0.0);
        assert_eq!(served(&b, 20), 2, "half of the 4 that were left");
    });
}

/// A tunnel to the echo server, or `None` if the quota refuses it.
fn tunnel(gateway: &Gateway) -> Option<TcpStream> {
    let (mut stream, mut status) = (gateway.connect(), [0; 12]);
    write!(
        stream,
        "CONNECT {ALLOWED}:7 HTTP/1.1\r\nHost: {ALLOWED}:7\r\n\r\n"
    )
    .unwrap();
    stream.read_exact(&mut status).unwrap();
    assert!(matches!(&status[9..], b"200" | b"429"), "{status:?}");
    status.ends_with(b"200").then_some(stream)
}

#[test]
fn connections_are_counted_across_replicas_until_they_or_their_replica_end() {
    kit::sealed(|world| {
        let (_echo, redis) = (world.tcp_echo(ALLOWED, 7), Redis::new(world));
        let [a, b] = start(world, Some(&redis), "connections: 3");
        let mut held: Vec<_> = [&a, &b, &a].map(|gateway| tunnel(gateway).unwrap()).into();
        assert!(tunnel(&a).is_none() && tunnel(&b).is_none());
        held.pop();
        kit::wait_until("the place is free", || {
            tunnel(&b).map(|it| held.push(it)).is_some()
        });
        assert!(tunnel(&b).is_none());
        a.process.signal(Signal::KILL);
        kit::wait_until("the replica is forgotten", || {
            tunnel(&b).map(|it| held.push(it)).is_some()
        });
        assert!(tunnel(&b).is_none());
    });
}

#[test]
fn an_upload_budget_is_shared() {
    kit::sealed(|world| {
        let (_origin, redis) = (world.http(ALLOWED), Redis::new(world));
        let [a, b] = start(world, Some(&redis), "upload: 100KiB/24h");
        world.write("body", "word ".repeat(8_000));
        let url = format!("http://{ALLOWED}/");
        let upload = |gateway: &Gateway| gateway.curl(["-d@body", &url]).run();
        upload(&a).says("hello from");
        upload(&a).says("hello from");
        // A replica that leaves first reports all it has.
        a.stop().exits(0);
        // Totals that are younger than this are trusted.
        std::thread::sleep(std::time::Duration::from_millis(100));
        upload(&b).says("`upload` quota is used up");
    });
}

#[test]
fn redis_is_verified_and_its_password_is_never_shown() {
    kit::sealed(|world| {
        let redis = Redis::new(world);
        world.write("other.pem", Ca::new("Another root").pem());
        world.write("ca.pem", world.ca.pem());
        let serve =
            |url: &str, flags: &[&str]| replica(world, "a").env("EGRESSD_REDIS", url).args(flags);
        let url = &redis.url;
        for (output, words) in [
            (
                world
                    .serve_with(serve(url, &["--redis-ca", "ca.pem"]))
                    .stop(),
                "sharing quotas",
            ),
            (
                world
                    .serve_with(serve(url, &["--redis-ca", "other.pem"]))
                    .stop(),
                "UnknownIssuer",
            ),
            (
                world.serve_with(serve(&url.replace('@', "x@"), &[])).stop(),
                "WRONGPASS",
            ),
            (
                serve(url, &["--redis", url]).run(),
                "the process list would show",
            ),
            (
                serve(&format!("{url}?insecure"), &[]).run(),
                "must look like",
            ),
            (
                replica(world, "a").args(["--replicas", "3"]).run(),
                "--replicas needs --redis",
            ),
        ] {
            assert!(
                !output.says(words).stderr.contains(&redis.password),
                "{output:?}"
            );
        }
    });
}

/// The response's status and Retry-After. A reply uses 1,000 tokens.
fn ask(gateway: &Gateway, path: &str, body: &str) -> String {
    let url = format!("http://{ALLOWED}{path}");
    let format = "%{http_code}%header{retry-after}";
    (gateway.curl(["-o", "/dev/null", "-w", format, "--json", body, &url])).ok()
}

fn chat(gateway: &Gateway) -> String {
    ask(gateway, "/v1/chat/completions", "{}")
}

#[test]
fn tokens_are_limited_across_replicas_and_other_traffic_goes_on() {
    kit::sealed(|world| {
        let (_origin, redis) = (world.origin(ALLOWED).answer(model), Redis::new(world));
        let [a, b] = start(world, Some(&redis), "tokens: 2500/d");
        assert_eq!([chat(&a), chat(&a)], ["200", "200"]);
        // By itself, b would serve three. It may not yet have heard of the last reply that a carried.
        let served = (0..3).take_while(|_| chat(&b) == "200").count();
        assert!((1..=2).contains(&served), "{served}");
        assert_eq!(chat(&b), "402");
        assert_eq!(ask(&b, "/responses", r#"{"model": "m"}"#), "402");
        assert_eq!(ask(&b, "/responses", r#"{"survey": 1}"#), "200");

        let tokens = |kind| {
            a.metric(&format!(
                "egressd_model_tokens_total{{model=\"chat-mock\",type=\"{kind}\"}}"
            ))
        };
        assert_eq!(
            ["input", "cached", "output"].map(tokens),
            [600.0, 1200.0, 200.0].map(Some)
        );
        assert_eq!(
            b.metric("egressd_quota_refusals_total{quota=\"tokens\"}"),
            Some(3.0)
        );
    });
}

#[test]
fn a_short_wait_for_tokens_is_a_rate_limit() {
    kit::sealed(|world| {
        let _origin = world.origin(ALLOWED).answer(model);
        let [gateway] = start(world, None, "tokens: 600/m");
        assert_eq!(chat(&gateway), "200");
        let refused = chat(&gateway);
        let wait = refused.strip_prefix("429").unwrap().parse().unwrap();
        assert!((1..=41).contains(&wait), "{refused}");
    });
}
