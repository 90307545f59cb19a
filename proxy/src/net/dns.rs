//! Cached lookups. A name is looked up exactly as the policy saw it, with no search domain.

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use egressd_policy::DnsName;
use futures_util::future::{Either, select};
use hickory_resolver::config::ResolveHosts;
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use hickory_resolver::{Hosts, TokioResolver};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use crate::limits;
use crate::metrics::Metrics;
use crate::rejection::{Cause, Rejection};

/// How long an IPv4 answer waits for the IPv6 one (RFC 8305's resolution delay).
const WAIT_FOR_V6: Duration = Duration::from_millis(50);
/// An IPv6 answer waits longer for the IPv4 one, since many machines have no IPv6 route.
const WAIT_FOR_V4: Duration = Duration::from_secs(2);
const MAX_TTL: Duration = Duration::from_mins(5);
/// How long failures, answers for only one family, and entries of /etc/hosts are cached.
const SHORT_TTL: Duration = Duration::from_secs(5);
const SERVER_FAILED: &str = "the DNS server failed or could not be reached";

type Addresses = Arc<[IpAddr]>;

struct Answer {
    addresses: Result<Addresses, Rejection>,
    expires: Instant,
}

#[derive(Default)]
pub(crate) struct Resolver {
    /// Concurrent lookups of a name share its cell, and so make one query.
    cache: Mutex<HashMap<DnsName, Arc<OnceCell<Answer>>>>,
    system: Mutex<Option<Arc<System>>>,
}

/// The machine's resolver settings. Read on first use, and again when their files change.
struct System {
    changed: [Option<SystemTime>; 2],
    hosts: Hosts,
    servers: Result<TokioResolver, NetError>,
}

impl Resolver {
    pub(crate) async fn resolve(
        &self,
        name: &DnsName,
        metrics: &Metrics,
    ) -> Result<Addresses, Rejection> {
        let cell = self.cell(name);
        if let Some(answer) = cell.get() {
            metrics.dns_cached.inc();
            return answer.addresses.clone();
        }
        let look_up = || async {
            let _timer = metrics.dns_seconds.start_timer();
            let timed_out = |_| {
                Err(Rejection::new(
                    Cause::DnsTimeout,
                    "the DNS lookup timed out",
                ))
            };
            let found = timeout(limits::DNS, self.system().look_up(name))
                .await
                .unwrap_or_else(timed_out);
            if found.is_ok() {
                &metrics.dns_answered
            } else {
                &metrics.dns_failed
            }
            .inc();
            let (found, ttl) = match found {
                Ok((addresses, ttl)) => (Ok(addresses), ttl),
                Err(failure) => match lack_of_sockets() {
                    Some(lack) => (Err(lack), Duration::ZERO),
                    None => (Err(failure), SHORT_TTL),
                },
            };
            Answer {
                addresses: found,
                expires: Instant::now() + ttl,
            }
        };
        Box::pin(cell.get_or_init(look_up)).await.addresses.clone()
    }

    /// The records of one type, which are not cached.
    pub(crate) async fn records(
        &self,
        name: &str,
        kind: RecordType,
    ) -> Result<Vec<RData>, Rejection> {
        let system = self.system();
        match system.servers()?.lookup(full_name(name)?, kind).await {
            Ok(found) => {
                let data = found.answers().iter().map(|record| record.data.clone());
                Ok(data.filter(|data| data.record_type() == kind).collect())
            }
            Err(error) if error.is_no_records_found() => Ok(Vec::new()),
            Err(_) => Err(failed(SERVER_FAILED)),
        }
    }

    fn cell(&self, name: &DnsName) -> Arc<OnceCell<Answer>> {
        let now = Instant::now();
        let mut cache = self.cache.lock();
        match cache.get(name) {
            Some(cell) if cell.get().is_none_or(|answer| answer.expires > now) => cell.clone(),
            _ => {
                if cache.len() >= limits::CACHED_NAMES {
                    cache.clear();
                }
                cache
                    .entry(name.clone())
                    .insert_entry(Arc::default())
                    .get()
                    .clone()
            }
        }
    }

    fn system(&self) -> Arc<System> {
        let changed = ["/etc/resolv.conf", "/etc/hosts"]
            .map(|file| std::fs::metadata(file).ok()?.modified().ok());
        let mut system = self.system.lock();
        system.take_if(|system| system.changed != changed || system.servers.is_err());
        system
            .get_or_insert_with(|| Arc::new(System::read(changed)))
            .clone()
    }
}

impl System {
    fn read(changed: [Option<SystemTime>; 2]) -> Self {
        let servers = TokioResolver::builder_tokio().and_then(|mut builder| {
            let options = builder.options_mut();
            options.use_hosts_file = ResolveHosts::Never;
            options.cache_size = 0;
            builder.build()
        });
        Self {
            changed,
            hosts: Hosts::from_system().unwrap_or_default(),
            servers,
        }
    }

    fn servers(&self) -> Result<&TokioResolver, Rejection> {
        (self.servers.as_ref()).map_err(|_| failed("/etc/resolv.conf names no usable DNS server"))
    }

    async fn look_up(&self, name: &DnsName) -> Result<(Addresses, Duration), Rejection> {
        let name = full_name(name.as_str())?;
        let listed = [RecordType::AAAA, RecordType::A].map(|kind| {
            self.hosts
                .lookup_static_host(&Query::query(name.clone(), kind))
        });
        if let Some(addresses) = interleave(listed.each_ref().map(Option::as_ref)) {
            return Ok((addresses, SHORT_TTL));
        }
        let answers = both_families(self.servers()?, name).await;
        let found = answers.each_ref().map(|answer| answer.as_ref().ok());
        let is_final = |answer: &Result<Lookup, NetError>| {
            answer
                .as_ref()
                .err()
                .is_none_or(NetError::is_no_records_found)
        };
        let is_whole = answers.iter().all(is_final);
        // The library's errors quote the name, which must not reach a log unscanned.
        let addresses = interleave(found).ok_or_else(|| match &answers {
            _ if is_whole => failed("DNS knows no address for it"),
            [_, Err(NetError::Timeout)] => {
                Rejection::new(Cause::DnsTimeout, "the DNS lookup timed out")
            }
            _ => failed(SERVER_FAILED),
        })?;
        let lifetimes = found.into_iter().flatten().map(|lookup| {
            lookup
                .valid_until()
                .saturating_duration_since(Instant::now())
        });
        Ok((
            addresses,
            lifetimes.fold(if is_whole { MAX_TTL } else { SHORT_TTL }, Duration::min),
        ))
    }
}

/// The resolver reports a socket that it could not open as a server that it could not reach.
fn lack_of_sockets() -> Option<Rejection> {
    let error = std::os::unix::net::UnixStream::pair().err()?;
    Some(Rejection::cannot_connect(&error)).filter(|lack| lack.cause == Cause::Overloaded)
}

fn failed(why: &str) -> Rejection {
    Rejection::new(Cause::Dns, why)
}

fn full_name(name: &str) -> Result<Name, Rejection> {
    let mut name = Name::from_labels(name.split('.').map(str::as_bytes))
        .map_err(|_| failed("DNS cannot carry this name"))?;
    name.set_fqdn(true);
    Ok(name)
}

/// The IPv6 and the IPv4 answer. Once one has addresses, the other is not awaited for long.
async fn both_families(servers: &TokioResolver, name: Name) -> [Result<Lookup, NetError>; 2] {
    let v6 = pin!(servers.lookup(name.clone(), RecordType::AAAA));
    let v4 = pin!(servers.lookup(name, RecordType::A));
    let patience =
        |first: &Result<Lookup, NetError>, short| if first.is_ok() { short } else { limits::DNS };
    match select(v6, v4).await {
        Either::Left((v6, v4)) => {
            let v4 = timeout(patience(&v6, WAIT_FOR_V4), v4).await;
            [v6, v4.unwrap_or(Err(NetError::Timeout))]
        }
        Either::Right((v4, v6)) => {
            let v6 = timeout(patience(&v4, WAIT_FOR_V6), v6).await;
            [v6.unwrap_or(Err(NetError::Timeout)), v4]
        }
    }
}

/// Takes from the two families in turn. None if there is no address at all.
fn interleave(families: [Option<&Lookup>; 2]) -> Option<Addresses> {
    let mut families = families.map(|lookup| {
        lookup
            .into_iter()
            .flat_map(Lookup::answers)
            .filter_map(|record| record.data.ip_addr())
    });
    let turns = (0..limits::ADDRESSES_PER_NAME).filter_map(|turn| families[turn % 2].next());
    Some(turns.collect::<Addresses>()).filter(|addresses| !addresses.is_empty())
}
