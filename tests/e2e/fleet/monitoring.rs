//! The dashboard and the alerts of deploy/monitoring, against a real Prometheus.

use serde_json::Value;

use super::servers::{Postgres, Redis};
use super::{ALLOWED, deployed, replica};
use crate::kit::{self, World};

const PROMETHEUS: &str = "127.0.0.1:9090";

/// Whether the query gives a number. Not when Prometheus is still starting.
fn has_data(world: &World, query: &str) -> bool {
    let url = format!("http://{PROMETHEUS}/api/v1/query");
    let answer = world
        .cmd("curl")
        .args(["-s", "--data-urlencode", &format!("query={query}"), &url])
        .run();
    let answer: Value = serde_json::from_str(&answer.stdout).unwrap_or_default();
    assert_ne!(answer["status"], "error", "{query}: {answer}");
    let series = answer["data"]["result"].as_array();
    series.is_some_and(|series| series.iter().any(|one| one["value"][1] != "NaN"))
}

#[test]
fn every_query_of_the_dashboard_and_the_alerts_finds_its_data() {
    kit::sealed(|world| {
        let (postgres, redis) = (Postgres::new(world), Redis::new(world));
        let _origin = world.http(ALLOWED);
        let policy = world.policy(
            "network: {allow: ['*.example']}\nclients: {default: {}}\nroles: {builder: {}}
issuers: {url: 'https://issuer.example', audience: egressd, role: builder}",
        );
        world.write("candidate.yaml", "version: 1");
        let command = redis.given_to(postgres.given_to(replica(world, "a")));
        let gateway =
            world.serve_with(command.args(["--policy", &policy, "--shadow", "candidate.yaml"]));
        let add = world.egressd([
            "client", "add", "vm", "--role", "builder", "--policy", &policy,
        ]);
        let token = postgres.given_to(add).ok();
        let alerts = world.write("alerts.yaml", deployed("monitoring/alerts.yaml"));
        let settings = format!(
            "global: {{scrape_interval: 1s}}\nrule_files: [{}]\n\
             scrape_configs: [{{job_name: egressd, static_configs: [{{targets: ['{}']}}]}}]\n",
            alerts.display(),
            gateway.admin
        );
        world.write("prometheus.yml", settings);
        let _prometheus = (world.cmd("prometheus"))
            .args([
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=samples",
            ])
            .args(["--web.listen-address", PROMETHEUS])
            .spawn();

        let dashboard: Value =
            serde_json::from_str(&deployed("monitoring/dashboard.json")).unwrap();
        let panels = dashboard["panels"].as_array().unwrap();
        let targets = panels
            .iter()
            .flat_map(|panel| panel["targets"].as_array().unwrap());
        let mut queries: Vec<_> = targets
            .map(|target| target["expr"].as_str().unwrap())
            .map(|query| {
                query
                    .replace("$instance", ".*")
                    .replace("$__rate_interval", "1m")
            })
            .collect();
        // An alert on a series that does not exist would never fire.
        let rules = deployed("monitoring/alerts.yaml");
        let selectors = rules
            .split([' ', '\n', '(', ')', '['])
            .filter(|word| word.starts_with("egressd_"));
        queries.extend(selectors.map(str::to_owned));
        assert!(queries.len() > 30);

        let secret = format!("ghp_{}", kit::random_text(36));
        let mut round = 0;
        kit::wait_until("every query has data", || {
            round += 1;
            let (fresh, unknown) = (
                format!("n{round}.example"),
                format!("http://no{round}.example/"),
            );
            world.dns.set(&fresh, [world.host(ALLOWED)]);
            gateway.curl([&*format!("http://{fresh}/"), &unknown]).ok();
            gateway
                .curl(["-d", &secret, &format!("http://{ALLOWED}/")])
                .ok();
            world.fetch_as(&token, gateway.address, ALLOWED);
            while queries.pop_if(|query| has_data(world, query)).is_some() {}
            eprintln!("without data yet: {:?}", queries.last());
            queries.is_empty()
        });
    });
}

#[test]
fn each_alert_fires_when_it_should_and_only_then() {
    kit::sealed(|world| {
        let [alerts, tests] = ["alerts.yaml", "alerts.test.yaml"].map(|name| {
            world.write(name, deployed(&format!("monitoring/{name}")));
            world.read(name)
        });
        assert_eq!(
            alerts.matches("- alert:").count(),
            tests.matches("- alertname:").count()
        );
        world.sh("promtool check rules --lint-fatal alerts.yaml && promtool test rules alerts.test.yaml").ok();
    });
}
