//! Prometheus metrics. No label takes values without bound.

use egressd_audit::{Stats, Verdict};
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
    TextEncoder,
};

use crate::client_metrics::{ClientMetrics, count_verdict};

use crate::model_metrics::ModelMetrics;

pub(crate) struct Metrics {
    registry: Registry,
    decisions: [IntCounter; 3],
    pub(crate) clients: ClientMetrics,
    pub(crate) bytes_up: IntCounter,
    pub(crate) bytes_down: IntCounter,
    pub(crate) open_connections: IntGauge,
    pub(crate) errors: IntCounterVec,
    pub(crate) findings: IntCounterVec,
    /// One counter for each quota: requests, connections, upload and tokens.
    pub(crate) quota_refusals: [IntCounter; 4],
    pub(crate) models: ModelMetrics,
    pub(crate) dns_cached: IntCounter,
    pub(crate) dns_answered: IntCounter,
    pub(crate) dns_failed: IntCounter,
    pub(crate) dns_seconds: Histogram,
    pub(crate) connect_seconds: Histogram,
    pub(crate) response_seconds: Histogram,
    /// Locked, so that two scrapes cannot both add the same growth.
    sampled: Mutex<Sampled>,
}

/// Figures that are kept elsewhere, and copied at each scrape.
struct Sampled {
    pipes: IntGauge,
    audit_lag: Gauge,
    audit_failing: IntGauge,
    audit_events: [IntCounter; 3],
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let new = Maker(Registry::new());
        let [bytes_up, bytes_down] = new.counters(
            "bytes_total",
            "Bytes carried; up is towards the origin",
            "direction",
            ["up", "down"],
        );
        let [dns_cached, dns_answered, dns_failed] = new.counters(
            "dns_lookups_total",
            "Lookups of allowed names",
            "result",
            ["cached", "answered", "failed"],
        );
        Self {
            decisions: new.counters(
                "decisions_total",
                "Decisions on connections and requests",
                "verdict",
                ["allow", "deny", "report"],
            ),
            clients: ClientMetrics::new(|name, help, labels| new.family(name, help, labels)),
            bytes_up,
            bytes_down,
            open_connections: new.gauge("open_connections", "Client connections now open"),
            errors: new.family(
                "errors_total",
                "Failures other than denials, by RFC 9209 type",
                &["error"],
            ),
            findings: new.family(
                "dlp_findings_total",
                "Secrets found in traffic",
                &["rule", "action"],
            ),
            quota_refusals: new.counters(
                "quota_refusals_total",
                "Requests that a client's quota stopped",
                "quota",
                ["requests", "connections", "upload", "tokens"],
            ),
            models: ModelMetrics::new(
                new.family(
                    "model_tokens_total",
                    "Tokens that models read and wrote",
                    &["model", "type"],
                ),
                new.counters(
                    "model_replies_total",
                    "Replies of models, by how their usage is known",
                    "usage",
                    ["stated", "estimated"],
                ),
            ),
            dns_cached,
            dns_answered,
            dns_failed,
            dns_seconds: new.seconds("dns_seconds", "Time for a lookup that was not cached"),
            connect_seconds: new.seconds("connect_seconds", "Time to connect upstream"),
            response_seconds: new.seconds(
                "response_seconds",
                "Time from a request to its response head",
            ),
            sampled: Mutex::new(Sampled {
                pipes: new.gauge("pipes_in_use", "Pipes that tunnels are splicing through"),
                audit_lag: new.add(Gauge::with_opts(options(
                    "audit_lag_seconds",
                    "Age of the oldest unwritten event",
                ))),
                audit_failing: new
                    .gauge("audit_failing", "1 while the audit log cannot be written"),
                audit_events: new.counters(
                    "audit_events_total",
                    "Events written or lost, and actions refused for want of room",
                    "result",
                    ["written", "lost", "refused"],
                ),
            }),
            registry: new.0,
        }
    }

    pub(crate) fn count_decision(&self, verdict: Verdict) {
        count_verdict(&self.decisions, verdict);
    }

    pub(crate) fn render(&self, audit: &Stats, pipes_in_use: usize) -> String {
        let sampled = self.sampled.lock();
        sampled.pipes.set(pipes_in_use as i64);
        sampled.audit_lag.set(audit.lag.as_secs_f64());
        sampled.audit_failing.set(audit.failing.into());
        for (counter, total) in
            sampled
                .audit_events
                .iter()
                .zip([audit.written, audit.lost, audit.refused])
        {
            counter.inc_by(total.saturating_sub(counter.get()));
        }
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .unwrap_or_default()
    }
}

struct Maker(Registry);

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("egressd")
}

impl Maker {
    fn add<M: Collector + Clone + 'static>(&self, metric: prometheus::Result<M>) -> M {
        let metric = metric.expect("the names in this file are valid");
        self.0
            .register(Box::new(metric.clone()))
            .expect("the names in this file differ");
        metric
    }

    fn gauge(&self, name: &str, help: &str) -> IntGauge {
        self.add(IntGauge::with_opts(options(name, help)))
    }

    fn family(&self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        self.add(IntCounterVec::new(options(name, help), labels))
    }

    /// One counter for each value, so that counting needs no lookup and each shows from zero.
    fn counters<const N: usize>(
        &self,
        name: &str,
        help: &str,
        label: &str,
        values: [&str; N],
    ) -> [IntCounter; N] {
        let family = self.family(name, help, &[label]);
        values.map(|value| family.with_label_values(&[value]))
    }

    fn seconds(&self, name: &str, help: &str) -> Histogram {
        let buckets = vec![0.0005, 0.002, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];
        self.add(Histogram::with_opts(
            HistogramOpts::from(options(name, help)).buckets(buckets),
        ))
    }
}
