//! What makes a gateway one replica of many: the audit archive and the shared quotas.

use std::num::NonZeroU16;
use std::path::Path;

use anyhow::Result;
use egressd_audit::shipping::Spool;
use egressd_audit::{Log, Options, RunId};
use egressd_fleet::archive::Shipper;
use egressd_fleet::otlp::{self, Exporter};
use egressd_fleet::{Endpoint, Sharer};
use egressd_proxy::ProxyInstance;
use prometheus::Registry;

#[derive(Default)]
pub struct FleetOptions {
    pub archive: Option<Endpoint>,
    pub redis: Option<Endpoint>,
    pub otlp: Option<otlp::Settings>,
    /// How many replicas share the quotas, until Redis reports the real number.
    pub replicas: Option<NonZeroU16>,
    /// This replica's name in events and metrics. By default, the machine's.
    pub name: Option<String>,
}

pub(super) struct Fleet {
    pub(super) name: String,
    pub(super) postgres: Option<Endpoint>,
    shipper: Option<Shipper>,
    exporter: Option<Exporter>,
    redis: Option<Endpoint>,
    replicas: NonZeroU16,
    run: RunId,
    sharer: Option<Sharer>,
    /// The gateway's metrics, the fleet's among them.
    pub(super) registry: Registry,
}

impl Fleet {
    /// Opens the audit log, as a spool if there is an archive.
    pub(super) fn join(fleet: FleetOptions, state: &Path, options: Options) -> Result<(Self, Log)> {
        let FleetOptions {
            archive,
            redis,
            otlp,
            replicas,
            name,
        } = fleet;
        let name = name.unwrap_or_else(replica_name);
        let registry = Registry::new();
        redis.as_ref().map(Sharer::check).transpose()?;
        let spool = match (&archive, Spool::mark_in(state)) {
            (Some(archive), _) => {
                Shipper::check(archive)?;
                Some(Spool::claim(state)?)
            }
            (None, Some(mark)) => {
                tracing::warn!(
                    "this audit log keeps its events until they are shipped, but no archive is \
                     named; pass --postgres, or remove {} to let retention have them",
                    mark.display()
                );
                None
            }
            (None, None) => None,
        };
        let log = Log::open(state, options)?;
        log.recorder().name_replica(&name);
        let start = |(spool, archive)| Shipper::start(spool, archive, name.clone(), &registry);
        let shipper = spool.zip(archive.clone()).map(start).transpose()?;
        let start = |settings| Exporter::start(settings, state, name.clone(), &registry);
        let exporter = otlp.map(start).transpose()?;
        let fleet = Self {
            exporter,
            name,
            postgres: archive,
            shipper,
            redis,
            replicas: replicas.unwrap_or(NonZeroU16::MIN),
            run: log.run(),
            sharer: None,
            registry,
        };
        Ok((fleet, log))
    }

    /// Call it before the proxy instance takes traffic.
    pub(super) async fn share_quotas(&mut self, instance: &ProxyInstance) -> Result<()> {
        if let Some(redis) = self.redis.take() {
            let (ledger, id) = (instance.ledger(), self.run.to_string());
            ledger.set_replicas(self.replicas.get().into());
            self.sharer = Some(Sharer::start(ledger, redis, id, &self.registry).await?);
        }
        Ok(())
    }

    /// Closes the log and ships its end. What cannot be shipped now is safe in the spool.
    pub(super) fn leave(self, log: Log) -> Result<()> {
        let closed = log.close();
        let ends = [
            self.sharer.map(Sharer::finish),
            self.shipper.map(Shipper::finish),
            self.exporter.map(Exporter::finish),
        ];
        for error in ends.into_iter().flatten().filter_map(Result::err) {
            tracing::warn!("{}", crate::notices::inert(&error.to_string()));
        }
        Ok(closed?)
    }
}

/// The name by which operators know this replica.
pub fn replica_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
