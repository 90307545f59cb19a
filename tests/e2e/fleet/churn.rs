//! A fleet whose agents come and go: two replicas behind HAProxy, with PostgreSQL, Redis and sealed VMs.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::thread::scope;

use serde_json::{Value, json};

use super::machines::{self, BRIDGE, Bridge, Vm};
use super::servers::{Postgres, Redis};
use super::{ALLOWED, replica, wait_for_metric};
use crate::kit::{self, ADMIN_TOKEN, Gateway, World};
use crate::proxy::read_rest;

const VMS: u16 = 4;
/// Each VM is so many clients in turn by its address. Each of those times it also runs agents with tokens.
const LIVES: usize = 10;
const AGENTS: usize = 24;
const POLICY: &str = "
roles:
  machine: {network: {allow: [allowed.example]}, quotas: {requests: 1000/h}}
  agent: {network: {allow: [allowed.example, 'allowed.example:7']}, quotas: {requests: 1000/h}}
";

struct Fleet<'w> {
    world: &'w World,
    replicas: [Gateway<'w>; 2],
    balancer: SocketAddr,
    secret: String,
}

impl Fleet<'_> {
    fn add(&self, turn: usize, client: Value) -> Value {
        let (status, made) = self
            .world
            .api(&self.replicas[turn % 2], "POST /clients", &client);
        assert_eq!(status, 201, "{made}");
        made
    }

    fn remove(&self, turn: usize, name: &str) {
        let line = format!("DELETE /clients/{name}");
        assert_eq!(
            self.world
                .api(&self.replicas[turn % 2], &line, &Value::Null)
                .0,
            204
        );
    }

    /// Makes, uses and revokes `1 + AGENTS` clients. Each is revoked at the replica that did not make it.
    fn live_once(&self, vm: &Vm, life: usize) {
        let machine = format!("{}-{life}", vm.port);
        self.add(
            life,
            json!({"name": machine, "role": "machine", "source": vm.address}),
        );
        let names = Vec::from_iter((0..AGENTS).map(|number| format!("{machine}-agent{number}")));
        let token =
            |(turn, name)| self.add(turn, json!({"name": name, "role": "agent"}))["token"].take();
        let tokens = Vec::from_iter(names.iter().enumerate().map(token));
        let tokens = Vec::from_iter(tokens.iter().map(|token| token.as_str().unwrap()));

        let fetch = "-s -o /dev/null -w '%{http_code} '";
        let proxied =
            |token| format!("{fetch} -x http://{BRIDGE}:3128 -U a:{token} http://{ALLOWED}/");
        let agents = format!(
            "curl {}",
            Vec::from_iter(tokens.iter().map(proxied)).join(" --next ")
        );
        assert_eq!(vm.sh(&agents).ok().trim(), ["200"; AGENTS].join(" "));
        let own = format!("curl {fetch} --cacert ca/ca.pem https://{ALLOWED}/");
        let leak = format!("curl {fetch} http://{}.unlisted.test/", self.secret);
        assert_eq!(vm.sh(&format!("{own}; {leak}")).ok().trim(), "200 403");

        let tunnel = |token| {
            self.world
                .tunnel_as(token, self.balancer, "allowed.example:7")
        };
        let tunnels = [tokens[0], tokens[1]].map(tunnel);
        self.remove(life + 1, &machine);
        (names.iter().enumerate()).for_each(|(turn, name)| self.remove(turn + 1, name));
        assert_eq!(tunnels.map(|mut tunnel| read_rest(&mut tunnel)), ["", ""]);
        for replica in &self.replicas {
            // A listing reads the store first, so this replica has every revocation after it.
            self.world
                .api(replica, "GET /clients?limit=1", &Value::Null);
        }
        assert_eq!(vm.sh(&agents).ok().trim(), ["407"; AGENTS].join(" "));
        assert_ne!(vm.sh(&own).run().stdout.trim(), "200");
    }
}

#[test]
fn a_thousand_clients_are_made_used_and_revoked_and_no_query_leaves() {
    kit::sealed_as_root(|world| {
        kit::allow_more_time(kit::PATIENCE * 3);
        let (bridge, postgres, redis) =
            (Bridge::new(world), Postgres::new(world), Redis::new(world));
        let _servers = (
            world.http(ALLOWED),
            world.https(ALLOWED),
            world.tcp_echo(ALLOWED, 7),
        );
        let vms = Vec::from_iter((2..2 + VMS).map(|number| bridge.vm(number)));
        let secret = kit::random_text(24).to_lowercase();
        let has_leaked = |secret: &str| {
            world
                .dns
                .queries()
                .iter()
                .any(|query| query.contains(secret))
        };
        vms[0].sh("curl -s http://unsealed.unlisted.test/").run();
        assert!(has_leaked("unsealed"));

        bridge.seal();
        world.egressd(["ca", "--create", "ca"]).ok();
        let policy = world.policy(POLICY);
        let start = |(name, dns, transparent)| {
            let serve = replica(world, name).args(["--policy", &policy, "--replica-name", name]);
            let serve = (serve.args(["--ca-cert", "ca/ca.pem", "--ca-key", "ca/ca.key"]))
                .args(["--listen-dns", dns, "--listen-transparent", transparent])
                .args(["--proxy-protocol-from", "127.0.0.1"])
                .env(ADMIN_TOKEN.0, ADMIN_TOKEN.1);
            world.serve_with(postgres.given_to(redis.given_to(serve)))
        };
        let transparent = ["127.0.0.1:4001", "127.0.0.1:4002"];
        let replicas = [
            ("a", "10.7.0.1:3153", transparent[0]),
            ("b", "127.0.0.1:3153", transparent[1]),
        ]
        .map(start);
        let proxies = replicas
            .each_ref()
            .map(|replica| replica.address.to_string());
        let _balancers = [
            machines::balance(world, 3129, &transparent),
            machines::balance(world, 3128, &[&proxies[0], &proxies[1]]),
        ];
        let fleet = &Fleet {
            balancer: format!("{BRIDGE}:3128").parse().unwrap(),
            world,
            replicas,
            secret,
        };
        scope(|threads| {
            for vm in &vms {
                threads.spawn(move || (0..LIVES).for_each(|life| fleet.live_once(vm, life)));
            }
        });
        assert!(has_leaked(ALLOWED) && !has_leaked(&fleet.secret));

        for replica in &fleet.replicas {
            assert_eq!(
                replica.metric(r#"egressd_clients{role="agent"}"#),
                Some(0.0)
            );
            assert_eq!(replica.metric("egressd_quota_store_up"), Some(1.0));
            wait_for_metric(replica, "egressd_archive_backlog_events", |count| {
                count == 0.0
            });
        }
        let (mut clients, mut replicas) = (HashSet::new(), HashSet::new());
        let is_fetch = |event: &&Value| event["target"] == "GET /" && event["verdict"] == "allow";
        for event in postgres.events().iter().filter(is_fetch) {
            let client = event["client"].as_str().unwrap();
            let vm = vms.iter().find(|vm| client.starts_with(&vm.port)).unwrap();
            assert_eq!(event["details"]["source"], vm.address.to_string());
            clients.insert(client.to_owned());
            replicas.insert(event["details"]["replica"].to_string());
        }
        assert_eq!((clients.len(), replicas.len()), (1000, 2));
    });
}
