//! The metrics of sessions.

use anyhow::Result;
use prometheus::{Histogram, HistogramOpts, IntCounterVec, IntGauge, Opts, Registry};

const SECONDS: [f64; 8] = [0.01, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0];

pub(super) struct Metrics {
    pub(super) open: IntGauge,
    pub(super) ended: IntCounterVec,
    pub(super) running: IntGauge,
    pub(super) commands: IntCounterVec,
    pub(super) seconds: Histogram,
}

impl Metrics {
    pub(super) fn new(registry: &Registry) -> Result<Self> {
        let counter = |name: &str, help: &str, label, values: &[&str]| {
            let counter = IntCounterVec::new(Opts::new(name, help), &[label])?;
            for value in values {
                counter.with_label_values(&[value]);
            }
            registry
                .register(Box::new(counter.clone()))
                .map(|()| counter)
        };
        let gauge = |name: &str, help: &str| {
            let gauge = IntGauge::new(name, help)?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        let seconds = HistogramOpts::new(
            "egressd_session_command_seconds",
            "How long the commands of sessions took",
        );
        let seconds = Histogram::with_opts(seconds.buckets(SECONDS.into()))?;
        registry.register(Box::new(seconds.clone()))?;
        Ok(Self {
            open: gauge("egressd_sessions", "Sessions that are open")?,
            ended: counter(
                "egressd_sessions_ended_total",
                "Sessions that have ended",
                "how",
                &["destroyed", "expired"],
            )?,
            running: gauge(
                "egressd_session_commands_running",
                "Commands of sessions that are running",
            )?,
            commands: counter(
                "egressd_session_commands_total",
                "Commands of sessions that have ended",
                "result",
                &["ok", "failed", "denied", "timed_out", "killed", "not_run"],
            )?,
            seconds,
        })
    }
}
