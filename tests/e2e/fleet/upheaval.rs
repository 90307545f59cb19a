//! Three replicas behind HAProxy, under load, while everything around them fails in turn.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::servers::{Postgres, Redis};
use super::{ALLOWED, local_log, replica, sorted, wait_for_metric};
use crate::kit::{self, Gateway, Process, Signal, World};

const FORBIDDEN: &str = "forbidden.example";
/// Allowed until the reload.
const REVOKED: &str = "revoked.example";
const BALANCER: &str = "127.0.0.1:8000";
const NAMES: [&str; 3] = ["a", "b", "c"];
/// The limited client's quota: a bucket deep enough that a stalled machine wastes none of it.
const BURST: f64 = 100.0;
const EACH_SECOND: f64 = 10.0;
/// How long each state of the fleet is kept under load, at least.
const DWELL: Duration = Duration::from_secs(2);
const PACE: Duration = Duration::from_millis(20);
const MAX_REQUESTS: usize = 10_000;

struct Request {
    target: String,
    sent: Instant,
    /// `None` if the connection broke.
    status: Option<u16>,
}

fn load(world: &World, stop: &AtomicBool, token: &str, host: &str, name: &str) -> Vec<Request> {
    let request = |number| {
        sleep(PACE);
        let (target, sent) = (format!("/{name}/{number}"), Instant::now());
        let status = world
            .connect(BALANCER.parse().unwrap())
            .ok()
            .and_then(|mut stream| {
                let head = format!(
                    "GET http://{host}{target} HTTP/1.1\r\nHost: {host}\r\n\
                 Proxy-Authorization: Bearer {token}\r\nConnection: close\r\n\r\n"
                );
                let mut response = String::new();
                stream.write_all(head.as_bytes()).ok()?;
                stream.read_to_string(&mut response).ok()?;
                response.get(9..12)?.parse().ok()
            });
        Request {
            target,
            sent,
            status,
        }
    };
    (0..MAX_REQUESTS)
        .take_while(|_| !stop.load(Relaxed))
        .map(request)
        .collect()
}

/// Ends the load even when an assertion fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn balancer(world: &World) -> Process {
    // The fourth is where the killed replica comes back.
    let servers = (0..4).map(|n| {
        format!(
            " server r{n} 127.0.0.1:{} check port {}\n",
            3128 + n,
            9128 + n
        )
    });
    let settings = format!(
        "global\n nbthread 1\n maxconn 200\nlisten gateway\n bind {BALANCER}\n mode tcp\n balance roundrobin\n\
         timeout connect 10s\n timeout client 1m\n timeout server 1m\n timeout check 10s\n retries 3\n\
         option redispatch 1\n option httpchk GET /readyz\n\
         default-server send-proxy-v2 inter 500ms rise 1\n{}",
        servers.collect::<String>()
    );
    world.write("haproxy.cfg", settings);
    let process = world
        .cmd("haproxy")
        .args(["-db", "-f", "haproxy.cfg"])
        .spawn();
    let address: SocketAddr = BALANCER.parse().unwrap();
    world.wait_for_port(address.ip(), address.port());
    process
}

fn all_reach(replicas: &[Gateway], series: &str, value: f64) {
    for gateway in replicas {
        wait_for_metric(gateway, series, |now| now == value);
    }
}

#[test]
fn a_fleet_keeps_its_promises_through_a_reload_a_kill_and_two_outages() {
    kit::sealed(|world| {
        let [allowed, forbidden, _revoked] =
            [ALLOWED, FORBIDDEN, REVOKED].map(|host| world.http(host));
        let (mut postgres, mut redis) = (Postgres::new(world), Redis::new(world));
        let [free, limited] = [(); 2].map(|()| kit::random_text(32));
        let hash = |token: &str| {
            Sha256::digest(token)
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect::<String>()
        };
        let policy = |hosts: &str| {
            let (free, limited, period) = (hash(&free), hash(&limited), BURST / EACH_SECOND);
            world.write("draft.yaml", format!(
                "version: 1\nnetwork: {{allow: [{hosts}]}}\nclients:\n  free: {{token_sha256: '{free}'}}\n  \
                 limited: {{token_sha256: '{limited}', quotas: {{requests: {BURST}/{period}s}}}}\n"
            ));
            std::fs::rename(world.path("draft.yaml"), world.path("policy.yaml")).unwrap();
        };
        policy(&format!("{ALLOWED}, {REVOKED}"));
        let urls = [
            ("EGRESSD_POSTGRES", postgres.url.clone()),
            ("EGRESSD_REDIS", redis.url.clone()),
        ];
        world.egressd(["ca", "--create", "ca"]).ok();
        let start = |name| {
            let command = (urls.iter()).fold(replica(world, name), |command, (key, url)| {
                command.env(key, url)
            });
            world.serve_with(command.args([
                "--policy",
                "policy.yaml",
                "--ca-cert=ca/ca.pem",
                "--ca-key=ca/ca.key",
                "--proxy-protocol-from",
                "127.0.0.1/32",
            ]))
        };
        let mut replicas = NAMES.map(start);
        all_reach(&replicas, "egressd_quota_replicas", 3.0);
        let _balancer = balancer(world);

        let (stop, began) = (AtomicBool::new(false), Instant::now());
        let (mut reloaded, mut revived) = (began, began);
        let [served, denied, revoked, limited @ ..] = scope(|threads| {
            let loads = [
                (&free, ALLOWED, "free"),
                (&free, FORBIDDEN, "denied"),
                (&free, REVOKED, "revoked"),
                (&limited, ALLOWED, "limited1"),
                (&limited, ALLOWED, "limited2"),
                (&limited, ALLOWED, "limited3"),
            ];
            let stop = &stop;
            let loads = loads.map(|(token, host, name)| {
                threads.spawn(move || load(world, stop, token, host, name))
            });
            let stop = Stop(stop);
            sleep(DWELL);

            policy(ALLOWED);
            all_reach(&replicas, "egressd_reloads_total{result=\"applied\"}", 1.0);
            reloaded = Instant::now();

            // The replica is killed with events that only its spool has.
            postgres.stop();
            wait_for_metric(&replicas[1], "egressd_archive_backlog_events", |events| {
                events > 20.0
            });
            replicas[1].process.signal(Signal::KILL);
            all_reach(&replicas[2..], "egressd_quota_replicas", 2.0);
            replicas[1] = start(NAMES[1]);
            revived = Instant::now();
            all_reach(&replicas, "egressd_quota_replicas", 3.0);

            redis.stop();
            all_reach(&replicas, "egressd_quota_store_up", 0.0);
            sleep(2 * DWELL);
            postgres.start();
            redis.start();
            all_reach(&replicas, "egressd_quota_store_up", 1.0);
            all_reach(&replicas, "egressd_archive_up", 1.0);
            sleep(DWELL);
            drop(stop);
            loads.map(|load| load.join().unwrap())
        });
        let last_sent = limited
            .iter()
            .flatten()
            .map(|request| request.sent)
            .max()
            .unwrap();
        for gateway in replicas {
            gateway.stop().exits(0);
        }

        let count = |requests: &[Request], since, status| {
            requests
                .iter()
                .filter(|it| it.sent >= since && it.status == Some(status))
                .count()
        };
        assert_eq!(forbidden.connections(), 0);
        assert!(count(&denied, began, 403) > 0 && count(&denied, began, 200) == 0);
        assert!(count(&revoked, began, 200) > 0 && count(&revoked, reloaded, 403) > 0);
        assert_eq!(count(&revoked, reloaded, 200), 0);
        let later: Vec<_> = served
            .iter()
            .filter(|request| request.sent >= revived)
            .collect();
        assert_eq!(
            count(&served, revived, 200),
            later.len(),
            "an outage refused a request"
        );

        let passed = allowed
            .requests()
            .iter()
            .filter(|it| it.target.starts_with("/limited"))
            .count() as f64;
        let quota = BURST + EACH_SECOND * (last_sent - began).as_secs_f64();
        let asked = limited.iter().map(Vec::len).sum::<usize>();
        eprintln!("{passed} of {asked} requests passed, for a quota of {quota:.0}");
        assert!((0.9..=1.1).contains(&(passed / quota)));

        let archived = postgres.events();
        let spooled = NAMES.map(|name| local_log(world, name));
        assert_eq!(sorted(archived.clone()), sorted(spooled.concat()));
        let mut targets = HashSet::new();
        for event in archived
            .iter()
            .filter(|event| event["client"] == "free" && event["host"] == ALLOWED)
        {
            assert!(
                targets.insert(event["target"].as_str().unwrap()),
                "twice: {event}"
            );
        }
        assert!(
            later
                .iter()
                .all(|request| targets.contains(&*format!("GET {}", request.target)))
        );
        let verified = postgres.audit(["verify", "--json"]).run();
        let logs = verified.json_lines();
        let killed = logs
            .iter()
            .flat_map(|log| log["killed_runs"].as_array().unwrap());
        assert_eq!((logs.len(), killed.count()), (3, 1));
    });
}
