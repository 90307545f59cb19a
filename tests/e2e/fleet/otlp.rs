//! Events on their way to an OpenTelemetry receiver.

use serde_json::{Value, json};

use super::servers::certify;
use super::{ALLOWED, fetch, local_log, replica, wait_for_metric};
use crate::kit::{self, Process, Signal, World};

pub(crate) const COLLECTOR: &str = "collector.example";

/// Listens on port 4318 of [`COLLECTOR`]. `protocol` is `http`, `https` or `grpc`.
pub(crate) fn collector(world: &World, python: &str, protocol: &str) -> Process {
    let script = world.write("collector.py", include_str!("collector.py"));
    let address = world.host(COLLECTOR).to_string();
    let folder = (protocol != "http").then(|| certify(world, COLLECTOR));
    let command = world.cmd(python).arg(script);
    let process = (command.args([protocol, &address, "4318"]).args(folder)).spawn();
    process.wait_for_stderr("listening");
    process
}

/// Stops the collector, and gives its records.
pub(crate) fn received(collector: Process) -> Vec<Value> {
    collector.signal(Signal::KILL);
    let printed = collector.wait().stdout;
    let lines = printed.lines().map(serde_json::from_str);
    lines.collect::<Result<_, _>>().unwrap()
}

/// The attributes that stand for an event of `audit log --json`.
fn attributes_of(event: &Value) -> Value {
    let fields = event.as_object().unwrap().iter();
    let fields =
        fields.filter(|(key, value)| !value.is_null() && !["time", "details"].contains(&&***key));
    let details = event["details"].as_object().unwrap().iter();
    let uid = format!("{}-{}", event["run"].as_str().unwrap(), event["seq"]);
    (fields.map(|(key, value)| (format!("egressd.{key}"), value.clone())))
        .chain(details.map(|(key, value)| (format!("egressd.details.{key}"), value.clone())))
        .chain([("log.record.uid".to_owned(), uid.into())])
        .collect()
}

#[track_caller]
fn assert_all_arrived(world: &World, records: &[Value]) {
    let mut events = local_log(world, "a");
    events.retain(|event| event["target"] != "GET /reject1");
    let attributes: Vec<_> = records.iter().map(|it| it["attributes"].clone()).collect();
    assert_eq!(attributes, Vec::from_iter(events.iter().map(attributes_of)));
    for (record, event) in records.iter().zip(&events) {
        let time: jiff::Timestamp = event["time"].as_str().unwrap().parse().unwrap();
        assert_eq!(record["time"], time.as_nanosecond() as u64);
    }
}

#[test]
fn every_event_reaches_the_collector_once_through_an_outage_and_a_restart() {
    kit::sealed(|world| {
        let (_origin, python) = (world.http(ALLOWED), world.python());
        world.host(COLLECTOR);
        let start = || {
            let flags = [
                "--allow",
                ALLOWED,
                "--otlp",
                "http://collector.example:4318",
            ];
            world.serve_with(replica(world, "a").args(flags))
        };
        let first = start();
        assert_eq!(fetch(&first, "early", 3), ["200"; 3]);
        wait_for_metric(&first, "egressd_otlp_backlog_events", |count| count > 0.0);
        assert_eq!(first.metric("egressd_otlp_up"), Some(0.0));
        first.stop().exits(0).says("next `serve`");

        let (collector, second) = (collector(world, &python, "http"), start());
        // More than one request holds.
        fetch(&second, &"x".repeat(2000), 300);
        fetch(&second, "reject", 1);
        second.curl(["http://other.example/a"]).ok();
        let rejected = r#"egressd_otlp_events_total{result="rejected"}"#;
        wait_for_metric(&second, rejected, |count| count == 1.0);
        second.stop().exits(0);

        let records = received(collector);
        assert_all_arrived(world, &records);
        let denial = records.iter().find(|it| it["severity"] == 13).unwrap();
        assert_eq!(
            json!([
                denial["name"],
                denial["body"],
                denial["resource"]["service.name"]
            ]),
            json!(["egressd.network", "deny other.example GET /a", "egressd"])
        );
    });
}

#[test]
fn the_standard_variables_choose_tls_grpc_headers_and_the_resource() {
    kit::sealed(|world| {
        let (_origin, python, token) = (world.http(ALLOWED), world.python(), kit::random_text(20));
        let (own, mut records) = (certify(world, "replica.example"), Vec::new());
        for (protocol, name) in [("https", "http/protobuf"), ("grpc", "grpc")] {
            let collector = collector(world, &python, protocol);
            let serve = (replica(world, "a").args(["--allow", ALLOWED]))
                .env(
                    "OTEL_EXPORTER_OTLP_ENDPOINT",
                    "https://collector.example:4318",
                )
                .env("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL", name)
                .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
                .env(
                    "OTEL_EXPORTER_OTLP_HEADERS",
                    format!("Authorization=Bearer%20{token}"),
                )
                .env(
                    "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
                    own.join("server.crt"),
                )
                .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", own.join("server.key"))
                .env("OTEL_RESOURCE_ATTRIBUTES", "team=a%2Cb, service.name=other")
                .env("OTEL_SERVICE_NAME", "gate");
            let gateway = world.serve_with(serve);
            fetch(&gateway, protocol, 2);
            assert!(!gateway.stop().exits(0).stderr.contains(&token));
            records.extend(received(collector));
        }
        assert_all_arrived(world, &records);
        for record in &records {
            assert_eq!(record["authorization"], format!("Bearer {token}"));
            let resource = &record["resource"];
            assert_eq!(
                [&resource["team"], &resource["service.name"]],
                ["a,b", "gate"]
            );
        }
    });
}
