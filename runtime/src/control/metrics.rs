//! What a gateway is running, as metrics. They are worked out at each scrape.

use std::sync::Arc;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntGaugeVec, Opts};

use super::{Control, stops};

pub(super) struct Gauges {
    control: std::sync::Weak<Control>,
    /// Locked, so that one scrape does not empty them under another.
    families: parking_lot::Mutex<[IntGaugeVec; 6]>,
}

impl Gauges {
    pub(super) fn of(control: &Arc<Control>) -> prometheus::Result<Self> {
        let family = |name, help, labels: &[&str]| {
            IntGaugeVec::new(Opts::new(name, help).namespace("egressd"), labels)
        };
        let families = [
            family(
                "build_info",
                "The version, and the replica's name",
                &["version", "replica"],
            )?,
            family("policy_info", "The hash of the policy in force", &["hash"])?,
            family(
                "clients",
                "Clients that were made at run time, or came with an issuer's token",
                &["role"],
            )?,
            family("stops", "Stops in force", &[])?,
            family(
                "client_store_up",
                "1 while the store of clients and answers can be read",
                &[],
            )?,
            family(
                "issuer_up",
                "0 while an issuer's keys cannot be fetched",
                &["issuer"],
            )?,
        ];
        Ok(Self {
            control: Arc::downgrade(control),
            families: families.into(),
        })
    }
}

impl Collector for Gauges {
    fn desc(&self) -> Vec<&Desc> {
        Vec::new()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let (Some(control), families) = (self.control.upgrade(), self.families.lock()) else {
            return Vec::new();
        };
        families.iter().for_each(IntGaugeVec::reset);
        let set = |family: &IntGaugeVec, labels: &[&str], value: usize| {
            (family.with_label_values(labels)).set(value.try_into().unwrap_or(i64::MAX));
        };
        let [build, hash, clients, stopped, store, issuers] = &*families;
        let (policy, census) = (control.policy(), control.directory.census());
        set(build, &[env!("CARGO_PKG_VERSION"), &control.replica], 1);
        set(hash, &[policy.hash()], 1);
        for role in policy.roles().names() {
            set(clients, &[role], census.get(role).copied().unwrap_or(0));
        }
        set(
            stopped,
            &[],
            control.records.all(stops::KIND, |_| Some(())).len(),
        );
        set(store, &[], control.records.is_up().into());
        for (url, is_up) in control.issuers.health() {
            set(issuers, &[&url], is_up.into());
        }
        families.iter().flat_map(Collector::collect).collect()
    }
}
