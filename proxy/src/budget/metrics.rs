//! The budgets as Prometheus metrics. They are read at each scrape, so traffic counts nothing twice.

use std::sync::atomic::Ordering::Relaxed;

use prometheus::{Counter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};

use super::{Budget, RESOURCES};

impl Budget {
    pub(crate) fn metrics(&self) -> prometheus::Result<String> {
        let registry = Registry::new_custom(Some("egressd".into()), None)?;
        let gauge = |name: &str, help: &str, value: usize| {
            let gauge = IntGauge::new(name, help)?;
            gauge.set(value as i64);
            registry.register(Box::new(gauge))
        };
        let counters = |name, help| {
            let family = IntCounterVec::new(Opts::new(name, help), &["resource"])?;
            registry.register(Box::new(family.clone())).map(|()| family)
        };
        let refusals = counters("budget_refusals_total", "Times that a client got no more")?;
        let evictions = counters("budget_evictions_total", "Connections closed for room")?;
        let names = [
            ("memory", "_bytes"),
            ("descriptors", ""),
            ("disk", "_bytes"),
        ];
        for (resource, (name, unit)) in RESOURCES.into_iter().zip(names) {
            let largest = (self.largest(resource)).map_or(0, |it| it.held.get(resource));
            for (what, help, value) in [
                ("budget", "What traffic may hold", self.limit(resource)),
                ("held", "What traffic holds", self.used.get(resource)),
                ("largest_client", "The most that one client holds", largest),
            ] {
                gauge(&format!("{name}_{what}{unit}"), help, value)?;
            }
            for (family, counts) in [(&refusals, &self.refusals), (&evictions, &self.evictions)] {
                (family.with_label_values(&[name])).inc_by(counts.get(resource) as u64);
            }
        }
        let clients = {
            let active = self.active.lock();
            let strangers = std::sync::Arc::as_ptr(&self.strangers).addr();
            active.len() - usize::from(active.contains_key(&strangers))
        };
        gauge("active_clients", "Clients with a connection", clients)?;
        let (lanes, help) = (self.lanes(), "Uploads that wait for their client's others");
        gauge("unpacking_waiting", help, lanes.waiting.load(Relaxed))?;
        let seconds = Counter::new("unpacking_seconds_total", "Time on unpacking threads")?;
        seconds.inc_by(lanes.microseconds.load(Relaxed) as f64 / 1e6);
        registry.register(Box::new(seconds))?;
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}
