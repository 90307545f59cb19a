//! The suites. Each module offers a list of workloads.

mod audit;
mod calls;
mod chat;
mod fairness;
mod files;
mod fleet;
mod inspect;
mod launch;
mod page;
mod proxy;
mod scale;
mod scan;
mod sessions;
mod trash;
mod watch;

use crate::harness::Workload;

pub(crate) const ALL: &[(&str, &[Workload])] = &[
    ("proxy", proxy::WORKLOADS),
    ("inspect", inspect::WORKLOADS),
    ("chat", chat::WORKLOADS),
    ("scan", scan::WORKLOADS),
    ("launch", launch::WORKLOADS),
    ("files", files::WORKLOADS),
    ("trash", trash::WORKLOADS),
    ("watch", watch::WORKLOADS),
    ("sessions", sessions::WORKLOADS),
    ("calls", calls::WORKLOADS),
    ("audit", audit::WORKLOADS),
    ("scale", scale::WORKLOADS),
    ("fairness", fairness::WORKLOADS),
    ("fleet", fleet::WORKLOADS),
    ("page", page::WORKLOADS),
];
