//! What makes `serve` one replica of many: the audit archive and the shared quotas.

use std::num::NonZeroU16;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::Args;
use egressd_audit::shipping::Spool;
use egressd_audit::{Log, Options, RunId};
use egressd_fleet::archive::Shipper;
use egressd_fleet::{Endpoint, Sharer};
use egressd_proxy::Site;
use prometheus::Registry;

use crate::stores::{self, PostgresFlags, RedisFlags};

#[derive(Args)]
#[command(next_help_heading = "Options of a fleet")]
pub(super) struct FleetFlags {
    #[command(flatten)]
    postgres: PostgresFlags,
    #[command(flatten)]
    redis: RedisFlags,
    /// How many replicas share the quotas, until Redis has told [default: 1]
    #[arg(long, value_name = "N")]
    replicas: Option<NonZeroU16>,
}

pub(super) struct Fleet {
    shipper: Option<Shipper>,
    redis: Option<Endpoint>,
    replicas: NonZeroU16,
    run: RunId,
    sharer: Option<Sharer>,
    /// The gateway's metrics, the fleet's among them.
    pub(super) registry: Registry,
}

impl Fleet {
    /// Opens the audit log, as a spool if there is an archive.
    pub(super) fn join(flags: &FleetFlags, state: &Path, options: Options) -> Result<(Self, Log)> {
        let registry = Registry::new();
        let redis = flags.redis.endpoint()?;
        redis.as_ref().map(Sharer::check).transpose()?;
        ensure!(
            redis.is_some() || flags.replicas.is_none(),
            "--replicas needs --redis or --redis-file"
        );
        let archive = flags.postgres.endpoint()?;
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
        let start =
            |(spool, archive)| Shipper::start(spool, archive, stores::replica_name(), &registry);
        let shipper = spool.zip(archive).map(start).transpose()?;
        let fleet = Self {
            shipper,
            redis,
            replicas: flags.replicas.unwrap_or(NonZeroU16::MIN),
            run: log.run(),
            sharer: None,
            registry,
        };
        Ok((fleet, log))
    }

    /// Call it before the site takes traffic.
    pub(super) async fn share_quotas(&mut self, site: &Site) -> Result<()> {
        if let Some(redis) = self.redis.take() {
            let (ledger, id) = (site.ledger(), self.run.to_string());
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
        ];
        for error in ends.into_iter().flatten().filter_map(Result::err) {
            tracing::warn!("{}", crate::terminal::inert(&error.to_string()));
        }
        Ok(closed?)
    }
}
